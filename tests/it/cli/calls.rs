//! The commands that call a driver.

use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, BufReader};
use vmdriver::testkit::mock::{Fault, Seed, State, VmChange, ready};

use super::{SPEC, World, finish, run, signal, soon, until};

fn seed(world: &World, count: usize, name: &str) -> Vec<String> {
    world.cloud.seed(Seed {
        count,
        name: name.into(),
        cluster: "demo".into(),
        by_driver: true,
        ..Seed::default()
    })
}

#[tokio::test]
async fn a_vm_is_created_found_and_deleted() {
    let world = World::new().await;
    world.run(&format!("validate -f {SPEC}")).await.exits(0).prints("No problems found");
    let create = format!("create web-1 -f {SPEC} --wait --user-data -");
    let script = "#!/bin/sh\necho é\n";
    for _ in 0..2 {
        let ran = run(&mut world.command(&create), script).await.exits(0).prints("web-1  running");
        assert_eq!(ran.stderr, "");
    }
    let [vm] = &world.cloud.vms()[..] else { panic!("not one VM") };
    assert_eq!(
        vm.parameters["UserData"],
        format!("sha256:{}", hex::encode(Sha256::digest(script)))
    );
    world
        .run(&format!("create web-1 -f {SPEC}"))
        .await
        .exits(0)
        .says("not launched from this spec");

    world.run("get web-1").await.exits(0).prints(&vm.id).prints("cost-centre=4711");
    world.run(&format!("get {} -o yaml", vm.id)).await.exits(0).prints("name: web-1");
    assert_eq!(world.run("list -o json").await.json()["vms"][0]["state"], "VM_STATE_RUNNING");

    world
        .run("delete web-1 --wait")
        .await
        .exits(0)
        .prints(&format!("web-1 ({}) is terminated", vm.id));
    assert_eq!(world.cloud.vms()[0].state, State::Terminated);
    world.run("delete web-1").await.exits(0).prints("Nothing to delete");
    world.run("get web-1").await.exits(5).says("VmNotFound");
    assert_eq!(world.run("list -o json").await.json()["vms"], serde_json::json!([]));
    world.run("list --all").await.exits(0).prints("terminated");
}

#[tokio::test]
async fn a_whole_request_and_a_manifest_launch() {
    let world = World::new().await;
    world.run("create -f examples/create.json").await.exits(0);
    let line = format!(
        "create w -f tests/it/manifest/fixtures/cluster.yaml --template 2 --var TYPE=m5.large \
         --image {} --subnet {} -o json",
        ready::IMAGE,
        ready::SUBNET
    );
    assert_eq!(world.run(&line).await.exits(0).json()["vm"]["market"], "spot");
    assert_eq!(world.cloud.vms().len(), 2);
}

#[tokio::test]
async fn each_error_code_has_its_exit_status() {
    let world = World::new().await;
    let create = format!("create a -f {SPEC}");
    let mut wrong_key = world.command(&format!("{create} --credentials -"));
    let file = format!("access_key: {{id: {}, secret: wrong-s3cret}}", ready::KEY_ID);
    let ran = run(&mut wrong_key, &file).await.exits(3).says("the owner of the credentials");
    assert!(!ran.stderr.contains("s3cret"));

    world.run(&format!("{create} --image ubuntu")).await.exits(4).says("spec.image");
    let ran = world.run(&format!("{create} --instance-profile absent")).await.exits(5);
    assert_eq!(ran.says("InstanceProfileNotFound").says("Request id").stdout, "");
    world.cloud.inject(Fault::error("RunInstances", 500, "InsufficientInstanceCapacity", "none"));
    world.run(&create).await.exits(6).says("Retry         yes");
    assert!(world.cloud.vms().is_empty());
}

#[tokio::test]
async fn validate_reports_every_problem() {
    let world = World::new().await;
    let line = format!("validate -f {SPEC} --key-name absent --subnet subnet-0000000000000dead");
    world.run(&line).await.exits(5).prints("KeyPairNotFound").prints("SubnetNotFound");
    assert!(world.cloud.vms().is_empty());

    world.cloud.remove(ready::KEY_ID);
    let report = world.run(&line).await.exits(3).prints("not checked").stdout;
    assert_eq!(report.matches("Who must act").count(), 1, "{report}");
}

#[tokio::test]
async fn list_joins_its_pages_in_order_of_name() {
    let world = World::new().await;
    world.cloud.configure(|settings| settings.max_page = 5);
    seed(&world, 12, "vm-{n}");
    let table = world.run("list").await.exits(0).stdout;
    let names: Vec<_> = table.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!((&names[..5], names.len()), (&["NAME", "vm-0", "vm-1", "vm-10", "vm-11"][..], 13));
}

