//! UpdateVmTags. The conformance suite has the cases that hold for any driver.

use std::{collections::BTreeMap, ops::Range};

use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, VmChange};

use super::*;

type Tags = BTreeMap<String, String>;

fn numbered(numbers: Range<usize>) -> Tags {
    numbers.map(|n| (format!("tag-{n}"), "x".to_owned())).collect()
}

fn change(old: &Tags, new: &Tags) -> UpdateVmTagsRequest {
    let (tags, remove_tags) = (new.clone(), old.keys().cloned().collect());
    UpdateVmTagsRequest {
        scope: scope(),
        name: "a".into(),
        tags,
        remove_tags,
        ..Default::default()
    }
}

impl Rig {
    async fn with_vm_tagged(tags: &Tags) -> Self {
        let rig = Self::new();
        let request = create_with("a", |spec| spec.tags = tags.clone());
        rig.create(CreateVmRequest { wait: true, ..request }).await.unwrap();
        rig
    }

    async fn update(&self, request: UpdateVmTagsRequest) -> Result<Vm, Error> {
        Ok(self.driver.update_tags(request, soon()).await?.vm.unwrap())
    }

    /// Checks that the VM, its volume and its interface have `wanted`, besides the driver's tags.
    #[track_caller]
    fn assert_tags(&self, wanted: &Tags) {
        let vm = self.cloud.vms().remove(0);
        assert_eq!((&vm.volumes[0].tags, &vm.interfaces[0].tags), (&vm.tags, &vm.tags));
        let mut own = vm.tags;
        own.retain(|key, _| key != "Name" && !key.contains([':', '/']));
        assert_eq!(own, *wanted);
    }
}

#[tokio::test(start_paused = true)]
async fn it_waits_until_a_new_vm_and_its_parts_show() {
    for seed in 0..10 {
        let rig = Rig::on(&Cloud::seeded(seed));
        rig.cloud.configure(|it| (it.hide_time, it.flicker) = (secs(10), 0.5));
        rig.create(create("a")).await.unwrap();
        let new = numbered(0..2);
        assert_eq!(rig.update(change(&Tags::new(), &new)).await.unwrap().tags["tag-1"], "x");
        rig.assert_tags(&new);
    }
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_stays_pending_is_retryable_and_unchanged() {
    let rig = Rig::new();
    rig.cloud.configure(|it| it.start_time = secs(100));
    rig.create(create("a")).await.unwrap();
    let error = rig.update(change(&Tags::new(), &numbered(0..1))).await.unwrap_err();
    assert!(error.is_retryable() && !error.outcome_unknown(), "{error}");
    rig.assert_tags(&Tags::new());
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_is_known_by_its_number_of_tags_is_never_foreign_wherever_a_call_ends() {
    let (old, new) = (numbered(0..48), numbered(4..52));
    for action in ["CreateTags", "DeleteTags"] {
        for requests in 0..4 {
            let rig = Rig::with_vm_tagged(&old).await;
            rig.cloud.inject(Fault::disconnect(action).skip(requests).forever());
            rig.update(change(&old, &new)).await.unwrap_err();
            assert!(!rig.get("a", "").await.unwrap().foreign);
            rig.cloud.clear_faults();
            rig.update(change(&old, &new)).await.unwrap();
            rig.assert_tags(&new);
        }
    }

    let rig = Rig::with_vm_tagged(&old).await;
    let error = rig.update(change(&old, &numbered(0..46))).await.unwrap_err();
    assert_eq!((error.field(), error.is_retryable()), ("remove_tags", false));
    rig.assert_tags(&old);
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_names_its_field_and_changes_nothing() {
    let old = tags(&[("role", "node"), ("team", "a")]);
    let rig = Rig::with_vm_tagged(&old).await;
    let to = |pairs: &[(&str, &str)]| change(&old, &tags(pairs));
    let removing = |key: &str| change(&tags(&[(key, "")]), &old);
    for (request, field) in [
        (to(&[("", "x")]), "tags"),
        (to(&[("team", &"x".repeat(257))]), "tags"),
        (to(&[("team", "\u{1}")]), "tags"),
        (to(&[("VMDriver:spec", "x")]), "tags"),
        (to(&[("aws:own", "x")]), "tags"),
        (to(&[("Name", "b")]), "tags"),
        (to(&[("kubernetes.io/cluster/other", "owned")]), "tags"),
        (to(&[("kubernetes.io/cluster/demo", "shared")]), "tags"),
        (
            UpdateVmTagsRequest { scope: tagged_scope(&[("role", "")]), ..to(&[("role", "b")]) },
            "tags",
        ),
        (change(&old, &numbered(0..47)), "tags"),
        (removing(""), "remove_tags[0]"),
        (removing(&"k".repeat(129)), "remove_tags[0]"),
        (UpdateVmTagsRequest { name: String::new(), ..to(&[]) }, "name"),
    ] {
        let error = rig.update(request.clone()).await.unwrap_err();
        assert_eq!((error.reason(), error.field()), ("InvalidRequest", field), "{request:?}");
    }
    rig.assert_tags(&old);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_ec2_names_the_field_of_this_call_and_says_if_a_part_is_done() {
    let old = tags(&[("old", "a")]);
    let rig = Rig::with_vm_tagged(&old).await;
    let policy = serde_json::json!({"tag_policy": {"key": "team", "values": ["a"]}});
    rig.cloud.add(serde_json::from_value(policy).unwrap());
    let error = rig.update(change(&old, &tags(&[("team", "b")]))).await.unwrap_err();
    assert_eq!((error.field(), error.outcome_unknown()), ("tags", true), "{error}");
    assert!(!error.remedy().contains("spec."), "{}", error.remedy());
}

#[tokio::test(start_paused = true)]
async fn awss_own_tags_take_no_room_and_nothing_is_sent_for_no_change() {
    let rig = Rig::with_vm_tagged(&Tags::new()).await;
    rig.update(change(&tags(&[("Name", "")]), &tags(&[("Name", "a")]))).await.unwrap();
    assert_eq!(rig.cloud.count("CreateTags") + rig.cloud.count("DeleteTags"), 0);

    let mut vm = rig.cloud.vms().remove(0);
    vm.tags.insert("aws:backup".into(), "x".into());
    rig.cloud.change_vm(&vm.id, VmChange::Tags(vm.tags));
    sleep(WINDOW).await;
    assert_eq!(rig.update(change(&Tags::new(), &numbered(0..46))).await.unwrap().tags.len(), 51);
}
