//! Filters, paging and regions.

use std::collections::BTreeSet;

use aws_config::Region;
use aws_sdk_ec2::operation::describe_instances::DescribeInstancesOutput;
use vmdriver::testkit::mock::Seed;

use super::*;

fn names(page: &DescribeInstancesOutput) -> Vec<String> {
    let instances = page.reservations().iter().flat_map(|it| it.instances());
    let tags = instances.flat_map(|it| it.tags()).filter(|tag| tag.key() == Some("Name"));
    tags.map(|tag| tag.value().unwrap().to_owned()).collect()
}

async fn named(ec2: &Client, values: &[&str]) -> Vec<String> {
    names(&ec2.describe_instances().filters(filter("tag:Name", values)).send().await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn filters_take_wildcards_and_escapes() {
    let (cloud, ec2) = setup();
    for name in ["web", "web1", "web12", "web*", "Web", "<&>"] {
        cloud.seed(Seed { name: name.into(), cluster: name.into(), ..Seed::default() });
    }
    assert_eq!(named(&ec2, &["web", "<&>"]).await, ["web", "<&>"]);
    assert_eq!(named(&ec2, &["web?"]).await, ["web", "web1", "web*"]);
    assert_eq!(named(&ec2, &["web*"]).await, ["web", "web1", "web12", "web*"]);
    assert_eq!(named(&ec2, &[r"web\*"]).await, ["web*"]);

    let both = (ec2.describe_instances().filters(filter("tag:Name", &["web", "web1"])))
        .filters(filter("tag-key", &["kubernetes.io/cluster/web1"]));
    assert_eq!(names(&both.send().await.unwrap()), ["web1"]);
}

#[tokio::test(start_paused = true)]
async fn a_renamed_vm_is_found_by_its_new_name_only() {
    let (cloud, ec2) = setup();
    let id = cloud.seed(Seed { name: "old".into(), ..Seed::default() }).remove(0);
    let tag = Tag::builder().key("Name").value("new").build();
    ec2.create_tags().resources(id).tags(tag).send().await.unwrap();
    assert_eq!(named(&ec2, &["old"]).await, [""; 0]);
    assert_eq!(named(&ec2, &["new"]).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_listing_has_limits() {
    let (_, ec2) = setup();
    let go = || ec2.describe_instances();
    let values = |count| {
        go().filters(filter("tag:a", &["x"; 100])).filters(filter("tag:b", &vec!["x"; count]))
    };
    values(100).send().await.unwrap();
    let cases = [
        (values(101), "FilterLimitExceeded"),
        (go().filters(filter("tag:a", &[&"x".repeat(256)])), "FilterLimitExceeded"),
        (go().set_filters(Some(vec![filter("tag:a", &["x"]); 51])), "FilterLimitExceeded"),
        (go().filters(filter("colour", &["x"])), "InvalidParameterValue"),
        (go().max_results(4), "InvalidParameterValue"),
        (go().max_results(1001), "InvalidParameterValue"),
        (go().max_results(5).instance_ids("i-00000000"), "InvalidParameterCombination"),
        (go().next_token("junk"), "InvalidPaginationToken"),
        (go().instance_ids("i-0"), "InvalidInstanceID.Malformed"),
    ];
    for (row, (request, code)) in cases.into_iter().enumerate() {
        assert_eq!(refusal(request.send().await), format!("400 {code}"), "row {row}");
    }
}

#[tokio::test(start_paused = true)]
async fn pages_hold_each_vm_once_however_ragged() {
    let (cloud, ec2) = setup();
    cloud.seed(Seed { count: 20, name: "vm-{n}".into(), ..Seed::default() });
    for ragged in [false, true] {
        cloud.configure(|settings| settings.ragged_pages = ragged);
        let pages = ec2.describe_instances().max_results(10).into_paginator().send();
        let pages: Vec<_> = pages.try_collect().await.unwrap().iter().map(names).collect();
        let sizes: Vec<_> = pages.iter().map(Vec::len).collect();
        assert!(if ragged { sizes[0] == 0 } else { sizes == [10, 10] }, "{sizes:?}");
        assert_eq!(pages.concat().len(), 20);
        assert_eq!(BTreeSet::from_iter(pages.concat()).len(), 20);
    }
}

#[tokio::test(start_paused = true)]
async fn regions_share_neither_vms_nor_tokens() {
    let (cloud, ec2) = setup();
    let config = cloud.sdk_config_in_memory().into_builder().region(Region::new("eu-west-1"));
    let ireland = client(&config.build());
    let here = launched(launch(&ec2).client_token("t")).await;
    let there = launched(launch(&ireland).client_token("t")).await;
    assert_eq!(state(&ireland, &here).await, "InvalidInstanceID.NotFound");
    let vm = describe(&ireland, &there).await.unwrap();
    assert_eq!(vm.placement().unwrap().availability_zone(), Some("eu-west-1a"));
    assert_eq!(vm.private_dns_name(), Some("ip-10-0-0-4.eu-west-1.compute.internal"));
}

#[tokio::test(start_paused = true)]
async fn pages_can_go_on_for_ever() {
    let (cloud, ec2) = setup();
    cloud.seed(Seed { count: 7, name: "vm-{n}".into(), ..Seed::default() });
    cloud.configure(|settings| settings.endless_pages = true);
    let (mut token, mut tokens, mut listed) = (None, BTreeSet::new(), 0);
    for _ in 0..20 {
        let page = ec2.describe_instances().max_results(5).set_next_token(token);
        let page = page.send().await.unwrap();
        listed += names(&page).len();
        token = page.next_token;
        tokens.insert(token.clone().unwrap());
    }
    assert_eq!((listed, tokens.len()), (7, 20));
}
