//! Block device mappings, laid over the image's own.

use std::{collections::BTreeSet, ops::RangeInclusive};

use crate::testkit::mock::{
    Image, InstanceType, Settings, Volume,
    protocol::{Form, Refusal, ensure},
    services::ec2::ids,
    state::Account,
};

struct VolumeType {
    name: &'static str,
    gib: RangeInclusive<u32>,
    /// Where IOPS can be provisioned: their range, and the most for each GiB.
    iops: Option<(RangeInclusive<u32>, u32)>,
}

const TYPES: &[VolumeType] = &[
    VolumeType { name: "gp3", gib: 1..=65_536, iops: Some((3000..=80_000, 500)) },
    VolumeType { name: "io1", gib: 4..=16_384, iops: Some((100..=64_000, 50)) },
    VolumeType { name: "io2", gib: 4..=65_536, iops: Some((100..=256_000, 1000)) },
    VolumeType { name: "gp2", gib: 1..=16_384, iops: None },
    VolumeType { name: "standard", gib: 1..=1024, iops: None },
    VolumeType { name: "st1", gib: 125..=16_384, iops: None },
    VolumeType { name: "sc1", gib: 125..=16_384, iops: None },
];
const GP3_BASE_IOPS: u32 = 3000;
const GP3_THROUGHPUT: RangeInclusive<u32> = 125..=2000;

fn bad_mapping(message: impl Into<String>) -> Refusal {
    Refusal::client("InvalidBlockDeviceMapping", message)
}

/// The root volume comes first.
pub(super) fn plan(form: &Form, image: &Image, account: &Account) -> Result<Vec<Volume>, Refusal> {
    let of_image = |device: &String| Volume {
        device: device.clone(),
        size_gib: image.size_gib,
        volume_type: "gp3".into(),
        snapshot: Some(image.snapshot.clone()),
        encrypted: account.resources.snapshots.get(&image.snapshot).is_some_and(|it| it.encrypted),
        delete_on_termination: image.delete_on_termination,
        ..Volume::default()
    };
    let mut volumes: Vec<_> = image.ebs_devices().into_iter().map(of_image).collect();
    let mut devices = BTreeSet::new();
    for mapping in form.structures("BlockDeviceMapping") {
        let device = mapping.get("DeviceName").filter(|name| !name.is_empty());
        let device = device.ok_or_else(|| bad_mapping("Missing device name"))?;
        let is_root = device == image.root_device;
        let short = device.strip_prefix("/dev/").unwrap_or(device);
        let letters = short.strip_prefix("sd").or(short.strip_prefix("xvd")).unwrap_or("");
        let valid =
            (1..=2).contains(&letters.len()) && letters.bytes().all(|it| it.is_ascii_lowercase());
        ensure(is_root || valid || device == "/dev/sda1", || {
            bad_mapping(format!("Invalid device name {device}"))
        })?;
        ensure(devices.insert(device), || {
            bad_mapping(format!(
                "The device '{device}' is used in more than one block-device mapping"
            ))
        })?;

        if mapping.get("NoDevice").or(mapping.get("VirtualName")).is_some() {
            ensure(!is_root, || bad_mapping("The root device must be an EBS volume"))?;
            // API model, VirtualName.
            let name = mapping.get("VirtualName").unwrap_or("ephemeral0");
            let number = name.strip_prefix("ephemeral").and_then(|it| it.parse::<u8>().ok());
            ensure(number.is_some(), || bad_mapping(format!("Invalid virtualName '{name}'")))?;
            volumes.retain(|volume| volume.device != device);
        } else if image.instance_store {
            // The words are from hashicorp/packer#1546.
            let message = "EBS block device mappings not supported for instance-store AMIs.";
            return Err(Refusal::client("UnsupportedOperation", message));
        } else if let Some(of_image) = volumes.iter_mut().find(|volume| volume.device == device) {
            *of_image = volume(&mapping, of_image.clone(), account)?;
        } else {
            let blank = Volume {
                device: device.to_owned(),
                volume_type: "gp2".into(),
                delete_on_termination: true,
                ..Volume::default()
            };
            volumes.push(volume(&mapping, blank, account)?);
        }
    }
    // EBS User Guide, "Volume types": the two HDD types cannot boot a VM.
    let root_type = volumes.first().map_or("", |root| &root.volume_type);
    ensure(!matches!(root_type, "st1" | "sc1"), || {
        Refusal::combination(format!("{root_type} volumes cannot be used as a boot volume."))
    })?;
    Ok(volumes)
}

