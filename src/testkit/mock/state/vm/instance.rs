//! The record of one VM. Its state is computed from the time, so no background task updates it.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;

use super::{Tags, console, health::Health, options::Options};
use crate::testkit::mock::{
    Interface, Settings, State, StateReason, Vm, Volume, clock::after, protocol::Record,
};

const MAX_STALE_VERSIONS: usize = 100;

/// What the VMs of one launch have in common.
pub(crate) struct Launch {
    pub reservation_id: String,
    pub region: String,
    pub zone: String,
    pub time: Timestamp,
    pub token: String,
    /// The zone that the token holds in, or an empty string for the whole region.
    pub token_zone: String,
    pub image: String,
    pub architecture: String,
    pub root_device: String,
    pub instance_type: String,
    pub profile_arn: Option<String>,
    pub market: Option<String>,
    pub options: Options,
    pub user_data: Option<String>,
    pub parameters: Record,
    pub settings: Settings,
}

pub(crate) struct Instance {
    pub id: String,
    pub launch: Arc<Launch>,
    pub launch_index: usize,
    pub tags: Tags,
    pub volumes: Vec<Volume>,
    pub interfaces: Vec<Interface>,
    /// Earlier versions of `interfaces`, oldest first, each with the time until which reads show it.
    pub stale_interfaces: VecDeque<(Timestamp, Vec<Interface>)>,
    pub spot_request: Option<SpotRequest>,
    pub protected: bool,
    pub runs_from: Timestamp,
    pub hidden_until: Timestamp,
    pub flicker: f64,
    pub forgotten: bool,
    pub console: Option<console::Output>,
    pub health: Health,
    /// This and `termination` may lie in the future.
    pub stop: Option<Transition>,
    pub termination: Option<Transition>,
}

#[derive(Clone)]
pub(crate) struct SpotRequest {
    pub id: String,
    pub persistent: bool,
    pub max_price: Option<String>,
    pub tags: Tags,
    /// Why EC2 is taking the VM back, and when it said so.
    pub interruption: Option<(Interruption, Timestamp)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Interruption {
    NoCapacity,
    Price,
}

pub(crate) struct Transition {
    pub begins: Timestamp,
    pub ends: Timestamp,
    pub reason: StateReason,
}

impl Instance {
    pub fn transition(&self, begins: Timestamp, reason: StateReason) -> Transition {
        Transition { begins, ends: after(begins, self.launch.settings.end_time), reason }
    }

    /// Has the VM stop at this time, unless it stops earlier.
    pub fn stop_at(&mut self, begins: Timestamp, reason: StateReason) {
        if self.stop.as_ref().is_none_or(|stop| begins < stop.begins) {
            self.stop = Some(self.transition(begins, reason));
        }
    }

    pub fn state(&self, now: Timestamp) -> State {
        match (&self.termination, &self.stop) {
            (Some(termination), _) if termination.ends <= now => State::Terminated,
            (Some(termination), _) if termination.begins <= now => State::ShuttingDown,
            (_, Some(stop)) if stop.ends <= now => State::Stopped,
            (_, Some(stop)) if stop.begins <= now => State::Stopping,
            _ if self.runs_from <= now => State::Running,
            _ => State::Pending,
        }
    }

    pub fn state_reason(&self, now: Timestamp) -> Option<&StateReason> {
        let mut transitions = self.termination.iter().chain(&self.stop);
        transitions.find(|it| it.begins <= now).map(|it| &it.reason)
    }

    pub fn has_vanished(&self, now: Timestamp) -> bool {
        let lingered = |it: &Transition| after(it.ends, self.launch.settings.linger) <= now;
        self.forgotten || self.termination.as_ref().is_some_and(lingered)
    }

    /// Whether the VM is visible to one call. For a VM that flickers, that is random for each call.
    pub fn shows(&self, now: Timestamp, rng: &mut fastrand::Rng) -> bool {
        !self.has_vanished(now) && (self.hidden_until <= now || rng.f64() < self.flicker)
    }

    /// The VM's interfaces as a stale read shows them.
    pub fn lagging_interfaces(&self, now: Timestamp) -> &[Interface] {
        let stale = self.stale_interfaces.iter().find(|(until, _)| now < *until);
        stale.map_or(&self.interfaces, |(_, interfaces)| interfaces)
    }

    /// Replaces the interface that has the id of `changed`. Reads show that from `shown_from` on.
    pub fn change_interface(&mut self, changed: Interface, shown_from: Timestamp) {
        if self.stale_interfaces.len() == MAX_STALE_VERSIONS {
            self.stale_interfaces.pop_front();
        }
        self.stale_interfaces.push_back((shown_from, self.interfaces.clone()));
        if let Some(interface) = self.interfaces.iter_mut().find(|it| it.id == changed.id) {
            *interface = changed;
        }
    }

    /// Its own id, and those of all that is attached to it.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        let volumes = self.volumes.iter().map(|it| &it.id);
        let interfaces = self.interfaces.iter().map(|it| &it.id);
        let spot = self.spot_request.iter().map(|it| &it.id);
        [&self.id].into_iter().chain(volumes).chain(interfaces).chain(spot)
    }

    /// What the launch made that termination does not take away.
    pub fn leftovers(&self) -> impl Iterator<Item = &String> {
        let volumes =
            self.volumes.iter().filter(|it| !it.delete_on_termination && it.attach_time.is_none());
        let kept = |it: &&Interface| !it.delete_on_termination && !it.existing;
        let spot = self.spot_request.iter().filter(|it| it.persistent);
        (volumes.map(|it| &it.id))
            .chain(self.interfaces.iter().filter(kept).map(|it| &it.id))
            .chain(spot.map(|it| &it.id))
    }

    /// The tags of the instance, or of its volume, interface or spot request with this id.
    pub fn tags_of(&mut self, id: &str) -> &mut Tags {
        let volumes = self.volumes.iter_mut().map(|it| (&it.id, &mut it.tags));
        let interfaces = self.interfaces.iter_mut().map(|it| (&it.id, &mut it.tags));
        let spot = self.spot_request.iter_mut().map(|it| (&it.id, &mut it.tags));
        let part = volumes.chain(interfaces).chain(spot).find(|(own, _)| *own == id);
        part.map_or(&mut self.tags, |(_, tags)| tags)
    }

    pub fn view(&self, now: Timestamp) -> Vm {
        let state = self.state(now);
        let terminated = state == State::Terminated;
        Vm {
            id: self.id.clone(),
            region: self.launch.region.clone(),
            zone: self.launch.zone.clone(),
            state,
            hidden: now < self.hidden_until,
            vanished: self.has_vanished(now),
            token: self.launch.token.clone(),
            reservation: self.launch.reservation_id.clone(),
            launch_index: self.launch_index,
            tags: self.tags.clone(),
            launch_time: self.launch.time,
            end_time: self.termination.as_ref().map(|it| it.begins).filter(|&at| at <= now),
            state_reason: self.state_reason(now).cloned(),
            protected: self.protected,
            image: self.launch.image.clone(),
            instance_type: self.launch.instance_type.clone(),
            volumes: self.volumes.clone(),
            interfaces: self.interfaces.clone(),
            leftovers: if terminated { self.leftovers().cloned().collect() } else { Vec::new() },
            parameters: self.launch.parameters.to_map(),
        }
    }
}
