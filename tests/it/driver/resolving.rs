use futures::future::join_all;
use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, Image, Resource, SecurityGroup, Subnet};

use super::*;

pub fn open_spec() -> VmSpec {
    VmSpec { instance_profile: ready::PROFILE.into(), ..VmSpec::default() }
}

pub fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|it| it.to_string()).collect()
}

pub fn tagged(key: &str, value: &str) -> Selector {
    Selector { tags: tags(&[(key, value)]), ..Selector::default() }
}

pub fn by_ids(ids: &[&str]) -> Selector {
    Selector { ids: strings(ids), ..Selector::default() }
}

fn parameter(name: &str) -> Option<ImageSelector> {
    Some(ImageSelector { ssm_parameter: name.into(), ..ImageSelector::default() })
}

impl Rig {
    pub async fn resolve(
        &self,
        change: impl FnOnce(&mut VmSpec, &mut Choices),
    ) -> Result<ResolveSpecResponse, Error> {
        let (mut spec, mut choices) = (open_spec(), ready::choices());
        change(&mut spec, &mut choices);
        let request = ResolveSpecRequest {
            scope: scope(),
            spec: Some(spec),
            choices: Some(choices),
            ..Default::default()
        };
        self.driver.resolve(request, soon()).await
    }

    async fn choices(&self, change: impl FnOnce(&mut VmSpec, &mut Choices)) -> Vec<Choice> {
        let candidates = self.resolve(change).await.unwrap().candidates;
        candidates.into_iter().map(|it| it.choice.unwrap()).collect()
    }

    pub fn add_subnet(&self, id: &str, with: &[(&str, &str)]) {
        self.cloud.add(Resource::Subnet(Subnet { tags: tags(with), ..Subnet::new(id) }));
    }
}

#[tokio::test(start_paused = true)]
async fn candidates_come_by_market_then_type_then_zone_rank() {
    let choices = Choices {
        instance_types: strings(&["m6i.large", "m5.large", "m6i.large"]),
        markets: strings(&["spot", "on-demand"]),
        ..ready::choices()
    };
    let request = ResolveSpecRequest {
        scope: scope(),
        spec: Some(open_spec()),
        choices: Some(choices),
        name: "web".into(),
        zone_ranks: [("us-east-1c".into(), 1), ("us-east-1a".into(), 2)].into(),
    };
    let candidates = Rig::new().driver.resolve(request, soon()).await.unwrap().candidates;
    let choices: Vec<_> = candidates.into_iter().map(|it| it.choice.unwrap()).collect();
    let listed: Vec<_> = choices
        .iter()
        .map(|it| format!("{} {} {}", it.market, it.instance_type, it.zone))
        .collect();
    let mut expected = Vec::new();
    for kind in ["spot m6i.large", "spot m5.large", "on-demand m6i.large", "on-demand m5.large"] {
        expected.extend(["b", "c", "a"].map(|zone| format!("{kind} us-east-1{zone}")));
    }
    assert_eq!(listed, expected);
    assert_eq!(choices[0].subnet, ready::SUBNET_B);
    assert_eq!(choices[0].security_groups, [ready::SECURITY_GROUP], "only the subnet's VPC");
}

#[tokio::test(start_paused = true)]
async fn a_share_of_a_gpu_counts_as_one() {
    use vmdriver::testkit::mock::InstanceType;

    let rig = Rig::new();
    let g6f = InstanceType { gpus: 1, fractional_gpus: true, ..InstanceType::new("g6f.large") };
    rig.cloud.add(Resource::InstanceType(g6f));
    let resolved = rig.resolve(|_, it| it.instance_types = strings(&["g6f.large"])).await.unwrap();
    assert_eq!(resolved.candidates[0].shape.as_ref().unwrap().gpus, 1);
}

