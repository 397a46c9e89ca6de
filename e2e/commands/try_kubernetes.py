"""Keeps a controller running for scripts/try-kubernetes."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from e2e.commands.running import command_processes
from e2e.rig.cloud import VERSION_SKEW
from e2e.rig.pools import HOME, World, start_server_for_pools
from e2e.rig.tools import ROOT, Json

NEVER_JOINS = "never-joins"

GUIDE = """
No VM here is real, and a script stands in for their kubelets. In another terminal:

  export KUBECONFIG={kubeconfig} PATH={tools}:$PATH
  kubectl apply -f {example}
  kubectl get machinepools,machines

Then mistype something, and see how it is reported:

  kubectl patch machinepool workers --type merge \\
    -p '{{"spec":{{"template":{{"spec":{{"vm":{{"instanceProfile":"nodez"}}}}}}}}}}'
  kubectl get machinepools,machines
  kubectl describe machinepool workers

A pool with choices, in a cloud where zone a has no capacity:

  curl -s {cloud}/_mock/capacity -d '{{"zone":"a","room":0}}'
  kubectl apply -f {choices}
  kubectl get machines -o wide

An interruption of one of its spot VMs, whose id is the name of its Node:

  id=$(kubectl get machines -l vmdriver.internal/pool=flexible -o jsonpath='{{.items[0].status.nodeName}}')
  curl -s {cloud}/_mock/vms/$id -d '"interrupt"'
  kubectl get machines --watch

Nodes that never join. A VM with the tag "{tag}" gets no kubelet here, and kubeadm's complaint
on its console. Tags change in place, so the edit also turns on monitoring, which needs new VMs.
The cause shows after 15 seconds, and the machine fails after 30:

  kubectl patch machinepool flexible --type merge \\
    -p '{{"spec":{{"template":{{"spec":{{"nodeStartupTimeoutSeconds":30,"vm":{{"monitoring":true,"tags":{{"{tag}":"yes"}}}}}}}}}}}}'
  kubectl describe machinepool flexible

The mock cloud is at {cloud}, and the logs are in {logs}.
Ctrl-C stops and removes everything."""


with command_processes() as processes, suppress(KeyboardInterrupt):
    print("Starting etcd and kube-apiserver", flush=True)
    server = start_server_for_pools(processes)
    server.kube.within(HOME).kubectl("config", "set-context", "--current", f"--namespace={HOME}")
    world = World(processes, server, server.kube.within(HOME))

    def joins(vm: Json) -> bool:
        if NEVER_JOINS in vm["tags"]:
            world.cloud.post(f"vms/{vm['id']}", {"console": VERSION_SKEW})
        return NEVER_JOINS not in vm["tags"]

    world.kubelets.joins = joins
    world.start(*sys.argv[1:], driver_flags=("--dependency-grace=15s",))
    guide = GUIDE.format(
        kubeconfig=server.kube.kubeconfig,
        tools=Path(str(shutil.which("kubectl"))).parent,
        example=ROOT / "deploy/examples/pool.yaml",
        choices=ROOT / "deploy/examples/pool-with-choices.yaml",
        tag=NEVER_JOINS,
        cloud=world.cloud.url,
        logs=processes.folder,
    )
    print(guide, flush=True)
    if processes.running["controller"].wait() != 0:
        sys.exit(processes.log("controller"))
