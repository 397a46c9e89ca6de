//! RunInstances. It checks the launch's references, then its client token, then capacity.

mod count;
mod disks;
mod market;
mod network;
mod options;
mod placement;
mod plan;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Context, Reply, ids,
    render::{self, Moment},
};
use crate::testkit::mock::{
    Seed, Settings, State, StateReason, Volume,
    clock::after,
    protocol::{Params, Refusal, ensure},
    ready,
    state::{
        Account, Binding, Health, Instance, Region, Serial, SpotRequest, TokenKey, cluster_tag,
        options::{ZONE, ZONE_ID},
    },
};
use plan::{Plan, Site};

/// The parameters that a repeat of a launch may change.
const UNCOMPARED: &[&str] = &["ClientToken", "DryRun", ZONE, ZONE_ID];

pub(super) fn run_instances(cx: &mut Context) -> Reply {
    if cx.form.has("TagSpecification") {
        cx.authorize("ec2", "CreateTags")?;
    }
    if cx.form.has("IamInstanceProfile") {
        cx.authorize("iam", "PassRole")?;
    }
    let vms_before = cx.region.quota_used();
    let reply = launch(cx).inspect_err(|_| bind_refused_token(cx));
    if cx.settings.rate_limit_speed > 0.0 && !cx.settings.charges_max_count {
        let (account, launched) = (cx.account_number(), cx.region.quota_used() - vms_before);
        cx.region.buckets.refund_unlaunched(account, &cx.call.params, launched);
    }
    reply
}

fn launch(cx: &mut Context) -> Reply {
    let site = Site { account: cx.account, region: &cx.region.name, settings: cx.settings };
    let plan = Plan::new(&cx.call.params, &site, cx.now, cx.rng)?;
    cx.stop_if_dry_run()?;

    let fingerprint = cx.call.params.fingerprint(UNCOMPARED);
    let key = token_key(cx);
    if let Some(binding) = key.as_ref().and_then(|key| cx.region.binding(key, cx.now)) {
        ensure(binding.fingerprint == fingerprint, || {
            let message = "Arguments on this idempotent request are inconsistent with arguments \
                           used in previous request(s).";
            Refusal::client("IdempotentParameterMismatch", message)
        })?;
        if !binding.vms.is_empty() {
            let vms = binding.vms.clone();
            return replay(cx, vms);
        }
    }

    let mut vms = Vec::new();
    for launch_index in count::launch_indexes(cx, &plan)? {
        let mut instance = Instance { launch_index, ..build(&plan, cx.region, cx.rng) };
        let name = plan.tags.get("Name").map_or("", String::as_str);
        instance.console = cx.consoles.for_launch(name, instance.runs_from);
        let scripted = cx.faults.strike_vm(&cx.call.params, &cx.call.caller);
        if let Some(reason) = scripted.or_else(|| unusable_key(&instance.volumes, cx)) {
            instance.termination = Some(instance.transition(instance.runs_from, reason));
        }
        vms.push(cx.region.insert(instance));
    }
    let reply = describe(cx, &vms, Moment::Launch);
    if let Some(key) = key {
        cx.region.bind(key, Binding { fingerprint, vms, expires: Timestamp::MAX });
    }
    reply
}

/// Answers a repeat of a launch. It launches nothing, even if the launch was only partly filled.
fn replay(cx: &mut Context, mut vms: Vec<Serial>) -> Reply {
    let alive =
        |&at: &Serial| cx.region.at(at).is_some_and(|it| it.state(cx.now) != State::Terminated);
    if cx.settings.replay_survivors && vms.iter().any(alive) {
        vms.retain(alive);
    }
    ensure(cx.settings.replay_dead || vms.iter().all(alive), || {
        let message = "The client token you have provided is associated with a terminated \
                       instance. Please use a different client token";
        Refusal::client("IdempotentInstanceTerminated", message)
    })?;
    let shows = |&at: &Serial| cx.region.at(at).is_some_and(|it| it.hidden_until <= cx.now);
    if cx.settings.replay_omits_hidden && vms.iter().any(shows) {
        vms.retain(shows);
    }
    let moment = cx.read_moment();
    describe(cx, &vms, moment)
}

fn describe(cx: &Context, vms: &[Serial], moment: Moment) -> Reply {
    let instances: Vec<_> = vms.iter().filter_map(|&at| cx.region.at(at)).collect();
    cx.reply(|xml| render::reservation(xml, cx.account_number(), &instances, moment))
}

fn token_key(cx: &Context) -> Option<TokenKey> {
    let token = cx.form.get("ClientToken").filter(|token| (1..=64).contains(&token.len()))?;
    Some((placement::named_zone(&cx.form, cx.account, &cx.region.name), token.to_owned()))
}

