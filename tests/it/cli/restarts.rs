//! Commands to a driver that has restarted with its journal, while EC2 still hides a new VM.

use vmdriver::testkit::mock::{Fault, VmChange, ready};

use super::{Ran, SPEC, World, finish, until};

impl World {
    /// Runs the command on a restarted driver, and reveals the VM once the command has missed it twice.
    async fn restart_and_run(&mut self, line: &str) -> Ran {
        self.restart_driver().await;
        let looked = self.cloud.count("DescribeInstances");
        let mut child = self.command(line).spawn().unwrap();
        until(|| self.cloud.count("DescribeInstances") >= looked + 2).await;
        assert!(child.try_wait().unwrap().is_none(), "{line} did not wait");
        self.cloud.change_vm(&self.cloud.vms()[0].id, VmChange::Reveal);
        finish(child).await
    }
}

#[tokio::test]
async fn a_changed_retry_of_a_create_that_timed_out_finds_the_first_vm() {
    let other_subnet = format!("--subnet {}", ready::SUBNET_B);
    for change in ["--user-data LICENSE", &other_subnet] {
        let mut world = World::hiding_new_vms().await;
        world.cloud.inject(Fault::disconnect("RunInstances").after_acting().forever());
        world.run(&format!("create a -f {SPEC} --timeout 4s")).await.exits(6);
        world.cloud.clear_faults();

        let retry = world.restart_and_run(&format!("create a -f {SPEC} {change}")).await;
        let [vm] = &world.cloud.vms()[..] else { panic!("not one VM with {change}") };
        retry.exits(0).prints(&vm.id).says("not launched from this spec");
    }
}

#[tokio::test]
async fn a_delete_waits_for_the_vm_and_ends_it() {
    for line in ["delete a", "delete a --wait", "delete ID", "delete ID --wait"] {
        let mut world = World::hiding_new_vms().await;
        world.run(&format!("create a -f {SPEC}")).await.exits(0);
        let id = world.cloud.vms().remove(0).id;

        let state = if line.ends_with("--wait") { "terminated" } else { "terminating" };
        let deleted = world.restart_and_run(&line.replace("ID", &id)).await;
        deleted.exits(0).prints(&format!("a ({id}) is {state}"));
        assert!(!world.cloud.vms()[0].state.is_live(), "{line}");
    }
}
