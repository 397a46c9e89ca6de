//! `vmdriver doctor`: it finds each fault, and leaves nothing behind.

mod command;
mod trial;

use std::{cell::RefCell, time::Duration};

use aws_smithy_async::time::StaticTimeSource;
use tokio_util::sync::CancellationToken;
use vmdriver::{
    driver::{Config, Driver},
    ec2::{Action, Feature},
    testkit::mock::{Cloud, Fault, Seed, ready},
    tools::doctor::{Check, Doctor, Plan, Verdict},
    v1::{Choices, CreateVmRequest, Scope, VmSpec},
};

const RUN: &str = "RunInstances";

fn plan() -> Plan {
    let features = Action::ALL.iter().flat_map(|it| it.features()).copied().collect();
    Plan {
        scope: Scope { cluster: "demo".into(), ..Scope::default() },
        features,
        ..Plan::default()
    }
}

fn trial(spec: VmSpec) -> Plan {
    Plan { spec: Some((spec, Choices::default())), launch: true, ..plan() }
}

fn own_vm() -> Seed {
    Seed { cluster: "demo".into(), by_driver: true, ..Seed::default() }
}

/// The lines, and the summary.
struct Checks(Vec<Check>, String);

impl Checks {
    fn subjects(&self, verdict: Verdict) -> Vec<&str> {
        self.0.iter().filter(|it| it.verdict == verdict).map(|it| &*it.subject).collect()
    }

    fn failed(&self) -> Vec<&str> {
        self.subjects(Verdict::Failed)
    }

    /// All that was said of `subject`.
    fn text(&self, subject: &str) -> String {
        let about = self.0.iter().filter(|it| it.subject == subject);
        Vec::from_iter(about.map(|it| it.lines.join("\n"))).join("\n")
    }
}

async fn examine_until(aws: aws_config::SdkConfig, plan: Plan, stop: &CancellationToken) -> Checks {
    let checks = RefCell::new(Vec::new());
    let keep = |check: &Check| checks.borrow_mut().push(check.clone());
    let doctor = Doctor::new(Driver::new(aws, Config::default()), plan, &keep);
    doctor.run(stop).await;
    let (summary, _) = doctor.finish();
    Checks(checks.take(), summary)
}

async fn examine(cloud: &Cloud, plan: Plan) -> Checks {
    examine_until(cloud.sdk_config_in_memory(), plan, &CancellationToken::new()).await
}

/// How many VMs were launched, and how many of them are live.
fn vms(cloud: &Cloud) -> (usize, usize) {
    (cloud.vms().len(), cloud.vms().iter().filter(|vm| vm.state.is_live()).count())
}

/// The launch of the trial's VM follows a dry run and a launch into no subnet.
fn on_the_launch(fault: Fault) -> Fault {
    fault.skip(2)
}

#[tokio::test(start_paused = true)]
async fn without_the_flag_it_changes_nothing() {
    let cloud = Cloud::seeded(1);
    cloud.seed(own_vm());
    let before = cloud.vms();
    let spec = Some((VmSpec::default(), ready::choices()));
    let checks = examine(&cloud, Plan { spec, ..plan() }).await;
    assert_eq!(checks.failed(), [""; 0]);
    let unchecked = ["ec2:TerminateInstances", "ec2:AssignIpv6Addresses", "assumptions about EC2"];
    assert_eq!(checks.subjects(Verdict::Unchecked), unchecked);
    assert!(checks.text("choices").starts_with("18 to try"));
    assert_eq!((cloud.vms(), cloud.count("TerminateInstances")), (before, 0));
}

