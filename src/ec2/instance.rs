//! An EC2 instance, as the contract's `Vm`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use aws_sdk_ec2::types::{self as sdk, InstanceStateName};
use ipnet::Ipv6Net;

use super::{
    action::Action,
    roster::{self, Membership, NAME_TAG},
};
use crate::{
    Error, Reason, classify,
    v1::{Address, Vm, VmState},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Instance {
    pub vm: Vm,
    /// Those that carry IP traffic, by network card and then by device index.
    pub interfaces: Vec<Interface>,
    pub client_token: String,
    pub spot_request: Option<String>,
    /// Why it stopped or ended, also where a user asked for that.
    pub state_reason: Option<Error>,
    /// Set if it was launched in a batch. `vm` then has its own `Name`, and lacks the roster's tags.
    pub membership: Option<Membership>,
}

/// One of an instance's network interfaces.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Interface {
    pub id: String,
    pub subnet: String,
    /// In order of id.
    pub security_groups: Vec<String>,
    /// The network card and the device index, by which a spec's interface is matched to it.
    pub slot: (i64, i64),
    /// `None` for an Elastic Fabric Adapter, whose check EC2 refuses to change.
    pub source_dest_check: Option<bool>,
    pub ipv6_prefixes: Vec<Ipv6Net>,
}

impl Interface {
    fn from_sdk(raw: &sdk::InstanceNetworkInterface) -> Option<Self> {
        let card = raw.attachment().and_then(|it| it.network_card_index).unwrap_or(0);
        let device = raw.attachment().and_then(|it| it.device_index).unwrap_or(0);
        let prefixes = raw.ipv6_prefixes().iter().filter_map(|it| it.ipv6_prefix()?.parse().ok());
        let is_efa = raw.interface_type() == Some("efa");
        let groups: BTreeSet<_> =
            raw.groups().iter().filter_map(|it| it.group_id.clone()).collect();
        Some(Self {
            security_groups: groups.into_iter().collect(),
            id: raw.network_interface_id.clone()?,
            subnet: raw.subnet_id.clone().unwrap_or_default(),
            slot: (card.into(), device.into()),
            source_dest_check: if is_efa { None } else { raw.source_dest_check },
            ipv6_prefixes: prefixes.collect(),
        })
    }
}

impl Instance {
    pub fn id(&self) -> &str {
        &self.vm.instance_id
    }

    pub fn is_live(&self) -> bool {
        self.vm.state().is_live()
    }

    /// Whether it runs, or is about to.
    pub fn is_up(&self) -> bool {
        matches!(self.vm.state(), VmState::Pending | VmState::Running)
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.vm.tags.get(key).map(String::as_str)
    }

    pub fn age(&self, now: SystemTime) -> Option<Duration> {
        let launched = SystemTime::try_from(self.vm.launch_time?).ok()?;
        Some(now.duration_since(launched).unwrap_or_default())
    }

    pub fn is_younger_than(&self, age: Duration, now: SystemTime) -> bool {
        self.age(now).is_some_and(|own| own < age)
    }

    /// Whether it was launched in the same second as `time`, or later. EC2 gives whole seconds.
    pub fn launched_since(&self, time: SystemTime) -> bool {
        let next_second = self.vm.launch_time.and_then(|at| {
            let seconds = Duration::from_secs(u64::try_from(at.seconds).ok()? + 1);
            SystemTime::UNIX_EPOCH.checked_add(seconds)
        });
        next_second.is_some_and(|next_second| next_second > time)
    }

    /// Updates the fields of `vm` that summarise its interfaces.
    pub fn sum_up_interfaces(&mut self) {
        let checks = self.interfaces.iter().filter_map(|it| it.source_dest_check);
        self.vm.source_dest_check = checks.reduce(|any, this| any || this);
        let prefixes = self.interfaces.iter().flat_map(|it| &it.ipv6_prefixes);
        self.vm.ipv6_prefixes = prefixes.map(Ipv6Net::to_string).collect();
    }

    /// Why it does not run, for a caller who wanted it to.
    pub fn why_not_running(&self) -> Error {
        let stopped = self.is_live();
        let known =
            self.state_reason.clone().filter(|why| !(stopped && why.is(Reason::VmTerminated)));
        let error = known.unwrap_or_else(|| {
            if stopped {
                Error::new(Reason::VmStopped, "the VM is stopped")
            } else {
                Error::new(Reason::VmTerminated, "the VM was terminated")
            }
        });
        error.with_metadata("provider_id", &self.vm.provider_id)
    }

