//! Creates with one candidate, and the capacity errors that the driver remembers.

use futures::future::join_all;
use tokio::time::sleep;
use vmdriver::{
    driver::choices::fill,
    testkit::mock::{Capacity, Fault, Key, Resource},
};

use super::{
    resolving::{by_ids, open_spec, strings},
    *,
};

const LAUNCH: &str = "RunInstances";

/// From the market, the type and the zone's letter, as in "spot m5.large a".
fn choice(words: &str) -> Choice {
    let [market, instance_type, zone] = words.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    let subnet = match zone {
        "a" => ready::SUBNET,
        "b" => ready::SUBNET_B,
        _ => ready::SUBNET_C,
    };
    Choice {
        image: ready::IMAGE.into(),
        instance_type: instance_type.into(),
        subnet: subnet.into(),
        security_groups: strings(&[ready::SECURITY_GROUP]),
        market: market.into(),
        zone: format!("us-east-1{zone}"),
    }
}

/// A create whose only candidate is this choice.
fn chosen(name: &str, words: &str) -> CreateVmRequest {
    let Choice { instance_type, subnet, market, .. } = choice(words);
    let choices = Choices {
        instance_types: vec![instance_type],
        subnets: Some(by_ids(&[&subnet])),
        markets: vec![market],
        ..ready::choices()
    };
    CreateVmRequest { spec: Some(open_spec()), choices: Some(choices), ..create(name) }
}

const BEST: &str = "on-demand m5.large a";

impl Rig {
    async fn choose(&self, request: CreateVmRequest) -> Result<Vm, Error> {
        Ok(self.driver.create(request, Instant::now() + secs(60)).await?.vm.unwrap())
    }

    /// Whether the request gets as far as EC2.
    async fn sends(&self, request: CreateVmRequest) -> bool {
        let before = self.cloud.count(LAUNCH);
        let _ = self.choose(request).await;
        self.cloud.count(LAUNCH) > before
    }

    async fn after_a_capacity_error() -> Self {
        let rig = Rig::new();
        rig.cloud.set_capacity(Capacity::none().instance_type("m5.large").zone('a'));
        assert_eq!(reason(rig.choose(chosen("first", BEST)).await), "InsufficientCapacity");
        rig
    }
}

