//! `ValidateVm`, against the mock cloud in memory.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use vmdriver::{
    driver::{Config, Driver},
    testkit::mock::{Cloud, Fault, Image, Resource, SecurityGroup, Seed, Subnet, ready},
    v1::{
        self, BlockDevice, CreateVmRequest, NetworkInterface, Placement, Retry, Scope,
        ValidateVmRequest, ValidateVmResponse, VmSpec,
    },
};

const NO_IMAGE: &str = "ami-0000000000000000a";
const NO_SUBNET: &str = "subnet-0000000000000000a";
const NO_GROUP: &str = "sg-0000000000000000a";
const DRY_RUN_SKIPPED: (&str, &str) = ("spec", "NotChecked");

struct Account {
    cloud: Cloud,
    driver: Driver,
}

impl Account {
    fn new() -> Self {
        let cloud = Cloud::seeded(1);
        Self { driver: Driver::new(cloud.sdk_config_in_memory(), Config::default()), cloud }
    }

    async fn validate(&self, spec: &VmSpec) -> ValidateVmResponse {
        self.send(ValidateVmRequest {
            scope: scope(),
            name: "vm".to_owned(),
            spec: Some(spec.clone()),
        })
        .await
    }

    async fn send(&self, request: ValidateVmRequest) -> ValidateVmResponse {
        let vms = self.cloud.vms().len();
        let report = self.driver.validate(request, deadline()).await.unwrap();
        assert_eq!(self.cloud.vms().len(), vms, "a validation launched a VM");
        report
    }

    async fn creates(&self, spec: VmSpec) -> bool {
        let request = CreateVmRequest {
            scope: scope(),
            name: "vm".to_owned(),
            spec: Some(spec),
            ..Default::default()
        };
        self.driver.create(request, deadline()).await.is_ok()
    }
}

fn scope() -> Option<Scope> {
    Some(Scope { cluster: "c".to_owned(), ..Scope::default() })
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(20)
}

fn spec(change: impl FnOnce(&mut VmSpec)) -> VmSpec {
    let mut spec = ready::spec();
    change(&mut spec);
    spec
}

fn in_subnets(subnets: &[&str]) -> VmSpec {
    let nic = |id: &&str| NetworkInterface { subnet: (*id).to_owned(), ..Default::default() };
    let network_interfaces = subnets.iter().map(nic).collect();
    VmSpec {
        subnet: String::new(),
        security_groups: Vec::new(),
        network_interfaces,
        ..ready::spec()
    }
}

fn root(size_gib: u32) -> Vec<BlockDevice> {
    vec![BlockDevice { size_gib: Some(size_gib), ..BlockDevice::default() }]
}

/// Each error's field and reason, sorted.
fn summary(errors: &[v1::Error]) -> Vec<(&str, &str)> {
    let mut summary: Vec<_> = errors.iter().map(|error| (&*error.field, &*error.reason)).collect();
    summary.sort_unstable();
    summary
}

#[tokio::test(start_paused = true)]
async fn a_spec_that_passes_can_be_created() {
    let mut existing = in_subnets(&[""]);
    existing.network_interfaces[0].id = ready::NETWORK_INTERFACE.to_owned();
    let full = spec(|spec| {
        (spec.key_name, spec.block_devices) = (ready::KEY_PAIR.to_owned(), root(8));
        (spec.instance_type, spec.subnet) =
            (ready::INSTANCE_TYPE_ZONE_B.into(), ready::SUBNET_B.into());
    });
    for spec in [ready::spec(), full, existing] {
        let account = Account::new();
        account.cloud.configure(|settings| (settings.max_page, settings.ragged_pages) = (1, true));
        assert_eq!(account.validate(&spec).await, ValidateVmResponse::default());
        assert!(account.creates(spec).await);
    }
}

