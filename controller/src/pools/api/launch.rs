//! Whether a spec asks for the VM that another one launched.

use prost_reflect::prost::Message;
use serde_json::json;
use vmdriver::{Error, v1};

use super::machine::MachineSpec;
use crate::{
    runtime::{api_server::Key, digest::digest},
    vm::{
        details::VmDetails,
        lifecycle::Tags,
        spec::{Choices, canonical},
    },
};

const ON_DEMAND: &str = "on-demand";

/// How a stored digest was made.
#[derive(Clone, Copy)]
enum Format {
    Current,
    /// The VM was launched before the driver had defaults of its own, and so with EC2's. Its spec
    /// still counts as up to date, whether it now says `defaults: ec2` or nothing.
    BeforeDefaults,
}

/// A spec as the driver reads it, with its pinned images. No choices are the same as empty ones.
pub struct Wanted<'a> {
    spec: &'a MachineSpec,
    /// Without its tags, which change in place.
    vm: v1::VmSpec,
    tags: Tags,
    choices: v1::Choices,
}

impl MachineSpec {
    pub fn wanted(&self) -> Result<Wanted<'_>, Error> {
        let mut choices = self.choices()?.unwrap_or_default();
        // The order of image ids means nothing.
        if let Some(image) = &mut choices.image {
            image.ids.sort();
            image.ids.dedup();
        }
        let mut vm = self.vm.to_proto()?;
        let tags = std::mem::take(&mut vm.tags);
        Ok(Wanted { spec: self, vm, tags, choices })
    }

    pub fn choices(&self) -> Result<Option<v1::Choices>, Error> {
        self.choices.as_ref().map(Choices::to_proto).transpose()
    }

    /// A hash of the fields whose change needs a new VM. Equivalent specs have the same hash. It is
    /// stored, so a change to its form would make every pool replace its machines.
    ///
    /// Region and credentials are left out. Two spellings can mean one account, and only the driver
    /// can tell whether they do.
    pub fn launch_digest(&self, vm: Option<&v1::Vm>) -> String {
        let choice = self.wanted().ok().zip(vm).map(|(wanted, vm)| wanted.choice_of(vm));
        self.digest(&choice.unwrap_or_default(), Format::Current)
    }

    /// The group of the pool's machines that have this spec. After an edit, they avoid no zone.
    pub fn group_in(&self, pool: &Key) -> String {
        format!("{}/{}/{}", pool.namespace, pool.name, self.literal_digest())
    }

    /// The launch digest of a VM that this spec launched before the driver had defaults of its own.
    pub fn digest_before_defaults(&self) -> String {
        self.digest(&v1::Choice::default(), Format::BeforeDefaults)
    }

    fn digest(&self, choice: &v1::Choice, format: Format) -> String {
        match self.wanted() {
            Ok(wanted) => wanted.digest(choice, format),
            Err(_) => digest(&[json!(self.vm).to_string().as_bytes(), self.user_data().as_bytes()]),
        }
    }

    /// A hash of the same fields, with region and credentials, exactly as they are written. A Machine
    /// of the first stored format has no other digest than this, in `status.launchedFrom`.
    pub(super) fn literal_digest(&self) -> String {
        let mut parts = vec![
            json!(self.region),
            json!(self.credentials_secret_ref),
            json!(self.user_data_secret_ref),
            json!(self.vm),
        ];
        parts.extend(self.choices.as_ref().map(|choices| json!([choices, self.pinned_images])));
        let mut launch = json!(parts);
        launch.sort_all_objects();
        digest(&[launch.to_string().as_bytes()])
    }

    fn user_data(&self) -> String {
        let secret = self.user_data_secret_ref.as_ref();
        json!(secret.map(|secret| [&secret.name, &secret.key])).to_string()
    }
}

