//! The table of what a console's lines mean. A table in docs/errors.md is made from it.
//!
//! [`phrases`](super::phrases) explains how a list of phrases is written.

use super::phrases::{
    BAD_CERTIFICATE, BOOT_PROGRAMS, CLUSTER, DOWNLOAD, KUBELET_UNHEALTHY, METADATA, MISSING,
    NO_CONNECTION, NODE_AGENT, REFUSED,
};
use crate::Reason::{self, *};
use Weight::{Attempt, Fatal, Optional, Symptom, Warning};

/// How much a line says about why the boot failed, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// A program has given up.
    Fatal,
    /// One attempt has failed. It is ignored if the boot then ends well.
    Attempt,
    /// A step has failed that a boot often does not need. It is ignored if the boot ends well, or
    /// if the system comes up with nothing worse.
    Optional,
    /// The boot failed, but the line does not say why. Reported only if no cause is found.
    Symptom,
    /// kubeadm warns of something that may stop the kubelet. It is ignored unless kubeadm then
    /// waits for the kubelet in vain, and from there on counts as [`Optional`].
    Warning,
}

/// Matches a line that has a phrase from every one of the lists.
pub(crate) struct Sign(pub Weight, pub &'static [&'static str]);

pub(crate) struct Rule {
    pub reason: Reason,
    pub message: &'static str,
    /// Replaces the reason's own remedy.
    pub remedy: Option<&'static str>,
    /// The first sign that matches a line gives the line its weight.
    pub signs: &'static [Sign],
    /// A later line with one of these shows that the trouble has passed.
    pub resolved_by: &'static str,
}

const KUBEADM_ENDS: &str = "error execution phase|couldn't validate the identity";
/// The part of the user data that makes the node was read, whatever became of the other parts.
const USER_DATA_RAN: &str = "[preflight]|[eks-bootstrap] info|nodeadm*done!|^finished*nodeadm run";
/// kubeadm's checks have passed, or the kubelet has come up after all.
const KUBELET_STARTS: &str = "[kubelet-start] writing|kubelet is healthy after";
/// kubeadm has accepted the API server's certificate.
const CERTIFICATE_ACCEPTED: &str = "tls certificate validates|[kubelet-start]";
const CLUSTER_ANSWERS: &str = "cluster info signature and contents are valid|[kubelet-start]\
    |remotedialer connected|successfully tested rancher connection";
const OTHER_NAME: &str = "certificate is valid for|doesn't contain any ip sans";
const READ_THE_JOURNAL: &str = "Check the kubelet's settings in the user data. Its journal has the cause: to see that on the console, \
    have the user data run journalctl -u kubelet -n 20 if the join fails.";
const UNKNOWN_FORMAT: &str = "unhandled non-multipart";
const SCRIPTS_CLIENT: &str = "curl|wget|connecting to";
const PULL_FAILED: &str = "failed to pull|error pulling|errimagepull|pullimage*failed|failed to resolve ref\
    |pull access denied|failed to get sandbox image";
/// Bottlerocket's runner of host and bootstrap containers, most of which are not essential.
const HOST_CTR: &str =
    "host-ctr|host-containers@|bootstrap-containers@|pull image. waiting|retries exhausted";

