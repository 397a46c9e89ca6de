//! What a worker takes from CAPA's cluster and from its Machine.

use serde_json::{Value, json};
use vmdriver::testkit::mock::{self, ready};

use super::OURS;
use crate::{
    tags::{add_foreign_tag, own_tags, until_tags},
    world::World,
};

/// The Cluster gets an object of this kind as CAPA would have filled it in, with `changes`.
pub async fn beside_capa(kind: &str, changes: Value) -> World {
    let world = World::with_provider(&["--own-identity-namespaces=test"]).await;
    let for_pods = json!({ "sigs.k8s.io/cluster-api-provider-aws/association": "secondary" });
    let subnets = json!([
        { "id": "public-a", "resourceID": ready::SUBNET_PUBLIC, "isPublic": true },
        { "id": "pods-a", "resourceID": ready::SUBNET, "tags": for_pods },
        { "id": "edge", "resourceID": ready::SUBNET, "zoneType": "local-zone" },
        { "id": "not-made-yet" },
        { "id": "private-b", "resourceID": ready::SUBNET_B },
        { "id": ready::SUBNET_C },
    ]);
    let tags =
        json!({ "team": "a", "cost": "a", "Name": "a", "kubernetes.io/cluster/old": "shared" });
    let mut object = json!({
        "spec": {
            "region": "eu-west-1",
            "sshKeyName": ready::KEY_PAIR,
            "additionalTags": tags,
            "network": { "vpc": { "id": ready::VPC }, "subnets": subnets },
            "identityRef": { "kind": "AWSClusterControllerIdentity", "name": "default" },
        },
        "status": { "networkStatus": { "securityGroups": {
            "node": { "id": ready::SECURITY_GROUP },
            "lb": { "id": ready::SECURITY_GROUP_B },
            "node-eks-additional": { "id": ready::SECURITY_GROUP_CONTROL_PLANE },
        } } },
    });
    json_patch::merge(&mut object, &changes);
    let for_all = json!({ "spec": { "allowedNamespaces": {} } });
    world.add("awsclustercontrolleridentities", "default", for_all);
    world.add(&format!("{}s", kind.to_lowercase()), "capa", object);
    let field = if kind == "AWSCluster" { "infrastructureRef" } else { "controlPlaneRef" };
    let reference = json!({ "apiGroup": "any.cluster.x-k8s.io", "kind": kind, "name": "capa" });
    world.patch("clusters", "demo", json!({ "spec": { field: reference } }));
    world
}

async fn launch(world: &mut World, name: &str, vm: Value) -> mock::Vm {
    world.add_worker(name, json!({ "vm": vm }));
    world.until_ready_is(name, "VmRunning").await;
    world.cloud.vm(&world.vm_id(name)).unwrap()
}

fn groups(vm: &mock::Vm) -> Vec<&str> {
    let mut groups: Vec<_> = vm.interfaces[0].security_groups.iter().map(String::as_str).collect();
    groups.sort_unstable();
    groups
}

#[tokio::test(start_paused = true)]
async fn workers_inherit_from_an_aws_cluster_and_spread_over_its_private_subnets() {
    let mut world = beside_capa("AWSCluster", json!({})).await;
    let vm = launch(&mut world, "a", json!({ "subnet": null, "tags": { "team": "b" } })).await;
    assert_eq!((&*vm.region, &*vm.parameters["KeyName"]), ("eu-west-1", ready::KEY_PAIR));
    assert_eq!(groups(&vm), [ready::SECURITY_GROUP, ready::SECURITY_GROUP_B]);
    assert_eq!((&*vm.tags["team"], &*vm.tags["cost"]), ("b", "a"));
    assert_eq!(world.ours("a")["spec"]["region"], "eu-west-1");

    for name in ["b", "c", "d"] {
        launch(&mut world, name, json!({ "subnet": null })).await;
    }
    let mut zones: Vec<_> = world.live_vms().into_iter().map(|vm| vm.zone).collect();
    zones.sort();
    assert_eq!(zones, ["eu-west-1b", "eu-west-1b", "eu-west-1c", "eu-west-1c"]);
}

