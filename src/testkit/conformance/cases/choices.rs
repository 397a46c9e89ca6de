//! ResolveSpec's look-ups, and the candidates that it lists.

use std::time::Duration;

use super::{
    fallback::{ZONES, exhaust_zone_a, in_zones, one_type},
    prelude::*,
};
use crate::testkit::mock::{Image, Parameter, Subnet};

cases! {
    "choices/candidates":
        "Candidates come by market and then by type, each with its zone, groups and shape."
        => candidates;
    "choices/newest-image":
        "A name picks its owner's newest available image, from any page." => newest_image;
    "choices/architectures": "Each type gets an image of its architecture." => architectures;
    "choices/offerings":
        "A type is a candidate only where it is offered, and what is left out says why." => offerings;
    "choices/subnet-pages": "Subnets come from every page." => subnet_pages;
    "choices/private-subnets":
        "A public subnet is a candidate only if none is private." => private_subnets;
    "choices/named-groups":
        "A group that is named by id is in the choice, whichever VPC owns it." => named_groups;
    "choices/tags-are-text": "A tag's value has no wildcards, and a filter's has." => tags_are_text;
    "choices/parameter": "An SSM parameter gives the image." => parameter;
    "choices/secret-parameter":
        "A parameter that holds no image's id is refused, and not quoted." => secret_parameter;
    "choices/no-match":
        "A selector that matches nothing is FAILED_DEPENDENCY, with grace, on its field." => no_match;
    "choices/bad-selector":
        "An image name with no owner, or an empty selector, is refused with no cloud call."
        => bad_selector;
    "choices/look-up-fails":
        "A look-up that fails is an error, not an empty result, and is not remembered."
        => look_up_fails;
    "choices/recent-refusal":
        "A candidate that has just had a capacity error says so, and comes last." => recent_refusal;
    "choices/convert": "Cluster API's filters become choices that resolve." => convert;
}

/// One type in three zones, unless `change` says otherwise.
fn request(lab: &Lab, change: impl FnOnce(&mut Choices)) -> ResolveSpecRequest {
    let mut choices = one_type();
    change(&mut choices);
    let (scope, spec) = (Some(lab.scope()), Some(VmSpec::default()));
    ResolveSpecRequest { scope, spec, choices: Some(choices), ..Default::default() }
}

async fn resolved(lab: &Lab, change: impl FnOnce(&mut Choices)) -> Verdict<Vec<Choice>> {
    let candidates = lab.resolve(request(lab, change)).await?.candidates;
    Ok(candidates.into_iter().filter_map(|it| it.choice).collect())
}

fn each<'a>(choices: &'a [Choice], part: impl Fn(&'a Choice) -> &'a str) -> Vec<&'a str> {
    choices.iter().map(part).collect()
}

fn tagged(key: &str, value: &str) -> Selector {
    Selector { tags: [(key.into(), value.into())].into(), ..Selector::default() }
}

fn by_parameter(name: &str) -> Option<ImageSelector> {
    Some(ImageSelector { ssm_parameter: name.into(), ..ImageSelector::default() })
}

async fn candidates(lab: &Lab) -> Verdict {
    let (markets, types) = (["spot", "on-demand"], [ready::INSTANCE_TYPE_GPU, "c6i.large"]);
    let request = request(lab, |choices| {
        choices.markets = markets.map(String::from).into();
        choices.instance_types = types.map(String::from).into();
    });
    let candidates = lab.resolve(request).await?.candidates;
    let choices = Vec::from_iter(candidates.iter().filter_map(|it| it.choice.clone()));
    let order = Vec::from_iter(choices.iter().map(|it| (&*it.market, &*it.instance_type)));
    let expected = markets.into_iter().flat_map(|market| types.map(|name| [(market, name); 3]));
    same("the markets and types", order, Vec::from_iter(expected.flatten()))?;

    let mut zones = each(&choices[..3], |it| &it.zone);
    zones.sort_unstable();
    same("the first type's zones", zones, ZONES)?;
    same("the image's name", &*candidates[0].image_name, "node-x86_64-20260201")?;
    // A group with the same tag is in another VPC.
    same("the groups", choices[0].security_groups.clone(), [ready::SECURITY_GROUP])?;
    let shape = present("a shape", candidates[0].shape.as_ref())?;
    let shape = (shape.vcpus, shape.memory_mib, &*shape.architecture, shape.gpus);
    same("vCPUs, memory, architecture and GPUs", shape, (4, 16_384, "x86_64", 1))?;
    lab.count_vms(0, 0).await.map(drop)
}

