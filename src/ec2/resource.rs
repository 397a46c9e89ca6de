//! What the driver needs to know of the things that a spec refers to, free of the SDK's types.
//!
//! EC2 may leave out any field of a reply. One that is `None` here is unknown, and is not checked.

use std::time::SystemTime;

use aws_sdk_ec2::types::{self as sdk, InstanceTypeHypervisor, NetworkInterfaceStatus};
use ipnet::Ipv6Net;

use crate::{Error, Reason, v1::Shape};

/// A launch repeats parts of the image's own description, so all of that is kept.
#[derive(Clone, Debug)]
pub(crate) struct Image(pub(super) sdk::Image);

impl Image {
    /// Stands in for an image that could not be looked up.
    pub fn unknown() -> Self {
        Self(sdk::Image::builder().build())
    }

    pub fn id(&self) -> &str {
        self.0.image_id().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0.name().unwrap_or_default()
    }

    pub fn creation_time(&self) -> Option<SystemTime> {
        Some(self.0.creation_date()?.parse::<jiff::Timestamp>().ok()?.into())
    }

    /// Whether its owner has marked it as out of date, from a time that has come.
    pub fn is_deprecated(&self) -> bool {
        let from = self.0.deprecation_time().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        from.is_some_and(|from| from <= jiff::Timestamp::now())
    }

    pub fn check_available(&self) -> Result<(), Error> {
        let (reason, state) = match self.state() {
            None | Some("available") => return Ok(()),
            Some(state @ "pending") => (Reason::ImageNotReady, state),
            Some(state) => (Reason::ImageUnusable, state),
        };
        let message = format!("the image {} is {state}", self.id());
        Err(Error::new(reason, message).with_metadata("resource", self.id()))
    }

    /// Why the image would not boot on `hardware`, which is the instance type `name`.
    pub fn misfit(&self, name: &str, hardware: &InstanceType) -> Option<String> {
        let InstanceType { architectures, boot_modes, needs_ena, .. } = hardware;
        let lacks =
            |has: &[String], needed: &&str| !has.is_empty() && !has.iter().any(|it| it == needed);
        // An image that only prefers UEFI boots either way.
        let boot_mode =
            self.0.boot_mode().map(|it| it.as_str()).filter(|it| *it != "uefi-preferred");

        let why = if let Some(needed) = self.architecture().filter(|it| lacks(architectures, it)) {
            format!("is for {needed}, but {name} runs {}", architectures.join(" or "))
        } else if let Some(needed) = boot_mode.filter(|it| lacks(boot_modes, it)) {
            format!("boots by {needed}, but {name} boots by {}", boot_modes.join(" or "))
        } else if *needs_ena && self.0.ena_support() == Some(false) {
            format!("has no ENA driver, but {name} needs one")
        } else {
            return None;
        };
        Some(format!("the image {} {why}", self.id()))
    }

    /// In EC2's spelling, such as "available" or "pending".
    pub fn state(&self) -> Option<&str> {
        self.0.state().map(|state| state.as_str())
    }

    pub fn architecture(&self) -> Option<&str> {
        self.0.architecture().map(|architecture| architecture.as_str())
    }

    /// The size of the snapshot behind one of its devices. An empty name means the root device.
    pub fn snapshot_gib(&self, device: &str) -> Option<i32> {
        let device = if device.is_empty() { self.0.root_device_name()? } else { device };
        let mapping =
            self.0.block_device_mappings().iter().find(|it| it.device_name() == Some(device))?;
        mapping.ebs().filter(|ebs| ebs.snapshot_id().is_some())?.volume_size()
    }
}

pub(crate) struct InstanceType {
    /// Empty if unknown.
    architectures: Vec<String>,
    /// It runs on Xen, and not on the Nitro system.
    pub is_xen: bool,
    /// How many IPv6 addresses and prefixes one interface can have, together.
    pub ipv6_per_interface: Option<i32>,
    boot_modes: Vec<String>,
    needs_ena: bool,
    /// Empty if unknown.
    markets: Vec<String>,
    /// Without an architecture, which is the image's.
    shape: Shape,
}

impl InstanceType {
    /// EC2 lists only some of its markets for a type, and says nothing of the others.
    pub fn is_sold_as(&self, market: &str) -> bool {
        let is_listed = matches!(market, "on-demand" | "spot") && !self.markets.is_empty();
        !is_listed || self.markets.iter().any(|it| it == market)
    }

    pub fn shape_with(&self, image: &Image) -> Shape {
        let architecture = image.architecture().or(self.architectures.last().map(String::as_str));
        Shape { architecture: architecture.unwrap_or_default().to_owned(), ..self.shape.clone() }
    }
}

/// Each account has its own names for the zones. Their ids, such as `use1-az1`, are the same for all.
#[derive(Clone)]
pub(crate) struct Zone {
    pub name: String,
    pub id: Option<String>,
}

