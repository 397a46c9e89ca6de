"""Runs a command in a throwaway cluster, for scripts/one-node-cluster."""

import os
import subprocess
import sys
from pathlib import Path

from e2e.commands.running import command_processes
from e2e.rig.cluster import Cluster

family = os.environ.get("IP_FAMILY", "4")
if family not in ("4", "6") or len(sys.argv) < 2:
    sys.exit("usage: [IP_FAMILY=4|6] [IMAGES=FOLDER] scripts/one-node-cluster COMMAND...")
images = list(Path(os.environ["IMAGES"]).glob("*.tar")) if os.environ.get("IMAGES") else []

with command_processes() as processes:
    cluster = Cluster(processes, int(family), images)
    variables = {"KUBECONFIG": str(cluster.kube.kubeconfig), "NODES": str(processes.folder)}
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | variables))
