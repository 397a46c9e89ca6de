//! A property test: a pool goes through a random series of faults, and four invariants must hold.
//!
//! 1. No VM is ended under a pod that a budget guards, unless its Node is dead.
//! 2. No VM is ended as unhealthy while most Nodes are, or before its Node's time is up.
//! 3. The pool never grows beyond twice its size in live VMs.
//! 4. Once the faults stop, the pool is whole again.
//!
//! `STORM_SEEDS=100..200 cargo test --test reconcile storms` runs other seeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    time::Duration,
};

use serde_json::json;
use tokio::time::Instant;
use vmdriver::testkit::mock::{self, State, VmChange, ready};

use crate::{
    api_server::{GUARDED, text},
    world::{World, condition, node},
};

/// The pool's limit for a Node to join, and for a Node to be unhealthy.
const TIMEOUT: Duration = Duration::from_mins(1);
/// A change this recent may have come between the controller's read and its write.
const RACE: Duration = Duration::from_secs(5);
const EVENTS_PER_STORM: usize = 24;
const LONGEST_FAULT: Duration = Duration::from_secs(400);
const TIME_TO_RECOVER: Duration = Duration::from_mins(30);

/// A fault that lasts for a while.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// Every Node is unreachable, and none joins.
    Outage,
    NodeUnreachable(String),
    NoNodeJoins,
    NodeWatchStalls,
    TerminationsDenied,
    /// The API server denies this method on this resource.
    ApiDenies(&'static str, &'static str),
    Ec2Down,
}

struct Storm {
    world: World,
    rng: fastrand::Rng,
    began: Instant,
    /// What has been done to the pool, for the message of a failure.
    log: Vec<String>,
    /// Each with the time when it ends.
    faults: BTreeMap<Fault, Instant>,
    size: usize,
    /// Twice the size, or more while machines from before a scale-down are left.
    vm_limit: usize,
    /// The one VM whose Node is down for good. Two would rightly stop a small pool's repairs.
    casualty: Option<String>,
    /// For each live VM that has joined: whether its Node is Ready, and since when.
    nodes: BTreeMap<String, (bool, Instant)>,
    most_down_since: Option<Instant>,
    /// The VMs whose end has been checked, or that the test itself has ended.
    ended: BTreeSet<String>,
    /// The notes of the pool's replacements that have been checked.
    replacements: BTreeSet<String>,
}

impl Storm {
    async fn run(seed: u64) {
        let mut storm = Self::new(seed).await;
        storm.guard_a_pod();
        for _ in 0..EVENTS_PER_STORM {
            storm.strike();
            for _ in 0..storm.rng.u64(10..70) {
                storm.pass_a_second().await;
            }
        }

        storm.note("the faults stop".to_owned());
        storm.faults.values_mut().for_each(|end| *end = Instant::now());
        storm.remove_pods(|_| true);
        storm.recover().await;

        // A rollout or a scale-down may have removed the broken VMs, so this one tests repair itself.
        storm.break_a_vm();
        storm.update_nodes();
        storm.recover().await;
    }

    async fn recover(&mut self) {
        let deadline = Instant::now() + TIME_TO_RECOVER;
        while !self.is_whole() {
            self.require(Instant::now() < deadline, "4: the pool is not whole again");
            self.pass_a_second().await;
        }
    }

    async fn new(seed: u64) -> Self {
        let (mut world, mut rng) = (World::new().await, fastrand::Rng::with_seed(seed));
        world.flags = vec!["--replace-after=5s"];
        world.start();
        let (size, timeout) = (rng.usize(1..=4), TIMEOUT.as_secs());
        world.add_pool(
            size as u32,
            json!({ "nodeStartupTimeoutSeconds": timeout, "nodeUnhealthyTimeoutSeconds": timeout }),
        );
        world.edit_pool(json!({ "maxSurge": rng.u8(1..=2), "maxUnavailable": rng.u8(0..=1) }));
        world.until_pool_is_ready(size).await;
        let mut storm = Self {
            world,
            rng,
            began: Instant::now(),
            log: vec![format!("seed {seed}, with a pool of {size}")],
            faults: BTreeMap::new(),
            size,
            vm_limit: 2 * size,
            casualty: None,
            nodes: BTreeMap::new(),
            most_down_since: None,
            ended: BTreeSet::new(),
            replacements: BTreeSet::new(),
        };
        storm.update_nodes();
        storm
    }

