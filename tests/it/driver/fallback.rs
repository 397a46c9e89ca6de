//! A create with choices: the order in which it tries them, and what makes it go on to the next.

use std::collections::BTreeSet;

use futures::StreamExt;
use tokio::time::sleep;
use vmdriver::testkit::mock::{Capacity, Fault, InstanceType, Resource, Subnet, VmChange};

use super::{
    resolving::{by_ids, open_spec, strings, tagged},
    *,
};

const LAUNCH: &str = "RunInstances";
const NO_SPOT_ROLE: &str = "AuthFailure.ServiceLinkedRoleCreationNotPermitted";

/// Spot or on-demand, of two types, in the zones a, b and c in that order.
fn open(name: &str, change: impl FnOnce(&mut Choices)) -> CreateVmRequest {
    let mut choices = Choices {
        instance_types: strings(&["m5.large", "m6i.large"]),
        markets: strings(&["spot", "on-demand"]),
        ..ready::choices()
    };
    change(&mut choices);
    let zone_ranks = [("us-east-1b".into(), 1), ("us-east-1c".into(), 2)].into();
    CreateVmRequest { spec: Some(open_spec()), choices: Some(choices), zone_ranks, ..create(name) }
}

/// As in "spot m5.large a".
fn words(market: &str, instance_type: &str, zone: &str) -> String {
    format!("{market} {instance_type} {}", zone.trim_start_matches("us-east-1"))
}

fn launched(response: &CreateVmResponse) -> String {
    let vm = response.vm.as_ref().unwrap();
    words(&vm.market, &vm.instance_type, &vm.zone)
}

fn reasons(response: &CreateVmResponse) -> Vec<&str> {
    response.passed_over.iter().map(|it| it.error.as_ref().unwrap().reason.as_str()).collect()
}

fn refuse_spot(code: &str) -> Fault {
    Fault::error(LAUNCH, 400, code, "Not for this account.").containing("spot").forever()
}

impl Rig {
    async fn respond(&self, request: CreateVmRequest) -> CreateVmResponse {
        self.driver.create(request, soon()).await.unwrap()
    }

