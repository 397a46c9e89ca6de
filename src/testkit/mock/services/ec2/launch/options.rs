//! A launch's options: whether its type and subnet support them, and the defaults for the rest.

use crate::testkit::mock::{
    Image, InstanceType, Settings, Subnet,
    protocol::{Form, Refusal, ensure},
    state::options::{
        A_RECORD, AAAA_RECORD, CORES, HOSTNAME_TYPE, METADATA_TAGS, METADATA_TOKENS, Options,
        THREADS,
    },
};

pub(super) fn resolve(
    form: &Form,
    instance_type: &InstanceType,
    image: &Image,
    subnet: &Subnet,
    settings: &Settings,
) -> Result<Options, Refusal> {
    let mut options = Options::parse(form)?;
    // The message is from openai/evolution-strategies-starter#12.
    ensure(instance_type.ebs_optimized || options.get("EbsOptimized") != Some("true"), || {
        let message = "EBS-optimized instances are not supported for your requested configuration. \
                       Please check the documentation for supported configurations.";
        Refusal::client("Unsupported", message)
    })?;
    cpu(form, &mut options, instance_type)?;
    metadata(&mut options, image, settings)?;
    host_name(&mut options, subnet)?;
    Ok(options)
}

/// The rules are from the API model's `CpuOptionsRequest`.
fn cpu(form: &Form, options: &mut Options, instance_type: &InstanceType) -> Result<(), Refusal> {
    let name = &instance_type.name;
    let unsupported = |what: &str| {
        let message = format!("The {name} instance type does not support {what}.");
        Refusal::client("UnsupportedOperation", message)
    };
    for (parameter, supported, what) in [
        ("CpuOptions.AmdSevSnp", instance_type.sev_snp, "AMD SEV-SNP"),
        (
            "CpuOptions.NestedVirtualization",
            instance_type.nested_virtualization,
            "nested virtualization",
        ),
    ] {
        ensure(supported || options.get(parameter) != Some("enabled"), || unsupported(what))?;
    }

    let (cores, threads) = (form.parse::<u32>(CORES)?, form.parse::<u32>(THREADS)?);
    ensure(cores.is_none() || instance_type.cpu_options, || unsupported("specifying CpuOptions"))?;
    // The message is from hashicorp/terraform-provider-aws#46821.
    ensure(cores.is_some() == threads.is_some(), || {
        let message =
            "When specifying CpuOptions you must specify both CoreCount and ThreadsPerCore.";
        Refusal::client("MissingParameter", message)
    })?;
    let most_threads = instance_type.threads_per_core.max(1);
    let most_cores = instance_type.vcpus.div_ceil(most_threads);
    for (parameter, asked, most) in [(CORES, cores, most_cores), (THREADS, threads, most_threads)] {
        if let Some(asked) = asked.filter(|&asked| asked > most) {
            let label = parameter.trim_start_matches("CpuOptions.");
            return Err(Refusal::invalid(format!(
                "A value of {asked} for {label} is not a valid value for the {name} instance type."
            )));
        }
        options.set_default(parameter, &most.to_string());
    }
    Ok(())
}

/// EC2 User Guide, "Order of precedence for instance metadata options": what the launch says comes
/// before the account's defaults and the image's.
fn metadata(options: &mut Options, image: &Image, settings: &Settings) -> Result<(), Refusal> {
    if settings.default_metadata_tags {
        options.set_default(METADATA_TAGS, "enabled");
    }
    if settings.default_imdsv2 || image.imdsv2 {
        options.set_default(METADATA_TOKENS, "required");
    }
    // EC2 User Guide, "Troubleshoot Amazon EC2 instance launch issues".
    ensure(!settings.enforce_imdsv2 || options.get(METADATA_TOKENS) == Some("required"), || {
        let message = "You can't launch instances with IMDSv1 because httpTokensEnforced is enabled \
                       for this account.";
        Refusal::client("UnsupportedOperation", message)
    })
}

/// The API model also keeps resource names out of IPv4-only subnets, but EC2 does not
/// (aws/aws-sdk-go#4215).
fn host_name(options: &mut Options, subnet: &Subnet) -> Result<(), Refusal> {
    if subnet.resource_names || subnet.ipv6_only {
        options.set_default(HOSTNAME_TYPE, "resource-name");
    }
    // API model, HostnameType: an IP name is made from an IPv4 address.
    ensure(!subnet.ipv6_only || options.get(HOSTNAME_TYPE) != Some("ip-name"), || {
        Refusal::invalid("The hostname type ip-name is not supported in an IPv6-only subnet.")
    })?;
    // Inferred, as no report shows it: a record needs an address of its family.
    for (parameter, possible, record) in
        [(A_RECORD, !subnet.ipv6_only, "A"), (AAAA_RECORD, subnet.ipv6, "AAAA")]
    {
        ensure(possible || options.get(parameter) != Some("true"), || {
            let id = &subnet.id;
            Refusal::invalid(format!("A DNS {record} record cannot be enabled in subnet '{id}'."))
        })?;
    }
    Ok(())
}
