//! What a Node's state does to its machine's status.

use std::time::Duration;

use super::{Failure, MachineStatus, Operation, finding::with_finding, update::Update};
use crate::{
    ControllerReason::{NodeNotFound, NodeNotReady, NodeStartupTimeout, NodeWithoutProviderID},
    Error,
    error::one_line,
};

pub(super) const DELETED: &str = "the Node was deleted";
/// A failure's message has 1,024 bytes, and must also hold our own text.
const MAX_NODE_MESSAGE: usize = 512;

/// What a Node says of itself. Start from the default, and set the fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct NodeReport<'a> {
    /// Its name.
    pub name: &'a str,
    /// Whether its `Ready` condition is True.
    pub ready: bool,
    /// That condition's reason, such as `KubeletNotReady`.
    pub reason: &'a str,
    /// That condition's message.
    pub message: &'a str,
    /// It has the VM's host name or address, but not the VM's provider id.
    pub lacks_provider_id: bool,
}

impl NodeReport<'_> {
    /// Why it is not Ready, in its own words.
    fn complaint(&self) -> Option<String> {
        let parts = [self.reason, self.message].into_iter().filter(|part| !part.is_empty());
        let said = one_line(&parts.collect::<Vec<_>>().join(": "), MAX_NODE_MESSAGE);
        (!self.ready && !said.is_empty()).then_some(said)
    }
}

impl Update<'_> {
    /// Records the Node, and fails the machine if none has been Ready in time.
    pub(super) fn node_seen(&mut self, node: Option<NodeReport<'_>>, startup_timeout: Duration) {
        let Some(provisioned_at) = self.status.provisioned_at else { return };
        self.status.node_name = node.map(|node| node.name.to_owned());
        self.status.node_ready = node.is_some_and(|node| node.ready && !node.lacks_provider_id);
        self.status.node_message = node.and_then(|node| node.complaint());
        // A lost status no longer says whether the Node was ever Ready. Taking it for one that was
        // not would replace it at the startup timeout, however many others are in the same state.
        if node.is_some_and(|node| node.ready || self.status.was_lost()) {
            self.status.joined_at.get_or_insert(self.moment.now);
            self.status.finding = None;
        }
        if self.status.deleting {
            return;
        }
        let current = self.status.last_failure.as_ref();
        let timed_out = current.is_some_and(|f| f.reason == NodeStartupTimeout);
        let other_cause = !timed_out && current.is_some_and(|f| f.operation != Operation::Get);
        let waited = self.moment.since(provisioned_at);
        if self.status.joined_at.is_some() {
            if timed_out {
                self.succeed(Operation::HealthCheck, "The Node has joined");
            }
        } else if waited < startup_timeout {
            if timed_out {
                self.succeed(Operation::HealthCheck, "The Node has been given more time");
            }
            self.retry_after = Some(startup_timeout - waited);
        } else if !other_cause {
            let error = never_joined(startup_timeout, &self.status);
            self.fail(Operation::HealthCheck, &error, false);
        }
    }

    /// Fails the machine while a Node that had joined is not in order.
    pub(super) fn judge_joined_node(&mut self, node: Option<NodeReport<'_>>) {
        if self.status.deleting || self.status.joined_at.is_none() {
            return;
        }
        let current = self.status.last_failure.as_ref();
        let about_node = current.is_some_and(Failure::is_about_joined_node);
        // A dead VM is the cause of its Node's trouble, and must not be hidden behind it.
        let may_fail = about_node || current.is_none_or(|f| f.operation == Operation::Get);
        match trouble(node, self.status.node_message.as_deref()) {
            Some(error) if may_fail => self.fail(Operation::HealthCheck, &error, false),
            None if about_node => self.succeed(Operation::HealthCheck, "The Node is Ready"),
            _ => {}
        }
    }
}

pub(super) fn not_ready(complaint: Option<&str>) -> String {
    with_complaint("the Node is not Ready".to_owned(), complaint)
}

fn trouble(node: Option<NodeReport<'_>>, complaint: Option<&str>) -> Option<Error> {
    let error = match node {
        None => NodeNotFound.error(DELETED),
        Some(node) if !node.ready => NodeNotReady.error(not_ready(complaint)),
        Some(node) if node.lacks_provider_id => {
            NodeWithoutProviderID.error("the Node is Ready, but does not have the VM's provider id")
        }
        Some(_) => return None,
    };
    Some(error)
}

fn never_joined(timeout: Duration, status: &MachineStatus) -> Error {
    let message = format!("no Node became Ready within {}s of the launch", timeout.as_secs());
    let message = with_complaint(message, status.node_message.as_deref());
    let message = with_finding(&message, status.finding.as_ref());
    let remedy = startup_remedy(status.node_message.as_deref().unwrap_or_default());
    let error = NodeStartupTimeout.error(message).with_remedy(remedy);
    status.finding.as_ref().map(|finding| finding.blamed_for(&error)).unwrap_or(error)
}

/// A kubelet that says why it is not Ready has booted and joined, so its console and route are sound.
fn startup_remedy(complaint: &str) -> &'static str {
    let complaint = complaint.to_lowercase();
    if ["cni", "networkplugin", "network plugin"].iter().any(|word| complaint.contains(word)) {
        "Install a network plugin (CNI), or find out why its pod does not run on this Node."
    } else if complaint.starts_with("kubeletnotready") {
        "Fix what the Node reports: its kubelet runs and has reached the API server."
    } else {
        "Check the VM's console output, its user data and its route to the API server."
    }
}

fn with_complaint(message: String, complaint: Option<&str>) -> String {
    match complaint {
        Some(complaint) => format!("{message}: {complaint}"),
        None => message,
    }
}