#[tokio::test(start_paused = true)]
async fn what_a_worker_says_itself_wins() {
    let mut world = beside_capa("AWSCluster", json!({})).await;
    let own = json!({ "keyName": "", "securityGroups": [ready::SECURITY_GROUP_CONTROL_PLANE] });
    let vm = launch(&mut world, "a", own).await;
    assert_eq!((&*vm.interfaces[0].subnet, vm.parameters.get("KeyName")), (ready::SUBNET, None));
    assert_eq!(groups(&vm).len(), 3);

    let public = json!({ "subnet": null, "networkInterfaces": [{ "publicIp": true }] });
    assert_eq!(launch(&mut world, "b", public).await.interfaces[0].subnet, ready::SUBNET_PUBLIC);
}

#[tokio::test(start_paused = true)]
async fn an_eks_worker_waits_for_the_clusters_name_and_is_tagged_with_it() {
    let mut world = beside_capa("AWSManagedControlPlane", json!({})).await;
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "ClusterInfrastructureUnusable").await;
    let name = json!({ "spec": { "eksClusterName": "test_demo" } });
    world.patch("awsmanagedcontrolplanes", "capa", name);
    world.until_ready_is("a", "VmRunning").await;
    let vm = world.live_vms().remove(0);
    assert_eq!(vm.tags["kubernetes.io/cluster/test_demo"], "owned");
    assert_eq!(groups(&vm), [ready::SECURITY_GROUP, ready::SECURITY_GROUP_CONTROL_PLANE]);
}

#[tokio::test(start_paused = true)]
async fn no_worker_launches_without_the_clusters_groups_unless_capa_does_not_manage_them() {
    let mut world = beside_capa("AWSCluster", json!({ "status": null })).await;
    world.add_worker("a", json!({}));
    let message = world.until_ready_is("a", "ClusterInfrastructureUnusable").await;
    assert!(message.contains("the AWSCluster capa has no security group for the role node"));
    assert!(world.cloud.vms().is_empty());
    world.patch("awsclusters", "capa", super::annotation("cluster.x-k8s.io/managed-by", Some("")));
    world.until_ready_is("a", "VmRunning").await;
}

