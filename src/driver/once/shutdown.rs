//! Keeps a driver that is asked to stop running until EC2 has shown its VMs, since the next driver
//! may not have its journal.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep_until};

use super::{ledger::Launched, memory::Unsettled, token::Token};
use crate::driver::Driver;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(10);

impl Driver {
    /// Resolves once no launch is under way, EC2 shows the VM of each that this process has sent, and
    /// those of batches have their `Name` tags. That can take a visibility window, so the caller sets a time limit.
    pub async fn drain(&self) {
        self.launches.close();
        self.launches.wait().await;
        let unsettled = self.ledger.own_unsettled();
        join_all(unsettled.iter().map(|(launched, launch)| until_shown(launched, launch))).await;
        self.naming.busy.close();
        self.naming.busy.wait().await;
    }
}

async fn until_shown(launched: &Launched, launch: &Unsettled) {
    let Some(ec2) = launched.ec2.upgrade() else { return };
    while Instant::now() < launch.until {
        let asked = Instant::now();
        match ec2.by_name(&launched.cluster_tag, &launched.name, asked + LOOK_UP_TIMEOUT).await {
            Ok(found) if found.iter().any(|vm| Token::of(vm) == Some(launch.token)) => return,
            // The credentials may have been withdrawn since the launch.
            Err(error) if !error.is_retryable() => return,
            _ => sleep_until(asked + LOOK_EVERY).await,
        }
    }
}