impl Wanted<'_> {
    pub(super) fn has_literal_digest(&self, literal: &str) -> bool {
        self.spec.literal_digest() == literal
    }

    /// Whether `other` has the very same values in all the fields that a VM is launched from.
    pub(super) fn is_written_as(&self, other: &MachineSpec) -> bool {
        self.spec.vm == other.vm
            && self.spec.choices == other.choices
            && self.spec.pinned_images == other.pinned_images
            && self.spec.user_data_secret_ref == other.user_data_secret_ref
    }

    /// Whether the VM that was launched from `launched_from` is one of those that the spec allows.
    /// A zone that `vm` does not show yet counts as allowed.
    pub fn allows(&self, launched_from: &str, vm: &VmDetails) -> bool {
        let zones = self.listed_zones();
        if !zones.is_empty() && vm.zone.as_ref().is_some_and(|zone| !zones.contains(zone)) {
            return false;
        }
        self.recognise(launched_from, vm).is_some()
            || self.without_tags(launched_from, vm).is_some()
    }

    /// The first two stored formats hashed the tags too. If `launched_from` is such a digest of this spec,
    /// this gives the one to store in its place.
    pub(super) fn without_tags(&self, launched_from: &str, vm: &VmDetails) -> Option<String> {
        if self.tags.is_empty() {
            return None;
        }
        let with_tags = Wanted {
            spec: self.spec,
            vm: v1::VmSpec { tags: self.tags.clone(), ..self.vm.clone() },
            tags: Tags::new(),
            choices: self.choices.clone(),
        };
        let (choice, format) = with_tags.recognise(launched_from, vm)?;
        Some(self.digest(&choice, format))
    }

    /// The choice and the format with which the spec has the digest `launched_from`, if there are any.
    fn recognise(&self, launched_from: &str, vm: &VmDetails) -> Option<(v1::Choice, Format)> {
        let v1::Choices { instance_types, markets, .. } = &self.choices;
        let images = self.listed_images();
        let may_be_in = |listed: &[String], shown: &Option<String>| {
            listed.is_empty() || shown.as_ref().is_none_or(|shown| listed.contains(shown))
        };
        // If a create fails after its launch, the digest leaves the choice open.
        if launched_from == self.digest(&v1::Choice::default(), Format::Current) {
            let fits = may_be_in(&images, &vm.image)
                && may_be_in(instance_types, &vm.instance_type)
                && may_be_in(markets, &vm.market);
            return fits.then(|| (v1::Choice::default(), Format::Current));
        }
        let images = fitting(&images, vm.image.as_ref());
        let types = fitting(instance_types, vm.instance_type.as_ref());
        let markets = fitting(markets, vm.market.as_ref());
        let subnets = fitting(self.listed_subnets(), None);
        let try_choice = |image: &str, instance_type: &str, market: &str, subnet: &str| {
            let choice = v1::Choice {
                image: image.to_owned(),
                instance_type: instance_type.to_owned(),
                market: market.to_owned(),
                subnet: subnet.to_owned(),
                ..v1::Choice::default()
            };
            let formats = [Format::Current, Format::BeforeDefaults];
            let format = formats
                .into_iter()
                .find(|&format| self.digest(&choice, format) == launched_from)?;
            Some((choice, format))
        };
        images.iter().find_map(|image| {
            types.iter().find_map(|kind| {
                markets.iter().find_map(|market| {
                    subnets.iter().find_map(|subnet| try_choice(image, kind, market, subnet))
                })
            })
        })
    }

    /// The digest to assume for a VM whose create was not recorded. `None` unless the spec allows the
    /// VM's image, type and market.
    pub(super) fn presume_digest(&self, vm: &v1::Vm) -> Option<String> {
        let allowed = |listed: &[String], written: &str, shown: &String| match listed {
            [] => written == shown,
            listed => listed.contains(shown),
        };
        let market = self.vm.market.as_ref().map(|market| market.r#type.as_str());
        let market = market.filter(|market| !market.is_empty()).unwrap_or(ON_DEMAND);
        let images = self.listed_images();
        // A look-up or a reference to an image may have given any id.
        let any_image = images.is_empty() && !self.vm.image.starts_with("ami-");
        let fits = (any_image || allowed(&images, &self.vm.image, &vm.image))
            && allowed(&self.choices.instance_types, &self.vm.instance_type, &vm.instance_type)
            && allowed(&self.choices.markets, market, &vm.market);
        // The VM's age is not known, so it may lack what the driver's defaults give.
        fits.then(|| self.digest(&self.choice_of(vm), Format::BeforeDefaults))
    }

    /// The image that the spec looks up, in one spelling.
    pub fn image_look_up(&self) -> Option<&v1::ImageSelector> {
        self.choices.image.as_ref()
    }

    fn choice_of(&self, vm: &v1::Vm) -> v1::Choice {
        // A VM shows only the subnet of its first interface. If the spec fixes that one, the VM does not
        // show which subnet was chosen for the others, and any listed one stands in.
        let interfaces = canonical(self.vm.clone()).network_interfaces;
        let first_is_open = interfaces.first().is_some_and(takes_chosen_subnet);
        let subnet = if first_is_open && !vm.subnet.is_empty() {
            vm.subnet.clone()
        } else {
            self.listed_subnets().first().cloned().unwrap_or_default()
        };
        v1::Choice {
            image: vm.image.clone(),
            instance_type: vm.instance_type.clone(),
            market: vm.market.clone(),
            subnet,
            ..v1::Choice::default()
        }
    }

    /// Hashes the spec as if `vm` had named the values that `choice` took from the lists. So a list can
    /// grow, or take the place of a single value, and no machine is replaced. A look-up is hashed as it
    /// is written, since its result can change without an edit.
    fn digest(&self, choice: &v1::Choice, format: Format) -> String {
        let mut vm = self.vm.clone();
        let mut look_ups = self.choices.clone();
        (look_ups.instance_types, look_ups.markets) = (Vec::new(), Vec::new());
        if !self.listed_zones().is_empty() {
            look_ups.zones.clear();
        }
        if !self.listed_images().is_empty() {
            (vm.image, look_ups.image) = (choice.image.clone(), None);
        }
        if !self.choices.instance_types.is_empty() {
            vm.instance_type = choice.instance_type.clone();
        }
        if !self.choices.markets.is_empty() {
            let market = vm.market.get_or_insert_default();
            market.r#type = choice.market.clone();
            if market.r#type != "spot" {
                market.max_price.clear();
            }
        }
        let mut vm = format.spell(vm);
        if !self.listed_subnets().is_empty() {
            look_ups.subnets = None;
            let interfaces = vm.network_interfaces.iter_mut();
            for interface in interfaces.filter(|it| takes_chosen_subnet(it)) {
                interface.subnet = choice.subnet.clone();
            }
        }
        let (vm, user_data) = (vm.encode_to_vec(), self.spec.user_data());
        match look_ups.encode_to_vec() {
            look_ups if look_ups.is_empty() => digest(&[&vm, user_data.as_bytes()]),
            look_ups => digest(&[&vm, user_data.as_bytes(), &look_ups]),
        }
    }

    /// The pinned images, or else the look-up's ids if it is nothing but a list of them. Pinned images
    /// replace the result of a look-up, so a spec with no look-up has none.
    fn listed_images(&self) -> Vec<String> {
        let Some(look_up) = &self.choices.image else { return Vec::new() };
        if !self.spec.pinned_images.is_empty() {
            return self.spec.pinned_images.values().cloned().collect();
        }
        let only_ids = v1::ImageSelector { ids: look_up.ids.clone(), ..Default::default() };
        if *look_up == only_ids { only_ids.ids } else { Vec::new() }
    }

    /// The zones, unless one is given by an id such as `use1-az1`. A VM shows only its zone's name, so
    /// that takes a look-up.
    fn listed_zones(&self) -> &[String] {
        let is_id = |zone: &String| {
            zone.ends_with(|last: char| last.is_ascii_digit()) && zone.contains("-az")
        };
        if self.choices.zones.iter().any(is_id) { &[] } else { &self.choices.zones }
    }

    /// The subnets' ids, if the selector is nothing but a list of them.
    fn listed_subnets(&self) -> &[String] {
        let selector = self.choices.subnets.as_ref();
        selector.filter(|it| it.tags.is_empty() && it.filters.is_empty()).map_or(&[], |it| &it.ids)
    }
}

