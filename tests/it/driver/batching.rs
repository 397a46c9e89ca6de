//! What concurrent calls cost, and that they do not harm each other.

use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};
use vmdriver::testkit::mock::{Fault, State, VmChange};

use super::*;

const DESCRIBE: &str = "DescribeInstances";
const TERMINATE: &str = "TerminateInstances";
const LATENCY: Duration = Duration::from_millis(50);

fn with_latency() -> Rig {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.latency = LATENCY);
    rig
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("vm-{n}")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_waits_for_nothing() {
    let rig = with_latency();
    rig.seed(1);
    let began = Instant::now();
    rig.get("vm-0", "").await.unwrap();
    assert_eq!(began.elapsed(), LATENCY);
}

#[tokio::test(start_paused = true)]
async fn look_ups_by_name_fill_ec2s_filter_limit_and_no_more() {
    let rig = with_latency();
    rig.seed(198);
    let names = names(198);
    let vms = try_join_all(names.iter().map(|name| rig.get(name, ""))).await.unwrap();
    assert!(vms.iter().zip(&names).all(|(vm, name)| vm.name == *name));
    assert!(rig.cloud.count(DESCRIBE) <= 4, "{:?}", rig.cloud.counts());

    let elsewhere = names.iter().map(|name| {
        let scope = Some(Scope { cluster: name.clone(), ..Default::default() });
        rig.driver.get(GetVmRequest { scope, name: name.clone(), ..Default::default() }, soon())
    });
    assert!(join_all(elsewhere).await.into_iter().all(|answer| reason(answer) == "VmNotFound"));
}

