//! Tracks the VMs that the trial has launched or may have launched, and terminates them.
//!
//! Volumes, interfaces and a spot request end with their VM, so VMs are all there is to keep track of.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::{Instant, sleep};

use super::{CLUSTER_TAG, MUST_SHOW_WITHIN, POLL_PERIOD};
use crate::{
    ControllerReason, Error,
    driver::denial::may_be_about_hidden_vm,
    ec2::{Ec2, Instance},
    tools::doctor::{CLUSTER, call_deadline, report::Report},
};

const SUBJECT: &str = "clean-up";

#[derive(Default)]
pub(in crate::tools::doctor) struct CleanUp(RefCell<State>);

#[derive(Default)]
struct State {
    region: String,
    /// Each name that a launch was sent for, and the time of its last send whose outcome is unknown.
    names: BTreeMap<String, Option<Instant>>,
    last_send: Option<Instant>,
    live: BTreeSet<String>,
    ended: BTreeSet<String>,
}

impl CleanUp {
    pub(super) fn set_region(&self, region: String) {
        self.0.borrow_mut().region = region;
    }

    /// Records a launch that is about to be sent. Returns the time of its last unanswered send.
    pub(super) fn sending(&self, names: &[String], now: Instant) -> Option<Instant> {
        let mut state = self.0.borrow_mut();
        state.last_send = Some(now);
        names.iter().filter_map(|name| state.names.insert(name.clone(), Some(now)).flatten()).max()
    }

    pub(super) fn answered(
        &self,
        names: &[String],
        answer: &Result<Vec<Instance>, Error>,
        earlier_unanswered: Option<Instant>,
    ) {
        let mut state = self.0.borrow_mut();
        let live = answer.iter().flatten().filter(|vm| vm.is_live());
        state.live.extend(live.map(|vm| vm.id().to_owned()));
        // An answer says nothing of an earlier send, since the trial cannot rely on the client token
        // that it is testing. Only the visibility window settles that send.
        if !answer.as_ref().is_err_and(Error::outcome_unknown) {
            state.names.extend(names.iter().map(|name| (name.clone(), earlier_unanswered)));
        }
    }

    pub(super) fn ended(&self, id: &str) {
        let mut state = self.0.borrow_mut();
        state.live.remove(id);
        state.ended.insert(id.to_owned());
    }

    /// Terminates every VM of the trial. It keeps trying for as long as EC2 may be hiding one.
    pub(super) async fn terminate_all(&self, ec2: &Arc<Ec2>, report: &Report<'_>) {
        let give_up = Instant::now() + MUST_SHOW_WITHIN;
        loop {
            let is_last_try = Instant::now() > give_up;
            let last_send = self.0.borrow().last_send;
            let is_new = last_send.is_some_and(|sent| sent.elapsed() < MUST_SHOW_WITHIN);
            let mut faults = Vec::from_iter(self.find_by_name(ec2).await.err());
            let live = self.0.borrow().live.clone();
            for id in live {
                match ec2.terminate(&id, call_deadline()).await {
                    Ok(_) => self.ended(&id),
                    Err(error) => faults.push(error),
                }
            }
            if self.what_is_left().is_empty() {
                return;
            }
            let may_pass =
                |fault: &Error| fault.is_retryable() || (is_new && may_be_about_hidden_vm(fault));
            let is_permanent = !faults.is_empty() && !faults.iter().any(may_pass);
            if is_permanent || is_last_try {
                return faults.iter().for_each(|fault| report.failed(SUBJECT, fault));
            }
            sleep(POLL_PERIOD).await;
        }
    }

    /// Finds the VMs that no reply has named. The names are random, so all that have them are ours.
    async fn find_by_name(&self, ec2: &Arc<Ec2>) -> Result<(), Error> {
        let names = self.0.borrow().names.clone();
        for (name, unanswered) in names {
            let would_show = unanswered.is_some_and(|sent| sent.elapsed() >= MUST_SHOW_WITHIN);
            let vms = ec2.by_name(CLUSTER_TAG, &name, call_deadline()).await?;
            let mut state = self.0.borrow_mut();
            if would_show {
                state.names.insert(name, None);
            }
            for vm in vms.iter().filter(|vm| vm.is_live()) {
                if !state.ended.contains(vm.id()) {
                    state.live.insert(vm.id().to_owned());
                }
            }
        }
        Ok(())
    }

    fn what_is_left(&self) -> Vec<String> {
        let state = self.0.borrow();
        let unsettled = state.names.iter().filter(|(_, unanswered)| unanswered.is_some());
        let unsettled = unsettled.map(|(name, _)| format!("perhaps a VM named {name}"));
        state.live.iter().cloned().chain(unsettled).collect()
    }

    pub fn report_what_is_left(&self, report: &Report) {
        let (left, state) = (self.what_is_left(), self.0.borrow());
        if !left.is_empty() {
            let message = format!("left in {}: {}", state.region, left.join(", "));
            let remedy =
                format!("Terminate it yourself. It has the tag kubernetes.io/cluster/{CLUSTER}.");
            let error = ControllerReason::VmLeftBehind.error(message);
            report.failed(SUBJECT, &error.with_remedy(remedy));
        } else if !state.names.is_empty() {
            let ended = Vec::from_iter(state.ended.iter().map(String::as_str)).join(", ");
            let ended = if ended.is_empty() { ended } else { format!("; terminated {ended}") };
            report.passed(SUBJECT, &format!("nothing is left{ended}"));
        }
    }
}
