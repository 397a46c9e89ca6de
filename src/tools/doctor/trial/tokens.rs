//! What EC2 does with a launch that is repeated, and with one that it refuses.

use super::{CLUSTER_TAG, ONE_VM_FOR_A_TOKEN, TOKEN_REMEMBERED, Trial};
use crate::{
    ec2::{Instance, LaunchAnswer},
    tools::doctor::call_deadline,
    v1::VmSpec,
};

const REFUSAL_LAUNCHES_NOTHING: &str = "a 4xx launches nothing";

impl Trial<'_> {
    fn refused_name(&self) -> String {
        format!("{}-refused", self.name)
    }

    pub(super) async fn launch_into_no_subnet(&self) -> Option<LaunchAnswer> {
        let (image, instance_type) = (self.spec.image.clone(), self.spec.instance_type.clone());
        let (subnet, tags) = ("subnet-00000000000000000".to_owned(), self.spec.tags.clone());
        let spec = VmSpec { image, instance_type, subnet, tags, ..VmSpec::default() };
        self.launcher.send(&self.refused_name(), &spec).await
    }

    pub(super) async fn repeat_the_launch(&self, vm: &Instance) -> Option<()> {
        match self.launcher.send(&self.name, &self.spec).await? {
            LaunchAnswer::Live(again) if again.id() != vm.id() => {
                self.broken(
                    ONE_VM_FOR_A_TOKEN,
                    format!("a repeat launched a second VM, {}", again.id()),
                );
            }
            LaunchAnswer::Live(_) => {
                self.report.passed(ONE_VM_FOR_A_TOKEN, "a repeat gave the same VM")
            }
            LaunchAnswer::Dead(_) => {
                self.report.passed(ONE_VM_FOR_A_TOKEN, "a repeat launched nothing")
            }
            LaunchAnswer::Mismatch => {
                self.broken(
                    ONE_VM_FOR_A_TOKEN,
                    "EC2 took an exact repeat for another request".into(),
                );
            }
            LaunchAnswer::Refused(error) | LaunchAnswer::Unknown(error) => {
                self.report.failed(ONE_VM_FOR_A_TOKEN, &error);
            }
        }
        Some(())
    }

    /// The trial's VM was launched later and is visible, so a VM from the refused launch would be too.
    pub(super) async fn look_for_refused_vm(&self, answer: &LaunchAnswer) -> Option<()> {
        let said = match answer {
            LaunchAnswer::Refused(error) => error.cloud().filter(|it| it.http_status / 100 == 4),
            _ => None,
        };
        let Some(said) = said else {
            self.report.unchecked(REFUSAL_LAUNCHES_NOTHING, "a launch into no subnet got no 4xx");
            return Some(());
        };
        let name = self.refused_name();
        let look_up = self.ec2.by_name(CLUSTER_TAG, &name, call_deadline());
        match self.step(REFUSAL_LAUNCHES_NOTHING, look_up).await?.first() {
            Some(vm) => {
                self.broken(REFUSAL_LAUNCHES_NOTHING, format!("{} launched {}", said.code, vm.id()))
            }
            None => self
                .report
                .passed(REFUSAL_LAUNCHES_NOTHING, &format!("no VM shows after {}", said.code)),
        }
        self.report.unchecked(
            "other refusals launch nothing",
            "throttling and a lack of capacity cannot be provoked",
        );
        Some(())
    }

    pub(super) async fn repeat_the_spent_token(&self) -> Option<()> {
        match self.launcher.send(&self.name, &self.spec).await? {
            LaunchAnswer::Live(vm) => {
                self.broken(
                    TOKEN_REMEMBERED,
                    format!("a repeat after the VM's end launched {}", vm.id()),
                );
            }
            LaunchAnswer::Dead(_) | LaunchAnswer::Mismatch => {
                self.report
                    .passed(TOKEN_REMEMBERED, "a repeat after the VM's end launched nothing");
            }
            LaunchAnswer::Refused(error) | LaunchAnswer::Unknown(error) => {
                self.report.failed(TOKEN_REMEMBERED, &error);
            }
        }
        Some(())
    }
}
