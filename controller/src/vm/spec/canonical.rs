//! One spelling for all the specs that launch the same VM.
//!
//! Only a default that holds in every account and for every image counts. With `defaults: ec2`, say,
//! metadata options are what the account or the image sets, so writing one out may change the VM.
//!
//! Digests of the result are stored. A new rule here changes the digest of every spec that it
//! applies to, and pools would replace those machines.

use std::mem::take;

use vmdriver::v1::{BlockDevice, NetworkInterface, VmSpec};

pub fn canonical(mut spec: VmSpec) -> VmSpec {
    unset(&mut spec.source_dest_check, true);
    unset(&mut spec.monitoring, false);
    // A profile's name is unique in its account, whatever path its ARN has.
    spec.instance_profile = spec.instance_profile.rsplit('/').next().unwrap_or_default().to_owned();

    if spec.network_interfaces.is_empty() {
        let (subnet, security_groups) = (take(&mut spec.subnet), take(&mut spec.security_groups));
        spec.network_interfaces =
            vec![NetworkInterface { subnet, security_groups, ..Default::default() }];
    }
    (0..).zip(&mut spec.network_interfaces).for_each(|(place, nic)| interface(nic, place));
    spec.network_interfaces.sort_by_key(|nic| (nic.network_card_index, nic.device_index));

    let has_drivers_defaults = spec.defaults.is_empty();
    for device in &mut spec.block_devices {
        unset(&mut device.delete_on_termination, true);
        // Under other defaults, false is the same as unset: it cannot undo the encryption of a
        // snapshot, or the account's default.
        unset(&mut device.encrypted, has_drivers_defaults);
    }
    spec.block_devices.retain(|device| *device != BlockDevice::default());
    spec.block_devices.sort_by(|a, b| a.device_name.cmp(&b.device_name));

    tidy(&mut spec.market, |market| clear(&mut market.r#type, "on-demand"));
    tidy(&mut spec.capacity_reservation, |it| clear(&mut it.preference, "open"));
    tidy(&mut spec.placement, |placement| clear(&mut placement.tenancy, "default"));
    tidy(&mut spec.cpu_options, |cpu| {
        unset(&mut cpu.amd_sev_snp, false);
        unset(&mut cpu.nested_virtualization, false);
    });
    tidy(&mut spec.metadata_options, |metadata| {
        unset(&mut metadata.ipv6_enabled, false);
        if has_drivers_defaults {
            unset(&mut metadata.tokens_required, true);
            unset(&mut metadata.hop_limit, 1);
        }
    });
    tidy(&mut spec.private_dns_name, |_| {});
    spec
}

fn interface(nic: &mut NetworkInterface, place: u32) {
    nic.device_index.get_or_insert(place);
    nic.security_groups.sort();
    nic.security_groups.dedup();
    clear(&mut nic.interface_type, "interface");
    unset(&mut nic.network_card_index, 0);
    unset(&mut nic.ipv6_prefix_count, 0);
    unset(&mut nic.primary_ipv6, false);
    unset(&mut nic.delete_on_termination, nic.id.is_empty());
}

fn unset<T: PartialEq>(field: &mut Option<T>, default: T) {
    field.take_if(|value| *value == default);
}

fn clear(field: &mut String, default: &str) {
    if field == default {
        field.clear();
    }
}

/// Drops the message's defaults, and then the message if nothing is left of it.
fn tidy<M: Default + PartialEq>(message: &mut Option<M>, drop_defaults: impl FnMut(&mut M)) {
    message.iter_mut().for_each(drop_defaults);
    unset(message, M::default());
}
