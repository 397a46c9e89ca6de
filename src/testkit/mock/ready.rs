//! The ids and names of the ready-made account's resources, which exist in every region.

use jiff::Timestamp;

use crate::v1::{Choices, ImageSelector, Selector, VmSpec};

/// The region that clients use unless told otherwise.
pub const REGION: &str = "us-east-1";
/// The account's number.
pub const ACCOUNT: &str = "123456789012";
/// An access key id that may do everything.
pub const KEY_ID: &str = "AKIAMOCKCLOUDEXAMPLE";
/// The secret of [`KEY_ID`].
pub const SECRET: &str = "mock-cloud-secret-key";
/// A role that any key or role may assume.
pub const ROLE: &str = "arn:aws:iam::123456789012:role/vmdriver";
/// A web identity token for [`ROLE`].
pub const WEB_TOKEN: &str = "mock-web-identity-token";
/// An x86 image with an 8 GiB root device, `/dev/xvda`.
pub const IMAGE: &str = "ami-0123456789abcdef0";
/// An Arm image.
pub const IMAGE_ARM: &str = "ami-0123456789abcdef1";
/// An image whose root volume outlives the VM, unless the launch says otherwise.
pub const IMAGE_KEEPS_ROOT: &str = "ami-0123456789abcdef2";
/// An older version of [`IMAGE`].
pub const IMAGE_OLD: &str = "ami-0123456789abcde00";
/// An image that fits [`IMAGE_NAME`] and is the newest, but belongs to a stranger.
pub const IMAGE_STRANGER: &str = "ami-0123456789abcde01";
/// An image that is named and owned as Cluster API's own are.
pub const IMAGE_CAPA: &str = "ami-0123456789abcde02";
/// Amazon's x86 image for EKS.
pub const IMAGE_EKS: &str = "ami-0123456789abcde03";
/// Amazon's Arm image for EKS.
pub const IMAGE_EKS_ARM: &str = "ami-0123456789abcde04";
/// A pattern for names. The account's newest images that fit it are [`IMAGE`] and [`IMAGE_ARM`].
pub const IMAGE_NAME: &str = "node-*";
/// The account that publishes Cluster API's images.
pub const CAPA_OWNER: &str = "819546954734";
/// When an image was made, unless it says otherwise.
pub const NEW_YEAR_2026: Timestamp = Timestamp::constant(1_767_225_600, 0);
/// An SSM parameter whose value is [`IMAGE`].
pub const PARAMETER: &str = "/nodes/image";
/// An SSM parameter whose value is [`IMAGE_ARM`].
pub const PARAMETER_ARM: &str = "/nodes/image-arm64";
/// A `SecureString` parameter, whose value is [`PARAMETER_SECRET`].
pub const PARAMETER_SECURE: &str = "/nodes/password";
/// The value of [`PARAMETER_SECURE`].
pub const PARAMETER_SECRET: &str = "mock-parameter-secret";
/// The cluster whose tags most subnets and groups have, as Cluster API puts them.
pub const CLUSTER: &str = "demo";
/// A tag of one subnet in each zone, and of one security group in each VPC.
pub const NODE_TAG: (&str, &str) = ("tier", "nodes");
/// The images' snapshot.
pub const SNAPSHOT: &str = "snap-0123456789abcdef0";
/// The VPC of most subnets and groups.
pub const VPC: &str = "vpc-0123456789abcdef0";
/// A second VPC.
pub const OTHER_VPC: &str = "vpc-0123456789abcdef1";
/// A subnet in zone a.
pub const SUBNET: &str = "subnet-0123456789abcdef0";
/// A subnet in zone b.
pub const SUBNET_B: &str = "subnet-0123456789abcdef1";
/// A subnet in zone c.
pub const SUBNET_C: &str = "subnet-0123456789abcdef4";
/// A subnet in zone a that gives VMs public addresses.
pub const SUBNET_PUBLIC: &str = "subnet-0123456789abcdef5";
/// A subnet in [`OTHER_VPC`].
pub const SUBNET_OTHER_VPC: &str = "subnet-0123456789abcdef2";
/// A subnet with no free address.
pub const SUBNET_FULL: &str = "subnet-0123456789abcdef3";
/// A security group.
pub const SECURITY_GROUP: &str = "sg-0123456789abcdef0";
/// A second security group.
pub const SECURITY_GROUP_B: &str = "sg-0123456789abcdef1";
/// A security group in [`OTHER_VPC`].
pub const SECURITY_GROUP_OTHER_VPC: &str = "sg-0123456789abcdef2";
/// The security group of [`CLUSTER`]'s control plane.
pub const SECURITY_GROUP_CONTROL_PLANE: &str = "sg-0123456789abcdef3";
/// Six x86 instance types with two vCPUs, which all zones offer.
pub const INSTANCE_TYPES: [&str; 6] =
    ["m5.large", "m5a.large", "m6i.large", "m6a.large", "m7i.large", "c6i.large"];
