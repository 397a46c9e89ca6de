//! Runs testdata/status, whose README gives the format.

use std::{env, fs, path::Path, sync::LazyLock, time::Duration};

use jiff::{SignedDuration, Timestamp};
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use vmdriver::{
    Error,
    status::{
        MachineStatus, Member, Moment, NodeReport, Observation, Pool, PoolControls, PoolStatus,
        Rules, Step,
    },
    v1,
};

#[test]
fn machine() {
    run("machine.json", |status: &mut MachineStatus, previous, step| {
        let uncounted = previous.get("uncounted").map_or(0, parse);
        let next = observe(status, &step["observe"], Moment { uncounted, ..moment(step) });
        let events = next.events.iter().map(|event| {
            json!({
                "type": if event.warning { "Warning" } else { "Normal" },
                "reason": event.reason, "action": event.action, "note": event.note,
                "firstSeen": event.first_seen, "count": event.count,
            })
        });
        let starts = |call: &str| step["observe"].get(call).is_some();
        let calls = starts("createStarted") || starts("deleteStarted");
        let last_create = if calls { status.last_create_time() } else { None };
        let got = json!({
            "patch": patch(status, &next.status),
            "events": events.collect::<Vec<_>>(),
            "retryAfterMs": next.retry_after.map(|after| after.as_millis()),
            "uncounted": next.uncounted,
            "needsCreate": next.status.needs_create(),
            "needsReplacement": next.status.needs_replacement(),
            "unhealthySince": next.status.unhealthy_since(),
            "wasLost": next.status.was_lost(),
            "lastCreateTime": last_create.map(|time| time.to_string()),
        });
        *status = next.status;
        got
    });
}

#[test]
fn pool() {
    run("pool.json", |status: &mut PoolStatus, _, step| {
        let pool = &step["pool"];
        let listed = pool["members"].as_array().unwrap();
        let statuses: Vec<MachineStatus> = listed.iter().map(|m| parse(&m["status"])).collect();
        let members = listed.iter().zip(&statuses).map(|(member, status)| Member {
            name: member["name"].as_str().unwrap(),
            status,
            up_to_date: member["outdated"] != true,
            deleting: member["deleting"] == true,
        });
        let pool = Pool {
            desired: parse(&pool["desired"]),
            max_unavailable: parse(&pool["maxUnavailable"]),
            members: &members.collect::<Vec<_>>(),
        };
        let given = &step["controls"];
        let held = given["held"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let held: Vec<_> = held.collect();
        let mut controls = PoolControls::default();
        (controls.deleting, controls.paused) = (given["deleting"] == true, given["paused"] == true);
        (controls.max_unhealthy, controls.held) = (parse(&given["maxUnhealthy"]), &held);
        let apply = |previous: &PoolStatus| match given {
            Value::Null => Rules::default().pool(previous, pool, moment(step)),
            _ => Rules::default().controlled_pool(previous, pool, controls, moment(step)),
        };
        let next = apply(status);
        assert_eq!(apply(&next), next, "it must settle");
        let got = json!({
            "patch": patch(status, &next),
            "reason": given.is_object().then(|| next.reason()),
            "repairAllowedSince": next.repair_allowed_since(),
        });
        *status = next;
        got
    });
}

/// `take` gets the status, what the previous step gave, and the step.
fn run<S: DeserializeOwned>(file: &str, take: impl Fn(&mut S, &Value, &Value) -> Value) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/status").join(file);
    let mut cases: Vec<Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert!(!cases.is_empty());
    let update = env::var_os("UPDATE_VECTORS").is_some();
    for case in &mut cases {
        let name = case["name"].clone();
        let mut status = parse(case.get("given").unwrap_or(&json!({})));
        let mut got = Value::Null;
        for step in case["steps"].as_array_mut().unwrap() {
            got = take(&mut status, &got, step);
            let empty = [json!(null), json!(false), json!(0), json!([]), json!({})];
            got.as_object_mut().unwrap().retain(|_, value| !empty.contains(value));
            if update {
                step["want"] = got.clone();
            } else {
                assert_eq!(got, step["want"], "{name}, at {}", step["at"]);
            }
        }
    }
    if update {
        fs::write(path, render(&cases)).unwrap();
    }
}

