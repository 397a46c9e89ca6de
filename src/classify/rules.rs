//! From AWS's code, and its text where one code hides several causes, to a reason.

use super::Answer;
use crate::{
    Reason::{self, *},
    pattern::fits,
};

pub(crate) enum Finding {
    Known(Reason),
    /// The code is new to the driver, and only its family or HTTP status tells what it is like.
    Resembles(Reason),
}

pub(crate) fn find(answer: &Answer<'_>) -> Finding {
    if let Some(reason) = known(answer) {
        return Finding::Known(reason);
    }
    if answer.http_status == 429 {
        return Finding::Known(Throttled);
    }
    let like = family(answer).unwrap_or(match answer.http_status {
        401 | 407 => AuthFailure,
        403 => AccessDenied,
        408 => CloudTimeout,
        400..500 if answer.from_sts => AuthFailure,
        400..500 => InvalidParameter,
        _ if answer.code.starts_with("Client.") => VmTerminated,
        _ if answer.code.starts_with("Server.") => VmInterrupted,
        _ => CloudUnavailable,
    });
    // A new code such as `AuthFailure.Novel` takes the reason of `AuthFailure`, unless its family
    // has another error code or verdict.
    let parent = answer.known_code.rsplit_once('.').and_then(|(parent, _)| listed(BY_CODE, parent));
    match parent.filter(|parent| parent.entry().code == like.entry().code) {
        Some(parent) if parent.entry().verdict == like.entry().verdict => Finding::Known(parent),
        _ => Finding::Resembles(like),
    }
}

pub(crate) fn known(answer: &Answer<'_>) -> Option<Reason> {
    let by_text =
        || BY_TEXT.iter().find(|(_, codes, says)| answer.has_code(codes) && answer.says(says));
    let reason = listed(STATE_REASONS, &[answer.side, answer.known_code].concat())
        .or_else(|| by_text().map(|&(reason, ..)| reason))
        .or_else(|| listed(BY_CODE, answer.known_code))?;
    Some(match reason {
        AccessDenied if answer.action.starts_with("AssumeRole") => AssumeRoleDenied,
        OperationNotPermitted if answer.action == "TerminateInstances" => TerminationProtected,
        reason => reason,
    })
}

pub(crate) fn family(answer: &Answer<'_>) -> Option<Reason> {
    let reason = listed(FAMILIES, answer.known_code)?;
    // A 5xx status means that the fault is AWS's, whatever the code suggests.
    let is_aws_fault = answer.http_status >= 500 || answer.code.starts_with("Server.");
    (!is_aws_fault || reason == InsufficientCapacity).then_some(reason)
}

/// The codes and state reasons that the tables spell out in full.
pub(crate) fn literal_codes() -> impl Iterator<Item = &'static str> {
    let rows = BY_CODE.iter().chain(STATE_REASONS);
    rows.flat_map(|(_, codes)| codes.split_whitespace()).filter(|code| !code.contains('*'))
}

fn listed(table: &[(Reason, &str)], code: &str) -> Option<Reason> {
    let has = |codes: &str| codes.split_whitespace().any(|pattern| fits(pattern, code));
    table.iter().find(|(_, codes)| has(codes)).map(|&(reason, _)| reason)
}

/// Generic codes, which EC2 uses for many different causes.
const GENERIC: &str = "InvalidParameter* InvalidInput InvalidRequest MissingInput MissingParameter \
    Unsupported UnsupportedOperation OperationNotPermitted InvalidBlockDeviceMapping";

const SIGNATURE: &str = "AuthFailure SignatureDoesNotMatch InvalidSignature* RequestExpired";

