//! What a launch needs to know of its image.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{Ec2, cache::Cache, inspect::Inspector};
use crate::{
    Error,
    ec2::{action::Action, resource::Image},
};

pub(super) struct Images(Cache<Arc<Image>>);

impl Default for Images {
    /// An available image never changes, so it is asked for once. One that is still being made may.
    fn default() -> Self {
        Self(Cache::with_lifetime(|found| match found {
            [image] if image.state() == Some("available") => Duration::MAX,
            _ => Duration::ZERO,
        }))
    }
}

impl Ec2 {
    /// The image's devices and architecture. It may have been deregistered since it was first seen.
    pub async fn image(self: &Arc<Self>, id: &str, deadline: Instant) -> Result<Arc<Image>, Error> {
        let (ec2, wanted) = (Arc::clone(self), id.to_owned());
        let look_up = move |deadline| async move {
            let image = Inspector { ec2: &ec2, deadline }.image(&wanted).await?;
            Ok(vec![Arc::new(image)])
        };
        let answer = timeout_at(deadline, self.images.0.ask(id.as_bytes(), look_up)).await;
        let found = answer.map_err(|_| self.session.unanswered(Action::DescribeImages))??;
        Ok(Arc::clone(&found[0]))
    }
}
