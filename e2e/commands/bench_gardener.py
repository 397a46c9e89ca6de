"""Runs the benchmark of go/gardener on a real API server."""

import os
import subprocess
import sys

from e2e.commands.running import command_processes
from e2e.rig.api_server import ApiServer
from e2e.rig.gardener import set_up_gardener
from e2e.rig.tools import ROOT

with command_processes() as processes:
    variables = set_up_gardener(ApiServer(processes))
    command = ["go", "test", "-tags=e2e", "-run=^$", "-bench=ScaleUp", "-benchtime=1x", "."]
    sys.exit(subprocess.call(command, cwd=ROOT / "go/gardener", env=os.environ | variables))
