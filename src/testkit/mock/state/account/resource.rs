//! What an account holds besides VMs. A field that is left out takes an ordinary value.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::testkit::mock::{ready, state::vm::Tags};

/// Declares each kind of resource with its defaults. The first field is what it is known by.
macro_rules! resources {
    ($(
        $(#[$doc:meta])*
        $kind:ident in $table:ident {
            $(#[$key_doc:meta])* $key:ident,
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)*
        }
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
            #[serde(default, deny_unknown_fields)]
            pub struct $kind {
                $(#[$key_doc])* pub $key: String,
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl $kind {
                /// One with this id, name or ARN, and the defaults for all else.
                pub fn new($key: &str) -> Self {
                    Self { $key: $key.to_owned(), $($field: $default,)* }
                }
            }

            impl Default for $kind {
                fn default() -> Self {
                    Self::new("")
                }
            }
        )*

        /// Anything that can be added to the account.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[allow(clippy::large_enum_variant)] // A test adds a few, and boxes would clutter it.
        pub enum Resource {
            $($(#[$doc])* $kind($kind),)*
        }

        impl Resource {
            /// The id, name or ARN that it is known by.
            pub fn id(&self) -> &str {
                match self {
                    $(Self::$kind(it) => &it.$key,)*
                }
            }
        }

        #[derive(Clone, Default)]
        pub(crate) struct Resources {
            $(pub $table: std::collections::BTreeMap<String, $kind>,)*
        }

        impl Resources {
            pub fn add(&mut self, resource: Resource) {
                match resource {
                    $(Resource::$kind(it) => drop(self.$table.insert(it.$key.clone(), it)),)*
                }
            }

            pub fn remove(&mut self, id: &str) -> bool {
                [$(self.$table.remove(id).is_some(),)*].contains(&true)
            }
        }
    };
}

resources! {
    /// A long-term access key.
    Key in keys {
        /// The access key id.
        id,
        /// The secret access key.
        secret: String = ready::SECRET.into(),
        /// The account that AWS names for it, and whose rate limits it draws on. It sees the same
        /// resources and VMs whichever that is.
        account: String = ready::ACCOUNT.into(),
    }
    /// An IAM role.
    Role in roles {
        /// Its ARN.
        arn,
        /// The external id that `AssumeRole` must give.
        external_id: Option<String> = None,
        /// The key ids and role ARNs that may assume it. If there are none, all may.
        trusts: Vec<String> = Vec::new(),
        /// The web identity tokens that may assume it.
        web_tokens: Vec<String> = Vec::new(),
        /// Its longest session.
        max_session_seconds: u32 = 3600,
    }
    /// An IAM instance profile.
    Profile in profiles {
        /// Its name.
        name,
        /// Whether there is a role in it.
        has_role: bool = true,
    }
    /// An AMI.
    Image in images {
        /// Its id.
        id,
        /// `x86_64` or `arm64`.
        architecture: String = "x86_64".into(),
        /// Only an `available` image launches.
        state: String = "available".into(),
        /// The root device's name.
        root_device: String = "/dev/xvda".into(),
        /// The root device's snapshot.
        snapshot: String = ready::SNAPSHOT.into(),
        /// The root device's size.
        size_gib: u32 = 8,
        /// Whether its mapping has the root volume deleted with the VM.
        delete_on_termination: bool = true,
        /// The name of a second EBS volume, which is like the root volume.
        data_device: Option<String> = None,
        /// The name of a device that it maps to the instance store.
        ephemeral_device: Option<String> = None,
        /// Whether it boots from the instance store. It then takes no EBS volume at launch.
        instance_store: bool = false,
        /// The one region that has it. Without one, all do.
        region: Option<String> = None,
        /// Whether it passes the account's Allowed AMIs setting.
        allowed: bool = true,
        /// Whether its VMs require IMDSv2 by default.
        imdsv2: bool = false,
        /// Whether it has the driver for the Elastic Network Adapter, as Nitro types need.
        ena: bool = true,
        /// `uefi`, `legacy-bios` or `uefi-preferred`. Without one, it boots as its type does.
        boot_mode: Option<String> = None,
        /// Its name.
        name: String = String::new(),
        /// The account that owns it. The images of other accounts are public.
        owner: String = ready::ACCOUNT.into(),
        /// `amazon` or `aws-marketplace`, for an image that AWS vouches for.
        owner_alias: Option<String> = None,
        /// When it was made.
        created: Timestamp = ready::NEW_YEAR_2026,
        /// Whether it is deprecated, which hides it from other accounts' searches.
        deprecated: bool = false,
        /// `windows`, for a Windows image.
        platform: Option<String> = None,
        /// Its tags.
        tags: Tags = Tags::new(),
    }
    /// A parameter in SSM's Parameter Store.
    Parameter in parameters {
        /// Its name.
        name,
        /// Its value.
        value: String = ready::IMAGE.into(),
        /// `String`, `StringList` or `SecureString`.
        kind: String = "String".into(),
        /// The number of its one version.
        version: u32 = 1,
        /// The one region that has it. Without one, all do.
        region: Option<String> = None,
    }
    /// An EBS snapshot.
    Snapshot in snapshots {
        /// Its id.
        id,
        /// The size of the volume that it was made from.
        size_gib: u32 = 8,
        /// Whether it is encrypted.
        encrypted: bool = false,
    }
    /// A subnet.
    Subnet in subnets {
        /// Its id.
        id,
        /// The letter that follows the region in its zone's name.
        zone: char = 'a',
        /// Its VPC's id.
        vpc: String = ready::VPC.into(),
        /// The N of its addresses, 10.N.0.0/16.
        network: u8 = 0,
        /// How many interfaces it has room for.
        addresses: u32 = 65_531,
        /// Whether it has IPv6 addresses.
        ipv6: bool = true,
        /// How many IPv6 prefixes it has room for, at most 65,535.
        ipv6_prefixes: u16 = u16::MAX,
        /// Whether it has no IPv4 addresses. Each interface then gets an IPv6 address.
        ipv6_only: bool = false,
        /// Whether a new interface gets an IPv6 address, unless the launch gives a count.
        assigns_ipv6: bool = false,
        /// Whether a VM's only interface gets a public address, unless the launch says otherwise.
        assigns_public_ip: bool = false,
        /// Whether a VM's host name is made from its id, unless the launch says otherwise.
        resource_names: bool = false,
        /// Whether its VPC has dedicated tenancy.
        dedicated: bool = false,
        /// Its tags.
        tags: Tags = Tags::new(),
    }
    /// A security group.
    SecurityGroup in security_groups {
        /// Its id.
        id,
        /// Its VPC's id.
        vpc: String = ready::VPC.into(),
        /// The other VPCs in which it can be used.
        associated_vpcs: Vec<String> = Vec::new(),
        /// Its name.
        name: String = String::new(),
        /// Its tags.
        tags: Tags = Tags::new(),
    }
    /// A network interface that belongs to no VM.
    NetworkInterface in interfaces {
        /// Its id.
        id,
        /// Its subnet's id.
        subnet: String = ready::SUBNET.into(),
    }
    /// An SSH key pair.
    KeyPair in key_pairs {
        /// Its name.
        name,
    }
    /// An instance type.
    InstanceType in instance_types {
        /// Its name.
        name,
        /// `x86_64` or `arm64`.
        architecture: String = "x86_64".into(),
        /// Its number of virtual CPUs.
        vcpus: u32 = 2,
        /// Its memory.
        memory_mib: u64 = 8192,
        /// Its number of GPUs.
        gpus: u32 = 0,
        /// Whether each of its GPUs is only a share of a physical one.
        fractional_gpus: bool = false,
        /// Who makes its GPUs, if it has any.
        gpu_manufacturer: String = "NVIDIA".into(),
        /// Whether it is sold on the Spot market.
        spot: bool = true,
        /// The letters of the zones that offer it.
        zones: String = "abc".into(),
        /// How many interfaces a VM can have.
        interfaces: u32 = 3,
        /// How many IPv6 addresses and prefixes, together, an interface can have.
        addresses_per_interface: u32 = 10,
        /// How many network cards it has.
        network_cards: u32 = 1,
        /// Whether it takes Elastic Fabric Adapters.
        efa: bool = false,
        /// Whether it runs on the Nitro system, as IPv6 prefixes need.
        nitro: bool = true,
        /// The most threads on a core.
        threads_per_core: u32 = 2,
        /// Whether it is burstable, which keeps it out of cluster placement groups.
        burstable: bool = false,
        /// Whether a launch can choose its cores and threads.
        cpu_options: bool = true,
        /// Whether it supports AMD SEV-SNP.
        sev_snp: bool = false,
        /// Whether it supports nested virtualization.
        nested_virtualization: bool = false,
        /// Whether it can be EBS-optimized.
        ebs_optimized: bool = true,
        /// Whether it takes encrypted volumes.
        ebs_encryption: bool = true,
        /// Whether it can have dedicated or host tenancy.
        dedicated: bool = true,
    }
    /// A KMS key that the account may use.
    KmsKey in kms_keys {
        /// Its id, alias or ARN, as a launch gives it.
        id,
    }
    /// A placement group.
    PlacementGroup in placement_groups {
        /// Its name.
        name,
        /// Its id.
        id: String = "pg-0123456789abcdef0".into(),
        /// `spread`, `cluster` or `partition`.
        strategy: String = "spread".into(),
    }
    /// A Dedicated Host.
    Host in hosts {
        /// Its id.
        id,
        /// The letter of its zone.
        zone: char = 'a',
        /// Whether it takes launches that name no host.
        auto_placement: bool = false,
    }
    /// A host resource group, which allocates Dedicated Hosts as they are needed.
    HostGroup in host_groups {
        /// Its ARN.
        arn,
    }
    /// A capacity reservation.
    CapacityReservation in capacity_reservations {
        /// Its id.
        id,
        /// The market type that a launch into it must give, such as `capacity-block`.
        market: Option<String> = None,
        /// The one instance type that it is for. Without one, it is for all.
        instance_type: Option<String> = None,
        /// The letter of the one zone that it is in. Without one, it is in all.
        zone: Option<char> = None,
    }
    /// An organization's tag policy for one key.
    TagPolicy in tag_policies {
        /// The tag's key.
        key,
        /// The values that the tag may have.
        values: Vec<String> = Vec::new(),
    }
}

impl Image {
    /// The names of its EBS volumes, the root volume first.
    pub(crate) fn ebs_devices(&self) -> Vec<&String> {
        if self.instance_store {
            return Vec::new();
        }
        [&self.root_device].into_iter().chain(&self.data_device).collect()
    }

    pub(crate) fn root_device_type(&self) -> &'static str {
        if self.instance_store { "instance-store" } else { "ebs" }
    }
}

macro_rules! shorthands {
    ($($name:ident: $kind:ident),*) => {$(
        #[doc = concat!("A [`", stringify!($kind), "`] with the defaults.")]
        pub fn $name(id: &str) -> Self {
            Self::$kind($kind::new(id))
        }
    )*};
}

impl Resource {
    /// A [`Key`] with this secret.
    pub fn key(id: &str, secret: &str) -> Self {
        Self::Key(Key { secret: secret.to_owned(), ..Key::new(id) })
    }

    /// A plain [`Parameter`] with this value.
    pub fn parameter(name: &str, value: &str) -> Self {
        Self::Parameter(Parameter { value: value.to_owned(), ..Parameter::new(name) })
    }

    shorthands!(
        role: Role, profile: Profile, image: Image, subnet: Subnet, security_group: SecurityGroup,
        key_pair: KeyPair, kms_key: KmsKey
    );
}