#[tokio::test(start_paused = true)]
async fn each_missing_permission_that_can_be_checked_is_found_and_stops_the_launch() {
    let unknowable = [Action::TerminateInstances, Action::AssignIpv6Addresses, Action::AssumeRole];
    let actions = Action::ALL.iter().filter(|it| !unknowable.contains(it));
    for right in actions.flat_map(|it| it.rights()) {
        let cloud = Cloud::seeded(1);
        cloud.seed(own_vm());
        cloud.deny(ready::KEY_ID, right.split(':').nth(1).unwrap());
        let checks = examine(&cloud, trial(ready::spec())).await;
        let first = checks.0.iter().find(|it| it.verdict == Verdict::Failed).expect(right);
        assert!(first.subject == *right || first.lines[0].contains(right), "{right}: {first:?}");
        assert!(first.lines[1].len() > "What to do: ".len(), "{first:?}");
        assert_eq!(vms(&cloud), (1, 1), "{right}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_permissions_of_a_feature_that_is_not_in_use_are_not_asked_for() {
    let cloud = Cloud::seeded(1);
    cloud.deny(ready::KEY_ID, "GetParameter");
    let checks = examine(&cloud, Plan { features: vec![Feature::Validation], ..plan() }).await;
    assert_eq!((checks.failed(), cloud.count("GetParameter")), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn credentials_account_and_region_each_stop_it_with_their_own_cause() {
    let cloud = Cloud::seeded(1);
    let elsewhere = Plan { account: Some("210987654321".into()), ..trial(ready::spec()) };
    assert_eq!(examine(&cloud, elsewhere).await.failed(), ["account"]);

    cloud.inject(Fault::error("DescribeInstances", 401, "OptInRequired", "Not subscribed."));
    assert_eq!(examine(&cloud, trial(ready::spec())).await.failed(), ["region"]);

    cloud.inject(Fault::disconnect("GetCallerIdentity").forever());
    let without_sts = examine(&cloud, plan()).await;
    assert_eq!(
        (without_sts.failed(), without_sts.subjects(Verdict::Unchecked)[0]),
        (vec![], "credentials")
    );

    cloud.clear_faults();
    cloud.remove(ready::KEY_ID);
    assert_eq!(examine(&cloud, trial(ready::spec())).await.failed(), ["credentials"]);
    assert_eq!(vms(&cloud), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_clock_is_a_warning_and_then_a_failure() {
    for (seconds, verdict, subject) in [
        (60, Verdict::Warning, "clock"),
        (270, Verdict::Failed, "clock"),
        (1000, Verdict::Failed, "credentials"),
    ] {
        let cloud = Cloud::seeded(1);
        let slow = StaticTimeSource::new(cloud.now() - Duration::from_secs(seconds));
        let aws = cloud.sdk_config_in_memory().into_builder().time_source(slow).build();
        let checks = examine_until(aws, plan(), &CancellationToken::new()).await;
        assert_eq!(checks.subjects(verdict), [subject], "{seconds}");
        let named = if verdict == Verdict::Failed { "ClockSkew" } else { "60 s behind" };
        assert!(checks.text(subject).contains(named), "{}", checks.text(subject));
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_page_is_not_taken_for_a_cluster_with_no_vm() {
    let cloud = Cloud::seeded(1);
    cloud.seed(own_vm());
    cloud.configure(|it| it.ragged_pages = true);
    assert_eq!(examine(&cloud, plan()).await.text("ec2:GetConsoleOutput"), "allowed");

    let cloud = Cloud::seeded(1);
    cloud.configure(|it| it.endless_pages = true);
    assert!(examine(&cloud, plan()).await.text("ec2:GetConsoleOutput").contains("no VM"));
}

#[tokio::test(start_paused = true)]
async fn it_asks_about_no_vm_that_the_policy_leaves_out_and_warns_if_one_is_vmdrivers() {
    let cloud = Cloud::seeded(1);
    cloud.seed(Seed { by_driver: false, ..own_vm() });
    let tags = (0..48).map(|n| (n.to_string(), "x".to_owned())).collect();
    let (scope, spec) = (Some(plan().scope), Some(VmSpec { tags, ..ready::spec() }));
    let request = CreateVmRequest { scope, name: "a".into(), spec, ..CreateVmRequest::default() };
    let driver = Driver::new(cloud.sdk_config_in_memory(), Config::default());
    let deadline = tokio::time::Instant::now() + Duration::from_secs(30);
    let id = driver.create(request, deadline).await.unwrap().vm.unwrap().instance_id;

    let checks = examine(&cloud, plan()).await;
    assert_eq!(cloud.count("GetConsoleOutput"), 0);
    let warning = checks.text("VMs with many tags");
    assert!(warning.starts_with("1 of") && warning.contains(&id), "{warning}");
}

#[tokio::test(start_paused = true)]
async fn a_choice_that_gives_no_candidate_is_a_warning() {
    let mut choices = ready::choices();
    choices.instance_types.push("m5.lrage".into());
    let plan = Plan { spec: Some((VmSpec::default(), choices)), ..plan() };
    let checks = examine(&Cloud::seeded(1), plan).await;
    assert_eq!(checks.subjects(Verdict::Warning), ["choices"]);
    assert!(checks.text("choices").contains("m5.lrage"), "{:#?}", checks.0);
}

#[tokio::test(start_paused = true)]
async fn an_account_number_is_masked_inside_a_name_and_other_ids_are_whole() {
    let cloud = Cloud::seeded(1);
    let said = "cdk-role-123456789012-us-east-1 logs_210987654321 i-0123456789012abcd";
    cloud.inject(Fault::error("DescribeKeyPairs", 400, "Novel", said));
    let text = examine(&cloud, plan()).await.text("ec2:DescribeKeyPairs");
    assert!(text.contains("cdk-role-...9012-us-east-1 logs_...4321"), "{text}");
    assert!(text.contains("i-0123456789012abcd"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_no_pass_for_the_account_or_the_spec() {
    let cloud = Cloud::seeded(1);
    cloud.inject(Fault::disconnect("GetCallerIdentity").forever());
    let plan = Plan { account: Some(ready::ACCOUNT.into()), ..trial(ready::spec()) };
    assert_eq!(examine(&cloud, plan).await.failed(), ["credentials"]);

    cloud.clear_faults();
    cloud.inject(Fault::error(RUN, 503, "Unavailable", "Try again.").forever());
    assert_eq!(examine(&cloud, trial(ready::spec())).await.failed(), ["spec"]);
}

#[tokio::test(start_paused = true)]
async fn each_check_is_shown_and_counted_once() {
    for vms_in_cluster in [0, 1] {
        let cloud = Cloud::seeded(1);
        cloud.seed(Seed { count: vms_in_cluster, ..own_vm() });
        let checks = examine(&cloud, trial(ready::spec())).await;
        for permission in ["ec2:TerminateInstances", "ec2:GetConsoleOutput", "ec2:DeleteTags"] {
            assert_eq!(checks.text(permission), "allowed");
        }
        let (passed, unchecked) =
            (checks.subjects(Verdict::Passed), checks.subjects(Verdict::Unchecked));
        assert!(unchecked.contains(&"ec2:AssignIpv6Addresses"));
        assert_eq!(
            checks.1,
            format!("{} passed, 0 failed, {} not checked", passed.len(), unchecked.len())
        );
    }

    let spec =
        VmSpec { key_name: "lost".into(), instance_type: "m5.lrage".into(), ..ready::spec() };
    let checks = examine(&Cloud::seeded(1), trial(spec)).await;
    assert!(checks.failed().len() > 1 && checks.1.contains(" 1 failed"), "{:#?}", checks.0);
}
