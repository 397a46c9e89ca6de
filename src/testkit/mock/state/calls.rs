//! The call log and the counters.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::testkit::mock::protocol::Record;

const MAX_CALLS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;
/// Clients choose the actions' names, so they are bounded too.
const MAX_ACTIONS: usize = 200;

/// Numbers of calls, by action and then by outcome.
pub type Counts = BTreeMap<String, BTreeMap<String, u64>>;

/// One call to EC2, SSM or STS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// When the cloud dealt with it.
    pub time: Timestamp,
    /// Such as `RunInstances`.
    pub action: String,
    /// The region that it was signed for.
    pub region: String,
    /// The access key id that signed it.
    pub key_id: String,
    /// That key id or, for temporary credentials, the role's ARN.
    pub caller: String,
    /// The key id or web identity's role that the caller's chain of roles starts from.
    pub origin: String,
    /// Its form parameters, with user data and secrets replaced by their SHA-256.
    pub parameters: BTreeMap<String, String>,
    /// `ok`, an error code, `disconnected` or `raw`.
    pub outcome: String,
    /// Whether the cloud did what was asked, whatever it then answered.
    pub acted: bool,
}

#[derive(Default)]
pub(crate) struct CallLog {
    calls: VecDeque<(Call, Record)>,
    bytes: usize,
    counts: Counts,
}

impl CallLog {
    pub fn push(&mut self, call: Call, parameters: Record) {
        let fits = self.counts.len() < MAX_ACTIONS || self.counts.contains_key(&call.action);
        let action = if fits { call.action.clone() } else { "other".to_owned() };
        *self.counts.entry(action).or_default().entry(call.outcome.clone()).or_default() += 1;

        self.bytes += parameters.size();
        self.calls.push_back((call, parameters));
        while self.calls.len() > MAX_CALLS || self.bytes > MAX_BYTES {
            self.bytes -= self.calls.pop_front().map_or(0, |(_, oldest)| oldest.size());
        }
    }

    pub fn list(&self, caller: Option<&str>) -> Vec<Call> {
        let wanted = |call: &Call| caller.is_none_or(|it| it == call.origin || it == call.caller);
        self.calls
            .iter()
            .filter(|(call, _)| wanted(call))
            .map(|(call, record)| Call { parameters: record.to_map(), ..call.clone() })
            .collect()
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }
}
