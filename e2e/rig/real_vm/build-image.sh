# shellcheck shell=bash
# Builds the guest's vmlinuz, initrd.img and disk.raw in the current folder: Debian with cloud-init and
# containerd, the kubelet and kubeadm that are on PATH, and the files in image/.
#
#   build-image.sh DEBIAN_MIRROR
set -euo pipefail
(($$ == 1)) || { echo "build-image.sh mounts /dev and /proc, so it must run in namespaces of its own" && exit 1; }
here=$(dirname "${BASH_SOURCE[0]}")
umask 022

packages=(
    linux-image-cloud-amd64 systemd-sysv udev dbus kmod mount e2fsprogs procps zstd
    cloud-init openssh-server sudo curl ca-certificates iproute2 iptables
    containerd runc containernetworking-plugins busybox-static
)
mmdebstrap --quiet --mode=root --variant=apt --include="${packages[*]}" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg trixie root "deb $1 trixie main"

cp --recursive --remove-destination "$here/image/." root/
cp "$(command -v kubelet)" "$(command -v kubeadm)" root/usr/bin/
# Each guest then makes an id of its own.
: >root/etc/machine-id
mount -t proc proc root/proc
chroot root systemctl --quiet enable systemd-networkd containerd kubelet
# The timers would look for Debian's servers. The rest would only slow the boot.
chroot root systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer \
    modprobe@.service ldconfig systemd-binfmt systemd-journal-catalog-update e2scrub_reap
umount root/proc
bash "$here/../one-file-image.sh" root/opt/busybox.tar root/usr/bin/busybox sleep inf

mv root/boot/vmlinuz-* vmlinuz
mv root/boot/initrd.img-* initrd.img
mkfs.ext4 -q -L root -d root disk.raw 4G
rm -rf root