    /// Does one random thing to the pool.
    fn strike(&mut self) {
        self.vm_limit = self.vm_limit.min(self.world.names().len()).max(2 * self.size);
        match self.rng.u8(..20) {
            0..=1 => self.begin(Fault::Outage),
            2..=3 => self.begin(Fault::NoNodeJoins),
            4..=5 => self.begin(Fault::NodeWatchStalls),
            6 => self.begin(Fault::TerminationsDenied),
            // VMs pile up only if these three coincide, which chance alone rarely brings about.
            7 => {
                self.begin_for(Fault::TerminationsDenied, LONGEST_FAULT);
                self.begin_for(Fault::NoNodeJoins, LONGEST_FAULT);
                self.edit_template();
            }
            8 => {
                let denials = [("GET", "nodes"), ("PATCH", "nodes"), ("POST", "pods")];
                let (method, resource) = self.rng.choice(denials).unwrap();
                self.begin(Fault::ApiDenies(method, resource));
            }
            9 => self.begin(Fault::Ec2Down),
            10 => {
                if let Some(id) = self.pick_ready_node() {
                    self.begin(Fault::NodeUnreachable(id));
                }
            }
            11 => self.break_a_vm(),
            12..=13 => {
                self.size = self.rng.usize(1..=6);
                self.vm_limit = self.vm_limit.max(2 * self.size);
                self.world.edit_pool(json!({ "replicas": self.size }));
                self.note(format!("scaled to {}", self.size));
            }
            14..=15 => self.edit_template(),
            16..=17 => self.guard_a_pod(),
            _ => {
                let seconds = self.rng.choice([-660, 0, 660]).unwrap();
                self.world.jump_clock(seconds);
                self.world.start();
                self.note(format!("restarted, with the clock moved by {seconds}s"));
            }
        }
        self.update_nodes();
    }

    /// There are few versions, so some edits undo a rollout.
    fn edit_template(&mut self) {
        let version = 2 + self.rng.u8(..3);
        self.world.edit_template(json!({ "vm": { "metadataOptions": { "hopLimit": version } } }));
        self.note(format!("template {version}"));
    }

    fn begin(&mut self, fault: Fault) {
        let lasts = Duration::from_secs(self.rng.u64(20..LONGEST_FAULT.as_secs()));
        self.begin_for(fault, lasts);
    }

    fn begin_for(&mut self, fault: Fault, lasts: Duration) {
        self.note(format!("{fault:?} for {lasts:?}"));
        self.set(&fault, true);
        self.faults.insert(fault, Instant::now() + lasts);
    }

    fn set(&self, fault: &Fault, is_on: bool) {
        let World { api, cloud, .. } = &self.world;
        match (fault, is_on) {
            (Fault::NodeWatchStalls, _) => api.stall_watches("nodes", is_on),
            (Fault::ApiDenies(method, resource), _) => api.deny(method, resource, is_on),
            (Fault::TerminationsDenied, true) => cloud.deny(ready::KEY_ID, "TerminateInstances"),
            (Fault::TerminationsDenied, false) => cloud.allow(ready::KEY_ID, "TerminateInstances"),
            (Fault::Ec2Down, true) => {
                cloud.inject(mock::Fault::error("*", 503, "Unavailable", "Try again.").forever());
            }
            (Fault::Ec2Down, false) => cloud.clear_faults(),
            // `update_nodes` acts on these.
            (Fault::Outage | Fault::NodeUnreachable(_) | Fault::NoNodeJoins, _) => {}
        }
    }

