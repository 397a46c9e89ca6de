//! Creates that share a launch.

mod format;
mod naming;

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};
use vmdriver::{
    ec2::RateLimits,
    testkit::mock::{Capacity, Fault, ready::INSTANCE_TYPES},
};

use super::{resolving::open_spec, *};
use crate::roster::owner_of;

const LAUNCH: &str = "RunInstances";

fn member(name: &str) -> CreateVmRequest {
    CreateVmRequest { allow_batch: true, uid: format!("uid-of-{name}"), ..create(name) }
}

fn pool(count: usize) -> Vec<CreateVmRequest> {
    (0..count).map(|n| member(&format!("workers-{n:05}"))).collect()
}

fn with_choices(request: CreateVmRequest) -> CreateVmRequest {
    CreateVmRequest { spec: Some(open_spec()), choices: Some(ready::choices()), ..request }
}

impl Rig {
    /// EC2 keeps to its published rates, and takes a while to answer.
    fn at_ec2s_rates() -> Self {
        let rig = Self::new();
        rig.cloud.configure(|it| (it.rate_limit_speed, it.latency) = (1.0, secs(1) / 10));
        rig
    }

    /// The next launch has to wait for a second, so creates that come at once all share it.
    async fn about_to_batch() -> Self {
        let cloud = Cloud::seeded(1);
        let rate_limits = RateLimits::default().with("RunInstances=1/1".parse().unwrap());
        let config = Config { rate_limits, ..Config::default() };
        let rig = Self { driver: Driver::new(cloud.sdk_config_in_memory(), config), cloud };
        rig.cloud.inject(Fault::error(LAUNCH, 400, "Unsupported", "This only takes a permit."));
        rig.create(create_with("x", |spec| spec.monitoring = Some(true))).await.unwrap_err();
        rig.cloud.clear_calls();
        rig
    }

    async fn create_each(&self, requests: Vec<CreateVmRequest>) -> Vec<Result<Vm, Error>> {
        let deadline = Instant::now() + secs(60);
        let create = async |request| {
            Ok::<_, Error>(self.driver.create(request, deadline).await?.vm.unwrap())
        };
        join_all(requests.into_iter().map(create)).await
    }

    /// Checks that each create gets the VM that EC2 has under its name.
    async fn create_all(&self, requests: Vec<CreateVmRequest>) -> Vec<Vm> {
        let names: Vec<_> = requests.iter().map(|request| request.name.clone()).collect();
        let vms: Vec<_> =
            self.create_each(requests).await.into_iter().map(Result::unwrap).collect();
        for (vm, name) in vms.iter().zip(&names) {
            let real = self.cloud.vm(&vm.instance_id).unwrap();
            assert_eq!([&vm.name, &vm.tags["Name"], &owner_of(&real)], [name; 3]);
            assert!(!vm.foreign);
        }
        vms
    }