#[tokio::test]
async fn list_shows_the_market_and_warns_of_a_name_that_two_live_vms_have() {
    let world = World::new().await;
    world.run("create cheap -f examples/choices.yaml").await.exits(0);
    let twins = seed(&world, 2, "twin");
    let reused = seed(&world, 2, "reused");
    world.cloud.change_vm(&reused[0], VmChange::Terminate);
    let group = Seed { count: 2, name: "group".into(), cluster: "demo".into(), ..Seed::default() };
    world.cloud.seed(group);

    let ran = world.run("list --all").await.exits(0).says("2 live VMs have the name twin");
    let markets: Vec<_> = ran.stdout.lines().map(|row| row.split_whitespace().nth(4)).collect();
    assert_eq!(markets[..3], [Some("MARKET"), Some("spot"), Some("on-demand")]);
    assert_eq!(ran.says(&twins[0]).says(&twins[1]).stderr.lines().count(), 1);
}

#[tokio::test]
async fn a_tag_cannot_drive_the_terminal() {
    let world = World::new().await;
    let name = "a\u{9b}2J\u{202e}\u{7f}\nb";
    let id = seed(&world, 1, name).remove(0);
    for line in
        ["list", "list -o json", "list -o yaml", &format!("get {id}"), &format!("delete {id}")]
    {
        let ran = run(world.command(line).env("CLICOLOR_FORCE", "1"), "").await.exits(0);
        assert!(!ran.stdout.contains(['\u{9b}', '\u{202e}', '\u{7f}']), "{ran:?}");
        if line.ends_with("json") {
            assert_eq!(ran.json()["vms"][0]["name"], name);
        } else if !line.ends_with("yaml") {
            ran.prints(r"a\u{9b}2J\u{202e}\u{7f}\nb");
        }
    }
}