    fn break_a_vm(&mut self) {
        let Some(id) = self.pick_ready_node() else { return };
        let name = self.world.cloud.vm(&id).unwrap().name().to_owned();
        let has_casualty = self.casualty.as_ref().is_some_and(|id| self.nodes.contains_key(id));
        if has_casualty || self.world.machine(&name)["status"]["reason"] != "NodeReady" {
            return;
        }
        let harm = self.rng.choice(["dies", "is deleted", "is stopped", "is terminated"]).unwrap();
        match harm {
            "is deleted" => self.world.delete("nodes", &id),
            "is stopped" => assert!(self.world.cloud.change_vm(&id, VmChange::Stop)),
            "is terminated" => {
                self.world.cloud.change_vm(&id, VmChange::Terminate);
                self.ended.insert(id.clone());
            }
            _ => {}
        }
        if harm != "dies" {
            self.remove_pods(|node| node == id);
        }
        self.note(format!("{id} {harm}"));
        self.casualty = Some(id);
    }

    fn guard_a_pod(&mut self) {
        let Some(id) = self.pick_ready_node() else { return };
        self.world.add_pod(&format!("db-{}", self.log.len()), &id, json!({ GUARDED: "" }));
        self.note(format!("a guarded pod on {id}"));
    }

    /// A Node that the scheduler could pick.
    fn pick_ready_node(&mut self) -> Option<String> {
        let mut nodes = self.world.api.list("nodes");
        nodes.retain(|node| {
            condition(node, "Ready")["status"] == "True" && node["spec"]["unschedulable"] != true
        });
        self.rng.choice(nodes).map(|node| text(&node["metadata"]["name"]).to_owned())
    }

    fn remove_pods(&self, is_on: impl Fn(&str) -> bool) {
        for pod in self.world.api.list("pods") {
            if is_on(text(&pod["spec"]["nodeName"])) {
                self.world.delete("pods", text(&pod["metadata"]["name"]));
            }
        }
    }

    async fn pass_a_second(&mut self) {
        self.world.pass(1).await;
        self.check();
        let over: Vec<_> = self.faults.extract_if(.., |_, end| *end <= Instant::now()).collect();
        over.iter().for_each(|(fault, _)| self.set(fault, false));
        self.update_nodes();
    }

    /// Brings the Nodes into line with the faults and their VMs, as kubelets and Kubernetes would.
    fn update_nodes(&mut self) {
        let is_outage = self.faults.contains_key(&Fault::Outage);
        let none_joins = is_outage || self.faults.contains_key(&Fault::NoNodeJoins);
        self.world.kubelet = if none_joins { |_| None } else { |vm| Some(node(vm)) };
        for vm in self.world.cloud.vms() {
            let node = self.world.api.get("nodes", &vm.id);
            let is_down = is_outage
                || self.faults.contains_key(&Fault::NodeUnreachable(vm.id.clone()))
                || self.casualty.as_ref() == Some(&vm.id);
            let is_ready = vm.state == State::Running && !is_down;
            let status = if is_ready { "True" } else { "Unknown" };
            if node.as_ref().is_some_and(|node| condition(node, "Ready")["status"] != status) {
                self.world.set_node_ready(&vm.id, status);
            }
            let was_ready = self.nodes.get(&vm.id).map(|&(was_ready, _)| was_ready);
            if !vm.state.is_live() {
                self.nodes.remove(&vm.id);
            } else if (node.is_some() || was_ready.is_some()) && was_ready != Some(is_ready) {
                self.nodes.insert(vm.id, (is_ready, Instant::now()));
            }
        }
        let down = self.nodes.values().filter(|(is_ready, _)| !is_ready).count();
        let most_are_down = down > 1 && 2 * down > self.nodes.len();
        self.most_down_since =
            most_are_down.then(|| self.most_down_since.unwrap_or(Instant::now()));
    }

