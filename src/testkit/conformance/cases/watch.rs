use std::time::Duration;

use futures::future::try_join_all;

use super::prelude::*;
use crate::testkit::conformance::rpc::Watch;

cases! {
    "watch/first-listing":
        "A watch sends the scope's VMs from every page, and then is synced." => first_listing;
    "watch/empty": "A watch on an empty scope says that it is synced." => empty;
    "watch/life-cycle": "A watch sees a VM run, and then end." => life_cycle;
    "watch/outside-changes":
        "A watch sees VMs that others add and end, with the failure." => outside_changes;
    "watch/removed": "A watch names a VM that EC2 no longer shows." => removed;
    "watch/failed-poll":
        "A failed poll is reported, removes nothing, and the watch goes on." => failed_poll;
    "watch/bad-key": "A watch with rejected credentials ends as UNAUTHORIZED." => bad_key;
    "watch/bad-request": "A watch with no cluster is INVALID_PARAMETER." => bad_request;
    "watch/shared-poller": "Twenty watchers cost fewer cloud calls than one each." => shared_poller;
}

fn ids(messages: &[WatchVmsResponse]) -> Vec<&str> {
    let mut ids: Vec<_> =
        messages.iter().flat_map(|it| &it.vms).map(|vm| &*vm.instance_id).collect();
    ids.sort_unstable();
    ids
}

async fn first_messages(lab: &Lab, scope: Scope) -> Answer<(Watch, Vec<WatchVmsResponse>)> {
    let mut watch = lab.watch(scope).await?;
    let messages = watch.until(|message| message.synced).await?;
    Ok((watch, messages))
}

async fn synced(lab: &Lab) -> Answer<Watch> {
    Ok(first_messages(lab, lab.scope()).await?.0)
}

async fn until_state(watch: &mut Watch, id: &str, state: VmState) -> Verdict<Vm> {
    let wanted = |vm: &Vm| vm.instance_id == id && vm.state() == state;
    let messages = watch.until(|message| message.vms.iter().any(wanted)).await?;
    present("the VM", messages.into_iter().flat_map(|it| it.vms).find(wanted))
}

/// A VM that stays pending, which gives a driver cause to poll often.
async fn pending_vm(lab: &Lab) -> Verdict<Vm> {
    lab.configure(|it| it.start_time = LONG).await?;
    lab.launch().await
}

async fn first_listing(lab: &Lab) -> Verdict {
    lab.configure(|it| (it.max_page, it.ragged_pages) = (5, true)).await?;
    let tags = [("pool".to_owned(), "a".to_owned())];
    let mine = lab.seed(Seed { tags: tags.clone().into(), ..lab.seed_of(12, "a-{n}") }).await?;
    lab.seed(lab.seed_of(2, "b-{n}")).await?;
    lab.seed(Seed { tags: tags.clone().into(), cluster: fresh_id("other"), ..Seed::default() })
        .await?;
    let (_, messages) = first_messages(lab, Scope { tags: tags.into(), ..lab.scope() }).await?;
    same("the VMs", ids(&messages), mine)
}

async fn empty(lab: &Lab) -> Verdict {
    let (_, messages) = first_messages(lab, lab.scope()).await?;
    same("the VMs", ids(&messages), [""; 0])
}

async fn life_cycle(lab: &Lab) -> Verdict {
    let second = Duration::from_secs(1);
    lab.configure(|it| (it.start_time, it.end_time) = (second, second)).await?;
    let mut watch = synced(lab).await?;
    let id = lab.launch().await?.instance_id;
    same("the name", until_state(&mut watch, &id, VmState::Running).await?.name, NAME)?;
    lab.delete(lab.delete_request()).await?;
    same("the failure", until_state(&mut watch, &id, VmState::Terminated).await?.failure, None)
}

async fn outside_changes(lab: &Lab) -> Verdict {
    pending_vm(lab).await?;
    let mut watch = synced(lab).await?;
    let id = lab.seed_one(lab.seed_of(1, "stranger")).await?;
    until_state(&mut watch, &id, VmState::Running).await?;
    let code = "Server.SpotInstanceTermination".to_owned();
    let message = format!("{code}: Spot instance termination");
    lab.change(&id, VmChange::Kill { code, message }).await?;
    let failure = until_state(&mut watch, &id, VmState::Terminated).await?.failure;
    same("the failure's code", failure.map(|it| it.code()), Some(ErrorCode::Transient))
}

async fn removed(lab: &Lab) -> Verdict {
    lab.may_wait(lab.timing.visibility_window)?;
    let id = lab.seed_one(lab.seed_of(1, "old")).await?;
    let provider_id = lab.got(lab.get_by_id(&id)).await?.provider_id;
    // Wait out the window, since until then a VM that EC2 does not show might only be hidden.
    tokio::time::sleep(lab.timing.visibility_window).await;
    lab.configure(|it| it.end_time = LONG).await?;
    pending_vm(lab).await?;
    let mut watch = synced(lab).await?;
    lab.change(&id, VmChange::Forget).await?;
    let mut messages = watch.until(|message| !message.removed_provider_ids.is_empty()).await?;
    same("the removed VMs", messages.pop().unwrap_or_default().removed_provider_ids, [provider_id])
}

async fn failed_poll(lab: &Lab) -> Verdict {
    let vm = pending_vm(lab).await?;
    let mut watch = synced(lab).await?;
    lab.inject(Fault::error("DescribeInstances", 503, "Unavailable", "Try again.").forever())
        .await?;
    let removes = |message: &WatchVmsResponse| !message.removed_provider_ids.is_empty();
    let messages = watch.until(|message| message.error.is_some() || removes(message)).await?;
    check(!messages.iter().any(removes), "no VM to be removed", &messages)?;
    TRANSIENT.check(&present("an error", messages.into_iter().find_map(|it| it.error))?)?;

    lab.change(&vm.instance_id, VmChange::Terminate).await?;
    lab.cloud.clear_faults().await?;
    until_state(&mut watch, &vm.instance_id, VmState::Terminated).await.map(drop)
}

async fn bad_key(lab: &Lab) -> Verdict {
    let scope = lab.scope_with_wrong_secret();
    first_messages(lab, scope).await.map(|(_, messages)| messages).fails(REJECTED).map(drop)
}

async fn bad_request(lab: &Lab) -> Verdict {
    let answer = first_messages(lab, Scope { cluster: String::new(), ..lab.scope() }).await;
    answer.map(|(_, messages)| messages).fails(INVALID.on("scope.cluster")).map(drop)
}

async fn shared_poller(lab: &Lab) -> Verdict {
    const WATCHERS: usize = 20;
    lab.seed(lab.seed_of(1, NAME)).await?;
    let _watches = try_join_all((0..WATCHERS).map(|_| synced(lab))).await?;
    let calls = lab.calls("DescribeInstances").await?.len();
    check(calls < WATCHERS, "fewer look-ups than watchers", calls)
}
