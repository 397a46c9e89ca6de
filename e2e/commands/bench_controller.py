"""Scales pools of two sizes up and down, and compares what the controller spent on them."""

import os
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from e2e.commands.running import command_processes
from e2e.rig.api_server import ApiServer, permission_of
from e2e.rig.pools import World, add_controller_namespace, start_server_for_pools

MAX_CPU_GROWTH = 1.2
MAX_MIB = 150
MAX_WRITES = 10
MAX_EC2_CALLS = 4


@dataclass
class Cost:
    machines: int
    cpu_seconds: float
    peak_mib: float
    writes: Counter[str]
    ec2_calls: int


def measure(server: ApiServer, machines: int) -> Cost:
    with command_processes() as processes:
        world = World(processes, server, add_controller_namespace(server, f"pool-of-{machines}"))
        world.start(driver_flags=("--no-rate-limit",))
        world.add_pool(0)
        world.until_pool_is_ready(0)
        earlier = len(world.requests())
        for size in machines, 0:
            began = time.monotonic()
            world.scale(size)
            world.until_pool_is_ready(size, 1800)
            print(f"{size} machines after {time.monotonic() - began:.0f}s", flush=True)
        assert [vm["state"] for vm in world.cloud.vms()] == ["terminated"] * machines

        process = Path(f"/proc/{processes.running['controller'].pid}")
        # The first number is the thread's time on a CPU, in nanoseconds.
        cpu = sum(int(thread.read_text().split()[0]) for thread in process.glob("task/*/schedstat")) / 1e9
        asked = map(permission_of, world.requests()[earlier:])
        writes = Counter(f"{verb} {it}" for it, verb in asked if verb not in ("get", "list", "watch"))
        calls = sum(sum(outcomes.values()) for outcomes in world.cloud.send("GET", "counts").values())
        return Cost(machines, cpu, processes.memory_mib("controller", "VmHWM"), writes, calls)


def within_limit(name: str, value: float, limit: float) -> bool:
    print(f"{'ok' if value <= limit else 'FAIL'}: {name}: {value:.2f} of {limit:g}")
    return value <= limit


with command_processes() as servers:
    api_server = start_server_for_pools(servers)
    small, large = (measure(api_server, int(size)) for size in os.environ.get("SIZES", "200 2000").split())

growth = f"CPU for {large.machines} machines, relative to {small.machines}"
allowed = MAX_CPU_GROWTH * large.machines / small.machines
results = [within_limit(growth, large.cpu_seconds / small.cpu_seconds, allowed)]
for cost in small, large:
    count = cost.machines
    print(f"{count} machines: {cost.cpu_seconds:.2f}s of CPU, {dict(cost.writes)}")
    results += [
        within_limit(f"{count}: peak memory in MiB", cost.peak_mib, MAX_MIB),
        within_limit(f"{count}: API writes for each", cost.writes.total() / count, MAX_WRITES),
        within_limit(f"{count}: EC2 calls for each", cost.ec2_calls / count, MAX_EC2_CALLS),
    ]
sys.exit(not all(results))
