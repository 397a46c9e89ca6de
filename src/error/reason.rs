//! Every reason, with its code, gRPC status, verdict, field and remedy.

use tonic::Code;

use crate::v1::ErrorCode;
use Verdict::{Grace, Permanent, Retry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Permanent,
    /// Retryable while the dependency may still be propagating, and permanent from then on.
    Grace,
    /// Retryable, after this many seconds.
    Retry(u64),
}

pub(crate) struct Entry {
    pub code: ErrorCode,
    pub status: Code,
    pub verdict: Verdict,
    pub field: &'static str,
    pub remedy: &'static str,
}

macro_rules! reasons {
    ($($name:ident: $code:ident, $status:ident, $verdict:expr, $field:literal, $remedy:literal;)*) => {
        /// The stable name of a cause, more specific than its error code.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = $remedy] $name,)*
        }

        impl Reason {
            #[cfg(feature = "driver")]
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            /// The name, as in an error's `reason`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            pub(crate) fn parse(name: &str) -> Option<Self> {
                match name {
                    $(stringify!($name) => Some(Self::$name),)*
                    _ => None,
                }
            }

            pub(crate) fn entry(self) -> Entry {
                match self {
                    $(Self::$name => Entry {
                        code: ErrorCode::$code,
                        status: Code::$status,
                        verdict: $verdict,
                        field: $field,
                        remedy: $remedy,
                    },)*
                }
            }
        }
    };
}

impl Reason {
    /// The reason to assume for an error whose own reason is unknown.
    pub(super) fn typical_of(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Unauthorized => Self::AccessDenied,
            ErrorCode::InvalidParameter => Self::InvalidParameter,
            ErrorCode::FailedDependency => Self::OperationNotPermitted,
            ErrorCode::Transient | ErrorCode::Unspecified => Self::Unclassified,
        }
    }
}

