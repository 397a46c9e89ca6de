//! SDK settings that reach the mock and nothing else, over HTTP or with no socket at all.

use std::{io, time::Duration};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_runtime_api::client::{
    http::{
        HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;

use crate::testkit::mock::{Cloud, ready};

/// No connection is made to this. It is on loopback in case a caller swaps the HTTP client.
const IN_MEMORY_URL: &str = "http://127.0.0.1:9";

impl Cloud {
    /// Settings for a client of this cloud at `url`, with the ready-made key and region. They take
    /// nothing from the environment, and use no proxy.
    pub fn sdk_config(&self, url: &str) -> SdkConfig {
        self.sdk_config_with(url, aws_smithy_http_client::Builder::new().build_http())
    }

    /// As [`sdk_config`](Self::sdk_config), but requests cross no socket, so that they work under a
    /// paused clock.
    pub fn sdk_config_in_memory(&self) -> SdkConfig {
        let cloud = self.clone();
        let client = http_client_fn(move |settings, _| {
            let read_timeout = settings.read_timeout();
            SharedHttpConnector::new(InMemory { cloud: cloud.clone(), read_timeout })
        });
        self.sdk_config_with(IN_MEMORY_URL, client)
    }

    fn sdk_config_with(&self, url: &str, client: SharedHttpClient) -> SdkConfig {
        let key = Credentials::new(ready::KEY_ID, ready::SECRET, None, None, "mock cloud");
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::from_static(ready::REGION))
            .endpoint_url(url)
            .credentials_provider(SharedCredentialsProvider::new(key))
            .http_client(client)
            .time_source(self.clock)
            .sleep_impl(TokioSleep::new())
            .build()
    }
}

#[derive(Clone, Debug)]
struct InMemory {
    cloud: Cloud,
    read_timeout: Option<Duration>,
}

impl InMemory {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request = request.try_into_http1x().map_err(|it| ConnectorError::user(it.into()))?;
        let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
        let answer = self.cloud.answer(request);
        let response = match self.read_timeout {
            Some(limit) => tokio::time::timeout(limit, answer)
                .await
                .map_err(|elapsed| ConnectorError::timeout(elapsed.into()))?,
            None => answer.await,
        };
        let reset = || ConnectorError::io(io::Error::from(io::ErrorKind::ConnectionReset).into());
        HttpResponse::try_from(response.ok_or_else(reset)?.map(SdkBody::from))
            .map_err(|error| ConnectorError::other(error.into(), None))
    }
}

impl HttpConnector for InMemory {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}