async fn newest_image(lab: &Lab) -> Verdict {
    lab.configure(|it| (it.max_page, it.ragged_pages) = (2, true)).await?;
    let mut images: Vec<_> = (1..=7)
        .map(|day| Image {
            name: format!("{}-{day}", lab.cluster),
            created: ready::NEW_YEAR_2026 + day * Duration::from_hours(24),
            ..Image::new(&fresh_id("ami"))
        })
        .collect();
    (images[5].state, images[6].owner) = ("pending".into(), "999999999999".into());
    let expected = images[4].id.clone();
    for image in images {
        lab.add(Resource::Image(image)).await?;
    }
    let name = format!("{}-*", lab.cluster);
    let choices = resolved(lab, |it| it.image.get_or_insert_default().name = name).await?;
    same("the images", each(&choices, |it| &it.image), [&*expected; 3])
}

async fn architectures(lab: &Lab) -> Verdict {
    let choices = resolved(lab, |choices| {
        choices.instance_types.push(ready::INSTANCE_TYPE_ARM.into());
        choices.zones = vec![ZONES[2].into()];
    });
    let choices = choices.await?;
    same("the images", each(&choices, |it| &it.image), [ready::IMAGE, ready::IMAGE_ARM])?;
    same("the subnets", each(&choices, |it| &it.subnet), [ready::SUBNET_C; 2])
}

async fn offerings(lab: &Lab) -> Verdict {
    let types = ["no1.such", ready::INSTANCE_TYPE_ZONE_B].map(String::from).into();
    let reply = lab.resolve(request(lab, |it| it.instance_types = types)).await?;
    let choices = Vec::from_iter(reply.candidates.into_iter().filter_map(|it| it.choice));
    same("the zones", each(&choices, |it| &it.zone), [ZONES[1]])?;
    let names_it = reply.left_out.iter().any(|it| it.field == "choices.instance_types[0]");
    check(names_it, "left_out to name choices.instance_types[0]", reply.left_out)
}

/// Adds a subnet whose tag, with the case's cluster as its key, has this value.
async fn add_subnet(lab: &Lab, value: &str, addresses: u32) -> Verdict<String> {
    let (id, tags) = (fresh_id("subnet"), [(lab.cluster.clone(), value.to_owned())].into());
    lab.add(Resource::Subnet(Subnet { addresses, tags, ..Subnet::new(&id) })).await.map(|()| id)
}

async fn subnet_pages(lab: &Lab) -> Verdict {
    lab.configure(|it| (it.max_page, it.ragged_pages) = (3, true)).await?;
    let mut expected = Vec::new();
    for _ in 0..8 {
        expected.push(add_subnet(lab, "yes", 100).await?);
    }
    expected.sort();
    let choices = resolved(lab, |it| it.subnets = Some(tagged(&lab.cluster, ""))).await?;
    let mut subnets = each(&choices, |it| &it.subnet);
    subnets.sort_unstable();
    same("the subnets", subnets, expected)
}

async fn private_subnets(lab: &Lab) -> Verdict {
    let (public, tags) = (fresh_id("subnet"), [(lab.cluster.clone(), "public".into())].into());
    let subnet = Subnet { assigns_public_ip: true, tags, ..Subnet::new(&public) };
    lab.add(Resource::Subnet(subnet)).await?;
    let private = add_subnet(lab, "private", 9).await?;
    for (value, expected) in [("", private), ("public", public)] {
        let choices = resolved(lab, |it| it.subnets = Some(tagged(&lab.cluster, value))).await?;
        same("the subnets", each(&choices, |it| &it.subnet), [expected])?;
    }
    Ok(())
}

async fn named_groups(lab: &Lab) -> Verdict {
    let mut ids = [ready::SECURITY_GROUP, ready::SECURITY_GROUP_OTHER_VPC];
    ids.sort_unstable();
    let selectors = ids.map(|id| Selector { ids: vec![id.into()], ..Selector::default() });
    let choices = resolved(lab, |it| it.security_groups = selectors.into()).await?;
    same("the groups", present("a candidate", choices.first())?.security_groups.clone(), ids)
}

async fn tags_are_text(lab: &Lab) -> Verdict {
    // The second subnet is nearly full, and so comes last.
    let (star, other) = (add_subnet(lab, "a*", 100).await?, add_subnet(lab, "ab", 1).await?);
    let by_tag = resolved(lab, |it| it.subnets = Some(tagged(&lab.cluster, "a*"))).await?;
    same("the subnets by tag", each(&by_tag, |it| &it.subnet), [&*star])?;
    let filters = vec![Filter { name: format!("tag:{}", lab.cluster), values: vec!["a*".into()] }];
    let selector = Selector { filters, ..Selector::default() };
    let by_filter = resolved(lab, |it| it.subnets = Some(selector)).await?;
    same("the subnets by filter", each(&by_filter, |it| &it.subnet), [star, other])
}

