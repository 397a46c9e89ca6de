//! The SDK's settings, from the driver's environment.

mod http;

use std::env;

use aws_config::{ConfigLoader, Region, SdkConfig, retry::RetryConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_ec2::config::SharedHttpClient;
use aws_smithy_async::time::SharedTimeSource;
use aws_types::service_config::ServiceConfigKey;

use super::{
    credentials::{
        cache::Cache,
        own::{self, OwnCredentials},
    },
    defaults, reply,
};
use crate::{Error, Reason};

/// Where the driver's own credentials are exchanged when it has no region.
const FALLBACK_STS_REGION: Region = Region::from_static("us-east-1");

/// The SDK's settings from the environment: region, endpoints, HTTP client, own credentials.
///
/// No credentials are loaded yet, so bad ones cannot keep the driver from starting.
pub async fn load() -> Result<SdkConfig, Error> {
    check_endpoints()?;
    let http = http::client()?;
    let config = loader(&http).no_credentials().load().await;

    let region = config.region().cloned().unwrap_or(FALLBACK_STS_REGION);
    let http = own::reading_refusals(reply::bounded_client(http));
    let own = OwnCredentials::new(move || loader(&http).region(region.clone())).await;
    let own = Cache::new(own, SharedTimeSource::default());
    let own = SharedCredentialsProvider::new(own);
    Ok(config.into_builder().credentials_provider(own).build())
}

/// Where calls to EC2 go: the URL that the environment or a profile sets, or an empty string for AWS.
pub fn endpoint(config: &SdkConfig) -> String {
    let key = ServiceConfigKey::builder()
        .service_id("EC2")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url");
    let for_ec2 =
        config.service_config().zip(key.build().ok()).and_then(|(it, key)| it.load_config(key));
    let url = for_ec2.as_deref().or(config.endpoint_url()).unwrap_or_default();
    url.trim_end_matches('/').to_owned()
}

fn loader(http: &SharedHttpClient) -> ConfigLoader {
    aws_config::defaults(defaults::behavior_version())
        .http_client(http.clone())
        .retry_config(RetryConfig::disabled())
        .timeout_config(defaults::timeouts())
}

fn check_endpoints() -> Result<(), Error> {
    for name in
        ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL_SSM", "AWS_ENDPOINT_URL_STS"]
    {
        let Some(url) = env::var(name).ok().filter(|url| !url.is_empty()) else { continue };
        let url = url.parse::<::http::Uri>().ok();
        if !url.is_some_and(|url| matches!(url.scheme_str(), Some("http" | "https"))) {
            let message = format!("{name} is not a URL that begins with http:// or https://");
            return Err(Error::new(Reason::DriverMisconfigured, message));
        }
    }
    Ok(())
}
