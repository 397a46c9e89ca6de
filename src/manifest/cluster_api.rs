//! A Cluster API `AWSMachine` or `AWSMachineTemplate`, in `v1beta1` or `v1beta2`.
//!
//! The fields and defaults are those of cluster-api-provider-aws (CAPA) 2.13. The cluster's
//! `AWSCluster` or `AWSManagedControlPlane`, if it is in the file and in the machine's namespace,
//! gives the region and the defaults for `sshKeyName` and `additionalTags`. With no `sshKeyName`
//! anywhere the VM has no key pair, where CAPA may use one named `default`.
//!
//! The VM does not get CAPA's own `sigs.k8s.io/cluster-api-provider-aws/*` tags, so CAPA neither
//! adopts it nor adds it to a load balancer.

mod class;
mod clusters;
mod image;
mod ipv6;
mod network;
mod patches;
mod tagged;
mod template_parts;
mod users;

use std::collections::BTreeMap;

use super::{
    Conversion, Gap, Options,
    fields::{ENABLED, Field, Object},
    unless_empty,
    yaml::Node,
};
use crate::v1::{
    BlockDevice, CapacityReservation, Choices, CpuOptions, Market, MetadataOptions, Placement,
    PrivateDnsName, Scope, VmSpec,
};
use class::ClassUse;
use clusters::Cluster;
pub use clusters::Clusters;
pub use template_parts::TemplateParts;
use users::{Role, Users};

const ABOUT_THE_OBJECT: &[&str] = &["apiVersion", "kind", "metadata", "status"];
/// How the instance profile that CAPA makes for control planes begins.
const CONTROL_PLANE_PROFILE: &str = "control-plane.cluster-api-provider-aws.";

/// What a machine's conversion depends on, besides its own spec.
struct Context<'a> {
    options: &'a Options,
    cluster: Cluster<'a>,
    users: Users<'a>,
    is_eks: bool,
}

impl<'a> Context<'a> {
    fn of(
        machine: &Field<'a>,
        cluster: Cluster<'a>,
        users: Users<'a>,
        options: &'a Options,
    ) -> Self {
        // With no cluster in the file, an EKS image or bootstrap provider is the only sign of EKS.
        let specs = [machine.get("spec"), machine.at(&["spec", "template", "spec"])];
        let asks_for_eks = users.eks_bootstrap().is_some()
            || specs.iter().any(|spec| spec.at(&["ami", "eksLookupType"]).is_set());
        let is_eks = cluster.is_eks || (cluster.infrastructure.is_none() && asks_for_eks);
        Self { options, cluster, users, is_eks }
    }
}

pub fn machine<'a>(
    machine: &Field<'a>,
    clusters: &Clusters<'a>,
    options: &'a Options,
) -> Conversion {
    let (cluster, users) = (clusters.of(machine, options), clusters.users_of(machine, &[]));
    let context = Context::of(machine, cluster, users, options);
    machine.object(|machine| {
        machine.skip(ABOUT_THE_OBJECT);
        convert(&machine.take("spec"), &context)
    })
}

pub fn template<'a>(
    template: &Field<'a>,
    clusters: &Clusters<'a>,
    options: &'a Options,
) -> Conversion {
    let class_uses = clusters.class_uses(template);
    let patched = template.node().map(|node| patches::machine_template(node, &class_uses));
    let template = &patched.as_ref().map_or(template.unset(), |node| template.other("", node));

    let mut cluster = clusters.of(template, options);
    // A live cluster's own object says more than the template that it was made from.
    let class_use = if cluster.infrastructure.is_none() { class_uses.first() } else { None };
    let from_class = class_use.and_then(|it| cluster_of_class(it, clusters, options));
    if let Some((kind, node)) = &from_class {
        cluster.infrastructure = Some(template.other(kind, node).at(&["spec", "template"]));
    }
    cluster.is_eks |= class_uses.iter().any(ClassUse::is_eks);
    let context = Context::of(template, cluster, clusters.users_of(template, &class_uses), options);

    let converted = template.object(|template| {
        template.skip(ABOUT_THE_OBJECT);
        template.take("spec").object(|spec| {
            spec.take("template").object(|machine| {
                machine.skip(&["metadata"]);
                convert(&machine.take("spec"), &context)
            })
        })
    });
    let not_for_workers = why_not_for_workers(&converted.spec, context.users.role, clusters);
    let parts = options.is_for_provider.then(|| TemplateParts::of(template, &class_uses));
    Conversion { template: parts, not_for_workers, ..converted }
}

