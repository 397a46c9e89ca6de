//! A launch request, read and checked against the account.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use super::{disks, market, network, options, placement};
use crate::testkit::mock::{
    Image, InstanceType, Settings, Volume,
    protocol::{Form, Params, Refusal, ensure},
    ready::ACCOUNT,
    services::ec2::{ids, tags},
    state::{Account, Launch, SpotRequest, Tags, zone},
};

const MAX_COUNT: usize = 1000;
const MAX_TOKEN: usize = 64;
const MAX_USER_DATA: usize = 16_384;

/// Where a launch takes place.
pub(super) struct Site<'a> {
    pub account: &'a Account,
    pub region: &'a str,
    pub settings: Settings,
}

/// What each VM of a launch is made from. Its parts have no ids yet.
pub(super) struct Plan {
    pub count: usize,
    pub launch: Arc<Launch>,
    pub tags: Tags,
    pub volumes: Vec<Volume>,
    pub interfaces: Vec<network::Planned>,
    pub spot_request: Option<SpotRequest>,
    pub protected: bool,
}

impl Plan {
    pub fn new(
        params: &Params,
        site: &Site,
        now: Timestamp,
        rng: &mut fastrand::Rng,
    ) -> Result<Self, Refusal> {
        let (form, account) = (&params.form(), site.account);
        let count = count(form)?;
        let token = form.get("ClientToken").unwrap_or("");
        ensure(token.len() <= MAX_TOKEN && token.is_ascii(), || {
            Refusal::invalid_value("ClientToken", token)
        })?;
        let user_data = user_data(form)?;
        let instance_type = instance_type(form, account)?;
        let image = image(form, site, instance_type)?;
        let mut interfaces = network::plan(form, account, instance_type)?;
        let subnet = &interfaces[0].subnet;
        let zone = zone::name(site.region, subnet.zone);
        let mut volumes = disks::plan(form, image, account)?;
        disks::encrypt(&mut volumes, instance_type, &site.settings)?;
        let mut options = options::resolve(form, instance_type, image, subnet, &site.settings)?;
        placement::resolve(form, &mut options, instance_type, subnet, account, site.region)?;
        if let Some(name) = options.get("KeyName") {
            ids::KEY_PAIR.found(name, account.resources.key_pairs.get(name))?;
        }
        let market = form.get("InstanceMarketOptions.MarketType");
        let mut spot_request = market::spot_request(form, market)?;
        market::check_reservation(market, &options, instance_type, subnet, account)?;

        let mut tags = tag_specifications(form)?;
        tags.values().try_for_each(|tags| tags::check_policies(tags, account))?;
        let mut take = |kind: &str| tags.remove(kind).unwrap_or_default();
        let instance_tags = take("instance");
        let volume_tags = if volumes.is_empty() { Tags::new() } else { take("volume") };
        tags::check_metadata_keys(&instance_tags, &options)?;
        volumes.iter_mut().for_each(|volume| volume.tags.clone_from(&volume_tags));
        if interfaces.iter().any(|it| !it.interface.existing) {
            let tags = take("network-interface");
            let made = interfaces.iter_mut().filter(|it| !it.interface.existing);
            made.for_each(|it| it.interface.tags.clone_from(&tags));
        }
        if let Some(request) = &mut spot_request {
            request.tags = take("spot-instances-request");
        }
        // What is left is for something that this launch does not make.
        if let Some(kind) = tags.keys().next() {
            let message =
                format!("'{kind}' is not a valid taggable resource type for this operation.");
            return Err(Refusal::invalid(message));
        }

        let launch = Arc::new(Launch {
            reservation_id: format!("r-0{:016x}", rng.u64(..)),
            region: site.region.to_owned(),
            zone,
            time: now,
            token: token.to_owned(),
            token_zone: placement::named_zone(form, account, site.region),
            image: image.id.clone(),
            architecture: image.architecture.clone(),
            root_device: image.root_device.clone(),
            instance_type: instance_type.name.clone(),
            profile_arn: profile_arn(form, account)?,
            market: market.map(str::to_owned),
            options,
            user_data,
            parameters: params.record(),
            settings: site.settings,
        });
        let protected = form.flag("DisableApiTermination")?;
        Ok(Self {
            count,
            launch,
            tags: instance_tags,
            volumes,
            interfaces,
            spot_request,
            protected,
        })
    }
}