fn observe(status: &MachineStatus, observation: &Value, moment: Moment) -> Step {
    let apply = |seen: Observation<'_>| Rules::default().machine(status, seen, moment);
    let (kind, value) = observation.as_object().unwrap().iter().next().unwrap();
    match kind.as_str() {
        "createStarted" => {
            apply(Observation::CreateStarted { spec: value["spec"].as_str().unwrap() })
        }
        "created" => apply(Observation::Created(&message("Vm", value))),
        "vm" => apply(Observation::Vm(&message("Vm", value))),
        "node" => apply(Observation::Node {
            name: value["name"].as_str(),
            ready: parse(&value["ready"]),
            startup_timeout: Duration::from_secs(parse(&value["startupTimeoutSeconds"])),
        }),
        "nodeReported" => {
            let text = |key: &str| value[key].as_str().unwrap_or_default();
            let mut node = NodeReport::default();
            (node.name, node.reason, node.message) =
                (text("name"), text("reason"), text("message"));
            node.ready = value["ready"] == true;
            node.lacks_provider_id = value["lacksProviderID"] == true;
            apply(Observation::NodeReported {
                node: (!node.name.is_empty()).then_some(node),
                startup_timeout: Duration::from_secs(parse(&value["startupTimeoutSeconds"])),
            })
        }
        "statusLost" => apply(Observation::StatusLost),
        "recalled" => apply(Observation::Recalled {
            provider_id: value["providerID"].as_str().unwrap(),
            provisioned_at: parse(&value["provisionedAt"]),
        }),
        "diagnosed" => {
            let finding = value.get("error").map(|it| message::<v1::Error>("Error", it).into());
            apply(Observation::Diagnosed { finding: finding.as_ref() })
        }
        "vmToDelete" => apply(Observation::VmToDelete(&message("Vm", value))),
        "deleteStarted" => apply(Observation::DeleteStarted),
        "deleted" => apply(Observation::Deleted { gone: parse(&value["gone"]) }),
        "failed" => apply(Observation::Failed {
            operation: parse(&value["operation"]),
            error: &Error::from(message::<v1::Error>("Error", &value["error"])),
        }),
        "notSent" => apply(Observation::NotSent {
            operation: parse(&value["operation"]),
            error: &Error::from(message::<v1::Error>("Error", &value["error"])),
        }),
        other => panic!("unknown observation {other}"),
    }
}

fn moment(step: &Value) -> Moment {
    let epoch: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
    Moment {
        jitter: step["jitter"].as_f64().unwrap_or(0.0),
        generation: step["generation"].as_i64().unwrap_or(0),
        ..Moment::at(epoch + SignedDuration::from_secs_f64(parse(&step["at"])))
    }
}

fn parse<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

fn message<T: prost::Message + Default>(name: &str, value: &Value) -> T {
    static CONTRACT: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(v1::FILE_DESCRIPTOR_SET).unwrap());
    let descriptor = CONTRACT.get_message_by_name(&format!("vmdriver.v1.{name}")).unwrap();
    DynamicMessage::deserialize(descriptor, value).unwrap().transcode_to().unwrap()
}

fn patch<T: Serialize>(old: &T, new: &T) -> Value {
    fn between(old: &Value, new: &Value) -> Value {
        let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else {
            return new.clone();
        };
        let changed = before.keys().chain(after.keys()).filter(|&key| old[key] != new[key]);
        Map::from_iter(changed.map(|key| (key.clone(), between(&old[key], &new[key])))).into()
    }
    between(&json!(old), &json!(new))
}

/// A line for what each step observes and a line for what it wants, so that diffs can be read.
fn render(cases: &[Value]) -> String {
    let step = |step: &Value| {
        let mut input = step.as_object().unwrap().clone();
        let want = input.remove("want").unwrap();
        let input = Value::from(input).to_string();
        format!("    {},\n     \"want\":{want}}}", input.strip_suffix('}').unwrap())
    };
    let case = |case: &Value| {
        let given = case.get("given").map(|given| format!("\n   \"given\":{given},"));
        let steps: Vec<_> = case["steps"].as_array().unwrap().iter().map(step).collect();
        let (name, given, steps) = (&case["name"], given.unwrap_or_default(), steps.join(",\n"));
        format!("  {{\"name\":{name},{given}\n   \"steps\":[\n{steps}]}}")
    };
    format!("[\n{}\n]\n", cases.iter().map(case).collect::<Vec<_>>().join(",\n\n"))
}