#[tokio::test]
async fn colour_is_for_terminals() {
    let world = World::new().await;
    seed(&world, 1, "a");
    assert!(!world.run("list").await.prints("running").stdout.contains('\x1b'));
    let mut forced = world.command("list");
    run(forced.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR"), "")
        .await
        .prints("\x1b[32mrunning");
}

#[tokio::test]
async fn lost_answers_are_repeated_into_one_vm() {
    let world = World::hiding_new_vms().await;
    world.cloud.inject(Fault::disconnect("RunInstances").after_acting().times(5));
    world.run(&format!("create a -f {SPEC}")).await.exits(0).says("trying again");
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test]
async fn an_unknown_outcome_outlives_a_later_refusal() {
    let world = World::hiding_new_vms().await;
    world.cloud.inject(Fault::disconnect("RunInstances").after_acting().forever());
    let mut child = world.command(&format!("create a -f {SPEC} -o json")).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(said.next_line().await.unwrap().unwrap().contains("trying again"));
    world.cloud.deny(ready::KEY_ID, "*");
    world.cloud.clear_faults();
    assert!(said.next_line().await.unwrap().unwrap().contains("a VM may have been launched"));
    assert_eq!(finish(child).await.exits(3).json()["error"]["outcomeUnknown"], true);
}

#[tokio::test]
async fn a_vm_that_dies_is_reported_and_not_replaced() {
    let world = World::new().await;
    world.cloud.inject(Fault::kill("Server.InternalError", "Internal error on launch"));
    let ran = world.run(&format!("create a -f {SPEC} --wait")).await.exits(6);
    let [vm] = &world.cloud.vms()[..] else { panic!("not one VM") };
    ran.says(&vm.id);
}

#[tokio::test]
async fn a_wait_that_runs_out_names_the_vm() {
    let world = World::new().await;
    world.cloud.configure(|settings| settings.start_time = Duration::from_secs(600));
    let ran = world.run(&format!("create a -f {SPEC} --wait --timeout 4s")).await.exits(6);
    ran.says(&world.cloud.vms()[0].id);
}

#[tokio::test]
async fn an_interrupted_create_says_what_it_leaves() {
    for name in ["INT", "TERM"] {
        let world = World::new().await;
        world.cloud.configure(|settings| settings.start_time = Duration::from_secs(600));
        let child = world.command(&format!("create a -f {SPEC} --wait -o json")).spawn().unwrap();
        until(|| is_awaited(&world)).await;
        signal(&child, name);
        let id = world.cloud.vms().remove(0).id;
        finish(child).await.exits(130).says("interrupted").says(&id).prints(&id);
    }
}

/// Whether the driver has been asked for a VM by its id.
fn is_awaited(world: &World) -> bool {
    world.cloud.calls().iter().any(|call| call.parameters.contains_key("InstanceId.1"))
}

#[tokio::test]
async fn a_wait_for_another_specs_vm_does_not_replace_it() {
    let world = World::new().await;
    world.cloud.configure(|settings| settings.start_time = Duration::from_secs(600));
    world.run(&format!("create a -f {SPEC} --instance-type t3.micro")).await.exits(0);
    // The first look-up finds the VM, and its reply is held up while the VM ends.
    world.cloud.clear_calls();
    world.cloud.inject(Fault::delay("DescribeInstances", Duration::from_secs(1)).after_acting());
    let child = world.command(&format!("create a -f {SPEC} --wait --timeout 20s")).spawn().unwrap();
    until(|| world.cloud.count("DescribeInstances") > 0).await;
    world.cloud.change_vm(&world.cloud.vms()[0].id, VmChange::Terminate);
    finish(child).await.says("VmTerminated");
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test]
async fn a_wait_for_another_specs_vm_changes_nothing_on_it() {
    let world = World::new().await;
    world.cloud.configure(|settings| settings.start_time = Duration::from_secs(5));
    let spec = |more_of_interface: &str, more: &str| {
        let interface =
            format!("subnet: {}, ipv6_address_count: 1, {more_of_interface}", ready::SUBNET);
        format!(
            "{{image: {}, instance_type: m5.large, network_interfaces: [{{{interface}}}], {more}}}",
            ready::IMAGE
        )
    };
    run(&mut world.command("create a -f -"), &spec("", "")).await.exits(0).prints("pending");

    let other = spec("ipv6_prefix_count: 1", "source_dest_check: false");
    let waited = run(&mut world.command("create a -f - --wait"), &other).await.exits(0);
    waited.prints("running").says("not launched from this spec");
    let interface = world.cloud.vms().remove(0).interfaces.remove(0);
    assert_eq!((interface.ipv6_prefixes.len(), interface.source_dest_check), (0, true));
}

#[tokio::test]
async fn a_region_from_a_file_is_not_left_to_be_guessed() {
    let world = World::new().await;
    let spec =
        format!("image: {}, instance_type: m5.large, subnet: {}", ready::IMAGE, ready::SUBNET);
    let file = format!("{{scope: {{region: eu-west-1}}, spec: {{{spec}}}}}");
    let ran = run(&mut world.command("create a -f -"), &file).await;
    ran.exits(0).says("--cluster demo --region eu-west-1");
    world.run("delete a").await.prints("the driver's own region");
    world.run("list --region us-west-2").await.says("in us-west-2");
}

#[tokio::test]
async fn a_node_groups_vm_is_shown_as_foreign_and_deleted_only_with_the_flag() {
    let world = World::new().await;
    seed(&world, 1, "ours");
    let theirs = Seed { name: "theirs".into(), cluster: "demo".into(), ..Seed::default() };
    let id = world.cloud.seed(theirs).remove(0);

    let table = world.run("list").await.exits(0).stdout;
    let origins: Vec<_> = table.lines().filter_map(|line| line.split(' ').next_back()).collect();
    assert_eq!(origins, ["ORIGIN", "vmdriver", "foreign"]);
    world.run("get theirs").await.exits(0).prints("foreign");
    world.run(&format!("create theirs -f {SPEC}")).await.exits(5).says("VmNotOwned");
    for vm in ["theirs", &id] {
        world.run(&format!("delete {vm}")).await.exits(5).says("--allow-foreign");
    }
    assert_eq!(world.cloud.count("TerminateInstances"), 0);

    world.run("delete theirs --allow-foreign --wait").await.exits(0).prints("is terminated");
    world.run(&format!("delete {id}")).await.exits(0).prints("Nothing to delete");
}

#[tokio::test]
async fn a_waiting_delete_spares_the_next_vm_of_that_name() {
    let world = World::new().await;
    world.cloud.configure(|settings| settings.end_time = Duration::from_secs(1));
    seed(&world, 1, "a");
    world
        .cloud
        .inject(Fault::delay("TerminateInstances", Duration::from_millis(500)).after_acting());
    let child = world.command("delete a --wait").spawn().unwrap();
    until(|| !world.cloud.vms()[0].state.is_live()).await;
    seed(&world, 1, "a");
    finish(child).await.exits(0);
    let states: Vec<_> = world.cloud.vms().iter().map(|vm| vm.state).collect();
    assert_eq!(states, [State::Terminated, State::Running]);
}

#[tokio::test]
async fn watch_prints_changes_until_nobody_reads() {
    let world = World::new().await;
    let ids = seed(&world, 2, "vm-{n}");
    let mut child = world.command("watch").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut wait_for = async |id: &str, state: &str| loop {
        let line = soon(lines.next_line()).await.unwrap().unwrap();
        if line.contains(id) && line.contains(state) {
            break;
        }
    };
    wait_for(&ids[0], "running").await;
    world.cloud.change_vm(&ids[0], VmChange::Terminate);
    wait_for(&ids[0], "terminated").await;
    world.cloud.change_vm(&ids[0], VmChange::Forget);
    wait_for("vm-0", "gone").await;
    drop(lines);
    world.cloud.change_vm(&ids[1], VmChange::Terminate);
    assert_eq!(finish(child).await.exits(0).stderr, "");
}