    fn check(&mut self) {
        let vms = self.world.cloud.vms();
        let live = vms.iter().filter(|vm| vm.state.is_live()).count();
        self.require(live <= self.vm_limit, &format!("3: {live} VMs are live"));

        let notes = self.world.notes("pool", "ReplacingMachine");
        for vm in &vms {
            let prefix = format!("Replacing {} after ", vm.name());
            let note = notes.iter().find(|note| note.starts_with(&prefix));
            let cause = note.and_then(|note| note[prefix.len()..].split(':').next());
            let as_unhealthy = matches!(cause, Some("NodeNotReady" | "NodeNotFound" | "VmStopped"));
            if note.is_some_and(|note| self.replacements.insert(note.clone())) {
                self.check_replacement(vm, as_unhealthy, cause == Some("NodeStartupTimeout"));
            }
            if !vm.state.is_live() && self.ended.insert(vm.id.clone()) {
                self.check_end(vm, as_unhealthy);
                self.remove_pods(|node| node == vm.id);
            }
        }
    }

    fn check_replacement(&self, vm: &mock::Vm, as_unhealthy: bool, as_late: bool) {
        let too_soon = match self.nodes.get(&vm.id) {
            Some((true, since)) => (as_unhealthy || as_late) && since.elapsed() > RACE,
            Some((false, since)) => as_unhealthy && since.elapsed() + RACE < TIMEOUT,
            None => {
                let age = self.world.clock.now().duration_since(vm.launch_time);
                as_late && age.unsigned_abs() + RACE < TIMEOUT
            }
        };
        self.require(!too_soon, &format!("2: {} was replaced before its time was up", vm.id));
    }

    fn check_end(&self, vm: &mock::Vm, as_unhealthy: bool) {
        let down_for = match self.nodes.get(&vm.id) {
            Some((false, since)) => since.elapsed(),
            _ => Duration::ZERO,
        };
        let most_are_down = self.most_down_since.is_some_and(|since| since.elapsed() > RACE);
        let is_dead = down_for + RACE >= TIMEOUT && !most_are_down;
        let pods = self.world.api.list("pods");
        let is_guarded = pods.iter().any(|pod| pod["spec"]["nodeName"] == vm.id);
        self.require(
            !is_guarded || is_dead,
            &format!("1: {} was ended under a guarded pod", vm.id),
        );
        self.require(
            !(as_unhealthy && most_are_down && down_for > RACE),
            &format!("2: {} was ended as unhealthy while most Nodes were", vm.id),
        );
    }

    fn is_whole(&self) -> bool {
        let (pool, nodes) = (self.world.pool(), self.world.api.list("nodes"));
        let serves = |node: &serde_json::Value| {
            condition(node, "Ready")["status"] == "True"
                && node["spec"]["unschedulable"].is_null()
                && node["spec"]["taints"][0].is_null()
        };
        self.faults.is_empty()
            && pool["status"]["reason"] == "AllMachinesReady"
            && [self.world.names().len(), self.world.live_vms().len(), nodes.len()]
                == [self.size; 3]
            && nodes.iter().all(serves)
    }

    fn note(&mut self, what: String) {
        self.log.push(format!("{:>5}s {what}", self.began.elapsed().as_secs()));
    }

    fn require(&self, holds: bool, invariant: &str) {
        assert!(
            holds,
            "invariant {invariant}, at {}s:\n{}\n{}",
            self.began.elapsed().as_secs(),
            self.log.join("\n"),
            self.world.pool()["status"]
        );
    }
}

/// Runs every second seed, starting with the one at `offset`, so that two tests share the work.
async fn run_seeds(offset: usize) {
    let seeds = env::var("STORM_SEEDS").unwrap_or_else(|_| "0..8".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in (first.parse::<u64>().unwrap()..end.parse().unwrap()).skip(offset).step_by(2) {
        Storm::run(seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_keeps_its_invariants_through_one_half_of_the_storms() {
    run_seeds(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_keeps_its_invariants_through_the_other_half() {
    run_seeds(1).await;
}
