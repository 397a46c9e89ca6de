//! The flags that say which driver to call, in which scope, and about which VM.

use std::{
    env,
    path::PathBuf,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use super::{duration, files};
use crate::{
    Error,
    client::{Client, Tls},
    manifest,
    v1::{AssumeRole, Credentials, Scope},
};

const CLUSTER_VARIABLE: &str = "VMDRIVER_CLUSTER";

#[derive(clap::Args)]
#[command(next_help_heading = "Driver")]
pub struct Connection {
    /// The driver's address: HOST:PORT or unix:///PATH
    #[arg(
        long,
        value_name = "ADDRESS",
        env = "VMDRIVER_DRIVER",
        default_value = "127.0.0.1:50051"
    )]
    driver: String,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE", env = "VMDRIVER_DRIVER_CA")]
    driver_ca: Option<PathBuf>,
    /// The name on the driver's certificate, if not the address's host
    #[arg(long, value_name = "NAME", env = "VMDRIVER_DRIVER_NAME", requires = "driver_ca")]
    driver_name: Option<String>,
    /// The PEM certificate to show the driver
    #[arg(long, value_name = "FILE", env = "VMDRIVER_CLIENT_CERT", requires_all = ["driver_ca", "client_key"])]
    client_cert: Option<PathBuf>,
    /// That certificate's PEM private key
    #[arg(
        long,
        value_name = "FILE",
        env = "VMDRIVER_CLIENT_KEY",
        requires = "client_cert",
        hide_env_values = true
    )]
    client_key: Option<PathBuf>,
}

impl Connection {
    pub fn client(&self) -> Result<Client, Error> {
        let Some(ca) = &self.driver_ca else { return Client::connect_lazy(&self.driver) };
        let mut tls = Tls::new(files::read("--driver-ca", ca)?);
        if let (Some(cert), Some(key)) = (&self.client_cert, &self.client_key) {
            let cert = files::read("--client-cert", cert)?;
            tls = tls.with_identity(cert, files::read("--client-key", key)?);
        }
        if let Some(name) = &self.driver_name {
            tls = tls.with_server_name(name);
        }
        Client::connect_lazy_tls(&self.driver, tls)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scope")]
pub struct ScopeFlags {
    /// The cluster whose VMs these are [default: the spec file's, or $VMDRIVER_CLUSTER]
    #[arg(short, long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The AWS region [default: the spec file's, or the driver's]
    #[arg(long, value_name = "REGION", value_parser = not_empty)]
    pub region: Option<String>,
    /// Only VMs with this tag; create puts it on the VM. May be repeated
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = scope_tag)]
    scope_tag: Vec<(String, String)>,
    /// A YAML or JSON file of AWS credentials, to use in place of the driver's own
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// A role to assume. May be repeated, for a chain
    #[arg(long, value_name = "ARN")]
    assume_role: Vec<String>,
    /// The file may be a pipe, which can be read only once.
    #[arg(skip)]
    credentials_read: Box<OnceLock<Result<Credentials, Error>>>,
}

impl ScopeFlags {
    pub fn scope(&self) -> Result<Scope, Error> {
        self.over(Scope::default())
    }

    pub fn default_cluster() -> Option<String> {
        env::var(CLUSTER_VARIABLE).ok().filter(|cluster| !cluster.is_empty())
    }

    /// Flags win over the file, and the file over the environment, which is easily forgotten.
    pub fn over(&self, mut scope: Scope) -> Result<Scope, Error> {
        let from_file = Some(scope.cluster).filter(|cluster| !cluster.is_empty());
        let missing = || {
            Error::invalid(
                "--cluster",
                format_args!("name the cluster, here or in {CLUSTER_VARIABLE}"),
            )
        };
        scope.cluster = self
            .cluster
            .clone()
            .or(from_file)
            .or_else(Self::default_cluster)
            .ok_or_else(missing)?;
        scope.region = self.region.clone().unwrap_or(scope.region);
        scope.tags.extend(self.scope_tag.iter().cloned());
        if let Some(path) = &self.credentials {
            let read = || files::parse("--credentials", path, manifest::read_credentials);
            scope.credentials = Some(self.credentials_read.get_or_init(read).clone()?);
        }
        for role_arn in self.assume_role.iter().cloned() {
            let roles = &mut scope.credentials.get_or_insert_default().assume_roles;
            roles.push(AssumeRole { role_arn, ..AssumeRole::default() });
        }
        Ok(scope)
    }
}

