//! One region's VMs and client tokens, indexed, and forgotten when their time is up.

pub(crate) mod prefixes;
pub(crate) mod throttle;
pub(crate) mod vm_change;
pub(crate) mod zone;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;

use super::vm::{
    Tags,
    instance::{Instance, Transition},
};
use crate::testkit::mock::{Interface, State, StateReason, Subnet, Volume, clock::after};
use prefixes::Prefixes;
use throttle::Buckets;

const MAX_REGIONS: usize = 64;
/// The account's quota of VMs that are not terminated.
pub(crate) const MAX_LIVE: usize = 100_000;
/// Beyond this many, terminated VMs and their tokens are forgotten early.
const MAX_DEAD: usize = 20_000;
const MAX_REFUSED_TOKENS: usize = 20_000;

/// A VM's place in launch order, which is also its place in a listing.
pub(crate) type Serial = u64;

/// The zone that a client token holds in, and the token.
pub(crate) type TokenKey = (String, String);

#[derive(Default)]
pub(crate) struct Regions(BTreeMap<String, Region>);

#[derive(Default)]
pub(crate) struct Region {
    pub name: String,
    pub buckets: Buckets,
    pub prefixes: Prefixes,
    vms: BTreeMap<Serial, Instance>,
    next_serial: Serial,
    next_address: u32,
    /// By the id of the instance, or of anything attached to it.
    by_id: BTreeMap<String, Serial>,
    by_name: BTreeSet<(String, Serial)>,
    tokens: BTreeMap<TokenKey, Binding>,
    refused_tokens: VecDeque<TokenKey>,
    addresses_in_use: BTreeMap<String, u32>,
    /// VMs on their way out, by when they are terminated.
    ending: BTreeSet<(Timestamp, Serial)>,
    /// Terminated VMs, by when nothing more is known of them.
    dead: BTreeSet<(Timestamp, Serial)>,
}

/// What a client token stands for. With no VMs, it was a launch that was refused.
pub(crate) struct Binding {
    pub fingerprint: [u8; 32],
    pub vms: Vec<Serial>,
    pub expires: Timestamp,
}

impl Regions {
    /// The region as it is now. A region exists from its first use.
    pub fn open(&mut self, name: &str, now: Timestamp) -> Option<&mut Region> {
        if !self.0.contains_key(name) && self.0.len() < MAX_REGIONS {
            self.0.insert(name.to_owned(), Region { name: name.to_owned(), ..Region::default() });
        }
        self.0.get_mut(name).map(|region| region.catch_up(now))
    }

    pub fn all(&mut self, now: Timestamp) -> impl Iterator<Item = &mut Region> {
        self.0.values_mut().map(move |region| region.catch_up(now))
    }
}

