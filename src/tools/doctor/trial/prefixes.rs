//! What the driver relies on when it assigns IPv6 prefixes.

use tokio::time::Instant;

use super::{MUST_SHOW_WITHIN, Trial};
use crate::{
    ec2::{Instance, says_prefix_is_taken},
    tools::doctor::call_deadline,
};

const PREFIX_SHOWS: &str = "an IPv6 prefix shows in time";
const PREFIX_IS_EXCLUSIVE: &str = "an IPv6 prefix has one holder";

impl Trial<'_> {
    pub(super) async fn test_prefixes(&self, vm: &Instance, prefixes: &[String]) -> Option<()> {
        if prefixes.is_empty() {
            for assumption in [PREFIX_SHOWS, PREFIX_IS_EXCLUSIVE] {
                self.report.unchecked(assumption, "the spec asks for no prefix");
            }
            return Some(());
        }
        let has_all = |it: &Instance| prefixes.iter().all(|one| it.vm.ipv6_prefixes.contains(one));
        let shown = self.until(vm, Instant::now() + MUST_SHOW_WITHIN, has_all);
        let Some(Instance { interfaces, .. }) = self.step(PREFIX_SHOWS, shown).await? else {
            self.broken(
                PREFIX_SHOWS,
                format!("it did not within {} s", MUST_SHOW_WITHIN.as_secs()),
            );
            return Some(());
        };
        self.report.passed(PREFIX_SHOWS, "a look-up has all of the VM's prefixes");

        let prefix_and_neighbour = interfaces.iter().find_map(|holder| {
            let neighbour =
                interfaces.iter().find(|it| it.id != holder.id && it.subnet == holder.subnet)?;
            Some((*holder.ipv6_prefixes.first()?, neighbour))
        });
        let Some((prefix, neighbour)) = prefix_and_neighbour else {
            self.report.unchecked(PREFIX_IS_EXCLUSIVE, "this needs two interfaces in one subnet");
            return Some(());
        };
        let assign = Box::pin(self.ec2.assign_ipv6_prefix(&neighbour.id, prefix, call_deadline()));
        match self.stop.run_until_cancelled(assign).await? {
            Ok(()) => {
                self.broken(PREFIX_IS_EXCLUSIVE, format!("a second interface got {prefix} too"))
            }
            Err(error) => match error.cloud() {
                Some(said) if says_prefix_is_taken(&error) => self
                    .report
                    .passed(PREFIX_IS_EXCLUSIVE, &format!("a second interface got {}", said.code)),
                _ => self.report.failed(PREFIX_IS_EXCLUSIVE, &error),
            },
        }
        Some(())
    }
}