/// An x86 instance type with one GPU.
pub const INSTANCE_TYPE_GPU: &str = "g5.xlarge";
/// An x86 instance type.
pub const INSTANCE_TYPE: &str = "m5.large";
/// An Arm instance type.
pub const INSTANCE_TYPE_ARM: &str = "m7g.large";
/// An x86 instance type that takes an Elastic Fabric Adapter, and has one network card.
pub const INSTANCE_TYPE_EFA: &str = "c5n.18xlarge";
/// An instance type that only zone b offers. It has 32 network cards, which each take an EFA.
pub const INSTANCE_TYPE_ZONE_B: &str = "p5.48xlarge";
/// An instance profile.
pub const PROFILE: &str = "nodes";
/// A key pair.
pub const KEY_PAIR: &str = "admin";
/// A KMS key.
pub const KMS_KEY: &str = "alias/nodes";
/// A spread placement group.
pub const PLACEMENT_GROUP: &str = "spread";
/// A cluster placement group.
pub const PLACEMENT_GROUP_CLUSTER: &str = "cluster";
/// The id of [`PLACEMENT_GROUP_CLUSTER`], in the short form that older groups have.
pub const PLACEMENT_GROUP_SHORT_ID: &str = "pg-01234567";
/// A partition placement group.
pub const PLACEMENT_GROUP_PARTITION: &str = "partition";
/// A Dedicated Host in zone a, which takes only the launches that name it.
pub const HOST: &str = "h-0123456789abcdef0";
/// A host resource group.
pub const HOST_GROUP: &str = "arn:aws:resource-groups:us-east-1:123456789012:group/hosts";
/// The id of zone a of [`REGION`].
pub const ZONE_ID: &str = "use1-az1";
/// A capacity reservation.
pub const CAPACITY_RESERVATION: &str = "cr-0123456789abcdef0";
/// A free network interface in [`SUBNET`].
pub const NETWORK_INTERFACE: &str = "eni-0123456789abcdef0";

/// A spec that launches.
pub fn spec() -> VmSpec {
    VmSpec {
        image: IMAGE.into(),
        instance_type: INSTANCE_TYPE.into(),
        instance_profile: PROFILE.into(),
        subnet: SUBNET.into(),
        security_groups: vec![SECURITY_GROUP.into()],
        ..VmSpec::default()
    }
}

/// Choices of six instance types in three zones, for a spec with no image, type or subnet.
pub fn choices() -> Choices {
    let (key, value) = NODE_TAG;
    let tagged = Selector { tags: [(key.into(), value.into())].into(), ..Selector::default() };
    let (name, owners) = (IMAGE_NAME.into(), vec!["self".into()]);
    Choices {
        image: Some(ImageSelector { name, owners, ..ImageSelector::default() }),
        instance_types: INSTANCE_TYPES.map(String::from).into(),
        subnets: Some(tagged.clone()),
        security_groups: vec![tagged],
        ..Choices::default()
    }
}
