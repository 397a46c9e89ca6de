//! The lists of phrases that several rules share, and those that mark how far a boot has come.
//!
//! A list is separated by `|`, and fits a line that has any of its phrases. In a phrase, `*` stands
//! for any text, and a leading `^` for the start of a message. Case, spaces and quotes are ignored.

/// What may stand right before a message: the start of its line, a time stamp, systemd's verdict,
/// or a program's name as syslog gives it, with a process id or without.
pub(super) const MESSAGE_STARTS: &str = "^|]|]:|systemd:|cloud-init:|user-data:|userdata:";

/// A command that a shell echoes before it runs it. It may quote an error that never happened.
pub(super) const ECHO: &str = "^+";

/// The rest of the message on the line above. Go's errors, above all, are often broken at a colon.
pub(super) const CONTINUATION: &str = "^caused by|^x509:|^tls:|^certificate signed by|^certificate is valid for\
    |^certificate has expired|^dial tcp|^connect:|^i/o timeout|^context deadline|^net/http:|^rpc error|^transport:\
    |^status code:|^unauthorized";

/// Lines to ignore whatever else they hold, because many healthy boots have them.
pub(super) const HARMLESS: &str = concat!(
    // The kernel's arguments, and limits that are not a disk's.
    "command line:|cmdline|inotify|memory cgroup out of memory",
    // Settings that a program prints, whose names and help hold words such as "unauthorized".
    "|^flag: --|unauthorized-ttl|unauthorizedttl|running kubelet --|running kube-proxy --|running kube-apiserver --\
    |this parameter should be set via the config file",
    // Agents that a node does not need.
    "|ssm-agent[|ssm-agent:|ssm-agent.service|ssm agent|amazon ssm|cloudwatch-agent[|hibinit|snapd[|pollinate|motd-news\
    |update-motd|ec2-instance-connect|locksmithd|update_engine|metricdog|chronyd[|fwupd",
    // Probes for what EC2 does not have.
    "|calling http://[fd00:ec2::254]|169.254.169.254*/openstack|device*dev-tty|device*/dev/tty|device*hvc0|device*tpm",
    // kubeadm's warnings.
    "|[warning kubeletversion]|[warning imagepull]|[warning cri]|[warning hostname]|could not fetch a kubernetes version",
    // A program that waits for another on the same VM.
    "|connect to localhost|connect to 127.0.0.1 port|localhost:8080|127.0.0.1:8080|k8s.kubeletstaticpodcontroller\
    |k8s.manifestapplycontroller",
    // User data that is empty, or that one program leaves to another.
    "|content-type (application/node.eks.aws)|not-multipart) userdata: ...|not-multipart) userdata: b...\
    |not-multipart) userdata: b apiversion: node.eks|not a config (",
    // A first try, whose failure the program expects and works around.
    "|resource requires networking|[mirror]|removing ca data and trying again|unable to get bucket location*accessdenied",
);

/// The system has started its services, so it did not need whatever has failed so far.
pub(super) const SYSTEM_UP: &str = "login:|reached target*multi-user|^started kubelet";

/// kubeadm has waited for the kubelet in vain.
pub(super) const KUBELET_UNHEALTHY: &str = "kubelet isn't running or healthy|kubelet is not healthy after\
    |failed while waiting for the kubelet to start";

/// The boot program has come to its end.
pub(super) const ENDED: &str = "cloud-init v.*finished at|ignition finished successfully|boot sequence: done\
    |[eks-bootstrap] info: complete|nodeadm*done!|nodeup node config done|^started*lightweight kubernetes\
    |^started*rancher kubernetes engine";

/// The node has joined, so nothing before it matters.
pub(super) const JOINED: &str = "this node has joined the cluster|successfully registered node\
    |node was previously registered|machine is running and ready|control-plane has initialized successfully\
    |master has initialized successfully|node join complete|k3s is up and running|rke2 is up and running\
    |k3s agent is up and running|rke2 agent is up and running";

