//! What a worker takes from CAPA's cluster and from its Machine.

use serde_json::{Value, json};
use vmdriver::testkit::mock::{self, ready};

use crate::world::World;

/// The Cluster gets an object of this kind as CAPA would have filled it in, with `changes`.
async fn beside_capa(kind: &str, changes: Value) -> World {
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
async fn the_drivers_identity_does_not_stand_in_for_one_that_the_cluster_has_of_its_own() {
    let mut world = beside_capa("AWSCluster", json!({})).await;
    world.add_worker("before", json!({ "credentialsSecretRef": null }));
    world.until_ready_is("before", "VmRunning").await;

    let identity = json!({ "kind": "AWSClusterRoleIdentity", "name": "team-a" });
    world.patch("awsclusters", "capa", json!({ "spec": { "identityRef": identity } }));
    world.add_worker("a", json!({ "credentialsSecretRef": null }));
    let message = world.until_ready_is("a", "ClusterIdentityNotInherited").await;
    assert!(message.contains("AWSClusterRoleIdentity team-a"), "{message}");
    assert_eq!(world.cloud.vms().len(), 1);

    let named = json!({ "spec": { "credentialsSecretRef": { "name": "aws" } } });
    world.patch(super::OURS, "a", named);
    world.until_ready_is("a", "VmRunning").await;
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