    /// The `MaxCount` of each launch that was sent.
    fn sizes(&self) -> Vec<usize> {
        let launches = self.cloud.calls().into_iter().filter(|call| call.action == LAUNCH);
        launches.map(|call| call.parameters["MaxCount"].parse().unwrap()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_creates_over_three_zones_take_ten_seconds_and_thirty_requests() {
    let (rig, began) = (Rig::at_ec2s_rates(), Instant::now());
    let vms = rig.create_all(pool(1000).into_iter().map(with_choices).collect()).await;
    let (took, sizes) = (began.elapsed(), rig.sizes());
    println!("{took:?} {sizes:?}");
    assert!(took <= secs(10) && sizes.len() <= 30, "{took:?} {sizes:?}");
    assert_eq!((rig.live(), BTreeSet::from_iter(vms.iter().map(|vm| &vm.zone)).len()), (1000, 3));

    // The bucket of instances is now empty, and the driver does not make EC2 throttle it.
    let more = (0..40).map(|n| with_choices(member(&format!("more-{n}"))));
    rig.create_all(more.collect()).await;
    assert!(began.elapsed() >= secs(20));
    assert_eq!(Vec::from_iter(rig.cloud.counts()[LAUNCH].keys()), ["ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_creates_with_little_capacity_take_thirty_seconds() {
    let (rig, began) = (Rig::at_ec2s_rates(), Instant::now());
    rig.cloud.set_capacity(Capacity::none());
    for instance_type in &INSTANCE_TYPES[4..] {
        for (zone, room) in [('a', 100), ('b', 170), ('c', 230)] {
            rig.cloud.set_capacity(Capacity::of(room).instance_type(instance_type).zone(zone));
        }
    }
    rig.create_all(pool(1000).into_iter().map(with_choices).collect()).await;
    println!("{:?} {:?}", began.elapsed(), rig.sizes());
    assert!(began.elapsed() <= secs(30), "{:?} {:?}", began.elapsed(), rig.sizes());
    assert_eq!(rig.live(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_lone_create_is_the_plain_launch_and_no_slower() {
    let mut seen = Vec::new();
    for allow_batch in [false, true] {
        let (rig, began) = (Rig::at_ec2s_rates(), Instant::now());
        rig.create(CreateVmRequest { allow_batch, ..member("a") }).await.unwrap();
        let took = began.elapsed();
        sleep(secs(60)).await;
        seen.push((took, rig.cloud.vms().remove(0).parameters, rig.cloud.counts()));
    }
    assert_eq!(seen[0], seen[1]);
}

#[tokio::test(start_paused = true)]
async fn only_creates_that_allow_it_and_differ_in_name_and_uid_alone_share_a_launch() {
    let with = |name, change: fn(&mut VmSpec)| CreateVmRequest {
        allow_batch: true,
        ..create_with(name, change)
    };
    let many_tags = |spec: &mut VmSpec| spec.tags = numbered_tags(46);
    let elsewhere = Some(Scope { cluster: "other".into(), ..Scope::default() });
    let rig = Rig::about_to_batch().await;
    let vms = rig.create_all(vec![
        member("a"),
        with("b", |spec| spec.tags = tags(&[("Name", "b")])),
        create("plain"),
        with("data", |spec| spec.user_data = "own".into()),
        with("tag", |spec| spec.tags = tags(&[("own", "")])),
        with("full-1", many_tags),
        with("full-2", many_tags),
        CreateVmRequest { scope: elsewhere, ..member("a") },
    ]);
    let token = |vm: &Vm| rig.cloud.vm(&vm.instance_id).unwrap().token;
    let tokens: Vec<_> = vms.await.iter().map(token).collect();
    assert_eq!(tokens[0], tokens[1]);
    assert_eq!(BTreeSet::from_iter(&tokens).len(), tokens.len() - 1);
}

fn numbered_tags(count: usize) -> std::collections::BTreeMap<String, String> {
    (0..count).map(|n| (format!("tag-{n}"), String::new())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_as_large_as_its_tags_have_room_for() {
    let rig = Rig::about_to_batch().await;
    let mut requests = pool(30);
    for request in &mut requests {
        request.spec.as_mut().unwrap().tags = numbered_tags(45);
    }
    rig.create_all(requests).await;
    assert_eq!(rig.sizes(), [17, 13]);
}

#[tokio::test(start_paused = true)]
async fn those_that_a_launch_has_no_capacity_for_get_ec2s_own_error_and_may_retry_at_once() {
    for sparse in [false, true] {
        let rig = Rig::about_to_batch().await;
        rig.cloud.configure(|settings| settings.sparse_launch_indexes = sparse);
        rig.cloud.set_capacity(Capacity::of(4));
        let answers = rig.create_each(pool(10)).await;
        let errors: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
        assert_eq!((errors.len(), rig.sizes()), (6, vec![10, 6]));
        assert!(errors.iter().all(|it| it.is_capacity_error() && !it.outcome_unknown()));

        rig.cloud.clear_capacity();
        rig.create_all(pool(10)).await;
        assert_eq!(rig.live(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_used_up_whether_it_refuses_a_whole_batch_or_a_part() {
    for partly in [false, true] {
        let rig = Rig::about_to_batch().await;
        rig.cloud.configure(|it| (it.instance_quota, it.partial_at_limits) = (Some(13), partly));
        let answers = rig.create_each(pool(20)).await;
        let refused = answers.into_iter().filter(Result::is_err).map(reason);
        assert_eq!(Vec::from_iter(refused), ["InstanceQuotaExceeded"; 7]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_refuses_a_batchs_tags_only_makes_its_members_go_alone() {
    let rig = Rig::about_to_batch().await;
    let denial = Fault::error(LAUNCH, 403, "UnauthorizedOperation", "You are not authorized");
    rig.cloud.inject(denial.containing("vmdriver:names:0").forever());
    rig.create_all(pool(3)).await;
    assert_eq!(rig.sizes(), [3, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_batch_is_halved_since_ec2_may_have_tokens_for_fewer_vms() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.inject(Fault::throttle(LAUNCH));
    rig.create_all(pool(10)).await;
    assert_eq!(rig.sizes(), [10, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn batches_grow_again_as_soon_as_ec2_stops_throttling() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.inject(Fault::throttle(LAUNCH));
    let mut first = pool(31);
    let later = first.split_off(2);
    tokio::join!(rig.create_all(first), async {
        sleep(secs(3) / 2).await;
        rig.create_all(later).await
    });
    assert_eq!(rig.sizes(), [2, 1, 2, 4, 8, 16]);
}

#[tokio::test(start_paused = true)]
async fn creates_with_an_existing_interface_go_alone() {
    let rig = Rig::about_to_batch().await;
    let mut requests = pool(2);
    for request in &mut requests {
        let spec = request.spec.as_mut().unwrap();
        let id = ready::NETWORK_INTERFACE.into();
        spec.network_interfaces = vec![vmdriver::v1::NetworkInterface { id, ..Default::default() }];
        (spec.subnet, spec.security_groups) = Default::default();
    }
    rig.create_each(requests).await;
    assert_eq!((rig.sizes(), rig.live()), (vec![1, 1], 1));
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_asked_for_again_although_the_first_member_has_hung_up() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.inject(Fault::disconnect(LAUNCH).after_acting());
    let (in_the_queue, once_sent, _) = tokio::join!(
        timeout(secs(1) / 2, rig.create(member("a"))),
        timeout(secs(3) / 2, rig.create(member("b"))),
        rig.create_all(vec![member("c"), member("d")]),
    );
    assert!(in_the_queue.is_err() && once_sent.is_err());
    assert_eq!((rig.sizes(), rig.live()), (vec![3, 3], 3));
    assert_eq!(reason(rig.get("a", "").await), "VmNotFound");
    rig.get("b", "").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_reply_a_member_that_the_repeat_leaves_out_waits_for_the_window() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.set_capacity(Capacity::of(2));
    rig.cloud.inject(Fault::disconnect(LAUNCH).after_acting());
    let answers = rig.create_each(pool(3)).await;
    let index = answers.iter().position(Result::is_err).unwrap();
    assert!(answers[index].as_ref().unwrap_err().outcome_unknown());

    rig.cloud.clear_capacity();
    let alone = CreateVmRequest { allow_batch: false, ..pool(3).remove(index) };
    assert_eq!(reason(rig.create(alone.clone()).await), "LaunchUnsettled");
    sleep(WINDOW).await;
    rig.create(alone).await.unwrap();
    assert_eq!(rig.live(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_not_sent_again_once_a_member_has_been_deleted() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.inject(Fault::disconnect(LAUNCH).after_acting());
    let (answers, ()) = tokio::join!(rig.create_each(pool(2)), async {
        sleep(secs(3) / 2).await;
        let provider_id = rig.cloud.vms()[0].id.clone();
        rig.delete(DeleteVmRequest { provider_id, ..delete("") }).await.unwrap();
    });
    assert!(answers.into_iter().all(|answer| answer.unwrap_err().outcome_unknown()));
    assert_eq!(rig.sizes(), [2]);
    rig.create_all(pool(2)).await;
    assert_eq!((rig.live(), rig.cloud.vms().len()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn an_unsettled_plain_launch_is_repeated_alone() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.configure(|settings| settings.hide_time = secs(100));
    rig.create(member("a")).await.unwrap();
    rig.create_all(vec![member("b"), member("a"), member("c")]).await;
    assert_eq!(rig.live(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_dies_at_launch_fails_alone_and_the_others_are_finished() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.inject(Fault::kill("Server.InternalError", "Server.InternalError: on launch"));
    let mut requests = pool(3);
    for request in &mut requests {
        request.wait = true;
        request.spec.as_mut().unwrap().source_dest_check = Some(false);
    }
    let vms: Vec<_> = rig.create_each(requests).await.into_iter().flatten().collect();
    assert_eq!((vms.len(), rig.sizes()), (2, vec![3]));
    let checks = |vm: &Vm| rig.cloud.vm(&vm.instance_id).unwrap().interfaces[0].source_dest_check;
    assert!(!vms.iter().any(checks));
}

#[tokio::test(start_paused = true)]
async fn a_driver_that_has_never_heard_of_a_batch_knows_each_members_spec_and_uid() {
    let rig = Rig::about_to_batch().await;
    let one_zone = |request| {
        let zone_ranks = [("us-east-1b".into(), 1), ("us-east-1c".into(), 1)].into();
        CreateVmRequest { zone_ranks, ..with_choices(request) }
    };
    let requests: Vec<_> = pool(3).into_iter().map(one_zone).collect();
    rig.create_all(requests.clone()).await;

    let other = Rig::on(&rig.cloud);
    let mut repeats = requests.clone();
    repeats[1].uid = requests[2].uid.clone();
    repeats[2].spec.as_mut().unwrap().user_data = "new".into();
    let answers = try_join_all(repeats.into_iter().map(|it| other.driver.create(it, soon())));
    let differs = answers.await.unwrap().into_iter().map(|answer| answer.spec_differs);
    assert_eq!((Vec::from_iter(differs), rig.sizes()), (vec![false, true, true], vec![3]));

    other.delete(delete(&requests[1].name)).await.unwrap();
    let dead = rig.cloud.vms().into_iter().filter(|vm| !vm.state.is_live());
    assert_eq!(Vec::from_iter(dead.map(|vm| owner_of(&vm))), [&*requests[1].name]);
}