#[tokio::test(start_paused = true)]
async fn each_fault_that_stops_a_create_is_one_problem() {
    const PENDING: &str = "ami-0000000000000000b";
    const TINY: &str = "subnet-0000000000000000b";
    let zone_b = Some(Placement { zone: "us-east-1b".to_owned(), ..Placement::default() });
    let from_snapshot = BlockDevice {
        device_name: "/dev/sdf".into(),
        snapshot: ready::SNAPSHOT.into(),
        ..root(1).remove(0)
    };

    for (spec, field, reason) in [
        (spec(|s| s.image = NO_IMAGE.into()), "spec.image", "ImageNotFound"),
        (spec(|s| s.image = "ubuntu".into()), "spec.image", "InvalidParameter"),
        (spec(|s| s.image = PENDING.into()), "spec.image", "ImageNotReady"),
        (spec(|s| s.image = ready::IMAGE_ARM.into()), "spec.image", "ImageIncompatible"),
        (
            spec(|s| s.instance_type = "m5.*".into()),
            "spec.instance_type",
            "InstanceTypeUnsupported",
        ),
        (
            spec(|s| s.instance_type = ready::INSTANCE_TYPE_ZONE_B.into()),
            "spec.instance_type",
            "InstanceTypeUnsupported",
        ),
        (spec(|s| s.subnet = NO_SUBNET.into()), "spec.subnet", "SubnetNotFound"),
        (spec(|s| s.subnet = ready::SUBNET_FULL.into()), "spec.subnet", "SubnetFull"),
        (
            spec(|s| s.security_groups.push(NO_GROUP.into())),
            "spec.security_groups",
            "SecurityGroupNotFound",
        ),
        (
            spec(|s| s.subnet = ready::SUBNET_OTHER_VPC.into()),
            "spec.security_groups",
            "NetworkMismatch",
        ),
        (spec(|s| s.key_name = "absent".into()), "spec.key_name", "KeyPairNotFound"),
        (
            spec(|s| s.instance_profile = "absent".into()),
            "spec.instance_profile",
            "InstanceProfileNotFound",
        ),
        (spec(|s| s.block_devices = root(7)), "spec.block_devices[0].size_gib", "InvalidRequest"),
        (
            spec(|s| s.block_devices = vec![from_snapshot]),
            "spec.block_devices[0].size_gib",
            "InvalidRequest",
        ),
        (spec(|s| s.placement = zone_b), "spec.placement.zone", "InvalidRequest"),
        (
            in_subnets(&[ready::SUBNET, NO_SUBNET]),
            "spec.network_interfaces[1].subnet",
            "SubnetNotFound",
        ),
        (
            in_subnets(&[ready::SUBNET, ready::SUBNET_B]),
            "spec.network_interfaces[1].subnet",
            "InvalidRequest",
        ),
        (in_subnets(&[TINY, TINY]), "spec.network_interfaces[1].subnet", "SubnetFull"),
    ] {
        let account = Account::new();
        account
            .cloud
            .add(Resource::Image(Image { state: "pending".to_owned(), ..Image::new(PENDING) }));
        account.cloud.add(Resource::Subnet(Subnet {
            addresses: 1,
            network: 9,
            ..Subnet::new(TINY)
        }));
        assert_eq!(summary(&account.validate(&spec).await.problems), [(field, reason)], "{spec:?}");
        assert!(!account.creates(spec).await, "{field}: {reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn all_problems_come_at_once() {
    let spec = spec(|spec| {
        spec.user_data = vec![b'x'; 20_000];
        spec.block_devices = root(1);
        spec.security_groups = vec![NO_GROUP.into(), ready::SECURITY_GROUP_OTHER_VPC.into()];
        (spec.key_name, spec.instance_profile) = ("absent".into(), "absent".into());
        spec.placement = Some(Placement { group: "absent".into(), ..Placement::default() });
    });
    let report = Account::new().validate(&spec).await;
    assert_eq!(
        summary(&report.problems),
        [
            ("spec.block_devices[0].size_gib", "InvalidRequest"),
            ("spec.instance_profile", "InstanceProfileNotFound"),
            ("spec.key_name", "KeyPairNotFound"),
            ("spec.placement", "PlacementGroupNotFound"),
            ("spec.security_groups", "SecurityGroupNotFound"),
            ("spec.user_data", "InvalidRequest"),
        ]
    );
    assert_eq!(summary(&report.warnings), [("spec.security_groups", "NetworkMismatch")]);
    let left_out = ["spec.block_devices", "spec.instance_profile", "spec.placement"];
    assert_eq!(summary(&report.unchecked), left_out.map(|field| (field, "NotChecked")));
}

#[tokio::test(start_paused = true)]
async fn what_launches_but_looks_like_a_mistake_is_a_warning() {
    let associated = ready::SECURITY_GROUP_OTHER_VPC;
    for (spec, field, reason) in [
        (spec(|s| s.security_groups.clear()), "spec.security_groups", "NoSecurityGroup"),
        (
            in_subnets(&[ready::SUBNET]),
            "spec.network_interfaces[0].security_groups",
            "NoSecurityGroup",
        ),
        (
            spec(|s| s.security_groups.push(associated.into())),
            "spec.security_groups",
            "NetworkMismatch",
        ),
    ] {
        let account = Account::new();
        account.cloud.add(Resource::SecurityGroup(SecurityGroup {
            vpc: ready::OTHER_VPC.into(),
            associated_vpcs: vec![ready::VPC.into()],
            ..SecurityGroup::new(associated)
        }));
        let report = account.validate(&spec).await;
        assert_eq!(report.problems, []);
        assert_eq!(summary(&report.warnings), [(field, reason)]);
        assert!(account.creates(spec).await);
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_a_launch_can_test_is_unchecked() {
    let spec = spec(|spec| {
        let (encrypted, kms_key) = (Some(true), "alias/off".into());
        spec.block_devices = vec![BlockDevice { encrypted, kms_key, ..BlockDevice::default() }];
        spec.source_dest_check = Some(false);
    });
    let report = Account::new().validate(&spec).await;
    let fields = ["spec.block_devices[0].kms_key", "spec.source_dest_check"];
    assert_eq!(summary(&report.unchecked), fields.map(|field| (field, "NotChecked")));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_create_would_refuse_is_a_problem() {
    let account = Account::new();
    let seed = || Seed { name: "vm".into(), cluster: "c".into(), ..Seed::default() };
    let ours = account.cloud.seed(Seed { by_driver: true, ..seed() }).remove(0);
    assert_eq!(account.validate(&ready::spec()).await.problems, []);
    account.cloud.seed(seed());
    let report = account.validate(&ready::spec()).await;
    assert_eq!(summary(&report.problems), [("name", "DuplicateVms")]);
    account.cloud.change_vm(&ours, vmdriver::testkit::mock::VmChange::Terminate);
    let report = account.validate(&ready::spec()).await;
    assert_eq!(summary(&report.problems), [("name", "VmNotOwned")]);
}

#[tokio::test(start_paused = true)]
async fn each_right_that_a_create_needs_is_checked() {
    for action in ["RunInstances", "CreateTags", "PassRole", "DescribeInstances", "DescribeImages"]
    {
        let account = Account::new();
        account.cloud.deny(ready::KEY_ID, action);
        let report = account.validate(&ready::spec()).await;
        assert_eq!(summary(&report.problems), [("scope.credentials", "AccessDenied")], "{action}");
        assert!(report.problems[0].message.contains(action));
        assert!(!account.creates(ready::spec()).await, "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_is_denied_is_unchecked() {
    for (action, fields) in [
        (
            "DescribeSubnets",
            &[("spec.instance_type", "NotChecked"), ("spec.subnet", "AccessDenied")][..],
        ),
        ("DescribeSecurityGroups", &[("spec.security_groups", "AccessDenied")]),
        ("DescribeKeyPairs", &[("spec.key_name", "AccessDenied")]),
        ("DescribeInstanceTypes", &[("spec.instance_type", "AccessDenied")]),
        ("DescribeInstanceTypeOfferings", &[("spec.instance_type", "AccessDenied")]),
    ] {
        let account = Account::new();
        account.cloud.deny(ready::KEY_ID, action);
        let report = account.validate(&spec(|spec| spec.key_name = ready::KEY_PAIR.into())).await;
        assert_eq!(
            (&*report.problems, &*summary(&report.unchecked)),
            (&[][..], fields),
            "{action}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn trouble_in_the_cloud_is_no_problem_of_the_specs() {
    for (fault, field) in [
        (Fault::throttle("RunInstances").forever(), "spec"),
        (Fault::disconnect("RunInstances").forever(), "spec"),
        (Fault::delay("RunInstances", Duration::from_secs(600)), "spec"),
        (
            Fault::raw("DescribeSecurityGroups", 200, "<DescribeSecurityGroupsResponse/>")
                .forever(),
            "spec.security_groups",
        ),
        (Fault::error("DescribeImages", 500, "InternalError", "down").forever(), "spec.image"),
    ] {
        let account = Account::new();
        account.cloud.inject(fault);
        let due = deadline();
        let report = account.validate(&spec(|spec| spec.block_devices = root(8))).await;
        assert!(Instant::now() <= due);
        assert_eq!(report.problems, []);
        let [unchecked] = &report.unchecked[..] else { panic!("{report:?}") };
        assert_eq!(
            (&*unchecked.field, unchecked.retry(), unchecked.outcome_unknown),
            (field, Retry::Retryable, false)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_key_is_one_problem_and_leaves_the_spec_unchecked() {
    let account = Account::new();
    account.cloud.remove(ready::KEY_ID);
    let report = account.validate(&ready::spec()).await;
    assert_eq!(summary(&report.problems), [("scope.credentials", "AuthFailure")]);
    assert!(summary(&report.unchecked).contains(&("spec.subnet", "AuthFailure")));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_that_cannot_finish_is_unchecked() {
    for spec in [spec(|spec| spec.image = NO_IMAGE.into()), spec(|spec| spec.image.clear())] {
        assert_eq!(summary(&Account::new().validate(&spec).await.unchecked), [DRY_RUN_SKIPPED]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_without_a_scope_or_a_spec_costs_no_call() {
    let account = Account::new();
    let report = account.send(ValidateVmRequest::default()).await;
    assert_eq!(summary(&report.problems), [("scope.cluster", "InvalidRequest")]);
    let report = account.send(ValidateVmRequest { scope: scope(), ..Default::default() }).await;
    assert_eq!(summary(&report.problems), [("name", "InvalidRequest"), ("spec", "InvalidRequest")]);
    assert_eq!(account.cloud.count("*"), 0);
}

#[tokio::test(start_paused = true)]
async fn look_ups_are_bounded() {
    let account = Account::new();
    let groups = (0..1000).map(|n| format!("sg-{n:017x}")).collect();
    let report = account.validate(&spec(|spec| spec.security_groups = groups)).await;
    assert_eq!(account.cloud.count("DescribeSecurityGroups"), 16);
    assert_eq!(summary(&report.unchecked), [("spec.security_groups", "NotChecked")]);
}

#[tokio::test(start_paused = true)]
async fn an_image_that_goes_is_missed_and_the_grace_runs_out() {
    let account = Account::new();
    assert!(account.creates(ready::spec()).await);
    account.cloud.remove(ready::IMAGE);
    for retry in [Retry::Retryable, Retry::Permanent] {
        let report = account.validate(&ready::spec()).await;
        assert_eq!(summary(&report.problems), [("spec.image", "ImageNotFound")]);
        assert_eq!(report.problems[0].retry(), retry);
        sleep(Config::default().dependency_grace).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_may_be_given_by_its_id() {
    for (subnet, problems) in [
        (ready::SUBNET, vec![]),
        (ready::SUBNET_B, vec![("spec.placement.zone", "InvalidRequest")]),
    ] {
        let placement = Some(Placement { zone: ready::ZONE_ID.into(), ..Placement::default() });
        let report = Account::new()
            .validate(&VmSpec { subnet: subnet.into(), placement, ..ready::spec() })
            .await;
        assert_eq!(summary(&report.problems), problems);
    }
}
