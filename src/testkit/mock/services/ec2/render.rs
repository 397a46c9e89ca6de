//! How EC2 describes an instance.

use jiff::Timestamp;

use crate::testkit::mock::{
    Interface, State,
    protocol::Xml,
    state::{Instance, options::HOSTNAME_TYPE},
};

/// When a description is made.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    /// In the reply to the launch itself, when a VM is pending and has no volume or public address.
    Launch,
    At(Timestamp),
    /// By a read that has not caught up with recent changes to interfaces.
    Lagging(Timestamp),
}

impl Moment {
    pub fn interfaces(self, instance: &Instance) -> &[Interface] {
        match self {
            Self::Launch | Self::At(_) => &instance.interfaces,
            Self::Lagging(now) => instance.lagging_interfaces(now),
        }
    }
}

/// `instances` are of one launch.
pub(super) fn reservation(xml: &mut Xml, owner: &str, instances: &[&Instance], moment: Moment) {
    xml.optional("reservationId", instances.first().map(|it| &it.launch.reservation_id));
    xml.text("ownerId", owner);
    xml.text("groupSet", "");
    xml.items("instancesSet", instances, |xml, it| instance(xml, it, moment));
}

pub(super) fn state(xml: &mut Xml, element: &str, state: State) {
    let (code, name) = state.code_and_name();
    xml.nest(element, |xml| {
        xml.value("code", code);
        xml.text("name", name);
    });
}

fn instance(xml: &mut Xml, instance: &Instance, moment: Moment) {
    let launch = &instance.launch;
    let (current, reason) = match moment {
        Moment::Launch => (State::Pending, None),
        Moment::At(now) | Moment::Lagging(now) => (instance.state(now), instance.state_reason(now)),
    };
    xml.text("instanceId", &instance.id);
    xml.value("amiLaunchIndex", instance.launch_index);
    xml.text("imageId", &launch.image);
    xml.text("instanceType", &launch.instance_type);
    xml.time("launchTime", launch.time);
    xml.text("clientToken", &launch.token);
    xml.text("architecture", &launch.architecture);
    xml.text("rootDeviceType", if instance.volumes.is_empty() { "instance-store" } else { "ebs" });
    xml.text("rootDeviceName", &launch.root_device);
    xml.text("virtualizationType", "hvm");
    xml.optional("instanceLifecycle", launch.market.as_ref());
    xml.optional("spotInstanceRequestId", instance.spot_request.as_ref().map(|it| &it.id));
    state(xml, "instanceState", current);
    let reason = match (moment, reason) {
        (Moment::Launch, _) => Some(("pending", "pending")),
        (_, reason) => reason.map(|it| (it.code.as_str(), it.message.as_str())),
    };
    if let Some((code, message)) = reason {
        xml.nest("stateReason", |xml| {
            xml.text("code", code);
            xml.text("message", message);
        });
    }
    launch.options.render(xml);
    xml.tags(&instance.tags);

    if current == State::Terminated {
        for emptied in ["privateDnsName", "dnsName", "blockDeviceMapping", "networkInterfaceSet"] {
            xml.text(emptied, "");
        }
        return;
    }
    if let Some(arn) = &launch.profile_arn {
        xml.nest("iamInstanceProfile", |xml| xml.text("arn", arn));
    }
    let settled = !matches!(moment, Moment::Launch);
    network(xml, instance, moment.interfaces(instance), settled && current != State::Stopped);
    let volumes = if settled { &instance.volumes[..] } else { &[] };
    xml.items("blockDeviceMapping", volumes, |xml, volume| {
        xml.text("deviceName", &volume.device);
        xml.nest("ebs", |xml| {
            xml.text("volumeId", &volume.id);
            xml.text("status", "attached");
            xml.time("attachTime", volume.attach_time.unwrap_or(launch.time));
            xml.value("deleteOnTermination", volume.delete_on_termination);
        });
    });
}

