//! Commands for several names, or for a file of several pools.

use std::{collections::BTreeSet, time::Duration};

use vmdriver::testkit::mock::{Capacity, Fault, Seed, VmChange, ready};

use super::{SPEC, World, finish, offline, run, signal, until};

/// More than the five launches that the rate limit allows at once.
const COUNT: usize = 30;

fn names(count: usize) -> String {
    (0..count).map(|n| format!("vm-{n}")).collect::<Vec<_>>().join(" ")
}

fn create(names: &str) -> String {
    format!("create {names} -f {SPEC}")
}

impl World {
    fn reveal_all(&self) {
        for vm in self.cloud.vms() {
            self.cloud.change_vm(&vm.id, VmChange::Reveal);
        }
    }

    /// The files in which commands have recorded their creates.
    fn records(&self) -> usize {
        let folder = self.state_home.path().join("vmdriver/creates");
        std::fs::read_dir(folder).map_or(0, Iterator::count)
    }

    /// Interrupts a create of `COUNT` names, all of whose VMs are launched and none of them answered.
    async fn interrupt_a_create(&self) {
        let slow_reply = Fault::delay("RunInstances", Duration::from_secs(600)).after_acting();
        self.cloud.inject(slow_reply.forever());
        let child = self.command(&create(&names(COUNT))).spawn().unwrap();
        until(|| self.cloud.vms().len() == COUNT).await;
        signal(&child, "INT");
        let ran = finish(child).await.exits(130).says(&format!("{COUNT} of {COUNT}: vm-0, vm-1"));
        assert_eq!(ran.stderr.matches("Repeat this command").count(), 1, "{ran:#?}");
        self.cloud.clear_faults();
    }
}

#[tokio::test]
async fn several_names_share_launches_and_are_deleted_together() {
    let world = World::new().await;
    let line = format!("{} --wait -o json", create(&names(COUNT)));
    let answers = world.run(&line).await.exits(0).json_lines();
    let mut ids = BTreeSet::new();
    for (n, answer) in answers.iter().enumerate() {
        let name = format!("vm-{n}");
        assert_eq!([&answer["name"], &answer["vm"]["name"]], [&name, &name]);
        assert_eq!(answer["vm"]["state"], "VM_STATE_RUNNING");
        ids.insert(answer["vm"]["instanceId"].as_str().unwrap().to_owned());
    }
    assert_eq!(ids, world.cloud.vms().into_iter().map(|vm| vm.id).collect());
    assert_eq!((ids.len(), world.records()), (COUNT, 0));
    assert!(world.cloud.count("RunInstances") < COUNT as u64 / 2);

    let again = world.run(&create("vm-7 vm-3")).await.exits(0).prints("vm-7  running");
    assert_eq!((again.stdout.lines().count(), again.stderr.as_str()), (3, ""));
    let changed = world.run(&format!("{} --user-data LICENSE", create("vm-7 vm-3"))).await;
    changed.exits(0).says("not launched from this spec: vm-7, vm-3");

    let by_id = answers[COUNT - 1]["vm"]["instanceId"].as_str().unwrap();
    let deleted = world.run(&format!("delete {} {by_id} absent --wait", names(COUNT - 1))).await;
    let deleted = deleted.exits(0).prints("no live VM absent");
    assert_eq!(deleted.stdout.matches("is terminated").count(), COUNT);
    assert_eq!(world.cloud.vms().len(), COUNT);
    assert!(world.cloud.vms().iter().all(|vm| !vm.state.is_live()));
}

#[tokio::test]
async fn a_name_that_is_given_twice_gets_one_vm() {
    let world = World::new().await;
    let ran = world.run(&format!("{} -o json", create("a b a"))).await.exits(0);
    assert_eq!(ran.says("a is given more than once").json_lines().len(), 2);
    assert_eq!(world.cloud.vms().len(), 2);
}

#[tokio::test]
async fn what_is_for_one_vm_is_refused_with_several() {
    let several = format!("{} -c demo", create("a b"));
    offline(&format!("{several} --provider-id i-1"), "").await.exits(4).says("give one name");
    offline(&format!("{several} --print-request"), "").await.exits(4).says("give one name");
    offline("delete a b -c demo --provider-id i-1", "").await.exits(2);
}