impl Region {
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.vms.values()
    }

    pub fn instances_from(&self, first: Serial) -> impl Iterator<Item = (Serial, &Instance)> {
        self.vms.range(first..).map(|(&serial, instance)| (serial, instance))
    }

    pub fn at(&self, serial: Serial) -> Option<&Instance> {
        self.vms.get(&serial)
    }

    /// The VM that has this id, or has or last had something with this id attached.
    pub fn serial_of(&self, id: &str) -> Option<Serial> {
        self.by_id.get(id).copied()
    }

    pub fn owner(&self, id: &str) -> Option<&Instance> {
        self.at(self.serial_of(id)?)
    }

    /// Tags are changed through [`retag`](Self::retag), which keeps the index.
    pub fn owner_mut(&mut self, id: &str) -> Option<&mut Instance> {
        self.vms.get_mut(self.by_id.get(id)?)
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.owner(id).filter(|instance| instance.id == id)
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = Serial> {
        let range = (name.to_owned(), 0)..=(name.to_owned(), Serial::MAX);
        self.by_name.range(range).map(|&(_, serial)| serial)
    }

    pub fn with_name_prefix(&self, prefix: &str) -> impl Iterator<Item = Serial> {
        let from = self.by_name.range((prefix.to_owned(), 0)..);
        from.take_while(move |(name, _)| name.starts_with(prefix)).map(|&(_, serial)| serial)
    }

    /// How many VMs are not terminated.
    pub fn quota_used(&self) -> usize {
        self.vms.len() - self.dead.len()
    }

    pub fn remaining_quota(&self) -> usize {
        MAX_LIVE.saturating_sub(self.quota_used())
    }

    pub fn free_addresses(&self, subnet: &Subnet) -> u32 {
        subnet.addresses.saturating_sub(*self.addresses_in_use.get(&subnet.id).unwrap_or(&0))
    }

    /// A number to make an interface's addresses from.
    pub fn next_address(&mut self) -> u32 {
        self.next_address = self.next_address.wrapping_add(1);
        self.next_address
    }

    /// Gives a VM one more interface, in the subnet and groups of its first.
    pub fn attach_interface(&mut self, id: &str, now: Timestamp) {
        let number = self.next_address();
        let Some(serial) = self.serial_of(id) else { return };
        let Some(vm) = self.vms.get_mut(&serial) else { return };
        let first = vm.interfaces.first().cloned().unwrap_or_default();
        let interface = Interface {
            id: format!("eni-{number:017x}"),
            device_index: vm.interfaces.iter().map(|it| it.device_index + 1).max().unwrap_or(0),
            attach_time: Some(now),
            subnet: first.subnet,
            vpc: first.vpc,
            security_groups: first.security_groups,
            interface_type: "interface".into(),
            source_dest_check: true,
            delete_on_termination: true,
            ..Default::default()
        };
        self.by_id.insert(interface.id.clone(), serial);
        *self.addresses_in_use.entry(interface.subnet.clone()).or_default() += 1;
        vm.interfaces.push(interface);
    }

    /// Gives a VM one more volume, which outlives it.
    pub fn attach_volume(&mut self, id: &str, tags: Tags, now: Timestamp) {
        let number = self.next_address();
        let Some(serial) = self.serial_of(id) else { return };
        let Some(vm) = self.vms.get_mut(&serial) else { return };
        let volume = Volume {
            id: format!("vol-{number:017x}"),
            attach_time: Some(now),
            device: format!("/dev/xvdb{}", vm.volumes.len()),
            size_gib: 1,
            volume_type: "gp3".into(),
            tags,
            ..Volume::default()
        };
        self.by_id.insert(volume.id.clone(), serial);
        vm.volumes.push(volume);
    }

    pub fn insert(&mut self, instance: Instance) -> Serial {
        let serial = self.next_serial;
        self.next_serial += 1;
        self.by_id.extend(instance.ids().map(|id| (id.clone(), serial)));
        self.by_name.extend(name_entry(&instance, serial));
        self.ending.extend(instance.termination.as_ref().map(|it| (it.ends, serial)));
        for interface in instance.interfaces.iter().filter(|it| !it.existing) {
            *self.addresses_in_use.entry(interface.subnet.clone()).or_default() += 1;
        }
        self.vms.insert(serial, instance);
        serial
    }

    pub fn binding(&self, key: &TokenKey, now: Timestamp) -> Option<&Binding> {
        self.tokens.get(key).filter(|binding| now < binding.expires)
    }

    pub fn bind(&mut self, key: TokenKey, binding: Binding) {
        if binding.vms.is_empty() {
            self.refused_tokens.push_back(key.clone());
        }
        self.tokens.insert(key, binding);
        if self.refused_tokens.len() > MAX_REFUSED_TOKENS
            && let Some(oldest) = self.refused_tokens.pop_front()
            && self.tokens.get(&oldest).is_some_and(|binding| binding.vms.is_empty())
        {
            self.tokens.remove(&oldest);
        }
    }

    /// Changes the tags of an instance, volume, interface or spot request.
    pub fn retag(&mut self, id: &str, change: impl FnOnce(&mut Tags)) {
        let Some(serial) = self.serial_of(id) else { return };
        let Some(instance) = self.vms.get_mut(&serial) else { return };
        if let Some(old) = name_entry(instance, serial) {
            self.by_name.remove(&old);
        }
        change(instance.tags_of(id));
        self.by_name.extend(name_entry(instance, serial));
    }

    /// Begins to terminate a VM, unless that has begun.
    pub fn terminate(&mut self, id: &str, reason: StateReason, now: Timestamp) {
        if let Some(instance) = self.instance(id).filter(|it| it.state(now).is_live()) {
            self.schedule_end(id, instance.transition(now, reason));
        }
    }

    pub fn stop(&mut self, id: &str, now: Timestamp) {
        if let Some(instance) = self.owner_mut(id) {
            instance.stop_at(now, StateReason::user());
        }
    }

    /// Sets when a VM ends, in place of any earlier plan.
    pub fn schedule_end(&mut self, id: &str, termination: Transition) {
        let Some(serial) = self.serial_of(id) else { return };
        let ends = termination.ends;
        if let Some(earlier) = self.owner_mut(id).and_then(|it| it.termination.replace(termination))
        {
            self.ending.remove(&(earlier.ends, serial));
        }
        self.ending.insert((ends, serial));
    }

    fn catch_up(&mut self, now: Timestamp) -> &mut Self {
        while let Some(&(ended, serial)) = self.ending.first().filter(|(at, _)| *at <= now) {
            self.ending.pop_first();
            self.mark_terminated(serial, ended);
        }
        while let Some(&(due, serial)) = self.dead.first()
            && (due <= now || self.dead.len() > MAX_DEAD)
        {
            self.dead.pop_first();
            self.erase(serial);
        }
        self
    }

    fn mark_terminated(&mut self, serial: Serial, ended: Timestamp) {
        let Some(instance) = self.vms.get(&serial) else { return };
        for interface in instance.interfaces.iter().filter(|it| !it.existing) {
            if let Some(in_use) = self.addresses_in_use.get_mut(&interface.subnet) {
                *in_use -= u32::from(interface.delete_on_termination);
            }
        }
        for interface in instance.interfaces.iter().filter(|it| it.delete_on_termination) {
            self.prefixes.release(&interface.subnet, &interface.ipv6_prefixes);
        }
        let settings = &instance.launch.settings;
        // A token is remembered from the end of the last of its VMs.
        let has_ended = |member: &Serial| {
            self.vms.get(member).is_none_or(|vm| vm.state(ended) == State::Terminated)
        };
        if let Some(binding) = self.tokens.get_mut(&token_key(instance))
            && binding.vms.iter().all(has_ended)
        {
            binding.expires = after(ended, settings.token_lifetime);
        }
        let due = match instance.leftovers().next() {
            Some(_) => Timestamp::MAX,
            None => after(ended, settings.linger.max(settings.token_lifetime)),
        };
        self.dead.insert((due, serial));
    }

    fn erase(&mut self, serial: Serial) {
        let Some(instance) = self.vms.remove(&serial) else { return };
        // An existing interface, or an expired token, may have gone to a newer VM.
        for id in instance.ids() {
            if self.by_id.get(id) == Some(&serial) {
                self.by_id.remove(id);
            }
        }
        let key = token_key(&instance);
        let was_last = |binding: &Binding| {
            binding.vms.contains(&serial) && !binding.vms.iter().any(|it| self.vms.contains_key(it))
        };
        if self.tokens.get(&key).is_some_and(was_last) {
            self.tokens.remove(&key);
        }
        if let Some(entry) = name_entry(&instance, serial) {
            self.by_name.remove(&entry);
        }
    }
}

fn name_entry(instance: &Instance, serial: Serial) -> Option<(String, Serial)> {
    instance.tags.get("Name").map(|name| (name.clone(), serial))
}

fn token_key(instance: &Instance) -> TokenKey {
    (instance.launch.token_zone.clone(), instance.launch.token.clone())
}
