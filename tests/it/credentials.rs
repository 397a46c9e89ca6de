//! Credentials: those of a request, the driver's own, and the way to AWS.

mod checks;
mod network;
mod own;
mod profiles;
mod sessions;

use vmdriver::{
    Error,
    client::Client,
    testkit::mock::{self, Cloud, ready},
    v1::{AccessKey, AssumeRole, Credentials, ListVmsRequest, Scope, credentials::Source},
};

use crate::process::Process;

const READY_KEY: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", ready::KEY_ID), ("AWS_SECRET_ACCESS_KEY", ready::SECRET)];

fn key(id: &str, secret: &str) -> Credentials {
    let key = AccessKey { id: id.to_owned(), secret: secret.to_owned(), ..AccessKey::default() };
    Credentials { source: Some(Source::AccessKey(key)), assume_roles: Vec::new() }
}

fn role(arn: &str) -> AssumeRole {
    AssumeRole { role_arn: arn.to_owned(), ..AssumeRole::default() }
}

fn roles(assume_roles: impl Into<Vec<AssumeRole>>) -> Credentials {
    Credentials { source: None, assume_roles: assume_roles.into() }
}

async fn cloud_on_loopback() -> (Cloud, mock::Server) {
    let cloud = Cloud::new();
    let server = cloud.spawn(([127, 0, 0, 1], 0).into()).await.unwrap();
    (cloud, server)
}

/// A call that the real program makes with its own credentials.
async fn list(driver: &Process) -> Result<(), Error> {
    let scope = Scope { cluster: "c".to_owned(), ..Scope::default() };
    let request = ListVmsRequest { scope: Some(scope), ..ListVmsRequest::default() };
    Client::connect_lazy(driver.address()).unwrap().list_vms(request).await.map(drop)
}
