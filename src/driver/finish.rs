//! The steps that follow a launch, for what `RunInstances` cannot ask for.
//!
//! What is left to do shows on the VM, so any later create can do it, on any driver. Each step can be
//! repeated, also by two drivers at once and while EC2's look-ups still show it undone.

mod prefixes;

use super::{Driver, once::launch::Create};
use crate::{Error, ec2::Instance, v1::VmSpec};

/// The IPv6 prefixes that one of a spec's interfaces asks for.
pub(super) struct WantedPrefixes {
    /// The interface's place in the spec.
    pub index: usize,
    pub count: usize,
    /// EC2 refuses a launch that asks for both addresses and prefixes on one interface. So where
    /// there is an address count, the prefixes have to follow the launch.
    pub follow_launch: bool,
    slot: (i64, i64),
}

/// The slot of each interface that the spec asks for, as in [`Interface`](crate::ec2::Interface).
pub(super) fn slots(spec: &VmSpec) -> Vec<(i64, i64)> {
    if spec.network_interfaces.is_empty() {
        return vec![(0, 0)];
    }
    let interfaces = (0..).zip(&spec.network_interfaces);
    interfaces
        .map(|(index, nic)| {
            (nic.network_card_index().into(), nic.device_index.unwrap_or(index).into())
        })
        .collect()
}

impl WantedPrefixes {
    pub fn of(spec: &VmSpec) -> impl Iterator<Item = Self> {
        spec.network_interfaces.iter().zip(slots(spec)).enumerate().filter_map(
            |(index, (nic, slot))| {
                Some(Self {
                    index,
                    count: nic.ipv6_prefix_count.filter(|count| *count > 0)? as usize,
                    follow_launch: nic.ipv6_address_count() > 0,
                    slot,
                })
            },
        )
    }

    pub fn field(&self) -> String {
        format!("spec.network_interfaces[{}].ipv6_prefix_count", self.index)
    }
}

impl Driver {
    /// `launched_from_spec` is false for a VM that the caller named by id, such as one that another
    /// program launched and did not finish.
    pub(super) async fn finish(
        &self,
        call: &Create<'_>,
        instance: &mut Instance,
        launched_from_spec: bool,
    ) -> Result<(), Error> {
        let finished = self.do_steps(call, instance, launched_from_spec).await;
        finished.map_err(|error| self.judge_denial(error, instance))
    }

    async fn do_steps(
        &self,
        call: &Create<'_>,
        instance: &mut Instance,
        launched_from_spec: bool,
    ) -> Result<(), Error> {
        if instance.interfaces.is_empty() {
            return Ok(());
        }
        if let Some(wanted) = call.spec.source_dest_check {
            let differing =
                instance.interfaces.iter_mut().filter(|it| it.source_dest_check == Some(!wanted));
            let own_slots = slots(call.spec);
            for interface in differing {
                // A network plugin attached this one later, and the IAM policy does not cover it.
                if launched_from_spec && !own_slots.contains(&interface.slot) {
                    continue;
                }
                call.scope.ec2.set_source_dest_check(&interface.id, wanted, call.deadline).await?;
                interface.source_dest_check = Some(wanted);
            }
        }
        // Prefixes that the launch itself asked for are there, whether or not its reply lists them.
        for wanted in
            WantedPrefixes::of(call.spec).filter(|it| it.follow_launch || !launched_from_spec)
        {
            if let Some(interface) =
                instance.interfaces.iter_mut().find(|it| it.slot == wanted.slot)
            {
                Box::pin(self.assign_prefixes(call, interface, &wanted)).await?;
            }
        }
        instance.sum_up_interfaces();
        Ok(())
    }
}
