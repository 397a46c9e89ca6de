//! WatchNotices.

use std::time::{Duration, SystemTime};

use futures::future::try_join_all;

use super::prelude::*;
use crate::testkit::mock::StatusCheck;

cases! {
    "notices/spot-capacity":
        "A spot VM whose capacity EC2 wants back is announced while it still runs."
        => spot(VmChange::Interrupt);
    "notices/spot-price":
        "A spot VM that is marked for termination is announced." => spot(VmChange::MarkForTermination(TWO_MINUTES));
    "notices/events":
        "A retirement ends its VM, at AWS's date; a reboot does not; a canceled event is no notice."
        => events;
    "notices/status-check": "A failed status check is a notice that ends no VM." => status_check;
    "notices/scope": "Only the scope's VMs are reported." => scope;
    "notices/failed-poll": "A failed poll is reported, and does not end the watch." => failed_poll;
    "notices/denied": "A watch that lacks a right ends as UNAUTHORIZED." => denied;
    "notices/bad-key": "A watch with rejected credentials ends as UNAUTHORIZED." => bad_key;
    "notices/shared-polls":
        "Twenty clusters with no spot VM cost fewer polls than one each, and no spot poll."
        => shared_polls;
}

const TWO_MINUTES: Duration = Duration::from_secs(120);
const STATUS: &str = "DescribeInstanceStatus";

async fn first_message(lab: &Lab, scope: Scope) -> Answer<WatchNoticesResponse> {
    lab.watch_notices(scope).await?.next().await
}

async fn vm_with(lab: &Lab, seed: Seed, changes: &[VmChange]) -> Verdict<String> {
    let id = lab.seed_one(seed).await?;
    for change in changes {
        lab.change(&id, change.clone()).await?;
    }
    Ok(id)
}

/// Each notice's instance id, reason and `ends_vm`, sorted.
fn summary(notices: &[Notice]) -> Vec<(&str, &str, bool)> {
    let mut summary = Vec::from_iter(notices.iter().map(|notice| {
        let id = notice.provider_id.rsplit('/').next().unwrap_or_default();
        (id, notice.cause.as_ref().map_or("", |cause| &cause.reason), notice.ends_vm)
    }));
    summary.sort_unstable_by_key(|&(id, reason, _)| (reason, id));
    summary
}

/// `not_before` must be `delay` after a moment between `began` and now. EC2 gives whole seconds.
fn check_time(notice: &Notice, began: SystemTime, delay: Duration) -> Verdict {
    let slack = Duration::from_secs(2);
    let expected = began + delay - slack..SystemTime::now() + delay + slack;
    let given = notice.not_before.and_then(|time| SystemTime::try_from(time).ok());
    check(
        given.is_some_and(|it| expected.contains(&it)),
        &format!("not_before in {expected:?}"),
        given,
    )
}

