//! Random histories, checked against the rules as they are stated.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use vmdriver::{
    Error, Reason,
    status::{
        MachineStatus, Moment, NodeReport, Observation, Operation, OperationState, Retry, Rules,
        VmState,
    },
    v1,
};

const REASONS: [Reason; 5] = [
    Reason::AuthFailure,
    Reason::InstanceProfileNotFound,
    Reason::Throttled,
    Reason::DriverUnreachable,
    Reason::VmNotFound,
];

#[test]
fn any_history_gives_a_consistent_status() {
    let rules = Rules::default();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut status, mut now) = (MachineStatus::default(), Timestamp::UNIX_EPOCH);
        for _ in 0..40 {
            now += SignedDuration::from_secs(rng.i64(0..50));
            let error = Error::new(rng.choice(REASONS).unwrap(), "it failed");
            let vm = v1::Vm {
                provider_id: status.provider_id.clone().unwrap_or_else(|| "aws:///z/i-1".into()),
                state: rng.i32(0..8),
                failure: rng.bool().then(|| error.as_proto().clone()),
                ..v1::Vm::default()
            };
            let operation = rng.choice([Operation::Create, Operation::Get]).unwrap();
            let startup_timeout = Duration::from_secs(200);
            let mut node = NodeReport::default();
            (node.name, node.ready, node.lacks_provider_id) = ("n", rng.bool(), rng.u8(..4) == 0);
            let node = (rng.u8(..4) > 0).then_some(node);
            let seen = match rng.u8(0..48) {
                0 => Observation::DeleteStarted,
                1..8 => Observation::CreateStarted { spec: rng.choice(["a", "b", "c"]).unwrap() },
                8..11 => Observation::Created(&vm),
                11..16 => Observation::Vm(&vm),
                16..21 => Observation::Node { name: Some("n"), ready: rng.bool(), startup_timeout },
                21..27 => Observation::NodeReported { node, startup_timeout },
                27 => Observation::StatusLost,
                28 => Observation::Recalled { provider_id: &vm.provider_id, provisioned_at: now },
                _ => Observation::Failed { operation, error: &error },
            };
            let moment = Moment { jitter: rng.f64(), ..Moment::at(now) };
            let step = rules.machine(&status, seen, moment);
            let context = format!("seed {seed}: {seen:?}");

            let last = step.status.last_operation.as_ref();
            let failure = step.status.last_failure.as_ref();
            let failed = last.is_some_and(|last| last.state == OperationState::Failed);
            assert_eq!(failed, failure.is_some(), "{context}");
            if matches!(seen, Observation::CreateStarted { .. } | Observation::DeleteStarted) {
                assert_eq!(failure, status.last_failure.as_ref(), "{context}");
            }
            if step.events.iter().any(|event| event.warning) {
                let failure = failure.unwrap();
                let lasted = now.duration_since(failure.first_seen).as_secs();
                let is_stopped =
                    matches!(step.status.vm_state, Some(VmState::Stopping | VmState::Stopped));
                let urgent = failure.retry == Retry::Permanent
                    || step.status.needs_replacement()
                    || is_stopped;
                assert!(urgent || lasted >= 60, "{context}");
            }
            assert!(step.events.is_empty() || step.status != status, "{context}");
            assert!(step.retry_after <= Some(rules.permanent_retry), "{context}");

            let json = serde_json::to_string(&step.status).unwrap();
            assert!(!json.contains("null"), "{context}");
            status = serde_json::from_str(&json).unwrap();
            assert_eq!(status, step.status, "{context}");
        }
    }
}

#[test]
fn last_create_time_is_that_of_the_latest_create_that_may_have_launched() {
    let rules = Rules::default();
    let refused = Error::new(Reason::Throttled, "slow down");
    let unknown = Error::from(v1::Error { outcome_unknown: true, ..refused.as_proto().clone() });
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut status = MachineStatus::default();
        let mut may_have_launched = None;
        for second in 1..20 {
            let moment = Moment::at(Timestamp::from_second(second).unwrap());
            let spec = rng.choice(["a", "b", "c", "d"]).unwrap();
            status = rules.machine(&status, Observation::CreateStarted { spec }, moment).status;
            assert_eq!(status.start_time().map(|time| time.seconds), Some(second), "seed {seed}");

            // With no answer at all, the controller has crashed.
            let answer = rng.choice([None, Some(&refused), Some(&unknown)]).unwrap();
            if let Some(error) = answer {
                let failed = Observation::Failed { operation: Operation::Create, error };
                status = rules.machine(&status, failed, moment).status;
            }
            if answer.is_none_or(Error::outcome_unknown) {
                may_have_launched = Some(second);
            }
            let told = status.last_create_time().map(|time| time.seconds);
            assert_eq!(told, may_have_launched, "seed {seed}");
        }
    }
}
