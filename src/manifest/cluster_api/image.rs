//! A machine's image: an id, or the look-up that the AWS provider (CAPA) would make.
//!
//! The look-up takes the newest image that matches `imageLookupFormat`, `imageLookupOrg` and
//! `imageLookupBaseOS`, from the machine or else from its cluster. On EKS with none of those keys,
//! it reads the SSM parameter of the EKS-optimised image. That is Amazon Linux 2 unless
//! `eksLookupType` says otherwise, but 2023 with a NodeadmConfig or after Kubernetes 1.32.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Context, users::EksBootstrap};
use crate::{
    manifest::{
        Gap,
        fields::{Field, Object},
    },
    v1::{Choices, Filter, ImageSelector},
};

// The defaults of CAPA 2.13.
const DEFAULT_FORMAT: &str = "capa-ami-{{.BaseOS}}-?{{.K8sVersion}}-*";
const DEFAULT_OWNER: &str = "819546954734";
const DEFAULT_BASE_OS: &str = "ubuntu-24.04";

/// The last version of Kubernetes for which EKS has images of Amazon Linux 2.
const LAST_ON_AMAZON_LINUX_2: (u32, u32) = (1, 32);

const LOOK_UP_KEYS: [&str; 3] = ["imageLookupFormat", "imageLookupOrg", "imageLookupBaseOS"];
/// The variable in which clusterctl's templates take the Kubernetes version.
const VERSION_VARIABLE: &str = "KUBERNETES_VERSION";

/// The image's id. Without one, the look-up is put in `choices`.
pub fn convert<'a>(
    spec: &mut Object<'a>,
    instance_type: &str,
    context: &Context<'a>,
    choices: &mut Choices,
) -> String {
    let ami = spec.take("ami").fills(Gap::Image);
    let (id, eks_type) = ami.object(|ami| (ami.take("id").text(), ami.take("eksLookupType")));
    let by_name = LOOK_UP_KEYS.map(|key| spec.take(key).fills(Gap::Image));
    let given = by_name.iter().chain([&eks_type]).filter(|field| field.is_set());
    // An id whose variable has no value is an error, and must not start a look-up.
    let is_left_open = id.is_empty() && !ami.get("id").is_unreadable();

    if !id.is_empty() {
        given.for_each(|it| it.inform("ignored, as in Cluster API: the image's id comes first"));
    } else if is_left_open {
        let instance_type = context.options.instance_type.as_deref().unwrap_or(instance_type);
        choices.image = look_up(&ami, &by_name, &eks_type, instance_type, context);
    }
    id
}

fn look_up<'a>(
    ami: &Field<'a>,
    by_name: &[Field<'a>; 3],
    eks_type: &Field<'a>,
    instance_type: &str,
    context: &Context<'a>,
) -> Option<ImageSelector> {
    let or_the_clusters = |field: &Field<'a>, key| {
        let own = Some(field.text()).filter(|text| !text.is_empty());
        let clusters = || Some(context.cluster.spec()?.get(key).fills(Gap::Image).text());
        own.or_else(clusters).filter(|text| !text.is_empty())
    };
    let [format, owner, base_os] =
        std::array::from_fn(|index| or_the_clusters(&by_name[index], LOOK_UP_KEYS[index]));
    let version = kubernetes_version(ami, context)?;
    let has_all_keys = format.is_some() && owner.is_some() && base_os.is_some();
    if context.cluster.infrastructure.is_none() && !has_all_keys {
        ami.inform(
            "the image is Cluster API's default; if the cluster is on EKS or has imageLookup keys, add its AWSCluster or AWSManagedControlPlane to the file",
        );
    }

    if context.is_eks && format.is_none() && owner.is_none() && base_os.is_none() {
        let Some((major, minor)) = minor_version(&version) else {
            ami.block("the image depends on the Kubernetes version, which must be like v1.34.0");
            return None;
        };
        let has_amazon_linux_2 = (major, minor) <= LAST_ON_AMAZON_LINUX_2;
        let bootstrap = context.users.eks_bootstrap();
        let needs_2023 = !has_amazon_linux_2 || bootstrap == Some(EksBootstrap::Nodeadm);
        let flavour = eks_flavour(eks_type, instance_type, needs_2023);
        let is_2023 = flavour.starts_with("amazon-linux-2023");
        if needs_2023 && !is_2023 {
            eks_type.block("must be AmazonLinux2023 or AmazonLinux2023GPU, with a NodeadmConfig or after Kubernetes 1.32");
        } else if is_2023 && bootstrap == Some(EksBootstrap::Script) {
            ami.block("the image is Amazon Linux 2023, which needs a NodeadmConfigTemplate in place of the EKSConfigTemplate");
        }
        let ssm_parameter = format!(
            "/aws/service/eks/optimized-ami/{major}.{minor}/{flavour}/recommended/image_id"
        );
        return Some(ImageSelector { ssm_parameter, ..ImageSelector::default() });
    }
    if eks_type.is_set() {
        eks_type
            .inform("ignored, as in Cluster API: it holds on EKS alone, with no imageLookup key");
    }

    let base_os = base_os.as_deref().unwrap_or(DEFAULT_BASE_OS);
    let name = image_name(format.as_deref().unwrap_or(DEFAULT_FORMAT), base_os, &version);
    if name.is_none() {
        by_name[0].block(
            "must be a short pattern with no other template than {{.BaseOS}} and {{.K8sVersion}}",
        );
    }
    Some(ImageSelector {
        name: name?,
        owners: vec![owner.unwrap_or_else(|| DEFAULT_OWNER.to_owned())],
        filters: vec![Filter { name: "virtualization-type".into(), values: vec!["hvm".into()] }],
        ..ImageSelector::default()
    })
}

