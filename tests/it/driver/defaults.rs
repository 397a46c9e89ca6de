//! What a launch gets where its spec is silent.

use vmdriver::testkit::mock::{self, Image, Resource, Snapshot};

use super::*;

const DATA: &str = "/dev/xvdb";

/// The VM that a spec launches from `image`.
async fn launched(image: Image, change: impl FnOnce(&mut VmSpec)) -> mock::Vm {
    let rig = Rig::new();
    let encrypted = Snapshot { encrypted: true, ..Snapshot::new("snap-0000000e") };
    rig.cloud.add(Resource::Snapshot(encrypted));
    rig.cloud.add(Resource::Image(image));
    rig.create(create_with("web", change)).await.unwrap();
    rig.cloud.vms().remove(0)
}

fn image_with_two_volumes() -> Image {
    Image {
        data_device: Some(DATA.into()),
        ephemeral_device: Some("/dev/xvdc".into()),
        ..Image::new(ready::IMAGE)
    }
}

fn encrypted(vm: &mock::Vm) -> Vec<bool> {
    vm.volumes.iter().map(|volume| volume.encrypted).collect()
}

#[tokio::test(start_paused = true)]
async fn each_set_of_defaults_fills_in_its_own_options_under_the_same_token() {
    let mut tokens = Vec::new();
    for (defaults, metadata, is_encrypted) in [
        ("", [Some("required"), Some("1")], true),
        ("ec2", [None, None], false),
        ("cluster-api", [Some("optional"), Some("1")], false),
    ] {
        let vm = launched(image_with_two_volumes(), |spec| spec.defaults = defaults.into()).await;
        let sent = ["HttpTokens", "HttpPutResponseHopLimit"]
            .map(|name| vm.parameters.get(&format!("MetadataOptions.{name}")).map(String::as_str));
        assert_eq!((sent, encrypted(&vm)), (metadata, vec![is_encrypted; 2]), "{defaults:?}");
        tokens.push(vm.token);
    }
    tokens.dedup();
    assert_eq!(tokens.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn unknown_defaults_are_refused() {
    let request = create_with("web", |spec| spec.defaults = "EC2".into());
    assert_eq!(Rig::new().create(request).await.unwrap_err().field(), "spec.defaults");
}

#[tokio::test(start_paused = true)]
async fn every_ebs_volume_is_encrypted_but_one_that_the_spec_exempts() {
    let device = |name: &str| BlockDevice { device_name: name.into(), ..BlockDevice::default() };
    let from = |snapshot: &str| BlockDevice { snapshot: snapshot.into(), ..device("/dev/sdf") };
    for (own, expected) in [
        (BlockDevice { size_gib: Some(20), ..device("") }, &[true, true][..]),
        (BlockDevice { kms_key: ready::KMS_KEY.into(), ..device("") }, &[true, true]),
        (BlockDevice { encrypted: Some(false), ..device("") }, &[false, true]),
        (BlockDevice { encrypted: Some(false), ..device(DATA) }, &[true, false]),
        (BlockDevice { no_device: true, ..device(DATA) }, &[true]),
        (BlockDevice { virtual_name: "ephemeral1".into(), ..device(DATA) }, &[true]),
        (from(ready::SNAPSHOT), &[true; 3]),
        (from("snap-0000000e"), &[true; 3]),
    ] {
        let vm = launched(image_with_two_volumes(), |it| it.block_devices.push(own.clone())).await;
        assert_eq!(encrypted(&vm), expected, "{own:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_with_nothing_to_encrypt_gets_no_mapping() {
    let in_store = Image { instance_store: true, ..image_with_two_volumes() };
    let already_encrypted = Image { snapshot: "snap-0000000e".into(), ..image_with_two_volumes() };
    for (image, expected) in [(in_store, vec![]), (already_encrypted, vec![true; 2])] {
        let vm = launched(image, |_| {}).await;
        assert_eq!(encrypted(&vm), expected);
        assert!(!vm.parameters.keys().any(|name| name.starts_with("BlockDeviceMapping")));
    }
}

/// The same happens when an upgrade changes the defaults while a launch is in flight.
#[tokio::test(start_paused = true)]
async fn a_hidden_vm_that_had_other_defaults_is_not_launched_again() {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.hide_time = secs(200));
    let first = rig.create(create_with("web", |spec| spec.defaults = "ec2".into())).await.unwrap();

    let restarted = Rig::on(&rig.cloud);
    assert_eq!(reason(restarted.create(create("web")).await), "LaunchUnsettled");
    tokio::time::sleep(WINDOW).await;
    assert_eq!(restarted.create(create("web")).await.unwrap().instance_id, first.instance_id);
    assert_eq!(rig.cloud.vms().len(), 1);
}
