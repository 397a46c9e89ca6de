//! One round of a drain: read the Node afresh, evict what is due, and ask the gate.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use vmdriver::v1;

use super::evict;
use crate::{
    pools::{
        api::{DrainLimits, Machine, MachinePool},
        gate::{self, Case, Cause, Drain, Force, Health, NodeState, Wait},
        health,
        nodes::{Node, NodeList, NodeReader, VmIdentity},
    },
    runtime::{api_server::brief, cache::Cache, clock::between},
    vm::{details::VmDetails, lifecycle::Services},
};

/// The timers of an orphan that has had no round for this long are dropped.
const FORGET_ORPHAN_AFTER: Duration = Duration::from_mins(30);

pub struct Drainer {
    pub(super) services: Arc<Services>,
    pub(super) nodes: Arc<NodeReader>,
    machines: Cache<Machine>,
    /// By provider id, with the time of the latest round. A Machine keeps its timers in its status.
    orphans: Mutex<HashMap<String, (Timers, Instant)>>,
}

/// A VM that is to be ended.
pub(super) struct Request<'a> {
    pub vm: VmIdentity,
    pub power: Power,
    pub cause: Cause,
    pub is_forced: bool,
    pub limits: DrainLimits,
    pub machine: Option<&'a Machine>,
    pub pool: Option<&'a MachinePool>,
}

/// The VM's state in EC2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Power {
    On,
    /// It was stopped when it was last seen, and someone may have started it since.
    LastSeenStopped,
    Stopped,
    Terminated,
}

/// Since when the drain has waited for each thing that it still waits for.
#[derive(Clone, Copy, Default)]
pub(super) struct Timers {
    pub pods: Option<Timestamp>,
    pub volumes: Option<Timestamp>,
    /// Since when the Node has been down while there was no outage.
    pub node_down: Option<Timestamp>,
}

/// What keeps a Node from being empty.
pub(super) struct Obstacle {
    pub wait: Wait,
    pub timed_out: bool,
}

pub(super) struct Round {
    pub verdict: Result<(), Wait>,
    /// Whether there was a Node to drain, and the gate let its drain go on.
    pub has_drained: bool,
    pub pods: Option<Obstacle>,
    pub volumes: Option<Obstacle>,
    pub timers: Timers,
}

impl Drainer {
    pub fn new(services: Arc<Services>, nodes: Arc<NodeReader>, machines: Cache<Machine>) -> Self {
        Self { services, nodes, machines, orphans: Mutex::default() }
    }

    /// Takes the drain of a VM with no Machine one round on. `Ok` means that the VM may end now.
    pub async fn drain_orphan(&self, vm: &v1::Vm) -> Result<(), Wait> {
        let mut details = VmDetails::default();
        details.update(vm);
        let is_stopped = matches!(vm.state(), v1::VmState::Stopping | v1::VmState::Stopped);
        let launched = vm.launch_time.and_then(|time| Timestamp::from_second(time.seconds).ok());
        let request = Request {
            vm: VmIdentity::new(&vm.provider_id, &details, launched, true),
            power: if is_stopped { Power::LastSeenStopped } else { Power::On },
            cause: Cause::Orphan,
            is_forced: false,
            limits: DrainLimits::default(),
            machine: None,
            pool: None,
        };
        let earlier = self.orphans.lock().get(&vm.provider_id).map(|(timers, _)| *timers);
        let round = self.round(&request, earlier.unwrap_or_default()).await;

        let mut orphans = self.orphans.lock();
        orphans.retain(|_, (_, at)| at.elapsed() < FORGET_ORPHAN_AFTER);
        orphans.insert(vm.provider_id.clone(), (round.timers, Instant::now()));
        round.verdict
    }

