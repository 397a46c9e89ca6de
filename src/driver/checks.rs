//! What is wrong with a request in itself. Limits that EC2 changes now and then are left to EC2.

use super::scope::{Scope, tags};
use crate::{
    Error,
    v1::{BlockDevice, NetworkInterface, VmSpec},
};

const MAX_NAME_CHARS: usize = 253;
const MAX_REGION_CHARS: usize = 32;
const MAX_USER_DATA: usize = 16 * 1024;

pub(super) fn first(problems: Vec<Error>) -> Result<(), Error> {
    problems.into_iter().next().map_or(Ok(()), Err)
}

pub(crate) fn cluster(cluster: &str) -> Result<(), Error> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_.:/@+=".contains(&b);
    let max = tags::MAX_CLUSTER_CHARS;
    let rule = format_args!("must be at most {max} letters, digits and any of - _ . : / @ + =");
    well_formed(
        "scope.cluster",
        cluster,
        cluster.len() <= max && cluster.bytes().all(allowed),
        rule,
    )
}

/// A region becomes part of a host name.
pub(super) fn region(region: &str) -> Result<(), Error> {
    let word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase());
    let valid = region.rsplit_once('-').is_some_and(|(words, number)| {
        let numbered = !number.is_empty() && number.bytes().all(|b| b.is_ascii_digit());
        numbered && words.contains('-') && words.split('-').all(word)
    });
    let valid = valid && region.len() <= MAX_REGION_CHARS;
    well_formed("scope.region", region, valid, "must be a region's name, such as \"eu-west-1\"")
}

pub(super) fn name(name: &str) -> Result<(), Error> {
    let label = |label: &str| {
        let allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
        !label.is_empty() && label.bytes().all(allowed) && label.trim_matches('-') == label
    };
    let rule = "must be a Kubernetes object name: at most 253 lower-case letters, digits, \"-\" and \
                \".\", with a letter or digit at each end";
    well_formed("name", name, name.len() <= MAX_NAME_CHARS && name.split('.').all(label), rule)
}

fn well_formed(
    field: &str,
    value: &str,
    valid: bool,
    rule: impl std::fmt::Display,
) -> Result<(), Error> {
    match (value.is_empty(), valid) {
        (true, _) => Err(Error::invalid(field, "is required")),
        (false, false) => Err(Error::invalid(field, rule)),
        (false, true) => Ok(()),
    }
}

/// All that is wrong with launching `spec` under this name.
pub(super) fn launch_problems(scope: &Scope, vm_name: &str, spec: Option<&VmSpec>) -> Vec<Error> {
    let mut problems = Problems(name(vm_name).err().into_iter().collect());
    match spec {
        None => problems.add("spec", "is required"),
        Some(spec) => {
            problems.spec(spec);
            problems.0.extend(tags::launch_problems(scope, vm_name, spec));
        }
    }
    problems.0
}

struct Problems(Vec<Error>);

impl Problems {
    /// Bounds the work and the answer for a request with thousands of bad parts.
    const MAX: usize = 100;

    fn add(&mut self, field: &str, problem: &str) {
        if self.0.len() < Self::MAX {
            self.0.push(Error::invalid(field, problem));
        }
    }

    fn add_if(&mut self, wrong: bool, field: &str, problem: &str) {
        if wrong {
            self.add(field, problem);
        }
    }

    fn numbers(&mut self, parent: &str, numbers: &[(&str, Option<u32>)]) {
        for (field, number) in numbers {
            if number.is_some_and(|number| i32::try_from(number).is_err()) {
                self.add(&format!("{parent}.{field}"), "is too large");
            }
        }
    }