/// Refuses `KEY=`, which usually comes from an unset shell variable and would match any value.
fn scope_tag(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((_, "")) => Err("the value is empty; to match any value, give the key alone"),
        Some((key, value)) => Ok((not_empty(key)?, value.to_owned())),
        None => Ok((not_empty(text)?, String::new())),
    }
}

/// Describes where a command looked. It is printed when nothing is found, since the VM may be in
/// another region.
pub fn place(scope: &Scope) -> String {
    match scope.region.as_str() {
        "" => format!("cluster {} in the driver's own region (see --region)", scope.cluster),
        region => format!("cluster {} in {region}", scope.cluster),
    }
}

#[derive(clap::Args)]
pub struct Limit {
    /// Give up after this long, such as 90s [default: 10m for create and delete, else 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration::positive)]
    timeout: Option<Duration>,
}

impl Limit {
    pub fn for_reading(&self) -> Duration {
        self.for_reading_each(1)
    }

    /// For a command that reads about `count` things, one after another.
    pub fn for_reading_each(&self, count: usize) -> Duration {
        self.timeout.unwrap_or(Duration::from_mins(count as u64))
    }

    /// A create or a delete may have to wait for a whole visibility window, until EC2 shows a new VM.
    pub fn for_changing(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_mins(10))
    }
}

#[derive(clap::Args)]
pub struct Which {
    /// The VM's name, instance id or provider id
    #[arg(value_name = "VM", value_parser = not_empty, required_unless_present = "provider_id")]
    vm: Option<String>,
    /// The VM's instance id or provider id; VM is then the name that it must have
    #[arg(long, value_name = "ID", value_parser = not_empty)]
    provider_id: Option<String>,
    /// When a create of it began, if its driver has lost its journal. Until EC2 can no longer be hiding that VM, it is not called gone
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub last_create_time: Option<prost_types::Timestamp>,
}

impl Which {
    pub fn name_and_id(&self) -> (String, String) {
        let vm = self.vm.clone().unwrap_or_default();
        match &self.provider_id {
            Some(id) => (vm, id.clone()),
            None => name_or_id(vm),
        }
    }

    /// The VM as the user typed it.
    pub fn as_typed(&self) -> String {
        self.vm.clone().or_else(|| self.provider_id.clone()).unwrap_or_default()
    }
}

/// A name and an id, of which one is empty.
pub fn name_or_id(vm: String) -> (String, String) {
    if is_id(&vm) { (String::new(), vm) } else { (vm, String::new()) }
}

fn is_id(text: &str) -> bool {
    let is_hex = |id: &str| matches!(id.len(), 8 | 17) && id.bytes().all(|b| b.is_ascii_hexdigit());
    text.starts_with("aws:") || text.strip_prefix("i-").is_some_and(is_hex)
}

pub fn time(text: &str) -> Result<prost_types::Timestamp, &'static str> {
    let time: jiff::Timestamp = text.parse().map_err(|_| "must be like 2026-01-31T12:00:00Z")?;
    Ok(SystemTime::from(time).into())
}

/// Refuses an empty value. It usually comes from an unset shell variable, and treating it as absent
/// would widen what the command may touch.
pub fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("must not be empty") } else { Ok(text.to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::Limit;
    use crate::driver::Config;

    #[test]
    fn by_default_a_create_or_a_delete_outlasts_the_time_that_ec2_hides_a_vm() {
        assert!(Limit { timeout: None }.for_changing() > Config::default().visibility_window);
    }
}
