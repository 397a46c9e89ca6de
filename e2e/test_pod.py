"""The images, the chart and the plain manifests under a real kubelet. These tests need root."""

import errno
import json
import re
import shutil
import socket
import time
from collections import defaultdict

import pytest
import yaml

from e2e.rig.api_server import host_and_port
from e2e.rig.autoscaler import Authority, call_autoscaler, need_grpcurl
from e2e.rig.certificates import issue
from e2e.rig.cloud import MockCloud, provider_id
from e2e.rig.cluster import Cluster
from e2e.rig.kube import at, is_ready, name_of
from e2e.rig.manual import block_with
from e2e.rig.pools import CONTROLLER
from e2e.rig.processes import Processes
from e2e.rig.release import collect_programs, version
from e2e.rig.stand_ins import Kubelets
from e2e.rig.tools import ROOT, attempt, need, program, read, run
from e2e.rig.waits import eventually, throughout
from e2e.rig.web import Client

REPOSITORY = "localhost/vmdriver"
IMAGE = f"{REPOSITORY}:{version()}"
# Keeps a driver that is not on the mock cloud from looking for AWS.
NO_AWS = [
    {"name": "AWS_EC2_METADATA_DISABLED", "value": "true"},
    {"name": "AWS_ENDPOINT_URL", "value": "http://127.0.0.1:9"},
]


@pytest.fixture(scope="module")
def images(module_processes):
    need("need_helm")
    need_grpcurl()
    folder = module_processes.folder
    run("nice", "scripts/images", collect_programs(folder), folder / "images", timeout=1800)
    return list(folder.glob("images/*.tar"))


@pytest.fixture(scope="class")
def cluster(request, images):
    with Processes() as processes:
        yield Cluster(processes, request.cls.family, images)


@pytest.fixture(autouse=True)
def show_state(cluster):
    """pytest shows this only if the test has failed."""
    yield
    print(cluster.kube.kubectl("get", "nodes,pods", "--all-namespaces", "--output=wide"))
    for log in cluster.processes.folder.glob("n*/logs/*/*/*.log"):
        print(f"-- the end of {log}\n", attempt("tail", "-n", "8", log).stdout)


def restricted_namespace(cluster, name):
    """A namespace that admits only pods of Kubernetes' strictest security standard."""
    return cluster.kube.add_namespace(name, labels={"pod-security.kubernetes.io/enforce": "restricted"})


def helm(kube, *arguments, stdin=""):
    return attempt("helm", *kube.flags(), *arguments, stdin=stdin, HELM_CACHE_HOME=f"{kube.kubeconfig}.helm")


def helm_upgrade(kube, values):
    values = {"image": {"repository": REPOSITORY}} | values
    return helm(kube, "upgrade", "--install", "vmdriver", "deploy", "--values=-", stdin=json.dumps(values))


def install(kube, values, deployment):
    done = helm_upgrade(kube, values)
    assert done.returncode == 0, done.stderr
    return rolled_out(kube, deployment)


def rolled_out(kube, deployment):
    """Waits until all the Deployment's pods are current and Ready, and returns them."""
    kube.kubectl("rollout", "status", f"deployment/{deployment}", "--timeout=300s")
    pods = kube.items(f"pods?labelSelector=app.kubernetes.io/name={deployment}")
    return [pod for pod in pods if not at(pod, "metadata.deletionTimestamp")]


def ready_pod(kube, name):
    eventually(f"the pod {name} to be Ready", lambda: is_ready(kube.get(f"pods/{name}")))
    return kube.get(f"pods/{name}")


def container(pod, name):
    statuses = pod["status"].get("initContainerStatuses", []) + pod["status"]["containerStatuses"]
    return next(status for status in statuses if status["name"] == name)


def container_id(pod, name):
    return container(pod, name)["containerID"].removeprefix("containerd://")


def address(pod, port):
    (only,) = pod["status"]["podIPs"]
    return host_and_port(only["ip"], port)


def scrape(pod, port):
    return Client(f"http://{address(pod, port)}").text("/metrics")


