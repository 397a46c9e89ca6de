"""Gives the real CAPA and our provider the same input, and compares what they do with it."""

import base64
import hashlib
import re
from fnmatch import fnmatchcase

import pytest
import yaml

from e2e.rig.cloud import IMAGE, ROLE, ZONES
from e2e.rig.cluster_api import start_management
from e2e.rig.kube import at, condition, name_of
from e2e.rig.tools import program, read, run
from e2e.rig.waits import eventually
from e2e.rig.workload import CAPAS_WORKER, EKS, Workload

# Some of CAPA's own cluster templates, by their flavor, and the kind that has their network.
FLAVORS = {
    "": "AWSCluster",
    "dualstack-ipv4-primary": "AWSCluster",
    "dualstack-ipv6-primary": "AWSCluster",
    "eks": EKS,
}
VARIABLES = {
    "AWS_SSH_KEY_NAME": "admin",
    "AWS_NODE_MACHINE_TYPE": "m5a.large",
    "AWS_CONTROL_PLANE_MACHINE_TYPE": "m5.large",
}


@pytest.fixture(scope="module")
def management(module_processes):
    return start_management(module_processes)


def start_from_capas_template(management, flavor):
    """A Cluster with the network settings and the workers of that template."""
    name = flavor or "stock"
    generated = management.generate("aws", flavor, name, **VARIABLES)
    objects = list(filter(None, yaml.load_all(generated, yaml.CSafeLoader)))
    (network,) = (it for it in objects if it["kind"] == FLAVORS[flavor])
    cluster = Workload(management, name, FLAVORS[flavor], **network["spec"])
    workers = {it["kind"]: it for it in objects if name_of(it) == f"{name}-md-0"}
    # The mock cloud has no Secrets Manager.
    at(workers["AWSMachineTemplate"], "spec.template.spec")["cloudInit"] = {
        "insecureSkipSecretsManager": True
    }
    # Our provider would otherwise be free to take any subnet. CAPA would take the first zone's.
    at(workers["MachineDeployment"], "spec.template.spec")["failureDomain"] = ZONES[1]
    cluster.kube.kubectl("create", "--filename=-", stdin=yaml.dump_all(workers.values()))
    return cluster


def migrate(cluster):
    """Follows the manual's steps for a MachineDeployment of CAPA's."""
    kube, name = cluster.kube, f"{cluster.name}-md-0"
    kinds = re.search(r"kubectl get (\S+) -o yaml", read("docs/cli.md"))[1]
    theirs = kube.kubectl("get", kinds, "--output=yaml")
    ours = run(program("vmdriver"), "convert", "--file=-", f"--template={name}", stdin=theirs)
    kube.kubectl("create", "--filename=-", stdin=ours)
    credentials = {"credentialsSecretRef": {"name": "vmdriver-aws"}}
    kube.patch(f"vmdrivermachinetemplates/{name}", spec={"template": {"spec": credentials}})
    edit = {"infrastructureRef": {"kind": "VmdriverMachineTemplate"}}
    kube.patch(f"machinedeployments/{name}", spec={"template": {"spec": edit}})


def launch_request(cluster, kind, secrets):
    """The RunInstances of the Machine of that kind, once it has a Node. Tags go by resource and key."""

    def joined():
        machines = cluster.kube.items("machines")
        return [
            it
            for it in machines
            if at(it, "spec.infrastructureRef.kind") == kind and at(it, "status.nodeRef")
        ]

    (machine,) = eventually(f"the Node of a {kind} in {cluster.name}", joined)
    launches = [
        it["parameters"] for it in cluster.cloud.send("GET", "calls") if it["action"] == "RunInstances"
    ]
    (parameters,) = (it for it in launches if name_of(machine) in it.values())

    request = {}
    for name, value in parameters.items():
        if tag := re.fullmatch(r"(TagSpecification\.\d+)(\.Tag\.\d+)\.Key", name):
            resource = parameters[f"{tag[1]}.ResourceType"]
            request[value, resource] = parameters[f"{tag[1]}{tag[2]}.Value"]
        elif not name.startswith("TagSpecification."):
            request[name, ""] = value
    its_own = {name_of(machine): "the Machine's name"}
    # The mock records a digest of the user data. kubeadm's provider sometimes writes the data twice.
    for version in secrets:
        if name_of(version) == at(machine, "spec.bootstrap.dataSecretName"):
            digest = hashlib.sha256(base64.b64decode(version["data"]["value"])).hexdigest()
            its_own[f"sha256:{digest}"] = "the Machine's bootstrap data"
    return {key: its_own.get(value, value) for key, value in request.items()}


@pytest.fixture(scope="module")
def launches(management):
    """For each flavor, CAPA's request and then ours. The Clusters go through the steps side by side."""
    secrets = management.kube.within("").record("secrets")
    clusters = {flavor: start_from_capas_template(management, flavor) for flavor in FLAVORS}
    capas = {flavor: launch_request(it, "AWSMachine", secrets) for flavor, it in clusters.items()}
    for cluster in clusters.values():
        migrate(cluster)
    ours = {flavor: launch_request(it, "VmdriverMachine", secrets) for flavor, it in clusters.items()}
    for cluster in clusters.values():
        eventually("CAPA's VM to be ended", lambda cluster=cluster: len(cluster.live_vms()) == 1)
    return {flavor: (capas[flavor], ours[flavor]) for flavor in FLAVORS}


