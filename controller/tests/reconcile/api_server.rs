//! As much of the Kubernetes API as the controller uses, in memory: versions and conflicts, merge
//! patches, the status subresource, finalizers, evictions and watches. It checks no schema. A test can
//! make it slow, stall its watches, deny requests, lose answers and move its clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use axum::{
    body::Body,
    extract::Query,
    http::{Request, Response, header},
};
use futures::stream;
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimePrinter};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use vmdriver_controller::runtime::clock::{Clock, in_whole_seconds};

pub const NAMESPACE: &str = "test";
/// The eviction of a pod with this label is refused, as under a disruption budget.
pub const GUARDED: &str = "guarded";
/// The eviction of a pod with this label uses up one disruption of the budget that the label names.
pub const BUDGET: &str = "budget";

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
    /// The objects, by resource and name.
    objects: BTreeMap<(String, String), Value>,
    /// Every change. An object's version is its place in here, from 1.
    history: Vec<Change>,
    /// The controller's writes, such as `PATCH machines/a/status`, whether or not they succeeded.
    writes: Vec<String>,
    /// How late watches show a change, by resource.
    watch_lags: BTreeMap<String, Duration>,
    /// How many writes there may be in all, before each further one hangs.
    write_limit: Option<usize>,
    /// The number, from 1, of a write that takes effect but is answered with a time-out.
    lost_answer: Option<usize>,
    /// The controller's reads of single objects, such as `secrets/aws`.
    reads: Vec<String>,
    /// How many bytes have been sent in answers and watches, by resource.
    bytes_sent: BTreeMap<String, usize>,
    /// The resources whose watches show no change for now.
    stalled: BTreeSet<String>,
    /// Pairs of a method and a resource. Either may be `*`.
    denied: BTreeSet<(String, String)>,
    latency: Duration,
    /// Each request that awaits its answer holds a clone.
    in_flight: Arc<()>,
    most_in_flight: usize,
    clock_error: SignedDuration,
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

    pub fn reads(&self) -> Vec<String> {
        self.state.lock().reads.clone()
    }

    pub fn bytes_sent(&self, resource: &str) -> usize {
        self.state.lock().bytes_sent.get(resource).copied().unwrap_or_default()
    }

    /// The largest number of requests that have awaited their answers at one time.
    pub fn most_in_flight(&self) -> usize {
        self.state.lock().most_in_flight
    }

    /// The time on the API server's own clock.
    pub fn now(&self) -> Timestamp {
        self.clock.now() + self.state.lock().clock_error
    }

    pub fn jump_clock(&self, seconds: i64) {
        self.state.lock().clock_error += SignedDuration::from_secs(seconds);
    }

    /// Delays every answer from now on. A write still takes effect at once.
    pub fn answer_after(&self, latency: Duration) {
        self.state.lock().latency = latency;
    }

    /// Holds back the changes that watches of the resource would show, or delivers them all.
    pub fn stall_watches(&self, resource: &str, stalled: bool) {
        set_member(&mut self.state.lock().stalled, resource.to_owned(), stalled);
        self.changed.send_replace(());
    }

    /// Refuses requests as RBAC does, or stops that. `method` is an HTTP method or `WATCH`, and either
    /// it or `resource` may be `*`. As on a real API server, a watch that is already open goes on.
    pub fn deny(&self, method: &str, resource: &str, denied: bool) {
        set_member(&mut self.state.lock().denied, (method.to_owned(), resource.to_owned()), denied);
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

    /// The controller's next write takes effect, but is answered with a time-out.
    pub fn lose_next_answer(&self) {
        let mut state = self.state.lock();
        state.lost_answer = Some(state.writes.len() + 1);
    }

    fn has_just_lost_an_answer(&self) -> bool {
        let mut state = self.state.lock();
        let writes = state.writes.len();
        state.lost_answer.take_if(|number| *number == writes).is_some()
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
        metadata["creationTimestamp"] = json!(in_whole_seconds(self.now()));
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
        let now = in_whole_seconds(self.now());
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
        let (_in_flight, latency) = {
            let mut state = self.state.lock();
            state.most_in_flight = state.most_in_flight.max(Arc::strong_count(&state.in_flight));
            (state.in_flight.clone(), state.latency)
        };
        let mut response = self.respond(request).await;
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&self.now()).unwrap();
        response.headers_mut().insert(header::DATE, date.parse().unwrap());
        if !latency.is_zero() {
            sleep(latency).await;
        }
        Ok(response)
    }

    async fn respond(&self, request: Request<kube::client::Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let Query(query) = Query::<BTreeMap<String, String>>::try_from_uri(&head.uri).unwrap();
        let after_version = head.uri.path().split('/').skip_while(|part| !part.starts_with("v1"));
        let mut path: Vec<_> = after_version.skip(1).collect();
        if path[0] == "namespaces" && path.len() > 2 {
            path.drain(..2);
        }
        let resource = path[0];
        let method = if query.contains_key("watch") { "WATCH" } else { head.method.as_str() };
        let accept = head.headers.get(header::ACCEPT).map(|value| value.to_str().unwrap());
        let metadata_only = accept.is_some_and(|value| value.contains("as=PartialObjectMetadata"));
        if head.method != "GET" {
            let dry_run = if query.contains_key("dryRun") { "?dryRun" } else { "" };
            self.state.lock().writes.push(format!("{method} {}{dry_run}", path.join("/")));
            if self.has_hung() {
                return std::future::pending().await;
            }
        } else if path.len() > 1 {
            self.state.lock().reads.push(path.join("/"));
        }
        if self.is_denied(method, resource) {
            let message = format!("User \"test\" cannot {method} resource \"{resource}\"");
            return failure(403, "Forbidden", &message);
        }
        if method == "WATCH" {
            let since = query["resourceVersion"].parse().unwrap();
            return Response::new(self.clone().watch(resource, since, metadata_only));
        }
        match self.answer(method, &path, &query, body) {
            _ if self.has_just_lost_an_answer() => failure(504, "Timeout", "the request timed out"),
            Ok(mut answer) => {
                if metadata_only {
                    let items = answer.get_mut("items").and_then(Value::as_array_mut);
                    items.into_iter().flatten().for_each(keep_only_metadata);
                }
                Response::new(self.count_sent(resource, answer.to_string()).into())
            }
            Err((code, reason)) => failure(code, reason, reason),
        }
    }

    fn is_denied(&self, method: &str, resource: &str) -> bool {
        let matches = |pattern: &str, value: &str| pattern == "*" || pattern == value;
        let state = self.state.lock();
        state.denied.iter().any(|rule| matches(&rule.0, method) && matches(&rule.1, resource))
    }

    fn count_sent(&self, resource: &str, text: String) -> String {
        *self.state.lock().bytes_sent.entry(resource.to_owned()).or_default() += text.len();
        text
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
            ("PUT", [resource, name]) => {
                check(&body["metadata"], &self.get(resource, name).ok_or(NOT_FOUND)?)?;
                Ok(self.commit(resource, "MODIFIED", body))
            }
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
                self.evict(&pod, query.contains_key("dryRun"))?;
                Ok(json!({ "status": "Success", "code": 201 }))
            }
            _ => panic!("the double has no {method} {path:?}"),
        }
    }

    fn evict(&self, pod: &Value, is_dry_run: bool) -> Answer {
        let labels = &pod["metadata"]["labels"];
        let budget = self.get("poddisruptionbudgets", text(&labels[BUDGET]));
        let allowed = budget.and_then(|budget| budget["status"]["disruptionsAllowed"].as_u64());
        if !labels[GUARDED].is_null() || allowed == Some(0) {
            return Err((429, "TooManyRequests"));
        }
        if is_dry_run {
            return Ok(pod.clone());
        }
        if let Some(allowed) = allowed {
            let spent = json!({ "status": { "disruptionsAllowed": allowed - 1 } });
            self.patch("poddisruptionbudgets", text(&labels[BUDGET]), &spent)?;
        }
        self.delete("pods", text(&pod["metadata"]["name"]))
    }

    /// Streams the resource's changes after the version `since`, for ever.
    fn watch(self, resource: &str, since: usize, metadata_only: bool) -> Body {
        let resource = resource.to_owned();
        Body::from_stream(stream::unfold(since, move |mut seen| {
            let (server, resource) = (self.clone(), resource.clone());
            async move {
                let mut event = server.next_event(&resource, &mut seen).await;
                if metadata_only {
                    keep_only_metadata(&mut event["object"]);
                }
                Some((
                    Ok::<_, Infallible>(server.count_sent(&resource, format!("{event}\n"))),
                    seen,
                ))
            }
        }))
    }

    /// Waits for the resource's first change after the version `seen`, and advances `seen` to it.
    async fn next_event(&self, resource: &str, seen: &mut usize) -> Value {
        let mut changed = self.changed.subscribe();
        loop {
            let next = {
                let state = self.state.lock();
                let unseen = &state.history[*seen..];
                *seen += unseen.iter().take_while(|change| change.resource != resource).count();
                match state.history.get(*seen) {
                    Some(change) if !state.stalled.contains(resource) => {
                        Some((change.event.clone(), change.shows_at))
                    }
                    _ => None,
                }
            };
            if let Some((event, shows_at)) = next {
                *seen += 1;
                sleep_until(shows_at).await;
                return event;
            }
            changed.changed().await.unwrap();
        }
    }
}

fn failure(code: u16, reason: &str, message: &str) -> Response<Body> {
    let status = json!({ "status": "Failure", "code": code, "reason": reason, "message": message });
    Response::builder().status(code).body(status.to_string().into()).unwrap()
}

fn keep_only_metadata(object: &mut Value) {
    *object = json!({ "metadata": object["metadata"].take() });
}

fn set_member<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
    if present {
        set.insert(member);
    } else {
        set.remove(&member);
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

/// Whether the query selects the object. A selector may name only one label or field, with its value.
fn is_selected(object: &Value, query: &BTreeMap<String, String>) -> bool {
    let selector = |kind: &str| query.get(kind).and_then(|selector| selector.split_once('='));
    let field = |path: &str| path.split('.').fold(object, |value, key| &value[key]);
    selector("labelSelector").is_none_or(|(key, value)| object["metadata"]["labels"][key] == value)
        && selector("fieldSelector").is_none_or(|(path, value)| field(path) == value)
}