#[tokio::test]
async fn each_name_fails_by_itself_and_a_failure_that_needs_a_person_gives_the_status() {
    let mut world = World::new().await;
    world.cloud.set_capacity(Capacity::of(2));
    let ran = world.run(&create(&names(8))).await.exits(6).says("6 of 8: vm-");
    assert_eq!((ran.stdout.lines().count(), ran.stderr.matches("Who must act").count()), (3, 1));

    world.cloud.seed(Seed { name: "theirs".into(), cluster: "demo".into(), ..Seed::default() });
    let line = format!("{} -o json", create(&format!("{} theirs", names(8))));
    let answers = world.run(&line).await.exits(5).json_lines();
    assert_eq!(answers.iter().filter(|answer| answer["vm"].is_object()).count(), 2);
    assert_eq!([&answers[8]["name"], &answers[8]["error"]["reason"]], ["theirs", "VmNotOwned"]);

    // The refused creates hold nothing back, even on a driver that has never heard of them.
    world.cloud.clear_capacity();
    world.move_driver_to_another_host().await;
    world.run(&format!("{} --timeout 20s", create(&names(8)))).await.exits(0);
    assert_eq!(world.cloud.vms().len(), 9);

    world.run("delete theirs vm-0").await.exits(5).says("1 of 2: theirs").prints("terminating");
}

#[tokio::test]
async fn after_an_interruption_a_driver_with_no_journal_launches_no_name_again() {
    let mut world = World::hiding_new_vms().await;
    world.interrupt_a_create().await;
    world.move_driver_to_another_host().await;
    for line in [&create("vm-29 vm-20"), &create("vm-25"), "delete vm-21 vm-22", "delete vm-23"] {
        world.run(&format!("{line} --timeout 3s")).await.exits(6).says("LaunchUnsettled");
    }
    assert_eq!(world.cloud.vms().len(), COUNT);

    world.reveal_all();
    world.run(&create(&names(COUNT))).await.exits(0);
    assert_eq!((world.cloud.vms().len(), world.records()), (COUNT, 0));
}

#[tokio::test]
async fn after_a_success_a_driver_with_no_journal_launches_no_hidden_name_again() {
    let mut world = World::hiding_new_vms().await;
    let line = create(&names(COUNT));
    world.run(&line).await.exits(0);
    world.move_driver_to_another_host().await;
    world.run(&format!("{line} --timeout 3s")).await.exits(6).says("LaunchUnsettled");
    assert_eq!(world.cloud.vms().len(), COUNT);
}

#[tokio::test]
async fn names_that_an_interruption_kept_from_launching_are_not_held_back() {
    let world = World::new().await;
    world.cloud.inject(Fault::delay("DescribeImages", Duration::from_secs(3)));
    let child = world.command(&create("a b")).spawn().unwrap();
    until(|| world.cloud.count("DescribeImages") > 0).await;
    signal(&child, "INT");
    finish(child).await.exits(130);
    assert_eq!(world.records(), 2);

    world.run(&format!("{} --timeout 30s", create("a b"))).await.exits(0);
    assert_eq!(world.cloud.vms().len(), 2);
}

#[tokio::test]
async fn with_nowhere_to_keep_a_record_each_name_gets_a_token_of_its_own() {
    let mut world = World::hiding_new_vms().await;
    for _ in 0..2 {
        let mut command = world.command(&create(&names(8)));
        let ran = run(command.env("XDG_STATE_HOME", "/dev/null"), "").await.exits(0);
        assert_eq!(ran.stderr.matches("launching one by one").count(), 1, "{ran:#?}");
        world.move_driver_to_another_host().await;
    }
    assert_eq!((world.cloud.vms().len(), world.cloud.count("RunInstances")), (8, 16));
}

#[tokio::test]
async fn one_name_leaves_no_record_and_old_records_are_removed() {
    let world = World::hiding_new_vms().await;
    let folder = world.state_home.path().join("vmdriver/creates");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("0123-1700000000000000000"), "").unwrap();
    world.run(&create("a")).await.exits(0);
    assert_eq!(world.records(), 0);
}

#[tokio::test]
async fn validate_checks_every_pool_in_a_file() {
    let world = World::new().await;
    let pool = std::fs::read_to_string("deploy/examples/pool.yaml").unwrap();
    let broken =
        pool.replace("name: workers", "name: broken").replace(ready::SUBNET, "subnet-dead0000");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{broken}\n---\n{pool}")).unwrap();
    let line = format!("validate -f {} --user-data -", file.path().display());
    let validate = async |flags: &str| {
        run(&mut world.command(&format!("{line} {flags}")), "#!/bin/sh\n").await
    };

    let ran = validate("").await.exits(5).prints("MachinePool broken:\nproblem");
    ran.prints("SubnetNotFound").prints("MachinePool workers:\nNo problems found");
    let answers = validate("-o json").await.exits(5).json_lines();
    assert_eq!([&answers[0]["name"], &answers[1]["name"]], ["broken", "workers"]);
    assert_eq!(answers[0]["problems"][0]["reason"], "SubnetNotFound");
    assert_eq!(validate("--template workers").await.exits(0).stdout, "No problems found.\n");
}
