//! The provider's command line.

use std::time::Duration;

use clap::{Parser, builder::NonEmptyStringValueParser};

use crate::runtime::options::{CommonOptions, period};

/// Gives Cluster API's worker Machines their EC2 VMs, through a vmdriver.
///
/// It finds the API server as kubectl does, or else by its pod's service account. Its Lease is in
/// the pod's or the kubeconfig's namespace.
#[derive(Debug, Parser)]
#[command(name = "vmdriver-cluster-api", version)]
pub struct Options {
    /// Act only on the objects of this namespace [default: all namespaces]
    #[arg(long, env = "VMDRIVER_WATCH_NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    pub namespace: Option<String>,

    /// Act only on objects that have the label cluster.x-k8s.io/watch-filter with this value
    #[arg(long, env = "VMDRIVER_WATCH_FILTER", value_name = "VALUE", value_parser = label_value)]
    pub watch_filter: Option<String>,

    /// The namespaces whose machines may use the driver's own AWS identity, directly or to assume a
    /// role: names with commas between them, or "*" for all [default: none]
    #[arg(long, env = "VMDRIVER_OWN_IDENTITY_NAMESPACES", value_name = "NAMESPACES")]
    #[arg(value_delimiter = ',')]
    pub own_identity_namespaces: Vec<String>,

    /// CAPA's namespace, which has the Secrets of its static identities
    #[arg(long, env = "VMDRIVER_CAPA_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(default_value = "capa-system", value_parser = NonEmptyStringValueParser::new())]
    pub capa_namespace: String,

    /// How old a VM with no VmdriverMachine must be before it is reported as an orphan
    #[arg(long, env = "VMDRIVER_ORPHAN_AGE", value_name = "TIME", default_value = "10m")]
    #[arg(value_parser = period)]
    pub orphan_age: Duration,

    #[command(flatten)]
    pub common: CommonOptions,
}

impl Options {
    /// The namespaces that may use the driver's own identity. `None` stands for all.
    pub(super) fn own_identity_in(&self) -> Option<Vec<String>> {
        let names: Vec<_> =
            self.own_identity_namespaces.iter().map(|name| name.trim().to_owned()).collect();
        if names.iter().any(|name| name == "*") { None } else { Some(names) }
    }
}

/// The value becomes part of a label selector, where any other character would be read as syntax.
fn label_value(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_value = (1..=63).contains(&text.len()) && text.chars().all(allowed);
    is_value.then(|| text.to_owned()).ok_or("give up to 63 letters, digits, \"-\", \"_\" and \".\"")
}
