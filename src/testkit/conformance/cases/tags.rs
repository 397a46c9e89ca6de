use std::{collections::BTreeMap, time::Duration};

use super::prelude::*;
use crate::testkit::mock;

cases! {
    "tags/in-place":
        "Tags are set, changed and removed on the VM, its volumes and its interfaces." => in_place;
    "tags/others-kept": "A tag that the request does not name is kept." => others_kept;
    "tags/attached-later":
        "A volume or an interface that was attached after the launch is left alone."
        => attached_later;
    "tags/fixed": "The name, and the cluster's, scope's and driver's tags are never removed." => fixed;
    "tags/limit": "A VM with 50 tags can have them replaced, and cannot get one more." => limit;
    "tags/reply-lost": "A change whose replies are lost has outcome_unknown, and can be repeated."
        => reply_lost;
    "tags/hidden": "A VM that EC2 still hides is not gone, and gets its tags once it shows." => hidden;
    "tags/not-owned":
        "Another cluster's VM is VmNotOwned, and a foreign VM changes only by its id." => not_owned;
    "tags/gone": "A VM that is terminated, or was never there, is VmNotFound." => gone;
    "tags/invalid": "A bad key is INVALID_PARAMETER, and nothing changes." => invalid;
    "tags/denied": "A denial is UNAUTHORIZED on UpdateVmTags, until it is lifted." => denied;
}

type Tags = BTreeMap<String, String>;

fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The request of a caller whose spec had the tags `old`, and now has `new`.
pub(super) fn change(lab: &Lab, old: &Tags, new: &Tags) -> UpdateVmTagsRequest {
    UpdateVmTagsRequest {
        scope: Some(lab.scope()),
        name: NAME.into(),
        tags: new.clone(),
        remove_tags: old.keys().cloned().collect(),
        ..UpdateVmTagsRequest::default()
    }
}

fn add_team(lab: &Lab) -> UpdateVmTagsRequest {
    change(lab, &Tags::new(), &tags(&[("team", "b")]))
}

/// Launches the case's VM with two volumes and two interfaces, and returns it as it really is.
async fn launch_with(lab: &Lab, tags: &Tags) -> Verdict<mock::Vm> {
    let request = lab.create_with(|spec| {
        let subnet = std::mem::take(&mut spec.subnet);
        let security_groups = std::mem::take(&mut spec.security_groups);
        spec.network_interfaces =
            vec![NetworkInterface { subnet, security_groups, ..NetworkInterface::default() }; 2];
        let (device_name, size_gib) = ("/dev/sdf".into(), Some(10));
        spec.block_devices = vec![BlockDevice { device_name, size_gib, ..BlockDevice::default() }];
        spec.tags = tags.clone();
    });
    lab.created(request).await?;
    lab.only_vm().await
}

/// The tags of `vm`, with `old` replaced by `new`.
fn replaced(vm: &mock::Vm, old: &Tags, new: &Tags) -> Tags {
    let kept = vm.tags.clone().into_iter().filter(|(key, _)| !old.contains_key(key));
    kept.chain(new.clone()).collect()
}

async fn has_everywhere(lab: &Lab, expected: &Tags) -> Verdict {
    let vm = lab.only_vm().await?;
    same("the VM's tags", &vm.tags, expected)?;
    for volume in &vm.volumes {
        same("a volume's tags", &volume.tags, expected)?;
    }
    vm.interfaces.iter().try_for_each(|it| same("an interface's tags", &it.tags, expected))
}

async fn in_place(lab: &Lab) -> Verdict {
    let old = tags(&[("kept", "a"), ("changed", "a"), ("removed", "a")]);
    let new = tags(&[("kept", "a"), ("changed", "b&c <*>"), ("added", "")]);
    let expected = replaced(&launch_with(lab, &old).await?, &old, &new);
    for _ in 0..2 {
        let vm = present("a VM", lab.update_tags(change(lab, &old, &new)).await?.vm)?;
        same("the tags in the reply", &vm.tags, &expected)?;
        has_everywhere(lab, &expected).await?;
    }
    Ok(())
}

async fn others_kept(lab: &Lab) -> Verdict {
    let old = tags(&[("team", "a")]);
    let mut vm = launch_with(lab, &old).await?;
    vm.tags.insert("backup".into(), "daily".into());
    lab.change(&vm.id, VmChange::Tags(vm.tags.clone())).await?;
    lab.update_tags(change(lab, &Tags::new(), &Tags::new())).await?;
    same("the tags after an empty change", &lab.only_vm().await?.tags, &vm.tags)?;
    lab.update_tags(change(lab, &old, &Tags::new())).await?;
    same("the tags", lab.only_vm().await?.tags, replaced(&vm, &old, &Tags::new()))
}

async fn attached_later(lab: &Lab) -> Verdict {
    let (old, new) = (tags(&[("team", "a")]), tags(&[("site", "b")]));
    let id = launch_with(lab, &old).await?.id;
    let cluster_tag = format!("kubernetes.io/cluster/{}", lab.cluster);
    let of_csi = tags(&[(&cluster_tag, "owned"), ("Name", "pvc-1"), ("team", "a")]);
    lab.change(&id, VmChange::AttachVolume(of_csi.clone())).await?;
    lab.change(&id, VmChange::AttachInterface).await?;
    lab.update_tags(change(lab, &old, &new)).await?;

    let vm = lab.only_vm().await?;
    let volumes = Vec::from_iter(vm.volumes.iter().map(|it| &it.tags));
    same("the volumes' tags", volumes, [&vm.tags, &vm.tags, &of_csi])?;
    let interfaces = Vec::from_iter(vm.interfaces.iter().map(|it| &it.tags));
    same("the interfaces' tags", interfaces, [&vm.tags, &vm.tags, &Tags::new()])
}