impl Format {
    /// The canonical spec. Its `defaults` differs between the formats, so that their digests do.
    fn spell(self, vm: v1::VmSpec) -> v1::VmSpec {
        const EC2: &str = v1::VmSpec::EC2_DEFAULTS;
        match (self, vm.defaults.as_str()) {
            (Self::Current, "") => v1::VmSpec { defaults: "vmdriver".to_owned(), ..canonical(vm) },
            (Self::BeforeDefaults, "" | EC2) => {
                let vm = canonical(v1::VmSpec { defaults: EC2.to_owned(), ..vm });
                v1::VmSpec { defaults: String::new(), ..vm }
            }
            _ => canonical(vm),
        }
    }
}

fn takes_chosen_subnet(interface: &v1::NetworkInterface) -> bool {
    interface.subnet.is_empty() && interface.id.is_empty()
}

/// The `listed` values to try for a VM that shows `shown`. An empty list gives one empty value,
/// since the spec then has a single way to launch.
fn fitting<'a>(listed: &'a [String], shown: Option<&String>) -> Vec<&'a str> {
    match listed.iter().find(|&it| Some(it) == shown) {
        Some(shown) => vec![shown],
        None if listed.is_empty() => vec![""],
        None => listed.iter().map(String::as_str).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn edited(changes: Value) -> MachineSpec {
        let mut spec = json!({ "vm": { "image": "ami-1", "subnet": "subnet-1" } });
        json_patch::merge(&mut spec, &changes);
        serde_json::from_value(spec).unwrap()
    }

    fn with_vm(vm: &Value) -> String {
        edited(json!({ "vm": vm })).launch_digest(None)
    }

    #[test]
    fn both_digests_outlive_releases_and_ignore_time_limits() {
        let limits = json!({ "drainTimeoutSeconds": 9, "nodeUnhealthyTimeoutSeconds": 9, "volumeDetachTimeoutSeconds": 9 });
        for spec in [edited(json!({})), edited(limits)] {
            assert_eq!(spec.literal_digest(), "30fb0fb86060f91e");
            assert_eq!(spec.digest_before_defaults(), "46bf8bea3a6231be");
            assert_eq!(spec.launch_digest(None), "47b11e44b27fba4b");
        }
    }

    #[test]
    fn two_spellings_of_one_vm_have_one_digest() {
        let nic = json!({ "subnet": "subnet-1", "deviceIndex": 0, "interfaceType": "interface", "deleteOnTermination": true });
        for vm in [
            json!({ "sourceDestCheck": true, "monitoring": false }),
            json!({ "keyName": "", "tags": {}, "securityGroups": [], "metadataOptions": {} }),
            json!({ "market": { "type": "on-demand" }, "placement": { "tenancy": "default" } }),
            json!({ "blockDevices": [{ "deleteOnTermination": true }] }),
            json!({ "subnet": null, "networkInterfaces": [nic] }),
            json!({ "blockDevices": [{ "encrypted": true }] }),
            json!({ "tags": { "team": "a" } }),
            json!({ "metadataOptions": { "tokensRequired": true, "hopLimit": 1 } }),
        ] {
            assert_eq!(with_vm(&vm), with_vm(&json!({})), "{vm}");
        }
        let (a, b) = (
            json!({ "deviceName": "a", "sizeGib": 1 }),
            json!({ "deviceName": "b", "sizeGib": 2 }),
        );
        for (field, one, other) in [
            ("securityGroups", json!(["sg-1", "sg-2"]), json!(["sg-2", "sg-1"])),
            ("blockDevices", json!([a, b]), json!([b, a])),
            ("instanceProfile", json!("nodes"), json!("arn:aws:iam::1:instance-profile/k8s/nodes")),
        ] {
            assert_eq!(
                with_vm(&json!({ field: one })),
                with_vm(&json!({ field: other })),
                "{field}"
            );
        }
    }

    #[test]
    fn turning_a_default_off_replaces_only_the_vms_that_got_it() {
        let allows = |vm: &Value, launched_from: &str| {
            let spec = edited(json!({ "vm": vm }));
            spec.wanted().unwrap().allows(launched_from, &VmDetails::default())
        };
        let (earlier, today) = ("46bf8bea3a6231be", with_vm(&json!({})));
        for off in
            [json!({ "blockDevices": [{ "encrypted": false }] }), json!({ "defaults": "ec2" })]
        {
            assert!(allows(&off, earlier) && !allows(&off, &today), "{off}");
            assert!(!allows(&json!({}), &with_vm(&off)), "{off}");
        }
        // An earlier VM stays until the spec asks for encryption in so many words.
        let on = json!({ "blockDevices": [{ "encrypted": true }] });
        assert!(allows(&json!({}), earlier) && !allows(&on, earlier) && allows(&on, &today));
    }

    #[test]
    fn a_list_of_image_ids_allows_the_vms_of_each_in_any_order() {
        let listing = |ids: &[&str]| {
            edited(json!({ "vm": { "image": null }, "choices": { "image": { "ids": ids } } }))
        };
        let allows = |ids: &[&str]| {
            listing(ids).wanted().unwrap().allows(&with_vm(&json!({})), &VmDetails::default())
        };
        assert!(allows(&["ami-2", "ami-1"]) && !allows(&["ami-2"]));
        let (one, other) = (listing(&["ami-1", "ami-2"]), listing(&["ami-2", "ami-1", "ami-2"]));
        assert_eq!(one.wanted().unwrap().image_look_up(), other.wanted().unwrap().image_look_up());
    }

    #[test]
    fn a_vm_whose_first_interface_has_a_fixed_subnet_is_up_to_date() {
        let spec = edited(json!({
            "vm": { "subnet": null, "networkInterfaces": [{ "subnet": "subnet-1" }, {}] },
            "choices": { "subnets": { "ids": ["subnet-2", "subnet-3"] } },
        }));
        let vm = v1::Vm { subnet: "subnet-1".to_owned(), ..v1::Vm::default() };
        let launched_from = spec.launch_digest(Some(&vm));
        assert!(spec.wanted().unwrap().allows(&launched_from, &VmDetails::default()));
    }

    #[test]
    fn an_edit_that_changes_the_vm_changes_the_digest() {
        for vm in [
            json!({ "image": "ami-2" }),
            json!({ "subnet": "subnet-2" }),
            json!({ "sourceDestCheck": false }),
            json!({ "market": { "type": "spot" } }),
            json!({ "metadataOptions": { "tokensRequired": false } }),
            json!({ "blockDevices": [{ "deleteOnTermination": false }] }),
        ] {
            assert_ne!(with_vm(&vm), with_vm(&json!({})), "{vm}");
        }
        let user_data = edited(json!({ "userDataSecretRef": { "name": "a" } }));
        assert_ne!(user_data.launch_digest(None), with_vm(&json!({})));
    }
}
