//! The calls that the driver makes to EC2, a file for each kind. All are methods of [`Ec2`].

mod batch;
mod cache;
mod change;
mod console;
pub(super) mod describe;
mod image;
pub(super) mod inspect;
pub(super) mod interface;
pub(super) mod launch;
pub(super) mod notices;
mod pages;
pub(super) mod probe;
pub(super) mod query;
pub(super) mod search;
pub(super) mod tags;
mod terminate;

use tokio::sync::Semaphore;

use super::session::Session;
use describe::{ById, ByName};
use image::Images;
use search::Searches;
use terminate::{Refused, Terminate};

const LISTINGS_AT_ONCE: usize = 16;

/// EC2 as one identity sees it in one region: a session, and the caches and batches of its calls.
/// No two identities share those, since a policy may let one see what another may not.
pub(crate) struct Ec2 {
    pub session: Session,
    /// Permits for ListVms. Each identity has its own, so that a slow one holds up no other.
    pub listings: Semaphore,
    images: Images,
    searches: Searches,
    by_id: batch::Queue<ById>,
    by_name: batch::Queue<ByName>,
    terminations: batch::Queue<Terminate>,
    refused: Refused,
}

impl Ec2 {
    pub(super) fn new(session: Session) -> Self {
        Self {
            session,
            listings: Semaphore::new(LISTINGS_AT_ONCE),
            images: Images::default(),
            searches: Searches::default(),
            by_id: batch::Queue::default(),
            by_name: batch::Queue::default(),
            terminations: batch::Queue::default(),
            refused: Refused::default(),
        }
    }
}
