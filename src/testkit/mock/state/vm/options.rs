//! The launch options that EC2 only checks and then shows again.

use std::collections::BTreeMap;

use crate::testkit::mock::protocol::{Form, Refusal, Xml, ensure};
use Allowed::{Any, Number, OneOf};

enum Allowed {
    Any,
    OneOf(&'static [&'static str]),
    Number(u32, u32),
}

const BOOLEAN: Allowed = OneOf(&["true", "false"]);
const SWITCH: Allowed = OneOf(&["enabled", "disabled"]);

/// A parameter, its element in a description, its default and its values.
type Row = (&'static str, &'static str, Option<&'static str>, Allowed);

/// The options, grouped by the XML element that holds them in a description, if there is one.
#[rustfmt::skip]
const SECTIONS: &[(Option<&str>, &[Row])] = &[
    (None, &[
        ("KeyName", "keyName", None, Any),
        ("EbsOptimized", "ebsOptimized", Some("false"), BOOLEAN),
        (RESERVATION_ID, "capacityReservationId", None, Any),
    ]),
    (Some("monitoring"), &[("Monitoring", "state", Some("disabled"), SWITCH)]),
    (Some("placement"), &[
        (ZONE, "availabilityZone", None, Any),
        (ZONE_ID, "availabilityZoneId", None, Any),
        (GROUP_NAME, "groupName", Some(""), Any),
        (GROUP_ID, "groupId", None, Any),
        ("Placement.PartitionNumber", "partitionNumber", None, Number(1, 7)),
        (TENANCY, "tenancy", Some("default"), OneOf(&["default", "dedicated", "host"])),
        (HOST_ID, "hostId", None, Any),
        (HOST_GROUP, "hostResourceGroupArn", None, Any),
        ("Placement.Affinity", "affinity", None, OneOf(&["default", "host"])),
    ]),
    (Some("cpuOptions"), &[
        (CORES, "coreCount", None, Number(1, 1024)),
        (THREADS, "threadsPerCore", None, Number(1, 2)),
        ("CpuOptions.AmdSevSnp", "amdSevSnp", None, SWITCH),
        ("CpuOptions.NestedVirtualization", "nestedVirtualization", None, SWITCH),
    ]),
    (Some("metadataOptions"), &[
        ("MetadataOptions.HttpEndpoint", "httpEndpoint", Some("enabled"), SWITCH),
        (METADATA_TOKENS, "httpTokens", Some("optional"), OneOf(&["optional", "required"])),
        ("MetadataOptions.HttpPutResponseHopLimit", "httpPutResponseHopLimit", Some("1"), Number(1, 64)),
        ("MetadataOptions.HttpProtocolIpv6", "httpProtocolIpv6", Some("disabled"), SWITCH),
        (METADATA_TAGS, "instanceMetadataTags", Some("disabled"), SWITCH),
    ]),
    (Some("privateDnsNameOptions"), &[
        (HOSTNAME_TYPE, "hostnameType", Some("ip-name"), OneOf(&["ip-name", "resource-name"])),
        (A_RECORD, "enableResourceNameDnsARecord", Some("false"), BOOLEAN),
        (AAAA_RECORD, "enableResourceNameDnsAAAARecord", Some("false"), BOOLEAN),
    ]),
    (Some(RESERVATION_SECTION), &[(
        RESERVATION_PREFERENCE, "capacityReservationPreference", None, OneOf(&["open", "none", "capacity-reservations-only"]),
    )]),
];

pub(crate) const ZONE: &str = "Placement.AvailabilityZone";
pub(crate) const ZONE_ID: &str = "Placement.AvailabilityZoneId";
pub(crate) const GROUP_NAME: &str = "Placement.GroupName";
pub(crate) const GROUP_ID: &str = "Placement.GroupId";
pub(crate) const TENANCY: &str = "Placement.Tenancy";
pub(crate) const HOST_ID: &str = "Placement.HostId";
pub(crate) const HOST_GROUP: &str = "Placement.HostResourceGroupArn";
pub(crate) const METADATA_TAGS: &str = "MetadataOptions.InstanceMetadataTags";
pub(crate) const CORES: &str = "CpuOptions.CoreCount";
pub(crate) const THREADS: &str = "CpuOptions.ThreadsPerCore";
pub(crate) const METADATA_TOKENS: &str = "MetadataOptions.HttpTokens";
pub(crate) const A_RECORD: &str = "PrivateDnsNameOptions.EnableResourceNameDnsARecord";
pub(crate) const AAAA_RECORD: &str = "PrivateDnsNameOptions.EnableResourceNameDnsAAAARecord";
pub(crate) const HOSTNAME_TYPE: &str = "PrivateDnsNameOptions.HostnameType";
pub(crate) const RESERVATION_ID: &str =
    "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId";
pub(crate) const RESERVATION_PREFERENCE: &str =
    "CapacityReservationSpecification.CapacityReservationPreference";
pub(crate) const RESERVATION_GROUP: &str = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationResourceGroupArn";
const RESERVATION_SECTION: &str = "capacityReservationSpecification";

/// The options that a launch set, by parameter.
pub(crate) struct Options(BTreeMap<&'static str, String>);

impl Options {
    pub fn parse(form: &Form) -> Result<Self, Refusal> {
        let mut set = BTreeMap::new();
        for (parameter, _, _, allowed) in SECTIONS.iter().flat_map(|(_, rows)| *rows) {
            let Some(value) = form.get(parameter) else { continue };
            let valid = match *allowed {
                Any => true,
                OneOf(values) => values.contains(&value),
                Number(min, max) => value.parse().is_ok_and(|n: u32| (min..=max).contains(&n)),
            };
            ensure(valid, || Refusal::invalid_value(parameter, value))?;
            set.insert(*parameter, value.to_owned());
        }
        if form.flag("Monitoring.Enabled")? {
            set.insert("Monitoring", "enabled".to_owned());
        }
        set.extend(form.get(RESERVATION_GROUP).map(|arn| (RESERVATION_GROUP, arn.to_owned())));
        Ok(Self(set))
    }

    pub fn set(&mut self, parameter: &'static str, value: &str) {
        self.0.insert(parameter, value.to_owned());
    }

    /// Sets a parameter unless the launch has.
    pub fn set_default(&mut self, parameter: &'static str, value: &str) {
        self.0.entry(parameter).or_insert_with(|| value.to_owned());
    }

    pub fn get(&self, parameter: &str) -> Option<&str> {
        self.0.get(parameter).map(String::as_str)
    }

    pub fn render(&self, xml: &mut Xml) {
        for &(section, rows) in SECTIONS {
            let fill = |xml: &mut Xml| {
                for (parameter, element, default, _) in rows {
                    xml.optional(element, self.get(parameter).or(*default));
                }
                if section == Some(RESERVATION_SECTION) {
                    self.render_reservation_target(xml);
                }
            };
            match section {
                Some(section) => xml.nest(section, fill),
                None => fill(xml),
            }
        }
    }

    fn render_reservation_target(&self, xml: &mut Xml) {
        let (id, group) = (self.get(RESERVATION_ID), self.get(RESERVATION_GROUP));
        if id.or(group).is_some() {
            xml.nest("capacityReservationTarget", |xml| {
                xml.optional("capacityReservationId", id);
                xml.optional("capacityReservationResourceGroupArn", group);
            });
        }
    }
}
