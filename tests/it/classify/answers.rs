//! What AWS's codes and texts mean.

use tonic::{Code, Status};
use vmdriver::{
    Reason::{self, *},
    classify::{locate, state_reason, worth_resending},
    v1::{ErrorCode, NetworkInterface, VmSpec},
};

use super::{answer, refused_launch};

const VALUE: &str = "InvalidParameterValue";
const COMBINATION: &str = "InvalidParameterCombination";

#[test]
fn a_rejected_key_is_unauthorized_and_permanent() {
    let error = answer("DescribeInstances", 401, "AuthFailure", "not able to validate");
    assert_eq!((error.code(), error.is_retryable()), (ErrorCode::Unauthorized, false));
    assert_eq!(error.field(), "scope.credentials");
    assert_eq!(error.message(), "not able to validate (AuthFailure)");
    assert_eq!(error.cloud().unwrap().request_id, "id-1");
    assert_eq!(Status::from(error).code(), Code::Unauthenticated);
}

#[test]
fn a_uuid_stays_in_the_message_only_as_a_name() {
    let uuid = "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f";
    for (before, stays) in [("Value (", true), ("key/", true), ("failed (", false), ("at ", false)]
    {
        let error = refused_launch(VALUE, &format!("{before}{uuid}) is invalid"));
        assert_eq!(error.message().contains(uuid), stays, "{error}");
    }
}

#[test]
fn the_text_decides_where_one_code_hides_several_causes() {
    #[rustfmt::skip]
    let cases = [
        (VALUE, "Value (x) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name", InstanceProfileNotFound),
        (VALUE, "Value (arn:x) for parameter iamInstanceProfile.arn is invalid.", InstanceProfileNotFound),
        (VALUE, "IAM Instance Profile \"x\" has no associated IAM Roles", InstanceProfileNotFound),
        (VALUE, "Invalid value 't9.nano' for InstanceType.", InvalidParameter),
        (VALUE, "architecture 'x86_64' does not match", ImageIncompatible),
        (VALUE, "Value (x) for parameter NextToken is invalid.", PageTokenExpired),
        (VALUE, "Capacity Reservation cr-1 is not yet active", ReservationNotActive),
        (VALUE, "Capacity Reservation cr-1 has expired", ReservationUnusable),
        (VALUE, "The KMS key alias/x is disabled", KmsKeyUnusable),
        (VALUE, "Snapshot snap-1 does not exist", SnapshotNotFound),
        ("InvalidBlockDeviceMapping", "Snapshot snap-1 is not available for use. Its current state is pending", SnapshotNotReady),
        ("InvalidBlockDeviceMapping", "Snapshot snap-1 is not available for use. Its current state is error", SnapshotUnusable),
        (VALUE, "There aren't sufficient free Ipv4 addresses or prefixes", SubnetFull),
        (COMBINATION, "not eligible for Free Tier", AccountRestriction),
        ("InvalidParameter", "sg-1 and subnet-1 belong to different networks.", NetworkMismatch),
        ("MissingInput", "No subnets found for the default VPC", SubnetUnusable),
        ("AuthFailure", "Not authorized for images: [ami-1]", ImageUnusable),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "no permission", ServiceLinkedRoleMissing),
        ("OptInRequired", "this AWS Marketplace product", SubscriptionRequired),
        ("OptInRequired", "You are not subscribed to this service.", AccountBlocked),
        ("InvalidAMIID.Unavailable", "'ami-1' is currently pending", ImageNotReady),
        ("InvalidAMIID.Unavailable", "'ami-1' is no longer available", ImageUnusable),
        ("InsufficientInstanceCapacity", "no Spot capacity", InsufficientSpotCapacity),
        ("Unsupported", "The zone is temporarily constrained", InsufficientCapacity),
        ("Unsupported", "zone is currently constrained and we are no longer accepting", InstanceTypeUnsupported),
        ("UnsupportedOperation", "httpTokensEnforced is enabled", AccountRestriction),
        ("SignatureDoesNotMatch", "Signature expired: 20260101T000000Z", ClockSkew),
        ("InvalidIdentityToken", "Couldn't retrieve verification key", CredentialSourceUnavailable),
        ("InvalidIdentityToken", "Incorrect token audience", IdentityTokenRejected),
    ];
    for (code, text, reason) in cases {
        assert_eq!(refused_launch(code, text).reason(), reason.as_str(), "{code}: {text}");
    }
}

#[test]
fn a_quoted_value_does_not_decide_the_reason() {
    let error = refused_launch(VALUE, "'cpu architecture' is not a valid tag key.");
    assert_eq!((error.reason(), error.field()), ("InvalidParameter", "spec.tags"));
    let error = refused_launch(VALUE, "Value (free tier spot) for parameter groupId is invalid.");
    assert_eq!((error.reason(), error.field()), ("InvalidParameter", "spec.security_groups"));
}

