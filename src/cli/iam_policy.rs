//! `vmdriver iam-policy`

use std::collections::HashSet;

use super::{features::Features, output::Output};
use crate::{
    Error, driver,
    ec2::Feature,
    tools::iam_policy::{MAX_POLICY_CHARS, Policy},
};

#[derive(clap::Args)]
pub struct Args {
    /// A cluster whose VMs the driver manages. May be repeated
    #[arg(short, long, value_name = "NAME", required = true, value_parser = cluster)]
    cluster: Vec<String>,
    /// The role in the VMs' instance profile, by name or ARN. May be repeated
    #[arg(long, value_name = "ROLE", value_parser = role)]
    node_role: Vec<String>,
    /// The AWS partition [default: any]
    #[arg(long, value_parser = ["aws", "aws-cn", "aws-us-gov", "aws-eusc"])]
    partition: Option<String>,
    #[command(flatten)]
    features: Features,
    /// An SSM parameter of your own that holds an image's id, such as /nodes/*. May be repeated
    #[arg(long, value_name = "NAME", value_parser = parameter)]
    ssm_parameter: Vec<String>,
    /// A role that the driver assumes, by name or ARN. May be repeated
    #[arg(long, value_name = "ROLE", value_parser = role)]
    assume_role: Vec<String>,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let policy = Policy {
        partition: args.partition.unwrap_or_else(|| "*".to_owned()),
        clusters: without_repeats(args.cluster),
        node_roles: without_repeats(args.node_role),
        features: args.features.in_use(),
        parameters: without_repeats(args.ssm_parameter),
        assumed_roles: without_repeats(args.assume_role),
    };
    check(&policy)?;
    let json = serde_json::to_string_pretty(&policy.document()).expect("it has only text keys");
    output.print(&format!("{json}\n"));

    if policy.node_roles.is_empty() {
        output.note("with no --node-role, the policy allows no VM with an instance profile");
    }
    let roles = policy.node_roles.iter().chain(&policy.assumed_roles);
    if roles.map(|role| name_in(role, "role/")).any(is_any_name) {
        output.warn("the policy covers every role of an account, an administrator's too");
    }
    if policy.parameters.iter().map(|name| name_in(name, "parameter/")).any(is_any_name) {
        output.warn("the policy covers every parameter of an account, which may hold secrets");
    }
    let size = json.chars().filter(|it| !it.is_whitespace()).count();
    if size > MAX_POLICY_CHARS {
        output.warn(&format!(
            "the policy has {size} characters, and a managed policy at most {MAX_POLICY_CHARS}; make one for each few clusters"
        ));
    }
    Ok(())
}

fn check(policy: &Policy) -> Result<(), Error> {
    if !policy.parameters.is_empty() && !policy.features.contains(&Feature::Choices) {
        return Err(Error::invalid("--ssm-parameter", "needs choices among the --features"));
    }
    let flags = [
        ("--node-role", &policy.node_roles),
        ("--ssm-parameter", &policy.parameters),
        ("--assume-role", &policy.assumed_roles),
    ];
    for (flag, values) in flags {
        let mut partitions =
            values.iter().filter_map(|it| it.strip_prefix("arn:")?.split(':').next());
        let differs =
            |it: &&str| policy.partition != "*" && ![&*policy.partition, "*"].contains(it);
        if let Some(other) = partitions.find(differs) {
            return Err(Error::invalid(
                flag,
                format_args!("is in {other}, not in {}", policy.partition),
            ));
        }
    }
    Ok(())
}

fn name_in<'a>(name_or_arn: &'a str, kind: &str) -> &'a str {
    name_or_arn.split_once(&format!(":{kind}")).map_or(name_or_arn, |(_, name)| name)
}

fn is_any_name(name: &str) -> bool {
    name.chars().all(|it| matches!(it, '/' | '*'))
}

fn without_repeats(mut values: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    values.retain(|value| seen.insert(value.clone()));
    values
}

fn cluster(text: &str) -> Result<String, String> {
    driver::check_cluster(text)
        .map(|()| text.to_owned())
        .map_err(|error| error.message().trim_start_matches("scope.cluster: ").to_owned())
}

fn role(text: &str) -> Result<String, &'static str> {
    if text.contains(":instance-profile/") {
        return Err("this is an instance profile; name the role in it");
    }
    name_or_arn(text, "iam", "role/", "+=,.@_-/*")
        .ok_or("must be a role's name, or an ARN like arn:aws:iam::123456789012:role/nodes")
}

fn parameter(text: &str) -> Result<String, &'static str> {
    name_or_arn(text, "ssm", "parameter/", "._-/*")
        .ok_or("must be a parameter's name with no version, such as /nodes/image, or its ARN")
}

/// `marks` are what the service allows in a name, and the wildcard. Other text, such as `${...}`, would
/// have a meaning of its own in a policy.
fn name_or_arn(text: &str, service: &str, kind: &str, marks: &str) -> Option<String> {
    let has_only = |part: &str, marks: &str| {
        part.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
    };
    let name = match text.split(':').collect::<Vec<_>>()[..] {
        [name] => name.strip_prefix('/').unwrap_or(name),
        ["arn", partition, own, region, account, resource] if own == service => {
            let is_named = |part: &str| !part.is_empty() && has_only(part, "-*");
            // IAM is global, so its ARNs have no region.
            let region_fits = if service == "iam" { region.is_empty() } else { is_named(region) };
            let account_fits = account == "*" || is_account_number(account);
            let fits = is_named(partition) && region_fits && account_fits;
            resource.strip_prefix(kind).filter(|_| fits)?
        }
        _ => return None,
    };
    // IAM takes an ARN that nothing can have, and the mistake would show only as a denial.
    let is_a_name = name.split('/').all(|step| !step.is_empty() && has_only(step, marks));
    is_a_name.then(|| text.to_owned())
}

pub(super) fn is_account_number(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|it| it.is_ascii_digit())
}