def check_listeners(cluster, name, security_context):
    """The driver and the Gardener provider answer probes and scrapes in a pod with this context."""

    def probed(port, **container):
        return container | {
            "readinessProbe": {"httpGet": {"path": "/healthz", "port": port}, "periodSeconds": 1}
        }

    containers = [
        probed(9090, name="driver", image=IMAGE, args=["serve", "--mock", "--metrics-listen=[::]:9090"]),
        probed(10259, name="provider", image=f"{REPOSITORY}-gardener:{version()}", env=NO_AWS),
    ]
    spec = {"securityContext": security_context, "containers": containers, "enableServiceLinks": False}
    cluster.kube.create("Pod", name, spec=spec | {"terminationGracePeriodSeconds": 1})
    pod = ready_pod(cluster.kube, name)
    assert (":" in pod["status"]["podIP"]) == (cluster.family == 6)
    assert "vmdriver_" in scrape(pod, 9090) and "go_goroutines" in scrape(pod, 10259)
    cluster.kube.delete(f"pods/{name}")


def monitoring_queries():
    """Each query of the dashboard and the alerts, with the text that shows its labels to people."""
    dashboard = json.loads(read("deploy/dashboard.json"))
    yield from ((it["query"], "") for it in dashboard["templating"]["list"] if it["type"] == "query")
    for panel in dashboard["panels"]:
        yield from ((target["expr"], target["legendFormat"]) for target in panel.get("targets", []))
    for file in ROOT.glob("deploy/*alerts.yaml"):
        for group in yaml.safe_load(file.read_text())["groups"]:
            yield from ((rule["expr"], rule["annotations"]["summary"]) for rule in group["rules"])


def query_faults(scraped):
    """The metrics and labels that a query uses and that are not in the scraped text."""
    added_by_prometheus = {"instance", "job", "namespace", "pod"}
    served = defaultdict(set, up=set())
    for name, labels in re.findall(r"^(\w+)(\S.*})?", scraped, re.MULTILINE):
        served[name] |= set(re.findall(r'(\w+)="', labels))
    # A gauge may have no series just now. Then its name can be checked, but not its labels.
    empty = set(re.findall(r"# TYPE (\w+) gauge", scraped)) - served.keys()

    for query, text in monitoring_queries():
        names = set(re.findall(r"\b(?:vmdriver_\w+|up)\b", query))
        matched = re.findall(r'(\w+)[=!~]+"', query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\bby \(([^)]*)\)", query)))
        shown = re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", text)
        labels = {*matched, *grouped, *shown} - added_by_prometheus
        if not names or names - served.keys() - empty:
            yield f"no program serves the metrics of: {query}"
        elif not names & empty and (unknown := labels.difference(*(served[name] for name in names))):
            yield f"its metrics have no label {sorted(unknown)}: {query}"


class Demo:
    """The chart's demo with the example pool. The machines "real" and "silent" get no stand-in kubelet."""

    def __init__(self, cluster):
        self.home = restricted_namespace(cluster, "demo")
        self.kube = cluster.kube.add_namespace("machines")
        self.values = {
            "demo": {"enabled": True, "drainNodes": True},
            "machineNamespace": "machines",
            "controller": {"args": ["--replace-after=1s"]},
            # A create that a kill cuts short before its launch holds the next one back for this long.
            "driver": {"args": ["--visibility-window=90s"]},
        }
        assert len(install(self.home, self.values, CONTROLLER)) == 2
        self.cloud = MockCloud(f"http://{address(ready_pod(self.home, f'{CONTROLLER}-mock-0'), 4566)}")
        self.stand_ins = cluster.processes.enter_context(Processes())
        taints = [{"key": "stand-in", "effect": "NoSchedule"}]
        kubelets = Kubelets(self.stand_ins, self.kube, self.cloud, taints=taints)
        kubelets.joins = lambda vm: vm["tags"]["Name"] not in ("real", "silent")
        self.kube.kubectl("apply", "--filename=deploy/examples/pool.yaml")

    def pool(self):
        return self.kube.get("machinepools/workers")

    def holder(self):
        return at(self.home.get(f"leases/{CONTROLLER}"), "spec.holderIdentity")

    def leader(self):
        return eventually("a pod that leads", lambda: self.home.get(f"pods/{self.holder() or 'none'}"))

    def add_machine(self, name, vm=None, **fields):
        """A machine outside the pool, from the pool's template."""
        spec = at(self.pool(), "spec.template.spec")
        self.kube.create("Machine", name, spec=spec | fields | {"vm": spec["vm"] | (vm or {})})

    def grow(self, count):
        self.kube.patch("machinepools/workers", spec={"replicas": at(self.pool(), "spec.replicas") + count})

    def settled(self):
        """Waits until the pool is ready, and returns its VMs' provider ids. It must never have had others."""
        ready = [True] * at(self.pool(), "spec.replicas")
        eventually("a ready pool", lambda: list(map(is_ready, self.kube.items("machines"))) == ready)
        claimed = {at(machine, "status.providerID") for machine in self.kube.items("machines")}
        launched = [vm for vm in self.cloud.vms() if vm["tags"].get("vmdriver.internal/pool") == "workers"]
        assert {provider_id(vm): vm["state"] for vm in launched} == dict.fromkeys(claimed, "running")
        return claimed

    def grow_and_withhold_a_reply(self):
        """Returns when the cloud has launched a VM of which the driver has not heard."""
        launched = len(self.cloud.vms())
        self.cloud.inject("RunInstances", {"delay": "25s"}, after_acting=True)
        self.grow(2)
        eventually("a launch", lambda: len(self.cloud.vms()) > launched)


