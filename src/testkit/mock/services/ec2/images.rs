//! DescribeImages and DescribeSnapshots.

use super::{
    Context, Reply, ids,
    listing::{Listing, Row},
};
use crate::testkit::mock::{
    Image,
    protocol::{Refusal, ensure},
    ready::ACCOUNT,
};

const FILTERS: &[&str] = &[
    "architecture",
    "block-device-mapping.delete-on-termination",
    "block-device-mapping.device-name",
    "block-device-mapping.snapshot-id",
    "block-device-mapping.volume-size",
    "block-device-mapping.volume-type",
    "creation-date",
    "description",
    "ena-support",
    "hypervisor",
    "image-id",
    "image-type",
    "is-public",
    "name",
    "owner-alias",
    "owner-id",
    "platform",
    "product-code",
    "root-device-name",
    "root-device-type",
    "state",
    "virtualization-type",
];

/// API model, Owners: what may stand there besides an account's number.
const ALIASES: &[&str] = &["self", "amazon", "aws-backup-vault", "aws-marketplace"];

fn creation_date(image: &Image) -> String {
    format!("{:.3}", image.created)
}

fn row(image: &Image) -> Row<'_, &Image> {
    Row::new(&image.id, image)
        .tagged(&image.tags)
        .with("architecture", &image.architecture)
        .with("block-device-mapping.delete-on-termination", image.delete_on_termination)
        .with("block-device-mapping.device-name", &image.root_device)
        .with("block-device-mapping.snapshot-id", &image.snapshot)
        .with("block-device-mapping.volume-size", image.size_gib)
        .with("block-device-mapping.volume-type", "gp3")
        .with("creation-date", creation_date(image))
        .with("ena-support", image.ena)
        .with("hypervisor", "xen")
        .with("image-id", &image.id)
        .with("image-type", "machine")
        .with("is-public", image.owner != ACCOUNT)
        .with("name", &image.name)
        .with_each("owner-alias", &image.owner_alias)
        .with("owner-id", &image.owner)
        .with_each("platform", &image.platform)
        .with("root-device-name", &image.root_device)
        .with("root-device-type", image.root_device_type())
        .with("state", &image.state)
        .with("virtualization-type", "hvm")
}

fn is_owned_by(image: &Image, owner: &str) -> bool {
    image.owner == if owner == "self" { ACCOUNT } else { owner }
        || image.owner_alias.as_deref() == Some(owner)
}

pub(super) fn images(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "ImageId", FILTERS)?;
    let owners = cx.form.list("Owner");
    for owner in &owners {
        let is_account = owner.len() == 12 && owner.bytes().all(|it| it.is_ascii_digit());
        ensure(is_account || ALIASES.contains(owner), || {
            Refusal::client("InvalidUserID.Malformed", format!("Invalid user id: \"{owner}\""))
        })?;
    }
    let named = !listing.ids.is_empty();
    let with_deprecated = named || cx.form.flag("IncludeDeprecated")?;
    let with_disabled = named || cx.form.flag("IncludeDisabled")?;
    let mut rows: Vec<_> = cx.account.images_in(&cx.region.name).map(row).collect();
    listing.require(&ids::IMAGE, &rows)?;
    rows.retain(|&Row { item: image, .. }| {
        // API model, ImageAllowed: an image outside the Allowed AMIs setting cannot be discovered.
        image.allowed
            && (owners.is_empty() || owners.iter().any(|owner| is_owned_by(image, owner)))
            // API model, IncludeDeprecated: its owner sees a deprecated image in any case.
            && (with_deprecated || !image.deprecated || image.owner == ACCOUNT)
            && (with_disabled || image.state != "disabled")
    });
    listing.reply(cx, "imagesSet", rows, |xml, image| {
        xml.text("imageId", &image.id);
        xml.text("imageState", &image.state);
        xml.optional("name", Some(&image.name).filter(|name| !name.is_empty()));
        xml.text("imageOwnerId", &image.owner);
        xml.optional("imageOwnerAlias", image.owner_alias.as_ref());
        xml.text("creationDate", &creation_date(image));
        xml.optional("deprecationTime", image.deprecated.then(|| creation_date(image)));
        xml.value("isPublic", image.owner != ACCOUNT);
        xml.text("imageType", "machine");
        xml.optional("platform", image.platform.as_ref());
        xml.text("architecture", &image.architecture);
        xml.text("virtualizationType", "hvm");
        xml.value("enaSupport", image.ena);
        xml.optional("bootMode", image.boot_mode.as_ref());
        xml.optional("imdsSupport", image.imdsv2.then_some("v2.0"));
        xml.text("rootDeviceType", image.root_device_type());
        xml.text("rootDeviceName", &image.root_device);
        let devices = image.ebs_devices().into_iter().chain(&image.ephemeral_device);
        xml.items("blockDeviceMapping", devices, |xml, device| {
            xml.text("deviceName", device);
            if image.ephemeral_device.as_ref() == Some(device) {
                return xml.text("virtualName", "ephemeral0");
            }
            xml.nest("ebs", |xml| {
                xml.text("snapshotId", &image.snapshot);
                xml.value("volumeSize", image.size_gib);
                xml.text("volumeType", "gp3");
                xml.value("deleteOnTermination", image.delete_on_termination);
                let snapshot = cx.account.resources.snapshots.get(&image.snapshot);
                xml.value("encrypted", snapshot.is_some_and(|it| it.encrypted));
            });
        });
    })
}

pub(super) fn snapshots(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "SnapshotId", &["snapshot-id"])?;
    let snapshots = cx.account.resources.snapshots.values();
    let rows: Vec<_> =
        snapshots.map(|it| Row::new(&it.id, it).with("snapshot-id", &it.id)).collect();
    listing.require(&ids::SNAPSHOT, &rows)?;
    listing.reply(cx, "snapshotSet", rows, |xml, snapshot| {
        xml.text("snapshotId", &snapshot.id);
        xml.text("status", "completed");
        xml.text("ownerId", ACCOUNT);
        xml.value("volumeSize", snapshot.size_gib);
        xml.value("encrypted", snapshot.encrypted);
    })
}
