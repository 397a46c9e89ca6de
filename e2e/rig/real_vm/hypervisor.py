"""Runs a guest under qemu for each running VM of the mock cloud."""

from base64 import b64decode
from pathlib import Path

import boto3

from e2e.rig.cloud import KEY, MockCloud
from e2e.rig.processes import Processes
from e2e.rig.real_vm.metadata import SEED_URL, MetadataService
from e2e.rig.real_vm.network import GuestNetwork
from e2e.rig.tools import Json

# On a busy host, a guest can stand still for so long that its kernel would suspect the hardware.
PATIENCE = "no_timer_check nosoftlockup nvme_core.io_timeout=4294967295"


class Hypervisor:
    """A guest is a process that is named after its VM's id, and that process's log is its console."""

    def __init__(self, processes: Processes, image: Path, network: GuestNetwork, cloud: MockCloud) -> None:
        self.processes = processes
        self.image = image
        self.network = network
        self.cloud = cloud
        self.metadata = MetadataService(processes)
        # For each running guest, how much of its console the mock cloud has.
        self.reported: dict[str, int] = {}

    def guests(self) -> set[str]:
        """The ids of the VMs whose guests are running."""
        return set(self.reported)

    def follow_cloud(self) -> None:
        """Boots the VMs that have started, cuts the power of those that have ended, and reports consoles."""
        running = {vm["id"]: vm for vm in self.cloud.vms() if vm["state"] == "running"}
        for vm_id in self.guests() - running.keys():
            self.processes.kill(vm_id)
            del self.reported[vm_id]
        for vm_id, vm in running.items():
            if vm_id not in self.guests():
                self.boot(vm)
            self.report_console(vm_id)

    def boot(self, vm: Json) -> None:
        address = vm["interfaces"][0]["private_ip"]
        self.metadata.add(address, vm, self.user_data(vm))
        self.processes.start(
            vm["id"],
            # The CPU is emulated. Inside a VM, /dev/kvm may open and still be unable to run a guest.
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "2048", "-nodefaults", "-display", "none"),
            *("-serial", "stdio", "-device", "virtio-rng-pci"),
            *("-kernel", self.image / "vmlinuz", "-initrd", self.image / "initrd.img"),
            *("-append", f"root=LABEL=root ro console=ttyS0,115200 {PATIENCE} ds=nocloud;s={SEED_URL}"),
            # The guest's writes go to a temporary file, so all guests share one image.
            *("-drive", f"file={self.image}/disk.raw,format=raw,snapshot=on,if=none,id=root"),
            *("-device", "nvme,drive=root,serial=vol0"),
            *self.network.add_interface(address),
        )
        self.reported[vm["id"]] = 0

    def user_data(self, vm: Json) -> bytes:
        """The bytes that the driver sent. The mock's control API has only their digest, so this asks EC2."""
        session = boto3.Session(KEY["accessKeyID"], KEY["secretAccessKey"], region_name=vm["region"])
        ec2 = session.client("ec2", endpoint_url=self.cloud.url)
        attribute = ec2.describe_instance_attribute(InstanceId=vm["id"], Attribute="userData")
        return b64decode(attribute["UserData"].get("Value", ""))

    def console(self, vm_id: str) -> str:
        """The whole lines that the guest has printed, as it printed them."""
        printed = (self.processes.folder / f"{vm_id}.log").read_bytes()
        return printed[: printed.rfind(b"\n") + 1].decode(errors="replace")

    def report_console(self, vm_id: str) -> None:
        assert self.processes.running[vm_id].poll() is None, f"the guest of {vm_id} has exited"
        if news := self.console(vm_id)[self.reported[vm_id] :]:
            self.cloud.post(f"vms/{vm_id}", {"print": news})
            self.reported[vm_id] += len(news)
