//! The commands with choices. Most of these are about running `create` a second time.

use std::time::Duration;

use vmdriver::testkit::mock::{Capacity, Fault, VmChange, ready};

use super::{CAPA_WORKERS, World, finish, offline, run, signal, until};

const EXAMPLE: &str = "examples/choices.yaml";
const CREATE: &str = "create a -f tests/it/cli/two-types.yaml";
const FIRST: &str = "m5.large";
const SECOND: &str = "m6i.large";

impl World {
    /// The first choice has no capacity, and EC2 hides every new VM.
    async fn falling_back() -> Self {
        let world = Self::hiding_new_vms().await;
        world.cloud.set_capacity(Capacity::none().instance_type(FIRST));
        world
    }

    fn types_launched(&self) -> Vec<String> {
        self.cloud.vms().iter().map(|vm| vm.instance_type.clone()).collect()
    }

    /// Repeats the create once the first choice has capacity again and the driver has restarted.
    async fn a_repeat_finds_the_hidden_vm(mut self) {
        self.cloud.clear_faults();
        self.cloud.clear_capacity();
        self.restart_driver().await;

        let id = self.cloud.vms().remove(0).id;
        let found = self.run(&format!("{CREATE} -o json")).await.exits(0).prints(&id);
        assert_eq!(found.json()["specDiffers"], false);
        assert_eq!(self.types_launched(), [SECOND]);
    }
}

#[tokio::test]
async fn resolve_lists_the_candidates_and_launches_nothing() {
    let world = World::new().await;
    let table = world.run(&format!("resolve -f {EXAMPLE}")).await.exits(0).stdout;
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!((rows.len(), &rows[1][..5]), (13, &["spot", "m6i.large", "2", "8", "GiB"][..]));
    assert_eq!(rows[12][7..], [ready::IMAGE_ARM, "node-arm64-20260201", ready::SECURITY_GROUP]);

    let narrowed = format!(
        "resolve -f {EXAMPLE} -o json --instance-type {FIRST} --subnet {}",
        ready::SUBNET_B
    );
    let candidates = world.run(&narrowed).await.exits(0).json()["candidates"].take();
    assert_eq!(candidates.as_array().unwrap().len(), 2);
    assert_eq!(candidates[1]["choice"]["zone"], "us-east-1b");
    assert_eq!(world.cloud.count("RunInstances"), 0);
}

#[tokio::test]
async fn create_falls_back_and_says_what_it_tried() {
    let world = World::new().await;
    world.cloud.set_capacity(Capacity::none().instance_type(FIRST));
    let ran = world.run(&format!("{CREATE} --wait")).await.exits(0).prints("running");
    ran.says("passed over on-demand m5.large in us-east-1a").prints(SECOND);
    assert_eq!(world.types_launched(), [SECOND]);
    world.run("resolve -f tests/it/cli/two-types.yaml").await.prints("InsufficientCapacity");
}

#[tokio::test]
async fn with_no_capacity_anywhere_a_new_name_fails_and_an_old_one_is_found() {
    let world = World::new().await;
    world.run(CREATE).await.exits(0);
    world.cloud.set_capacity(Capacity::none());
    let ran =
        world.run(&CREATE.replace(" a ", " b ")).await.exits(6).says("no choice has capacity");
    assert!(!ran.stderr.contains("may have"), "{ran:#?}");
    world.run(CREATE).await.exits(0).prints(FIRST);
    assert_eq!(world.types_launched(), [FIRST]);
}

#[tokio::test]
async fn a_failure_that_another_choice_would_not_cure_ends_the_command() {
    let world = World::new().await;
    let ran = world.run(&format!("{CREATE} --instance-profile absent")).await.exits(5);
    ran.says("InstanceProfileNotFound");
    assert_eq!(world.cloud.count("RunInstances"), 1);
}

#[tokio::test]
async fn a_capacity_error_after_a_lost_reply_does_not_try_the_next_choice() {
    let world = World::hiding_new_vms().await;
    // The driver sends a launch four times in one call, so the capacity error comes in a later call.
    world.cloud.inject(Fault::disconnect("RunInstances").after_acting().times(4));
    world.cloud.inject(Fault::error("RunInstances", 500, "InsufficientInstanceCapacity", "none"));
    let ran = world.run(&format!("{CREATE} --timeout 20s")).await;
    assert!(!ran.stderr.contains("passed over"), "{ran:#?}");
    assert_eq!(world.types_launched(), [FIRST]);
}

#[tokio::test]
async fn a_repeat_after_a_lost_reply_makes_no_second_vm() {
    let world = World::falling_back().await;
    world
        .cloud
        .inject(Fault::disconnect("RunInstances").after_acting().containing(SECOND).forever());
    world.run(&format!("{CREATE} --timeout 6s")).await.exits(6).says("Repeat this command");
    world.a_repeat_finds_the_hidden_vm().await;
}

#[tokio::test]
async fn a_repeat_after_an_interruption_makes_no_second_vm() {
    let world = World::falling_back().await;
    let slow_reply = Fault::delay("RunInstances", Duration::from_secs(600)).after_acting();
    world.cloud.inject(slow_reply.containing(SECOND));
    let child = world.command(CREATE).spawn().unwrap();
    until(|| !world.cloud.vms().is_empty()).await;
    signal(&child, "INT");
    finish(child).await.exits(130).says("Repeat this command");
    world.a_repeat_finds_the_hidden_vm().await;
}

#[tokio::test]
async fn a_repeat_after_a_wait_that_ran_out_makes_no_second_vm() {
    let world = World::falling_back().await;
    let first = world.run(&format!("{CREATE} --wait --timeout 6s")).await.exits(6);
    first.says(&world.cloud.vms()[0].id);
    world.a_repeat_finds_the_hidden_vm().await;
}