/// Where the settings say so, a launch that was refused ties its token to its parameters.
pub(super) fn bind_refused_token(cx: &mut Context) {
    if cx.settings.failure_binds_token
        && cx.stop_if_dry_run().is_ok()
        && let Some(key) = token_key(cx).filter(|key| cx.region.binding(key, cx.now).is_none())
    {
        let fingerprint = cx.call.params.fingerprint(UNCOMPARED);
        let expires = after(cx.now, cx.settings.token_lifetime);
        cx.region.bind(key, Binding { fingerprint, vms: Vec::new(), expires });
    }
}

/// EC2 tries a volume's key only after it has accepted the launch.
fn unusable_key(volumes: &[Volume], cx: &Context) -> Option<StateReason> {
    let unusable = |volume: &Volume| match &volume.kms_key {
        Some(key) => !cx.account.resources.kms_keys.contains_key(key),
        // API model, ModifyEbsDefaultKmsKeyId: with that key disabled, VMs fail to launch.
        None => volume.encrypted && cx.settings.default_key_unusable,
    };
    volumes.iter().any(unusable).then(|| {
        let text = "The KMS key provided is in an incorrect state";
        StateReason::new("Client.InvalidKMSKey.InvalidState", text)
    })
}

fn build(plan: &Plan, region: &mut Region, rng: &mut fastrand::Rng) -> Instance {
    let (time, settings) = (plan.launch.time, &plan.launch.settings);
    let volume = |it: &Volume| Volume { id: ids::VOLUME.generate(rng), ..it.clone() };
    let volumes = plan.volumes.iter().map(volume).collect();
    let request =
        |it: &SpotRequest| SpotRequest { id: ids::SPOT_REQUEST.generate(rng), ..it.clone() };
    Instance {
        spot_request: plan.spot_request.as_ref().map(request),
        id: ids::INSTANCE.generate(rng),
        launch: Arc::clone(&plan.launch),
        launch_index: 0,
        tags: plan.tags.clone(),
        volumes,
        interfaces: plan.interfaces.iter().map(|it| it.build(region, rng)).collect(),
        stale_interfaces: VecDeque::new(),
        protected: plan.protected,
        runs_from: after(time, settings.start_time),
        hidden_until: after(time, hide_time(settings, rng)),
        flicker: settings.flicker,
        forgotten: false,
        console: None,
        health: Health::default(),
        stop: None,
        termination: None,
    }
}

fn hide_time(settings: &Settings, rng: &mut fastrand::Rng) -> Duration {
    if settings.hide_spread.is_zero() {
        return settings.hide_time;
    }
    settings.hide_time.saturating_add(settings.hide_spread / 1000 * rng.u32(..=1000))
}

/// Adds VMs that are running and visible at once, as if another program had launched them.
pub(crate) fn seed(
    seed: &Seed,
    region: &mut Region,
    account: &Account,
    settings: &Settings,
    now: Timestamp,
    rng: &mut fastrand::Rng,
) -> Vec<String> {
    // No real spec has this hash, so these VMs spend no token of a later launch.
    let spec_hash = "0".repeat(32);
    let token = seed.by_driver.then(|| ("ClientToken", format!("{spec_hash}-0")));
    let body = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(token)
        .extend_pairs([("MinCount", "1"), ("MaxCount", "1"), ("SubnetId", &seed.subnet)])
        .extend_pairs([("ImageId", ready::IMAGE), ("InstanceType", ready::INSTANCE_TYPE)])
        .finish();
    let params = Params::decode(b"", body.as_bytes());
    let launch_time = now.checked_sub(seed.age).unwrap_or_default().max(Timestamp::UNIX_EPOCH);
    let mut ids = Vec::new();
    for n in 0..seed.count.min(region.remaining_quota()) {
        let settings = Settings { enforce_imdsv2: false, ..*settings };
        let site = Site { account, region: &region.name, settings };
        let Ok(mut plan) = Plan::new(&params, &site, launch_time, rng) else { break };
        if !seed.name.is_empty() {
            plan.tags.insert("Name".into(), seed.name.replace("{n}", &n.to_string()));
        }
        if !seed.cluster.is_empty() {
            plan.tags.insert(cluster_tag(&seed.cluster), "owned".into());
        }
        if seed.by_driver {
            plan.tags.insert("vmdriver:spec".into(), spec_hash.clone());
            plan.tags.insert("vmdriver:launch".into(), "0".into());
        }
        plan.tags.extend(seed.tags.clone());
        let instance = Instance { runs_from: now, hidden_until: now, ..build(&plan, region, rng) };
        ids.push(instance.id.clone());
        region.insert(instance);
    }
    ids
}
