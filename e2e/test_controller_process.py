"""The controller as an operator runs it: its lease, metrics, logs and proxy, and trouble at the cloud."""

import json
import select
import socket
import socketserver
import threading
from contextlib import suppress

from e2e.rig.cloud import KEY
from e2e.rig.kube import at
from e2e.rig.pools import CONTROLLER, machine_spec
from e2e.rig.waits import eventually, throughout

UNUSABLE_KEY = {"blockDevices": [{"encrypted": True, "kmsKey": "alias/off"}]}


def test_only_the_leader_acts_and_a_standby_takes_over(world):
    processes = world.processes

    def holder():
        return at(world.kube.get(f"leases/{CONTROLLER}"), "spec.holderIdentity")

    world.start()
    eventually("a leader", lambda: holder() == "controller")
    world.start_controller(name="second")
    world.add_machine("a")
    throughout("the leader keeps its lease", lambda: holder() == "controller", 18)
    world.until("a", "reason", "NodeReady")
    assert "NodeReady" in processes.log("controller") and "NodeReady" not in processes.log("second")

    processes.kill("controller")
    world.add_machine("b")
    throughout("nobody acts", lambda: "status" not in world.machine("b"), 3)
    world.until("b", "reason", "NodeReady")
    assert holder() == "second"

    assert processes.stop("second") == 0 and holder() is None
    world.start_controller(name="third")
    eventually("the third to lead", lambda: holder() == "third")
    world.kube.patch(f"leases/{CONTROLLER}", spec={"holderIdentity": "usurper"})
    assert processes.running.pop("third").wait(60) == 1


def test_leader_and_standby_are_ready_log_json_and_serve_metrics(world):
    world.start("--log-format=json")
    world.add_machine("a", UNUSABLE_KEY)
    world.until("a", "lastFailure.diedAtLaunch", True)

    world.start_controller(name="standby")
    world.denied_in = {"default"}
    world.start_controller("--namespace=default", name="outsider")
    leader, standby, outsider = map(world.pod.metrics_server, ["controller", "standby", "outsider"])
    eventually("a ready standby", lambda: standby.status("/readyz") == 200)
    assert leader.text("/readyz") == leader.text("/healthz") == "ok\n"
    assert outsider.status("/readyz") == 503

    assert "vmdriver_controller_leader 0\n" in standby.text("/metrics")
    assert "vmdriver_controller_machines{" not in standby.text("/metrics")
    served = leader.text("/metrics")
    assert "vmdriver_controller_leader 1\n" in served and "vmdriver_controller_machines{" in served
    lines = [json.loads(line) for line in world.processes.log("controller").splitlines()]
    assert "KmsKeyUnusable" in [line.get("reason") for line in lines]


def test_the_api_server_is_reached_through_https_proxy_unless_no_proxy_names_it(world):
    api_server = world.server.url.removeprefix("https://")
    tunnels = []

    class Tunnel(socketserver.StreamRequestHandler):
        """Leads to the test's API server, whatever address is asked for."""

        def handle(self):
            tunnels.append(self.rfile.readline().decode().split()[1])
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(tuple(api_server.split(":"))) as far, suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                while True:
                    for end in select.select(list(other), [], [])[0]:
                        if not (data := end.recv(65536)):
                            return
                        other[end].sendall(data)

    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    proxy.daemon_threads = True
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    world.processes.callback(proxy.shutdown)
    url = f"http://127.0.0.1:{proxy.server_address[1]}"
    world.start_driver()

    world.start_controller(HTTPS_PROXY=url, NO_PROXY="example.com,127.0.0.0/8")
    world.add_machine("direct")
    world.until("direct", "reason", "NodeReady")
    assert not tunnels

    world.processes.kill("controller")
    world.start_controller(HTTPS_PROXY=url, NO_PROXY="example.com")
    world.add_machine("proxied")
    world.until("proxied", "reason", "NodeReady")
    assert set(tunnels) == {api_server}