    pub(super) fn from_sdk(action: Action, raw: sdk::Instance) -> Result<Self, Error> {
        let Some(id) = raw.instance_id.clone().filter(|id| !id.is_empty()) else {
            return Err(unreadable(action, "an instance with no id"));
        };
        let state = state(raw.state());
        let zone = raw.placement().and_then(|placement| placement.availability_zone());
        let zone = zone.unwrap_or_default().to_owned();
        // EC2 leaves an earlier stop's reason on a VM that runs again.
        let ended = !matches!(state, VmState::Pending | VmState::Running | VmState::Unspecified);
        let reason = if ended { raw.state_reason() } else { None };
        let reason =
            reason.and_then(|reason| Some((reason.code()?, reason.message().unwrap_or(""))));
        let reason = reason.filter(|(code, _)| !code.is_empty());
        let asked_for = reason.is_some_and(|(code, _)| code.starts_with("Client.UserInitiated"));
        let state_reason = reason.map(|(code, message)| classify::state_reason(code, message));

        let mut nics: Vec<_> = raw.network_interfaces().iter().collect();
        nics.retain(|nic| nic.interface_type() != Some("efa-only"));
        nics.sort_by_key(|nic| nic.attachment().map(|at| (at.network_card_index, at.device_index)));
        let interfaces: Vec<_> = nics.iter().copied().filter_map(Interface::from_sdk).collect();
        let volumes = raw.block_device_mappings().iter().filter_map(|mapping| mapping.ebs());

        let mut vm = Vm {
            provider_id: format!("aws:///{zone}/{id}"),
            instance_id: id,
            state: state.into(),
            zone,
            instance_type: raw.instance_type().map_or("", |kind| kind.as_str()).to_owned(),
            market: raw.instance_lifecycle().map_or("on-demand", |kind| kind.as_str()).to_owned(),
            addresses: addresses(&raw, &nics),
            volume_ids: volumes.filter_map(|ebs| ebs.volume_id.clone()).collect(),
            launch_time: raw
                .launch_time
                .and_then(|at| SystemTime::try_from(at).ok())
                .map(Into::into),
            failure: if asked_for { None } else { state_reason.clone().map(Into::into) },
            source_dest_check: raw.source_dest_check,
            subnet: raw.subnet_id.unwrap_or_default(),
            security_groups: interfaces
                .first()
                .map(|it| it.security_groups.clone())
                .unwrap_or_default(),
            node_name: raw.private_dns_name.unwrap_or_default(),
            image: raw.image_id.unwrap_or_default(),
            ..Vm::default()
        };
        let tags = raw.tags.into_iter().flatten();
        let mut tags =
            tags.filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default()))).collect();
        let client_token = raw.client_token.unwrap_or_default();
        let launch_index = raw.ami_launch_index.and_then(|index| usize::try_from(index).ok());
        let membership =
            launch_index.and_then(|index| roster::resolve(&mut tags, &client_token, index));
        vm.set_tags(tags);
        let mut instance = Self {
            vm,
            interfaces,
            client_token,
            spot_request: raw.spot_instance_request_id,
            state_reason,
            membership,
        };
        // The instance's own check is its first interface's, and counts only if none is listed.
        if !instance.interfaces.is_empty() {
            instance.sum_up_interfaces();
        }
        Ok(instance)
    }
}

impl Vm {
    pub(crate) fn set_tags(&mut self, tags: BTreeMap<String, String>) {
        self.name = tags.get(NAME_TAG).cloned().unwrap_or_default();
        self.tags = tags;
    }
}

/// A state that this release does not know is unspecified, and so counts as live.
pub(super) fn state(raw: Option<&sdk::InstanceState>) -> VmState {
    match raw.and_then(|state| state.name()) {
        Some(InstanceStateName::Pending) => VmState::Pending,
        Some(InstanceStateName::Running) => VmState::Running,
        Some(InstanceStateName::Stopping) => VmState::Stopping,
        Some(InstanceStateName::Stopped) => VmState::Stopped,
        Some(InstanceStateName::ShuttingDown) => VmState::Terminating,
        Some(InstanceStateName::Terminated) => VmState::Terminated,
        _ => VmState::Unspecified,
    }
}

/// A reply that parsed, but that cannot be what EC2 meant.
pub(super) fn unreadable(action: Action, held: &str) -> Error {
    Error::new(Reason::UnreadableReply, format!("the reply to {action} held {held}"))
}

/// The primary address of each type comes first, as on a Node.
fn addresses(raw: &sdk::Instance, nics: &[&sdk::InstanceNetworkInterface]) -> Vec<Address> {
    let private = nics.iter().map(|nic| nic.private_ip_address());
    let ipv6 = nics.iter().flat_map(|nic| nic.ipv6_addresses()).map(|ip| ip.ipv6_address());
    let internal = [raw.private_ip_address()].into_iter().chain(private).chain(ipv6);
    let all = internal.map(|ip| ("InternalIP", ip)).chain([
        ("ExternalIP", raw.public_ip_address()),
        ("InternalDNS", raw.private_dns_name()),
        ("ExternalDNS", raw.public_dns_name()),
    ]);

    let mut addresses = Vec::new();
    for (kind, address) in all {
        let address = Address { r#type: kind.into(), address: address.unwrap_or_default().into() };
        if !address.address.is_empty() && !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}
