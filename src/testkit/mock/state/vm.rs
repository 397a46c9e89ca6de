//! VMs as the control API shows, seeds and changes them.

pub(crate) mod console;
pub(crate) mod health;
pub(crate) mod instance;
pub(crate) mod options;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::testkit::mock::ready;

pub(crate) type Tags = BTreeMap<String, String>;

pub(crate) fn cluster_tag(cluster: &str) -> String {
    format!("kubernetes.io/cluster/{cluster}")
}

/// A VM as it really is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Vm {
    pub id: String,
    pub region: String,
    pub zone: String,
    pub state: State,
    /// EC2 does not show it yet, or not reliably.
    pub hidden: bool,
    /// EC2 no longer shows it.
    pub vanished: bool,
    /// The client token of its launch.
    pub token: String,
    /// The id that the VMs of one launch share.
    pub reservation: String,
    /// Its number among those VMs, from 0.
    pub launch_index: usize,
    pub tags: Tags,
    pub launch_time: Timestamp,
    /// When it stopped being live.
    pub end_time: Option<Timestamp>,
    pub state_reason: Option<StateReason>,
    /// Termination protection is on.
    pub protected: bool,
    pub image: String,
    pub instance_type: String,
    pub volumes: Vec<Volume>,
    pub interfaces: Vec<Interface>,
    /// The ids of its volumes, interfaces and spot request that have outlived it.
    pub leftovers: Vec<String>,
    /// The form parameters of its launch, with user data replaced by its SHA-256.
    pub parameters: BTreeMap<String, String>,
}

impl Vm {
    /// Its `Name` tag, or an empty string.
    pub fn name(&self) -> &str {
        self.tags.get("Name").map_or("", String::as_str)
    }
}

/// EC2's instance states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum State {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl State {
    /// Neither shutting down nor terminated.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::ShuttingDown | Self::Terminated)
    }

    pub(crate) fn code_and_name(self) -> (u8, &'static str) {
        match self {
            Self::Pending => (0, "pending"),
            Self::Running => (16, "running"),
            Self::ShuttingDown => (32, "shutting-down"),
            Self::Terminated => (48, "terminated"),
            Self::Stopping => (64, "stopping"),
            Self::Stopped => (80, "stopped"),
        }
    }
}

/// Why a VM stopped or ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct StateReason {
    pub code: String,
    pub message: String,
}

impl StateReason {
    /// EC2 repeats the code at the start of the message.
    pub(crate) fn new(code: &str, text: &str) -> Self {
        Self { code: code.to_owned(), message: format!("{code}: {text}") }
    }

    pub(crate) fn user() -> Self {
        Self::new("Client.UserInitiatedShutdown", "User initiated shutdown")
    }
}

/// An EBS volume of a VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Volume {
    pub id: String,
    /// Set if it was attached after the launch.
    pub attach_time: Option<Timestamp>,
    pub device: String,
    pub size_gib: u32,
    pub volume_type: String,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub encrypted: bool,
    pub kms_key: Option<String>,
    pub snapshot: Option<String>,
    pub delete_on_termination: bool,
    pub tags: Tags,
}

/// A network interface of a VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Interface {
    pub id: String,
    /// It was there before the launch.
    pub existing: bool,
    /// Set if it was attached after the launch.
    pub attach_time: Option<Timestamp>,
    pub subnet: String,
    pub vpc: String,
    pub security_groups: Vec<String>,
    pub interface_type: String,
    pub description: String,
    pub device_index: u32,
    pub network_card_index: u32,
    pub private_ip: String,
    pub public_ip: Option<String>,
    pub ipv6_addresses: Vec<String>,
    pub ipv6_prefixes: Vec<String>,
    pub primary_ipv6: bool,
    pub source_dest_check: bool,
    pub delete_on_termination: bool,
    pub tags: Tags,
}

impl Interface {
    pub(crate) fn is_efa(&self) -> bool {
        matches!(&*self.interface_type, "efa" | "efa-only")
    }
}

/// VMs to add with no API call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Seed {
    /// How many.
    pub count: usize,
    /// The `Name` tag, unless empty. `{n}` counts from 0.
    pub name: String,
    /// The cluster whose tag they get, unless empty.
    pub cluster: String,
    /// More tags.
    pub tags: Tags,
    /// They get the client token and tags of a VM that a vmdriver launched. Otherwise they are foreign.
    pub by_driver: bool,
    /// How long ago they were launched.
    #[serde(with = "humantime_serde")]
    pub age: Duration,
    /// Their region.
    pub region: String,
    /// Their subnet, and so their zone.
    pub subnet: String,
}

impl Default for Seed {
    fn default() -> Self {
        Self {
            count: 1,
            name: String::new(),
            cluster: String::new(),
            tags: Tags::new(),
            by_driver: false,
            age: Duration::ZERO,
            region: ready::REGION.into(),
            subnet: ready::SUBNET.into(),
        }
    }
}

/// Something that happens to a VM from outside the API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs)]
pub enum VmChange {
    /// Someone terminates it, protected or not.
    Terminate,
    /// Someone stops it.
    Stop,
    /// Termination protection is turned on or off.
    Protect(bool),
    /// The cloud ends it, with this state reason.
    Kill { code: String, message: String },
    /// No call sees it for this long.
    Hide(#[serde(with = "humantime_serde")] Duration),
    /// It is no longer hidden.
    Reveal,
    /// It is terminated and drops out of sight at once. Its token stays spent.
    Forget,
    /// These replace its tags.
    Tags(Tags),
    /// A network plugin attaches a new interface with no tags.
    AttachInterface,
    /// A storage plugin attaches a new volume with these tags.
    AttachVolume(Tags),
    /// This replaces its console's text, in the live copy and in the posted one.
    Console(String),
    /// As `Console`, for bytes that are not UTF-8.
    ConsoleBytes(Vec<u8>),
    /// This is added to its live console. The posted copy has it once the VM stops or ends.
    Print(String),
    /// This status check fails from now on.
    Impair(StatusCheck),
    /// All of its status checks pass again.
    Recover,
    /// AWS schedules an event, such as `instance-retirement`. That and `instance-stop` stop the VM.
    Schedule {
        code: String,
        #[serde(with = "humantime_serde")]
        after: Duration,
    },
    /// AWS cancels the events that are still to come.
    CancelEvents,
    /// EC2 wants a spot VM's capacity back, and ends the VM in two minutes.
    Interrupt,
    /// As `Interrupt`, with a notice of this length.
    InterruptIn(#[serde(with = "humantime_serde")] Duration),
    /// The price has risen above a spot VM's maximum, and EC2 ends the VM after this notice.
    MarkForTermination(#[serde(with = "humantime_serde")] Duration),
}

/// One of the checks that EC2 makes of a running VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusCheck {
    /// Of the host and its network.
    System,
    /// Of the VM's own operating system.
    Instance,
    /// Of its attached volumes.
    Ebs,
}
