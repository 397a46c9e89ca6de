//! What EC2's replies show of a new VM, and when.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{CLUSTER_TAG, MUST_SHOW_WITHIN, Trial, launcher::Marks, poll};
use crate::{ec2::Instance, tools::doctor::call_deadline};

/// A `Date` and a launch time are both in whole seconds, and the driver allows two more.
const DATE_TOLERANCE: Duration = Duration::from_secs(3);

const TAGGED_FROM_THE_START: &str = "tags are there from the start";
const SHOWS_IN_TIME: &str = "a new VM shows in time";
const DATE_IS_RIGHT: &str = "a reply's Date is right";

impl Trial<'_> {
    /// The driver compares launch times with the dates of replies, so both must come from one clock.
    pub(super) fn compare_dates(&self, vm: &Instance, sent: Instant) {
        let launch_time = vm.vm.launch_time.and_then(|time| SystemTime::try_from(time).ok());
        let (Some(launch_time), Some(_)) = (launch_time, self.driver.clock_skew()) else {
            return self
                .report
                .unchecked(DATE_IS_RIGHT, "the replies have no Date or no launch time");
        };
        let sent_at = self.driver.ec2_time_at(sent);
        let by_dates = launch_time.clamp(sent_at, sent_at + sent.elapsed());
        match launch_time.duration_since(by_dates).unwrap_or_else(|before| before.duration()) {
            gap if gap <= DATE_TOLERANCE => {
                self.report.passed(DATE_IS_RIGHT, "it agrees with the VM's launch time");
            }
            gap => self.broken(
                DATE_IS_RIGHT,
                format!("it is {} s off the VM's launch time", gap.as_secs()),
            ),
        }
    }

    pub(super) async fn watch_it_appear(&self, vm: &Instance, launched: Instant) -> Option<()> {
        let deadline = launched + MUST_SHOW_WITHIN;
        let too_late = |how: &str| {
            let seconds = MUST_SHOW_WITHIN.as_secs();
            self.broken(SHOWS_IN_TIME, format!("no look-up by {how} showed it within {seconds} s"));
        };
        let Some(first_sight) =
            self.step(SHOWS_IN_TIME, self.until(vm, deadline, |_| true)).await?
        else {
            too_late("id");
            return None;
        };
        let expected = Marks::of(&self.name, &self.spec).tags;
        match expected.iter().find(|(key, value)| first_sight.tag(key) != Some(value.as_str())) {
            Some((key, _)) => {
                self.broken(TAGGED_FROM_THE_START, format!("the VM showed without its tag {key:?}"))
            }
            None => self
                .report
                .passed(TAGGED_FROM_THE_START, "the first look-up that showed the VM had them all"),
        }

        let by_name = poll(deadline, async || {
            let named = self.ec2.by_name(CLUSTER_TAG, &self.name, call_deadline()).await?;
            Ok(named.into_iter().find(|it| it.id() == vm.id()))
        });
        if self.step(SHOWS_IN_TIME, by_name).await?.is_none() {
            too_late("name");
            return None;
        }
        let seconds = launched.elapsed().as_secs_f64();
        self.report.passed(SHOWS_IN_TIME, &format!("by id and by name within {seconds:.1} s"));
        Some(())
    }
}
