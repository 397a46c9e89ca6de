use sha2::{Digest, Sha256};

use super::prelude::*;
use crate::testkit::mock;

cases! {
    "spec/tags": "The spec's tags are on the VM, its volumes and its interfaces." => tags;
    "spec/metadata-tags":
        "A VM launches in an account that puts tags in the instance metadata by default."
        => metadata_tags;
    "spec/user-data": "16,384 bytes of user data reach EC2 exactly." => user_data;
    "spec/root-device": "A block device with no name is the image's root device." => root_device;
    "spec/options": "Every option that is set reaches EC2." => options;
    "spec/unset": "With the defaults \"ec2\", an option that is not set is left to EC2." => unset;
    "spec/safe-defaults":
        "A VM has IMDSv2 with one hop and encrypted volumes, the image's own included."
        => safe_defaults;
    "spec/defaults-off": "A spec can allow IMDSv1, more hops and a plain volume." => defaults_off;
    "spec/interfaces":
        "Each interface reaches EC2, and source_dest_check holds for all." => interfaces;
    "spec/existing-interface":
        "An existing interface is attached, and outlives the VM." => existing_interface;
}

async fn tags(lab: &Lab) -> Verdict {
    let (key, value) = ("cost centre/é", "a&b=<c>+*");
    let vm = lab
        .created(lab.create_with(|spec| spec.tags = [(key.into(), value.into())].into()))
        .await?;
    same("the tag in the reply", vm.tags.get(key).map(|it| &**it), Some(value))?;
    let real = lab.only_vm().await?;
    let parts = real.volumes.iter().map(|it| (&it.id, &it.tags));
    let parts = parts.chain(real.interfaces.iter().map(|it| (&it.id, &it.tags)));
    parts.chain([(&real.id, &real.tags)]).try_for_each(|(id, tags)| {
        same(&format!("the tag on {id}"), tags.get(key).map(|it| &**it), Some(value))
    })
}

/// EC2 refuses to put a key with a slash or a space there, and the cluster's tag has slashes.
async fn metadata_tags(lab: &Lab) -> Verdict {
    lab.configure(|it| it.default_metadata_tags = true).await?;
    tags(lab).await
}

/// The launch had these parameters. An empty value stands for one that it must not have.
async fn sent(lab: &Lab, expected: &[(&str, &str)]) -> Verdict {
    let parameters = lab.only_vm().await?.parameters;
    let sent = |name: &str| parameters.get(name).map_or("", |it| &**it);
    expected.iter().try_for_each(|&(name, value)| same(name, sent(name), value))
}

async fn user_data(lab: &Lab) -> Verdict {
    let data: Vec<u8> = (0..=255).cycle().take(16_384).collect();
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(&data)));
    lab.created(lab.create_with(|spec| spec.user_data = data)).await?;
    sent(lab, &[("UserData", &digest)]).await
}

async fn root_device(lab: &Lab) -> Verdict {
    let id = fresh_id("ami");
    let image = mock::Image { root_device: "/dev/sda1".into(), ..mock::Image::new(&id) };
    lab.add(Resource::Image(image)).await?;
    let root = BlockDevice {
        size_gib: Some(50),
        volume_type: "gp3".into(),
        iops: Some(4000),
        throughput_mibps: Some(250),
        encrypted: Some(true),
        kms_key: ready::KMS_KEY.into(),
        ..BlockDevice::default()
    };
    lab.created(lab.create_with(|spec| (spec.image, spec.block_devices) = (id, vec![root])))
        .await?;
    let volumes = lab.only_vm().await?.volumes;
    let settings = volumes
        .iter()
        .map(|it| (&*it.device, it.size_gib, it.iops, it.throughput, it.kms_key.as_deref()));
    let expected = ("/dev/sda1", 50, Some(4000), Some(250), Some(ready::KMS_KEY));
    same("the volumes", Vec::from_iter(settings), [expected])
}

const OPTIONS: &[(&str, &str)] = &[
    ("KeyName", ready::KEY_PAIR),
    ("EbsOptimized", "true"),
    ("Monitoring.Enabled", "true"),
    ("InstanceMarketOptions.MarketType", "spot"),
    ("InstanceMarketOptions.SpotOptions.MaxPrice", "0.5"),
    ("CapacityReservationSpecification.CapacityReservationPreference", "none"),
    ("Placement.GroupName", ready::PLACEMENT_GROUP_PARTITION),
    ("Placement.Tenancy", "dedicated"),
    ("CpuOptions.CoreCount", "1"),
    ("CpuOptions.ThreadsPerCore", "1"),
    ("MetadataOptions.HttpEndpoint", "enabled"),
    ("MetadataOptions.HttpTokens", "required"),
    ("MetadataOptions.HttpPutResponseHopLimit", "2"),
    ("MetadataOptions.HttpProtocolIpv6", "disabled"),
    ("PrivateDnsNameOptions.HostnameType", "resource-name"),
    ("PrivateDnsNameOptions.EnableResourceNameDnsARecord", "true"),
];