#[tokio::test(start_paused = true)]
async fn a_vm_is_in_its_machines_failure_domain_or_nowhere() {
    let mut world = beside_capa("AWSCluster", json!({})).await;
    for (name, changes) in [
        ("free", json!({ "vm": { "subnet": null } })),
        ("other-subnet", json!({})),
        (
            "other-zones",
            json!({ "vm": { "subnet": null }, "choices": { "zones": ["eu-west-1b"] } }),
        ),
    ] {
        world.add_worker(name, changes);
        world.patch("machines", name, json!({ "spec": { "failureDomain": "eu-west-1c" } }));
    }
    world.until_ready_is("free", "VmRunning").await;
    world.pass(30).await;
    assert_eq!(world.cloud.vms().into_iter().map(|vm| vm.zone).collect::<Vec<_>>(), ["eu-west-1c"]);
    for name in ["other-subnet", "other-zones"] {
        let message = world.ready(name)["message"].to_string();
        assert!(message.contains("eu-west-1"), "{name}: {message}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_the_clusters_tags_or_the_workers_reaches_the_vm() {
    let mut world = beside_capa("AWSCluster", json!({})).await;
    let vm = launch(&mut world, "a", json!({ "tags": { "team": "b" } })).await;
    assert_eq!(vm.tags["vmdriver.internal/pool"], "md");
    add_foreign_tag(&world);
    let tags = json!({ "team": "c", "cost": null, "tier": "web" });
    world.patch("awsclusters", "capa", json!({ "spec": { "additionalTags": tags } }));
    until_tags(&mut world, json!({ "team": "b", "tier": "web", "backup": "daily" })).await;

    world.patch(OURS, "a", json!({ "spec": { "vm": { "tags": null } } }));
    let inherited = json!({ "team": "c", "tier": "web", "backup": "daily" });
    until_tags(&mut world, inherited.clone()).await;

    // A cluster that cannot be read has not given up its tags.
    world.delete("awsclusters", "capa");
    world.throughout(90, "the tags stay", |world| own_tags(world) == [inherited.clone()]).await;
    assert_eq!((world.cloud.vms().len(), world.ready("a")["status"].take()), (1, json!("True")));
}

#[tokio::test(start_paused = true)]
async fn a_worker_in_a_dual_stack_subnet_gets_a_primary_ipv6_address() {
    let subnets = json!([
        { "id": ready::SUBNET_B, "isIpv6": true },
        { "id": ready::SUBNET_C, "isIpv6": true },
        { "id": ready::SUBNET, "isPublic": true },
    ]);
    for (ipv6, is_dual_stack) in [(json!({}), true), (Value::Null, false)] {
        let network = json!({ "vpc": { "ipv6": ipv6 }, "subnets": subnets });
        let mut world = beside_capa("AWSCluster", json!({ "spec": { "network": network } })).await;
        let declines = json!({ "subnet": null, "networkInterfaces": [{ "primaryIpv6": false }] });
        for (name, vm, gets_one) in [
            ("inherits", json!({ "subnet": null }), is_dual_stack),
            ("names", json!({ "subnet": ready::SUBNET_B }), is_dual_stack),
            ("ipv4-only", json!({}), false),
            ("declines", declines, false),
        ] {
            let vm = launch(&mut world, name, vm).await;
            let first = &vm.interfaces[0];
            let shown = (first.primary_ipv6, first.ipv6_addresses.len(), groups(&vm).len());
            assert_eq!(shown, (gets_one, gets_one.into(), 2), "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_worker_reads_nothing_and_keeps_its_back_off() {
    let mut world = beside_capa("AWSCluster", json!({})).await;
    world.cloud.deny(ready::KEY_ID, "RunInstances");
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "AccessDenied").await;
    let (reads, launches) = (world.api.reads().len(), world.cloud.count("RunInstances"));
    for second in 0..25 {
        world.patch(OURS, "a", super::annotation("wake", Some(&second.to_string())));
        world.pass(1).await;
    }
    // The cluster is polled, however many workers it has.
    assert!(world.api.reads()[reads..].len() <= 1, "{:?}", world.api.reads());
    assert_eq!(world.cloud.count("RunInstances"), launches);
}

#[tokio::test(start_paused = true)]
async fn a_search_for_subnets_keeps_to_the_clusters_vpc() {
    // It hands down no groups, which would rule out another VPC by themselves.
    let mut unmanaged = super::annotation("cluster.x-k8s.io/managed-by", Some(""));
    unmanaged["spec"] = json!({ "network": { "vpc": { "id": ready::OTHER_VPC } } });
    let mut world = beside_capa("AWSCluster", unmanaged).await;
    let filter = |name, value| json!({ "filters": [{ "name": name, "values": [value] }] });
    for (name, subnets) in [
        ("in-it", filter("availability-zone", "*")),
        ("tagged-elsewhere", json!({ "tags": { "tier": "nodes" } })),
        ("by-id", json!({ "ids": [ready::SUBNET] })),
        ("by-vpc", filter("vpc-id", ready::VPC)),
    ] {
        let spec = json!({ "vm": { "subnet": null }, "choices": { "subnets": subnets } });
        world.add_worker(name, spec);
    }
    for name in ["in-it", "by-id", "by-vpc"] {
        world.until_ready_is(name, "VmRunning").await;
    }
    let vm = world.cloud.vm(&world.vm_id("in-it")).unwrap();
    assert_eq!(vm.interfaces[0].subnet, ready::SUBNET_OTHER_VPC);
    let message = world.until_ready_is("tagged-elsewhere", "SubnetNotFound").await;
    assert!(message.contains(ready::OTHER_VPC), "{message}");
}