#[tokio::test]
async fn a_repeat_after_a_success_makes_no_second_vm() {
    let world = World::falling_back().await;
    world.run(CREATE).await.exits(0);
    world.a_repeat_finds_the_hidden_vm().await;
}

#[tokio::test]
async fn on_another_host_the_time_of_the_first_create_prevents_a_second_vm() {
    let mut world = World::falling_back().await;
    let again = format!("{CREATE} --last-create-time {}", jiff::Timestamp::now());
    world.run(CREATE).await.exits(0);
    world.cloud.clear_capacity();
    world.move_driver_to_another_host().await;
    world.run(&format!("{again} --timeout 4s")).await.exits(6).says("LaunchUnsettled");

    let id = world.cloud.vms().remove(0).id;
    world.cloud.change_vm(&id, VmChange::Reveal);
    let found = world.run(&format!("{again} -o json")).await.exits(0).prints(&id);
    assert_eq!(found.json()["specDiffers"], false);
    assert_eq!(world.types_launched(), [SECOND]);
}

#[tokio::test]
async fn the_readmes_create_makes_one_vm_after_a_restart_and_on_another_host() {
    let mut world = World::hiding_new_vms().await;
    let create = format!("create web-1 -f {EXAMPLE} -o json");
    world.run(&create).await.exits(0);
    let id = world.cloud.vms().remove(0).id;

    world.restart_driver().await;
    assert_eq!(world.run(&create).await.exits(0).prints(&id).json()["specDiffers"], false);
    world.move_driver_to_another_host().await;
    assert_eq!(world.run(&create).await.exits(0).prints(&id).json()["specDiffers"], false);
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test]
async fn a_refusal_of_spot_that_needs_a_person_is_explained_once() {
    let world = World::new().await;
    let code = "AuthFailure.ServiceLinkedRoleCreationNotPermitted";
    world.cloud.inject(Fault::error("RunInstances", 403, code, "No.").containing("spot").forever());
    let ran = world.run(&format!("create a -f {EXAMPLE} -o json")).await.exits(0);
    assert_eq!(ran.json()["vm"]["market"], "on-demand");
    assert_eq!(ran.stderr.matches("AWSServiceRoleForEC2Spot").count(), 1, "{ran:#?}");
}

#[tokio::test]
async fn of_several_times_the_latest_counts() {
    let times = ["2026-01-02T00:00:00Z", "2026-01-03T00:00:00Z", "2026-01-01T00:00:00Z"];
    let flags = times.map(|time| format!("--last-create-time {time}")).join(" ");
    let ran = offline(&format!("{CREATE} -c demo --print-request -o json {flags}"), "").await;
    assert_eq!(ran.exits(0).json()["lastCreateTime"], times[1]);
}

#[tokio::test]
async fn validate_checks_every_type_subnet_and_market_and_names_a_problem_once() {
    let world = World::new().await;
    let validate = format!("validate -f {EXAMPLE}");
    let ran = world.run(&validate).await.exits(0).prints("No problems found");
    for part in ["spot", "on-demand", "m6i.large", "m7g.large", "-1a", "-1b", "-1c"] {
        assert!(ran.stderr.contains(part), "no {part} in {ran:#?}");
    }
    assert_eq!(ran.stderr.lines().count(), 3, "{ran:#?}");
    world.run(&format!("{validate} --key-name absent")).await.exits(5).prints("1 problem found");

    let spec =
        |choices| format!("image: {}\nsubnet: {}\nchoices: {choices}", ready::IMAGE, ready::SUBNET);
    let mistyped = spec("{instance_types: [m5.large, m5.lrage]}");
    let ran = run(&mut world.command("validate -f -"), &mistyped).await.exits(0).says("m5.lrage");
    ran.prints("its VPC's default group").prints("No problems found; 1 warning.");
    let unmatched = spec("{instance_types: [m5.large], security_groups: [{tags: {no: such}}]}");
    run(&mut world.command("validate -f -"), &unmatched).await.exits(5).prints("1 problem found");
    assert!(world.cloud.vms().is_empty());
}

#[tokio::test]
async fn a_cluster_api_template_launches_with_no_flag_for_an_id() {
    let world = World::new().await;
    let line = format!("create w -f {CAPA_WORKERS} --template workers -o json");
    let vm = world.run(&line).await.exits(0).json()["vm"].take();
    assert_eq!([&vm["image"], &vm["zone"]], [ready::IMAGE_CAPA, "us-east-1b"]);
    let launch = world.cloud.vms().remove(0).parameters;
    let groups: Vec<_> = launch.values().filter(|value| value.starts_with("sg-")).collect();
    assert_eq!(groups, [ready::SECURITY_GROUP, ready::SECURITY_GROUP_B]);
}

#[tokio::test]
async fn flags_for_the_image_and_the_subnet_keep_a_templates_cluster_groups() {
    let world = World::new().await;
    let flags = format!("--image {} --subnet {}", ready::IMAGE, ready::SUBNET);
    world.run(&format!("create w -f {CAPA_WORKERS} --template workers {flags}")).await.exits(0);
    let shown = world.run("get w").await.exits(0).prints(ready::IMAGE).prints(ready::SUBNET);
    shown.prints(ready::SECURITY_GROUP).prints(ready::SECURITY_GROUP_B);
}

#[tokio::test]
async fn the_example_pools_pass_validation() {
    let world = World::new().await;
    for pool in ["kubeadm-pool", "eks-pool"] {
        let ran = world.run(&format!("validate -f deploy/examples/{pool}.yaml")).await.exits(0);
        assert_eq!(ran.stdout, "No problems found.\n");
        assert!(!ran.says("checking spot").stderr.contains("warning"), "{pool}");
    }
}
