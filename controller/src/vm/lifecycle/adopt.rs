//! Tags a launch with this cluster's UID and its pool, and decides whether a VM that was found by name
//! is the object's own.

use prost_reflect::prost::Message;
use vmdriver::{ControllerReason::VmOfAnotherCluster, Error, status::MachineStatus, v1};

use super::{
    owner::VmOwner,
    record::Record,
    spec_tags::{POOL_TAG, Tags},
};
use crate::{runtime::digest::digest, vm::cluster_uid};

/// In a status's record of a create, this prefix says that the launch had the controller's tags.
const TAGGED: &str = "tagged-";
/// A VM has at most 50 tags. The driver's four and the namespace's leave room for this many of the
/// spec's and the cluster's UID. The pool is added only if there is room for it too.
const MAX_SPEC_TAGS: usize = 44;

/// What the status records for a create of `request`, before [`add_tags`].
///
/// The object's uid salts it, since it covers the user data. It leaves out the spec's tags, since a VM
/// that was launched with other tags need not be replaced.
pub(super) fn recorded_spec(status: &MachineStatus, request: &v1::CreateVmRequest) -> String {
    let spec = v1::VmSpec { tags: Tags::new(), ..request.spec.clone().unwrap_or_default() };
    let spec = spec.encode_to_vec();
    let untagged = match &request.choices {
        Some(choices) => digest(&[request.uid.as_bytes(), &spec, &choices.encode_to_vec()]),
        None => digest(&[request.uid.as_bytes(), &spec]),
    };
    // Tags are part of the client token. After a create without ours the next ones go without too, or
    // the driver would take that create's VM for another spec's.
    let mut sent = status.creates.iter().chain(&status.pending_create);
    let was_sent_untagged = sent.any(|it| !is_tagged(&it.spec) && !it.is_of_lost_status());
    let is_full = request.spec.as_ref().is_some_and(|spec| spec.tags.len() > MAX_SPEC_TAGS);
    if was_sent_untagged || is_full { untagged } else { format!("{TAGGED}{untagged}") }
}

pub(super) fn is_tagged(recorded_spec: &str) -> bool {
    recorded_spec.starts_with(TAGGED)
}

/// Adds the cluster's UID and the pool to the request's tags, if its [`recorded_spec`] says so. Creates
/// share a launch only if their tags are the same, so no tag here may differ within a pool.
pub(super) async fn add_tags<K: VmOwner>(
    record: &Record<'_, K>,
    request: &mut v1::CreateVmRequest,
    recorded_spec: &str,
) -> Result<(), Error> {
    if is_tagged(recorded_spec) {
        let uid = record.services.cluster_uid().await?.to_owned();
        let tags = &mut request.spec.get_or_insert_default().tags;
        if let Some(pool) = record.owner.pool_name()
            && tags.len() < MAX_SPEC_TAGS
        {
            tags.insert(POOL_TAG.to_owned(), pool.to_owned());
        }
        tags.insert(cluster_uid::TAG.to_owned(), uid);
    }
    Ok(())
}

/// Fails unless the object may take `vm`, which has its name, as its own.
pub(super) async fn check_may_adopt<K: VmOwner>(
    record: &Record<'_, K>,
    vm: &v1::Vm,
) -> Result<(), Error> {
    let status = &record.status.core;
    // No other cluster has a random name too, so it identifies the VM of a restored object.
    let has_random_name = record.owner.meta().generate_name.is_some();
    if status.provider_id.as_ref() == Some(&vm.provider_id)
        || (status.was_lost() && has_random_name)
    {
        return Ok(());
    }
    let is_ours = match cluster_uid::of(vm) {
        Some(uid) => uid == record.services.cluster_uid().await?,
        // A lost status has such a record too.
        None => status.creates.iter().any(|create| !is_tagged(&create.spec)),
    };
    if is_ours {
        return Ok(());
    }
    let message = format!(
        "the VM {} has this machine's name, but is not tagged as launched by this Kubernetes cluster",
        vm.provider_id
    );
    Err(VmOfAnotherCluster.error(message).with_field("name"))
}