/// Reason, codes, phrases. The first row that fits wins.
#[rustfmt::skip]
pub(crate) const BY_TEXT: &[(Reason, &str, &str)] = &[
    (ClockSkew, SIGNATURE, "signature expired|signature not yet current"),
    (WrongSigningRegion, SIGNATURE, "scoped to a valid region"),
    (ImageUnusable, "AuthFailure", "for image|ami-|product code"),
    (SnapshotUnusable, "AuthFailure", "snap-"),
    (AccessDenied, "AuthFailure", "not authorized|permission"),
    (AssumeRoleDenied, "AccessDenied*", "permissions to assume the associated role"),
    // SSM denies access to a name under /aws/ that it does not have, whatever the policy allows.
    (InvalidParameter, "AccessDenied*", "is not a valid namespace|no access to reserved parameter name"),
    (AccountBlocked, "AuthFailure OptInRequired", "account*blocked|account*suspended"),
    (AccountBlocked, "OptInRequired", "not subscribed to this service|needs a subscription for the service"),
    (SubscriptionRequired, "OptInRequired", "marketplace"),
    (RegionDisabled, "OptInRequired", "region"),
    (CredentialsExpired, "InvalidIdentityToken AuthFailure InvalidClientTokenId", "token*expired"),
    (CredentialSourceUnavailable, "InvalidIdentityToken", "retrieve verification key|could not be reached|timed out"),

    (InstanceProfileNotFound, GENERIC, "invalid iam instance profile|parameter iaminstanceprofile.*is invalid|no associated iam role|instance profile*does not exist|instance profile*not found"),
    (InstanceProfileNotFound, "NoSuchEntity", "instance profile"),
    (ImageUnusable, "InvalidAMIID.Unavailable", "no longer available|deregistered|disabled|failed"),
    (KmsKeyUnusable, GENERIC, "kms key*disabled|kms key*does not exist|kms key*not found|kms key*not accessible|inaccessible*kms key|kms key*incorrect state"),
    (SnapshotNotFound, GENERIC, "snapshot*does not exist|snapshot*not found"),
    (SnapshotNotReady, "InvalidBlockDeviceMapping InvalidParameter* IncorrectState", "snapshot*is pending|snapshot*not completed"),
    (SnapshotUnusable, GENERIC, "snapshot*not available for use"),
    (SecurityGroupNotFound, GENERIC, "security group*does not exist|security group*not found"),
    (KeyPairNotFound, GENERIC, "key pair*does not exist"),
    (ImageNotFound, GENERIC, "image id*does not exist"),
    (SubnetNotFound, GENERIC, "subnet id*does not exist"),
    (PlacementGroupNotFound, GENERIC, "placement group*does not exist|placement group*is unknown"),
    (ResourceNotFound, GENERIC, "resource group*does not exist|resource group*not found"),
    (ReservationNotActive, GENERIC, "capacity reservation*not yet active|capacity*not active yet|capacity block*not yet"),
    (ReservationUnusable, GENERIC, "capacity reservation*expired|capacity reservation*cancelled|capacity reservation*not active"),
    (SubnetUnusable, GENERIC, "no subnets found|no default subnet|no default vpc"),
    (SubnetFull, GENERIC, "not enough free*addresses|sufficient free*addresses"),
    (AccountRestriction, GENERIC, "free tier|httptokensenforced|declarative polic|organizational policy|encryption control|block public access"),
    (TerminationProtected, "OperationNotPermitted", "may not be terminated"),
    (ResourceInUse, GENERIC, "address*is in use|interface*in use|already in use"),
    (PageTokenExpired, GENERIC, "nexttoken|next token|pagination token"),
    (IncorrectState, "InvalidInstanceAttributeValue", "no device is currently mapped"),
    (IncorrectState, "InvalidInstanceID", "not in a valid state"),

    // EC2 gives these two the codes of a capacity error, although waiting fixes neither.
    (NoSuitableHost, "Insufficient*", "do not have a host"),
    (QuotaExceeded, "Insufficient* UnfulfillableCapacity", "limit of instances in this spread placement group"),
    (InsufficientSpotCapacity, "Insufficient* UnfulfillableCapacity", "spot"),
    (InstanceTypeUnsupported, "Unsupported", "no longer accepting"),
    (InsufficientCapacity, "Unsupported", "currently constrained|temporarily"),
    (InstanceTypeUnsupported, GENERIC, "instance type*not supported in your requested availability zone|requested configuration is currently not supported"),
    (ImageIncompatible, GENERIC, "architecture|boot mode|virtualization type*is required|enabled for ena|not supported by the image|ebs-backed image|instance-store root device"),
    (NetworkMismatch, GENERIC, "different networks"),
];

