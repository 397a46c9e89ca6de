//! CreateTags and DeleteTags.

use tokio::time::sleep;
use vmdriver::testkit::mock::{Seed, VmChange};

use super::*;

fn tag(key: &str, value: Option<&str>) -> Tag {
    Tag::builder().key(key).set_value(value.map(str::to_owned)).build()
}

fn seed(cloud: &Cloud, tags: impl IntoIterator<Item = (String, &'static str)>) -> String {
    let tags = tags.into_iter().map(|(key, value)| (key, value.to_owned())).collect();
    cloud.seed(Seed { tags, ..Seed::default() }).remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_removal_matches_by_key_and_by_a_value_if_it_has_one() {
    let (cloud, ec2) = setup();
    let id = seed(&cloud, ["a", "b", "c", "d", "aws:own"].map(|key| (key.into(), "1")));
    let keys = || Vec::from_iter(cloud.vms().remove(0).tags.into_keys());
    let named = [tag("a", None), tag("b", Some("1")), tag("c", Some("")), tag("absent", None)];
    let delete = || ec2.delete_tags().resources(&id);
    delete().set_tags(Some(named.into())).send().await.unwrap();
    assert_eq!(keys(), ["aws:own", "c", "d"]);

    let reserved = delete().tags(tag("aws:own", None));
    assert_eq!(refusal(reserved.send().await), "400 InvalidParameterValue");
    delete().send().await.unwrap();
    assert_eq!(keys(), ["aws:own"]);
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_a_tag_can_be_overwritten_and_awss_own_do_not_count() {
    let (cloud, ec2) = setup();
    let id = seed(&cloud, (1..50).map(|n| (n.to_string(), "")).chain([("aws:own".into(), "")]));
    let set = |key| ec2.create_tags().resources(&id).tags(tag(key, Some("new"))).send();
    set("50").await.unwrap();
    set("1").await.unwrap();
    assert_eq!(refusal(set("51").await), "400 TagLimitExceeded");
}

#[tokio::test(start_paused = true)]
async fn one_unknown_resource_fails_the_whole_call() {
    let (cloud, ec2) = setup();
    let id = seed(&cloud, [("a".into(), "1")]);
    let volume = cloud.vms()[0].volumes[0].id.clone();
    cloud.change_vm(&id, VmChange::Terminate);
    sleep(2 * SECOND).await;
    let delete = ec2.delete_tags().resources(&id).resources(volume).tags(tag("a", None));
    assert_eq!(refusal(delete.send().await), "400 InvalidVolume.NotFound");
    assert_eq!(cloud.vms()[0].tags.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_scoped_by_tag_denies_changes_to_a_hidden_vm() {
    let (cloud, ec2) = setup();
    cloud.configure(|it| it.hide_time = 10 * SECOND);
    let id = launched(launch(&ec2)).await;
    let set = || ec2.create_tags().resources(&id).tags(tag("a", None)).send();
    assert_eq!(refusal(set().await), "400 InvalidInstanceID.NotFound");

    cloud.configure(|it| it.deny_unknown_ids = true);
    assert_eq!(refusal(set().await), "403 UnauthorizedOperation");
    let terminate = ec2.terminate_instances().instance_ids(&id);
    assert_eq!(refusal(terminate.send().await), "403 UnauthorizedOperation");
    assert_eq!(state(&ec2, &id).await, "InvalidInstanceID.NotFound");
    sleep(10 * SECOND).await;
    set().await.unwrap();
}
