//! The reasons that the controllers, the status rules and `doctor` show, beside the driver's own.

use std::{fmt, time::Duration};

use super::Error;
use crate::v1::ErrorCode::{self, FailedDependency, InvalidParameter, Unauthorized};
use Kind::{Permanent, Progress, Retryable};

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Whether a reason is a failure, and if so who must act.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// A failure that lasts until someone changes something.
    Permanent(ErrorCode),
    /// A failure that may pass by itself.
    Retryable(ErrorCode),
    /// No failure: the reason reports a state or a step.
    Progress,
}

#[cfg_attr(not(feature = "driver"), allow(dead_code))]
pub(crate) struct Entry {
    pub kind: Kind,
    pub meaning: &'static str,
    pub remedy: &'static str,
}

macro_rules! controller_reasons {
    ($($name:ident: $kind:expr, $meaning:literal, $remedy:literal;)*) => {
        /// The reason of a condition, an event or a failure that does not come from the driver.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ControllerReason {
            $(#[doc = $meaning] $name,)*
        }

        impl ControllerReason {
            #[cfg(feature = "driver")]
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            /// The name, as a status or an event shows it.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            pub(crate) fn entry(self) -> Entry {
                match self {
                    $(Self::$name => Entry { kind: $kind, meaning: $meaning, remedy: $remedy },)*
                }
            }
        }
    };
}

impl ControllerReason {
    /// An error with this reason's code, verdict and remedy. If the reason is no failure, the error
    /// has neither a code nor a verdict.
    pub fn error(self, message: impl Into<String>) -> Error {
        let Entry { kind, remedy, .. } = self.entry();
        let with_code = |code| Error::custom(code, self.as_str(), message).with_remedy(remedy);
        match kind {
            Permanent(code) => with_code(code),
            Retryable(code) => with_code(code).with_retry_after(RETRY_AFTER),
            Progress => {
                let mut error = with_code(ErrorCode::Unspecified);
                error.0.detail.set_retry(crate::v1::Retry::Unspecified);
                error
            }
        }
    }
}