/// State reasons that mean something else than the API code of the same name, or have none.
#[rustfmt::skip]
pub(crate) const STATE_REASONS: &[(Reason, &str)] = &[
    (VmTerminated, "Client.UserInitiatedShutdown Client.InstanceTerminated"),
    (VmStopped, "Client.UserInitiatedHibernate"),
    (GuestShutDown, "Client.InstanceInitiatedShutdown"),
    // Despite its name, this is nearly always a volume's key that the caller may not use.
    (KmsKeyUnusable, "Client.InternalError"),
    (SnapshotUnusable, "Client.InvalidSnapshot.NotFound"),
    (SpotInterrupted, "Server.SpotInstanceShutdown Server.SpotInstanceTermination"),
    (VmInterrupted, "Server.InternalError Server.ScheduledStop"),
];

/// The first row that fits wins.
#[rustfmt::skip]
pub(crate) const BY_CODE: &[(Reason, &str)] = &[
    (AuthFailure, "AuthFailure InvalidClientTokenId SignatureDoesNotMatch IncompleteSignature InvalidSignatureException \
        MissingAuthenticationToken UnrecognizedClientException InvalidAccessKeyId"),
    (CredentialsExpired, "RequestExpired ExpiredToken ExpiredTokenException"),
    (IdentityTokenRejected, "InvalidIdentityToken IDPRejectedClaim InvalidContextAssertion"),
    (ClockSkew, "RequestTimeTooSkewed RequestInTheFuture"),
    (RequestTooOld, "InvalidSecurity.RequestHasExpired"),
    (AccessDenied, "UnauthorizedOperation AccessDenied AccessDeniedException NotAuthorized"),
    (SessionPolicyRejected, "MalformedPolicyDocument PackedPolicyTooLarge"),
    (RegionDisabled, "RegionDisabledException"),
    (AccountBlocked, "Blocked AccountDisabled"),
    (AccountPendingVerification, "PendingVerification"),

    (InstanceProfileNotFound, "NoSuchEntity"),
    (ImageNotFound, "InvalidAMIID.NotFound ParameterNotFound ParameterVersionNotFound"),
    (ImageNotReady, "InvalidAMIID.Unavailable"),
    (SubnetNotFound, "InvalidSubnetID.NotFound"),
    (SecurityGroupNotFound, "InvalidGroup.NotFound InvalidSecurityGroupID.NotFound"),
    (KeyPairNotFound, "InvalidKeyPair.NotFound"),
    (SnapshotNotFound, "InvalidSnapshot.NotFound"),
    (NetworkInterfaceNotFound, "InvalidNetworkInterfaceID.NotFound InvalidNetworkInterface.NotFound"),
    (PlacementGroupNotFound, "InvalidPlacementGroup.Unknown"),
    (ReservationNotFound, "InvalidCapacityReservationId.NotFound"),
    (ResourceNotFound, "InvalidHostID.NotFound InvalidAttachmentID.NotFound InvalidVolume.NotFound InvalidVpcID.NotFound \
        InvalidLaunchTemplateId.NotFound InvalidLaunchTemplateId.VersionNotFound InvalidLaunchTemplateName.NotFoundException"),
    (ResourceInUse, "InvalidIPAddress.InUse InvalidNetworkInterface.InUse"),
    (HostNotReady, "InvalidHostState"),
    (InstanceQuotaExceeded, "InstanceLimitExceeded VcpuLimitExceeded"),
    (SpotQuotaExceeded, "MaxSpotInstanceCountExceeded"),
    (VolumeQuotaExceeded, "VolumeLimitExceeded MaxIOPSLimitExceeded"),
    (QuotaExceeded, "NetworkInterfaceLimitExceeded ResourceLimitExceeded AddressLimitExceeded"),
    (SubnetFull, "InsufficientFreeAddressesInSubnet InsufficientCidrBlocks"),
    (ReservationFull, "ReservationCapacityExceeded"),
    (HostFull, "InsufficientCapacityOnHost"),
    (ReservationNotActive, "InvalidCapacityReservationState.PendingActivation"),

    (TooManySecurityGroups, "SecurityGroupLimitExceeded SecurityGroupsPerInstanceLimitExceeded SecurityGroupsPerInterfaceLimitExceeded"),
    (ImageUnusable, "InvalidManifest"),
    (KmsKeyUnusable, "CustomerKeyHasBeenRevoked InvalidKMSKey* KMS*"),
    (SubnetUnusable, "InvalidSubnet DefaultVpcDoesNotExist VPCIdNotSpecified"),
    (ReservationUnusable, "InvalidLaunchTargets"),
    (NoSuitableHost, "IncompatibleHostRequirements UnavailableHostRequirements"),
    (SubscriptionRequired, "OptInRequired"),
    (ServiceLinkedRoleMissing, "AuthFailure.ServiceLinkedRoleCreationNotPermitted"),
    (AccountRestriction, "TagPolicyViolation"),
    (OperationNotPermitted, "OperationNotPermitted InvalidPlacementGroup.InUse"),
    (TokenSpent, "IdempotentInstanceTerminated"),

    (InsufficientCapacity, "InsufficientInstanceCapacity InsufficientCapacity InsufficientHostCapacity InsufficientVolumeCapacity \
        InsufficientAddressCapacity InsufficientReservedInstanceCapacity UnfulfillableCapacity"),
    (SpotPriceTooLow, "SpotMaxPriceTooLow"),
    (Throttled, "RequestLimitExceeded RequestResourceCountExceeded BandwidthLimitExceeded *Throttl* *RateExceeded \
        TooManyRequests* SlowDown"),
    (VmNotVisible, "InvalidInstanceID.NotFound"),
    (IncorrectState, "IncorrectInstanceState IncorrectState InvalidInstanceState InvalidState ConcurrentTagAccess"),
    (PageTokenExpired, "InvalidNextToken InvalidPaginationToken"),
    (CloudUnavailable, "InternalError InternalServerError InternalFailure ServerInternal ServiceUnavailable Unavailable RetryableError"),
    (CloudTimeout, "RequestTimeout RequestTimeoutException RequestAbortedException"),
    (CredentialSourceUnavailable, "IDPCommunicationError"),

    (TokenMismatch, "IdempotentParameterMismatch"),
    (InstanceTypeUnsupported, "InvalidInstanceType InvalidInstanceType.NotFound InvalidInstanceFamily"),
    (MessageTooLarge, "RequestEntityTooLargeException"),
    (ProtocolError, "InvalidAction MissingAction NoSuchVersion UnknownOperationException UnknownParameter MalformedQueryString \
        MalformedHttpRequestException InvalidQueryParameter InvalidClientToken InvalidMaxResults DryRunOperation"),
    // These limits are fixed: no quota raises them.
    (UnsupportedConfiguration, "AttachmentLimitExceeded PrivateIpAddressLimitExceeded InvalidInterface.IpAddressLimitExceeded \
        Unsupported* *Unsupported *NotSupported VolumeTypeNotAvailableInZone VolumeTypeNotAvailableInRegion *NotAvailableInZone *NotAvailableInRegion \
        NonEBSInstance"),
    (InvalidParameter, "InvalidParameter InvalidParameterValue InvalidParameterCombination InvalidParameterDependency \
        ClientInvalidParameterValue InvalidInput InvalidRequest ValidationError ValidationException MissingInput MissingParameter *Malformed \
        InvalidID InvalidCharacter InvalidFilter FilterLimitExceeded ResourceCountExceeded TagLimitExceeded \
        InvalidBlockDeviceMapping UnknownVolumeType VolumeIOPSLimit InvalidAvailabilityZone InvalidZone.NotFound ZonesMismatched \
        InvalidAffinity InvalidTenancy InvalidHostId InvalidHostConfiguration InvalidCpuCredits InvalidInstanceID \
        InvalidInstanceAttributeValue VPCResourceNotSpecified"),
];

/// What a code that is in no table is like, by its form.
#[rustfmt::skip]
const FAMILIES: &[(Reason, &str)] = &[
    (AuthFailure, "AuthFailure.* *Signature*"),
    (AccessDenied, "*AccessDenied* *Unauthorized* *NotAuthorized* *Forbidden*"),
    (InsufficientCapacity, "Insufficient*"),
    (IncorrectState, "Concurrent* *InProgress Incorrect*"),
    (QuotaExceeded, "*LimitExceeded* *CountExceeded *QuotaExceeded* *CapacityExceeded"),
    (ResourceNotFound, "*NotFound* *DoesNotExist *.Unknown *.Unavailable NoSuch*"),
    (ResourceInUse, "*InUse* DependencyViolation"),
    (OperationNotPermitted, "*NotPermitted *Already* *.Duplicate *Conflict *Violation *Disabled *NotEnabled* Inaccessible* *State *State.*"),
    (InvalidParameter, "Invalid* Missing* Unknown* *Malformed* *Mismatch* *TooLarge *Unsupported* *NotSupported* Cannot* Duplicate*"),
];
