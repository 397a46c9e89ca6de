//! A driver need not share launches, so these cases ask only that each name gets its own VM. They
//! send more creates at once than EC2's rate limit allows, which gives a driver cause to share.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;

use super::{prelude::*, tags};
use crate::testkit::mock::{Capacity, Subnet};

cases! {
    "batches/own-vms":
        "Each of many creates gets its own VM, which a get, a listing and a repeat agree on."
        => own_vms;
    "batches/no-name-tags":
        "Without the right to tag a VM later, each is still found and watched under its name."
        => no_name_tags;
    "batches/not-allowed": "Creates without allow_batch never share a launch." => not_allowed;
    "batches/other-specs": "Creates with different specs each get their own spec." => other_specs;
    "batches/reply-lost":
        "A shared launch whose reply is lost, and whose VMs show one by one, doubles no VM."
        => reply_lost;
    "batches/partly-filled":
        "With capacity for only some, those get VMs and the rest a capacity error." => partly_filled;
    "batches/subnet-refuses-all":
        "A nearly full subnet is used up, if EC2 refuses a launch that does not fit whole."
        => small_subnet(false);
    "batches/subnet-fills-part":
        "A nearly full subnet is used up, if EC2 launches the part that fits." => small_subnet(true);
    "batches/one-deleted":
        "Deleting one VM of a launch harms no other, and its name gets a new VM." => one_deleted;
    "batches/one-dies": "A VM that dies at launch fails no other's create." => one_dies;
    "batches/one-retagged": "A change of tags reaches only the VM that it names." => one_retagged;
}

const COUNT: usize = 14;
/// More than the five launches that EC2 allows at once, so that the limit falls inside a batch.
const ROOM: usize = 9;

/// Instance ids, by the VM's name.
type Ids = BTreeMap<String, String>;

fn ids<'a>(vms: impl IntoIterator<Item = &'a Vm>) -> Ids {
    vms.into_iter().map(|vm| (vm.name.clone(), vm.instance_id.clone())).collect()
}

fn name(number: usize) -> String {
    format!("{NAME}-{number}")
}

fn request(lab: &Lab, number: usize) -> CreateVmRequest {
    let (name, uid) = (name(number), format!("uid-{number}"));
    CreateVmRequest { name, uid, allow_batch: true, ..lab.create_request() }
}

/// Creates all at once, and checks that each has a VM of its own.
async fn create_all(lab: &Lab, request: impl Fn(usize) -> CreateVmRequest) -> Verdict<Vec<Vm>> {
    let vms = try_join_all((0..COUNT).map(|number| lab.created(request(number)))).await?;
    let names = Vec::from_iter(vms.iter().map(|vm| vm.name.clone()));
    same("the names in the replies", names, Vec::from_iter((0..COUNT).map(name)))?;
    are_the_live_vms(lab, &ids(&vms)).await.map(|()| vms)
}

/// Checks that the cluster's live VMs are these, and that look-ups give each the same name.
async fn are_the_live_vms(lab: &Lab, expected: &Ids) -> Verdict {
    let all = lab.cloud.vms_of(&lab.cluster).await?;
    let live = BTreeSet::from_iter(all.iter().filter(|vm| vm.state.is_live()).map(|vm| &vm.id));
    same("the number of live VMs", live.len(), expected.len())?;
    same("the live VMs", live, BTreeSet::from_iter(expected.values()))?;

    let get = |name: &String| lab.got(GetVmRequest { name: name.clone(), ..lab.get_request() });
    same("the VMs by name", &ids(&try_join_all(expected.keys().map(get)).await?), expected)?;
    let listed = lab.pages(lab.list_request()).await?.concat();
    same("the listed VMs", &ids(listed.iter().filter(|vm| vm.state().is_live())), expected)
}

async fn own_vms(lab: &Lab) -> Verdict {
    let first = create_all(lab, |number| request(lab, number)).await?;
    for reply in try_join_all((0..COUNT).map(|number| lab.create(request(lab, number)))).await? {
        same("spec_differs in a repeat", reply.spec_differs, false)?;
        same("foreign", present("a VM", reply.vm)?.foreign, false)?;
    }
    are_the_live_vms(lab, &ids(&first)).await
}

async fn no_name_tags(lab: &Lab) -> Verdict {
    // This fault hits a separate CreateTags call, but not the tags in a launch.
    let denial =
        Fault::error("CreateTags", 403, "UnauthorizedOperation", "You are not authorized.");
    lab.inject(denial.forever()).await?;
    let vms = create_all(lab, |number| request(lab, number)).await?;
    let messages = lab.watch(lab.scope()).await?.until(|message| message.synced).await?;
    same("the watched VMs", ids(messages.iter().flat_map(|it| &it.vms)), ids(&vms))
}

async fn not_allowed(lab: &Lab) -> Verdict {
    create_all(lab, |number| CreateVmRequest { allow_batch: false, ..request(lab, number) })
        .await?;
    let vms = lab.count_vms(COUNT, COUNT).await?;
    let launches = BTreeSet::from_iter(vms.iter().map(|vm| &vm.reservation));
    same("the number of launches", launches.len(), COUNT)
}

async fn other_specs(lab: &Lab) -> Verdict {
    let with_spec = |number: usize| {
        let spec = lab.create_with(|spec| {
            spec.tags.insert("parity".into(), (number % 2).to_string());
            spec.user_data = format!("half {}", 2 * number / COUNT).into();
        });
        CreateVmRequest { spec: spec.spec, ..request(lab, number) }
    };
    let mut user_data = BTreeSet::new();
    for (number, vm) in create_all(lab, with_spec).await?.iter().enumerate() {
        let real = lab.cloud.vm(&vm.instance_id).await?;
        same("a VM's tag", real.tags.get("parity"), Some(&(number % 2).to_string()))?;
        user_data.insert((2 * number / COUNT, real.parameters.get("UserData").cloned()));
    }
    let different = BTreeSet::from_iter(user_data.iter().map(|(_, hash)| hash));
    check(user_data.len() == 2 && different.len() == 2, "each half's own user data", &user_data)
}

