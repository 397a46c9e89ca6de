//! What a launch needs to know of its image. That never changes, so it is asked for once.

use std::{num::NonZeroUsize, sync::Arc};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::{self, Batched};
use crate::{
    Error, Reason,
    ec2::{action::Action, instance::unreadable, resource::Image, session::Session},
};

const MAX_IMAGES: NonZeroUsize = NonZeroUsize::new(128).unwrap();

pub(in crate::ec2) struct Images {
    known: Mutex<LruCache<String, Arc<Image>>>,
    queue: batch::Queue<Images>,
}

impl Default for Images {
    fn default() -> Self {
        Self { known: Mutex::new(LruCache::sparse(MAX_IMAGES)), queue: batch::Queue::default() }
    }
}

impl Session {
    /// The image's devices and architecture. It may have been deregistered since it was first seen.
    pub async fn image(self: &Arc<Self>, id: &str, deadline: Instant) -> Result<Arc<Image>, Error> {
        let known = self.images.known.lock().get(id).cloned();
        match known {
            Some(image) => Ok(image),
            None => batch::ask::<Images>(self, id.to_owned(), deadline).await,
        }
    }
}

impl Batched for Images {
    type Key = String;
    type Answer = Arc<Image>;
    const ACTION: Action = Action::DescribeImages;
    /// One bad id would fail the others. Callers that ask for the same image still share a request.
    const MAX_KEYS: usize = 1;

    fn queue(session: &Session) -> &batch::Queue<Self> {
        &session.images.queue
    }

    async fn run(
        session: &Session,
        ids: &[String],
        deadline: Instant,
    ) -> Vec<Result<Self::Answer, Error>> {
        let mut answers = Vec::new();
        for id in ids {
            answers.push(describe(session, id, deadline).await);
        }
        answers
    }
}

async fn describe(session: &Session, id: &str, deadline: Instant) -> Result<Arc<Image>, Error> {
    if let Some(image) = session.images.known.lock().get(id) {
        return Ok(Arc::clone(image));
    }
    let request = |ec2: &aws_sdk_ec2::Client| {
        ec2.describe_images().image_ids(id).include_deprecated(true).send()
    };
    let output = session.call(Images::ACTION, deadline, request).await?;
    let images = output.images.ok_or_else(|| unreadable(Images::ACTION, "no image set"))?;
    // An image that was deregistered, disabled or is not allowed gives an empty answer.
    let image = Arc::new(images.into_iter().next().map(Image).ok_or_else(|| {
        let message = format!("the image {id} does not exist, or this account may not use it");
        Error::new(Reason::ImageNotFound, message).with_metadata("resource", id)
    })?);
    if image.state() == Some("available") {
        session.images.known.lock().put(id.to_owned(), Arc::clone(&image));
    }
    Ok(image)
}
