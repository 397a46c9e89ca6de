//! Looks up each thing that a spec refers to, all at once.
//!
//! A look-up that fails does not stop the others. If it failed because of the thing itself, that is a
//! problem of the spec's. If it was denied or throttled, the thing is reported as unchecked.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{JoinAll, OptionFuture, join_all};

use super::report::{Report, is_about_the_spec, would_recur};
use crate::{
    Error,
    ec2::{
        Inspector,
        resource::{ExistingInterface, Image, InstanceType, SecurityGroup, Snapshot, Subnet},
    },
    v1::{self, VmSpec},
};

/// How many subnets, groups, interfaces or snapshots are looked up. Each takes a request.
const MAX_LOOK_UPS: usize = 16;

/// What was found. Whatever the spec names and is missing here has an entry in the report.
pub(super) struct Facts<'a> {
    pub image: Option<Image>,
    pub instance_type: Option<InstanceType>,
    /// The zones that offer the instance type.
    pub zones: Option<BTreeSet<String>>,
    pub subnets: BTreeMap<&'a str, Subnet>,
    pub groups: BTreeMap<&'a str, SecurityGroup>,
    pub interfaces: BTreeMap<&'a str, ExistingInterface>,
    pub snapshots: BTreeMap<&'a str, Snapshot>,
}

/// One of a spec's network interfaces, in either of its two forms.
pub(super) struct Nic<'a> {
    /// Where it stands in the request: `spec` for the short form, or `spec.network_interfaces[1]`.
    pub path: String,
    pub subnet: &'a str,
    pub groups: &'a [String],
    /// The id of an existing interface.
    pub id: &'a str,
    /// It is new and carries IP traffic, so it takes one of its subnet's addresses.
    pub needs_address: bool,
}

pub(super) fn nics(spec: &VmSpec) -> Vec<Nic<'_>> {
    fn listed((index, nic): (usize, &v1::NetworkInterface)) -> Nic<'_> {
        Nic {
            path: format!("spec.network_interfaces[{index}]"),
            subnet: &nic.subnet,
            groups: &nic.security_groups,
            id: &nic.id,
            needs_address: nic.id.is_empty() && nic.interface_type != "efa-only",
        }
    }

    if !spec.network_interfaces.is_empty() {
        return spec.network_interfaces.iter().enumerate().map(listed).collect();
    }
    let (subnet, groups) = (&spec.subnet, &spec.security_groups);
    vec![Nic { path: "spec".to_owned(), subnet, groups, id: "", needs_address: true }]
}

impl<'a> Facts<'a> {
    pub async fn gather(ec2: Inspector<'_>, spec: &'a VmSpec, report: &mut Report) -> Self {
        let ids = ReferencedIds::of(spec);
        let given = |text: &'a String| Some(text.as_str()).filter(|text| !text.trim().is_empty());
        let singles = async {
            tokio::join!(
                ec2.may_describe_instances(),
                OptionFuture::from(given(&spec.image).map(|id| ec2.image(id))),
                OptionFuture::from(given(&spec.instance_type).map(|name| ec2.instance_type(name))),
                OptionFuture::from(given(&spec.instance_type).map(|name| ec2.zones(name))),
                OptionFuture::from(given(&spec.key_name).map(|name| ec2.key_pair(name))),
            )
        };
        let (singles, subnets, groups, interfaces, snapshots) = tokio::join!(
            singles,
            ids.subnets.look_up(|id| ec2.subnet(id)),
            ids.groups.look_up(|id| ec2.security_group(id)),
            ids.interfaces.look_up(|id| ec2.network_interface(id)),
            ids.snapshots.look_up(|id| ec2.snapshot(id)),
        );
        let (may_describe, image, instance_type, zones, key_pair) = singles;
        report_what_a_create_needs(may_describe, image.as_ref(), report);

        key_pair.and_then(|it| report.found("spec.key_name", "the key pair", it));
        // No zone offers a type that does not exist, and one problem says that well enough.
        let no_such_type = matches!(&instance_type, Some(Err(error)) if is_about_the_spec(error));
        let zones = if no_such_type { None } else { zones };
        Self {
            image: image.and_then(|it| {
                report.found("spec.image", "the image, its architecture and its volumes", it)
            }),
            instance_type: instance_type.and_then(|it| {
                report.found("spec.instance_type", "the instance type's architecture", it)
            }),
            zones: zones.and_then(|it| {
                report.found("spec.instance_type", "which zones offer the instance type", it)
            }),
            subnets: ids.subnets.keep_found(subnets, report),
            groups: ids.groups.keep_found(groups, report),
            interfaces: ids.interfaces.keep_found(interfaces, report),
            snapshots: ids.snapshots.keep_found(snapshots, report),
        }
    }
}