fn network(xml: &mut Xml, instance: &Instance, interfaces: &[Interface], public: bool) {
    let Some(primary) = interfaces.first() else { return };
    let region = &instance.launch.region;
    let name = match instance.launch.options.get(HOSTNAME_TYPE) {
        Some("resource-name") => format!("{}.{}", instance.id, private_domain(region)),
        _ => private_name(&primary.private_ip, region),
    };
    let public_ip = if public { primary.public_ip.as_ref() } else { None };
    xml.text("privateDnsName", &name);
    xml.optional("privateIpAddress", Some(&primary.private_ip).filter(|ip| !ip.is_empty()));
    xml.text("dnsName", &public_ip.map(|ip| public_name(ip, region)).unwrap_or_default());
    xml.optional("ipAddress", public_ip);
    xml.optional("ipv6Address", primary.ipv6_addresses.first());
    xml.text("subnetId", &primary.subnet);
    xml.text("vpcId", &primary.vpc);
    xml.value("sourceDestCheck", primary.source_dest_check);
    groups(xml, primary);
    xml.items("networkInterfaceSet", interfaces, |xml, it| {
        interface(xml, it, region, public);
        attachment(xml, it, instance);
    });
}

pub(super) fn interface(xml: &mut Xml, interface: &Interface, region: &str, public: bool) {
    let address = |xml: &mut Xml| {
        xml.text("privateIpAddress", &interface.private_ip);
        xml.text("privateDnsName", &private_name(&interface.private_ip, region));
        if public && let Some(ip) = &interface.public_ip {
            xml.nest("association", |xml| {
                xml.text("publicIp", ip);
                xml.text("publicDnsName", &public_name(ip, region));
            });
        }
    };
    xml.text("networkInterfaceId", &interface.id);
    xml.text("subnetId", &interface.subnet);
    xml.text("vpcId", &interface.vpc);
    xml.text("description", &interface.description);
    xml.text("interfaceType", &interface.interface_type);
    xml.value("sourceDestCheck", interface.source_dest_check);
    groups(xml, interface);
    if !interface.private_ip.is_empty() {
        address(xml);
        xml.items("privateIpAddressesSet", [()], |xml, ()| {
            address(xml);
            xml.value("primary", true);
        });
    }
    xml.items("ipv6AddressesSet", interface.ipv6_addresses.iter().enumerate(), |xml, (i, ip)| {
        xml.text("ipv6Address", ip);
        xml.value("isPrimaryIpv6", i == 0 && interface.primary_ipv6);
    });
    xml.items("ipv6PrefixSet", &interface.ipv6_prefixes, |xml, it| xml.text("ipv6Prefix", it));
}

pub(super) fn attachment(xml: &mut Xml, interface: &Interface, instance: &Instance) {
    xml.text("status", "in-use");
    xml.nest("attachment", |xml| {
        xml.text("attachmentId", &interface.id.replace("eni-", "eni-attach-"));
        xml.text("instanceId", &instance.id);
        xml.text("status", "attached");
        xml.time("attachTime", interface.attach_time.unwrap_or(instance.launch.time));
        xml.value("deviceIndex", interface.device_index);
        xml.value("networkCardIndex", interface.network_card_index);
        xml.value("deleteOnTermination", interface.delete_on_termination);
    });
}

pub(super) fn groups(xml: &mut Xml, interface: &Interface) {
    xml.items("groupSet", &interface.security_groups, |xml, id| xml.text("groupId", id));
}

pub(super) fn private_domain(region: &str) -> String {
    match region {
        "us-east-1" => "ec2.internal".to_owned(),
        _ => format!("{region}.compute.internal"),
    }
}

fn private_name(ip: &str, region: &str) -> String {
    format!("ip-{}.{}", ip.replace('.', "-"), private_domain(region))
}

fn public_name(ip: &str, region: &str) -> String {
    let host = ip.replace('.', "-");
    match region {
        "us-east-1" => format!("ec2-{host}.compute-1.amazonaws.com"),
        _ => format!("ec2-{host}.{region}.compute.amazonaws.com"),
    }
}
