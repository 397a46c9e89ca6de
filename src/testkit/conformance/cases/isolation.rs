use super::prelude::*;

cases! {
    "isolation/clusters": "One name in two clusters is two VMs, and each sees its own." => clusters;
    "isolation/regions": "One name in two regions is two VMs, and each sees its own." => regions;
    "isolation/other-cluster-by-id":
        "The id of another cluster's VM is VmNotOwned, never gone." => by_id(true);
    "isolation/untagged-by-id":
        "The id of a VM in no cluster is VmNotOwned, never gone." => by_id(false);
    "isolation/wrong-name":
        "An id with a name that its VM does not have is VmNotOwned." => wrong_name;
    "isolation/scope-tags": "Scope tags are put on the VM and narrow a listing." => scope_tags;
    "isolation/outside-scope-tags":
        "A namesake without the scope's tags is VmNotOwned." => outside_scope_tags;
    "isolation/wildcards": "A wildcard in a scope tag or a name matches only itself." => wildcards;
    "isolation/empty-delete": "A delete that names nothing deletes nothing." => empty_delete;
    "isolation/foreign-by-name":
        "A VM that no vmdriver launched is VmNotOwned to a create, get or delete by name."
        => foreign_by_name;
    "isolation/copied-tags": "A copy of a VM, with all its tags, is foreign too." => copied_tags;
    "isolation/many-tags":
        "A VM with so many tags that none of vmdriver's fit is not foreign."
        => many_tags;
    "isolation/foreign-shown": "A listing and a watch say which VMs are foreign." => foreign_shown;
    "isolation/foreign-allowed":
        "With allow_foreign, a foreign VM is returned and deleted by name."
        => foreign_allowed;
    "isolation/foreign-by-id": "A foreign VM is returned and deleted by its id." => foreign_by_id;
    "isolation/duplicates":
        "Two live VMs with one name are DuplicateVms, which names both." => duplicates;
}

fn with_pool(lab: &Lab, pool: &str) -> Option<Scope> {
    Some(Scope { tags: [("pool".into(), pool.into())].into(), ..lab.scope() })
}

fn in_pool(lab: &Lab, name: &str, pool: &str) -> Seed {
    Seed { tags: [("pool".into(), pool.into())].into(), ..lab.seed_of(1, name) }
}

async fn unharmed(lab: &Lab, id: &str) -> Verdict {
    let state = lab.cloud.vm(id).await?.state;
    check(state.is_live(), &format!("{id} to be left alone"), state)
}

/// Checks that a VM with the same name in another scope is not returned, listed or deleted.
async fn keeps_apart(lab: &Lab, namesake: Seed) -> Verdict {
    let theirs = lab.seed_one(namesake).await?;
    lab.get(lab.get_request()).await.fails(NOT_FOUND)?;
    let mine = lab.launch().await?.instance_id;
    check(mine != theirs, "a new VM", &mine)?;
    same("the listing", lab.listed(lab.list_request()).await?, [mine])?;
    lab.delete(lab.delete_request()).await?;
    unharmed(lab, &theirs).await
}

async fn clusters(lab: &Lab) -> Verdict {
    keeps_apart(lab, Seed { cluster: format!("{}-2", lab.cluster), ..lab.seed_of(1, NAME) }).await
}

async fn regions(lab: &Lab) -> Verdict {
    let region = "eu-west-1";
    keeps_apart(lab, Seed { region: region.into(), ..lab.seed_of(1, NAME) }).await?;
    let scope = Some(Scope { region: region.into(), ..lab.scope() });
    same("the zone", lab.got(GetVmRequest { scope, ..lab.get_request() }).await?.zone, "eu-west-1a")
}

async fn not_owned(lab: &Lab, name: &str, id: &str) -> Verdict {
    lab.get(GetVmRequest { name: name.into(), ..lab.get_by_id(id) }).await.fails(NOT_OWNED)?;
    lab.delete(DeleteVmRequest { name: name.into(), ..lab.delete_by_id(id) })
        .await
        .fails(NOT_OWNED)?;
    let request = lab.create_with(|spec| spec.source_dest_check = Some(false));
    lab.create(CreateVmRequest { provider_id: id.into(), ..request }).await.fails(NOT_OWNED)?;
    same("modifications", lab.calls("Modify").await?.len(), 0)?;
    unharmed(lab, id).await
}

async fn by_id(lab: &Lab, in_a_cluster: bool) -> Verdict {
    let cluster = if in_a_cluster { fresh_id("other") } else { String::new() };
    not_owned(lab, "", &lab.seed_one(Seed { cluster, ..lab.seed_of(1, NAME) }).await?).await
}

async fn wrong_name(lab: &Lab) -> Verdict {
    not_owned(lab, NAME, &lab.seed_one(lab.seed_of(1, "database")).await?).await
}

async fn scope_tags(lab: &Lab) -> Verdict {
    lab.seed(lab.seed_of(1, "plain")).await?;
    lab.seed(in_pool(lab, "other", "b")).await?;
    let vm =
        lab.created(CreateVmRequest { scope: with_pool(lab, "a"), ..lab.create_request() }).await?;
    let list =
        |pool| lab.listed(ListVmsRequest { scope: with_pool(lab, pool), ..lab.list_request() });
    same("the VMs of pool a", list("a").await?, [vm.instance_id])?;
    same("the number of VMs in any pool", list("").await?.len(), 2)
}

async fn outside_scope_tags(lab: &Lab) -> Verdict {
    lab.seed(in_pool(lab, NAME, "b")).await?;
    for rpc in [Rpc::Create, Rpc::Get, Rpc::Delete] {
        lab.call(rpc, with_pool(lab, "a").unwrap_or_default()).await.fails(NOT_OWNED)?;
    }
    lab.only_vm().await.map(drop)
}