#[tokio::test(start_paused = true)]
async fn a_call_never_joins_a_request_that_was_sent_before_it() {
    let rig = with_latency();
    let ids = rig.seed(1);
    rig.cloud.inject(Fault::delay(DESCRIBE, secs(20)).after_acting());
    let later = async {
        sleep(secs(1)).await;
        rig.cloud.change_vm(&ids[0], VmChange::Terminate);
        timeout(secs(1), rig.get("", &ids[0])).await.unwrap()
    };
    let (early, later) = tokio::join!(rig.get("", &ids[0]), later);
    assert_eq!(
        (early.unwrap().state(), later.unwrap().state()),
        (VmState::Running, VmState::Terminating)
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_id_a_hang_up_and_a_deadline_fail_nobody_else() {
    let rig = with_latency();
    let ids = rig.seed(3);
    let hurried =
        GetVmRequest { scope: scope(), provider_id: ids[0].clone(), ..Default::default() };
    let (hurried, hung_up, unknown, patient) = tokio::join!(
        rig.driver.get(hurried, Instant::now() + LATENCY / 5),
        timeout(LATENCY / 5, rig.get("", &ids[1])),
        rig.get("", "i-0000000000000dead"),
        rig.get("", &ids[2]),
    );
    assert_eq!([reason(hurried), reason(unknown)], ["DeadlineExceeded", "VmNotFound"]);
    assert!(hung_up.is_err());
    assert_eq!(patient.unwrap().instance_id, ids[2]);
}

#[tokio::test(start_paused = true)]
async fn a_protected_vm_fails_its_own_delete_alone() {
    let rig = with_latency();
    let ids = rig.seed(16);
    rig.cloud.change_vm(&ids[5], VmChange::Protect(true));
    let answers = join_all(names(16).iter().map(|name| rig.delete(delete(name)))).await;
    let failed =
        answers.iter().enumerate().filter_map(|(n, it)| Some((n, it.as_ref().err()?.reason())));
    assert_eq!(failed.collect::<Vec<_>>(), [(5, "TerminationProtected")]);
    assert_eq!((rig.live(), rig.cloud.vm(&ids[5]).unwrap().state), (1, State::Running));
}

#[tokio::test(start_paused = true)]
async fn many_protected_vms_cost_a_call_each_and_their_retries_hold_up_nobody() {
    let rig = with_latency();
    let (ids, names) = (rig.seed(300), names(300));
    ids[..150].iter().for_each(|id| assert!(rig.cloud.change_vm(id, VmChange::Protect(true))));
    let delete_all = |names| join_all(<[String]>::iter(names).map(|name| rig.delete(delete(name))));

    let answers = delete_all(&names[..250]).await;
    assert!(answers[150..].iter().all(Result::is_ok));
    for (answer, id) in answers.into_iter().zip(&ids[..150]) {
        let error = answer.unwrap_err();
        assert!(
            error.reason() == "TerminationProtected" && error.message().contains(id),
            "{error}"
        );
    }
    assert!(rig.cloud.count(TERMINATE) <= 152, "{:?}", rig.cloud.counts());

    let (_, others) =
        tokio::join!(delete_all(&names[..150]), timeout(secs(2), delete_all(&names[250..])));
    assert!(others.unwrap().iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_names_no_vm_is_traced_to_the_vm_that_caused_it() {
    let rig = with_latency();
    let ids = rig.seed(16);
    let denied = Fault::error(TERMINATE, 403, "UnauthorizedOperation", "no");
    rig.cloud.inject(Fault { containing: Some(ids[5].clone()), ..denied.forever() });
    let answers = join_all(names(16).iter().map(|name| rig.delete(delete(name)))).await;
    assert_eq!((answers[5].is_err(), rig.live()), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_time_out_blames_neither_anothers_launch_nor_a_fault_of_long_ago() {
    let rig = with_latency();
    for (action, pause) in [("RunInstances", 0), (DESCRIBE, 3600)] {
        rig.cloud.inject(Fault::error(action, 500, "InternalError", "echo").times(4));
        assert_eq!(reason(rig.create(create(&format!("a{pause}"))).await), "CloudUnavailable");
        sleep(secs(pause)).await;
        rig.cloud.inject(Fault::delay(action, secs(20)));
        let late = rig.driver.create(create(&format!("b{pause}")), Instant::now() + secs(5)).await;
        assert_eq!(reason(late), "DeadlineExceeded", "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_batch_is_resent_whole() {
    let rig = with_latency();
    rig.seed(16);
    rig.cloud.inject(Fault::throttle(TERMINATE).times(2));
    try_join_all(names(16).iter().map(|name| rig.delete(delete(name)))).await.unwrap();
    assert_eq!((rig.cloud.count(TERMINATE), rig.live()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_gives_the_last_real_cause() {
    let rig = with_latency();
    rig.cloud.inject(Fault::error(DESCRIBE, 503, "Unavailable", "down"));
    rig.cloud.inject(Fault::delay(DESCRIBE, secs(20)));
    let request = GetVmRequest { scope: scope(), name: "web".into(), ..Default::default() };
    assert_eq!(reason(rig.driver.get(request, Instant::now() + secs(5)).await), "CloudUnavailable");
}

#[tokio::test(start_paused = true)]
async fn launches_keep_to_ec2s_bucket_and_hold_up_no_delete() {
    let rig = with_latency();
    rig.cloud.configure(|settings| settings.rate_limit_speed = 1.0);
    rig.seed(1);
    let creates = join_all((0..100).map(|n| rig.create(create(&format!("new-{n}")))));
    let deletes = async {
        sleep(secs(1)).await;
        timeout(LATENCY * 3, rig.delete(delete("vm-0"))).await
    };
    let (created, deleted) = tokio::join!(creates, deletes);
    deleted.unwrap().unwrap();

    // A burst of 5, and 2 a second for what is left of 30 seconds.
    let refused: Vec<_> = created.into_iter().filter_map(Result::err).collect();
    assert_eq!((rig.live(), rig.cloud.count("RunInstances")), (64, 64));
    assert!(
        refused.iter().all(|error| error.reason() == "RateLimited" && !error.outcome_unknown())
    );
}

#[tokio::test(start_paused = true)]
async fn a_failing_pool_cannot_starve_a_healthy_one() {
    let rig = with_latency();
    let broken = |n| {
        let name = format!("bad-{n}");
        rig.create(create_with(&name, |spec| {
            (spec.key_name, spec.tags) = ("missing".into(), tags(&[("machine", &name)]));
        }))
    };
    let healthy = async {
        sleep(secs(1)).await;
        timeout(secs(6), try_join_all(names(8).iter().map(|name| rig.create(create(name))))).await
    };
    let (_, healthy) = tokio::join!(join_all((0..100).map(broken)), healthy);
    healthy.unwrap().unwrap();
}