/// A line belongs to the first rule that it fits. Among programs that have given up, the earlier
/// rule is also the likelier cause.
#[rustfmt::skip]
pub(crate) const RULES: &[Rule] = &[
    Rule {
        reason: DiskFull,
        message: "a disk of the VM filled up during its boot",
        remedy: None,
        signs: &[
            Sign(Fatal, &["no space left on device|enospc|errno 28|enough free space|not enough space|not enough disk space\
                |insufficient space|insufficient disk space|more space needed|needs*on the /*filesystem|disk quota exceeded|disk is full"]),
            Sign(Attempt, &["nodehasdiskpressure|attempting to reclaim*ephemeral-storage"]),
        ],
        resolved_by: "resized filesystem",
    },
    Rule {
        reason: UserDataInvalid,
        message: "the user data is meant for another kind of image",
        remedy: Some("Use the image that the user data was written for, or write the user data for this image."),
        signs: &[
            Sign(Fatal, &["bootstrap.sh has been removed|no config in chain|could not find nodeconfig\
                |unhandled unknown content-type|unsupported config version|apiversion:: command not found|[settings.*command not found"]),
            // cloud-init quotes the start of what it does not know: Ignition's, Bottlerocket's, Talos's or Windows's.
            Sign(Fatal, &[UNKNOWN_FORMAT, "userdata: b{|userdata: {|userdata: b[settings|userdata: bsettings.|userdata: bversion: v1alpha1|userdata: b<"]),
        ],
        resolved_by: USER_DATA_RAN,
    },
    Rule {
        reason: UserDataInvalid,
        message: "the user data was encoded in base64 once too often",
        remedy: Some("Give the user data as the VM is to read it: the driver encodes it for EC2."),
        // How "#!/", "#cloud-config", a MIME message and gzip begin in base64.
        signs: &[Sign(Fatal, &[UNKNOWN_FORMAT, "userdata: bIyEv|userdata: bI2Nsb3Vk|userdata: bTUlNRS1W|userdata: bQ29udGVudC|userdata: bH4sI"])],
        resolved_by: USER_DATA_RAN,
    },
    Rule {
        reason: UserDataInvalid,
        message: "the user data's header is missing or wrong, so cloud-init does not know its format",
        remedy: Some("Make the very first line #cloud-config, or for a script #! and its shell. If the user data is a NodeConfig, use an image with nodeadm."),
        signs: &[Sign(Fatal, &[UNKNOWN_FORMAT]), Sign(Fatal, &["runcmd:: command not found|write_files:: command not found"])],
        resolved_by: USER_DATA_RAN,
    },
    Rule {
        reason: UserDataInvalid,
        message: "the image's boot program cannot parse the user data",
        remedy: None,
        signs: &[
            Sign(Fatal, &["failed loading yaml blob|failed at merging in cloud config|failed to shellify|unable to shellify\
                |failed decompressing|bad interpreter|exec format error. missing #!|$r: command not found|ignoring jinja template\
                |could not render jinja|failed to run module write_files|failed to run module write-files|unrecognized user-data\
                |config is not valid|failed to parse config|error parsing toml|toml parse error|error patching*/settings\
                |failed to load config*decod|failed to load config*yaml|failed to load config via|failed to validate config\
                |unknown keys found during decoding|invalid configuration for groupversionkind"]),
            Sign(Fatal, &["user data|user-data:*yaml|nodeadm|nodeconfig|early-boot-config",
                "failed to parse|unable to parse|error parsing|failed to decode|could not decode|error converting yaml|yaml: line\
                |cannot unmarshal|deserializ|unable to serialize|toml data did not|strict decoding|malformed|not valid yaml\
                |unknown field|invalid type:|illegal base64|multipart: |no kind*is registered|kind is missing"]),
            Sign(Fatal, &["ignition[|failed to fetch config|failed to acquire config",
                "invalid character|unexpected end of json|cannot unmarshal|invalid config|error at $.|error at line"]),
            Sign(Fatal, &["error converting yaml to json", "yaml: line"]),
            Sign(Symptom, &["failed to start*userdata configuration"]),
        ],
        resolved_by: USER_DATA_RAN,
    },
    Rule {
        reason: MetadataUnreachable,
        message: "a boot script cannot read the instance metadata",
        remedy: Some("Turn the metadata endpoint on, and have the script send an IMDSv2 token if tokens are required."),
        signs: &[
            Sign(Attempt, &[METADATA, SCRIPTS_CLIENT, NO_CONNECTION]),
            Sign(Attempt, &[METADATA, SCRIPTS_CLIENT, REFUSED]),
            Sign(Attempt, &["401 - unauthorized</"]),
        ],
        resolved_by: "[preflight]|[eks-bootstrap] info",
    },
    Rule {
        reason: MetadataUnreachable,
        message: "the image's boot program cannot read the instance metadata",
        remedy: None,
        signs: &[
            Sign(Fatal, &["giving up on md|giving up on waiting for the metadata|no instance datasource found|no active metadata service\
                |used fallback datasource|finished at*datasource datasourcenone|no datasources available in time\
                |imds's http endpoint is probably disabled|imds endpoint returned a 403|unable to get api token\
                |failed to fetch imdsv2|get result: unauthorized|put result: forbidden"]),
            Sign(Attempt, &[METADATA, NO_CONNECTION]),
            Sign(Attempt, &[METADATA, REFUSED]),
            Sign(Attempt, &[METADATA, "bad status code|request error|request failed|ec2metadataerror|ec2 imds failed\
                |no ec2 imds role|failed to fetch: 401|maximum number of retries|exceeded maximum number|failed to get*token"]),
            Sign(Attempt, &["calling*/meta-data/*failed [|calling*/api/token*failed ["]),
        ],
        resolved_by: "datasource datasourceec2|using metadata source|get result: ok|put result: ok|fetched user config|fetch successful\
            |[finished] fetching config|[finished] get|[preflight]|[eks-bootstrap] info|instance details populated|machine config loaded",
    },
    Rule {
        reason: VersionSkew,
        message: "the image's kubeadm does not fit the version of the cluster or of its join configuration",
        remedy: None,
        signs: &[Sign(Fatal, &["failed to decode cluster configuration|this version of kubeadm only supports|old api spec\
            |experimental api spec*not allowed|no kind*is registered for version*kubeadm|no kind*is registered for version*kubelet\
            |kubelet version is higher than|[error kubeletversion]*version|[error kubernetesversion]|unsupported version skew\
            |kubelet-config-1.*not found|kubelet-config-1.*forbidden|configmaps kubelet-config not found"])],
        resolved_by: "",
    },
    Rule {
        reason: VersionSkew,
        message: "the image's kubelet or container runtime is of another version than its settings are for",
        remedy: Some("Use an image of the Kubernetes version that the user data was written for, or drop the flags and feature gates that this version lacks."),
        signs: &[
            Sign(Fatal, &["kubelet|kubeadm|k3s|rke2", "unknown flag|flag provided but not defined|unrecognized feature gate\
                |cannot set feature gate|feature gate is not enabled|featuregate*not enabled|unsupported cri runtime\
                |dockershim is not supported|not run on a host using cgroup v1|only supports*cloud provider*external"]),
            Sign(Fatal, &["error: unknown flag|^unknown flag|unknown service runtime.v1.|cri v1 runtime api is not implemented"]),
        ],
        resolved_by: "",
    },
    Rule {
        reason: UserDataInvalid,
        message: "the join token in the user data does not have the form of a token",
        remedy: Some("Put a whole token there, such as kubeadm token create prints, in place of any placeholder."),
        signs: &[Sign(Fatal, &["bootstrap token*was not of the form|bootstrap token is invalid"])],
        resolved_by: "[preflight] running pre-flight",
    },
    Rule {
        reason: UserDataInvalid,
        message: "a setting in the user data is missing, or has a value that the node's programs refuse",
        remedy: Some("Check the cluster's name, endpoint and CA, and the kubelet's labels, taints and settings, in the user data."),
        signs: &[
            Sign(Fatal, &["failed to validate kubelet flags|failed to validate kubelet config|invalid kubelet configuration\
                |labels specified with --node-labels|--node-labels in the*must begin|invalid node labels|failed to parse kubelet flag\
                |failed to load kubelet config*failed to decode|is missing in cluster configuration|cluster name is not defined\
                |no cluster found for name|invalid --ip-family|--token is required|--server is required|discovery*: invalid value"]),
            Sign(Optional, &["base64: invalid input"]),
        ],
        resolved_by: "",
    },
    Rule {
        reason: DownloadFailed,
        message: "the VM cannot pull a container image",
        remedy: Some("Check that the image exists, and that the VM's routes, endpoints and role let it pull from the registry."),
        signs: &[
            Sign(Fatal, &["[error imagepull]"]),
            Sign(Optional, &[HOST_CTR, PULL_FAILED]),
            Sign(Optional, &[HOST_CTR, NO_CONNECTION]),
            Sign(Optional, &[HOST_CTR, REFUSED]),
            Sign(Attempt, &[PULL_FAILED]),
            Sign(Attempt, &["failed to start*pull sandbox image|failed to start*sandbox-image|job for sandbox-image.service failed"]),
        ],
        resolved_by: "successfully pulled|pulled image|[config/images] pulled|image is up to date for|downloaded newer image",
    },
    Rule {
        reason: DownloadFailed,
        message: "AWS refuses a call that the boot needs, or the VM has no role to make it with",
        remedy: Some("Give the VM an instance profile whose role may make the calls of its boot, such as ec2:DescribeInstances and eks:DescribeCluster."),
        signs: &[
            Sign(Attempt, &["kubelet|nodeadm|nodeup|pluto|describecluster|clusteractive|describeinstances|getauthorizationtoken\
                |getsecretvalue|getparameter", "not authorized to perform|unauthorizedoperation|accessdenied|explicit deny|nocredentialproviders"]),
            Sign(Attempt, &["unable to locate credentials"]),
        ],
        resolved_by: "instance details populated|[preflight]|using ip family",
    },
    Rule {
        reason: ClusterCaMismatch,
        message: "the API server's certificate is not for the address that the VM was given",
        remedy: Some("Put the cluster's own endpoint in the user data, or add this address to the certificate, as kubeadm's certSANs does."),
        signs: &[Sign(Fatal, &[KUBEADM_ENDS, OTHER_NAME]), Sign(Attempt, &[CLUSTER, OTHER_NAME])],
        resolved_by: CERTIFICATE_ACCEPTED,
    },
    Rule {
        reason: ClusterCaMismatch,
        message: "the API server's certificate does not fit the CA that the VM was given",
        remedy: None,
        signs: &[
            Sign(Fatal, &["none of the public keys|public key*not pinned|cluster ca found in cluster-info configmap is invalid\
                |invalid discovery token ca certificate hash|unknown hash format|expected a 32 byte sha-256 hash\
                |ca hash does not match|does not match the cluster ca|token does not match the server\
                |checksum*does not match*ca-checksum|configured cacerts checksum"]),
            Sign(Fatal, &[KUBEADM_ENDS, BAD_CERTIFICATE]),
            Sign(Attempt, &[CLUSTER, BAD_CERTIFICATE]),
            Sign(Attempt, &[NODE_AGENT, BAD_CERTIFICATE]),
            Sign(Attempt, &["unable to load root certificates|unable to load client ca file*valid"]),
        ],
        resolved_by: CERTIFICATE_ACCEPTED,
    },
    Rule {
        reason: NodeNameTaken,
        message: "the cluster already has a Node with this VM's name",
        remedy: None,
        signs: &[Sign(Fatal, &["a node with name*already exists in the cluster"])],
        resolved_by: "",
    },
    Rule {
        reason: NodeNameTaken,
        message: "another VM has joined the cluster under this VM's name, and left its node password there",
        remedy: Some("If that VM is gone, delete its Node and its node-password Secret in kube-system. Otherwise give each VM a name of its own, as with-node-id does."),
        signs: &[Sign(Fatal, &["node password rejected"])],
        resolved_by: "^started*lightweight kubernetes|^started*rancher kubernetes engine",
    },
    Rule {
        reason: JoinCredentialsRejected,
        message: "the kubelet registers under another name than its credentials are for",
        remedy: Some("Let the kubelet use the name that the cluster expects. On EKS that is the VM's private DNS name, whatever domain the VPC's DHCP options set."),
        signs: &[Sign(Fatal, &["is forbidden: node*is not allowed to modify node|is forbidden: node*cannot modify node"])],
        resolved_by: "",
    },
    Rule {
        reason: JoinCredentialsRejected,
        message: "the cluster does not know the VM's join token, or the token has expired",
        remedy: Some("Put a join token in the user data that the cluster has issued and that outlasts the VM's boot."),
        signs: &[
            Sign(Fatal, &[KUBEADM_ENDS, "jws|token id*is invalid|has expired|invalid token"]),
            Sign(Attempt, &["could not find a jws signature|no jws signed token|does not yet contain a jws|failed to verify jws\
                |token id*is invalid for this cluster|invalid bearer token\
                |token is not valid|invalid token format|failed to normalize*token|invalid username/password\
                |encrypted with different token|failed to validate token*401|401 received while"]),
            Sign(Attempt, &[CLUSTER, "invalid token"]),
            Sign(Symptom, &["could not retrieve*secret*with bootstrap token"]),
        ],
        resolved_by: "cluster info signature and contents are valid|[kubelet-start]",
    },
    Rule {
        reason: JoinCredentialsRejected,
        message: "the cluster refuses the VM's credentials",
        remedy: None,
        signs: &[
            Sign(Fatal, &["error execution phase|couldn't validate the identity|failed to run kubelet", REFUSED]),
            Sign(Attempt, &[CLUSTER, REFUSED]),
            Sign(Attempt, &[CLUSTER, "user*cannot create|user*cannot list|user*cannot get|system:anonymous"]),
            Sign(Attempt, &[NODE_AGENT, "unauthorized|provide credentials|not authorized|is forbidden: user"]),
            Sign(Attempt, &["must be logged in to the server|server has asked for the client to provide credentials"]),
        ],
        resolved_by: "[kubelet-start]",
    },
    Rule {
        reason: ApiServerUnreachable,
        message: "the VM's DNS does not know the name of the cluster's API server",
        remedy: Some("Check the API server's address in the user data, and that the VPC's DNS has that name."),
        signs: &[Sign(Fatal, &[KUBEADM_ENDS, CLUSTER, "no such host"]), Sign(Attempt, &[CLUSTER, "no such host"])],
        resolved_by: CLUSTER_ANSWERS,
    },
    Rule {
        reason: ApiServerUnreachable,
        message: "the VM cannot connect to the cluster's API server",
        remedy: Some("Check the API server's address and port in the user data, and that the VM's subnet, routes, DNS and security groups let it reach them."),
        signs: &[
            // kubeadm ran out of time, and only its earlier lines can say why.
            Sign(Symptom, &["couldn't validate the identity", "rate limiter|abort connecting|waiting for the condition"]),
            Sign(Fatal, &[KUBEADM_ENDS, CLUSTER, NO_CONNECTION]),
            Sign(Attempt, &[CLUSTER, NO_CONNECTION]),
            Sign(Attempt, &["failed to get ca certs|failed to request cluster info|failed to request cluster-info\
                |kops-controller dns not setup|000 received while|error while connecting to rancher"]),
            Sign(Symptom, &["couldn't validate the identity of the api server"]),
        ],
        resolved_by: CLUSTER_ANSWERS,
    },
    Rule {
        reason: DownloadFailed,
        message: "the boot cannot get a package or a file, or reach an AWS service",
        remedy: None,
        signs: &[
            Sign(Fatal, &["failed to fetch config|failed to fetch resource|could not get secret value|exhausted retries while describing\
                |timed out retrieving*from ec2|pluto*timed out|pluto*error describing"]),
            Sign(Attempt, &[DOWNLOAD, NO_CONNECTION]),
            Sign(Attempt, &[DOWNLOAD, BAD_CERTIFICATE]),
            Sign(Attempt, &[DOWNLOAD, REFUSED]),
            Sign(Attempt, &[DOWNLOAD, MISSING]),
            Sign(Attempt, &[BOOT_PROGRAMS, "get https:|head https:|post https:|retrying error: get http", NO_CONNECTION]),
            Sign(Attempt, &[BOOT_PROGRAMS, "get https:|head https:|post https:", BAD_CERTIFICATE]),
            // apt
            Sign(Attempt, &["e: failed to fetch|unable to fetch some archives|unable to locate package|has no installation candidate\
                |does not have a release file|no longer has a release file|no_pubkey|gpg error|hash sum mismatch|unmet dependencies\
                |held broken packages|e: version*was not found|temporary failure resolving|failed to install packages\
                |failed to install the following packages"]),
            // yum, dnf, zypper, snap and pip
            Sign(Attempt, &["failed to download metadata|errors during downloading|could not retrieve mirrorlist|cannot download\
                |cannot retrieve repository metadata|cannot find a valid baseurl|no more mirrors to try|configured repositories failed\
                |unable to find a match|no match for argument|no package*available.|nothing provides|gpg check failed\
                |signature could not be verified|valid metadata not found|unable to contact snap store|could not install packages\
                |no matching distribution found"]),
            // curl and wget, and a file that is not the one that was asked for
            Sign(Attempt, &["curl: (18)|curl: (22)|curl: (28)|curl: (35)|curl: (56)|curl: (60)|curl: (92)|download failed|downloads failed\
                |warning: transient problem|failed to download http|unable to resolve host address|^connecting to*failed:|error 404: not found|error 403: forbidden\
                |unable to establish ssl|not in gzip format|no valid openpgp data|checksum did not match|sha256 does not match\
                |is corrupted; hash|hash verification failed"]),
            // Ignition and AWS's clients
            Sign(Attempt, &["get result: internal server error|get result: forbidden|bad http status code|failed to retrieve contents from source\
                |when calling the headobject|when calling the getobject|operation error ec2:|operation error eks:|retrying request ec2/\
                |exceeded max wait time for instance"]),
            Sign(Symptom, &["failed to start*additional settings for kubernetes"]),
        ],
        resolved_by: "get result: ok|setting up*...|^complete!|saved [|== downloaded|verifying binary download|[preflight] running pre-flight\
            |[eks-bootstrap] info: starting|using ip family|fetched instance details|instance details populated",
    },
    Rule {
        reason: ClusterCaMismatch,
        message: "a program of the boot does not trust the certificate of a server that it does not name",
        remedy: Some("Check the cluster's CA certificate and endpoint in the user data, and the CA of any proxy on the way."),
        signs: &[Sign(Attempt, &[BOOT_PROGRAMS, "x509: certificate"])],
        resolved_by: CERTIFICATE_ACCEPTED,
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "the VM has swap on, which the kubelet refuses",
        remedy: Some("Run swapoff -a before the join and take swap out of /etc/fstab, or set failSwapOn to false in the kubelet's configuration."),
        signs: &[Sign(Fatal, &["[error swap]|running with swap on is not supported"]), Sign(Warning, &["[warning swap]"])],
        resolved_by: "kubelet is healthy after",
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "the container runtime is not running, or does not serve the kubelet",
        remedy: Some("Install and start the container runtime before the join. For containerd, take cri out of disabled_plugins in its config.toml."),
        signs: &[Sign(Fatal, &["[error cri]|failed to run kubelet*validate service connection|found multiple cri endpoints"])],
        resolved_by: KUBELET_STARTS,
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "the kubelet and the container runtime use different cgroup drivers",
        remedy: Some("Have both use systemd: cgroupDriver in the kubelet's configuration, and SystemdCgroup in containerd's."),
        signs: &[Sign(Fatal, &["kubelet cgroup driver*is different from"])],
        resolved_by: KUBELET_STARTS,
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "a kernel setting that Kubernetes needs is off",
        remedy: Some("Before the join, load the module br_netfilter, and set net.ipv4.ip_forward and net.bridge.bridge-nf-call-iptables to 1. With IPv6, also set net.ipv6.conf.default.forwarding."),
        signs: &[Sign(Fatal, &["[error filecontent--proc-sys"])],
        resolved_by: KUBELET_STARTS,
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "the image lacks a program that kubeadm requires, such as conntrack",
        remedy: Some("Install it in the image, or before the join. vmdriver diagnose --console shows its name, after FileExisting."),
        signs: &[Sign(Fatal, &["[error fileexisting-"])],
        resolved_by: KUBELET_STARTS,
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "the VM has the files or the running kubelet of an earlier join",
        remedy: Some("Build the image from a VM that never joined a cluster, or run kubeadm reset before the join."),
        signs: &[Sign(Fatal, &["[error fileavailable-|[error diravailable-|[error port-10250]"])],
        resolved_by: KUBELET_STARTS,
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "the VM has too few CPUs or too little memory for kubeadm",
        remedy: Some("Use a larger instance type."),
        signs: &[Sign(Fatal, &["[error numcpu]|[error mem]"])],
        resolved_by: KUBELET_STARTS,
    },
    Rule {
        reason: NodeRequirementUnmet,
        message: "the image's kernel or its cgroups are not what this version of Kubernetes supports",
        remedy: Some("Use an image with a newer kernel and cgroup v2, with the controllers for CPU and memory turned on."),
        signs: &[Sign(Fatal, &["[error systemverification]"])],
        resolved_by: KUBELET_STARTS,
    },
    Rule {
        reason: BootFailed,
        message: "the VM ran out of memory",
        remedy: Some("Use an instance type with more memory."),
        signs: &[
            Sign(Fatal, &["kernel panic - not syncing", "out of memory|deadlocked on memory"]),
            Sign(Attempt, &["out of memory: kill"]),
        ],
        resolved_by: "[preflight]|[eks-bootstrap] info",
    },
    Rule {
        reason: BootFailed,
        message: "the VM's firmware or boot loader found nothing to start",
        remedy: None,
        signs: &[
            Sign(Fatal, &["grub rescue>|minimal bash-like line editing|you need to load the kernel first|no bootable device\
                |no bootable option|boot failed: not a bootable|boot failed: could not read|uefi interactive shell\
                |failed to boot both default and fallback"]),
            Sign(Attempt, &["^error: no such device|^error: no such partition|^error: unknown filesystem|^error: file*vmlinuz*not found\
                |^error: symbol*grub*not found|^error: bad shim signature"]),
        ],
        resolved_by: "linux version|booting the kernel|login:|cloud-init v.",
    },
    Rule {
        reason: BootFailed,
        message: "the VM's kernel crashed, or cannot run the image",
        remedy: None,
        signs: &[
            Sign(Fatal, &["kernel panic - not syncing|this kernel requires*cpu|fatal: kernel too old|cpu does not support x86-64\
                |freezing execution|failed to load selinux policy*freezing|unable to load selinux policy*halting|dm-verity device corrupted"]),
            Sign(Attempt, &["oops: 0|divide error: 0000|invalid opcode: 0000|bug: unable to handle|bug: kernel null pointer\
                |unable to handle kernel|general protection fault*[#|internal error: oops|kernel bug at"]),
            Sign(Optional, &["bug: soft lockup"]),
        ],
        resolved_by: "login:|reached target*multi-user|cloud-init v.*running",
    },
    Rule {
        reason: BootFailed,
        message: "the VM cannot find, read or mount a disk that its boot needs",
        remedy: Some("Check that the image has the NVMe driver, and that each device which it mounts is among the VM's volumes."),
        signs: &[
            Sign(Fatal, &["gave up waiting for root|alert!*does not exist|cannot open root device|unable to mount root|can't mount root\
                |failed to mount*/sysroot|dependency failed for*/sysroot|failed to start*switch root|warning: could not boot\
                |warning: /dev/*does not exist|unexpected inconsistency|requires a manual fsck|dependency failed for*local file systems\
                |failed to wait on*devs"]),
            Sign(Optional, &["timed out waiting for device|dracut-initqueue timeout|dracut-initqueue*timeout scripts\
                |waiting for root device|waiting for device /dev/*to appear|dependency failed for /|dependency failed for*.mount\
                |^failed to mount*/|must specify the filesystem type|wrong fs type|failed to start*file system check\
                |i/o error, dev nvme|i/o error, dev xvd|ext4-fs error|xfs*corruption*detected|log mount failed"]),
        ],
        resolved_by: "login:|reached target*multi-user|cloud-init v.*running init at|mounted root|mounted filesystem|ending clean mount",
    },
    Rule {
        reason: BootFailed,
        message: "the VM's network did not come up",
        remedy: Some("Use an image that has the ENA driver, and that configures its interface by DHCP whatever its name."),
        signs: &[Sign(Optional, &["failed to start*raise network interfaces|failed to start*bring up/down networking\
            |no dhcpoffers received|dependency failed for*network is online|dependency failed for*write network status"])],
        resolved_by: "datasource datasourceec2|bound to*renewal in",
    },
    Rule {
        reason: BootScriptFailed,
        message: "Ignition cannot carry out a step of its configuration",
        remedy: None,
        signs: &[Sign(Symptom, &["ignition failed|ignition has failed|^failed to start*ignition"])],
        resolved_by: "ignition finished successfully",
    },
    Rule {
        reason: BootFailed,
        message: "the VM's boot stopped in emergency mode",
        remedy: Some("Read the VM's console output to see which unit failed."),
        signs: &[Sign(Symptom, &["you are in emergency mode|welcome to emergency mode|entering emergency mode|started*emergency shell\
            |reached target*emergency mode|dropping to a shell|give root password for maintenance|root account is locked\
            |press enter for emergency shell|press enter for maintenance|^(initramfs)"])],
        resolved_by: "reached target*multi-user",
    },
    Rule {
        reason: UserDataInvalid,
        message: "Talos found no machine configuration in the user data, and waits for one",
        remedy: Some("Put a whole machine configuration in the user data."),
        signs: &[Sign(Symptom, &["entering maintenance service|starting maintenance service"])],
        resolved_by: "leaving maintenance service|install sequence|boot sequence",
    },
    Rule {
        reason: BootScriptFailed,
        message: "the user data calls a Kubernetes program that the image lacks",
        remedy: Some("Use an image that has the program, or have the user data install it first."),
        signs: &[Sign(Symptom, &["kubeadm: command not found|kubeadm: not found|kubeadm: no such file|nodeadm: command not found\
            |bootstrap.sh: no such file|bootstrap.sh: not found|kubelet.service not found"])],
        resolved_by: "[preflight]",
    },
    Rule {
        reason: BootScriptFailed,
        message: "the VM is not set up as kubeadm or the kubelet requires",
        remedy: Some("Read the VM's console, with vmdriver diagnose --console, for the check that failed."),
        signs: &[Sign(Symptom, &["[preflight] some fatal errors|[error file|[error dir|[error port-|failed to run kubelet"])],
        resolved_by: "[kubelet-start]",
    },
    Rule {
        reason: BootScriptFailed,
        message: "kubeadm started the kubelet, which did not stay up",
        remedy: Some(READ_THE_JOURNAL),
        // systemd says "Started" at each turn of a crash loop, so only kubeadm can take this back.
        signs: &[Sign(Symptom, &[KUBELET_UNHEALTHY])],
        resolved_by: "kubelet is healthy after",
    },
    Rule {
        reason: BootScriptFailed,
        message: "the kubelet or its container runtime does not start",
        remedy: Some(READ_THE_JOURNAL),
        signs: &[
            Sign(Symptom, &["^failed to start|^dependency failed for|job for*failed",
                "kubelet|containerd container runtime|containerd.service|lightweight kubernetes|rancher kubernetes engine\
                |k3s.service|k3s-agent.service|rke2-agent.service|rke2-server.service"]),
        ],
        resolved_by: "^started kubelet|^started kubernetes kubelet|^started*lightweight kubernetes|^started*rancher kubernetes engine",
    },
    Rule {
        reason: BootScriptFailed,
        message: "the package manager was busy when the boot script called it",
        remedy: Some("Have the script wait for the package manager's lock, or turn the image's automatic updates off."),
        signs: &[Sign(Attempt, &["^e: could not get lock|e: unable to acquire the dpkg|can't create transaction lock"])],
        resolved_by: "setting up*...|^complete!",
    },
    Rule {
        reason: BootScriptFailed,
        message: "a step of the VM's boot script failed, for a cause that no rule knows",
        remedy: None,
        signs: &[
            // cloud-init
            Sign(Symptom, &["failed to run module scripts-user|failed to run module scripts_user|running module scripts-user*failed\
                |running module scripts_user*failed|failed running /var/lib/cloud|runparts:*failures|failed to run module bootcmd\
                |failed to run bootcmd|failed run of stage|failed to start*execute cloud user|failed to start*cloud-final\
                |failed to start*cloud-init: final|cloud-final.service: failed"]),
            // The programs that make a node of the VM
            Sign(Symptom, &["error execution phase|exited with error on line|[eks-bootstrap] error|nodeadm*command failed\
                |[talos]*boot sequence: failed|[talos]*initialize sequence: failed"]),
            Sign(Symptom, &["^failed to start", "nodeadm|kubeadm|kops|gardener-node|setting generators|applies settings"]),
            Sign(Symptom, &["^dependency failed for", "configuration complete|isolates"]),
            // A script may go on after these, and Cluster API's boot hook always ends so.
            Sign(Optional, &["failed to start*bootstrap|boothooks script*execution|error running nodeup|job for*.service failed"]),
            Sign(Optional, &["/var/lib/cloud/", ": line *:|: not found|syntax error"]),
        ],
        resolved_by: "",
    },
];