impl Zone {
    pub fn is_called(&self, name_or_id: &str) -> bool {
        self.name == name_or_id || self.id.as_deref() == Some(name_or_id)
    }
}

pub(crate) struct Subnet {
    pub vpc: Option<String>,
    pub zone: Option<Zone>,
    /// `None` also for an IPv6-only subnet, whose interfaces take no IPv4 address.
    pub free_ipv4_addresses: Option<i32>,
    /// `None` if it has none.
    pub ipv6_block: Option<Ipv6Net>,
    /// It gives VMs public addresses, or Kubernetes' tags mark it for public load balancers alone.
    pub is_public: bool,
}

pub(crate) struct SecurityGroup {
    pub vpc: Option<String>,
}

pub(crate) struct Snapshot {
    pub size_gib: Option<i32>,
}

/// A network interface that a spec names by its id.
pub(crate) struct ExistingInterface {
    pub in_use: bool,
    pub zone: Option<Zone>,
}

impl From<sdk::InstanceTypeInfo> for InstanceType {
    fn from(raw: sdk::InstanceTypeInfo) -> Self {
        let architectures =
            raw.processor_info().into_iter().flat_map(|it| it.supported_architectures());
        let count = |number: Option<i32>| number.and_then(|it| u32::try_from(it).ok()).unwrap_or(0);
        let gpus = raw.gpu_info().map_or(&[][..], |it| it.gpus());
        // A type with a share of a GPU, such as g6f, has a count of 0, yet its VM sees one device.
        let devices = |gpu: &sdk::GpuDeviceInfo| match count(gpu.count()) {
            0 => count(gpu.logical_gpu_count()),
            whole => whole,
        };
        let memory_mib = raw.memory_info().and_then(|it| it.size_in_mib());
        let shape = Shape {
            vcpus: count(raw.v_cpu_info().and_then(|it| it.default_v_cpus())),
            memory_mib: memory_mib.and_then(|it| u64::try_from(it).ok()).unwrap_or(0),
            architecture: String::new(),
            gpus: gpus.iter().map(devices).fold(0, u32::saturating_add),
            gpu_manufacturer: gpus
                .iter()
                .find_map(|it| it.manufacturer())
                .unwrap_or_default()
                .to_owned(),
        };
        Self {
            shape,
            boot_modes: raw
                .supported_boot_modes()
                .iter()
                .map(|it| it.as_str().to_owned())
                .collect(),
            needs_ena: raw.network_info().and_then(|it| it.ena_support())
                == Some(&sdk::EnaSupport::Required),
            markets: raw
                .supported_usage_classes()
                .iter()
                .map(|it| it.as_str().to_owned())
                .collect(),
            architectures: architectures.map(|it| it.as_str().to_owned()).collect(),
            is_xen: raw.hypervisor() == Some(&InstanceTypeHypervisor::Xen),
            ipv6_per_interface: raw.network_info().and_then(|it| it.ipv6_addresses_per_interface()),
        }
    }
}

impl From<sdk::Subnet> for Subnet {
    fn from(raw: sdk::Subnet) -> Self {
        // A block that was taken off the subnet stays in the list for a while.
        let ipv6_block = raw.ipv6_cidr_block_association_set().iter().find_map(|block| {
            let state = block.ipv6_cidr_block_state().and_then(|it| it.state());
            let in_use = state.is_none_or(|state| state.as_str() == "associated");
            if in_use { block.ipv6_cidr_block()?.parse().ok() } else { None }
        });
        let has_tag = |key| raw.tags().iter().any(|tag| tag.key() == Some(key));
        let is_public = raw.map_public_ip_on_launch == Some(true)
            || (has_tag("kubernetes.io/role/elb") && !has_tag("kubernetes.io/role/internal-elb"));
        Self {
            is_public,
            vpc: raw.vpc_id,
            zone: raw.availability_zone.map(|name| Zone { name, id: raw.availability_zone_id }),
            free_ipv4_addresses: if raw.ipv6_native == Some(true) {
                None
            } else {
                raw.available_ip_address_count
            },
            ipv6_block,
        }
    }
}

impl From<sdk::SecurityGroup> for SecurityGroup {
    fn from(raw: sdk::SecurityGroup) -> Self {
        Self { vpc: raw.vpc_id }
    }
}

impl From<sdk::Snapshot> for Snapshot {
    fn from(raw: sdk::Snapshot) -> Self {
        Self { size_gib: raw.volume_size }
    }
}

impl From<sdk::NetworkInterface> for ExistingInterface {
    fn from(raw: sdk::NetworkInterface) -> Self {
        Self {
            in_use: raw.status.is_some_and(|status| status != NetworkInterfaceStatus::Available),
            zone: raw.availability_zone.map(|name| Zone { name, id: raw.availability_zone_id }),
        }
    }
}
