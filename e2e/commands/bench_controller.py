"""Scales pools up and down, and compares what that cost with the limits in the manual."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from e2e.commands.running import Targets, command_processes
from e2e.rig.api_server import ApiServer, count_writes
from e2e.rig.cloud import IMAGE, SUBNETS
from e2e.rig.kube import at
from e2e.rig.pools import World, add_controller_namespace, machine_spec, start_server_for_pools
from e2e.rig.tools import Json
from e2e.rig.waits import eventually

MAX_SECONDS_TO_LAUNCH = 30
MAX_CPU_GROWTH = 1.2
MAX_MIB = 150
MAX_WRITES = 12
MAX_EC2_CALLS = 4
MAX_COST_OF_SMALL_POOLS = 3
PATIENCE = 1800

# The large pool's size. The other sizes follow from it.
SIZE = int(os.environ.get("SIZE", "1000"))
WITH_CHOICES = machine_spec(
    vm={"image": IMAGE, "instanceType": None, "subnet": None},
    choices={"instanceTypes": ["m5.large", "m5a.large"], "subnets": {"ids": SUBNETS}},
)

targets = Targets()
check = targets.check


@dataclass
class Cost:
    machines: int
    seconds_to_launch: float
    by_zone: Counter[str]
    cpu_seconds: dict[str, float]
    peak_mib: float
    writes: Counter[str]
    ec2_calls: Counter[str]


@contextmanager
def world_of_pools(server: ApiServer, name: str, *driver_flags: str) -> Iterator[World]:
    with command_processes() as processes:
        world = World(processes, server, add_controller_namespace(server, name))
        world.start(driver_flags=driver_flags)
        # This pool has no machine. It shows that the controller leads.
        world.add_pool(0, WITH_CHOICES)
        world.until_pool_is_ready(0)
        yield world


def scale_up_and_down(server: ApiServer, machines: int) -> Cost:
    """One pool over three zones, under EC2's rate limits."""
    with world_of_pools(server, f"pool-of-{machines}") as world:
        earlier = len(world.requests())
        # A real VM takes longer to boot than the launches take, so no Node competes with them.
        world.kubelets.joins = lambda _vm: False
        began = time.time()
        world.scale(machines)
        eventually("the last launch", lambda: len(world.cloud.vms()) == machines, PATIENCE)
        world.kubelets.joins = lambda _vm: True
        world.until_pool_is_ready(machines, PATIENCE)
        world.scale(0)
        world.until_pool_is_ready(0, PATIENCE)
        vms = world.cloud.vms()
        assert [vm["state"] for vm in vms] == ["terminated"] * machines

        return Cost(
            machines=machines,
            seconds_to_launch=max(datetime.fromisoformat(vm["launch_time"]).timestamp() for vm in vms)
            - began,
            by_zone=Counter(vm["zone"] for vm in vms),
            cpu_seconds={name: world.processes.cpu_seconds(name) for name in ("controller", "driver")},
            peak_mib=world.processes.memory_mib("controller", "VmHWM"),
            writes=count_writes(world.requests()[earlier:]),
            ec2_calls=world.cloud.calls_by_action(),
        )


def seconds_until_ready(server: ApiServer, pools: int, machines_each: int) -> float:
    """From the creation of the pools until all their machines are ready, with no rate limit."""
    with world_of_pools(server, f"{pools}-of-{machines_each}", "--no-rate-limit") as world:
        began = time.monotonic()
        spec: Json = {"replicas": machines_each, "template": {"spec": WITH_CHOICES}}
        for number in range(pools):
            world.kube.create("MachinePool", f"pool-{number}", spec=spec)

        def are_ready() -> bool:
            # A listing of many pools is costly, so it waits until they can be ready.
            if len(world.kubelets.joined) < pools * machines_each:
                return False
            ready = (at(pool, "status.readyReplicas") or 0 for pool in world.kube.items("machinepools"))
            return sum(ready) == pools * machines_each

        eventually("the pools to be ready", are_ready, PATIENCE)
        seconds = time.monotonic() - began
    # Every controller watches all Nodes, so these would burden the next one.
    server.kube.delete("nodes")
    return seconds


def bench_large_pool(server: ApiServer) -> None:
    small, large = (scale_up_and_down(server, size) for size in (SIZE // 10, SIZE))
    for cost in small, large:
        count = cost.machines
        print(f"{count} machines: seconds of CPU: {cost.cpu_seconds}")
        print(f"{count} machines: API writes: {dict(cost.writes.most_common())}")
        print(f"{count} machines: EC2 calls: {dict(cost.ec2_calls.most_common())}")
        by_zone = [*cost.by_zone.values(), 0, 0][: len(SUBNETS)]
        check(f"{count}: seconds to the last launch", cost.seconds_to_launch, MAX_SECONDS_TO_LAUNCH)
        check(f"{count}: the fullest zone's lead", max(by_zone) - min(by_zone), 1)
        check(f"{count}: peak memory in MiB", cost.peak_mib, MAX_MIB)
        check(f"{count}: API writes for each", cost.writes.total() / count, MAX_WRITES)
        check(f"{count}: EC2 calls for each", cost.ec2_calls.total() / count, MAX_EC2_CALLS)
    for name, seconds in large.cpu_seconds.items():
        growth = f"the {name}'s CPU for {large.machines} machines, relative to {small.machines}"
        check(growth, seconds / small.cpu_seconds[name], MAX_CPU_GROWTH * large.machines / small.machines)


def bench_small_pools(server: ApiServer) -> None:
    pools = SIZE // 5
    one, many = seconds_until_ready(server, 1, 2 * pools), seconds_until_ready(server, pools, 2)
    print(f"one pool of {2 * pools} is ready in {one:.1f}s, and {pools} pools of 2 in {many:.1f}s")
    check(f"time for {pools} pools of 2, relative to one pool", many / one, MAX_COST_OF_SMALL_POOLS)


PARTS = {"large-pool": bench_large_pool, "small-pools": bench_small_pools}

wanted = os.environ.get("PARTS", " ".join(PARTS)).split()
if SIZE < 30 or not wanted or not set(wanted) <= set(PARTS):
    sys.exit(f"SIZE must be at least 30, and PARTS some of: {' '.join(PARTS)}")
for part in wanted:
    with command_processes() as processes:
        PARTS[part](start_server_for_pools(processes))
targets.exit()