impl fmt::Display for ControllerReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl AsRef<str> for ControllerReason {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq<ControllerReason> for str {
    fn eq(&self, reason: &ControllerReason) -> bool {
        self == reason.as_str()
    }
}

impl PartialEq<ControllerReason> for &str {
    fn eq(&self, reason: &ControllerReason) -> bool {
        *self == reason.as_str()
    }
}

impl PartialEq<ControllerReason> for String {
    fn eq(&self, reason: &ControllerReason) -> bool {
        self.as_str() == reason.as_str()
    }
}

// Each row has the name, the kind, what the reason means and what to do about it.
controller_reasons! {
    // A Machine's failures.
    NodeStartupTimeout: Permanent(FailedDependency),
        "the VM runs, but no Node became Ready in time",
        "Act on the finding beside it. If there is none, read the kubelet's log on the VM, and check its route to the API server.";
    NodeWithoutVm: Retryable(FailedDependency),
        "the credentials show no such VM, yet its Node is Ready",
        "Use credentials of the VM's account. If the VM is gone, delete the Node.";
    NodeWithoutProviderID: Retryable(FailedDependency),
        "the Machine's Node is Ready, but does not have the VM's provider id",
        "Run the AWS cloud controller manager, or start the kubelet with --provider-id.";
    SecretNotFound: Retryable(FailedDependency),
        "a Secret that the Machine names does not exist, or is being deleted",
        "Create the Secret in the machine's namespace, or correct its name.";
    InvalidSecret: Permanent(InvalidParameter),
        "a Secret that the Machine names lacks a key, or has a wrong one",
        "Correct the Secret's keys.";
    UserDataHoldsCredentials: Permanent(InvalidParameter),
        "the user data would expose credentials to every process on the VM",
        "Keep the user data in a Secret of its own, and give the VM its AWS rights through an instance profile.";
    VmOfAnotherCluster: Permanent(FailedDependency),
        "a VM has the Machine's name, but this Kubernetes cluster did not launch it",
        "Give each cluster its own name. If the VM does belong here, set its tag vmdriver.internal/kube-system-uid to the UID of this cluster's Namespace kube-system.";
    ClusterUidUnreadable: Retryable(FailedDependency),
        "the controller cannot read the Namespace kube-system, whose UID it tags its VMs with",
        "Allow the controller to get the Namespace kube-system.";
    JoinTokenPlaceholder: Permanent(InvalidParameter),
        "the user data has a placeholder for a join token and the pool has no joinToken, or the other way round",
        "Set the pool's spec.joinToken and put `__VMDRIVER_JOIN_TOKEN__` into uncompressed user data, or do neither.";
    JoinTokensNotAllowed: Permanent(FailedDependency),
        "the pool has a joinToken, but the controller is not set up to make tokens",
        "Set the chart's joinTokens to true, or apply deploy/examples/join-tokens.yaml and give the controller --join-tokens.";
    JoinTokenUnavailable: Retryable(FailedDependency),
        "the controller cannot create the pool's bootstrap token in kube-system",
        "Check that it has the rights in deploy/examples/join-tokens.yaml, and that no policy refuses the Secret.";

    // A Machine's conditions and events.
    Creating: Progress,
        "the Machine has no VM yet",
        "Wait. If the launch fails, the Machine shows why.";
    WaitingForNode: Progress,
        "the VM exists, and no Node has joined yet",
        "Wait for the VM to boot and its kubelet to register.";
    NodeReady: Progress,
        "the Machine's Node is Ready",
        "Nothing.";
    NodeNotReady: Retryable(FailedDependency),
        "the Machine's Node is not Ready",
        "Read the Node's conditions, and check its kubelet and network plugin.";
    NodeNotFound: Retryable(FailedDependency),
        "the Machine's Node had joined, and was deleted",
        "Restart the kubelet so that it registers again, or delete the machine.";
    NodeNotLabelled: Retryable(FailedDependency),
        "the API server refused to give the Machine's Node its labels and taints",
        "Allow the controller to patch Nodes, or satisfy the admission policy that the event names.";
    SpecMatches: Progress,
        "the VM was launched from the Machine's current spec",
        "Nothing.";
    SpecDiffers: Progress,
        "the Machine's spec has changed since its VM was launched",
        "Replace the Machine to apply the change.";
    Recovered: Progress,
        "an operation that had failed has succeeded",
        "Nothing.";
    Deleting: Progress,
        "the Machine is being deleted",
        "Wait for its Node to drain and its VM to end.";
    Draining: Progress,
        "pods are leaving the Machine's Node",
        "Wait for them to end.";
    Drained: Progress,
        "no pod is left to evict from the Machine's Node",
        "Nothing.";
    DrainBlocked: Retryable(FailedDependency),
        "a pod on the Machine's Node cannot be evicted, or asks not to be",
        "Let the pod finish, relax its PodDisruptionBudget, or delete it. To end the VM under it, annotate the Machine with vmdriver.internal/force.";
    DrainSkipped: Progress,
        "the Node is dead or the deletion is forced, and the VM is deleted with pods or volumes on it",
        "Nothing.";
    NodeUnreadable: Retryable(FailedDependency),
        "the VM is kept, since its Node cannot be read from the API server",
        "Check that the API server answers, and that the controller may list Nodes.";
    DrainTimedOut: Progress,
        "the drain reached its time limit, and the VM is deleted with pods on it",
        "If the pods need longer, raise the drain's time limit.";
    WaitingForVolumes: Progress,
        "the Machine's Node is drained, and still has volumes attached",
        "Wait for them to detach. If it lasts, check the CSI driver.";
    VolumesDetached: Progress,
        "no volume is attached to the Machine's Node",
        "Nothing.";
    VolumeDetachTimedOut: Progress,
        "the wait for volumes reached its time limit, and the VM is deleted with them attached",
        "If they need longer, raise volumeDetachTimeoutSeconds.";
    StatusUnreadable: Progress,
        "an object's status could not be read, and the controller builds it anew",
        "If it recurs, find out who else writes that status.";
    FellBack: Progress,
        "an earlier choice could not be launched, so the VM was launched with a later one",
        "Nothing, unless the first choice matters: the event says why it failed.";
    ZoneAvoided: Progress,
        "a Node did not join in a zone, or a VM died there at launch, so new machines go there last for half an hour",
        "If it recurs, compare the routes and network ACLs of that zone's subnet with the others'.";
    NothingFound: Progress,
        "the Node is overdue, but neither the VM's console nor its status checks show a known cause",
        "Read the kubelet's log on the VM.";

    // A pool's conditions and events.
    EnoughMachinesReady: Progress,
        "the pool has as many Ready Machines as it needs",
        "Nothing.";
    TooFewMachinesReady: Progress,
        "the pool has fewer Ready Machines than it needs",
        "Read the pool's MachinesReady condition for the cause.";
    AllMachinesReady: Progress,
        "none of the pool's Machines is waiting or broken",
        "Nothing.";
    MachinesMissing: Progress,
        "the pool has yet to make some of its Machines",
        "Wait. If it lasts, read the pool's events.";
    UpToDate: Progress,
        "none of the pool's Machines is from an earlier template",
        "Nothing.";
    MachinesOutdated: Progress,
        "some of the pool's Machines are from an earlier template",
        "Wait for the rollout to replace them.";
    MaxAgeReached: Progress,
        "some of the pool's Machines are older than its maxAgeSeconds",
        "Wait for the pool to replace them. If it lasts, see why their replacements are not ready.";
    ReplacingMachine: Progress,
        "the pool is replacing a Machine that failed",
        "If it recurs, cure the failure that the event names.";
    MachineRefused: Retryable(FailedDependency),
        "the API server refused to create one of the pool's Machines",
        "Raise the quota, or satisfy the admission policy, that the event names.";
    ScalingUp: Progress,
        "the pool is to have more Machines",
        "Nothing.";
    ScalingDown: Progress,
        "the pool is to have fewer Machines, and some have yet to go",
        "Wait. If it lasts, see what holds up their drains, or whether they are held.";
    RolloutStarted: Progress,
        "the pool has begun to replace Machines from an earlier template",
        "Nothing.";
    RollingOut: Progress,
        "the pool is replacing Machines from an earlier template",
        "Wait. If it lasts, look for a Machine that is not ready, is draining or is held.";
    RolloutFinished: Progress,
        "the last Machine from an earlier template is gone",
        "Nothing.";
    FewUnhealthy: Progress,
        "few enough Nodes of the pool and of the cluster are unhealthy for the pool to replace them",
        "Nothing.";
    TooManyUnhealthy: Retryable(FailedDependency),
        "so many Nodes of the pool or of the cluster are unhealthy that none is replaced",
        "Look for a cause that they share, such as the network. To replace one all the same, delete its Machine.";
    NodeIsReady: Retryable(FailedDependency),
        "a Machine is kept, since its Node is Ready although the controller's watch of Nodes says otherwise",
        "If it lasts, check the controller's connection to the API server, or restart the controller.";
    TooManyVms: Retryable(FailedDependency),
        "the pool has twice its size in live VMs, and adds no Machine until one has ended",
        "See why its Machines that are being deleted still have VMs, or release those on hold.";
    RepairResumed: Progress,
        "the pool replaces unhealthy Machines again",
        "Nothing.";
    Paused: Progress,
        "the pool makes, changes and deletes no Machine",
        "Set its spec.paused to false when it is to go on.";
    AwaitingRestore: Progress,
        "a restored pool is waiting for its Machines before it makes new ones",
        "Restore them. If that takes more than a minute, pause the pool.";
    MachinesAdopted: Progress,
        "the pool has taken over Machines that had its label and no owner",
        "Nothing.";
    NoticesNotWatched: Permanent(Unauthorized),
        "the pool cannot see spot interruptions and scheduled events",
        "Allow ec2:DescribeInstanceStatus and ec2:DescribeSpotInstanceRequests, as vmdriver iam-policy does.";
    ImagePinned: Progress,
        "the pool keeps to the image that its look-up found",
        "Nothing.";
    NewestImage: Progress,
        "the pool keeps to the newest image that its look-up finds",
        "Nothing.";
    NewerImageExists: Progress,
        "the look-up finds a newer image than the one that the pool keeps to",
        "Annotate the pool with vmdriver.internal/update-image to roll it out, or set spec.imageUpdates to Automatic.";

    // VMs that no Machine has.
    OrphanedVm: Permanent(FailedDependency),
        "a VM with the cluster's tag belongs to no Machine",
        "Drain its Node and delete the VM. vmdriver-controller does that with --delete-orphans.";
    ClusterNameShared: Permanent(FailedDependency),
        "another Kubernetes cluster has launched VMs under this cluster's name",
        "Give each cluster its own name. If the other cluster is gone, restore its Machines here or delete its VMs.";
    OrphanDeleted: Progress,
        "a VM that belonged to no Machine was deleted",
        "Nothing.";

    // The Cluster API provider's conditions and events.
    WaitingForClusterInfrastructure: Progress,
        "the Cluster has no infrastructure yet",
        "Wait, or read the conditions of the Cluster's infrastructure object.";
    WaitingForBootstrapData: Progress,
        "the Machine has no bootstrap data yet",
        "Wait, or read the conditions of the Machine's bootstrap configuration.";
    VmStarting: Progress,
        "the VM is starting",
        "Nothing.";
    VmRunning: Progress,
        "the VM runs",
        "Nothing.";
    VmNotSeen: Progress,
        "the object's status was lost, and its VM has not been seen since",
        "Wait for the provider's next look at the VM.";
    NotPaused: Progress,
        "neither the object nor its Cluster is paused",
        "Nothing.";
    Resolved: Progress,
        "the template's look-ups give at least one way to launch",
        "Nothing.";
    ReplacementRequested: Progress,
        "the Machine is marked for its MachineHealthCheck to replace",
        "Check that a MachineHealthCheck selects the Machine.";
    BootstrapDataTooLarge: Permanent(InvalidParameter),
        "the bootstrap data is over EC2's limit of 16 KiB",
        "Move large files into the image, or have the VM fetch them.";
    BootstrapDataUnavailable: Retryable(FailedDependency),
        "the Machine's bootstrap Secret is missing, cannot be read or lacks its key",
        "Check the bootstrap provider, or the Secret that dataSecretName names.";
    ControlPlaneNotSupported: Permanent(InvalidParameter),
        "the provider makes workers only",
        "Give the control plane an AWSMachineTemplate, or use a managed one.";
    ClusterInfrastructureUnusable: Retryable(FailedDependency),
        "the cluster's infrastructure object cannot be read, or lacks its region, its name or a security group",
        "Read that object's conditions, and check that CAPA is reconciling it.";
    ClusterHasNoSubnet: Retryable(FailedDependency),
        "the template names no subnet, and the cluster has none for workers",
        "Add one to the cluster's network, or name subnets in the template.";
    ClusterIdentityNotAllowed: Permanent(Unauthorized),
        "the cluster's AWS identity, or one that it is assumed from, does not allow the machine's namespace",
        "Add the namespace to that identity's allowedNamespaces, or name a Secret in credentialsSecretRef.";
    ClusterIdentityUnusable: Retryable(FailedDependency),
        "the cluster's AWS identity, or its Secret, is missing or cannot be read",
        "Restore it, or name another of the same account in the VmdriverMachine's spec.identityRef. If CAPA is not in capa-system, set --capa-namespace.";
    OwnIdentityNotAllowed: Permanent(Unauthorized),
        "objects in this namespace may not use the driver's own AWS identity",
        "Name a Secret with an access key or a web identity in credentialsSecretRef, or have the operator add the namespace to --own-identity-namespaces.";

    // The failures of `vmdriver doctor`.
    WrongAccount: Permanent(Unauthorized),
        "the credentials are in another account than doctor's --account",
        "Use that account's credentials, or assume a role in it.";
    AssumptionBroken: Permanent(FailedDependency),
        "doctor found that the endpoint does not behave as the driver assumes of EC2",
        "Do not trust the driver's guarantees on this endpoint. If it is AWS itself, please report this.";
    VmLeftBehind: Permanent(FailedDependency),
        "doctor could not end a VM that its trial launched",
        "Terminate it yourself. It has the tag kubernetes.io/cluster/vmdriver-doctor.";
}