class DriverAlone:
    """The chart's mode "driver" on the mock cloud, with certificates and a volume for its journal."""

    host = "vmdriver.alone.svc"

    def __init__(self, cluster, folder):
        self.kube, self.folder = restricted_namespace(cluster, "alone"), folder
        self.authority = issue(folder, "authority")
        self.caller, server = (issue(folder, name, self.authority) for name in ("caller", self.host))
        files = {"tls.crt": server.certificate, "tls.key": server.key, "ca.crt": self.authority.certificate}
        self.kube.create("Secret", "tls", stringData={key: file.read_text() for key, file in files.items()})

        # The cluster has no StorageClass, so the chart's claim binds to this. Like a new disk, root owns it.
        disk = cluster.processes.folder / "disk"
        disk.mkdir(mode=0o755)
        on_n1 = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]}
        spec = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(disk)},
        }
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_n1]}}
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": spec}
        self.kube.kubectl("create", "--filename=-", stdin=json.dumps(volume))

        self.values = {"mode": "driver", "driver": {"tlsSecret": "tls"}, "demo": {"enabled": True}}
        install(self.kube, self.values, "vmdriver")
        self.cloud = MockCloud(f"http://{address(ready_pod(self.kube, 'vmdriver-mock-0'), 4566)}")

    def pod(self):
        (only,) = rolled_out(self.kube, "vmdriver")
        return only

    def create(self, name, *flags, caller=None):
        caller = caller or self.caller
        return attempt(
            *(program("vmdriver"), "create", name, "--cluster=demo", "--file=examples/spec.yaml", *flags),
            f"--driver={address(self.pod(), 50051)}",
            *(f"--driver-name={self.host}", f"--driver-ca={self.authority.certificate}"),
            *(f"--client-cert={caller.certificate}", f"--client-key={caller.key}"),
        )