/// The version without its `v`. If there is none, this adds a blocking note.
fn kubernetes_version(ami: &Field, context: &Context) -> Option<String> {
    let of_eks = || Some(context.cluster.spec()?.get("version").fills(Gap::Image));
    let stated = context.users.version().or_else(|| of_eks().filter(Field::is_set));
    let version = match stated {
        Some(field) => field.text(),
        None => ami.variable(VERSION_VARIABLE).unwrap_or_default(),
    };
    if version.is_empty() {
        let what =
            format!("image id, and no version in a MachineDeployment or in {VERSION_VARIABLE},");
        ami.require(&version, &what);
        return None;
    }
    if context.options.is_for_provider {
        ami.inform("the new template names the image for this Kubernetes version: change it when you upgrade");
    }
    Some(version.strip_prefix('v').unwrap_or(&version).to_owned())
}

/// `(1, 34)` of `1.34.2`.
fn minor_version(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split(['.', '-', '+']).map(|number| number.parse::<u32>().ok());
    Some((numbers.next()??, numbers.next()??))
}

/// The part of an EKS image's SSM parameter that names its system and hardware.
fn eks_flavour(eks_type: &Field, instance_type: &str, needs_2023: bool) -> &'static str {
    let (amazon_linux_2, amazon_linux_2023) = if is_arm(instance_type) {
        ("amazon-linux-2-arm64", "amazon-linux-2023/arm64/standard")
    } else {
        ("amazon-linux-2", "amazon-linux-2023/x86_64/standard")
    };
    let flavours = [
        ("AmazonLinux", amazon_linux_2),
        ("AmazonLinuxGPU", "amazon-linux-2-gpu"),
        ("AmazonLinux2023", amazon_linux_2023),
        ("AmazonLinux2023GPU", "amazon-linux-2023/x86_64/nvidia"),
    ];
    eks_type.choice(&flavours).unwrap_or_else(|| {
        if !needs_2023 {
            return amazon_linux_2;
        }
        eks_type.inform("taken as AmazonLinux2023, since a Node of Amazon Linux 2 could not join");
        amazon_linux_2023
    })
}

/// A conversion calls nothing, so it goes by EC2's naming: a `g` right after the generation, as in
/// `m7g`, marks a Graviton. Should that ever be wrong, ResolveSpec says that the image does not fit.
fn is_arm(instance_type: &str) -> bool {
    let family = instance_type.split('.').next().unwrap_or_default();
    let from_generation = family.trim_start_matches(|c: char| !c.is_ascii_digit());
    family == "a1"
        || from_generation.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('g')
}

/// Fills in a Go template's two fields. `None` if it has any other action, or grows too long.
fn image_name(format: &str, base_os: &str, version: &str) -> Option<String> {
    /// EC2 allows 255 characters in a filter's value.
    const MAX_BYTES: usize = 255;
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\{\{ *\.(BaseOS|K8sVersion) *\}\}").expect("the pattern is valid")
    });
    let value = |field: &Captures| if &field[1] == "BaseOS" { base_os } else { version };
    let name = (format.len() <= MAX_BYTES).then(|| FIELD.replace_all(format, value))?;
    (!name.contains("{{") && name.len() <= MAX_BYTES).then(|| name.into_owned())
}
