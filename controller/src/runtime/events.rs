//! Kubernetes events. Each has a name that is derived from its content.
//!
//! kube's recorder keeps a series in memory, so a restart would start a second one, and it does
//! not tell apart two messages under one reason.

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as stored},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::api::{ObjectMeta, Patch, PostParams};
use serde_json::json;
use tracing::{info, warn};
use vmdriver::{Error, status};

use super::{
    api_server::{ApiServer, brief},
    digest::digest,
};

const MAX_NOTE_BYTES: usize = 1024;

/// An event about an object. Events that differ only in `count` form one series.
#[derive(Clone, Debug)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub action: String,
    pub note: String,
    /// When the series began. With `None`, the time of publishing is used.
    pub first_seen: Option<Timestamp>,
    pub count: u32,
}

impl Event {
    pub fn normal(reason: impl AsRef<str>, action: &str, note: String) -> Self {
        let (reason, action) = (reason.as_ref().to_owned(), action.to_owned());
        Self { warning: false, reason, action, note, first_seen: None, count: 1 }
    }

    pub fn warning(reason: impl AsRef<str>, action: &str, note: String) -> Self {
        Self { warning: true, ..Self::normal(reason, action, note) }
    }

    /// A Warning with the error's reason, message and remedy.
    pub fn of_error(error: &Error, action: &str) -> Self {
        let note = format!("{}. {}", error.message().trim_end_matches('.'), error.remedy());
        Self::warning(error.reason(), action, note.trim_end().to_owned())
    }

    /// An event that cannot be written is only logged: the status holds the same facts.
    pub async fn publish(self, server: &ApiServer, regarding: ObjectReference) {
        let (kind, name) = (regarding.kind.as_deref(), regarding.name.as_deref());
        if self.warning {
            warn!(kind, name, reason = self.reason, count = self.count, "{}", self.note);
        } else {
            info!(kind, name, reason = self.reason, "{}", self.note);
        }
        if let Err(error) = self.write(server, regarding).await {
            warn!("cannot write an event: {}", brief(&error));
        }
    }

    async fn write(self, server: &ApiServer, regarding: ObjectReference) -> kube::Result<()> {
        let api = server.api::<stored::Event>(regarding.namespace.as_deref().unwrap_or_default());
        let now = server.clock.now();
        let first_seen = self.first_seen.unwrap_or(now);
        let name = self.name(&regarding, first_seen);
        let series = (self.count > 1).then(|| stored::EventSeries {
            count: self.count.try_into().unwrap_or(i32::MAX),
            last_observed_time: MicroTime(now),
        });
        if series.is_some() {
            let patch = Patch::Merge(json!({ "series": series }));
            match api.patch(&name, &server.patch_params(), &patch).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                outcome => return outcome.map(drop),
            }
        }
        let event = stored::Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            type_: Some(if self.warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(self.reason),
            action: Some(self.action),
            note: Some(self.note[..self.note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
            event_time: Some(MicroTime(first_seen)),
            series,
            regarding: Some(regarding),
            reporting_controller: Some(server.manager.to_owned()),
            reporting_instance: Some(server.manager.to_owned()),
            ..stored::Event::default()
        };
        match api.create(&PostParams::default(), &event).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn name(&self, regarding: &ObjectReference, first_seen: Timestamp) -> String {
        let series = json!([regarding.uid, self.reason, self.action, self.note, first_seen]);
        let object = regarding.name.as_deref().unwrap_or_default();
        let prefix = object[..object.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        format!("{prefix}.{}", digest(&[series.to_string().as_bytes()]))
    }
}

impl From<status::Event> for Event {
    fn from(event: status::Event) -> Self {
        let status::Event { warning, reason, action, note, first_seen, count, .. } = event;
        Self {
            warning,
            reason,
            action: format!("{action:?}"),
            note,
            first_seen: Some(first_seen),
            count,
        }
    }
}