async fn spot(lab: &Lab, interruption: VmChange) -> Verdict {
    let market = Market { r#type: "spot".into(), ..Market::default() };
    let id = lab.created(lab.create_with(|spec| spec.market = Some(market))).await?.instance_id;
    let mut watch = lab.watch_notices(lab.scope()).await?;
    same("the first notices", watch.next().await?.notices, [])?;

    let began = SystemTime::now();
    lab.change(&id, interruption).await?;
    let mut messages = watch.until(|message| !message.notices.is_empty()).await?;
    let notices = messages.pop().unwrap_or_default().notices;
    same("the notices", summary(&notices), [(&*id, "SpotInterruptionAnnounced", true)])?;
    check_time(&notices[0], began, TWO_MINUTES)?;
    lab.only_vm().await.map(drop)
}

async fn events(lab: &Lab) -> Verdict {
    let event = |code: &str| VmChange::Schedule { code: code.into(), after: LONG };
    let began = SystemTime::now();
    let retiring = vm_with(lab, lab.seed_of(1, "a"), &[event("instance-retirement")]).await?;
    let rebooting = vm_with(lab, lab.seed_of(1, "b"), &[event("system-reboot")]).await?;
    vm_with(lab, lab.seed_of(1, "c"), &[event("instance-stop"), VmChange::CancelEvents]).await?;

    let notices = first_message(lab, lab.scope()).await?.notices;
    let expected =
        [(&*rebooting, "MaintenanceScheduled", false), (&*retiring, "RetirementScheduled", true)];
    same("the notices", summary(&notices), expected)?;
    notices.iter().try_for_each(|notice| check_time(notice, began, LONG))
}

async fn status_check(lab: &Lab) -> Verdict {
    lab.configure(|it| it.ragged_pages = true).await?;
    let mut ids = Vec::new();
    for check in [StatusCheck::System, StatusCheck::Instance, StatusCheck::Ebs] {
        ids.push(vm_with(lab, lab.seed_of(1, ""), &[VmChange::Impair(check)]).await?);
    }
    ids.sort();
    let notices = first_message(lab, lab.scope()).await?.notices;
    let expected = Vec::from_iter(ids.iter().map(|id| (id.as_str(), "StatusCheckFailed", false)));
    same("the notices", summary(&notices), expected)
}

/// EC2 cannot filter status checks by tag, so a driver sees those of the whole account.
async fn scope(lab: &Lab) -> Verdict {
    let impair = [VmChange::Impair(StatusCheck::System)];
    let tags = [("pool".to_owned(), "a".to_owned())];
    let in_pool = || Seed { tags: tags.clone().into(), ..lab.seed_of(1, "") };
    let ours = vm_with(lab, in_pool(), &impair).await?;
    vm_with(lab, lab.seed_of(1, ""), &impair).await?;
    vm_with(lab, Seed { cluster: fresh_id("other"), ..in_pool() }, &impair).await?;
    vm_with(lab, Seed { cluster: String::new(), ..in_pool() }, &impair).await?;

    let notices = first_message(lab, Scope { tags: tags.into(), ..lab.scope() }).await?.notices;
    same("the notices", summary(&notices), [(&*ours, "StatusCheckFailed", false)])
}

async fn failed_poll(lab: &Lab) -> Verdict {
    lab.seed(lab.seed_of(1, NAME)).await?;
    lab.inject(Fault::error(STATUS, 503, "Unavailable", "Try again.").forever()).await?;
    let mut watch = lab.watch_notices(lab.scope()).await?;
    let messages = watch.until(|message| message.error.is_some()).await?;
    TRANSIENT.check(&present("an error", messages.into_iter().find_map(|it| it.error))?)?;
    lab.cloud.clear_faults().await?;
    Ok(watch.until(|message| message.error.is_none()).await.map(drop)?)
}

async fn end_of_watch(lab: &Lab, scope: Scope) -> Answer<Vec<WatchNoticesResponse>> {
    lab.watch_notices(scope).await?.until(|_| false).await
}

async fn denied(lab: &Lab) -> Verdict {
    lab.seed(lab.seed_of(1, NAME)).await?;
    lab.inject(Fault::error(STATUS, 403, "UnauthorizedOperation", "Not authorized.").forever())
        .await?;
    end_of_watch(lab, lab.scope()).await.fails(DENIED).map(drop)
}

async fn bad_key(lab: &Lab) -> Verdict {
    let scope = lab.scope_with_wrong_secret();
    end_of_watch(lab, scope).await.fails(REJECTED).map(drop)
}

async fn shared_polls(lab: &Lab) -> Verdict {
    const CLUSTERS: usize = 20;
    let watches = (0..CLUSTERS).map(|_| async {
        let mut watch =
            lab.watch_notices(Scope { cluster: fresh_id("empty"), ..lab.scope() }).await?;
        watch.next().await.map(|_| watch)
    });
    let _watches = try_join_all(watches).await?;
    let polls = lab.calls(STATUS).await?.len();
    check(polls < CLUSTERS, "fewer polls than clusters", polls)?;
    same("the spot polls", lab.calls("DescribeSpotInstanceRequests").await?, [])
}
