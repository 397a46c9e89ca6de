//! What the driver relies on when several VMs share one launch.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{CLUSTER_TAG, MUST_SHOW_WITHIN, Trial, launcher::Marks, poll, retry_while_hidden};
use crate::{
    Error,
    ec2::{Action, Instance},
    tools::doctor::{access, call_deadline},
};

const OWN_INDEXES: &str = "a batch's VMs differ in index";
const ONE_BATCH_FOR_A_TOKEN: &str = "a token launches one batch";
const FOUND_BY_NAME: &str = "a batch's VMs are found by name";
const FOUND_AFTER_RENAME: &str = "a renamed VM is found";

impl Trial<'_> {
    pub(super) async fn test_batch(&self) -> Option<()> {
        let names = ["a", "b"].map(|letter| format!("{}-{letter}", self.name));
        let Some(marks) = Marks::of_batch(&names, &self.spec) else {
            self.report.unchecked(OWN_INDEXES, "the spec has too many tags to share a launch");
            return Some(());
        };
        let launched = Instant::now();
        let vms = match self.launcher.send_marked(&marks, &self.spec).await? {
            Err(error) if error.is_capacity_error() => {
                self.report.unchecked(OWN_INDEXES, error.message());
                return Some(());
            }
            answer => self.report.ok_or_report(OWN_INDEXES, answer)?,
        };
        self.compare_indexes(&vms, &names)?;
        self.repeat_the_batch(&vms, &marks).await?;

        for vm in &vms {
            self.find_member(FOUND_BY_NAME, vm, launched, |_| true).await?;
        }
        self.report.passed(FOUND_BY_NAME, "look-ups agree with the launch's reply");
        self.rename(vms.first()?, launched).await
    }

    /// A VM's name is the one at its launch index in the batch's list.
    fn compare_indexes(&self, vms: &[Instance], names: &[String]) -> Option<()> {
        let given: BTreeSet<_> = vms.iter().map(|vm| &vm.vm.name).collect();
        if given.len() < vms.len() || !given.iter().all(|name| names.contains(name)) {
            self.broken(OWN_INDEXES, "their launch indexes are not 0 and 1".to_owned());
            return None;
        }
        match vms {
            [first, second] => {
                let found = format!("{} and {} shared one launch", first.id(), second.id());
                self.report.passed(OWN_INDEXES, &found);
            }
            _ => self.report.unchecked(OWN_INDEXES, "EC2 launched only one of the two"),
        }
        Some(())
    }

    /// A repeat may add the VM that the first launch lacked, but none under a name that has one.
    async fn repeat_the_batch(&self, vms: &[Instance], marks: &Marks) -> Option<()> {
        let repeated = self.launcher.send_marked(marks, &self.spec).await?;
        let repeated = self.report.ok_or_report(ONE_BATCH_FOR_A_TOKEN, repeated)?;
        let is_twin = |again: &&Instance| {
            vms.iter().any(|vm| vm.vm.name == again.vm.name && vm.id() != again.id())
        };
        match repeated.iter().find(is_twin) {
            Some(twin) => {
                let found = format!("a repeat launched a second VM for one index, {}", twin.id());
                self.broken(ONE_BATCH_FOR_A_TOKEN, found);
            }
            None => self.report.passed(ONE_BATCH_FOR_A_TOKEN, "a repeat gave the same VMs"),
        }
        Some(())
    }

    async fn rename(&self, vm: &Instance, launched: Instant) -> Option<()> {
        if !access::is_used(Action::CreateTags, self.plan) {
            return Some(());
        }
        let (ids, name) = ([vm.id().to_owned()], [("Name".to_owned(), vm.vm.name.clone())].into());
        let rename = async || self.ec2.create_tags(&ids, &name, call_deadline()).await;
        self.step(FOUND_AFTER_RENAME, retry_while_hidden(launched, rename)).await?;
        let has_own_name =
            |it: &Instance| it.membership.as_ref().is_some_and(|member| !member.lacks_name_tag);
        self.find_member(FOUND_AFTER_RENAME, vm, Instant::now(), has_own_name).await?;
        self.report.passed(FOUND_AFTER_RENAME, "a look-up shows it with its own Name tag");
        Some(())
    }

    /// Looks up the name of `vm` until that shows it as `wanted`, or it is too long `since` the change.
    async fn find_member(
        &self,
        assumption: &str,
        vm: &Instance,
        since: Instant,
        wanted: impl Fn(&Instance) -> bool,
    ) -> Option<()> {
        let look = async || -> Result<_, Error> {
            let named = self.ec2.by_name(CLUSTER_TAG, &vm.vm.name, call_deadline()).await?;
            Ok(named.into_iter().find(|it| it.id() == vm.id() && wanted(it)))
        };
        let found = self.step(assumption, poll(since + MUST_SHOW_WITHIN, look)).await?;
        if found.is_none() {
            let seconds = MUST_SHOW_WITHIN.as_secs();
            self.broken(
                assumption,
                format!("no look-up by name showed {} within {seconds} s", vm.id()),
            );
        }
        found.map(drop)
    }
}