/// The kind and the patched template from which a ClusterClass makes the cluster's own object.
fn cluster_of_class<'a>(
    class_use: &ClassUse<'a>,
    clusters: &Clusters<'a>,
    options: &Options,
) -> Option<(&'a str, Node)> {
    let (kind, name, its_use) = class_use.cluster_template();
    let template = clusters.cluster_template(class_use.class.node()?, kind?, name?)?;
    Some((kind?, patches::cluster_template(kind?, template, &its_use, options.is_for_provider)))
}

fn why_not_for_workers(spec: &VmSpec, role: Role, clusters: &Clusters) -> Option<String> {
    let why = match role {
        Role::ControlPlane => "a control plane uses it",
        // A listing of templates often lacks the control plane that refers to one.
        Role::Unknown if spec.instance_profile.starts_with(CONTROL_PLANE_PROFILE) => {
            "it has the control plane's instance profile"
        }
        Role::Unknown | Role::Worker => return None,
    };
    Some(match clusters.machine_pool_kind {
        Some(kind) => format!("{why}, and the workers are an {kind}, which is not read"),
        None => why.to_owned(),
    })
}

fn convert<'a>(field: &Field<'a>, context: &Context<'a>) -> Conversion {
    let is_for_provider = context.options.is_for_provider;
    let cluster_spec = if is_for_provider { None } else { context.cluster.spec() };
    let inherited = |key| cluster_spec.as_ref().map(|spec| spec.get(key));
    let region = inherited("region").map(|region| region.fills(Gap::Region).text());
    let mut choices = Choices::default();
    let mut spec = field.object(|spec| {
        let key_name = Some(spec.take("sshKeyName")).filter(Field::is_set);
        let key_name = key_name.or_else(|| inherited("sshKeyName"));
        let instance_type_field = spec.take("instanceType").fills(Gap::InstanceType);
        let instance_type = instance_type_field.text();
        instance_type_field.require(&instance_type, "instance type");
        if instance_type.contains(|c: char| c.is_ascii_uppercase()) {
            instance_type_field.block(
                "is a placeholder, not an instance type: add the ClusterClass that patches it, and its Cluster, to the file",
            );
        }
        let profile = spec.take("iamInstanceProfile").fills(Gap::InstanceProfile);
        if is_for_provider && context.is_eks {
            profile.inform(
                "CAPA admits this role to EKS only for its own templates: list it in the control plane's iamAuthenticatorConfig.mapRoles or accessEntries",
            );
        }
        let converted = VmSpec {
            image: image::convert(spec, &instance_type, context, &mut choices),
            instance_type,
            instance_profile: profile.text(),
            network_interfaces: network::interfaces(spec, context, &mut choices),
            key_name: key_name.map(|key| key.fills(Gap::KeyName).text()).unwrap_or_default(),
            tags: tags(
                inherited("additionalTags").into_iter().chain([spec.take("additionalTags")]),
            ),
            block_devices: devices(spec),
            market: unless_empty(market(spec)),
            capacity_reservation: unless_empty(reservation(spec)),
            placement: unless_empty(placement(spec)),
            cpu_options: unless_empty(spec.take("cpuOptions").object(cpu_options)),
            metadata_options: metadata_options(&spec.take("instanceMetadataOptions")),
            private_dns_name: unless_empty(spec.take("privateDnsName").object(private_dns_name)),
            defaults: VmSpec::CLUSTER_API_DEFAULTS.to_owned(),
            ..VmSpec::default()
        };
        leave_out(spec, is_for_provider);
        converted
    });
    mention_identity(&context.cluster);
    if !is_for_provider {
        keep_to_failure_domains(&mut spec, &mut choices, &context.users);
    }
    let cluster = context.cluster.name.clone();
    let scope = Scope { region: region.unwrap_or_default(), cluster, ..Scope::default() };
    Conversion { scope, spec, choices, ..Conversion::default() }
}

