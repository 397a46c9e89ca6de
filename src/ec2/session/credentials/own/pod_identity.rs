//! Reads why EKS Pod Identity's agent gives no credentials.
//!
//! The agent passes on AWS's error in the body of its reply, and the SDK drops the body of any reply
//! that is no success. So the reply is read on its way to the SDK.

use std::sync::LazyLock;

use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector,
        http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use regex::Regex;

use crate::{Error, classify::cloud_error, pattern::regex, v1::CloudError};

/// Only a body of just this form is read, since any other could hold a secret.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^\[(?<id>[0-9A-Za-z-]*)\]: \((?<code>[A-Za-z]+)\): (?<text>.*), fault: [a-z]+\s*$")
});

/// The same client, but a refusal by the agent fails the request with our own error. `client` must
/// hand over each reply whole.
pub(in crate::ec2) fn reading_refusals(client: SharedHttpClient) -> SharedHttpClient {
    http_client_fn(move |settings, components| {
        SharedHttpConnector::new(Reading(client.http_connector(settings, components)))
    })
}

#[derive(Debug)]
struct Reading(SharedHttpConnector);

impl HttpConnector for Reading {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sent = self.0.call(request);
        HttpConnectorFuture::new(async move {
            let reply = sent.await?;
            match refusal(&reply) {
                Some(error) => Err(ConnectorError::other(error.into(), None)),
                None => Ok(reply),
            }
        })
    }
}

fn refusal(reply: &HttpResponse) -> Option<Error> {
    if !reply.status().is_client_error() {
        return None;
    }
    let said = REFUSAL.captures(str::from_utf8(reply.body().bytes()?).ok()?)?;
    Some(cloud_error(CloudError {
        action: "AssumeRoleForPodIdentity".to_owned(),
        code: said["code"].to_owned(),
        message: said["text"].to_owned(),
        http_status: reply.status().as_u16().into(),
        request_id: said["id"].to_owned(),
    }))
}