/// A create looks up instances and the image too. So where those two look-ups are refused, the
/// create would fail, which is a problem and not just a check that could not be made.
fn report_what_a_create_needs(
    may_describe: Result<(), Error>,
    image: Option<&Result<Image, Error>>,
    report: &mut Report,
) {
    match may_describe {
        Err(error) if would_recur(&error) => report.problem(error),
        Err(error) => report.unchecked("scope.credentials", "the right to look for VMs", error),
        Ok(()) => {}
    }
    if let Some(Err(error)) = image
        && would_recur(error)
        && !is_about_the_spec(error)
    {
        report.problem(error.clone());
    }
}

/// The ids of the resources of which a spec can name several.
struct ReferencedIds<'a> {
    subnets: Ids<'a>,
    groups: Ids<'a>,
    interfaces: Ids<'a>,
    snapshots: Ids<'a>,
}

impl<'a> ReferencedIds<'a> {
    fn of(spec: &'a VmSpec) -> Self {
        let mut ids = Self {
            subnets: Ids::new("subnet"),
            groups: Ids::new("security group"),
            interfaces: Ids::new("network interface"),
            snapshots: Ids::new("snapshot"),
        };
        for nic in nics(spec) {
            ids.subnets.add(nic.subnet, || format!("{}.subnet", nic.path));
            ids.interfaces.add(nic.id, || format!("{}.id", nic.path));
            for group in nic.groups {
                ids.groups.add(group, || format!("{}.security_groups", nic.path));
            }
        }
        for (index, device) in spec.block_devices.iter().enumerate() {
            ids.snapshots.add(&device.snapshot, || format!("spec.block_devices[{index}].snapshot"));
        }
        ids
    }
}

/// The distinct ids of one kind of thing.
struct Ids<'a> {
    kind: &'static str,
    /// Each with the first field that names it, where its failure is reported.
    to_look_up: Vec<(&'a str, String)>,
    /// The field of the first id beyond `MAX_LOOK_UPS`.
    first_left_out: Option<String>,
}

impl<'a> Ids<'a> {
    fn new(kind: &'static str) -> Self {
        Self { kind, to_look_up: Vec::new(), first_left_out: None }
    }

    fn add(&mut self, id: &'a str, field: impl FnOnce() -> String) {
        if id.is_empty() || self.to_look_up.iter().any(|&(known, _)| known == id) {
            return;
        }
        if self.to_look_up.len() < MAX_LOOK_UPS {
            self.to_look_up.push((id, field()));
        } else {
            self.first_left_out.get_or_insert_with(field);
        }
    }

    fn look_up<F: Future>(&self, ask: impl Fn(&'a str) -> F) -> JoinAll<F> {
        join_all(self.to_look_up.iter().map(|&(id, _)| ask(id)))
    }

    /// Pairs the ids with the `answers` of [`look_up`](Self::look_up), and reports those that failed.
    fn keep_found<T>(
        self,
        answers: Vec<Result<T, Error>>,
        report: &mut Report,
    ) -> BTreeMap<&'a str, T> {
        let kind = self.kind;
        if let Some(field) = self.first_left_out {
            let why = format!("there are over {MAX_LOOK_UPS}");
            report.skipped(&field, &format!("every {kind}"), &why);
        }
        let found = |((id, field), answer): ((&'a str, String), _)| {
            Some((id, report.found(&field, &format!("the {kind} {id}"), answer)?))
        };
        self.to_look_up.into_iter().zip(answers).filter_map(found).collect()
    }
}