fn count(form: &Form) -> Result<usize, Refusal> {
    let number = |name| form.parse::<usize>(name)?.ok_or_else(|| Refusal::missing(name));
    let (min, max) = (number("MinCount")?, number("MaxCount")?);
    let count = max.min(MAX_COUNT);
    ensure((1..=count).contains(&min), || Refusal::invalid_value("MinCount", &min.to_string()))?;
    Ok(count)
}

fn user_data(form: &Form) -> Result<Option<String>, Refusal> {
    let Some(encoded) = form.get("UserData") else { return Ok(None) };
    let raw = BASE64_STANDARD.decode(encoded).map_err(|_| {
        Refusal::client("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.")
    })?;
    ensure(raw.len() <= MAX_USER_DATA, || {
        Refusal::invalid(format!("User data is limited to {MAX_USER_DATA} bytes"))
    })?;
    Ok(Some(encoded.to_owned()))
}

fn instance_type<'a>(form: &Form, account: &'a Account) -> Result<&'a InstanceType, Refusal> {
    let name = form.require("InstanceType")?;
    let known = account.resources.instance_types.get(name);
    known.ok_or_else(|| Refusal::invalid_value("InstanceType", name))
}

fn image<'a>(form: &Form, site: &Site<'a>, runs_on: &InstanceType) -> Result<&'a Image, Refusal> {
    let id = form.require("ImageId")?;
    // An image outside the account's Allowed AMIs setting is refused like one that does not exist.
    let image = site.account.images_in(site.region).find(|it| it.id == id && it.allowed);
    let image = ids::IMAGE.found(id, image)?;
    ensure(image.state == "available", || {
        let state = &image.state;
        let message = format!(
            "The AMI ID '{id}' is currently {state} and may not be used for this operation"
        );
        Refusal::client("InvalidAMIID.Unavailable", message)
    })?;
    ensure(image.architecture == runs_on.architecture, || {
        Refusal::invalid(format!(
            "The architecture '{}' of the specified instance type does not match the architecture \
             '{}' of the specified AMI. Specify an instance type and an AMI that have matching \
             architectures, and try again.",
            runs_on.architecture, image.architecture
        ))
    })?;
    // The message is from RhinoSecurityLabs/cloudgoat#247.
    ensure(image.boot_mode.as_deref() != Some("uefi") || runs_on.nitro, || {
        Refusal::invalid(format!(
            "The {} instance type does not support an AMI with a boot mode of UEFI. Only instance \
             types built on the Nitro System support UEFI.",
            runs_on.name
        ))
    })?;
    // EC2 User Guide, "Enhanced networking with ENA".
    ensure(image.ena || !runs_on.nitro, || {
        Refusal::combination(format!(
            "Enhanced networking with the Elastic Network Adapter (ENA) is required for the '{}' \
             instance type. Ensure that you are using an AMI that is enabled for ENA.",
            runs_on.name
        ))
    })?;
    Ok(image)
}

fn profile_arn(form: &Form, account: &Account) -> Result<Option<String>, Refusal> {
    let prefix = format!("arn:aws:iam::{ACCOUNT}:instance-profile/");
    let given = (form.get("IamInstanceProfile.Name"), form.get("IamInstanceProfile.Arn"));
    let (value, member, label, name) = match given {
        (None, None) => return Ok(None),
        (Some(name), _) => (name, "name", "name", Some(name)),
        (_, Some(arn)) => {
            (arn, "arn", "ARN", arn.strip_prefix(&prefix).and_then(|path| path.rsplit('/').next()))
        }
    };
    let profile = name.and_then(|name| account.resources.profiles.get(name)).ok_or_else(|| {
        Refusal::invalid(format!(
            "Value ({value}) for parameter iamInstanceProfile.{member} is invalid. Invalid IAM \
             Instance Profile {label}"
        ))
    })?;
    let arn = format!("{prefix}{}", profile.name);
    ensure(profile.has_role, || {
        Refusal::invalid(format!("IAM Instance Profile \"{arn}\" has no associated IAM Roles"))
    })?;
    Ok(Some(arn))
}

fn tag_specifications<'a>(form: &Form<'a>) -> Result<BTreeMap<&'a str, Tags>, Refusal> {
    let mut by_kind = BTreeMap::<_, Tags>::new();
    for specification in form.structures("TagSpecification") {
        let tags = by_kind.entry(specification.require("ResourceType")?).or_default();
        tags::parse_into(tags, &specification)?;
        ensure(!tags.is_empty(), || {
            Refusal::invalid("Tag specification must have at least one tag")
        })?;
    }
    Ok(by_kind)
}