async fn fixed(lab: &Lab) -> Verdict {
    let scope = Some(Scope { tags: tags(&[("pool", "a")]), ..lab.scope() });
    lab.created(CreateVmRequest { scope: scope.clone(), ..lab.create_request() }).await?;
    let all = lab.only_vm().await?.tags;
    lab.update_tags(UpdateVmTagsRequest { scope, ..change(lab, &all, &Tags::new()) }).await?;
    has_everywhere(lab, &all).await
}

async fn limit(lab: &Lab) -> Verdict {
    let numbered = |word: &str, count: usize| -> Tags {
        (0..count).map(|n| (format!("{word}-{n}"), "x".to_owned())).collect()
    };
    // The name, the cluster's tag and the driver's two make 50.
    let (old, new) = (numbered("old", 46), numbered("new", 46));
    let expected = replaced(&launch_with(lab, &old).await?, &old, &new);
    lab.update_tags(change(lab, &old, &new)).await?;
    has_everywhere(lab, &expected).await?;
    lab.update_tags(change(lab, &new, &numbered("more", 47))).await.fails(INVALID.on("tags"))?;
    has_everywhere(lab, &expected).await
}

async fn reply_lost(lab: &Lab) -> Verdict {
    let (old, new) = (tags(&[("team", "a")]), tags(&[("site", "b")]));
    let expected = replaced(&launch_with(lab, &old).await?, &old, &new);
    lab.inject(Fault::disconnect("CreateTags").after_acting().forever()).await?;
    let error = lab.update_tags(change(lab, &old, &new)).await.fails(TRANSIENT)?;
    same("outcome_unknown", error.outcome_unknown, true)?;
    lab.cloud.clear_faults().await?;
    lab.retry_transient(|| lab.update_tags(change(lab, &old, &new))).await?;
    has_everywhere(lab, &expected).await
}

async fn hidden(lab: &Lab) -> Verdict {
    lab.configure(|it| (it.hide_time, it.flicker) = (Duration::from_secs(3), 0.5)).await?;
    let expected =
        replaced(&launch_with(lab, &Tags::new()).await?, &Tags::new(), &add_team(lab).tags);
    lab.retry_transient(|| lab.update_tags(add_team(lab))).await?;
    has_everywhere(lab, &expected).await
}

async fn not_owned(lab: &Lab) -> Verdict {
    let by_id = |id: &str| UpdateVmTagsRequest { provider_id: id.into(), ..add_team(lab) };
    let elsewhere =
        lab.seed_one(Seed { cluster: fresh_id("other"), ..lab.seed_of(1, NAME) }).await?;
    let foreign = lab.seed_one(Seed { by_driver: false, ..lab.seed_of(1, NAME) }).await?;
    let wrong_name = UpdateVmTagsRequest { name: "another".into(), ..by_id(&foreign) };
    for request in [by_id(&elsewhere), add_team(lab), wrong_name] {
        lab.update_tags(request).await.fails(NOT_OWNED)?;
    }
    same("calls of CreateTags", lab.calls("CreateTags").await?.len(), 0)?;

    lab.update_tags(by_id(&foreign)).await?;
    let tags = lab.cloud.vm(&foreign).await?.tags;
    check(tags.contains_key("team"), "the foreign VM to have the new tag", tags)
}

async fn gone(lab: &Lab) -> Verdict {
    lab.update_tags(add_team(lab)).await.fails(NOT_FOUND)?;
    let provider_id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.change(&provider_id, VmChange::Terminate).await?;
    let request = UpdateVmTagsRequest { provider_id, ..add_team(lab) };
    lab.update_tags(request).await.fails(NOT_FOUND).map(drop)
}

async fn invalid(lab: &Lab) -> Verdict {
    let old = tags(&[("team", "a")]);
    let before = launch_with(lab, &old).await?.tags;
    for key in ["", "aws:own", "vmdriver:spec", "Name", "kubernetes.io/cluster/another"] {
        lab.update_tags(change(lab, &old, &tags(&[(key, "x")]))).await.fails(INVALID.on("tags"))?;
    }
    let no_key = change(lab, &tags(&[("", "")]), &Tags::new());
    lab.update_tags(no_key).await.fails(INVALID.on("remove_tags"))?;
    has_everywhere(lab, &before).await
}

async fn denied(lab: &Lab) -> Verdict {
    lab.seed(Seed { age: LONG, ..lab.seed_of(1, NAME) }).await?;
    lab.cloud.deny(&lab.key_id, "CreateTags").await?;
    let message = lab.update_tags(add_team(lab)).await.fails(DENIED)?.message;
    check(message.contains("CreateTags"), "a message that names CreateTags", message)?;
    lab.cloud.allow(&lab.key_id, "CreateTags").await?;
    Ok(lab.update_tags(add_team(lab)).await.map(drop)?)
}