def test_unrelated_secrets_are_not_kept_in_memory(world):
    # `kubectl apply` copies a Secret's data into an annotation, so the metadata is as large as the data.
    text = "x" * 200_000
    for n in range(400):
        world.kube.create(
            "Secret", f"other-{n}", metadata={"annotations": {"copy": text}}, stringData={"a": text}
        )
    world.processes.callback(world.kube.delete, "secrets?fieldSelector=metadata.name!=aws")
    world.start()
    world.add_machine("a")
    world.until("a", "reason", "NodeReady")
    # Either copy of the Secrets would take 76 MiB.
    assert world.processes.memory_mib("controller", "RssAnon") < 60


def test_launches_that_hang_do_not_delay_the_status_of_other_machines(world):
    world.start(driver_flags=("--no-rate-limit",))
    world.add_machine("a")
    node = world.until("a", "reason", "NodeReady")["nodeName"]
    world.cloud.inject("RunInstances", {"delay": "10m"}, times=None)
    world.add_pool(70)

    def reasons():
        return [at(machine, "status.reason") for machine in world.kube.items("machines")]

    # The two waits together must end within the minute after which the launches time out.
    eventually("70 launches", lambda: reasons().count("Creating") == 70, 42)
    world.kube.patch(f"nodes/{node}/status", status={"conditions": [{"type": "Ready", "status": "False"}]})
    eventually("the Node's new state", lambda: "NodeNotReady" in reasons(), 15)


def test_a_vm_that_dies_at_launch_is_not_launched_again_until_the_template_is_fixed(world):
    world.start("--replace-after=1s")
    world.add_pool(1, machine_spec(UNUSABLE_KEY))
    (name,) = eventually("a machine", world.names)
    assert world.until(name, "lastFailure.code", "FAILED_DEPENDENCY")["lastFailure"]["diedAtLaunch"]
    throughout("nothing is replaced", lambda: world.names() == [name] and len(world.cloud.vms()) == 1, 8)
    world.edit_template(vm={"blockDevices": [{"encrypted": True, "kmsKey": "alias/nodes"}]})
    world.until_pool_is_ready(1)
    assert world.names() == [name] and len(world.cloud.vms()) == 2


def test_revoked_credentials_are_reported_and_cost_no_running_machine(world):
    world.start("--replace-after=1s")
    world.add_pool(1)
    world.until_pool_is_ready(1)
    names = world.names()
    world.kube.patch("secrets/aws", stringData={"secretAccessKey": "revoked-secret-key"})
    eventually("the failure", lambda: world.listed("failedMachines", "code") == ["UNAUTHORIZED"])
    throughout("the machine stays ready", lambda: at(world.pool(), "status.readyReplicas") == 1, 4)
    world.kube.patch("secrets/aws", stringData=KEY)
    eventually("the failure to clear", lambda: not world.listed("failedMachines", "code"))
    assert world.names() == names and len(world.cloud.vms()) == 1


def test_a_vm_that_ec2_does_not_show_is_kept_while_its_node_is_ready(world):
    """That is how a VM looks after the credentials were changed to another account's."""
    world.start("--replace-after=1s", driver_flags=("--visibility-window=5s",))
    world.add_pool(1)
    world.until_pool_is_ready(1)
    (name,), (vm,) = world.names(), world.cloud.vms()
    world.cloud.post(f"vms/{vm['id']}", {"hide": "1h"})
    world.until(name, "reason", "NodeWithoutVm")
    throughout("nothing is replaced", lambda: len(world.cloud.vms()) == 1, 3)

    world.scale(0)
    assert world.until(name, "lastFailure.operation", "Delete")["lastFailure"]["reason"] == "NodeWithoutVm"
    world.cloud.post(f"vms/{vm['id']}", "reveal")
    world.until_gone(name)
    assert not world.cloud.live_vms()