    /// Repeats a create among 60 types until it succeeds, with half a minute for each call.
    async fn launch_from_60_types(&self) -> (CreateVmResponse, Vec<Error>) {
        self.cloud.configure(|it| (it.rate_limit_speed, it.latency) = (1.0, secs(1) / 20));
        let types: Vec<_> = (0..60).map(|n| format!("m{n}x.large")).collect();
        for name in &types {
            self.cloud.add(Resource::InstanceType(InstanceType::new(name)));
        }
        let (request, mut errors) = (open("a", |it| it.instance_types = types), Vec::new());
        loop {
            let error = match self.driver.create(request.clone(), soon()).await {
                Ok(response) => return (response, errors),
                Err(error) => error,
            };
            // "No choice has capacity" would be false, since on-demand has.
            assert!(error.code() == ErrorCode::Transient && !error.is_capacity_error(), "{error}");
            assert!(errors.len() < 100, "it makes no progress: {error}");
            sleep(error.retry_after().unwrap()).await;
            errors.push(error);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn candidates_are_tried_by_market_then_type_then_zone_rank() {
    let rig = Rig::new();
    rig.cloud.set_capacity(Capacity::none());
    rig.cloud.set_capacity(Capacity::plenty().market("on-demand").instance_type("m6i.large"));
    let response = rig.respond(open("a", |_| {})).await;

    let choices = response.passed_over.iter().map(|it| it.choice.as_ref().unwrap());
    let tried: Vec<_> = choices.map(|it| words(&it.market, &it.instance_type, &it.zone)).collect();
    let kinds = ["spot m5.large", "spot m6i.large", "on-demand m5.large"];
    let expected = kinds.map(|kind| ["a", "b", "c"].map(|zone| format!("{kind} {zone}")));
    assert_eq!(tried, expected.concat());
    assert_eq!(launched(&response), "on-demand m6i.large a");
}

#[tokio::test(start_paused = true)]
async fn a_preferred_zone_does_not_buy_a_later_type() {
    let rig = Rig::new();
    let cheap = InstanceType { zones: "c".into(), ..InstanceType::new("g5.xlarge") };
    rig.cloud.add(Resource::InstanceType(cheap));
    let request = open("a", |it| it.instance_types = strings(&["g5.xlarge", "p5.48xlarge"]));
    assert_eq!(launched(&rig.respond(request).await), "spot g5.xlarge c");
}

#[tokio::test(start_paused = true)]
async fn among_equal_zones_the_name_decides_on_any_driver() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| it.hide_time = WINDOW);
    let mut zones = BTreeSet::new();
    for n in 0..12 {
        let request = CreateVmRequest { zone_ranks: [].into(), ..open(&format!("vm-{n}"), |_| {}) };
        let first = Rig::on(&cloud).create(request.clone()).await.unwrap();
        let repeated = Rig::on(&cloud).create(request).await.unwrap();
        assert_eq!(repeated.provider_id, first.provider_id);
        zones.insert(first.zone);
    }
    assert_eq!(zones.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_nearly_full_subnet_comes_last_even_in_the_preferred_zone() {
    const SMALL: &str = "subnet-0000000a";
    for (addresses, expected) in [(100, SMALL), (5, ready::SUBNET_C)] {
        let rig = Rig::new();
        rig.cloud.add(Resource::Subnet(Subnet { addresses, ..Subnet::new(SMALL) }));
        let request = open("a", |it| it.subnets = Some(by_ids(&[SMALL, ready::SUBNET_C])));
        assert_eq!(rig.create(request).await.unwrap().subnet, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_spot_goes_on_to_on_demand_and_is_reported() {
    for (code, reason, refused_launches) in [
        ("Unsupported", "UnsupportedConfiguration", 6),
        (NO_SPOT_ROLE, "ServiceLinkedRoleMissing", 1),
    ] {
        let rig = Rig::new();
        rig.cloud.inject(refuse_spot(code));
        for name in ["first", "second"] {
            let response = rig.respond(open(name, |_| {})).await;
            assert_eq!(launched(&response), "on-demand m5.large a");
            assert_eq!(reasons(&response), [reason; 6]);
        }
        assert_eq!(rig.cloud.count(LAUNCH), refused_launches + 2, "the second VM asked again");

        let only_spot = open("third", |it| it.markets.truncate(1));
        let error = rig.create(only_spot).await.unwrap_err();
        assert_eq!((error.reason(), error.is_retryable()), (reason, false));
    }
}

#[tokio::test(start_paused = true)]
async fn sixty_types_with_no_spot_launch_within_two_minutes() {
    let (rig, began) = (Rig::new(), Instant::now());
    rig.cloud.set_capacity(Capacity::none().market("spot"));
    let (response, errors) = rig.launch_from_60_types().await;
    assert_eq!(launched(&response), "on-demand m0x.large a");
    assert!(began.elapsed() < secs(120), "{:?}", began.elapsed());
    assert!(!errors.is_empty(), "no call ran out of time");
    // A call that runs out of time may leave one launch to be sent again.
    assert!(rig.cloud.count(LAUNCH) as usize <= 60 * 3 + 1 + errors.len());
    assert_eq!(rig.live(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_takes_longer_than_refusals_are_remembered_gets_through() {
    let (rig, began) = (Rig::new(), Instant::now());
    (0..5).for_each(|n| rig.add_subnet(&format!("subnet-{n:08x}"), &[ready::NODE_TAG]));
    rig.cloud.inject(refuse_spot("Unsupported"));
    let (response, _) = rig.launch_from_60_types().await;
    assert_eq!(launched(&response), "on-demand m0x.large a");
    assert!(began.elapsed() > secs(180), "{:?}", began.elapsed());
    assert_eq!((rig.cloud.count(LAUNCH), rig.live()), (60 * 8 + 1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_replacement_of_an_interrupted_spot_vm_goes_elsewhere_for_a_while() {
    for seen_by in ["a get", "a watch", "a notice", "the create itself"] {
        let rig = Rig::new();
        let vm = rig.create(CreateVmRequest { wait: true, ..open("a", |_| {}) }).await.unwrap();
        let notice = if seen_by == "a notice" { secs(120) } else { secs(0) };
        assert!(rig.cloud.change_vm(&vm.instance_id, VmChange::InterruptIn(notice)));
        sleep(secs(2)).await;
        match seen_by {
            "a get" => drop(rig.get("", &vm.provider_id).await.unwrap()),
            "a watch" => {
                let mut watch = rig.driver.watch(WatchVmsRequest { scope: scope() }).unwrap();
                watch.next().await.unwrap().unwrap();
            }
            "a notice" => {
                let request = WatchNoticesRequest { scope: scope() };
                let mut watch = rig.driver.watch_notices(request).unwrap();
                assert_eq!(watch.next().await.unwrap().unwrap().notices.len(), 1);
            }
            _ => {}
        }

        let name = if seen_by == "the create itself" { "a" } else { "b" };
        let response = rig.respond(open(name, |_| {})).await;
        assert_eq!(launched(&response), "spot m5.large b", "{seen_by}");
        assert_eq!(reasons(&response), ["InsufficientSpotCapacity"]);
        sleep(secs(200)).await;
        assert_eq!(launched(&rig.respond(open("c", |_| {})).await), "spot m5.large a", "{seen_by}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_dies_at_launch_is_a_capacity_error_only_if_ec2_says_so() {
    for (code, is_capacity_error, next) in [
        ("Server.InsufficientInstanceCapacity", true, "spot m5.large b"),
        ("Server.InternalError", false, "spot m5.large a"),
    ] {
        let rig = Rig::new();
        rig.cloud.inject(Fault::kill(code, "The launch failed"));
        let error = rig.create(CreateVmRequest { wait: true, ..open("a", |_| {}) }).await;
        assert_eq!(error.unwrap_err().is_capacity_error(), is_capacity_error, "{code}");
        assert_eq!(launched(&rig.respond(open("b", |_| {})).await), next, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_selector_that_matches_another_vpc_too_never_does_so_silently() {
    const STRAY: &str = "subnet-0000000a";
    let rig = Rig::new();
    let (vpc, tags) = (ready::OTHER_VPC.into(), tags(&[ready::NODE_TAG]));
    rig.cloud.add(Resource::Subnet(Subnet { vpc, tags, ..Subnet::new(STRAY) }));
    for groups in [Vec::new(), vec![tagged("tier", "nodes")]] {
        let error = rig.create(open("a", |it| it.security_groups = groups)).await.unwrap_err();
        assert_eq!(error.field(), "choices.subnets");
        assert!(error.message().contains(ready::OTHER_VPC), "{error}");
    }
    assert_eq!(rig.cloud.count(LAUNCH), 0);

    let groups = vec![by_ids(&[ready::SECURITY_GROUP])];
    let response = rig.respond(open("a", |it| it.security_groups = groups)).await;
    let [left_out] = &response.left_out[..] else { panic!("{response:?}") };
    assert!(left_out.reason == "NetworkMismatch" && left_out.message.contains(STRAY));
    assert_eq!((&*response.vm.unwrap().subnet, rig.cloud.count(LAUNCH)), (ready::SUBNET, 1));
}

#[tokio::test(start_paused = true)]
async fn with_one_pinned_image_gone_the_other_architecture_is_used() {
    let pinned = |name| {
        open(name, |it| {
            let ids = strings(&[ready::IMAGE, ready::IMAGE_ARM]);
            it.image = Some(ImageSelector { ids, ..ImageSelector::default() });
            it.instance_types = strings(&[ready::INSTANCE_TYPE, ready::INSTANCE_TYPE_ARM]);
        })
    };
    let rig = Rig::new();
    assert_eq!(rig.create(pinned("a")).await.unwrap().image, ready::IMAGE);
    rig.cloud.remove(ready::IMAGE);

    // The driver still has the image in its cache, and learns of the loss from the launch.
    let response = rig.respond(pinned("b")).await;
    assert_eq!(launched(&response), "spot m7g.large a");
    assert_eq!(reasons(&response), ["ImageNotFound"; 3]);

    sleep(secs(31)).await;
    let response = rig.respond(pinned("c")).await;
    assert_eq!((&*launched(&response), response.passed_over.len()), ("spot m7g.large a", 0));
    let gone = &response.left_out[0];
    assert_eq!((&*gone.reason, &*gone.metadata["resource"]), ("ImageNotFound", ready::IMAGE));
}

#[tokio::test(start_paused = true)]
async fn a_vm_of_another_candidate_is_this_specs_and_is_finished() {
    let new = |subnet: &str, groups: &[&str]| NetworkInterface {
        subnet: subnet.into(),
        security_groups: strings(groups),
        ..Default::default()
    };
    let existing = NetworkInterface { id: ready::NETWORK_INTERFACE.into(), ..Default::default() };
    for network_interfaces in [
        Vec::new(),
        vec![new("", &[ready::SECURITY_GROUP_CONTROL_PLANE]), new("", &[ready::SECURITY_GROUP_B])],
        vec![new(ready::SUBNET_PUBLIC, &[]), new("", &[])],
        vec![existing, new("", &[])],
    ] {
        let own_interfaces = network_interfaces.len().max(1);
        let groups = vec![by_ids(&[ready::SECURITY_GROUP_B, ready::SECURITY_GROUP])];
        let spec = VmSpec { network_interfaces, source_dest_check: Some(false), ..open_spec() };
        let request =
            CreateVmRequest { spec: Some(spec), ..open("a", |it| it.security_groups = groups) };

        let first = Rig::new();
        let cloud = &first.cloud;
        cloud.set_capacity(Capacity::none().instance_type("m5.large"));
        cloud.inject(
            Fault::error("ModifyNetworkInterfaceAttribute", 503, "Unavailable", "").forever(),
        );
        let error = first.create(request.clone()).await.unwrap_err();
        let id = cloud.vms().remove(0).id;
        assert!(error.vm().unwrap().provider_id.ends_with(&id), "{error:?}");
        cloud.clear_faults();
        cloud.clear_capacity();
        cloud.change_vm(&id, VmChange::AttachInterface);

        let restarted = Rig::on(cloud);
        let changed = CreateVmRequest { uid: "another".into(), ..request.clone() };
        assert!(restarted.respond(changed).await.spec_differs);
        let response = restarted.respond(request.clone()).await;
        assert_eq!(launched(&response), "spot m6i.large a");
        assert!(!response.spec_differs, "{:?}", request.spec);
        let interfaces = cloud.vms().remove(0).interfaces;
        assert_eq!(interfaces.iter().filter(|it| !it.source_dest_check).count(), own_interfaces);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_launch_is_not_repeated_under_choices_that_may_exclude_it() {
    let rig = Rig::new();
    rig.cloud.inject(Fault::disconnect(LAUNCH).times(4));
    assert!(rig.create(open("a", |_| {})).await.unwrap_err().outcome_unknown());
    let elsewhere = open("a", |it| it.zones = strings(&["us-east-1c"]));
    assert_eq!(reason(rig.create(elsewhere.clone()).await), "LaunchUnsettled");
    sleep(WINDOW).await;
    assert_eq!(launched(&rig.respond(elsewhere).await), "spot m5.large c");
}