/// API model, EnableEbsEncryptionByDefault: every new volume is then encrypted, whatever the launch
/// says, and a type that takes no encrypted volumes no longer launches.
pub(super) fn encrypt(
    volumes: &mut [Volume],
    instance_type: &InstanceType,
    settings: &Settings,
) -> Result<(), Refusal> {
    volumes.iter_mut().for_each(|volume| volume.encrypted |= settings.default_encryption);
    ensure(instance_type.ebs_encryption || volumes.iter().all(|it| !it.encrypted), || {
        let message = "Encrypted volumes are not supported on this instance type.";
        Refusal::client("EncryptedVolumesNotSupported", message)
    })
}

fn volume(mapping: &Form, mut base: Volume, account: &Account) -> Result<Volume, Refusal> {
    if let Some(id) = mapping.get("Ebs.SnapshotId") {
        let snapshot = ids::SNAPSHOT.found(id, account.resources.snapshots.get(id))?;
        (base.size_gib, base.encrypted) = (snapshot.size_gib, snapshot.encrypted);
        base.snapshot = Some(id.to_owned());
    }
    // API model, Encrypted: encryption cannot be removed. The message is from aws/aws-sdk-net#515.
    let encrypted = mapping.parse("Ebs.Encrypted")?;
    ensure(!base.encrypted || encrypted != Some(false), || {
        bad_mapping(format!(
            "the encrypted flag cannot be specified since device {} has a snapshot specified.",
            base.device
        ))
    })?;
    let size_gib = match (mapping.parse::<u32>("Ebs.VolumeSize")?, &base.snapshot) {
        (None, None) => return Err(Refusal::missing("size or snapshotId")),
        (Some(size), Some(snapshot)) if size < base.size_gib => {
            return Err(bad_mapping(format!(
                "Volume of size {size}GB is smaller than  snapshot '{snapshot}', expect size >= {}GB",
                base.size_gib
            )));
        }
        (size, _) => size.unwrap_or(base.size_gib),
    };
    let volume = Volume {
        size_gib,
        volume_type: mapping.get("Ebs.VolumeType").unwrap_or(&base.volume_type).to_owned(),
        iops: mapping.parse("Ebs.Iops")?,
        throughput: mapping.parse("Ebs.Throughput")?,
        encrypted: encrypted.unwrap_or(base.encrypted),
        kms_key: mapping.get("Ebs.KmsKeyId").map(str::to_owned),
        delete_on_termination: mapping
            .parse("Ebs.DeleteOnTermination")?
            .unwrap_or(base.delete_on_termination),
        ..base
    };
    ensure(encrypted == Some(true) || volume.kms_key.is_none(), || {
        let message = "The parameter KmsKeyId requires the parameter Encrypted to be set.";
        Refusal::client("InvalidParameterDependency", message)
    })?;
    check_performance(&volume).map(|()| volume)
}

fn check_performance(volume: &Volume) -> Result<(), Refusal> {
    let (name, size) = (volume.volume_type.as_str(), volume.size_gib);
    let kind = TYPES.iter().find(|kind| kind.name == name);
    let kind = kind.ok_or_else(|| Refusal::invalid_value("volumeType", name))?;
    ensure(kind.gib.contains(&size), || Refusal::invalid_value("volumeSize", &size.to_string()))?;
    match (volume.iops, &kind.iops) {
        (Some(_), None) => {
            let message = format!("The parameter iops is not supported for {name} volumes.");
            return Err(Refusal::combination(message));
        }
        (None, Some(_)) if name != "gp3" => {
            let message = format!("The parameter iops must be specified for {name} volumes.");
            return Err(Refusal::combination(message));
        }
        (Some(iops), Some((range, per_gib))) => {
            ensure(range.contains(&iops), || Refusal::invalid_value("iops", &iops.to_string()))?;
            ensure(iops <= size * per_gib || (name == "gp3" && iops == GP3_BASE_IOPS), || {
                let ratio = f64::from(iops) / f64::from(size);
                Refusal::invalid(format!(
                    "Iops to volume size ratio of {ratio:.6} is too high; maximum is {per_gib}"
                ))
            })?;
        }
        (None, _) => {}
    }
    let Some(throughput) = volume.throughput else { return Ok(()) };
    ensure(name == "gp3", || {
        Refusal::combination("throughput can only be specified for volumeType gp3.")
    })?;
    ensure(GP3_THROUGHPUT.contains(&throughput), || {
        Refusal::invalid_value("throughput", &throughput.to_string())
    })?;
    let ratio = f64::from(throughput) / f64::from(volume.iops.unwrap_or(GP3_BASE_IOPS));
    ensure(ratio <= 0.25, || {
        Refusal::invalid(format!(
            "Throughput (MiBps) to iops ratio of {ratio:.6} is too high; maximum is 0.250000 MiBps \
             per iops"
        ))
    })
}