async fn options(lab: &Lab) -> Verdict {
    let spec = VmSpec {
        key_name: ready::KEY_PAIR.into(),
        ebs_optimized: Some(true),
        monitoring: Some(true),
        market: Some(Market { r#type: "spot".into(), max_price: "0.5".into() }),
        capacity_reservation: Some(CapacityReservation {
            preference: "none".into(),
            ..Default::default()
        }),
        placement: Some(Placement {
            group: ready::PLACEMENT_GROUP_PARTITION.into(),
            tenancy: "dedicated".into(),
            ..Placement::default()
        }),
        cpu_options: Some(CpuOptions {
            core_count: Some(1),
            threads_per_core: Some(1),
            ..Default::default()
        }),
        metadata_options: Some(MetadataOptions {
            endpoint_enabled: Some(true),
            tokens_required: Some(true),
            hop_limit: Some(2),
            ipv6_enabled: Some(false),
        }),
        private_dns_name: Some(PrivateDnsName {
            hostname_type: "resource-name".into(),
            a_record: Some(true),
            aaaa_record: None,
        }),
        ..ready::spec()
    };
    lab.created(lab.create_with(|it| *it = spec)).await?;
    sent(lab, &[("IamInstanceProfile.Name", ready::PROFILE)]).await?;
    sent(lab, OPTIONS).await
}

async fn unset(lab: &Lab) -> Verdict {
    lab.created(lab.create_with(|spec| spec.defaults = VmSpec::EC2_DEFAULTS.into())).await?;
    sent(lab, &Vec::from_iter(OPTIONS.iter().map(|&(name, _)| (name, "")))).await?;
    same("which volumes are encrypted", encrypted_volumes(lab).await?, [false])
}

async fn encrypted_volumes(lab: &Lab) -> Verdict<Vec<bool>> {
    Ok(lab.only_vm().await?.volumes.iter().map(|volume| volume.encrypted).collect())
}

async fn sent_metadata_options(lab: &Lab, tokens: &str, hops: &str) -> Verdict {
    let hop_limit = "MetadataOptions.HttpPutResponseHopLimit";
    sent(lab, &[("MetadataOptions.HttpTokens", tokens), (hop_limit, hops)]).await
}

async fn safe_defaults(lab: &Lab) -> Verdict {
    let id = fresh_id("ami");
    let image = crate::testkit::mock::Image {
        data_device: Some("/dev/xvdb".into()),
        ephemeral_device: Some("/dev/xvdc".into()),
        ..crate::testkit::mock::Image::new(&id)
    };
    lab.add(Resource::Image(image)).await?;
    let own =
        BlockDevice { device_name: "/dev/sdf".into(), size_gib: Some(9), ..BlockDevice::default() };
    lab.created(lab.create_with(|spec| (spec.image, spec.block_devices) = (id, vec![own]))).await?;
    sent_metadata_options(lab, "required", "1").await?;
    same("which volumes are encrypted", encrypted_volumes(lab).await?, [true; 3])
}

async fn defaults_off(lab: &Lab) -> Verdict {
    let request = lab.create_with(|spec| {
        spec.block_devices = vec![BlockDevice { encrypted: Some(false), ..BlockDevice::default() }];
        let metadata = spec.metadata_options.get_or_insert_default();
        metadata.tokens_required = Some(false);
        metadata.hop_limit = Some(3);
    });
    lab.created(request).await?;
    sent_metadata_options(lab, "optional", "3").await?;
    same("which volumes are encrypted", encrypted_volumes(lab).await?, [false])
}

async fn launch_with(lab: &Lab, network_interfaces: Vec<NetworkInterface>) -> Verdict<Vm> {
    let (subnet, security_groups) = Default::default();
    let source_dest_check = Some(false);
    let spec =
        VmSpec { subnet, security_groups, network_interfaces, source_dest_check, ..ready::spec() };
    lab.created(lab.create_with(|it| *it = spec)).await
}

async fn interfaces(lab: &Lab) -> Verdict {
    let interface = |group: &str, ipv6_prefix_count| NetworkInterface {
        subnet: ready::SUBNET.into(),
        security_groups: vec![group.into()],
        ipv6_prefix_count,
        ..NetworkInterface::default()
    };
    let both =
        vec![interface(ready::SECURITY_GROUP, Some(1)), interface(ready::SECURITY_GROUP_B, None)];
    let vm = launch_with(lab, both).await?;
    let real = lab.only_vm().await?.interfaces;
    let settings =
        real.iter().map(|it| (it.device_index, it.security_groups.concat(), it.source_dest_check));
    let expected =
        [(0, ready::SECURITY_GROUP.to_owned(), false), (1, ready::SECURITY_GROUP_B.into(), false)];
    same("each interface's index, groups and check", Vec::from_iter(settings), expected)?;
    let prefixes = Vec::from_iter(real.into_iter().flat_map(|it| it.ipv6_prefixes));
    same("the number of IPv6 prefixes", prefixes.len(), 1)?;
    same(
        "the IPv6 prefixes",
        lab.got(lab.get_by_id(&vm.provider_id)).await?.ipv6_prefixes,
        prefixes,
    )
}

async fn existing_interface(lab: &Lab) -> Verdict {
    let id = fresh_id("eni");
    lab.add(Resource::NetworkInterface(mock::NetworkInterface::new(&id))).await?;
    launch_with(lab, vec![NetworkInterface { id: id.clone(), ..NetworkInterface::default() }])
        .await?;
    let real = lab.only_vm().await?.interfaces;
    let attached = Vec::from_iter(real.into_iter().map(|it| (it.id, it.delete_on_termination)));
    same("the interfaces, and whether they go with the VM", attached, [(id, false)])
}
