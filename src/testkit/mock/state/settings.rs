//! The settings of the cloud's ordinary behaviour.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How the cloud behaves while no fault is scripted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How long a VM is pending.
    #[serde(with = "humantime_serde")]
    pub start_time: Duration,
    /// How long a VM takes to stop or to shut down.
    #[serde(with = "humantime_serde")]
    pub end_time: Duration,
    /// How long a terminated VM stays visible.
    #[serde(with = "humantime_serde")]
    pub linger: Duration,
    /// How long a client token is remembered after its VM has ended.
    #[serde(with = "humantime_serde")]
    pub token_lifetime: Duration,
    /// Added to each call: half on the way in and half on the way out.
    #[serde(with = "humantime_serde")]
    pub latency: Duration,
    /// How long a new VM is hidden from every action but a repeat of its launch.
    #[serde(with = "humantime_serde")]
    pub hide_time: Duration,
    /// Each new VM is hidden for up to this much longer, so those of one launch appear one by one.
    #[serde(with = "humantime_serde")]
    pub hide_spread: Duration,
    /// How long reads still show a VM's interfaces as they were before a change.
    #[serde(with = "humantime_serde")]
    pub stale_time: Duration,
    /// The chance that a call sees a hidden VM, or a recent change, all the same.
    pub flicker: f64,
    /// A spent token returns its dead VM, as EC2 once did, instead of an error.
    pub replay_dead: bool,
    /// A repeat of a launch returns the VMs that are not terminated, if there are any.
    pub replay_survivors: bool,
    /// A repeat of a launch leaves out the VMs that are hidden, unless all are.
    pub replay_omits_hidden: bool,
    /// The most VMs that the region may have until they are terminated.
    pub instance_quota: Option<usize>,
    /// A launch that a quota, a subnet or a placement group has room for only in part launches that
    /// part. Otherwise it is refused, whatever its `MinCount`.
    pub partial_at_limits: bool,
    /// A launch that is only partly filled has gaps in its launch indexes.
    pub sparse_launch_indexes: bool,
    /// A change to a VM that EC2 does not know, or does not know yet, is denied instead of "not
    /// found". That is so under a policy that is scoped by tag.
    pub deny_unknown_ids: bool,
    /// A refused launch binds its token to its parameters.
    pub failure_binds_token: bool,
    /// The most items on a page, whatever `MaxResults` asks for.
    pub max_page: usize,
    /// Every other page is empty, the first among them, and the rest may be short.
    pub ragged_pages: bool,
    /// Every page has a new token for a next one, even when no items are left.
    pub endless_pages: bool,
    /// How fast EC2's token buckets refill: 1 is as published, and 0 turns them off.
    pub rate_limit_speed: f64,
    /// A launch takes tokens for its whole `MaxCount`, and not only for the VMs that it launched.
    pub charges_max_count: bool,
    /// The account's default puts a VM's tags in its instance metadata.
    pub default_metadata_tags: bool,
    /// The account's default makes a VM require IMDSv2.
    pub default_imdsv2: bool,
    /// The account refuses a launch that would allow IMDSv1.
    pub enforce_imdsv2: bool,
    /// The account encrypts every new volume.
    pub default_encryption: bool,
    /// The caller cannot use the key for encrypted volumes that name none.
    pub default_key_unusable: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            start_time: Duration::from_secs(1),
            end_time: Duration::from_secs(1),
            linger: Duration::from_hours(1),
            token_lifetime: Duration::from_hours(24),
            latency: Duration::ZERO,
            hide_time: Duration::ZERO,
            hide_spread: Duration::ZERO,
            stale_time: Duration::ZERO,
            flicker: 0.0,
            replay_dead: false,
            replay_survivors: false,
            replay_omits_hidden: false,
            instance_quota: None,
            partial_at_limits: false,
            sparse_launch_indexes: false,
            deny_unknown_ids: false,
            failure_binds_token: false,
            max_page: 1000,
            ragged_pages: false,
            endless_pages: false,
            rate_limit_speed: 0.0,
            charges_max_count: false,
            default_metadata_tags: false,
            default_imdsv2: false,
            enforce_imdsv2: false,
            default_encryption: false,
            default_key_unusable: false,
        }
    }
}
