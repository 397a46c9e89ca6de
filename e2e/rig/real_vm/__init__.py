"""Real VMs under qemu, in which real cloud-init, kubeadm and a kubelet join a real control plane.

`cluster` puts the parts together. They need root on Debian for x86-64, and reach no network.
"""