async fn reply_lost(lab: &Lab) -> Verdict {
    let hidden_for = Duration::from_secs(2);
    lab.configure(|it| (it.hide_spread, it.replay_omits_hidden) = (hidden_for, true)).await?;
    lab.inject(Fault::disconnect("RunInstances").after_acting().skip(5)).await?;

    // The caller keeps its promise: each create after the first has a last_create_time.
    let create = async |number: usize| {
        let previous = Mutex::new(None);
        let call = || {
            let start_time = Some(SystemTime::now().into());
            let last_create_time = std::mem::replace(&mut *previous.lock(), start_time);
            lab.create(CreateVmRequest { start_time, last_create_time, ..request(lab, number) })
        };
        present("a VM", lab.retry_transient(call).await?.vm)
    };
    let vms = try_join_all((0..COUNT).map(create)).await?;
    for vm in lab.count_vms(COUNT, COUNT).await? {
        lab.change(&vm.id, VmChange::Reveal).await?;
    }
    are_the_live_vms(lab, &ids(&vms)).await
}

/// Checks that as many creates as there is room for get a VM, and the others fail with `kind`.
async fn fills_the_room(lab: &Lab, requests: Vec<CreateVmRequest>, kind: Kind) -> Verdict {
    let mut vms = Vec::new();
    for answer in join_all(requests.into_iter().map(|request| lab.create(request))).await {
        match answer {
            Ok(reply) => vms.push(present("a VM", reply.vm)?),
            refused => same("outcome_unknown", refused.fails(kind)?.outcome_unknown, false)?,
        }
    }
    same("the number of creates that succeed", vms.len(), ROOM)?;
    are_the_live_vms(lab, &ids(&vms)).await
}

async fn partly_filled(lab: &Lab) -> Verdict {
    lab.configure(|it| it.sparse_launch_indexes = true).await?;
    lab.cloud.set_capacity(Capacity::of(ROOM).caller(&lab.key_id)).await?;
    fills_the_room(lab, (0..COUNT).map(|number| request(lab, number)).collect(), NO_CAPACITY).await
}

async fn small_subnet(lab: &Lab, partial_at_limits: bool) -> Verdict {
    let id = fresh_id("subnet");
    lab.add(Resource::Subnet(Subnet { addresses: ROOM as u32, ..Subnet::new(&id) })).await?;
    lab.configure(|it| it.partial_at_limits = partial_at_limits).await?;
    let spec = lab.create_with(|spec| spec.subnet = id).spec;
    let in_subnet = |number| CreateVmRequest { spec: spec.clone(), ..request(lab, number) };
    fills_the_room(lab, (0..COUNT).map(in_subnet).collect(), OVER_QUOTA).await
}

/// The number of a VM that was launched last, and so shares its launch if any does.
async fn launched_last(lab: &Lab, vms: &[Vm]) -> Verdict<usize> {
    let last = present("a VM", lab.count_vms(COUNT, COUNT).await?.pop())?;
    present("its create", vms.iter().position(|vm| vm.instance_id == last.id))
}

async fn one_deleted(lab: &Lab) -> Verdict {
    let mut vms = create_all(lab, |number| request(lab, number)).await?;
    let number = launched_last(lab, &vms).await?;
    let deleted = vms.remove(number);
    lab.delete(DeleteVmRequest { name: deleted.name, wait: true, ..lab.delete_request() }).await?;
    are_the_live_vms(lab, &ids(&vms)).await?;

    vms.push(lab.created(request(lab, number)).await?);
    lab.count_vms(COUNT + 1, COUNT).await?;
    are_the_live_vms(lab, &ids(&vms)).await
}

async fn one_dies(lab: &Lab) -> Verdict {
    lab.configure(|it| it.start_time = Duration::from_secs(1)).await?;
    let death =
        Fault::kill("Server.InternalError", "Server.InternalError: Internal error on launch");
    lab.inject(death.skip(ROOM as u32)).await?;
    let create = |number| lab.create(CreateVmRequest { wait: true, ..request(lab, number) });
    let replies = join_all((0..COUNT).map(create)).await.into_iter().flatten();
    let vms = Vec::from_iter(replies.filter_map(|reply| reply.vm));
    check(vms.len() >= COUNT - 1, "at most one create to fail", COUNT - vms.len())?;
    are_the_live_vms(lab, &ids(&vms)).await
}

async fn one_retagged(lab: &Lab) -> Verdict {
    let vms = create_all(lab, |number| request(lab, number)).await?;
    let chosen = &vms[launched_last(lab, &vms).await?];
    // As many as fit beside the name, the cluster's tag and the driver's two.
    let new = (0..46).map(|number| (format!("new-{number}"), "x".to_owned())).collect();
    let request = tags::change(lab, &BTreeMap::new(), &new);
    lab.update_tags(UpdateVmTagsRequest { name: chosen.name.clone(), ..request }).await?;

    for vm in lab.count_vms(COUNT, COUNT).await? {
        let volumes = vm.volumes.iter().map(|it| &it.tags);
        for tags in volumes.chain(vm.interfaces.iter().map(|it| &it.tags)).chain([&vm.tags]) {
            let what = format!("whether {} and its parts have the new tags", vm.id);
            same(&what, tags.contains_key("new-0"), vm.id == chosen.instance_id)?;
        }
    }
    are_the_live_vms(lab, &ids(&vms)).await
}