class TestWithIpv6Only:
    """The life of one installation. From the test of the dashboard on, the tests leave it unfit for the earlier ones."""

    family = 6

    @pytest.fixture(scope="class")
    @staticmethod
    def demo(cluster):
        return Demo(cluster)

    def test_the_listeners_answer(self, cluster):
        check_listeners(cluster, "usual", {})

    def test_the_manuals_commands_work_in_the_drivers_container(self, demo):
        def follow(path):
            command = block_with(path, " exec ").text.replace("pool.yaml", "deploy/examples/pool.yaml")
            command = command.replace("vmdriver-system", demo.home.namespace).replace("prod", "demo")
            return run("bash", "-c", command, KUBECONFIG=str(demo.home.kubeconfig))

        instances = {provider.split("/")[-1] for provider in demo.settled()}
        assert set(re.findall(r"\bi-\w+", follow("docs/operations.md"))) == instances
        assert re.search(r"(?m)^ *ok ", follow("docs/install.md"))

    def test_an_upgrade_replaces_both_pods_and_no_machine(self, demo):
        before, old = demo.settled(), rolled_out(demo.home, CONTROLLER)
        demo.values["driver"]["args"].append("--log-format=json")
        new = install(demo.home, demo.values, CONTROLLER)
        assert not set(map(name_of, old)) & set(map(name_of, new))
        # Once the new leader has made a machine, it has had its chance to replace the others.
        eventually("a new leader", lambda: demo.holder() in map(name_of, new))
        demo.grow(1)
        assert before < demo.settled()
        eventually(
            "all to be up to date", lambda: at(demo.pool(), "status.updatedReplicas") == len(before) + 1
        )

    def test_an_upgrade_that_would_strand_the_vms_is_refused(self, demo):
        for key, values in {
            "cluster": {"cluster": "other"},
            "machineNamespace": {"machineNamespace": ""},
            "demo": {"demo": {"enabled": False}, "cluster": "demo"},
            "mode": {"mode": "driver", "driver": {"tlsSecret": "tls"}},
        }.items():
            assert f"{key} cannot change" in helm_upgrade(demo.home, demo.values | values).stderr

    def test_no_vm_is_lost_or_doubled_when_the_leader_is_deleted_during_a_launch(self, demo):
        before, leader = demo.settled(), name_of(demo.leader())
        demo.grow_and_withhold_a_reply()
        demo.home.delete(f"pods/{leader}")
        eventually("another leader", lambda: demo.holder() not in (None, "", leader))
        assert before < demo.settled()

    def test_the_controller_goes_on_when_its_driver_is_killed_during_a_launch(self, cluster, demo):
        before, leader = demo.settled(), demo.leader()
        demo.grow_and_withhold_a_reply()
        cluster.ctr("n1", "tasks", "kill", "--signal=KILL", container_id(leader, "driver"))
        assert before < demo.settled()

        def restarts(name):
            return container(ready_pod(demo.home, name_of(leader)), name)["restartCount"]

        eventually("the kubelet's report", lambda: restarts("driver") == 1)
        assert restarts("controller") == 0 and demo.holder() == name_of(leader)

    def test_a_real_pod_is_drained_within_its_budget_before_its_vm_ends(self, cluster, demo):
        def vm():
            return next((vm for vm in demo.cloud.vms() if vm["tags"]["Name"] == "real"), None)

        demo.add_machine("real")
        provider = f"--provider-id={provider_id(eventually('the VM', vm))}"
        cluster.add_node(2, [], provider, "--register-with-taints=workload:NoSchedule")
        eventually("the machine to be ready", lambda: is_ready(demo.kube.get("machines/real")))

        kube, labels = cluster.kube, {"app": "workload"}
        # The program ignores SIGTERM, so the pod lasts for its grace period after the eviction.
        containers = [{"name": "main", "image": "localhost/pause:1"}]
        spec = {"nodeName": "n2", "terminationGracePeriodSeconds": 4, "containers": containers}
        kube.create("Pod", "workload", metadata={"labels": labels}, spec=spec)
        process = container_id(ready_pod(kube, "workload"), "main")
        kube.create(
            "PodDisruptionBudget", "workload", spec={"minAvailable": 1, "selector": {"matchLabels": labels}}
        )

        def is_working():
            return re.search(f"{process}.*RUNNING", cluster.ctr("n2", "tasks", "list"))

        demo.kube.delete("machines/real")
        eventually("the pod's name in the status", lambda: "workload" in str(demo.kube.get("machines/real")))
        assert at(kube.get("nodes/n2"), "spec.unschedulable")
        throughout("the budget holds", lambda: is_working() and vm()["state"] == "running", 2)

        kube.delete("poddisruptionbudgets/workload")
        eventually("the VM to end", lambda: vm()["state"] != "running")
        assert not is_working() and kube.get("pods/workload") is None
        eventually("both objects to go", lambda: not (kube.get("nodes/n2") or demo.kube.get("machines/real")))

    def test_the_dashboard_and_the_alerts_use_metrics_and_labels_that_the_pods_serve(self, demo):
        # A series appears with its first event, so each kind of trouble has to happen once.
        demo.settled()
        unknown = {"error": {"status": 400, "code": "NeverHeardOf", "message": "New."}}
        demo.cloud.inject("RunInstances", unknown, containing="unheard-of")
        demo.add_machine("unheard-of", {"tags": {"error": "unheard-of"}})
        demo.cloud.inject("DescribeInstances", "throttle")
        demo.cloud.post(f"vms/{demo.cloud.vms()[0]['id']}", "terminate")
        demo.add_machine("dies", {"blockDevices": [{"encrypted": True, "kmsKey": "off"}]})
        panic = "Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0)"
        demo.cloud.post("consoles", {"name": "silent", "text": panic})
        demo.add_machine("silent", nodeStartupTimeoutSeconds=6)

        leader, end = demo.leader(), time.monotonic() + 180
        while faults := list(query_faults(scrape(leader, 9090) + scrape(leader, 9091))):
            assert time.monotonic() < end, "\n".join(faults)
            time.sleep(1)

    def test_an_uninstall_is_refused_while_machines_exist_and_a_rollback_keeps_the_release(self, demo):
        done = helm(demo.home, "uninstall", "vmdriver")
        assert done.returncode != 0 and "vmdriver-delete-machines-first" in done.stderr
        assert "still exists" in demo.home.kubectl("logs", "job/vmdriver-delete-machines-first")
        assert len(rolled_out(demo.home, CONTROLLER)) == 2

        revision = json.loads(helm(demo.home, "status", "vmdriver", "--output=json").stdout)["version"]
        done = helm(demo.home, "rollback", "vmdriver", str(revision))
        assert done.returncode == 0, done.stderr
        install(demo.home, demo.values, CONTROLLER)

    def test_an_uninstall_leaves_no_vm_and_keeps_the_crds(self, demo):
        demo.kube.kubectl("delete", "namespace", demo.kube.namespace, "--timeout=180s")
        assert {vm["state"] for vm in demo.cloud.vms()} == {"terminated"}
        demo.stand_ins.close()
        done = helm(demo.home, "uninstall", "vmdriver")
        assert done.returncode == 0, done.stderr
        assert demo.home.get(f"deployments/{CONTROLLER}") is None and demo.home.items("machines") == []