/// Notes a cluster's own identity, which usually means that the cluster is in another account.
fn mention_identity(cluster: &Cluster) {
    let Some(identity) = cluster.spec().map(|spec| spec.get("identityRef")) else { return };
    if identity.get("kind").peek().is_some_and(|kind| kind != "AWSClusterControllerIdentity") {
        identity.inform("not carried over: give credentials for the cluster's account");
    }
}

/// A failure domain is a zone. It narrows the subnets that are looked up.
fn keep_to_failure_domains(spec: &mut VmSpec, choices: &mut Choices, users: &Users) {
    if choices.subnets.is_none() {
        return;
    }
    // In v1beta1 an AWSMachine has one of its own, which its Machine's overrides.
    let mut placement = spec.placement.take().unwrap_or_default();
    let own = unless_empty(std::mem::take(&mut placement.zone));
    spec.placement = unless_empty(placement);
    choices.zones = unless_empty(users.failure_domains()).unwrap_or_else(|| Vec::from_iter(own));
}

/// Notes the keys for work that Cluster API's controller does before or after a launch.
fn leave_out(spec: &mut Object, is_for_provider: bool) {
    spec.mention(
        &["providerID", "instanceID"],
        "names a VM that exists, and is not part of a spec",
    );
    if is_for_provider {
        mention_exposed_bootstrap_data(spec);
    } else {
        spec.mention(
            &["cloudInit", "ignition", "uncompressedUserData"],
            "is about bootstrap data, which is not in the manifest: supply user data as the VM is to read it",
        );
    }
    for (key, message) in [
        ("userData", "is no key of Cluster API's: supply user data apart from the manifest"),
        ("elasticIpPool", "the driver allocates no Elastic IP address"),
        ("dynamicHostAllocation", "the driver allocates no dedicated host: give a hostID"),
    ] {
        let field = spec.take(key);
        if field.is_set() {
            field.block(message);
        }
    }
}

/// Unless a template opts out, CAPA keeps bootstrap data out of the user data. The provider does not.
fn mention_exposed_bootstrap_data(spec: &mut Object) {
    spec.skip(&["uncompressedUserData"]);
    let (cloud_init, ignition) = (spec.take("cloudInit"), spec.take("ignition"));
    let (field, store) = if ignition.is_set() {
        if ignition.get("storageType").text() == "UnencryptedUserData" {
            return;
        }
        (ignition, "S3")
    } else if cloud_init.get("insecureSkipSecretsManager").boolean() == Some(true) {
        return;
    } else if cloud_init.get("secureSecretsBackend").text() == "ssm-parameter-store" {
        (cloud_init, "Parameter Store")
    } else {
        (cloud_init, "Secrets Manager")
    };
    field.inform(format_args!(
        "not carried over: the bootstrap data, with its join token, moves from {store} to plain user data"
    ));
}

/// Merges the tags. For a repeated key, the later source wins.
fn tags<'a>(sources: impl Iterator<Item = Field<'a>>) -> BTreeMap<String, String> {
    let mut tags = BTreeMap::new();
    for (key, value) in sources.flat_map(|source| source.map()) {
        if key == "Name" {
            value.inform("ignored: the Name tag is the VM's name");
        } else {
            tags.insert(key, value.text());
        }
    }
    tags
}

fn devices(spec: &mut Object) -> Vec<BlockDevice> {
    let mut devices = Vec::new();
    let root = spec.take("rootVolume");
    if root.is_set() {
        devices.push(root.object(|root| {
            root.mention(&["deviceName"], "ignored, as in Cluster API: the image names its root");
            volume(root)
        }));
    }
    for item in spec.take("nonRootVolumes").list() {
        devices.push(item.object(|other| {
            let name = other.take("deviceName");
            let device_name = name.text();
            if device_name.is_empty() {
                name.block("a volume other than the root needs a name");
            }
            BlockDevice { device_name, ..volume(other) }
        }));
    }
    devices
}