#[tokio::test(start_paused = true)]
async fn each_architecture_gets_its_owners_newest_image() {
    let types = [ready::INSTANCE_TYPE, ready::INSTANCE_TYPE_ARM, ready::INSTANCE_TYPE_GPU];
    let resolved = Rig::new()
        .resolve(|_, it| {
            (it.instance_types, it.zones) = (strings(&types), strings(&[ready::ZONE_ID]));
        })
        .await
        .unwrap();
    let (choices, shapes): (Vec<_>, Vec<_>) =
        resolved.candidates.into_iter().map(|it| (it.choice.unwrap(), it.shape.unwrap())).unzip();
    let images: Vec<_> = choices.iter().map(|it| &it.image).collect();
    assert_eq!(images, [ready::IMAGE, ready::IMAGE_ARM, ready::IMAGE]);
    assert_eq!((shapes[0].vcpus, shapes[0].memory_mib, shapes[0].gpus), (2, 8192, 0));
    assert_eq!(shapes[1].architecture, "arm64");
    assert_eq!((shapes[2].gpus, &*shapes[2].gpu_manufacturer), (1, "NVIDIA"));
}

#[tokio::test(start_paused = true)]
async fn a_deprecated_image_is_taken_only_if_there_is_no_other() {
    let rig = Rig::new();
    let created = ready::NEW_YEAR_2026 + Duration::from_hours(24 * 100);
    let newest = Image { name: "node-bad".into(), created, ..Image::new("ami-0000000a") };
    rig.cloud.add(Resource::Image(Image { deprecated: true, ..newest }));
    for (pattern, expected) in [("node-*", "node-x86_64-20260201"), ("node-b*", "node-bad")] {
        let resolved = rig.resolve(|_, it| it.image.as_mut().unwrap().name = pattern.into()).await;
        assert_eq!(resolved.unwrap().candidates[0].image_name, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn what_gives_no_candidate_is_left_out_with_its_cause() {
    let types = ["m5.*", ready::INSTANCE_TYPE_ARM, ready::INSTANCE_TYPE_ZONE_B];
    let rig = Rig::new();
    let ask = |types: &[&str]| {
        let types = strings(types);
        rig.resolve(move |_, it| {
            (it.image, it.instance_types) = (parameter(ready::PARAMETER), types);
            it.subnets = Some(by_ids(&[ready::SUBNET, ready::SUBNET_B, "subnet-0000000f"]));
            it.zones = strings(&["us-east-1a", "us-east-1b", "us-east-1c"]);
        })
    };
    let resolved = ask(&types).await.unwrap();
    assert_eq!(resolved.candidates.len(), 1);
    let causes: Vec<_> = resolved.left_out.iter().map(|it| (&*it.reason, &*it.field)).collect();
    assert_eq!(
        causes,
        [
            ("SubnetNotFound", "choices.subnets"),
            ("SubnetNotFound", "choices.zones"),
            ("InstanceTypeUnsupported", "choices.instance_types[0]"),
            ("ImageIncompatible", "choices.image"),
            ("InstanceTypeUnsupported", "choices.instance_types[2]"),
        ]
    );
    assert_eq!(reason(ask(&types[1..2]).await), "ImageIncompatible");
}

#[tokio::test(start_paused = true)]
async fn resolve_validate_and_create_agree_on_the_types_that_an_image_boots_on() {
    const XEN: &str = "t2.micro";
    const NITRO: &str = "m5.large";
    let booting = |mode: &str| Image { boot_mode: Some(mode.into()), ..Image::new(ready::IMAGE) };
    for (image, misfit) in [
        (booting("uefi"), Some((XEN, "boots by uefi, but t2.micro boots by legacy-bios"))),
        (booting("uefi-preferred"), None),
        (booting("legacy-bios"), None),
        (
            Image { ena: false, ..Image::new(ready::IMAGE) },
            Some((NITRO, "has no ENA driver, but m5.large needs one")),
        ),
    ] {
        let rig = Rig::new();
        rig.cloud.add(Resource::Image(image));
        for name in [XEN, NITRO] {
            let expected = misfit.filter(|(on, _)| *on == name);
            let expected = expected.map(|(_, why)| format!("the image {} {why}", ready::IMAGE));
            let create = create_with(name, |spec| spec.instance_type = name.into());
            let spec = create.spec.clone();

            let whole =
                ResolveSpecRequest { scope: scope(), spec: spec.clone(), ..Default::default() };
            let refusal = rig.driver.resolve(whole, soon()).await.err();
            assert_eq!(refusal.map(|it| it.message().to_owned()), expected);
            let request = ValidateVmRequest { scope: scope(), name: name.into(), spec };
            let problems = rig.driver.validate(request, soon()).await.unwrap().problems;
            assert_eq!(problems.first().map(|it| it.message.clone()), expected);
            assert_eq!(rig.create(create).await.is_ok(), expected.is_none());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_spec_is_its_own_only_candidate() {
    let rig = Rig::new();
    let in_zone = |zone: &'static str| {
        rig.resolve(move |spec, choices| {
            (*spec, *choices) =
                (ready::spec(), Choices { zones: strings(&[zone]), ..Choices::default() })
        })
    };
    let [candidate] = &in_zone("us-east-1a").await.unwrap().candidates[..] else { panic!() };
    let choice = candidate.choice.as_ref().unwrap();
    assert_eq!((&*choice.image, &*choice.subnet), (ready::IMAGE, ready::SUBNET));
    assert_eq!(in_zone("us-east-1b").await.unwrap_err().field(), "choices.zones");
}

#[tokio::test(start_paused = true)]
async fn a_selector_that_matches_nothing_is_named_and_has_a_grace_of_its_own() {
    let rig = Rig::new();
    let ask =
        |value: &'static str| rig.resolve(move |_, it| it.subnets = Some(tagged("tier", value)));
    let error = ask("batch").await.unwrap_err();
    assert_eq!((error.code(), error.field()), (ErrorCode::FailedDependency, "choices.subnets"));
    assert_eq!(error.message(), r#"no subnet has the tag "tier" = "batch""#);
    assert!(error.is_retryable());

    sleep(secs(121)).await;
    rig.create(create("another-pool")).await.unwrap();
    assert!(!ask("batch").await.unwrap_err().is_retryable());
    assert!(ask("other").await.unwrap_err().is_retryable());

    rig.add_subnet("subnet-0000000a", &[("tier", "batch")]);
    ask("batch").await.expect("an empty answer is not kept");
    rig.cloud.remove("subnet-0000000a");
    sleep(secs(31)).await;
    assert!(ask("batch").await.unwrap_err().is_retryable(), "a fault that comes back is new");
}

#[tokio::test(start_paused = true)]
async fn no_vm_goes_without_a_security_group_that_was_asked_for() {
    let rig = Rig::new();
    for missing in [tagged("tier", "none"), by_ids(&[ready::SECURITY_GROUP_B, "sg-0000000f"])] {
        let error = rig.resolve(|_, it| it.security_groups.push(missing)).await.unwrap_err();
        assert_eq!(
            (error.reason(), error.field()),
            ("SecurityGroupNotFound", "choices.security_groups[1]")
        );
    }
    let only_elsewhere = filtered("group-name", &["other-nodes"]);
    let error = rig.resolve(|_, it| it.security_groups.push(only_elsewhere)).await.unwrap_err();
    assert_eq!(
        (error.reason(), error.field()),
        ("SecurityGroupNotFound", "choices.security_groups[1]")
    );
}

fn filtered(name: &str, values: &[&str]) -> Selector {
    let filter = Filter { name: name.into(), values: strings(values) };
    Selector { filters: vec![filter], ..Selector::default() }
}

#[tokio::test(start_paused = true)]
async fn a_named_group_of_another_vpc_is_sent_for_ec2_to_judge() {
    let [own, other] = [ready::SECURITY_GROUP, ready::SECURITY_GROUP_OTHER_VPC];
    for selectors in [
        vec![by_ids(&[own]), by_ids(&[other])],
        vec![by_ids(&[own, other])],
        vec![filtered("group-id", &[own, other])],
        vec![tagged("tier", "nodes"), by_ids(&[other])],
    ] {
        let rig = Rig::new();
        let choices = Some(Choices { security_groups: selectors, ..ready::choices() });
        let request = CreateVmRequest { spec: Some(open_spec()), choices, ..create("web") };
        assert_eq!(reason(rig.create(request.clone()).await), "NetworkMismatch");

        rig.cloud.add(Resource::SecurityGroup(SecurityGroup {
            vpc: ready::OTHER_VPC.into(),
            associated_vpcs: strings(&[ready::VPC]),
            ..SecurityGroup::new(other)
        }));
        rig.create(request).await.unwrap();
        assert_eq!(rig.cloud.vms()[0].interfaces[0].security_groups.len(), 2);
    }
}

/// The subnets of the candidates for one instance type, and why others were left out.
async fn subnets_and_causes(
    rig: &Rig,
    change: impl FnOnce(&mut VmSpec, &mut Choices),
) -> (Vec<String>, Vec<String>) {
    let one_type = |spec: &mut VmSpec, choices: &mut Choices| {
        choices.instance_types.truncate(1);
        change(spec, choices);
    };
    let resolved = rig.resolve(one_type).await.unwrap();
    let subnets = resolved.candidates.into_iter().map(|it| it.choice.unwrap().subnet);
    (subnets.collect(), resolved.left_out.into_iter().map(|it| it.message).collect())
}

#[tokio::test(start_paused = true)]
async fn a_subnet_outside_the_vpc_of_the_named_groups_is_left_out_if_another_is_inside() {
    let (subnets, causes) = subnets_and_causes(&Rig::new(), |_, it| {
        it.subnets = Some(by_ids(&[ready::SUBNET, ready::SUBNET_OTHER_VPC]));
        it.security_groups = vec![by_ids(&[ready::SECURITY_GROUP])];
    })
    .await;
    assert_eq!(subnets, [ready::SUBNET]);
    assert!(causes[0].contains(ready::SUBNET_OTHER_VPC), "{causes:?}");
}

#[tokio::test(start_paused = true)]
async fn subnets_that_are_named_by_id_in_two_vpcs_are_used_with_a_warning() {
    let (subnets, causes) = subnets_and_causes(&Rig::new(), |_, it| {
        it.subnets = Some(by_ids(&[ready::SUBNET, ready::SUBNET_OTHER_VPC]));
        it.security_groups.clear();
    })
    .await;
    assert_eq!((subnets.len(), causes.len()), (2, 1));
    assert!(causes[0].contains(ready::VPC) && causes[0].contains(ready::OTHER_VPC), "{causes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_candidate_says_when_its_image_was_made() {
    let rig = Rig::new();
    let id = "ami-0000000000000000a";
    rig.cloud.add(Resource::Image(Image { created: ready::NEW_YEAR_2026, ..Image::new(id) }));
    let resolved = rig.resolve(|spec, it| (spec.image, it.image) = (id.into(), None)).await;
    let created = resolved.unwrap().candidates[0].image_creation_time;
    assert_eq!(created.unwrap().seconds, ready::NEW_YEAR_2026.as_second());
}

#[tokio::test(start_paused = true)]
async fn a_public_subnet_is_used_only_if_none_is_private_or_a_public_address_is_asked_for() {
    const TAGGED_PUBLIC: &str = "subnet-0000000a";
    let (private, public) = (ready::SUBNET_B, ready::SUBNET_PUBLIC);
    let rig = Rig::new();
    rig.add_subnet(TAGGED_PUBLIC, &[("kubernetes.io/role/elb", "1")]);
    for (selected, public_ip, expected) in [
        (&[private, public, TAGGED_PUBLIC][..], None, &[private][..]),
        (&[private, public], Some(false), &[private]),
        (&[private, public], Some(true), &[private, public]),
        (&[public], None, &[public]),
        // This private subnet cannot be used, since its VPC lacks the group.
        (&[ready::SUBNET_OTHER_VPC, public], None, &[public]),
    ] {
        let (mut subnets, causes) = subnets_and_causes(&rig, |spec, choices| {
            spec.network_interfaces = vec![NetworkInterface { public_ip, ..Default::default() }];
            choices.subnets = Some(by_ids(selected));
            choices.security_groups = vec![by_ids(&[ready::SECURITY_GROUP])];
        })
        .await;
        subnets.sort();
        assert_eq!(subnets, expected, "{selected:?}");
        assert_eq!(causes.len(), selected.len() - expected.len(), "{causes:?}");
    }

    let in_public_zone = rig.resolve(|_, it| {
        (it.subnets, it.zones) = (Some(by_ids(&[private, public])), strings(&["us-east-1a"]));
    });
    let error = in_public_zone.await.unwrap_err();
    assert!(error.message().contains("is public"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn tags_are_text_and_filters_are_patterns() {
    let rig = Rig::new();
    rig.add_subnet("subnet-0000000a", &[("tier", "node*"), ("a?b", "x")]);
    rig.add_subnet("subnet-0000000b", &[("acb", "x"), ("bare", "")]);
    let filter = Filter { name: "tag:tier".into(), values: strings(&["node*"]) };
    let pattern = Selector { filters: vec![filter], ..Selector::default() };
    for (selector, count) in [
        (tagged("tier", "node*"), 1),
        (tagged("a?b", "x"), 1),
        (tagged("a?b", ""), 1),
        (tagged("tier", ""), 4),
        (Selector { tags: tags(&[("tier", "nodes")]), ..pattern.clone() }, 3),
        (pattern, 4),
    ] {
        let found = rig.choices(|_, it| {
            (it.subnets, it.security_groups) = (Some(selector.clone()), Vec::new());
            it.instance_types.truncate(1);
        });
        assert_eq!(found.await.len(), count, "{selector:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_parameter_that_is_no_image_is_never_quoted() {
    let rig = Rig::new();
    rig.cloud.add(Resource::parameter("/plain", "hunter2"));
    for name in ["/plain", ready::PARAMETER_SECURE] {
        let error = rig.resolve(|_, it| it.image = parameter(name)).await.unwrap_err();
        assert_eq!(
            (error.code(), error.field()),
            (ErrorCode::InvalidParameter, "choices.image.ssm_parameter")
        );
        assert!(!format!("{error:?}{:?}", rig.cloud.calls()).contains("hunter2"));
    }
    let error = rig.resolve(|_, it| it.image = parameter("/missing")).await.unwrap_err();
    assert_eq!(error.to_string(), r#"ImageNotFound: there is no SSM parameter "/missing""#);
    assert!(error.is_retryable());
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_is_an_error_and_is_not_kept() {
    let rig = Rig::new();
    let ask = || rig.resolve(|_, it| it.image = parameter(ready::PARAMETER));
    for action in [
        "GetParameter",
        "DescribeImages",
        "DescribeSubnets",
        "DescribeSecurityGroups",
        "DescribeInstanceTypes",
        "DescribeInstanceTypeOfferings",
    ] {
        rig.cloud.deny(ready::KEY_ID, action);
        assert_eq!(reason(ask().await), "AccessDenied", "{action}");
        rig.cloud.allow(ready::KEY_ID, action);
        rig.cloud.inject(Fault::raw(action, 200, "<html>a proxy's page</html>").forever());
        assert_eq!(reason(ask().await), "UnreadableReply", "{action}");
        rig.cloud.clear_faults();
        assert_eq!(ask().await.unwrap().candidates.len(), 18);
        sleep(secs(31)).await;
    }
    let unknown = Filter { name: "no-such-filter".into(), values: strings(&["x"]) };
    let error =
        rig.resolve(|_, it| it.subnets.as_mut().unwrap().filters.push(unknown)).await.unwrap_err();
    assert_eq!((error.code(), error.field()), (ErrorCode::InvalidParameter, "choices.subnets"));
}

#[tokio::test(start_paused = true)]
async fn every_page_is_read() {
    let whole = Rig::new().resolve(|_, _| {}).await.unwrap();
    let rig = Rig::new();
    rig.cloud.configure(|it| (it.max_page, it.ragged_pages) = (1, true));
    assert_eq!(rig.resolve(|_, _| {}).await.unwrap(), whole);
    assert!(rig.cloud.count("DescribeSubnets") >= 3);
}

#[tokio::test(start_paused = true)]
async fn look_ups_are_shared_and_briefly_kept_but_not_between_identities() {
    let rig = Rig::new();
    rig.cloud.configure(|it| it.latency = secs(1));
    let (spec, choices) = (Some(open_spec()), Some(ready::choices()));
    let request = ResolveSpecRequest { scope: scope(), spec, choices, ..Default::default() };
    let hasty = rig.driver.resolve(request.clone(), Instant::now() + Duration::from_millis(10));
    let (hasty, patient) = tokio::join!(hasty, join_all((0..200).map(|_| rig.resolve(|_, _| {}))));
    assert_eq!(reason(hasty), "DeadlineExceeded");
    assert!(patient.iter().all(Result::is_ok));
    let counts = || {
        ["DescribeImages", "DescribeSubnets", "DescribeInstanceTypes"].map(|it| rig.cloud.count(it))
    };
    assert_eq!(counts(), [1; 3]);

    let key = AccessKey { id: ready::KEY_ID.into(), secret: "wrong".into(), ..Default::default() };
    let source = Some(credentials::Source::AccessKey(key));
    let credentials = Some(Credentials { source, ..Default::default() });
    let scope = scope().map(|scope| Scope { credentials, ..scope });
    assert_eq!(
        reason(rig.driver.resolve(ResolveSpecRequest { scope, ..request }, soon()).await),
        "AuthFailure"
    );

    rig.cloud.clear_calls();
    rig.resolve(|_, _| {}).await.unwrap();
    assert_eq!(counts(), [0; 3]);
    sleep(secs(30)).await;
    rig.resolve(|_, _| {}).await.unwrap();
    assert_eq!(counts(), [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_candidates_are_bounded_and_each_market_keeps_its_share() {
    let rig = Rig::new();
    let ask = || rig.resolve(|_, it| it.markets = strings(&["spot", "on-demand"]));
    (0..125).for_each(|n| rig.add_subnet(&format!("subnet-{n:08x}"), &[ready::NODE_TAG]));
    let resolved = ask().await.unwrap();
    let spot = resolved.candidates.iter().filter(|it| it.choice.as_ref().unwrap().market == "spot");
    assert_eq!((resolved.candidates.len(), spot.count()), (1000, 500));
    assert!(resolved.left_out[0].message.contains("only the first 500"));

    rig.add_subnet("subnet-ffffffff", &[ready::NODE_TAG]);
    sleep(secs(31)).await;
    let error = ask().await.unwrap_err();
    assert_eq!((error.code(), error.field()), (ErrorCode::InvalidParameter, "choices.subnets"));
}

#[tokio::test(start_paused = true)]
async fn choices_that_are_wrong_in_themselves_name_their_field_and_cost_no_call() {
    type Change = fn(&mut VmSpec, &mut Choices);
    fn image(choices: &mut Choices) -> &mut ImageSelector {
        choices.image.as_mut().unwrap()
    }
    let cases: [(&str, Change); 18] = [
        ("choices.image", |spec, _| spec.image = ready::IMAGE.into()),
        ("spec.image", |_, it| it.image = None),
        ("choices.image", |_, it| it.image = Some(ImageSelector::default())),
        ("choices.image.owners", |_, it| image(it).owners.clear()),
        ("choices.image.owners[1]", |_, it| image(it).owners.push(String::new())),
        ("choices.image.owners[1]", |_, it| image(it).owners.push("*".into())),
        ("choices.image.name", |_, it| image(it).ssm_parameter = "/a".into()),
        ("choices.instance_types", |spec, _| spec.instance_type = "m5.large".into()),
        ("choices.instance_types", |_, it| it.instance_types = vec!["m5.large".into(); 61]),
        ("choices.instance_types[6]", |_, it| it.instance_types.push(" ".into())),
        ("choices.subnets", |spec, _| spec.subnet = ready::SUBNET.into()),
        ("choices.subnets", |_, it| it.subnets = Some(Selector::default())),
        ("choices.subnets.ids[0]", |_, it| it.subnets = Some(by_ids(&[""]))),
        ("choices.subnets.tags", |_, it| it.subnets = Some(tagged("", "x"))),
        ("choices.security_groups[1]", |_, it| it.security_groups.push(Selector::default())),
        ("choices.security_groups[0].filters[0].values", |_, it| {
            it.security_groups[0].filters.push(Filter { name: "vpc-id".into(), values: Vec::new() })
        }),
        ("choices.markets[1]", |_, it| it.markets = strings(&["spot", "ondemand"])),
        ("spec.market.max_price", |spec, _| {
            spec.market = Some(Market { max_price: "1".into(), ..Market::default() })
        }),
    ];
    let rig = Rig::new();
    for (field, change) in cases {
        let error = rig.resolve(change).await.unwrap_err();
        assert_eq!((error.reason(), error.field()), ("InvalidRequest", field), "{error}");
    }
    assert!(rig.cloud.counts().is_empty());
}
