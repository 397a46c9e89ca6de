//! As much of the Kubernetes API as the controller uses, in memory: versions and conflicts, merge
//! patches, the status subresource, finalizers, evictions and watches. It checks no schema.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Query,
    http::{Request, Response},
};
use futures::stream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use vmdriver_controller::runtime::clock::{Clock, in_whole_seconds};

pub const NAMESPACE: &str = "test";
/// The eviction of a pod with this label is refused, as under a disruption budget.
pub const GUARDED: &str = "guarded";

/// An object, or an HTTP status and its reason.
type Answer = Result<Value, (u16, &'static str)>;
const NOT_FOUND: (u16, &str) = (404, "NotFound");
const CONFLICT: (u16, &str) = (409, "Conflict");

#[derive(Clone)]
pub struct ApiDouble {
    clock: Clock,
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// By resource and name.
    objects: BTreeMap<(String, String), Value>,
    /// Every change. An object's version is its place in here, from 1.
    history: Vec<Change>,
    /// The controller's writes, such as `PATCH machines/a/status`, whether or not they succeeded.
    writes: Vec<String>,
    /// By resource.
    watch_lags: BTreeMap<String, Duration>,
    /// How many writes there may be in all, before each further one hangs.
    write_limit: Option<usize>,
}

struct Change {
    resource: String,
    event: Value,
    shows_at: Instant,
}

impl ApiDouble {
    pub fn new(clock: Clock) -> Self {
        Self { clock, state: Arc::default(), changed: watch::Sender::new(()) }
    }

    pub fn client(&self) -> kube::Client {
        let double = self.clone();
        let service = tower::service_fn(move |request| double.clone().serve(request));
        kube::Client::new(service, NAMESPACE)
    }

    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        self.state.lock().objects.get(&(resource.to_owned(), name.to_owned())).cloned()
    }

    pub fn list(&self, resource: &str) -> Vec<Value> {
        let state = self.state.lock();
        state
            .objects
            .iter()
            .filter(|(key, _)| key.0 == resource)
            .map(|(_, it)| it.clone())
            .collect()
    }

    /// Every version that an object has had.
    pub fn versions(&self, resource: &str, name: &str) -> Vec<Value> {
        let state = self.state.lock();
        let changes = state.history.iter().filter(|change| change.resource == resource);
        let versions = changes.map(|change| &change.event["object"]);
        versions.filter(|object| object["metadata"]["name"] == name).cloned().collect()
    }

    pub fn writes(&self) -> Vec<String> {
        self.state.lock().writes.clone()
    }

    /// Makes watches of the resource show each change from now on this much later.
    pub fn lag_watches(&self, resource: &str, lag: Duration) {
        self.state.lock().watch_lags.insert(resource.to_owned(), lag);
    }

    /// Lets the controller make this many more writes. The others take no effect and get no answer, as
    /// if it had been killed just before them. `None` lifts the limit.
    pub fn hang_writes_after(&self, more: Option<usize>) {
        let mut state = self.state.lock();
        state.write_limit = more.map(|more| state.writes.len() + more);
    }

    pub fn has_hung(&self) -> bool {
        let state = self.state.lock();
        state.write_limit.is_some_and(|limit| state.writes.len() > limit)
    }

    /// Unlike the real one, it keeps a status that comes with the object.
    pub fn create(&self, resource: &str, mut object: Value) -> Answer {
        let serial = self.state.lock().history.len();
        let metadata = &mut object["metadata"];
        if metadata["name"].is_null() {
            metadata["name"] = json!(format!("{}{serial:05}", text(&metadata["generateName"])));
        }
        if self.get(resource, text(&metadata["name"])).is_some() {
            return Err((409, "AlreadyExists"));
        }
        if resource != "nodes" {
            metadata["namespace"] = json!(NAMESPACE);
        }
        metadata["uid"] = json!(format!("uid-{serial}"));
        metadata["generation"] = json!(1);
        metadata["creationTimestamp"] = json!(in_whole_seconds(self.clock.now()));
        Ok(self.commit(resource, "ADDED", object))
    }

    pub fn patch(&self, resource: &str, name: &str, patch: &Value) -> Answer {
        let old = self.get(resource, name).ok_or(NOT_FOUND)?;
        check(&patch["metadata"], &old)?;
        let mut new = old.clone();
        json_patch::merge(&mut new, patch);
        if new == old {
            return Ok(old);
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                json!(old["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        let gone = !new["metadata"]["deletionTimestamp"].is_null() && !has_finalizers(&new);
        Ok(self.commit(resource, if gone { "DELETED" } else { "MODIFIED" }, new))
    }

    pub fn delete(&self, resource: &str, name: &str) -> Answer {
        let object = self.get(resource, name).ok_or(NOT_FOUND)?;
        if !object["metadata"]["deletionTimestamp"].is_null() {
            return Ok(object);
        }
        let now = in_whole_seconds(self.clock.now());
        self.patch(resource, name, &json!({ "metadata": { "deletionTimestamp": now } }))
    }

    fn commit(&self, resource: &str, kind: &str, mut object: Value) -> Value {
        let mut state = self.state.lock();
        object["metadata"]["resourceVersion"] = json!((state.history.len() + 1).to_string());
        let key = (resource.to_owned(), text(&object["metadata"]["name"]).to_owned());
        match kind {
            "DELETED" => state.objects.remove(&key),
            _ => state.objects.insert(key, object.clone()),
        };
        let lag = state.watch_lags.get(resource).copied().unwrap_or_default();
        let (event, shows_at) = (json!({ "type": kind, "object": object }), Instant::now() + lag);
        state.history.push(Change { resource: resource.to_owned(), event, shows_at });
        self.changed.send_replace(());
        object
    }

    async fn serve(
        self,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let Query(query) = Query::<BTreeMap<String, String>>::try_from_uri(&head.uri).unwrap();
        let after_version = head.uri.path().split('/').skip_while(|part| !part.starts_with("v1"));
        let mut path: Vec<_> = after_version.skip(1).collect();
        if path[0] == "namespaces" {
            path.drain(..2);
        }
        if query.contains_key("watch") {
            return Ok(Response::new(
                self.watch(path[0], query["resourceVersion"].parse().unwrap()),
            ));
        }
        if head.method != "GET" {
            self.state.lock().writes.push(format!("{} {}", head.method, path.join("/")));
            if self.has_hung() {
                return std::future::pending().await;
            }
        }
        let (code, body) = match self.answer(head.method.as_str(), &path, &query, body) {
            Ok(object) => (200, object),
            Err((code, reason)) => (
                code,
                json!({ "status": "Failure", "code": code, "reason": reason, "message": reason }),
            ),
        };
        Ok(Response::builder().status(code).body(body.to_string().into()).unwrap())
    }

    fn answer(
        &self,
        method: &str,
        path: &[&str],
        query: &BTreeMap<String, String>,
        body: Value,
    ) -> Answer {
        match (method, path) {
            ("GET", [resource]) => {
                let mut items = self.list(resource);
                items.retain(|object| is_selected(object, query));
                let version = self.state.lock().history.len().to_string();
                Ok(json!({ "metadata": { "resourceVersion": version }, "items": items }))
            }
            ("GET", [resource, name]) => self.get(resource, name).ok_or(NOT_FOUND),
            ("POST", [resource]) => self.create(resource, body),
            ("PATCH", [resource, name]) => {
                assert!(body.get("status").is_none(), "a status needs its subresource");
                self.patch(resource, name, &body)
            }
            ("PATCH", [resource, name, "status"]) => {
                let metadata = json!({ "resourceVersion": body["metadata"]["resourceVersion"] });
                self.patch(
                    resource,
                    name,
                    &json!({ "metadata": metadata, "status": body["status"] }),
                )
            }
            ("DELETE", [resource, name]) => {
                check(&body["preconditions"], &self.get(resource, name).ok_or(NOT_FOUND)?)?;
                self.delete(resource, name)
            }
            ("POST", ["pods", name, "eviction"]) => {
                let pod = self.get("pods", name).ok_or(NOT_FOUND)?;
                if !pod["metadata"]["labels"][GUARDED].is_null() {
                    return Err((429, "TooManyRequests"));
                }
                self.delete("pods", name).map(|_| json!({ "status": "Success", "code": 201 }))
            }
            _ => panic!("the double has no {method} {path:?}"),
        }
    }

    /// The resource's changes after the version `since`, for ever.
    fn watch(self, resource: &str, since: usize) -> Body {
        let start = (self.changed.subscribe(), self, resource.to_owned(), since);
        Body::from_stream(stream::unfold(
            start,
            |(mut changed, double, resource, mut seen)| async move {
                loop {
                    let next = double.state.lock().history.get(seen).map(|change| {
                        (change.resource == resource)
                            .then(|| (format!("{}\n", change.event), change.shows_at))
                    });
                    let Some(next) = next else {
                        changed.changed().await.ok()?;
                        continue;
                    };
                    seen += 1;
                    if let Some((line, shows_at)) = next {
                        sleep_until(shows_at).await;
                        return Some((
                            Ok::<_, Infallible>(line),
                            (changed, double, resource, seen),
                        ));
                    }
                }
            },
        ))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn check(preconditions: &Value, object: &Value) -> Result<(), (u16, &'static str)> {
    let holds = |key| preconditions[key].is_null() || preconditions[key] == object["metadata"][key];
    if holds("uid") && holds("resourceVersion") { Ok(()) } else { Err(CONFLICT) }
}

fn has_finalizers(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|names| !names.is_empty())
}

/// Takes one label or field, and its value.
fn is_selected(object: &Value, query: &BTreeMap<String, String>) -> bool {
    let selector = |kind: &str| query.get(kind).and_then(|selector| selector.split_once('='));
    let field = |path: &str| path.split('.').fold(object, |value, key| &value[key]);
    selector("labelSelector").is_none_or(|(key, value)| object["metadata"]["labels"][key] == value)
        && selector("fieldSelector").is_none_or(|(path, value)| field(path) == value)
}
