//! UpdateVmTags.
//!
//! A look-up may show a VM's tags as they were before the previous call. So the whole change is sent
//! every time, and not only what seems to differ. The change names its keys, so it is safe to repeat.

mod change;

use tokio::time::Instant;

use super::{
    Driver, checks,
    once::{
        find::{Target, not_found, while_hidden},
        last_create::CallerTimes,
        token::HASH_TAG,
    },
    origin,
    scope::{Scope, tags},
};
use crate::{
    Error, Reason,
    ec2::{Instance, Part},
    v1::{UpdateVmTagsRequest, UpdateVmTagsResponse, VmState},
};
use change::{Change, Step};

impl Driver {
    pub async fn update_tags(
        &self,
        mut request: UpdateVmTagsRequest,
        deadline: Instant,
    ) -> Result<UpdateVmTagsResponse, Error> {
        let scope = self.enter(request.scope.take())?;
        let target = Target::new(&scope, &request.name, &request.provider_id)?;
        let times = CallerTimes::new(request.start_time, request.last_create_time)?;
        checks::first(tags::size_problems("tags", &request.tags))?;
        checks::first(tags::key_problems("remove_tags", &request.remove_tags))?;

        let update = || async {
            let mut instance = self.find_one(&scope, target, &times, deadline).await?;
            if !instance.is_live() {
                return Err(not_found(instance.id()));
            }
            if request.provider_id.is_empty() {
                origin::check_not_foreign(&instance)?;
            }
            let change = Change::new(&scope, &instance, &request.tags, &request.remove_tags)?;
            let applied = self.apply(&scope, &instance, &change, deadline).await;
            applied.map_err(|error| self.judge_denial(explain(error, &instance), &instance))?;
            instance.vm.tags = change.applied_to(&instance.vm.tags);
            Ok(instance)
        };
        let instance = while_hidden(true, deadline, update).await?;
        self.pollers.nudge(&scope, instance.id());
        Ok(UpdateVmTagsResponse { vm: Some(origin::into_vm(instance)) })
    }

    async fn apply(
        &self,
        scope: &Scope,
        instance: &Instance,
        change: &Change,
        deadline: Instant,
    ) -> Result<(), Error> {
        let steps = change.steps(instance);
        if steps.is_empty() {
            return Ok(());
        }
        // EC2 attaches a VM's volumes while it is pending, and does not list them before that.
        if instance.vm.state() == VmState::Pending {
            let message = "the VM is still pending, so EC2 may not show all of its volumes yet";
            return Err(Error::new(Reason::VmNotVisible, message));
        }
        let attached = scope.ec2.tags_of_parts(&[instance.id().to_owned()], deadline).await?;
        let parts = self.parts_of_launch(&attached, &scope.cluster_tag, instance)?;
        let resources = resource_ids(instance, &parts);
        if change.needs_room_of_roster(instance, &parts) {
            self.drop_roster(scope, instance, &resources, deadline).await?;
        }
        for (steps_done, step) in steps.iter().enumerate() {
            let sent = match step {
                Step::Remove(keys) => scope.ec2.delete_tags(&resources, keys, deadline).await,
                Step::Set(tags) => scope.ec2.create_tags(&resources, tags, deadline).await,
            };
            sent.map_err(|error| error.with_outcome_unknown(steps_done > 0))?;
        }
        Ok(())
    }

    /// Those of `parts` that the VM's launch made. They may come from a look-up of several VMs' parts.
    pub(super) fn parts_of_launch<'a>(
        &self,
        parts: &'a [Part],
        cluster_tag: &str,
        instance: &Instance,
    ) -> Result<Vec<&'a Part>, Error> {
        let mut parts: Vec<_> =
            parts.iter().filter(|part| part.instance_id == instance.id()).collect();

        // If an older VM lists a part that does not show, that part has just been attached or detached.
        let interfaces = instance.interfaces.iter().map(|interface| &interface.id);
        let mut listed = instance.vm.volume_ids.iter().chain(interfaces);
        if self.is_new(instance) && !listed.all(|id| parts.iter().any(|part| part.id == *id)) {
            let message = "EC2 does not show all of the new VM's volumes and interfaces yet";
            return Err(Error::new(Reason::VmNotVisible, message));
        }

        // A launch gives all that it makes the same tags. A CSI driver or a CNI may also use the
        // cluster's tag, but not the launch's hash, nor the name of a VM that lacks the hash.
        let marker = if instance.tag(HASH_TAG).is_some() { HASH_TAG } else { tags::NAME };
        parts.retain(|Part { tags, .. }| {
            let has_marker = tags.get(marker).is_some_and(|it| instance.tag(marker) == Some(it));
            has_marker && tags.contains_key(cluster_tag)
        });
        Ok(parts)
    }
}

/// What a request about tags names: the VM, and then its `parts`.
pub(super) fn resource_ids(instance: &Instance, parts: &[&Part]) -> Vec<String> {
    let parts = parts.iter().map(|part| part.id.clone());
    [instance.id().to_owned()].into_iter().chain(parts).collect()
}

/// EC2's errors are classified for a launch, where the tags are in the spec.
fn explain(mut error: Error, instance: &Instance) -> Error {
    if error.field() == "spec.tags" {
        let remedy = error.remedy().replace("spec.tags", "tags");
        error = error.with_field("tags").with_remedy(remedy);
    }
    origin::explain_denial(error, &instance.vm.tags)
        .with_metadata("provider_id", &instance.vm.provider_id)
}
