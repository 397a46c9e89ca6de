//! The messages and stubs of the `vmdriver.v1` contract.

use std::fmt;

#[allow(missing_docs, clippy::all)]
mod generated {
    tonic::include_proto!("vmdriver.v1");
}
pub use generated::*;

/// The contract and its imports, as an encoded `google.protobuf.FileDescriptorSet`.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptor");

/// The message of the contract that has this name, such as `VmSpec`.
#[cfg(feature = "driver")]
pub(crate) fn descriptor(name: &str) -> prost_reflect::MessageDescriptor {
    use std::sync::LazyLock;

    use prost_reflect::DescriptorPool;

    /// Without the comments and source positions, which would be most of the pool's memory.
    const BARE: &[u8] = tonic::include_file_descriptor_set!("bare_descriptor");
    static CONTRACT: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(BARE).expect("the build compiled the contract"));
    CONTRACT.get_message_by_name(&format!("vmdriver.v1.{name}")).expect("the contract has it")
}

/// A `Debug` that shows the listed fields alone, so that a field added later stays hidden.
macro_rules! debug_only {
    ($message:ident: $($field:ident),*) => {
        impl fmt::Debug for $message {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($message))
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    };
}

debug_only!(AccessKey: id);
debug_only!(AssumeRole: role_arn, session_name, duration, policy_arns);
debug_only!(ConvertSpecsRequest:);
debug_only!(DiagnoseVmResponse: vm, findings, unchecked, notices);
debug_only!(WebIdentity: role_arn);
debug_only!(VmSpec:
    image, instance_type, instance_profile, subnet, security_groups, network_interfaces, key_name,
    tags, block_devices, market, capacity_reservation, placement, cpu_options, metadata_options,
    ebs_optimized, monitoring, source_dest_check, private_dns_name, defaults
);

impl VmSpec {
    /// The value of `defaults` that leaves unset options to the account and the image.
    pub const EC2_DEFAULTS: &str = "ec2";
    /// The value of `defaults` that fills in unset options as Cluster API's AWS provider does.
    pub const CLUSTER_API_DEFAULTS: &str = "cluster-api";
}

impl VmState {
    /// Whether a VM in this state holds its name: pending, running, stopping or stopped.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Terminating | Self::Terminated)
    }
}
