"""The guests' network: a bridge with DHCP and DNS, in a network namespace that has no way out."""

import re
from ipaddress import IPv4Address

from e2e.rig.network import add_bridge, private_network
from e2e.rig.processes import Processes
from e2e.rig.tools import run

# The host's address. The mock cloud's subnets are 10.N.0.0/16, and the bridge spans them all.
GATEWAY = "10.255.0.1"
# The name that the kubeadm example gives its API server. No other name outside ec2.internal resolves.
API_HOST = "api.example.com"

# Nothing could get out, but nothing should try. This drops and counts each packet that does.
FENCE = """
table inet fence {
    counter strays {}
    chain guests { type filter hook prerouting priority 0; jump check; }
    chain host { type filter hook output priority 0; jump check; }
    chain check {
        ip daddr != { 10.0.0.0/8, 127.0.0.0/8, 224.0.0.0/24, 255.255.255.255 } counter name strays drop
        ip6 daddr != { ::1, fe80::/10, ff02::/16 } counter name strays drop
    }
}
"""


class GuestNetwork:
    """Making one moves this thread into it, with all that the thread starts, until `processes` ends."""

    def __init__(self, processes: Processes) -> None:
        processes.enter_context(private_network())
        run("nft", "--file", "-", stdin=FENCE)
        add_bridge(f"{GATEWAY}/8", "0.0.0.0/0")
        self.leases = processes.folder / "leases"
        self.leases.mkdir()
        processes.start(
            *("dnsmasq", "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--interface=br0"),
            *("--no-hosts", "--no-resolv", "--local=/#/", f"--host-record={API_HOST},{GATEWAY}"),
            "--synth-domain=ec2.internal,10.0.0.0/8,ip-",
            *("--dhcp-range=10.0.0.0,static,255.0.0.0", f"--dhcp-hostsdir={self.leases}", "--leasefile-ro"),
        )
        processes.wait_for_port("dnsmasq", 53, GATEWAY)

    def add_interface(self, address: str) -> list[str]:
        """Returns qemu's flags for a network interface that gets this address by DHCP."""
        octets = IPv4Address(address).packed
        tap, mac = f"vm{octets.hex()}", f"02:01:{octets.hex(':')}"
        (self.leases / tap).write_text(f"{mac},{address}\n")
        run("ip", "tuntap", "add", tap, "mode", "tap")
        run("ip", "link", "set", tap, "master", "br0", "up")
        return [
            *("-netdev", f"tap,id=net,ifname={tap},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,mac={mac},romfile="),
        ]

    def stray_packets(self) -> int:
        """How many packets were meant for an address outside this network."""
        (count,) = re.findall(r"packets (\d+)", run("nft", "list", "counter", "inet", "fence", "strays"))
        return int(count)
