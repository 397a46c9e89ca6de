//! Finds out whether an identity has an action's right, and changes nothing.

use aws_sdk_ec2::{
    Client,
    types::{AttributeBooleanValue, Filter, Tag},
};
use tokio::time::Instant;

use super::{Ec2, inspect::passed};
use crate::{
    Error,
    ec2::{action::Action, instance::Instance},
};

/// SSM has no dry run, so a public parameter is read. Whether it exists does not matter.
const PUBLIC_PARAMETER: &str =
    "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64";

/// What a probe found, unless that was a refusal.
pub(crate) enum Probe {
    Allowed,
    /// A policy decides this by the VM's tags, so there has to be a VM to ask about.
    NeedsVm,
    /// Only a whole launch can be tried.
    NeedsSpec,
    /// There is no safe way to ask.
    Impossible,
    /// The action needs no right, or signing any request has used it already.
    Needless,
}

impl Ec2 {
    /// `vm` is any live VM of the cluster.
    pub async fn probe(
        &self,
        action: Action,
        vm: Option<&Instance>,
        deadline: Instant,
    ) -> Result<Probe, Error> {
        macro_rules! dry_run {
            ($($request:tt)*) => {{
                let request = |client: &Client| passed(client.$($request)*.dry_run(true).send());
                self.session.call(action, deadline, request).await.map(drop)
            }};
        }
        // The whole catalogue is megabytes, should an endpoint ignore the dry run and answer.
        let one_type = || Filter::builder().name("instance-type").values("m5.large").build();
        let answer = match action {
            Action::DescribeImages => dry_run!(describe_images().owners("self")),
            Action::DescribeInstances => dry_run!(describe_instances().max_results(5)),
            Action::DescribeInstanceStatus => dry_run!(describe_instance_status()),
            Action::DescribeInstanceTypeOfferings => {
                dry_run!(describe_instance_type_offerings().filters(one_type()))
            }
            Action::DescribeInstanceTypes => {
                dry_run!(describe_instance_types().filters(one_type()))
            }
            Action::DescribeKeyPairs => dry_run!(describe_key_pairs()),
            Action::DescribeNetworkInterfaces => dry_run!(describe_network_interfaces()),
            Action::DescribeSecurityGroups => dry_run!(describe_security_groups()),
            Action::DescribeSnapshots => dry_run!(describe_snapshots().owner_ids("self")),
            Action::DescribeSpotInstanceRequests => dry_run!(describe_spot_instance_requests()),
            Action::DescribeSubnets => dry_run!(describe_subnets()),
            Action::DescribeVolumes => dry_run!(describe_volumes().max_results(5)),
            Action::GetParameter => self.read_public_parameter(deadline).await,
            Action::GetConsoleOutput => {
                let Some(vm) = vm else { return Ok(Probe::NeedsVm) };
                dry_run!(get_console_output().instance_id(vm.id()))
            }
            Action::ModifyNetworkInterfaceAttribute => {
                let mut interfaces = vm.into_iter().flat_map(|vm| &vm.interfaces);
                let found = interfaces.find_map(|it| Some((&it.id, it.source_dest_check?)));
                let Some((id, current)) = found else { return Ok(Probe::NeedsVm) };
                let unchanged = || AttributeBooleanValue::builder().value(current).build();
                dry_run!(
                    modify_network_interface_attribute()
                        .network_interface_id(id)
                        .source_dest_check(unchanged())
                )
            }
            // Should an endpoint ignore the dry run, the VM gets the name that it has already, and
            // loses a tag that it does not have.
            Action::CreateTags => {
                let Some(vm) = vm else { return Ok(Probe::NeedsVm) };
                let name = || Tag::builder().key("Name").value(&vm.vm.name).build();
                dry_run!(create_tags().resources(vm.id()).tags(name()))
            }
            Action::DeleteTags => {
                let Some(vm) = vm else { return Ok(Probe::NeedsVm) };
                let absent = || Tag::builder().key("vmdriver-doctor-dry-run").build();
                dry_run!(delete_tags().resources(vm.id()).tags(absent()))
            }
            Action::RunInstances => return Ok(Probe::NeedsSpec),
            // The first has no dry run. The second has, but an endpoint that ignored the flag would
            // end someone's VM.
            Action::AssignIpv6Addresses | Action::TerminateInstances => {
                return Ok(Probe::Impossible);
            }
            Action::AssumeRole | Action::AssumeRoleWithWebIdentity | Action::GetCallerIdentity => {
                return Ok(Probe::Needless);
            }
        };
        answer.map(|()| Probe::Allowed).map_err(Error::with_definite_outcome)
    }

    async fn read_public_parameter(&self, deadline: Instant) -> Result<(), Error> {
        let ssm = self.session.ssm();
        let request = |_: &Client| ssm.get_parameter().name(PUBLIC_PARAMETER).send();
        match self.session.call(Action::GetParameter, deadline, request).await {
            Err(error) if error.cloud().is_some_and(|it| it.code == "ParameterNotFound") => Ok(()),
            answer => answer.map(drop),
        }
    }
}
