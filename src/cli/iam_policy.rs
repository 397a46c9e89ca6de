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
    /// A KMS key of your own, by id or ARN, that a spec or an image names or that is the account's default for EBS. May be repeated
    #[arg(long, value_name = "KEY", value_parser = kms_key)]
    kms_key: Vec<String>,
    /// An existing network interface that a spec attaches. May be repeated
    #[arg(long, value_name = "ID", value_parser = interface)]
    network_interface: Vec<String>,
    /// Cover every VM with the cluster's tag, not only vmdriver's. For taking over Gardener's VMs, and for specs with over 46 tags
    #[arg(long)]
    allow_foreign: bool,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let policy = Policy {
        partition: args.partition.unwrap_or_else(|| "*".to_owned()),
        clusters: without_repeats(args.cluster),
        node_roles: without_repeats(args.node_role),
        features: args.features.in_use(),
        parameters: without_repeats(args.ssm_parameter),
        assumed_roles: without_repeats(args.assume_role),
        allow_foreign: args.allow_foreign,
        interfaces: without_repeats(args.network_interface),
        kms_keys: without_repeats(args.kms_key),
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
    if policy.kms_keys.iter().map(|key| name_in(key, "key/")).any(is_any_name) {
        output.warn("the policy covers every KMS key of an account");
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
        ("--kms-key", &policy.kms_keys),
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

fn kms_key(text: &str) -> Result<String, &'static str> {
    if text.contains("alias/") {
        return Err(
            "IAM cannot name a key by its alias; `aws kms describe-key` shows the key's ARN",
        );
    }
    name_or_arn(text, "kms", "key/", "-*")
        .filter(|key| !name_in(key, "key/").contains('/'))
        .ok_or("must be a key's id, or an ARN like arn:aws:kms:us-east-1:123456789012:key/ID")
}

fn interface(text: &str) -> Result<String, &'static str> {
    match text.strip_prefix("eni-") {
        Some(id)
            if id == "*" || (!id.is_empty() && id.bytes().all(|it| it.is_ascii_hexdigit())) =>
        {
            Ok(text.to_owned())
        }
        _ => Err("must be an id like eni-0123456789abcdef0, or eni-* for every interface"),
    }
}

/// `marks` is the punctuation that the service allows in a name, and the wildcard. Any other is refused,
/// because text such as `${...}` has a special meaning in a policy.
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
            if !(is_named(partition) && region_fits && account_fits) {
                return None;
            }
            resource.strip_prefix(kind)?
        }
        _ => return None,
    };
    // IAM accepts an ARN that no resource can have, and the mistake would only show as a denial.
    let is_a_name = name.split('/').all(|step| !step.is_empty() && has_only(step, marks));
    is_a_name.then(|| text.to_owned())
}

pub(super) fn is_account_number(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|it| it.is_ascii_digit())
}
