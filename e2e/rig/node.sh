# shellcheck shell=bash
# Runs one node: containerd and a kubelet. cluster.py starts this as process 1 of new namespaces, and
# sets the variables in capitals. The nodes share a bridge, and differ in their ports and pod addresses.
#
#   node.sh NUMBER FOLDER [KUBELET_FLAG...]
set -euo pipefail
(($$ == 1)) || { echo "node.sh changes mounts, so it must run in namespaces of its own" && exit 1; }
number=$1 dir=$2 gateway=${PREFIX}1

# A kubelet and its runtime write to some paths that cannot be configured.
for path in /run /var/log /var/lib "$dir/containerd"; do
    mkdir -p "$path" && mount -t tmpfs tmpfs "$path"
done
mkdir -p "$dir/cni" /var/lib/kubelet /var/log/containers
cd "$dir"

# The kubelet insists on three kernel settings, so it is shown files that hold them.
for path in /proc/sys/vm /proc/sys/kernel; do mount --bind $path $path && mount -o remount,ro,bind $path; done
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
findmnt -rno TARGET -t cgroup,cgroup2 | xargs -n 1 mount -o remount,ro,bind
mount --make-rshared /

# No image can be pulled, so the one that holds a pod's namespaces is made here.
gcc -static -x c -o pause - <<<'int pause(void); int main(void) { for (;;) pause(); }'
bash "$(dirname "${BASH_SOURCE[0]}")/one-file-image.sh" pause.tar pause

cat >"$dir/cni/pods.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "br0", "ipam": {
  "type": "host-local", "subnet": "${PREFIX}0/$BITS", "rangeStart": "$PREFIX${number}00", "rangeEnd": "$PREFIX${number}50",
  "gateway": "$gateway", "routes": [{"dst": "$EVERYWHERE"}]}}]}
END
# Rootless, so that runc does without the cgroups, which are read-only here.
cat >"$dir/runc" <<END
#!/bin/sh
LD_LIBRARY_PATH="$(echo "$RUNTIME"/usr/lib/*-linux-gnu)" exec "$RUNTIME/usr/sbin/runc" --rootless=true "\$@"
END
chmod +x "$dir/runc"
cat >"$dir/containerd.toml" <<END
version = 2
root = "$dir/containerd"
grpc.address = "$dir/containerd.sock"
plugins."io.containerd.internal.v1.opt".path = "$dir/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "$RUNTIME/usr/lib/cni", conf_dir = "$dir/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "$dir/runc"}
END
cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$dir/containerd.sock
port: 1025$number
healthzPort: 0
podLogsDir: $dir/logs
volumePluginDir: $dir/volume-plugins
clusterDNS: ["$gateway"]
clusterDomain: cluster.local
resolvConf: ""
allowedUnsafeSysctls: [net.ipv6.*]
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
evictionHard: {memory.available: 1Mi}
END

containerd --config containerd.toml &
ctr=(ctr --address "$dir/containerd.sock" --namespace k8s.io)
until "${ctr[@]}" version &>/dev/null; do sleep 0.2; done
printf '%s' "${IMAGES}pause.tar" | xargs -d '\n' -n 1 "${ctr[@]}" images import
kubelet --config kubelet.yaml --root-dir "$dir/kubelet" --kubeconfig "$KUBECONFIG" \
    --hostname-override "n$number" --node-ip "$gateway" "${@:3}" &
# As process 1, this shell also reaps the containers' orphaned processes.
wait $!