fn volume(volume: &mut Object) -> BlockDevice {
    let encrypted = volume.take("encrypted").boolean();
    let kms_key = volume.take("encryptionKey").text();
    BlockDevice {
        size_gib: volume.take("size").nonzero(),
        volume_type: volume.take("type").text(),
        iops: volume.take("iops").nonzero(),
        throughput_mibps: volume.take("throughput").number(),
        encrypted: if kms_key.is_empty() { encrypted } else { Some(true) },
        kms_key,
        ..BlockDevice::default()
    }
}

fn market(spec: &mut Object) -> Market {
    let spot = spec.take("spotMarketOptions");
    let max_price = spot.object(|spot| spot.take("maxPrice").text());
    let types = [("OnDemand", ""), ("Spot", "spot"), ("CapacityBlock", "capacity-block")];
    let stated = spec.take("marketType").choice(&types);
    match stated.or(spot.is_set().then_some("spot")).unwrap_or_default() {
        "spot" => Market { r#type: "spot".to_owned(), max_price },
        other => {
            if spot.is_set() {
                spot.block("asks for spot, but marketType asks for another market");
            }
            Market { r#type: other.to_owned(), max_price: String::new() }
        }
    }
}

fn reservation(spec: &mut Object) -> CapacityReservation {
    let preference = spec.take("capacityReservationPreference").choice(&[
        ("None", "none"),
        ("Open", "open"),
        ("CapacityReservationsOnly", "capacity-reservations-only"),
    ]);
    CapacityReservation {
        preference: preference.unwrap_or_default().to_owned(),
        id: spec.take("capacityReservationId").text(),
        resource_group_arn: String::new(),
    }
}

fn placement(spec: &mut Object) -> Placement {
    let mut placement = Placement {
        zone: spec.take("failureDomain").text(),
        group: spec.take("placementGroupName").text(),
        partition: spec.take("placementGroupPartition").nonzero(),
        tenancy: spec.take("tenancy").text(),
        host_id: spec.take("hostID").text(),
        affinity: spec.take("hostAffinity").text(),
    };
    if placement.host_id.is_empty() {
        // The API server writes this default into every machine, on a dedicated host or not.
        if placement.affinity == "default" {
            placement.affinity.clear();
        } else if !placement.affinity.is_empty() && placement.tenancy != "host" {
            spec.mention(&["hostAffinity"], "ignored, as in Cluster API: there is no host");
            placement.affinity.clear();
        }
    } else if placement.tenancy.is_empty() {
        placement.tenancy = "host".to_owned();
    }
    placement
}

fn cpu_options(cpu: &mut Object) -> CpuOptions {
    let policies = [("Disabled", false), ("AMDEncryptedVirtualizationNestedPaging", true)];
    CpuOptions {
        amd_sev_snp: cpu.take("confidentialCompute").choice(&policies),
        nested_virtualization: cpu.take("nestedVirtualization").choice(ENABLED),
        ..CpuOptions::default()
    }
}

fn metadata_options(field: &Field) -> Option<MetadataOptions> {
    let given = field.object(|options| {
        let tags = options.take("instanceMetadataTags");
        if tags.choice(ENABLED) == Some(true) {
            tags.block("a spec cannot put tags in the instance metadata");
        }
        options.metadata_options()
    });
    // The defaults of Cluster API's schema, which an image's or an account's do not override.
    field.is_set().then_some(MetadataOptions {
        endpoint_enabled: given.endpoint_enabled.or(Some(true)),
        tokens_required: given.tokens_required.or(Some(false)),
        hop_limit: given.hop_limit.or(Some(1)),
        ipv6_enabled: given.ipv6_enabled,
    })
}

fn private_dns_name(name: &mut Object) -> PrivateDnsName {
    PrivateDnsName {
        hostname_type: name.take("hostnameType").text(),
        a_record: name.take("enableResourceNameDnsARecord").boolean(),
        aaaa_record: name.take("enableResourceNameDnsAAAARecord").boolean(),
    }
}