/// The marks of a kernel, and of programs that run only while a VM boots.
pub(super) const BOOT_PROGRAMS: &str = "0.000000]|kernel panic -|[  ok  ]|^[failed]|[depend]|dracut\
    |cloud-init[|cloud-init v.|cloud-init:|.py[warning]|/var/lib/cloud/|ignition[|afterburn[|coreos-metadata[\
    |[preflight]|[discovery]|[kubelet-|error execution phase|[talos]|early-boot-config|pluto[|sundog[|host-ctr[\
    |nodeadm[|nodeadm:|nodeadm-|nodeadm/main.go|[eks-bootstrap]|exited with error on line|sandbox-image\
    |nodeup[|running nodeup|gardener-node-init";

/// The programs that keep a node in its cluster.
pub(super) const NODE_AGENT: &str = "kubelet[|kubelet:|kubelet.go|run kubelet|k3s[|k3s:|rke2[|rke2:|rancher-system-agent\
    |gardener-node-agent";

// What a program tried to reach.

pub(super) const METADATA: &str = "169.254.169.254|fd00:ec2::254|imds|instance metadata|ec2metadata|ec2-metadata\
    |metadata service|metadata api|afterburn|coreos-metadata";
pub(super) const CLUSTER: &str = ":6443|port 6443|:6444|:7445|:8443|:9345|port 9345|:3988|:22623|:50001|.eks.amazonaws.com\
    |api server|apiserver|api-server|kubernetes api|kubernetes cluster|connect to the server|connection to the server\
    |/api/v1/|/apis/|/api?timeout|/version?timeout|server api group|server groups|failed to list *v1.|register node\
    |cluster-info|cluster info|kubeadm-config|kubelet-config|[discovery]|certificate signing request\
    |cacerts|/v1-k3s/|/v1-rke2/|agent configuration|connection to cluster|trustd|kops-controller";
pub(super) const DOWNLOAD: &str = "curl: (|curl#|curl error|wget:|failed to fetch|err:*http|failed to download|download failed\
    |error downloading|unable to download|get error:|unable to access http|endpoint url|amazonaws.com|s3://\
    |registry|docker.io|ghcr.io|quay.io|gcr.io|pkg.dev|.ecr.|dl.k8s.io|pkgs.k8s.io|github.com|githubusercontent\
    |repomd.xml|mirrorlist|mirror.list|pypi|/simple/|snapcraft.io";

// How it failed.

pub(super) const NO_CONNECTION: &str = "i/o timeout|timed out|timeout was reached|timeout exceeded|handshake timeout\
    |deadline exceeded|deadline has elapsed|connect timeout|connection timeout|read timeout|timeout on http\
    |request canceled while waiting|connection refused|was refused|connection reset|connection aborted|: eof|empty reply\
    |no route to host|network is unreachable|network unreachable|host is unreachable|dial tcp|proxyconnect\
    |no such host|server misbehaving|could not resolve|couldn't resolve|unable to resolve|temporary failure\
    |name or service not known|name resolution|dns error|failed to connect|could not connect|couldn't connect\
    |unable to connect|cannot connect|error trying to connect|failed to establish|max retries exceeded|send request failed";
pub(super) const BAD_CERTIFICATE: &str = "x509:|certificate signed by unknown|certificate is valid for|certificate verify failed\
    |certificate verification failed|failed to verify certificate|ssl certificate problem|sslerror|ssl_connect|ssl_error";
/// A bare `[401]` may be a process id.
pub(super) const REFUSED: &str = "unauthorized|forbidden|provide credentials|must be logged in|not authorized\
    |error: 401|error: 403|code [401]|code [403]|code: 401|code: 403|code 401|code 403|status 401|status 403";
pub(super) const MISSING: &str = "404 not found|: not found|error: 404|error 404|code: 404|error: 50|error 50|bad gateway\
    |service unavailable|too many requests|access denied|nosuchkey|nosuchbucket|no basic auth|manifest unknown";
