//! A client for the control API of a mock cloud in another process.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde::{Serialize, de::DeserializeOwned};

use super::routes::{Denial, PREFIX};
use crate::testkit::mock::{
    Call, Capacity, Console, Counts, Fault, Resource, Seed, Settings, Vm, VmChange,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The methods of [`Cloud`](crate::testkit::mock::Cloud) over HTTP. They are documented there.
#[derive(Clone, Debug)]
pub struct Control {
    url: String,
    /// A query that confines settings, faults, capacity, sessions and the call log to one caller.
    caller: String,
    client: Client<HttpConnector, Full<Bytes>>,
}

/// The mock cloud could not be reached, or refused a request.
#[derive(Debug, thiserror::Error)]
#[error("{method} {url}: {problem}")]
pub struct ControlError {
    method: Method,
    url: String,
    problem: String,
}

type Result<T = (), E = ControlError> = std::result::Result<T, E>;

fn query(name: &str, value: &str) -> String {
    let value: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    format!("?{name}={value}")
}

#[allow(missing_docs)]
impl Control {
    /// A client for the mock cloud at `url`. It uses no proxy.
    pub fn new(url: &str) -> Self {
        let client = Client::builder(TokioExecutor::new()).build_http();
        Self { url: url.trim_end_matches('/').to_owned(), caller: String::new(), client }
    }

    /// A client that configures, clears and lists only what belongs to one key or role.
    pub fn for_caller(&self, caller: &str) -> Self {
        Self { caller: query("caller", caller), ..self.clone() }
    }

    pub async fn configure(&self, change: impl FnOnce(&mut Settings)) -> Result<Settings> {
        let path = format!("settings{}", self.caller);
        let mut settings = self.send(Method::GET, &path, ()).await?;
        change(&mut settings);
        self.send(Method::PATCH, &path, settings).await
    }

    pub async fn inject(&self, fault: Fault) -> Result {
        self.send(Method::POST, "faults", fault).await
    }

    pub async fn clear_faults(&self) -> Result {
        self.send(Method::DELETE, &format!("faults{}", self.caller), ()).await
    }

    pub async fn set_capacity(&self, capacity: Capacity) -> Result {
        self.send(Method::POST, "capacity", capacity).await
    }

    pub async fn clear_capacity(&self) -> Result {
        self.send(Method::DELETE, &format!("capacity{}", self.caller), ()).await
    }

    pub async fn add_console(&self, console: Console) -> Result {
        self.send(Method::POST, "consoles", console).await
    }

    pub async fn clear_consoles(&self) -> Result {
        self.send(Method::DELETE, "consoles", ()).await
    }

    pub async fn add(&self, resource: Resource) -> Result {
        self.send(Method::POST, "resources", resource).await
    }

    pub async fn remove(&self, id: &str) -> Result {
        self.send(Method::DELETE, &format!("resources{}", query("id", id)), ()).await
    }

    pub async fn deny(&self, caller: &str, action: &str) -> Result {
        let denial = Denial { caller: caller.into(), action: action.into() };
        self.send(Method::POST, "denials", denial).await
    }

    pub async fn allow(&self, caller: &str, action: &str) -> Result {
        let denial = Denial { caller: caller.into(), action: action.into() };
        self.send(Method::DELETE, "denials", denial).await
    }

    pub async fn expire_sessions(&self) -> Result {
        self.send(Method::DELETE, &format!("sessions{}", self.caller), ()).await
    }

    pub async fn seed(&self, seed: Seed) -> Result<Vec<String>> {
        self.send(Method::POST, "vms", seed).await
    }

    pub async fn change_vm(&self, id: &str, change: VmChange) -> Result {
        self.send(Method::POST, &format!("vms/{id}"), change).await
    }

    pub async fn vms(&self) -> Result<Vec<Vm>> {
        self.send(Method::GET, "vms", ()).await
    }

    /// The VMs with one cluster's tag.
    pub async fn vms_of(&self, cluster: &str) -> Result<Vec<Vm>> {
        self.send(Method::GET, &format!("vms{}", query("cluster", cluster)), ()).await
    }

    pub async fn vm(&self, id: &str) -> Result<Vm> {
        self.send(Method::GET, &format!("vms/{id}"), ()).await
    }

    pub async fn leftovers(&self) -> Result<Vec<String>> {
        self.send(Method::GET, "leftovers", ()).await
    }

    pub async fn counts(&self) -> Result<Counts> {
        self.send(Method::GET, "counts", ()).await
    }

    pub async fn calls(&self) -> Result<Vec<Call>> {
        self.send(Method::GET, &format!("calls{}", self.caller), ()).await
    }

    pub async fn clear_calls(&self) -> Result {
        self.send(Method::DELETE, "calls", ()).await
    }

    pub async fn reset(&self) -> Result {
        self.send(Method::POST, "reset", ()).await
    }

    async fn send<T>(&self, method: Method, path: &str, body: impl Serialize) -> Result<T>
    where
        T: DeserializeOwned,
    {
        let url = format!("{}{PREFIX}/{path}", self.url);
        let exchange = async {
            let json = serde_json::to_vec(&body)?;
            let json = if json == b"null" { Vec::new() } else { json };
            let request = Request::builder().method(&method).uri(&url).body(json.into())?;
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            if !head.status.is_success() {
                let text: String = String::from_utf8_lossy(&body).chars().take(200).collect();
                return Err(format!("{}: {}", head.status, text.trim()).into());
            }
            let json: &[u8] = if body.is_empty() { b"null" } else { &body };
            Ok::<T, Box<dyn Error + Send + Sync>>(serde_json::from_slice(json)?)
        };
        let problem = match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => {
                let first: &dyn Error = &*error;
                let chain = std::iter::successors(Some(first), |&error| error.source());
                chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
            }
            Err(_) => "no answer".to_owned(),
        };
        Err(ControlError { method, url, problem })
    }
}
