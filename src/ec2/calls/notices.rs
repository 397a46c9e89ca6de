//! What AWS has announced or noticed about VMs: status checks, scheduled events and spot
//! interruptions.
//!
//! Neither look-up can filter by a VM's tags, so both answer for the whole account, by instance id.
//! The driver finds out whose VMs those are, and fills in each notice's provider id.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use aws_sdk_ec2::{
    Client,
    primitives::DateTime,
    types::{EventCode, InstanceStatus, InstanceStatusEvent, SpotInstanceRequest, SummaryStatus},
};
use tokio::time::Instant;

use super::{Ec2, describe::MAX_PAGE, query::Query};
use crate::{
    Error, Reason,
    ec2::{action::Action, instance::unreadable, session::Due},
    v1::Notice,
};

/// By instance id.
pub(crate) type Notices = BTreeMap<String, Vec<Notice>>;

const STATUS: Action = Action::DescribeInstanceStatus;

/// An instance must match all the filters of a request, so each kind of problem needs its own
/// request. In return, healthy VMs appear in no reply, however many there are.
#[rustfmt::skip]
const UNHEALTHY: [(&str, &[&str]); 4] = [
    ("system-status.status", &["impaired"]),
    ("instance-status.status", &["impaired"]),
    ("attached-ebs-status.status", &["impaired"]),
    ("event.code", &["instance-reboot", "instance-retirement", "instance-stop", "system-maintenance", "system-reboot"]),
];

/// When EC2 wants its capacity back, the request says "terminated" at once, although the VM runs for
/// two more minutes. Watching for "marked" alone would miss the commonest interruption.
const INTERRUPTED: [&str; 10] = [
    "marked-for-termination",
    "marked-for-stop",
    "marked-for-stop-by-experiment",
    "instance-terminated-no-capacity",
    "instance-terminated-capacity-oversubscribed",
    "instance-terminated-by-price",
    "instance-terminated-by-experiment",
    "instance-terminated-launch-group-constraint",
    "instance-stopped-no-capacity",
    "instance-stopped-by-price",
];
const SPOT_WARNING: Duration = Duration::from_secs(120);

/// What the status checks and events say of one VM.
#[derive(Default)]
pub(crate) struct Health {
    pub notices: Vec<Notice>,
    /// Whether the checks of both the host and the guest have a result.
    pub is_checked: bool,
}

impl Ec2 {
    pub async fn health(&self, id: &str, deadline: Instant) -> Result<Health, Error> {
        let request = |client: &Client| {
            client.describe_instance_status().instance_ids(id).include_all_instances(true).send()
        };
        let statuses = match self.session.call(STATUS, deadline, request).await {
            Ok(reply) => reply.instance_statuses.ok_or_else(|| unreadable(STATUS, "no list"))?,
            // One of EC2's servers can show a new VM that another has not heard of.
            Err(error) if error.is(Reason::VmNotVisible) => Vec::new(),
            Err(error) => return Err(error),
        };
        let status = statuses.iter().find(|status| status.instance_id() == Some(id));
        Ok(status.map(Health::of).unwrap_or_default())
    }

    /// The failed checks and scheduled events of all the account's VMs.
    pub async fn unhealthy(&self, due: Due) -> Result<Notices, Error> {
        let mut found = Notices::new();
        for (name, values) in UNHEALTHY {
            let request = |client: &Client, token| {
                client
                    .describe_instance_status()
                    .set_filters(Query::default().and(name, values).filters())
                    .include_all_instances(true)
                    .max_results(MAX_PAGE as i32)
                    .set_next_token(token)
                    .send()
            };
            let keep = |status: InstanceStatus| {
                let notices = Some(Health::of(&status).notices).filter(|it| !it.is_empty());
                found.extend(status.instance_id.zip(notices));
                Ok(())
            };
            self.read_pages(due, request, keep).await?;
        }
        Ok(found)
    }

    /// The spot interruptions of one VM, or of all the account's. EC2 lists one for hours after its
    /// VM has gone.
    pub async fn interruptions(&self, id: Option<&str>, due: Due) -> Result<Notices, Error> {
        let query = Query::default().and("status-code", INTERRUPTED).and("instance-id", id);
        let request = |client: &Client, token| {
            let request = client.describe_spot_instance_requests().set_filters(query.filters());
            request.max_results(MAX_PAGE as i32).set_next_token(token).send()
        };
        let mut found = Notices::new();
        let keep = |spot: SpotInstanceRequest| {
            let notices = interruption(&spot).map(|notice| vec![notice]);
            found.extend(spot.instance_id.zip(notices));
            Ok(())
        };
        self.read_pages(due, request, keep).await?;
        Ok(found)
    }
}

impl Health {
    fn of(status: &InstanceStatus) -> Self {
        let host = status.system_status().and_then(|check| check.status());
        let guest = status.instance_status().and_then(|check| check.status());
        let volumes = status.attached_ebs_status().and_then(|check| check.status());
        #[rustfmt::skip]
        let checks = [
            (host, "the system status check fails: the VM's host or its network has a fault"),
            (guest, "the instance status check fails: the VM's operating system does not answer"),
            (volumes, "the EBS status check fails: a volume of the VM completes no I/O"),
        ];
        let failed = checks.iter().filter(|(result, _)| *result == Some(&SummaryStatus::Impaired));
        let failed = failed.map(|(_, message)| Notice {
            cause: Some(Error::new(Reason::StatusCheckFailed, *message).into()),
            ..Notice::default()
        });
        let has_result = |result: &Option<&SummaryStatus>| {
            matches!(result, Some(SummaryStatus::Ok | SummaryStatus::Impaired))
        };
        Self {
            notices: status.events().iter().filter_map(scheduled).chain(failed).collect(),
            is_checked: [host, guest].iter().all(has_result),
        }
    }
}

fn scheduled(event: &InstanceStatusEvent) -> Option<Notice> {
    // EC2 lists an event for up to a week after it is over, and says so in its description alone.
    let description = event.description().unwrap_or_default().trim_start().to_ascii_lowercase();
    if description.starts_with("[completed]") || description.starts_with("[cancel") {
        return None;
    }
    let (reason, what) = match event.code() {
        Some(EventCode::InstanceRetirement) => (Reason::RetirementScheduled, "the VM's retirement"),
        Some(EventCode::InstanceStop) => (Reason::RetirementScheduled, "a stop of the VM"),
        Some(EventCode::InstanceReboot) => (Reason::MaintenanceScheduled, "a reboot of the VM"),
        Some(EventCode::SystemReboot) => {
            (Reason::MaintenanceScheduled, "a reboot of the VM's host")
        }
        _ => (Reason::MaintenanceScheduled, "maintenance of the VM's host"),
    };
    Some(Notice {
        cause: Some(Error::new(reason, format!("AWS has scheduled {what}")).into()),
        not_before: time(event.not_before).map(Into::into),
        ends_vm: reason == Reason::RetirementScheduled,
        ..Notice::default()
    })
}

fn interruption(request: &SpotInstanceRequest) -> Option<Notice> {
    let status = request.status()?;
    let code = status.code().filter(|code| INTERRUPTED.contains(code))?;
    let message = format!("AWS is about to take the Spot VM back ({code})");
    let not_before = time(status.update_time).and_then(|at| at.checked_add(SPOT_WARNING));
    Some(Notice {
        cause: Some(Error::new(Reason::SpotInterruptionAnnounced, message).into()),
        not_before: not_before.map(Into::into),
        ends_vm: true,
        ..Notice::default()
    })
}

fn time(raw: Option<DateTime>) -> Option<SystemTime> {
    raw?.try_into().ok()
}