reasons! {
    // The owner of the credentials or the policy must act.
    AuthFailure: Unauthorized, Unauthenticated, Permanent, "scope.credentials",
        "Check the access key and its secret, and that the region is enabled for the account.";
    CredentialsExpired: Unauthorized, Unauthenticated, Permanent, "scope.credentials",
        "Supply a fresh session token or web identity token.";
    CredentialsMissing: Unauthorized, Unauthenticated, Permanent, "scope.credentials",
        "Send credentials with the call, or give the driver usable ones of its own.";
    IdentityTokenRejected: Unauthorized, Unauthenticated, Permanent, "scope.credentials",
        "Check the token's issuer and audience against the account's OpenID Connect provider.";
    ClockSkew: Unauthorized, Unauthenticated, Permanent, "scope.credentials",
        "Set the clock of the driver's host: AWS refuses a signature made at the wrong time.";
    RequestTooOld: Unauthorized, Unauthenticated, Retry(5), "scope.credentials",
        "Retry, which signs the request afresh; if it recurs, set the clock of the driver's host.";
    WrongSigningRegion: Unauthorized, Unauthenticated, Permanent, "scope.region",
        "Use the region that the driver's AWS endpoint serves.";
    AccessDenied: Unauthorized, PermissionDenied, Permanent, "scope.credentials",
        "Allow the action in the identity's IAM policy, and check that no other policy denies it.";
    AssumeRoleDenied: Unauthorized, PermissionDenied, Permanent, "scope.credentials",
        "Check that the role exists, that its trust policy admits the caller, and the external id.";
    SessionPolicyRejected: Unauthorized, PermissionDenied, Permanent, "scope.credentials",
        "Correct or shorten the session policies of the role.";
    RegionDisabled: Unauthorized, PermissionDenied, Permanent, "scope.region",
        "Enable the region, and STS in it, for the account, or use another region.";
    AccountBlocked: Unauthorized, PermissionDenied, Permanent, "scope.credentials",
        "Ask AWS Support why the account may not use EC2.";
    AccountPendingVerification: Unauthorized, PermissionDenied, Retry(60), "",
        "Wait for AWS to verify the account; ask AWS Support if it takes more than a few hours.";
    NotAllowed: Unauthorized, PermissionDenied, Permanent, "scope",
        "Ask the driver's operator to add it to the driver's allow-list.";

    // The author of the request must act.
    InvalidRequest: InvalidParameter, InvalidArgument, Permanent, "",
        "Correct the request: the message says what is wrong with it.";
    InvalidManifest: InvalidParameter, InvalidArgument, Permanent, "manifests",
        "Correct the file: the message says what is wrong with it.";
    NotChecked: InvalidParameter, InvalidArgument, Permanent, "",
        "Fix the problems that are reported, if there are any, and validate again.";
    NoSecurityGroup: InvalidParameter, InvalidArgument, Permanent, "spec.security_groups",
        "Name the cluster's security groups, or name the VPC's default group if that is what you want.";
    MessageTooLarge: InvalidParameter, InvalidArgument, Permanent, "",
        "Send a smaller request, or ask for a smaller page.";
    InvalidParameter: InvalidParameter, InvalidArgument, Permanent, "",
        "Correct the value that AWS refused, or add the one that it asks for.";
    UnsupportedConfiguration: InvalidParameter, InvalidArgument, Permanent, "",
        "Drop the option that the message names, or choose a type or zone that supports it.";
    InstanceTypeUnsupported: InvalidParameter, InvalidArgument, Permanent, "spec.instance_type",
        "Choose an instance type that the zone offers, or a subnet in a zone that offers this one.";
    ImageIncompatible: InvalidParameter, InvalidArgument, Permanent, "spec.image",
        "Choose an image and an instance type that agree in architecture, boot mode and drivers.";
    NetworkMismatch: InvalidParameter, InvalidArgument, Permanent, "spec.security_groups",
        "Use security groups from the subnet's VPC.";
    GuestShutDown: InvalidParameter, InvalidArgument, Permanent, "spec.user_data",
        "Read the VM's console output to learn why its image or user data powered it off.";
    TokenMismatch: InvalidParameter, InvalidArgument, Permanent, "",
        "Look for the VM that the client token launched, and then use a new token.";
    ProtocolError: InvalidParameter, InvalidArgument, Permanent, "",
        "Check the driver's AWS endpoint and any proxy before it; if they are right, report a bug.";

    // The account's operator must act, unless the dependency is only slow to appear.
    InstanceProfileNotFound: FailedDependency, FailedPrecondition, Grace, "spec.instance_profile",
        "Create the instance profile with a role in it, or correct its name.";
    ImageNotFound: FailedDependency, FailedPrecondition, Grace, "spec.image",
        "Use an image that exists in this region, is shared with this account and passes its Allowed AMIs setting.";
    ImageNotReady: FailedDependency, FailedPrecondition, Grace, "spec.image",
        "Wait until the image is available, or use another.";
    SubnetNotFound: FailedDependency, FailedPrecondition, Grace, "spec.subnet",
        "Use a subnet that exists in this region and account.";
    SecurityGroupNotFound: FailedDependency, FailedPrecondition, Grace, "spec.security_groups",
        "Use security groups that exist in the subnet's VPC.";
    KeyPairNotFound: FailedDependency, FailedPrecondition, Grace, "spec.key_name",
        "Import the key pair into this region, or correct its name.";
    SnapshotNotFound: FailedDependency, FailedPrecondition, Grace, "spec.block_devices",
        "Use a snapshot that exists in this region and is shared with this account.";
    SnapshotNotReady: FailedDependency, FailedPrecondition, Grace, "spec.block_devices",
        "Wait until the snapshot is completed, or use another.";
    NetworkInterfaceNotFound: FailedDependency, FailedPrecondition, Grace, "spec.network_interfaces",
        "Use a network interface that exists in this region and account.";
    PlacementGroupNotFound: FailedDependency, FailedPrecondition, Grace, "spec.placement",
        "Create the placement group, or correct its name.";
    ReservationNotFound: FailedDependency, FailedPrecondition, Grace, "spec.capacity_reservation",
        "Use a capacity reservation that exists in this region and is shared with this account.";
    ResourceNotFound: FailedDependency, FailedPrecondition, Grace, "",
        "Create what the message names, or correct the reference to it.";
    ResourceInUse: FailedDependency, FailedPrecondition, Grace, "",
        "Free what the message names, or use another.";
    HostNotReady: FailedDependency, FailedPrecondition, Grace, "spec.placement",
        "Wait until the Dedicated Host is available, or use another.";
    InstanceQuotaExceeded: FailedDependency, ResourceExhausted, Grace, "spec.instance_type",
        "Raise the account's vCPU quota for this instance family in Service Quotas, or delete VMs.";
    SpotQuotaExceeded: FailedDependency, ResourceExhausted, Grace, "spec.market",
        "Raise the account's Spot quota in Service Quotas, or delete Spot VMs.";
    VolumeQuotaExceeded: FailedDependency, ResourceExhausted, Grace, "spec.block_devices",
        "Raise the account's EBS quota in Service Quotas, or delete volumes.";
    QuotaExceeded: FailedDependency, ResourceExhausted, Grace, "",
        "Raise the quota that the message names in Service Quotas, or free some of it.";
    SubnetFull: FailedDependency, ResourceExhausted, Grace, "spec.subnet",
        "Free addresses in the subnet, or use another.";
    ReservationFull: FailedDependency, ResourceExhausted, Grace, "spec.capacity_reservation",
        "Enlarge the capacity reservation, and check that it is for this type, zone and platform.";
    HostFull: FailedDependency, ResourceExhausted, Grace, "spec.placement",
        "Free or allocate a Dedicated Host.";
    ReservationNotActive: FailedDependency, FailedPrecondition, Retry(60), "spec.capacity_reservation",
        "Wait for the capacity reservation to start.";

    // The account's operator must act.
    TooManySecurityGroups: FailedDependency, ResourceExhausted, Permanent, "spec.security_groups",
        "Use fewer security groups or rules, or raise the quota in Service Quotas.";
    ImageUnusable: FailedDependency, FailedPrecondition, Permanent, "spec.image",
        "Use an image that is enabled, intact and shared with this account.";
    SnapshotUnusable: FailedDependency, FailedPrecondition, Permanent, "spec.block_devices",
        "Check that the snapshots of the image and the volumes exist and are shared with this account.";
    KmsKeyUnusable: FailedDependency, FailedPrecondition, Permanent, "spec.block_devices",
        "Check that the volumes' KMS key, or the account's default EBS key, is enabled and that its policy admits the caller.";
    SubnetUnusable: FailedDependency, FailedPrecondition, Permanent, "spec.subnet",
        "Name a subnet that exists and can take this VM.";
    ReservationUnusable: FailedDependency, FailedPrecondition, Permanent, "spec.capacity_reservation",
        "Use a capacity reservation that is active and matches the VM.";
    NoSuitableHost: FailedDependency, FailedPrecondition, Permanent, "spec.placement",
        "Allocate a Dedicated Host for this instance type and zone, or change the placement.";
    SubscriptionRequired: FailedDependency, FailedPrecondition, Permanent, "spec.image",
        "Subscribe the account to the image's product in AWS Marketplace.";
    ServiceLinkedRoleMissing: FailedDependency, FailedPrecondition, Permanent, "spec.market",
        "Create the service-linked role AWSServiceRoleForEC2Spot in the account.";
    AccountRestriction: FailedDependency, FailedPrecondition, Permanent, "",
        "Change the spec to fit the account's plan or policy, or have the restriction lifted.";
    TerminationProtected: FailedDependency, FailedPrecondition, Permanent, "",
        "Turn off the VM's termination protection, if it really is to go.";
    OperationNotPermitted: FailedDependency, FailedPrecondition, Permanent, "",
        "Remove the obstacle that the message names.";
    TokenSpent: FailedDependency, FailedPrecondition, Permanent, "",
        "Use a new client token: the VM that this one launched is terminated.";
    VmNotFound: FailedDependency, NotFound, Permanent, "",
        "Create the VM, or stop asking for it.";
    VmNotOwned: FailedDependency, FailedPrecondition, Permanent, "",
        "Correct the name, provider id or scope: the VM belongs to someone else.";
    VmTerminated: FailedDependency, FailedPrecondition, Permanent, "",
        "Find out who terminated the VM, and replace the machine.";
    VmStopped: FailedDependency, FailedPrecondition, Permanent, "",
        "Start the VM, or replace the machine.";
    DuplicateVms: FailedDependency, FailedPrecondition, Permanent, "name",
        "Delete all but one of the VMs, by provider id.";
    UntrustedCertificate: FailedDependency, FailedPrecondition, Permanent, "",
        "Check the endpoint and the host's clock; for a private CA, name its certificate in AWS_CA_BUNDLE.";
    DriverMisconfigured: FailedDependency, FailedPrecondition, Permanent, "",
        "Correct the driver's setting that the message names, and restart it.";
    JournalUnavailable: FailedDependency, Unavailable, Retry(10), "",
        "Free space on the disk of the driver's --state-dir, or make that folder writable again.";
    DriverValueRefused: FailedDependency, FailedPrecondition, Permanent, "",
        "The driver added this value, not the spec. Look for a setting or policy of the account that forbids it; if there is none, report a bug.";
    Unimplemented: FailedDependency, FailedPrecondition, Permanent, "",
        "Check that the address is a vmdriver's, and upgrade it to a release that has this call.";

    // Nobody must act.
    InsufficientCapacity: Transient, ResourceExhausted, Retry(30), "spec.instance_type",
        "Retry later, or use another instance type or zone.";
    InsufficientSpotCapacity: Transient, ResourceExhausted, Retry(30), "spec.market",
        "Retry later, or use another instance type, another zone or on-demand.";
    SpotPriceTooLow: Transient, ResourceExhausted, Retry(60), "spec.market",
        "Retry later, or raise or drop the maximum price.";
    SpotInterrupted: Transient, ResourceExhausted, Retry(10), "spec.market",
        "Replace the VM: AWS took its Spot capacity back.";
    VmInterrupted: Transient, Unavailable, Retry(5), "",
        "Replace the VM: a fault or maintenance on AWS's side ended it.";
    Throttled: Transient, Unavailable, Retry(2), "",
        "Retry after the delay; if it lasts, ask AWS to raise the account's API rate limit.";
    RateLimited: Transient, Unavailable, Retry(1), "",
        "Retry after the delay: the driver is keeping within the account's API rate limit.";
    LaunchUnsettled: Transient, Unavailable, Retry(5), "",
        "Retry after the delay: EC2 can hide a new VM for a while.";
    VmNotVisible: Transient, Unavailable, Retry(2), "",
        "Retry after the delay: EC2 can hide a new VM for a while.";
    IncorrectState: Transient, Unavailable, Retry(5), "",
        "Retry after the delay: the VM or one of its parts is between states.";
    PageTokenExpired: Transient, Unavailable, Retry(1), "page_token",
        "List again from the first page.";
    LaunchTooLate: Transient, Unavailable, Retry(1), "",
        "Retry; if it recurs, raise the driver's --visibility-window.";
    WaitTimedOut: Transient, Unavailable, Retry(2), "",
        "Repeat the call with the VM's provider id, which the error gives.";
    DeadlineExceeded: Transient, Unavailable, Retry(1), "",
        "Retry, with a longer deadline if it recurs.";
    Cancelled: Transient, Unavailable, Retry(1), "",
        "Repeat the call if its result is still wanted.";
    CloudUnavailable: Transient, Unavailable, Retry(5), "",
        "Retry after the delay; if it lasts, look at the AWS Health Dashboard.";
    CloudUnreachable: Transient, Unavailable, Retry(2), "",
        "Retry; if it lasts, check the region's name and the driver's DNS, network and proxy.";
    CloudTimeout: Transient, Unavailable, Retry(2), "",
        "Retry; if it lasts, check the network between the driver and AWS.";
    CredentialSourceUnavailable: Transient, Unavailable, Retry(5), "scope.credentials",
        "Retry; if it lasts, check the identity provider or endpoint that issues the credentials.";
    UnreadableReply: Transient, Unavailable, Retry(2), "",
        "Retry; if it lasts, check the endpoint and any proxy between the driver and AWS.";
    Overloaded: Transient, Unavailable, Retry(1), "",
        "Retry after the delay, with fewer calls at once.";
    ShuttingDown: Transient, Unavailable, Retry(1), "",
        "Retry once the driver has restarted.";
    DriverPanicked: Transient, Unavailable, Retry(5), "",
        "Retry, and report the driver's log as a bug.";
    DriverUnreachable: Transient, Unavailable, Retry(1), "",
        "Check that the driver runs and that its address is right.";
    Unclassified: Transient, Unavailable, Retry(5), "",
        "Read what the cloud said, and report its code so that it can get a reason of its own.";

    // What a VM's console shows of a boot that went wrong.
    ApiServerUnreachable: FailedDependency, FailedPrecondition, Permanent, "",
        "Check that the VM's subnet, routes, DNS and security groups let it reach the cluster's API server.";
    JoinCredentialsRejected: Unauthorized, PermissionDenied, Permanent, "spec.user_data",
        "Give the VM a join token that has not expired, or a role that the cluster admits as a node.";
    NodeNameTaken: FailedDependency, FailedPrecondition, Permanent, "",
        "Delete the Node that has the name if its VM is gone, or have the user data give each VM a name of its own.";
    ClusterCaMismatch: InvalidParameter, InvalidArgument, Permanent, "spec.user_data",
        "Put this cluster's CA certificate, or its hash, and its endpoint in the user data.";
    VersionSkew: InvalidParameter, InvalidArgument, Permanent, "spec.image",
        "Use an image whose kubeadm and kubelet versions fit the cluster's.";
    UserDataInvalid: InvalidParameter, InvalidArgument, Permanent, "spec.user_data",
        "Correct the user data, and check that it is in the format that the image reads.";
    DownloadFailed: FailedDependency, FailedPrecondition, Permanent, "",
        "Check that the VM's routes, NAT gateway, endpoints and role let it reach what its boot fetches, and that this exists.";
    MetadataUnreachable: InvalidParameter, InvalidArgument, Permanent, "spec.metadata_options",
        "Turn the metadata endpoint on, and use an image that supports IMDSv2 if tokens are required.";
    DiskFull: InvalidParameter, InvalidArgument, Permanent, "spec.block_devices",
        "Give the VM a larger root volume.";
    BootFailed: InvalidParameter, InvalidArgument, Permanent, "spec.image",
        "Use an image that boots on this instance type, with its drivers and its boot mode.";
    NodeRequirementUnmet: InvalidParameter, InvalidArgument, Permanent, "spec.user_data",
        "Set the VM up as kubeadm and the kubelet require, in its image or its user data.";
    BootScriptFailed: InvalidParameter, InvalidArgument, Permanent, "spec.user_data",
        "Read the VM's console, with vmdriver diagnose --console, to see which command failed.";

    // What AWS announces or notices about a live VM.
    SpotInterruptionAnnounced: Transient, ResourceExhausted, Retry(10), "spec.market",
        "Move the VM's work now: AWS takes its Spot capacity back within two minutes.";
    RetirementScheduled: Transient, Unavailable, Retry(60), "",
        "Replace the VM before the time that AWS has set to stop or end it.";
    MaintenanceScheduled: Transient, Unavailable, Retry(60), "",
        "Expect a reboot or a short outage at the time that AWS has set, or replace the VM before it.";
    StatusCheckFailed: Transient, Unavailable, Retry(60), "",
        "Replace the VM if the check goes on failing.";

    // Why a diagnosis could not make a check.
    ConsoleEmpty: Transient, Unavailable, Retry(30), "",
        "Ask again later: a console can be empty for minutes. If it stays so, check that the image boots and writes to the serial port.";
    StatusChecksPending: Transient, Unavailable, Retry(60), "",
        "Ask again later: EC2's first status checks take a few minutes.";
}