async fn wildcards(lab: &Lab) -> Verdict {
    let bystander = lab.seed_one(in_pool(lab, NAME, "ab")).await?;
    for (name, pool) in [("star", "a*"), ("mark", "a?"), ("slash", r"a\")] {
        let id = lab.seed_one(in_pool(lab, name, pool)).await?;
        let request = ListVmsRequest { scope: with_pool(lab, pool), ..lab.list_request() };
        same(&format!("the VMs of pool {pool}"), lab.listed(request).await?, [id])?;
    }
    // The driver may refuse these deletes or find nothing, but it must not terminate the VM.
    let _ =
        lab.delete(DeleteVmRequest { scope: with_pool(lab, "*"), ..lab.delete_request() }).await;
    let _ = lab.delete(DeleteVmRequest { name: "w*".into(), ..lab.delete_request() }).await;
    let cluster = format!("{}*", lab.cluster);
    let _ = lab.call(Rpc::Delete, Scope { cluster, ..lab.scope() }).await;
    unharmed(lab, &bystander).await
}

async fn empty_delete(lab: &Lab) -> Verdict {
    lab.seed(lab.seed_of(1, "")).await?;
    for id in ["", "aws:///", "aws:///us-east-1a/"] {
        lab.delete(lab.delete_by_id(id)).await.fails(INVALID)?;
    }
    lab.only_vm().await.map(drop)
}

fn foreign(lab: &Lab, count: usize) -> Seed {
    Seed { by_driver: false, ..lab.seed_of(count, NAME) }
}

async fn refused_by_name(lab: &Lab, id: &str) -> Verdict {
    for rpc in [Rpc::Create, Rpc::Get, Rpc::Delete] {
        let error = lab.call(rpc, lab.scope()).await.fails(NOT_OWNED)?;
        // A controller would store that id as its own VM's.
        same("provider_id in metadata", error.metadata.get("provider_id"), None)?;
    }
    unharmed(lab, id).await
}

async fn foreign_by_name(lab: &Lab) -> Verdict {
    refused_by_name(lab, &lab.seed_one(foreign(lab, 1)).await?).await?;
    lab.only_vm().await.map(drop)
}

async fn copied_tags(lab: &Lab) -> Verdict {
    let original = lab.launch().await?;
    lab.delete(lab.delete_request()).await?;
    let copy = lab.seed_one(Seed { tags: original.tags, ..foreign(lab, 1) }).await?;
    refused_by_name(lab, &copy).await?;
    let reply = lab.create(CreateVmRequest { allow_foreign: true, ..lab.create_request() }).await?;
    same("spec_differs", reply.spec_differs, true)
}

async fn many_tags(lab: &Lab) -> Verdict {
    let tags = (0..48).map(|n| (format!("tag-{n}"), "x".to_owned())).collect();
    lab.created(lab.create_with(|spec| spec.tags = tags)).await?;
    same("foreign", lab.got(lab.get_request()).await?.foreign, false)?;
    lab.delete(lab.delete_request()).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn foreign_shown(lab: &Lab) -> Verdict {
    same("foreign, for a new VM", lab.launch().await?.foreign, false)?;
    let theirs = lab.seed_one(Seed { name: "theirs".into(), ..foreign(lab, 1) }).await?;
    let listed = lab.pages(lab.list_request()).await?.concat();
    let messages = lab.watch(lab.scope()).await?.until(|message| message.synced).await?;
    let watched = Vec::from_iter(messages.into_iter().flat_map(|message| message.vms));
    for (what, vms) in [("listing", listed), ("watch", watched)] {
        same(&format!("the number of VMs in the {what}"), vms.len(), 2)?;
        let ids = vms.iter().filter(|vm| vm.foreign).map(|vm| &*vm.instance_id);
        same(&format!("the foreign VMs in the {what}"), Vec::from_iter(ids), [&*theirs])?;
    }
    Ok(())
}

async fn foreign_allowed(lab: &Lab) -> Verdict {
    let id = lab.seed_one(foreign(lab, 1)).await?;
    let reply = lab.create(CreateVmRequest { allow_foreign: true, ..lab.create_request() }).await?;
    same("spec_differs", reply.spec_differs, true)?;
    let found = lab.got(GetVmRequest { allow_foreign: true, ..lab.get_request() }).await?;
    for vm in [present("a VM", reply.vm)?, found] {
        same("the VM, and whether it is foreign", (&vm.instance_id, vm.foreign), (&id, true))?;
    }
    lab.delete(DeleteVmRequest { allow_foreign: true, ..lab.delete_request() }).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn foreign_by_id(lab: &Lab) -> Verdict {
    let id = lab.seed_one(foreign(lab, 1)).await?;
    same("foreign", lab.got(lab.get_by_id(&id)).await?.foreign, true)?;
    lab.delete(lab.delete_by_id(&id)).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn duplicates(lab: &Lab) -> Verdict {
    let ids = lab.seed(foreign(lab, 2)).await?;
    for rpc in [Rpc::Create, Rpc::Get, Rpc::Delete] {
        let message = lab.call(rpc, lab.scope()).await.fails(DUPLICATES)?.message;
        check(ids.iter().all(|id| message.contains(id)), "a message that names both", message)?;
    }
    lab.count_vms(2, 2).await?;
    lab.delete(lab.delete_by_id(present("a VM", ids.first())?)).await?;
    let left = lab.got(GetVmRequest { allow_foreign: true, ..lab.get_request() }).await?;
    same("the VM that is left", Some(&left.instance_id), ids.last())
}
