//! Other spellings of known codes, and remedies that fit the cause.

use vmdriver::{
    Reason::*,
    classify::locate,
    v1::{ErrorCode, NetworkInterface, VmSpec},
};

use super::{answer, refused_launch};

#[test]
fn a_close_relative_of_a_known_code_means_the_same() {
    for (code, text, reason) in [
        ("VcpuLimitExceededException", "", InstanceQuotaExceeded),
        ("Client.InvalidAMIID.NotFoundException", "", ImageNotFound),
        ("InvalidAMIID.MalformedException", "", InvalidParameter),
        ("AuthFailureException", "Not authorized for images: [ami-1]", ImageUnusable),
        ("UnsupportedException", "The zone is temporarily constrained", InsufficientCapacity),
        ("MalformedPolicyDocumentException", "", SessionPolicyRejected),
        ("IDPCommunicationErrorException", "", CredentialSourceUnavailable),
        ("ValidationException", "", InvalidParameter),
        ("RegionDisabled", "", RegionDisabled),
        ("InvalidCapacityReservationIdNotFoundException", "", ReservationNotFound),
        ("NetworkInterfaceNotFoundException", "", NetworkInterfaceNotFound),
        ("InvalidSubnet.NotFound", "", SubnetNotFound),
        ("InvalidSnapshotID.NotFound", "", SnapshotNotFound),
        ("InvalidGroupId.NotFound", "", SecurityGroupNotFound),
        ("InvalidImageId.NotFound", "", ImageNotFound),
        ("InvalidPlacementGroup.NotFound", "", PlacementGroupNotFound),
        ("InvalidKeyPairNotFound", "", KeyPairNotFound),
        ("InvalidParameterValue.Range", "", InvalidParameter),
        ("InvalidSubnet.Range", "", Unclassified),
        ("WidgetException", "", Unclassified),
    ] {
        let error = refused_launch(code, text);
        assert_eq!(error.reason(), reason.as_str(), "{code}");
        assert!(error.message().contains(code), "{error}");
    }
}

#[test]
fn the_address_of_a_java_object_stays_out_of_the_message() {
    let message = |text: &str| {
        answer("AssumeRole", 400, "MalformedPolicyDocument", text).message().to_owned()
    };
    for text in ["at [Source: java.io.StringReader@{}; line: 1]", "at [B@{}", "in Reader@{}."] {
        assert_eq!(
            message(&text.replace("{}", "1a2b3c4d")),
            message(&text.replace("{}", "e320068"))
        );
    }
    assert!(message("user/Bob@cafe.example is denied").contains("Bob@cafe.example"));
}

#[test]
fn a_remedy_would_cure_its_cause() {
    #[rustfmt::skip]
    let cases = [
        ("RunInstances", "InsufficientHostCapacity", "You do not have a host with a matching configuration",
            ErrorCode::FailedDependency, "spec.placement", "allocate a host"),
        ("RunInstances", "InsufficientHostCapacity", "There is no capacity.",
            ErrorCode::Transient, "spec.instance_type", "Retry later"),
        ("RunInstances", "InvalidPlacementGroup.InUse", "The placement group 'g' is in use in another availability zone: z",
            ErrorCode::FailedDependency, "spec.placement", "Use a subnet in the zone"),
        ("AssumeRole", "PackedPolicyTooLarge", "Packed size of session tags consumes 112% of allotted space.",
            ErrorCode::Unauthorized, "scope.credentials", "session tags"),
        ("AssumeRole", "PackedPolicyTooLarge", "Packed policy consumes 112% of allotted space.",
            ErrorCode::Unauthorized, "scope.credentials", "session policies"),
        ("RunInstances", "UnauthorizedOperation", "with an explicit deny in a service control policy",
            ErrorCode::Unauthorized, "scope.credentials", "organization's administrator"),
        ("RunInstances", "InvalidParameterValue", "Tag key exceeds the maximum length of 128 characters",
            ErrorCode::InvalidParameter, "spec.tags", "Shorten the tag in spec.tags"),
        ("RunInstances", "InvalidParameterValue", "'Patch Group' is not a valid tag key. Tag keys must match pattern",
            ErrorCode::InvalidParameter, "spec.tags", "only letters"),
        ("RunInstances", "InvalidParameterValue", "'kubernetes.io/cluster/a' is not a valid tag key. Tag keys must match pattern",
            ErrorCode::FailedDependency, "", "account's defaults"),
        ("GetParameter", "AccessDeniedException", "No access to \"/aws/\" namespace: aws/service/ekz is not a valid namespace",
            ErrorCode::InvalidParameter, "choices.image.ssm_parameter", "Correct the name"),
        ("GetParameter", "AccessDeniedException", "User: u is not authorized to perform: ssm:GetParameter",
            ErrorCode::Unauthorized, "scope.credentials", "Allow the action"),
        ("RunInstances", "VolumeTypeNotAvailableInRegion", "Instance launch can not be fulfilled as 'io2' volumes are not supported in this region.",
            ErrorCode::InvalidParameter, "spec.block_devices", "another volume_type"),
        ("RunInstances", "Unsupported", "ED25519 key pairs are not supported with Windows AMIs. Choose a different key pair type and try again.",
            ErrorCode::InvalidParameter, "spec.key_name", "RSA"),
        ("RunInstances", "InvalidParameterValue", "Invalid value 'm5.large' for InstanceType.",
            ErrorCode::InvalidParameter, "spec.instance_type", "Choose another"),
        ("RunInstances", "UnsupportedOperation", "The specified image does not support this feature.",
            ErrorCode::InvalidParameter, "spec.image", "that supports"),
        ("RunInstances", "InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.",
            ErrorCode::InvalidParameter, "spec.user_data", "exactly once"),
        ("RunInstances", "InvalidUserData.Malformed", "", ErrorCode::InvalidParameter, "spec.user_data", "spec.user_data"),
        ("RunInstances", "OperationNotPermitted", "This action is denied due to an organizational policy in effect",
            ErrorCode::FailedDependency, "", "restriction lifted"),
    ];
    for (action, code, text, who, field, remedy) in cases {
        let error = answer(action, 400, code, text);
        assert_eq!((error.code(), error.field()), (who, field), "{error}");
        assert!(error.remedy().contains(remedy), "{error:?}");
    }
}

#[test]
fn a_remedy_follows_its_field_into_an_interface() {
    let spec =
        VmSpec { network_interfaces: vec![NetworkInterface::default()], ..VmSpec::default() };
    let error = locate(refused_launch("InvalidSubnetID.Malformed", "Invalid id"), &spec);
    assert!(error.remedy().starts_with("Set spec.network_interfaces[0].subnet to"), "{error:?}");
}