#[test]
fn a_suffix_does_not_mislead() {
    for (code, reason) in [
        ("RequestLimitExceeded", Throttled),
        ("VcpuLimitExceeded", InstanceQuotaExceeded),
        ("TagLimitExceeded", InvalidParameter),
        ("AttachmentLimitExceeded", UnsupportedConfiguration),
        ("InsufficientInstanceCapacity", InsufficientCapacity),
        ("InsufficientFreeAddressesInSubnet", SubnetFull),
        ("InsufficientCapacityOnHost", HostFull),
        ("InvalidSubnetId.NotFound", SubnetNotFound),
        ("InvalidZone.NotFound", InvalidParameter),
        ("InvalidInstanceID.NotFound", VmNotVisible),
        ("InvalidClientTokenId", AuthFailure),
        ("InvalidClientToken", ProtocolError),
        ("IdempotentInstanceTerminated", TokenSpent),
        ("IdempotentParameterMismatch", TokenMismatch),
    ] {
        assert_eq!(refused_launch(code, "").reason(), reason.as_str(), "{code}");
    }
}

#[test]
fn the_action_refines_the_reason() {
    assert!(
        answer("TerminateInstances", 400, "OperationNotPermitted", "").is(TerminationProtected)
    );
    assert!(refused_launch("OperationNotPermitted", "").is(OperationNotPermitted));
    assert!(answer("AssumeRole", 403, "AccessDenied", "").is(AssumeRoleDenied));
    assert_eq!(answer("AssumeRole", 400, "ValidationError", "tags").field(), "scope.credentials");
}

#[test]
fn the_field_comes_from_the_code_or_the_text() {
    for (code, text, field) in [
        ("InvalidAMIID.Malformed", "Invalid id", "spec.image"),
        ("InvalidBlockDeviceMapping", "Missing", "spec.block_devices"),
        ("VolumeLimitExceeded", "", "spec.block_devices"),
        (VALUE, "Invalid value 'x' for InstanceType.", "spec.instance_type"),
        (VALUE, "User data is limited", "spec.user_data"),
        (
            VALUE,
            "Value (z) for parameter availabilityZone is invalid. Subnet 's'",
            "spec.placement",
        ),
        (VALUE, "not valid for HttpEndpoint", "spec.metadata_options"),
        (
            COMBINATION,
            "Network interfaces and an instance-level subnet ID",
            "spec.network_interfaces",
        ),
        (COMBINATION, "placement groups are not supported by the instance type", "spec.placement"),
        (COMBINATION, "'maxResults' cannot be used with tag filters", ""),
        ("UnsupportedOperation", "instance type does not support CpuOptions", "spec.cpu_options"),
        ("RequestLimitExceeded", "throttled on spot volumes", ""),
    ] {
        assert_eq!(refused_launch(code, text).field(), field, "{code}: {text}");
    }
}

#[test]
fn the_thing_at_fault_is_named() {
    for (code, text, resource) in [
        (VALUE, "Value (nodes) for parameter x is invalid. Invalid IAM Instance Profile", "nodes"),
        (VALUE, "Profile \"arn:aws:iam::1:p/n\" has no associated IAM Roles", "arn:aws:iam::1:p/n"),
        ("InvalidAMIID.NotFound", "The image id '[ami-0a1]' does not exist", "ami-0a1"),
        ("InvalidGroup.NotFound", "group 'sg-1' does not exist in VPC 'vpc-2'", "sg-1"),
        ("InvalidKeyPair.NotFound", "The key pair 'bob's key' does not exist", "bob's key"),
        ("UnauthorizedOperation", "iam:PassRole on resource: arn:role/n because", "arn:role/n"),
    ] {
        let error = refused_launch(code, text);
        assert_eq!(error.metadata("resource"), Some(resource));
        assert!(error.message().contains(resource), "{error}");
    }
}

#[test]
fn what_varies_stays_out_of_the_message() {
    #[rustfmt::skip]
    let cases = [
        ("UnauthorizedOperation", "User: arn:aws:sts::1:assumed-role/ci/17000{} is denied. Encoded authorization failure message: a{}"),
        ("InsufficientInstanceCapacity", "No m5.large. You can currently get it in us-east-{}a."),
        ("InstanceLimitExceeded", "requested more instances (2{}) than your limit of 20"),
        ("InstanceLimitExceeded", "Your quota allows for {} more running instance(s)."),
        ("SpotMaxPriceTooLow", "0.001 is lower than the fulfillment price of 0.037{}."),
        ("ExpiredTokenException", "Token expired: current date/time 173109824{}"),
        ("ExpiredTokenException", "Token too old: 44139{}"),
        ("SignatureDoesNotMatch", "Signature expired: 2026010{}T000000Z is now earlier"),
        ("AuthFailure", "must have exactly 5 elements, got 'k/2026010{}/ec2,Signature=b{}'"),
        ("InvalidNextToken", "The token 'abc{}' is invalid"),
        ("InternalError", "Failed at 2026-01-0{}T00:00:00Z (Request ID: 1234567{}-aaaa-bbbb-cccc-123456789012)"),
    ];
    for (code, text) in cases {
        let [first, second] = ["1", "2"].map(|n| refused_launch(code, &text.replace("{}", n)));
        assert_eq!(first.message(), second.message());
        assert!(first.message().contains(code));
    }
}

