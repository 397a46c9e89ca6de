//! The `Name` tags that follow a batch.

use futures::StreamExt;
use vmdriver::testkit::mock::VmChange;

use super::{format::with_stored_batch, *};

const CREATE_TAGS: &str = "CreateTags";

impl Rig {
    fn named(&self) -> usize {
        self.cloud.vms().iter().filter(|vm| vm.name() == owner_of(vm)).count()
    }

    fn deny_tagging(&self) {
        let denial = Fault::error(CREATE_TAGS, 403, "UnauthorizedOperation", "Not authorized");
        self.cloud.inject(denial.forever());
    }
}

#[tokio::test(start_paused = true)]
async fn each_vm_and_what_its_launch_made_get_its_name_before_the_driver_stops() {
    let rig = Rig::about_to_batch().await;
    rig.cloud.configure(|it| (it.hide_time, it.start_time) = (secs(5), secs(20)));
    let vms = rig.create_all(pool(3)).await;
    assert_eq!(rig.named(), 0);
    let of_a_plugin = tags(&[("Name", "pvc"), ("kubernetes.io/cluster/demo", "owned")]);
    rig.cloud.change_vm(&vms[0].instance_id, VmChange::AttachVolume(of_a_plugin.clone()));

    rig.driver.drain().await;
    for vm in &vms {
        let real = rig.cloud.vm(&vm.instance_id).unwrap();
        let named = [&real.tags, &real.volumes[0].tags, &real.interfaces[0].tags];
        assert_eq!(named.map(|tags| &tags["Name"]), [&vm.name; 3]);
        assert_eq!(rig.get(&vm.name, "").await.unwrap().tags, vm.tags);
    }
    assert_eq!(rig.cloud.vm(&vms[0].instance_id).unwrap().volumes[1].tags, of_a_plugin);
    assert_eq!(rig.cloud.count(CREATE_TAGS), 3);
}

#[tokio::test(start_paused = true)]
async fn a_later_driver_names_what_it_watches_and_that_is_no_change() {
    let rig = with_stored_batch().await;
    sleep(WINDOW).await;
    let watch = rig.driver.watch(WatchVmsRequest { scope: scope() }).unwrap();
    let messages: Vec<_> = watch.take_until(sleep(secs(60))).map(Result::unwrap).collect().await;
    let mut names: Vec<_> = messages.iter().flat_map(|it| &it.vms).map(|vm| &vm.name).collect();
    names.sort();
    assert_eq!(names, ["web-1", "web-22", "web-3"]);
    assert_eq!(rig.named(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_person_has_given_is_kept() {
    let rig = Rig::about_to_batch().await;
    let id = rig.create_all(pool(2)).await.remove(0).instance_id;
    let mut renamed = rig.cloud.vm(&id).unwrap().tags;
    renamed.insert("Name".into(), "pet".into());
    rig.cloud.change_vm(&id, VmChange::Tags(renamed));
    sleep(secs(60)).await;
    assert_eq!((rig.get("", &id).await.unwrap().name, rig.named()), ("pet".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_tag_the_driver_gives_up_and_a_look_up_reads_only_its_own_batch() {
    let rig = Rig::about_to_batch().await;
    rig.deny_tagging();
    let vms = rig.create_all(pool(200)).await;
    sleep(secs(3600)).await;
    assert!(rig.cloud.count(CREATE_TAGS) <= 64, "{:?}", rig.cloud.counts());
    rig.cloud.clear_calls();
    sleep(secs(3600)).await;
    assert_eq!((rig.cloud.calls().len(), rig.named()), (0, 0));

    rig.cloud.configure(|settings| settings.max_page = 82);
    assert_eq!(rig.get(&vms[7].name, "").await.unwrap().instance_id, vms[7].instance_id);
    assert_eq!(rig.cloud.calls().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_roster_gives_way_to_a_members_own_tags() {
    let rig = with_stored_batch().await;
    sleep(WINDOW).await;
    let mut last = None;
    for (count, has_roster) in [(45, true), (46, false)] {
        let (name, tags) = ("web-22".into(), numbered_tags(count));
        let request = UpdateVmTagsRequest { scope: scope(), name, tags, ..Default::default() };
        let id = rig.driver.update_tags(request, soon()).await.unwrap().vm.unwrap().instance_id;
        let real = rig.cloud.vm(&id).unwrap().tags;
        assert_eq!((real.len(), real.contains_key("vmdriver:names:0")), (50, has_roster));
        last = Some(id);
    }
    assert_eq!(Some(rig.get("web-22", "").await.unwrap().instance_id), last);
}

#[tokio::test(start_paused = true)]
async fn the_roster_also_gives_way_if_only_a_volume_has_no_room() {
    let rig = with_stored_batch().await;
    sleep(WINDOW).await;
    let id = rig.get("web-22", "").await.unwrap().instance_id;
    let mut of_the_volume = rig.cloud.vm(&id).unwrap().tags;
    of_the_volume.insert("backup".into(), "daily".into());
    rig.cloud.change_vm(&id, VmChange::AttachVolume(of_the_volume));

    let (name, tags) = ("web-22".into(), numbered_tags(45));
    let request = UpdateVmTagsRequest { scope: scope(), name, tags, ..Default::default() };
    rig.driver.update_tags(request, soon()).await.unwrap();
    let volume = rig.cloud.vm(&id).unwrap().volumes.pop().unwrap().tags;
    assert_eq!((volume.len(), volume.contains_key("backup")), (50, true));
}