    fn spec(&mut self, spec: &VmSpec) {
        self.add_if(spec.image.trim().is_empty(), "spec.image", "is required");
        self.add_if(spec.instance_type.trim().is_empty(), "spec.instance_type", "is required");
        if spec.user_data.len() > MAX_USER_DATA {
            let problem =
                format!("is {} bytes, and at most {MAX_USER_DATA} fit", spec.user_data.len());
            self.add("spec.user_data", &problem);
        }
        self.add_if(
            !["", VmSpec::EC2_DEFAULTS, VmSpec::CLUSTER_API_DEFAULTS].contains(&&*spec.defaults),
            "spec.defaults",
            "must be \"ec2\" or \"cluster-api\", or be left out",
        );
        self.network(spec);
        for (index, device) in spec.block_devices.iter().enumerate() {
            let field = format!("spec.block_devices[{index}]");
            let mut earlier = spec.block_devices[..index].iter().take(Self::MAX);
            let repeated = earlier.any(|other| other.device_name == device.device_name);
            self.add_if(
                repeated,
                &format!("{field}.device_name"),
                "is the same as an earlier device's",
            );
            self.block_device(&field, device);
        }
        if let Some(market) = &spec.market {
            let unused = market.r#type != "spot" && !market.max_price.is_empty();
            self.add_if(unused, "spec.market.max_price", "needs the market type \"spot\"");
        }
        if let Some(placement) = &spec.placement {
            self.numbers("spec.placement", &[("partition", placement.partition)]);
        }
        if let Some(cpu) = &spec.cpu_options {
            let numbers =
                [("core_count", cpu.core_count), ("threads_per_core", cpu.threads_per_core)];
            self.numbers("spec.cpu_options", &numbers);
        }
        if let Some(metadata) = &spec.metadata_options {
            self.numbers("spec.metadata_options", &[("hop_limit", metadata.hop_limit)]);
        }
    }

    fn network(&mut self, spec: &VmSpec) {
        if spec.network_interfaces.is_empty() {
            self.add_if(
                spec.subnet.is_empty(),
                "spec.subnet",
                "is required, unless network_interfaces is set",
            );
        } else {
            let beside = "cannot stand beside network_interfaces: set it on each interface";
            self.add_if(!spec.subnet.is_empty(), "spec.subnet", beside);
            self.add_if(!spec.security_groups.is_empty(), "spec.security_groups", beside);
        }
        self.groups("spec", &spec.security_groups);
        for (index, interface) in spec.network_interfaces.iter().enumerate() {
            self.interface(&format!("spec.network_interfaces[{index}]"), interface);
        }
    }

    fn groups(&mut self, parent: &str, groups: &[String]) {
        for (index, _) in groups.iter().enumerate().filter(|(_, group)| group.is_empty()) {
            self.add(&format!("{parent}.security_groups[{index}]"), "is empty");
        }
    }

    fn interface(&mut self, field: &str, nic: &NetworkInterface) {
        if nic.id.is_empty() && nic.subnet.is_empty() {
            self.add(
                &format!("{field}.subnet"),
                "is required, unless id names an existing interface",
            );
        }
        if !nic.id.is_empty() && nic.delete_on_termination == Some(true) {
            self.add(
                &format!("{field}.delete_on_termination"),
                "cannot be true: an existing interface outlives the VM",
            );
        }
        self.groups(field, &nic.security_groups);
        let numbers = [
            ("ipv6_address_count", nic.ipv6_address_count),
            ("ipv6_prefix_count", nic.ipv6_prefix_count),
            ("network_card_index", nic.network_card_index),
            ("device_index", nic.device_index),
        ];
        self.numbers(field, &numbers);
    }

    fn block_device(&mut self, field: &str, device: &BlockDevice) {
        let without_ebs = BlockDevice {
            device_name: device.device_name.clone(),
            virtual_name: device.virtual_name.clone(),
            no_device: device.no_device,
            ..BlockDevice::default()
        };
        let (is_ebs, is_store) = (*device != without_ebs, !device.virtual_name.is_empty());
        if device.no_device && (is_ebs || is_store) {
            self.add(&format!("{field}.no_device"), "cannot stand beside a volume's settings");
        } else if is_store && is_ebs {
            self.add(
                &format!("{field}.virtual_name"),
                "cannot stand beside an EBS volume's settings",
            );
        }
        let numbers = [
            ("size_gib", device.size_gib),
            ("iops", device.iops),
            ("throughput_mibps", device.throughput_mibps),
        ];
        self.numbers(field, &numbers);
    }
}
