//! The command line.

use std::time::Duration;

use clap::Parser;

use super::autoscaler::AutoscalerOptions;
use crate::runtime::options::{CommonOptions, period};

/// Keeps the VMs of one namespace's Machines and MachinePools, through a vmdriver.
///
/// It finds the API server as kubectl does, or else by its pod's service account.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Options {
    /// The cluster that the VMs are tagged with. No other Kubernetes cluster in the account may
    /// have this name, and it must not change while there are machines
    #[arg(long, env = "VMDRIVER_CLUSTER", value_name = "NAME", value_parser = cluster)]
    pub cluster: String,

    /// The namespace of the Lease and, without --machine-namespace, of the Machines and their
    /// Secrets [default: the pod's or the kubeconfig's]
    #[arg(long, env = "VMDRIVER_NAMESPACE")]
    pub namespace: Option<String>,

    /// The namespace of the Machines and their Secrets. If it is not the controller's own, deleting
    /// it ends their VMs cleanly
    #[arg(long, env = "VMDRIVER_MACHINE_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub machine_namespace: Option<String>,

    /// Drain and terminate VMs that this controller made and that have no Machine, rather than only report
    /// them
    #[arg(long, env = "VMDRIVER_DELETE_ORPHANS")]
    pub delete_orphans: bool,

    /// How old a VM must be to count as an orphan
    #[arg(long, env = "VMDRIVER_ORPHAN_AGE", value_name = "TIME", default_value = "10m")]
    #[arg(value_parser = period)]
    pub orphan_age: Duration,

    /// How long a pool leaves a dead or stuck machine before it replaces it. It doubles, up to 30
    /// minutes, while new machines keep failing
    #[arg(long, env = "VMDRIVER_REPLACE_AFTER", value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = period)]
    pub replace_after: Duration,

    /// Keep bootstrap tokens for the pools that set joinToken. The controller must be allowed to
    /// create and delete them in kube-system
    #[arg(long, env = "VMDRIVER_JOIN_TOKENS")]
    pub join_tokens: bool,

    #[command(flatten)]
    pub common: CommonOptions,

    #[command(flatten)]
    pub autoscaler: AutoscalerOptions,
}

fn cluster(name: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.is_empty() || !name.chars().all(allowed) {
        return Err("give a name of letters, digits, \"-\", \"_\" and \".\"");
    }
    Ok(name.to_owned())
}