    pub(super) async fn round(&self, request: &Request<'_>, timers: Timers) -> Round {
        let without_drain = |node: NodeState<'_>| {
            Round::without_drain(request.decide(node, Drain::Done, Health::default()), timers)
        };
        if request.power == Power::Terminated {
            return without_drain(NodeState::VmTerminated);
        }
        let round = self.read_and_drain(request, timers).await;
        round.unwrap_or_else(|error| without_drain(NodeState::Unreadable(&brief(&error))))
    }

    /// Listing all Nodes is costly, so it is done only before ending a VM that has no Ready Node. The
    /// cache may then lack the Node, or hide an outage.
    async fn read_and_drain(&self, request: &Request<'_>, timers: Timers) -> kube::Result<Round> {
        let nodes = self.nodes.reread(&request.vm).await?;
        if request.state(&nodes) == NodeState::Ready {
            return Ok(self.drain(request, &nodes, Health::default(), timers).await);
        }
        if !nodes.is_empty() {
            let health = self.health(request, &self.nodes.all_cached());
            let round = self.drain(request, &nodes, health, timers).await;
            if round.verdict.is_err() {
                return Ok(round);
            }
        }
        let all = self.nodes.all_fresh().await?;
        Ok(self.drain(request, &all.of(&request.vm), self.health(request, &all), timers).await)
    }

    fn health(&self, request: &Request<'_>, nodes: &NodeList) -> Health {
        health::assess(nodes, &self.machines.all(), request.pool, request.machine)
    }

    async fn drain(
        &self,
        request: &Request<'_>,
        nodes: &[Arc<Node>],
        health: Health,
        mut timers: Timers,
    ) -> Round {
        let server = &self.services.server;
        let (now, limits) = (server.clock.now(), request.limits);
        let mut state = request.state(nodes);
        match nodes.first() {
            Some(node) if state == NodeState::Down && health.outage().is_none() => {
                let since = *timers.node_down.get_or_insert(now);
                // The Node may have been Ready between two rounds.
                let since = node.changed_at(now).map_or(since, |changed| changed.max(since));
                if between(since, now) >= limits.node_down {
                    state = NodeState::Dead;
                }
            }
            _ => timers.node_down = None,
        }
        // If the VM must stay even once its Node is empty, there is no need to evict anything.
        let verdict = request.decide(state, Drain::Done, health);
        if verdict.is_err() || nodes.is_empty() || state == NodeState::VmStopped {
            return Round::without_drain(verdict, timers);
        }

        let mut volumes = None;
        let pods = match evict::empty(server, nodes).await {
            Ok(last_pods) => {
                let attached = evict::attached_volume(nodes);
                volumes = Obstacle::timed(attached, &mut timers.volumes, limits.volumes, now);
                match &volumes {
                    Some(Obstacle { timed_out: false, .. }) => None,
                    _ => evict::evict_last(server, last_pods, timers.pods).await.err(),
                }
            }
            Err(wait) => Some(wait),
        };
        let pods = Obstacle::timed(pods, &mut timers.pods, limits.pods, now);

        let obstacle = pods.as_ref().or(volumes.as_ref());
        let drain = obstacle.map_or(Drain::Done, |obstacle| Drain::Waiting(&obstacle.wait));
        let mut case = request.case(state, drain, health);
        if case.force == Force::No && obstacle.is_some_and(|obstacle| obstacle.timed_out) {
            case.force = Force::DrainTimedOut;
        }
        Round { verdict: gate::decide(&case), has_drained: true, pods, volumes, timers }
    }
}

impl Request<'_> {
    /// `nodes` are the VM's, a Ready one first.
    fn state(&self, nodes: &[Arc<Node>]) -> NodeState<'static> {
        let is_ready = nodes.first().is_some_and(|node| node.is_ready());
        match self.power {
            Power::Terminated => NodeState::VmTerminated,
            Power::On | Power::LastSeenStopped if is_ready => NodeState::Ready,
            Power::Stopped | Power::LastSeenStopped => NodeState::VmStopped,
            Power::On => NodeState::Down,
        }
    }

    fn case<'a>(&self, node: NodeState<'a>, drain: Drain<'a>, health: Health) -> Case<'a> {
        let force = if self.is_forced { Force::Annotated } else { Force::No };
        Case { cause: self.cause, force, node, drain, health }
    }

    fn decide(&self, node: NodeState<'_>, drain: Drain<'_>, health: Health) -> Result<(), Wait> {
        gate::decide(&self.case(node, drain, health))
    }
}

impl Round {
    /// The time that the gate holds a drain back does not count against the drain's limits.
    fn without_drain(verdict: Result<(), Wait>, timers: Timers) -> Self {
        let timers = Timers { pods: None, volumes: None, ..timers };
        Self { verdict, has_drained: false, pods: None, volumes: None, timers }
    }
}

impl Obstacle {
    /// Starts the timer if there is something to wait for, and otherwise clears it.
    fn timed(
        wait: Option<Wait>,
        timer: &mut Option<Timestamp>,
        limit: Option<Duration>,
        now: Timestamp,
    ) -> Option<Self> {
        let Some(wait) = wait else {
            *timer = None;
            return None;
        };
        let waited = between(*timer.get_or_insert(now), now);
        Some(Self { wait, timed_out: limit.is_some_and(|limit| waited >= limit) })
    }
}