#[tokio::test(start_paused = true)]
async fn a_chosen_create_has_the_token_of_the_filled_spec() {
    let rig = Rig::new();
    let vm = rig.choose(chosen("a", "spot m6i.large b")).await.unwrap();
    let by_hand = create_with("a", |it| {
        (it.instance_type, it.subnet) = ("m6i.large".into(), ready::SUBNET_B.into());
        it.market = Some(Market { r#type: "spot".into(), ..Market::default() });
    });
    let repeated = rig.driver.create(by_hand, soon()).await.unwrap();
    assert_eq!((repeated.vm.unwrap().provider_id, repeated.spec_differs), (vm.provider_id, false));
}

#[test]
fn a_choice_fills_what_is_open_and_contradicts_nothing() {
    let nic = |id: &str, subnet: &str, groups: &[&str]| NetworkInterface {
        id: id.into(),
        subnet: subnet.into(),
        security_groups: strings(groups),
        ..Default::default()
    };
    let spec = VmSpec {
        network_interfaces: vec![
            nic("", "", &["sg-1"]),
            nic("eni-1", "", &[]),
            nic("", "subnet-1", &[]),
        ],
        market: Some(Market { max_price: "0.1".into(), ..Market::default() }),
        ..open_spec()
    };
    let filled = fill(&spec, &choice(BEST)).unwrap();
    assert_eq!(
        filled.network_interfaces,
        [
            nic("", ready::SUBNET, &["sg-1", ready::SECURITY_GROUP]),
            nic("eni-1", "", &[]),
            nic("", "subnet-1", &[ready::SECURITY_GROUP]),
        ]
    );
    assert_eq!(
        filled.market,
        Some(Market { r#type: "on-demand".into(), max_price: String::new() })
    );
    assert_eq!(fill(&spec, &choice("spot m5.large a")).unwrap().market.unwrap().max_price, "0.1");

    let whole = ready::spec();
    assert_eq!(fill(&whole, &choice(BEST)).unwrap().security_groups, whole.security_groups);
    assert_eq!(
        fill(&whole, &choice("spot m6i.large a")).unwrap_err().field(),
        "choice.instance_type"
    );
    assert_eq!(fill(&whole, &choice("spot m5.large b")).unwrap_err().field(), "choice.subnet");
}

#[tokio::test(start_paused = true)]
async fn a_capacity_error_applies_to_launches_that_need_the_same_capacity() {
    let cases = [
        (
            "InsufficientInstanceCapacity",
            500,
            vec![BEST],
            vec!["spot m5.large a", "on-demand m6i.large a", "on-demand m5.large b"],
        ),
        ("InsufficientVolumeCapacity", 500, vec![], vec![BEST]),
        (
            "InsufficientFreeAddressesInSubnet",
            400,
            vec![BEST, "spot t3.micro a"],
            vec!["on-demand m5.large b"],
        ),
        (
            "VcpuLimitExceeded",
            400,
            vec![BEST, "on-demand c6i.large b", "on-demand c5n.18xlarge c"],
            vec!["spot m5.large a", "on-demand g5.xlarge a", "on-demand t3.micro a"],
        ),
        ("VolumeLimitExceeded", 400, vec![], vec![BEST]),
    ];
    for (code, status, alike, unlike) in cases {
        let rig = Rig::new();
        rig.cloud.inject(Fault::error(LAUNCH, status, code, "No capacity"));
        let refusal = rig.choose(chosen("first", BEST)).await.unwrap_err();
        for words in alike {
            let repeated = rig.choose(chosen("second", words)).await.unwrap_err();
            assert_eq!((repeated.reason(), repeated.outcome_unknown()), (refusal.reason(), false));
            assert_eq!(rig.cloud.count(LAUNCH), 1, "{code}: {words}");
        }
        for (n, words) in unlike.iter().enumerate() {
            assert!(rig.sends(chosen(&format!("other-{n}"), words)).await, "{code}: {words}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_placement_group_has_its_own_capacity() {
    let rig = Rig::after_a_capacity_error().await;
    let mut request = chosen("grouped", BEST);
    let placement = Placement { group: ready::PLACEMENT_GROUP.into(), ..Placement::default() };
    request.spec.as_mut().unwrap().placement = Some(placement);
    assert!(rig.sends(request).await);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_shared_within_an_account_and_region_alone() {
    let rig = Rig::after_a_capacity_error().await;
    for (id, account, region, sends) in [
        ("AKIASAME", ready::ACCOUNT, "", false),
        ("AKIAOTHER", "210987654321", "", true),
        ("AKIAELSEWHERE", ready::ACCOUNT, "eu-west-1", true),
    ] {
        rig.cloud.add(Resource::Key(Key {
            secret: "s".into(),
            account: account.into(),
            ..Key::new(id)
        }));
        let key = AccessKey { id: id.into(), secret: "s".into(), ..Default::default() };
        let source = Some(credentials::Source::AccessKey(key));
        let mut request = chosen(&id.to_lowercase(), BEST);
        let scope = request.scope.as_mut().unwrap();
        (scope.credentials, scope.region) =
            (Some(Credentials { source, ..Default::default() }), region.into());
        assert_eq!(rig.sends(request).await, sends, "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_create_in_thirty_seconds_checks_whether_capacity_is_back() {
    let rig = Rig::after_a_capacity_error().await;
    let many = async |round: u32| {
        let before = rig.cloud.count(LAUNCH);
        join_all((0..10).map(|n| rig.choose(chosen(&format!("vm-{round}-{n}"), BEST)))).await;
        rig.cloud.count(LAUNCH) - before
    };
    sleep(secs(29)).await;
    assert_eq!(many(0).await, 0);
    sleep(secs(1)).await;
    assert_eq!((many(1).await, many(2).await), (1, 0));

    rig.cloud.clear_capacity();
    sleep(secs(30)).await;
    assert!(rig.sends(chosen("recheck", BEST)).await);
    assert_eq!(many(3).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_refused_candidate_comes_last_for_three_minutes() {
    let rig = Rig::after_a_capacity_error().await;
    let refused = async || {
        let candidates = rig.resolve(|_, _| {}).await.unwrap().candidates;
        let place = candidates.iter().position(|it| it.recent_refusal.is_some())?;
        assert_eq!(candidates[place].choice, Some(choice(BEST)));
        Some(place)
    };
    assert_eq!(refused().await, Some(17));
    sleep(secs(179)).await;
    assert_eq!(refused().await, Some(17));
    sleep(secs(1)).await;
    assert_eq!(refused().await, None);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_a_permit_are_refused_at_once() {
    let rig = Rig::new();
    rig.cloud.configure(|it| it.latency = Duration::from_millis(50));
    rig.cloud.set_capacity(Capacity::none());
    let began = Instant::now();
    let answers = join_all((0..100).map(|n| rig.choose(chosen(&format!("vm-{n}"), BEST)))).await;
    assert!(answers.into_iter().all(|answer| reason(answer) == "InsufficientCapacity"));
    assert_eq!(rig.cloud.count(LAUNCH), 5, "the bucket's burst");
    assert!(began.elapsed() < secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_plain_creates_error_is_remembered_but_the_create_is_always_sent() {
    let rig = Rig::new();
    rig.cloud.set_capacity(Capacity::none());
    for sent in 1..=2 {
        assert_eq!(reason(rig.create(create("plain")).await), "InsufficientCapacity");
        assert_eq!(rig.cloud.count(LAUNCH), sent);
    }
    assert!(!rig.sends(chosen("chosen", BEST)).await);
}

#[tokio::test(start_paused = true)]
async fn an_unsettled_launch_is_repeated_despite_a_remembered_error() {
    let rig = Rig::new();
    rig.cloud.configure(|it| it.hide_time = secs(100));
    rig.cloud.set_capacity(Capacity::of(1));
    rig.cloud.inject(Fault::disconnect(LAUNCH).after_acting().times(4));
    assert!(rig.choose(chosen("lost", BEST)).await.unwrap_err().outcome_unknown());
    assert_eq!(reason(rig.choose(chosen("late", BEST)).await), "InsufficientCapacity");

    assert_eq!(rig.choose(chosen("lost", BEST)).await.unwrap().name, "lost");
    assert_eq!(rig.live(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_remembered_quota_turns_permanent_with_its_grace() {
    let rig = Rig::new();
    rig.cloud.inject(Fault::error(LAUNCH, 400, "VcpuLimitExceeded", "No capacity").forever());
    for retryable in [true, false] {
        assert!(rig.sends(chosen("a", BEST)).await);
        let refusal = rig.resolve(|_, _| {}).await.unwrap().candidates.remove(0).recent_refusal;
        assert_eq!(Error::from(refusal.unwrap()).is_retryable(), retryable);
        sleep(secs(121)).await;
    }
}