async fn parameter(lab: &Lab) -> Verdict {
    let name = format!("/{}/image", lab.cluster);
    let request = request(lab, |it| it.image = by_parameter(&name));
    lab.resolve(request).await.fails(IN_GRACE.on("choices.image"))?;
    lab.add(Resource::parameter(&name, ready::IMAGE_OLD)).await?;
    let choices = resolved(lab, |it| it.image = by_parameter(&name)).await?;
    same("the images", each(&choices, |it| &it.image), [ready::IMAGE_OLD; 3])
}

async fn secret_parameter(lab: &Lab) -> Verdict {
    for kind in ["String", "SecureString"] {
        let (name, value) = (format!("/{}/{kind}", lab.cluster), ready::PARAMETER_SECRET.into());
        let parameter = Parameter { value, kind: kind.into(), ..Parameter::new(&name) };
        lab.add(Resource::Parameter(parameter)).await?;
        let request = request(lab, |it| it.image = by_parameter(&name));
        let error = lab.resolve(request).await.fails(INVALID.on("choices.image"))?;
        let seen = format!("{error:?} {:?}", lab.cloud.calls().await?);
        check(!seen.contains(ready::PARAMETER_SECRET), "its value in no error or request", kind)?;
    }
    Ok(())
}

async fn no_match(lab: &Lab) -> Verdict {
    let nothing = || tagged(&lab.cluster, "");
    let requests = [
        ("choices.subnets", request(lab, |it| it.subnets = Some(nothing()))),
        ("choices.security_groups[1]", request(lab, |it| it.security_groups.push(nothing()))),
        (
            "choices.image",
            request(lab, |it| it.image.get_or_insert_default().name = fresh_id("no")),
        ),
    ];
    for (field, request) in requests {
        lab.resolve(request).await.fails(IN_GRACE.on(field))?;
    }
    Ok(())
}

async fn bad_selector(lab: &Lab) -> Verdict {
    let requests = [
        ("choices.image", request(lab, |it| it.image.get_or_insert_default().owners.clear())),
        ("choices.subnets", request(lab, |it| it.subnets = Some(Selector::default()))),
        (
            "choices.security_groups",
            request(lab, |it| it.security_groups.push(Selector::default())),
        ),
    ];
    for (field, request) in requests {
        lab.resolve(request).await.fails(INVALID.on(field))?;
    }
    same("the cloud calls", lab.calls("").await?, [])
}

async fn look_up_fails(lab: &Lab) -> Verdict {
    let denial = Fault::error("DescribeSubnets", 403, "UnauthorizedOperation", "Not authorized.");
    let outage = Fault::error("DescribeSubnets", 503, "Unavailable", "Try again.");
    for (fault, kind) in [(denial, DENIED), (outage, TRANSIENT)] {
        lab.inject(fault.forever()).await?;
        lab.resolve(request(lab, |_| {})).await.fails(kind)?;
        lab.cloud.clear_faults().await?;
    }
    same("the number of candidates", resolved(lab, |_| {}).await?.len(), 3)
}

async fn recent_refusal(lab: &Lab) -> Verdict {
    exhaust_zone_a(lab).await?;
    lab.create(in_zones(lab, NAME, &ZONES[..1])).await.fails(NO_CAPACITY)?;
    let candidates = lab.resolve(request(lab, |_| {})).await?.candidates;
    let refused = Vec::from_iter(candidates.iter().map(|it| it.recent_refusal.is_some()));
    same("which candidates were refused lately", refused, [false, false, true])?;
    same("the last one's zone", candidates[2].choice.as_ref().map(|it| &*it.zone), Some(ZONES[0]))
}

const TEMPLATE: &str = "\
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata: {name: workers}
spec:
  template:
    spec:
      instanceType: m5.large
      ami: {id: ami-0123456789abcdef0}
      subnet:
        filters:
          - {name: availabilityZone, values: [us-east-1b]}
          - {name: tag-key, values: [kubernetes.io/role/internal-elb]}
      additionalSecurityGroups:
        - filters: [{name: group-name, values: [demo-lb]}]
";

async fn convert(lab: &Lab) -> Verdict {
    let request = ConvertSpecsRequest { manifests: TEMPLATE.into(), variables: [].into() };
    let converted = present("a spec", lab.convert(request).await?.specs.pop())?;
    let ConvertedSpec { spec, choices, .. } = converted;
    let request =
        ResolveSpecRequest { scope: Some(lab.scope()), spec, choices, ..Default::default() };
    let candidate = present("a candidate", lab.resolve(request).await?.candidates.pop())?;
    let Choice { subnet, security_groups, .. } = candidate.choice.unwrap_or_default();
    same("the subnet", subnet, ready::SUBNET_B)?;
    same("the groups", security_groups, [ready::SECURITY_GROUP_B])
}
