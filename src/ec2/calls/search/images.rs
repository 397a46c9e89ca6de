//! Finds images, by an SSM parameter or by their owners and name.

use std::{collections::BTreeMap, sync::Arc};

use aws_sdk_ec2::{Client, types as sdk};
use prost::Message;
use tokio::time::Instant;

use super::{PAGE_SIZE, Search};
use crate::{
    Error, Reason,
    ec2::{
        action::Action,
        calls::{Ec2, cache::Found, query::Query},
        instance::unreadable,
        resource::Image,
    },
    v1::ImageSelector,
};

/// EC2 has five. The bound only keeps a broken reply from filling the memory.
const MAX_ARCHITECTURES: usize = 16;

impl Search<'_> {
    /// The newest available image that `selector` picks, for each architecture.
    pub async fn images(self, selector: &ImageSelector) -> Found<Image> {
        let (ec2, wanted) = (Arc::clone(self.ec2), selector.clone());
        let look_up = move |deadline| async move { newest(&ec2, &wanted, deadline).await };
        let answer = self.ec2.searches.images.ask(&selector.encode_to_vec(), look_up);
        self.in_time(Action::DescribeImages, answer).await
    }
}

async fn newest(
    ec2: &Ec2,
    selector: &ImageSelector,
    deadline: Instant,
) -> Result<Vec<Image>, Error> {
    let pinned = match selector.ssm_parameter.as_str() {
        "" => selector.ids.clone(),
        name => vec![image_in_parameter(ec2, name, deadline).await?],
    };
    let mut query = Query::matching(&selector.filters);
    if !selector.name.is_empty() {
        query = query.and_pattern("name", &selector.name);
    }
    let query = query.and("state", ["available"]).and("image-id", &pinned);
    let owners = Some(selector.owners.clone()).filter(|owners| !owners.is_empty());
    let request = |client: &Client, token| {
        client
            .describe_images()
            .set_owners(owners.clone())
            .set_filters(query.filters())
            // Whoever names a deprecated image by its id still means that one.
            .include_deprecated(!pinned.is_empty())
            .max_results(PAGE_SIZE)
            .set_next_token(token)
            .send()
    };

    let mut newest = BTreeMap::<Option<String>, Image>::new();
    let keep = |raw: sdk::Image| {
        let image = Image(raw);
        let wanted = !image.id().is_empty()
            && image.state().is_none_or(|state| state == "available")
            && (pinned.is_empty() || pinned.iter().any(|id| id == image.id()));
        let architecture = image.architecture().map(str::to_owned);
        let is_newest = match newest.get(&architecture) {
            Some(other) => rank(&image) > rank(other),
            None => newest.len() < MAX_ARCHITECTURES,
        };
        if wanted && is_newest {
            newest.insert(architecture, image);
        }
        Ok(())
    };
    ec2.read_pages(deadline.into(), request, keep).await?;
    Ok(newest.into_values().collect())
}

/// EC2 shows a deprecated image to its owner in any case, so those come last here.
///
/// Dates are in RFC 3339 and UTC, so they sort as text. The id settles a tie, so that every driver
/// picks the same image.
fn rank(image: &Image) -> (bool, Option<&str>, &str) {
    (!image.is_deprecated(), image.0.creation_date(), image.id())
}

async fn image_in_parameter(ec2: &Ec2, name: &str, deadline: Instant) -> Result<String, Error> {
    const ACTION: Action = Action::GetParameter;
    const FIELD: &str = "choices.image.ssm_parameter";

    let ssm = ec2.session.ssm();
    let reply = ec2.session.call(ACTION, deadline, |_| ssm.get_parameter().name(name).send()).await;
    let reply = reply.map_err(|error| match error.cloud() {
        // SSM says nothing but the code.
        Some(said) if matches!(&*said.code, "ParameterNotFound" | "ParameterVersionNotFound") => {
            Error::new(Reason::ImageNotFound, format!("there is no SSM parameter {name:?}"))
                .with_field(FIELD)
                .with_remedy("Create the parameter in this region, or correct its name.")
                .with_cloud(said.clone())
        }
        _ => error,
    })?;
    let value = reply.parameter.and_then(|parameter| parameter.value);
    let value = value.ok_or_else(|| unreadable(ACTION, "no value"))?;

    // A parameter may hold a secret, so a value that is not an image id is neither quoted nor sent
    // to EC2.
    let is_id = |digits: &str| {
        matches!(digits.len(), 8 | 17) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    if value.trim().strip_prefix("ami-").is_some_and(is_id) {
        return Ok(value.trim().to_owned());
    }
    Err(Error::invalid(FIELD, format!("the value of {name:?} is not an image's id")).with_remedy(
        "Name a plain parameter whose whole value is the id; those of EKS end in /image_id.",
    ))
}