def listed_in_the_manual():
    """The names in the first column of the manual's table of differences. They can have wildcards."""
    section = read("docs/cluster-api.md").split("## How it differs from CAPA")[1]
    first_cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    return re.findall(r"`(.+?)`", " ".join(first_cells))


def differences(capas, ours):
    return {key: (capas.get(key), ours.get(key)) for key in capas | ours if capas.get(key) != ours.get(key)}


@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_converted_template_launches_as_capas_except_as_the_manual_says(launches, flavor):
    found = differences(*launches[flavor])
    listed = listed_in_the_manual()
    assert {
        key: both for key, both in found.items() if not any(fnmatchcase(key[0], it) for it in listed)
    } == {}


def test_both_give_a_primary_ipv6_address_only_where_the_template_leads_to_one(launches):
    # The manual lists this parameter, so the test above would let any value pass.
    key = "NetworkInterface.1.PrimaryIpv6", ""
    with_address = {flavor: [it.get(key) == "true" for it in pair] for flavor, pair in launches.items()}
    assert with_address == {flavor: [flavor == "dualstack-ipv6-primary"] * 2 for flavor in FLAVORS}


def test_each_difference_in_the_manual_is_real(launches):
    names = {name for pair in launches.values() for name, _resource in differences(*pair)}
    assert [it for it in listed_in_the_manual() if not any(fnmatchcase(name, it) for name in names)] == []


def by_name(operator, *names):
    requirement = {"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}
    return {"matchExpressions": [requirement]}


# By the name of the Cluster and its namespace: an identity's allowedNamespaces, and whether CAPA allows it.
ALLOWED_NAMESPACES = {
    "unset": (None, False),
    "empty": ({}, True),
    "empty-list": ({"list": []}, False),
    "empty-selector": ({"selector": {}}, True),
    "empty-labels": ({"selector": {"matchLabels": {}}}, False),
    "listed": ({"list": ["other", "listed"], "selector": by_name("In", "other")}, True),
    "not-listed": ({"list": ["other"], "selector": {}}, False),
    "selected": ({"list": ["other"], "selector": by_name("In", "selected")}, True),
    "not-selected": ({"selector": by_name("NotIn", "not-selected")}, False),
}


def add_workers(cluster):
    """One Machine of each provider. With no MachineDeployment or bootstrap provider, they cost little."""
    kube = cluster.kube
    kube.create("Secret", "join", stringData={"value": "#cloud-config"})
    kube.create("VmdriverMachine", "ours", spec={"vm": {"image": IMAGE, "instanceType": "m5.large"}})
    kube.create("AWSMachine", "capa", spec=CAPAS_WORKER)
    for name, kind in ("ours", "VmdriverMachine"), ("capa", "AWSMachine"):
        spec = {"clusterName": cluster.name, "bootstrap": {"dataSecretName": "join"}}
        spec["infrastructureRef"] = cluster.management.reference(kind, name)
        kube.create("Machine", name, spec=spec)


def verdicts(cluster):
    """Waits until each provider has launched the Cluster's worker or refused its identity."""

    def ours():
        worker = cluster.kube.get("vmdrivermachines/ours")
        if at(worker, "spec.providerID"):
            return "allowed"
        return condition(worker, "Ready").get("reason") == "ClusterIdentityNotAllowed" and "refused"

    def capas():
        if at(cluster.kube.get("awsmachines/capa"), "spec.providerID"):
            return "allowed"
        # It says so only in its log.
        log = cluster.management.processes.log("capa")
        return re.search(rf'not permitted to use .* AWSMachine="{cluster.name}/', log) and "refused"

    return {
        "capa": eventually(f"CAPA's verdict on {cluster.name}", capas),
        "ours": eventually(f"our verdict on {cluster.name}", ours),
    }


def test_an_identity_allows_the_same_namespaces_as_with_capa(management):
    clusters, expected = [], {}

    def add_cluster(name, source, is_allowed):
        identity = {"kind": f"AWSCluster{source}Identity", "name": name}
        clusters.append(Workload(management, name, identityRef=identity))
        expected[name] = dict.fromkeys(("capa", "ours"), "allowed" if is_allowed else "refused")
        return clusters[-1]

    for name, (allowed, is_allowed) in ALLOWED_NAMESPACES.items():
        add_cluster(name, "Static", is_allowed).add_identity("Static", name, allowedNamespaces=allowed)
    # A role and the identity that it is assumed from must both allow the namespace.
    for name, for_source, for_role in (
        ("chain", {}, {}),
        ("source-refuses", None, {}),
        ("role-refuses", {}, None),
    ):
        cluster = add_cluster(name, "Role", name == "chain")
        source = cluster.add_identity("Static", name, allowedNamespaces=for_source)
        cluster.add_identity("Role", name, roleARN=ROLE, sourceIdentityRef=source, allowedNamespaces=for_role)
    for cluster in clusters:
        add_workers(cluster)

    assert {cluster.name: verdicts(cluster) for cluster in clusters} == expected
