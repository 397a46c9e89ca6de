//! The kinds of id: how they look, and what EC2 says of one that is malformed or unknown.

use crate::testkit::mock::protocol::{Refusal, ensure};

pub(super) struct Kind {
    prefix: &'static str,
    malformed: &'static str,
    not_found: &'static str,
    noun: &'static str,
}

const fn kind(
    prefix: &'static str,
    malformed: &'static str,
    not_found: &'static str,
    noun: &'static str,
) -> Kind {
    Kind { prefix, malformed, not_found, noun }
}

pub(super) const INSTANCE: Kind =
    kind("i-", "InvalidInstanceID.Malformed", "InvalidInstanceID.NotFound", "instance ID");
pub(super) const IMAGE: Kind =
    kind("ami-", "InvalidAMIID.Malformed", "InvalidAMIID.NotFound", "image id");
pub(super) const SNAPSHOT: Kind =
    kind("snap-", "InvalidSnapshotID.Malformed", "InvalidSnapshot.NotFound", "snapshot");
pub(super) const VPC: Kind =
    kind("vpc-", "InvalidVpcID.Malformed", "InvalidVpcID.NotFound", "vpc ID");
pub(super) const DHCP_OPTIONS: Kind = kind(
    "dopt-",
    "InvalidDhcpOptionsId.Malformed",
    "InvalidDhcpOptionID.NotFound",
    "dhcpOption ID",
);
pub(super) const SUBNET: Kind =
    kind("subnet-", "InvalidSubnetID.Malformed", "InvalidSubnetID.NotFound", "subnet ID");
pub(super) const GROUP: Kind =
    kind("sg-", "InvalidGroupId.Malformed", "InvalidGroup.NotFound", "security group");
pub(super) const VOLUME: Kind =
    kind("vol-", "InvalidVolumeID.Malformed", "InvalidVolume.NotFound", "volume");
pub(super) const INTERFACE: Kind = kind(
    "eni-",
    "InvalidNetworkInterfaceId.Malformed",
    "InvalidNetworkInterfaceID.NotFound",
    "networkInterface ID",
);
pub(super) const SPOT_REQUEST: Kind = kind(
    "sir-",
    "InvalidSpotInstanceRequestID.Malformed",
    "InvalidSpotInstanceRequestID.NotFound",
    "spot instance request ID",
);
pub(super) const CAPACITY_RESERVATION: Kind = kind(
    "cr-",
    "InvalidCapacityReservationId.Malformed",
    "InvalidCapacityReservationId.NotFound",
    "capacity reservation ID",
);
pub(super) const HOST: Kind =
    kind("h-", "InvalidHostID.Malformed", "InvalidHostID.NotFound", "host ID");
pub(super) const KEY_PAIR: Kind = kind("", "", "InvalidKeyPair.NotFound", "key pair");

impl Kind {
    pub fn generate(&self, rng: &mut fastrand::Rng) -> String {
        format!("{}0{:016x}", self.prefix, rng.u64(..))
    }

    pub fn has_prefix(&self, id: &str) -> bool {
        id.starts_with(self.prefix)
    }

    fn is_well_formed(&self, id: &str) -> bool {
        let is_hex = |hex: &str| hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        self.prefix.is_empty()
            || id
                .strip_prefix(self.prefix)
                .is_some_and(|it| matches!(it.len(), 8 | 17) && is_hex(it))
    }

    /// The resource that a look-up of `id` found, or why there is none.
    pub fn found<T>(&self, id: &str, resource: Option<T>) -> Result<T, Refusal> {
        resource.ok_or_else(|| self.unknown(&[id]))
    }

    /// Fails, naming them all, unless each of the ids exists.
    pub fn require(
        &self,
        ids: &[&str],
        mut exists: impl FnMut(&str) -> bool,
    ) -> Result<(), Refusal> {
        let unknown: Vec<_> = ids.iter().copied().filter(|id| !exists(id)).collect();
        ensure(unknown.is_empty(), || self.unknown(&unknown))
    }

    fn unknown(&self, ids: &[&str]) -> Refusal {
        if let Some(id) = ids.iter().find(|id| !self.is_well_formed(id)) {
            let message = format!("Invalid id: \"{id}\" (expecting \"{}...\")", self.prefix);
            return Refusal::client(self.malformed, message);
        }
        let (noun, list) = (self.noun, ids.join(", "));
        let list = if self.prefix == IMAGE.prefix { format!("[{list}]") } else { list };
        let message = match ids {
            [_] => format!("The {noun} '{list}' does not exist"),
            _ => format!("The {noun}s '{list}' do not exist"),
        };
        Refusal::client(self.not_found, message)
    }
}
