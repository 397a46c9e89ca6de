//! A request to launch, from a spec file or a manifest and the flags that complete it.

use std::{collections::BTreeSet, path::PathBuf, sync::OnceLock};

use super::{
    files,
    output::Output,
    source::{GapFlag, Source},
    target::{ScopeFlags, not_empty},
};
use crate::{
    Error,
    manifest::{self, Contents, Conversion, Gap},
    v1::{self, Choices, CreateVmRequest, NetworkInterface, VmSpec},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Spec")]
pub struct Launch {
    #[command(flatten)]
    source: Source,
    /// A file of user data, sent byte for byte
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
    /// The file may be a pipe, which can be read only once.
    #[arg(skip)]
    user_data_read: OnceLock<Result<Vec<u8>, Error>>,
    /// The image, in place of the file's
    #[arg(long, value_name = "AMI", value_parser = not_empty)]
    image: Option<String>,
    /// The instance type, in place of the file's
    #[arg(long, value_name = "TYPE", value_parser = not_empty)]
    instance_type: Option<String>,
    /// The instance profile, in place of the file's; "" for none
    #[arg(long, value_name = "NAME")]
    instance_profile: Option<String>,
    /// The key pair, in place of the file's; "" for none
    #[arg(long, value_name = "NAME")]
    key_name: Option<String>,
    /// The subnet of the first network interface, and of any other that has none
    #[arg(long, value_name = "ID", value_parser = not_empty)]
    subnet: Option<String>,
    /// The security groups of those interfaces, in place of the file's. May be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = not_empty)]
    security_group: Vec<String>,
    #[command(flatten)]
    scope: ScopeFlags,
}

impl Launch {
    /// The file's one request, or the one that `--template` picks.
    pub fn request(&self, output: &Output) -> Result<CreateVmRequest, Error> {
        self.request_in(self.read()?, output)
    }

    pub fn request_in(
        &self,
        contents: Contents,
        output: &Output,
    ) -> Result<CreateVmRequest, Error> {
        match contents {
            Contents::Manifests(mut all) => {
                let index = self.source.choose(&all)?;
                self.request_for(all.swap_remove(index), output)
            }
            Contents::Request(request) if !self.picks_one() && self.source.var.is_empty() => {
                self.complete(*request, output)
            }
            Contents::Request(_) => Err(Error::invalid(
                "--file",
                "--template and --var are for manifests, and this is a spec",
            )),
        }
    }

    /// The request for one of the file's objects.
    pub fn request_for(
        &self,
        object: Conversion,
        output: &Output,
    ) -> Result<CreateVmRequest, Error> {
        self.complete(self.adopt(object, output)?, output)
    }

    /// Whether `--template` is given.
    pub fn picks_one(&self) -> bool {
        self.source.template.is_some()
    }

    /// Applies the flags. The request then has choices only if it leaves something open.
    fn complete(
        &self,
        mut request: CreateVmRequest,
        output: &Output,
    ) -> Result<CreateVmRequest, Error> {
        if let Some(choices) = &mut request.choices {
            self.override_choices(choices, output);
        }
        request.choices.take_if(|choices| *choices == Choices::default());
        request.scope = Some(self.scope.over(request.scope.unwrap_or_default())?);
        let spec = request.spec.get_or_insert_default();
        let groups_before = security_groups(spec);
        self.override_fields(spec);
        let dropped = Vec::from_iter(&groups_before - &security_groups(spec));
        if !dropped.is_empty() {
            output.note(&format!("--security-group replaces the file's {}", dropped.join(", ")));
        }
        if let Some(path) = &self.user_data {
            let read = || files::read("--user-data", path);
            spec.user_data = self.user_data_read.get_or_init(read).clone()?;
            if let Some(fault) = unbootable(&spec.user_data) {
                output.warn_once(&format!("the user data {fault}"));
            }
        }
        Ok(request)
    }

    /// The flags that other commands need to find the VM. `None` unless the region came from the
    /// file, which is easily overlooked.
    pub fn flags_to_find(&self, scope: &v1::Scope) -> Option<String> {
        let from_file = self.scope.region.is_none() && !scope.region.is_empty();
        from_file.then(|| format!("--cluster {} --region {}", scope.cluster, scope.region))
    }

    fn cluster(&self) -> Option<String> {
        self.scope.cluster.clone().or_else(ScopeFlags::default_cluster)
    }

    pub fn read(&self) -> Result<Contents, Error> {
        let options = manifest::Options {
            variables: self.source.variables()?,
            is_for_provider: false,
            cluster: self.cluster(),
            instance_type: self.instance_type.clone(),
        };
        self.source.parse(|file| manifest::read(file, &options))
    }

    fn adopt(&self, conversion: Conversion, output: &Output) -> Result<CreateVmRequest, Error> {
        let Conversion { kind, name, scope, mut spec, choices, notes, .. } = conversion;
        let refusal = format!("the {kind} cannot be launched as it is written");
        self.source.settle(&notes, |gap| Some(self.flag_for(gap)), &refusal, output)?;
        // With both tags, the VM would belong to the manifest's cluster as well.
        if self.scope.cluster.as_ref().is_some_and(|cluster| *cluster != scope.cluster) {
            spec.tags.remove(&format!("kubernetes.io/cluster/{}", scope.cluster));
        }
        // A class or a template is for many VMs, so its name is not a VM's.
        let name = if kind == "AWSMachine" { name } else { String::new() };
        Ok(CreateVmRequest {
            scope: Some(scope),
            name,
            spec: Some(spec),
            choices: Some(choices),
            ..Default::default()
        })
    }

    fn flag_for(&self, gap: Gap) -> GapFlag {
        let (name, is_given) = match gap {
            Gap::Cluster => ("--cluster", self.cluster().is_some()),
            Gap::Region => ("--region", self.scope.region.is_some()),
            Gap::Image => ("--image", self.image.is_some()),
            Gap::InstanceType => ("--instance-type", self.instance_type.is_some()),
            Gap::InstanceProfile => ("--instance-profile", self.instance_profile.is_some()),
            Gap::KeyName => ("--key-name", self.key_name.is_some()),
            Gap::Subnet => ("--subnet", self.subnet.is_some()),
            Gap::SecurityGroups => ("--security-group", !self.security_group.is_empty()),
        };
        GapFlag { name, is_given }
    }

    /// A flag fixes its field's value, so the choices for that field are dropped.
    fn override_choices(&self, choices: &mut Choices, output: &Output) {
        if self.image.is_some() {
            choices.image = None;
        }
        if self.instance_type.is_some() {
            choices.instance_types.clear();
        }
        if self.subnet.is_some() {
            choices.subnets = None;
            choices.zones.clear();
        }
        if !self.security_group.is_empty() && !choices.security_groups.is_empty() {
            choices.security_groups.clear();
            output.note("--security-group replaces the groups that would be looked up");
        }
    }

    fn override_fields(&self, spec: &mut VmSpec) {
        for (field, flag) in [
            (&mut spec.image, &self.image),
            (&mut spec.instance_type, &self.instance_type),
            (&mut spec.instance_profile, &self.instance_profile),
            (&mut spec.key_name, &self.key_name),
        ] {
            if let Some(value) = flag {
                field.clone_from(value);
            }
        }
        if spec.network_interfaces.is_empty() {
            self.override_network(&mut spec.subnet, &mut spec.security_groups, true);
        }
        for (index, interface) in spec.network_interfaces.iter_mut().enumerate() {
            let NetworkInterface { subnet, security_groups, id, .. } = interface;
            // The flags always apply to the first interface. If that is an existing one, the driver
            // then reports the conflict.
            if index == 0 || id.is_empty() {
                self.override_network(subnet, security_groups, index == 0);
            }
        }
    }

    fn override_network(&self, subnet: &mut String, groups: &mut Vec<String>, is_first: bool) {
        if let Some(given) = &self.subnet
            && (is_first || subnet.is_empty())
        {
            subnet.clone_from(given);
        }
        if !self.security_group.is_empty() && (is_first || groups.is_empty()) {
            groups.clone_from(&self.security_group);
        }
    }
}

fn security_groups(spec: &VmSpec) -> BTreeSet<String> {
    let of_interfaces = spec.network_interfaces.iter().flat_map(|it| &it.security_groups);
    of_interfaces.chain(&spec.security_groups).cloned().collect()
}

/// Why Linux would not run this user data. The usual cause is an editor on Windows.
fn unbootable(user_data: &[u8]) -> Option<&'static str> {
    let first_line = user_data.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match first_line {
        [] if user_data.is_empty() => Some("is empty"),
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Some("starts with a byte-order mark, which hides its first line from cloud-init")
        }
        [b'#', b'!', .., b'\r'] => {
            Some("is a script with CRLF line ends, which Linux will not run")
        }
        _ => None,
    }
}