#[test]
fn a_quoted_request_is_dropped_with_its_session_token() {
    let text = "No match.\n\nThe Canonical String for this request\nx-amz-security-token:SESSION";
    let error = answer("AssumeRole", 403, "SignatureDoesNotMatch", text);
    assert_eq!(error.cloud().unwrap().message, "No match.");
    assert!(!format!("{error:?}").contains("SESSION"));
}

#[test]
fn an_unknown_code_falls_back_on_its_family_and_then_on_its_status() {
    use ErrorCode::*;

    for (status, code, expected, retryable, grpc) in [
        (400, "InvalidWidget.NotFound", FailedDependency, true, Code::FailedPrecondition),
        (400, "WidgetLimitExceeded", FailedDependency, true, Code::ResourceExhausted),
        (500, "InsufficientWidgetCapacity", Transient, true, Code::ResourceExhausted),
        (500, "InvalidWidget", Transient, true, Code::Unavailable),
        (400, "Widget", InvalidParameter, false, Code::InvalidArgument),
        (401, "Widget", Unauthorized, false, Code::Unauthenticated),
        (403, "Widget", Unauthorized, false, Code::PermissionDenied),
        (503, "Widget", Transient, true, Code::Unavailable),
    ] {
        let error = answer("RunInstances", status, code, "text");
        assert!(error.is(Unclassified), "{code}");
        assert_eq!((error.code(), error.is_retryable()), (expected, retryable), "{status} {code}");
        assert_eq!(Status::from(error).code(), grpc, "{status} {code}");
    }
    assert!(answer("RunInstances", 429, "Widget", "").is(Reason::Throttled));
    assert!(answer("RunInstances", 400, "WidgetThrottled", "").is(Reason::Throttled));
}

#[test]
fn a_state_reason_is_read_by_its_text_first() {
    for (code, text, reason) in [
        ("Server.InternalError", "Client.VolumeLimitExceeded: over", VolumeQuotaExceeded),
        ("Server.InternalError", "Client.InternalError: Client error", KmsKeyUnusable),
        ("Server.InternalError", "Server.InternalError: on launch", VmInterrupted),
        ("Client.InvalidKMSKey.InvalidState", "", KmsKeyUnusable),
        ("Client.InvalidParameterCombination", "no such volume", InvalidParameter),
        ("Client.UserInitiatedShutdown", "", VmTerminated),
        ("Server.SpotInstanceTermination", "", SpotInterrupted),
        ("Server.InsufficientInstanceCapacity", "", InsufficientCapacity),
    ] {
        let error = state_reason(code, text);
        assert_eq!(error.reason(), reason.as_str(), "{code} {text}");
        assert_eq!(error.cloud().unwrap().code, code);
    }
    assert!(!state_reason("Client.Novel", "").is_retryable());
    assert!(state_reason("Server.Novel", "").is_retryable());
}

#[test]
fn throttling_and_outages_are_resent_but_never_capacity() {
    for (status, code, resend) in [
        (503, "RequestLimitExceeded", true),
        (400, "Throttling", true),
        (500, "InternalError", true),
        (502, "Novel", true),
        (500, "InsufficientInstanceCapacity", false),
        (500, "InsufficientNovelCapacity", false),
        (400, "InvalidInstanceID.NotFound", false),
        (400, "RequestExpired", false),
    ] {
        assert_eq!(worth_resending(&answer("RunInstances", status, code, "")), resend, "{code}");
    }
}

#[test]
fn a_subnet_is_located_in_its_interface() {
    let interface = |id: &str| NetworkInterface { subnet: id.to_owned(), ..Default::default() };
    let interfaces = vec![interface("subnet-1"), interface("subnet-2")];
    let two = VmSpec { network_interfaces: interfaces, ..VmSpec::default() };
    let missing = |id: &str| refused_launch("InvalidSubnetID.NotFound", id);

    assert_eq!(locate(missing("subnet-2"), &two).field(), "spec.network_interfaces[1].subnet");
    assert_eq!(locate(missing(""), &two).field(), "spec.network_interfaces");
    assert_eq!(locate(missing("subnet-2"), &VmSpec::default()).field(), "spec.subnet");
}
