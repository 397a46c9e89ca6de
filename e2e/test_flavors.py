"""clusterctl's flavors for EKS and for a ClusterClass, in a real management cluster."""

import json
import os
from dataclasses import replace

import pytest

from e2e.rig.cluster_api import VERSION, need_cluster_api, start_management
from e2e.rig.kube import at, name_of, resource_of
from e2e.rig.manual import block_with, blocks_of, follow
from e2e.rig.tools import read, run
from e2e.rig.waits import eventually
from e2e.rig.workload import EKS, Workload


@pytest.fixture(scope="module")
def management(module_processes):
    return start_management(module_processes)


def test_the_eks_flavor_launches_the_image_for_nodeadm_under_the_eks_clusters_name(management):
    cluster = Workload(management, "eks", EKS)
    cluster.apply_flavor("workers-eks")
    cluster.until_ready(1)
    (machine,), (ours,), (vm,) = *map(cluster.kube.items, ("machines", "vmdrivermachines")), cluster.vms()
    assert "/1.34/amazon-linux-2023/" in at(ours, "spec.choices.image.ssmParameter")
    assert "kubernetes.io/cluster/eks_eks-control-plane" in vm["tags"]
    assert b"name: eks_eks-control-plane" in cluster.bootstrap_data(machine)


def add_class_of_capas(cluster):
    """The ClusterClass quick-start, whose one worker class has an AWSMachineTemplate."""
    kube = cluster.kube

    def template(kind, spec):
        kube.create(kind, "quick-start", spec={"template": {"spec": spec}})
        version = kube.api_versions[resource_of(kind)]
        return {"templateRef": {"apiVersion": version, "kind": kind, "name": "quick-start"}}

    workers = {
        "class": "default-worker",
        "bootstrap": template("KubeadmConfigTemplate", {"format": "cloud-config"}),
        "infrastructure": template("AWSMachineTemplate", {"instanceType": "PLACEHOLDER"}),
    }
    selector = {
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
        "kind": "AWSMachineTemplate",
        "matchResources": {"machineDeploymentClass": {"names": ["default-worker"]}},
    }
    change = {"op": "replace", "path": "/spec/template/spec/instanceType", "value": "m5.large"}
    spec = {
        "infrastructure": template("AWSClusterTemplate", {"region": "us-east-1"}),
        "controlPlane": template("StandInControlPlaneTemplate", {"region": "us-east-1"}),
        "workers": {"machineDeployments": [workers]},
        "patches": [{"name": "type", "definitions": [{"selector": selector, "jsonPatches": [change]}]}],
    }
    head = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "ClusterClass"}
    class_object = head | {"metadata": {"name": "quick-start"}, "spec": spec}
    kube.kubectl("create", "--filename=-", stdin=json.dumps(class_object))


def put_under_class(cluster):
    """Hands the running Cluster and its objects to the ClusterClass quick-start."""
    kube, name = cluster.kube, cluster.name
    owned = {"labels": {"topology.cluster.x-k8s.io/owned": "", "cluster.x-k8s.io/cluster-name": name}}
    kube.patch(f"awsclusters/{name}", metadata=owned)
    version = {"version": VERSION}
    kube.patch(f"standincontrolplanes/{cluster.control_plane}", metadata=owned, spec=version, status=version)
    workers = {"machineDeployments": [{"class": "default-worker", "name": "old", "replicas": 0}]}
    kube.patch(
        f"clusters/{name}",
        metadata={"annotations": {"unsafe.topology.cluster.x-k8s.io/disable-update-class-name-check": ""}},
        spec={"topology": {"classRef": {"name": "quick-start"}, "workers": workers, **version}},
    )


def test_workers_under_a_cluster_class_move_to_a_new_worker_class(management):
    cluster = Workload(management, "class")
    kube = cluster.kube
    add_class_of_capas(cluster)
    put_under_class(cluster)
    (old,) = eventually("the class's MachineDeployment", lambda: kube.names("machinedeployments"))

    def patch_workers(op, index, **more):
        change = {"op": op, "path": f"/spec/topology/workers/machineDeployments/{index}", **more}
        kube.kubectl("patch", "cluster", cluster.name, "--type=json", f"--patch={json.dumps([change])}")

    cluster.apply_flavor("workers-clusterclass")
    patch_file = management.release / "worker-class-patch.yaml"
    kube.kubectl("patch", "clusterclass", "quick-start", "--type=json", f"--patch-file={patch_file}")
    # Only the class's patch can now give the machine an image that exists.
    stale = {"template": {"spec": {"choices": {"image": {"name": "of-an-earlier-version"}}}}}
    kube.patch("vmdrivermachinetemplates/vmdriver-worker", spec=stale)
    patch_workers("add", "-", value={"class": "vmdriver-worker", "name": "vmdriver", "replicas": 1})
    cluster.until_ready(1)

    patch_workers("remove", 0)
    eventually("the old workers to go", lambda: old not in kube.names("machinedeployments"))
    (deployment,) = kube.items("machinedeployments")
    assert kube.names("machinehealthchecks") == [name_of(deployment)]
    assert len(cluster.live_vms()) == 1


def test_the_manuals_steps_add_workers_and_convert_a_template(management, processes):
    cluster = Workload(management, "demo")
    kube = cluster.kube
    kube.delete("secrets/vmdriver-aws")
    add_class_of_capas(cluster)
    put_under_class(cluster)
    eventually("the class's MachineDeployment", lambda: kube.names("machinedeployments"))
    cluster.deploy("AWSMachineTemplate", "md-0", 0, {"instanceType": "m5.large"})
    kubeconfig = processes.folder / "kubeconfig"
    kubeconfig.write_text(kube.kubectl("config", "view", "--flatten"))
    run("kubectl", "config", "set-context", "--current", "--namespace=demo", KUBECONFIG=str(kubeconfig))

    convert = replace(block_with("docs/cli.md", "vmdriver convert"), marker="")
    follow(
        processes,
        [*blocks_of(read("docs/cluster-api.md")), convert],
        KUBECONFIG=str(kubeconfig),
        PATH=f"{need_cluster_api()['clusterctl'].parent}:{os.environ['PATH']}",
        CLUSTERCTL_DISABLE_VERSIONCHECK="true",
        **management.cloud.variables,
    )
    kube.kubectl("create", "--filename", processes.folder / "checkout/workers.yaml")
    assert kube.get("vmdrivermachinetemplates/md-0")
    # One worker of the first steps, and three of the new worker class.
    cluster.until_ready(4)


def test_the_manuals_role_mapping_fits_an_eks_control_plane(management):
    cluster = Workload(management, "mapped", EKS)
    patch = block_with("docs/cluster-api.md", "mapRoles").text
    cluster.kube.kubectl("patch", cluster.network_path, "--type=merge", f"--patch={patch}")
    (role,) = at(cluster.kube.get(cluster.network_path), "spec.iamAuthenticatorConfig.mapRoles")
    assert role.keys() == {"rolearn", "username", "groups"}
