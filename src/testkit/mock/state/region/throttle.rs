//! The token buckets of EC2 and SSM, at their published sizes.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::testkit::mock::{
    protocol::{Params, Refusal, Service},
    ready::ACCOUNT,
};

/// One region's buckets, by account, by action and then by what they count. They belong to the account, so all
/// of its keys and roles draw on the same ones.
#[derive(Default)]
pub(crate) struct Buckets(BTreeMap<(String, String, Meter), Bucket>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Meter {
    Calls,
    UnfilteredCalls,
    Instances,
}

struct Bucket {
    tokens: f64,
    filled: Timestamp,
}

struct Charge {
    meter: Meter,
    burst: f64,
    refill: f64,
    cost: f64,
}

fn max_count(params: &Params) -> f64 {
    params.form().parse::<u32>("MaxCount").ok().flatten().unwrap_or(1).into()
}

fn charges(params: &Params) -> Vec<Charge> {
    let form = params.form();
    let calls = |burst, refill| Charge { meter: Meter::Calls, burst, refill, cost: 1.0 };
    let instances = |refill, cost| Charge { meter: Meter::Instances, burst: 1000.0, refill, cost };
    match params.action() {
        "RunInstances" => vec![calls(5.0, 2.0), instances(2.0, max_count(params))],
        "TerminateInstances" | "StopInstances" => {
            vec![calls(100.0, 5.0), instances(20.0, form.list("InstanceId").len() as f64)]
        }
        "AssignIpv6Addresses" | "UnassignIpv6Addresses" | "ModifyNetworkInterfaceAttribute" => {
            vec![calls(100.0, 5.0)]
        }
        // Parameter Store's default is 40 calls a second.
        "GetParameter" => vec![calls(40.0, 40.0)],
        "CreateTags" | "DeleteTags" => vec![calls(100.0, 10.0)],
        "DescribeInstances" | "DescribeSecurityGroups"
            if !form.has("Filter") && form.get("MaxResults").is_none() =>
        {
            vec![Charge { meter: Meter::UnfilteredCalls, ..calls(50.0, 10.0) }]
        }
        action if action.starts_with("Describe") || action.starts_with("Get") => {
            vec![calls(100.0, 20.0)]
        }
        _ => vec![calls(50.0, 5.0)],
    }
}

impl Buckets {
    /// Takes the call's tokens, unless one of its buckets is short.
    pub fn admit(&mut self, account: &str, params: &Params, speed: f64, now: Timestamp) -> bool {
        let charges = charges(params);
        let enough =
            charges.iter().all(|it| *self.tokens(account, params, it, speed, now) >= it.cost);
        if enough {
            charges.iter().for_each(|it| *self.tokens(account, params, it, speed, now) -= it.cost);
        }
        enough
    }

    /// Gives back the tokens that an admitted launch took for VMs beyond the `launched` ones.
    pub fn refund_unlaunched(&mut self, account: &str, params: &Params, launched: usize) {
        let key = (account.to_owned(), params.action().to_owned(), Meter::Instances);
        if let Some(bucket) = self.0.get_mut(&key) {
            bucket.tokens += max_count(params) - launched as f64;
        }
    }

    fn tokens(
        &mut self,
        account: &str,
        params: &Params,
        charge: &Charge,
        speed: f64,
        now: Timestamp,
    ) -> &mut f64 {
        let full = Bucket { tokens: charge.burst, filled: now };
        let bucket = self
            .0
            .entry((account.to_owned(), params.action().to_owned(), charge.meter))
            .or_insert(full);
        let earned = now.duration_since(bucket.filled).as_secs_f64() * charge.refill * speed;
        *bucket = Bucket { tokens: charge.burst.min(bucket.tokens + earned), filled: now };
        &mut bucket.tokens
    }
}

pub(crate) fn refusal(service: Service, action: &str) -> Refusal {
    match service {
        Service::Sts => Refusal::client("Throttling", "Rate exceeded"),
        Service::Ssm => Refusal::client("ThrottlingException", "Rate exceeded"),
        Service::Ec2 => Refusal::new(
            503,
            "RequestLimitExceeded",
            format!(
                "Request limit exceeded. Account {ACCOUNT} has been throttled on ec2:{action} \
                 because it exceeded its request rate limit."
            ),
        ),
    }
}