class TestWithIpv4Only:
    """The other ways to install, on hosts that lack IPv6 in different ways."""

    family = 4

    @pytest.fixture
    def without_ipv6(self, cluster):
        """A pod's securityContext, under which IPv6 sockets fail as after booting with ipv6.disable=1."""
        is_ipv6 = {"index": 0, "op": "SCMP_CMP_EQ", "value": socket.AF_INET6}
        refusal = {
            "names": ["socket"],
            "args": [is_ipv6],
            "action": "SCMP_ACT_ERRNO",
            "errnoRet": errno.EAFNOSUPPORT,
        }
        file = cluster.processes.folder / "n1/kubelet/seccomp/no-ipv6.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [refusal]}))
        return {"seccompProfile": {"type": "Localhost", "localhostProfile": file.name}}

    def test_the_listeners_answer_whatever_the_host_does_about_ipv6(self, cluster, without_ipv6):
        check_listeners(cluster, "usual", {})
        check_listeners(cluster, "absent", without_ipv6)
        for name, sysctl in ("disabled", "conf.all.disable_ipv6"), ("v6only", "bindv6only"):
            check_listeners(cluster, name, {"sysctls": [{"name": f"net.ipv6.{sysctl}", "value": "1"}]})

    def test_the_plain_manifests_give_ready_pods(self, cluster, without_ipv6, tmp_path):
        shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
        kube = cluster.kube.within("vmdriver-system")
        pod = {"securityContext": without_ipv6, "initContainers": [{"name": "driver", "env": NO_AWS}]}
        patch = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": {"spec": pod}}}
        patch["metadata"] = {"name": CONTROLLER, "namespace": kube.namespace}
        kustomization = {
            "resources": ["deploy"],
            "images": [{"name": "registry.invalid/vmdriver", "newName": REPOSITORY}],
            "patches": [{"patch": json.dumps(patch)}],
        }
        (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
        kube.kubectl("apply", "--warnings-as-errors", "--kustomize", tmp_path)
        kube.create("ConfigMap", "vmdriver", data={"cluster": "demo"})

        first, _ = rolled_out(kube, CONTROLLER)
        log = kube.kubectl("logs", name_of(first), "--all-containers")
        for port in 9090, 9091:
            assert f"listening on http://0.0.0.0:{port}" in log and "vmdriver_" in scrape(first, port)

    @pytest.fixture(scope="class")
    @staticmethod
    def alone(cluster, tmp_path_factory):
        return DriverAlone(cluster, tmp_path_factory.mktemp("certificates"))

    def test_the_driver_alone_serves_only_a_caller_with_a_certificate(self, alone):
        # There is no kube-proxy, so the calls go straight to the Service's endpoint.
        (endpoints,) = alone.kube.items("endpointslices?labelSelector=kubernetes.io/service-name=vmdriver")
        assert endpoints["endpoints"][0]["addresses"] == [alone.pod()["status"]["podIP"]]
        assert endpoints["ports"][0]["port"] == 50051

        accepted = alone.create("a")
        assert accepted.returncode == 0 and "i-" in accepted.stdout, accepted.stderr
        stranger = issue(alone.folder, "stranger", issue(alone.folder, "other"))
        assert alone.create("a", "--timeout=3s", caller=stranger).returncode != 0
        assert "UnknownIssuer" in alone.kube.kubectl("logs", name_of(alone.pod()))

    def test_the_driver_alone_remembers_a_hidden_vm_through_a_kill_and_an_upgrade(self, cluster, alone):
        alone.cloud.configure(hide_time="1h")
        assert alone.create("hidden").returncode == 0
        old = alone.pod()
        cluster.ctr("n1", "tasks", "kill", "--signal=KILL", container_id(old, "driver"))
        install(alone.kube, alone.values | {"podLabels": {"upgraded": "yes"}}, "vmdriver")
        assert name_of(alone.pod()) != name_of(old)

        # Another spec has another client token, so only the journal can prevent a second VM.
        repeated = alone.create("hidden", "--instance-type=m5.xlarge", "--timeout=5s")
        assert [vm["tags"]["Name"] for vm in alone.cloud.vms()].count("hidden") == 1
        assert "LaunchUnsettled" in repeated.stderr

    def test_on_the_nodes_network_only_the_autoscalers_port_is_open(self, cluster, tmp_path):
        kube = cluster.kube.add_namespace("on-the-node")
        kube.kubectl("apply", "--filename=deploy/crds.yaml")
        kube.create("ServiceAccount", "ours", automountServiceAccountToken=False)
        authority = Authority(tmp_path, "ours", at(kube.get("nodes/n1"), "status.addresses")[0]["address"])
        kube.create("Secret", "tls", stringData=authority.secret_data())
        values = {
            "cluster": "prod",
            "replicas": 1,
            "crds": {"install": False},
            "hostNetwork": True,
            "joinTokens": True,
            "autoscaler": {"enabled": True, "tlsSecret": "tls"},
            "serviceAccount": {"existingName": "ours"},
            "volumes": [{"name": "extra", "emptyDir": {}}],
            "driver": {"env": NO_AWS, "volumeMounts": [{"name": "extra", "mountPath": "/extra"}]},
        }
        install(kube, values, CONTROLLER)
        # On the only Node, a new pod can start only once the old one has freed its ports.
        (pod,) = install(kube, values | {"podLabels": {"upgraded": "yes"}}, CONTROLLER)

        assert pod["status"]["podIP"] == pod["status"]["hostIP"] and pod["spec"]["priority"] > 0
        assert call_autoscaler(address(pod, 8086), "NodeGroups", {}, authority) == {}
        for port in 9090, 9091:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((pod["status"]["podIP"], port))

    def test_the_image_has_a_place_for_the_journal(self, cluster):
        driver = {"name": "driver", "image": IMAGE, "env": NO_AWS}
        driver["securityContext"] = {"readOnlyRootFilesystem": True}
        cluster.kube.create("Pod", "bare", spec={"containers": [driver], "enableServiceLinks": False})
        ready_pod(cluster.kube, "bare")
        eventually("the driver to listen", lambda: "listening on" in cluster.kube.kubectl("logs", "bare"))
        cluster.kube.delete("pods/bare")

    def test_the_cluster_api_provider_leads_under_the_charts_rights(self, cluster):
        # test_cluster_api.py has Cluster API itself. Here its kinds only have to exist.
        for kind in "Cluster", "Machine":
            cluster.server.define_stand_in("cluster.x-k8s.io", kind)
        kube = restricted_namespace(cluster, "provider")
        options = {"watchFilter": "ours", "ownIdentityNamespaces": ["a", "b"]}
        driver = {"env": NO_AWS, "allowClusters": ["prod"]}
        values = {"mode": "cluster-api", "replicas": 1, "clusterApi": options, "driver": driver}
        (pod,) = install(kube, values, "vmdriver-cluster-api")
        assert "vmdriver_controller_leader 1\n" in scrape(pod, 9091)
        assert "forbidden" not in kube.kubectl("logs", name_of(pod), "--container=manager")
