//! Which refusals another candidate may escape, and which candidates one machine has tried.
//!
//! A round is one pass through a machine's candidates. At EC2's rate limit a long one takes several
//! calls, so a round that a call leaves unfinished is kept for the next.

use std::{collections::HashMap, num::NonZeroUsize, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use crate::{
    Error, Reason,
    driver::once::launch::Create,
    ec2::digest,
    v1::{Choice, Choices},
};

const MAX_ROUNDS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// Longer than a controller waits between two retries of a TRANSIENT failure.
const KEEP_ROUND_FOR: Duration = Duration::from_secs(300);

/// The part of a choice that a refusal is about. It rules out every candidate that shares that part.
#[derive(Clone, Copy, Hash)]
enum Part {
    Whole,
    Image,
    ImageAndType,
    Subnet,
    Market,
}

impl Part {
    const ALL: [Self; 5] =
        [Self::Whole, Self::Image, Self::ImageAndType, Self::Subnet, Self::Market];

    /// `None` if the error would be the same for every candidate, as for a wrong key or a missing profile.
    fn blamed_by(error: &Error) -> Option<Self> {
        match error.kind()? {
            Reason::ImageNotFound | Reason::ImageUnusable => Some(Self::Image),
            Reason::ImageIncompatible => Some(Self::ImageAndType),
            Reason::SubnetNotFound | Reason::SubnetUnusable | Reason::NetworkMismatch => {
                Some(Self::Subnet)
            }
            Reason::ServiceLinkedRoleMissing => Some(Self::Market),
            Reason::InstanceTypeUnsupported | Reason::UnsupportedConfiguration => Some(Self::Whole),
            _ if error.is_capacity_error() => Some(Self::Whole),
            _ => None,
        }
    }

    fn key_of(self, choice: &Choice) -> u64 {
        let Choice { image, instance_type, subnet, market, .. } = choice;
        let values: &[&String] = match self {
            Self::Whole => &[instance_type, subnet, market],
            Self::Image => &[image],
            Self::ImageAndType => &[image, instance_type],
            Self::Subnet => &[subnet],
            Self::Market => &[market],
        };
        digest((self, values))
    }
}

/// Whether another candidate may succeed where this one failed.
pub(super) fn depends_on_the_choice(error: &Error) -> bool {
    Part::blamed_by(error).is_some()
}

pub(super) struct Refusal {
    pub choice: Choice,
    pub error: Error,
}

/// The reason for each part that EC2 has refused, by the part's key. Whole errors would be too large.
type RefusedParts = HashMap<u64, Reason>;

/// By a digest of the request. Losing one only makes the next call try some candidates again.
pub(in crate::driver) struct UnfinishedRounds(Mutex<LruCache<u64, (RefusedParts, Instant)>>);

impl Default for UnfinishedRounds {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_ROUNDS)))
    }
}

impl UnfinishedRounds {
    /// The round that an earlier call with this request left unfinished, or else a new one.
    pub(super) fn resume(&self, call: &Create<'_>, choices: &Choices) -> Round<'_> {
        let key = digest((&call.scope.region, call.hash.to_string(), choices.encode_to_vec()));
        let earlier = self.0.lock().pop(&key).filter(|(_, at)| at.elapsed() < KEEP_ROUND_FOR);
        let (refused_parts, progressed) = earlier.unwrap_or((RefusedParts::new(), Instant::now()));
        Round { unfinished: self, key, refused_parts, progressed, refusals: Vec::new() }
    }
}

/// Dropping a round that has not finished keeps it for the next call.
pub(super) struct Round<'a> {
    unfinished: &'a UnfinishedRounds,
    key: u64,
    refused_parts: RefusedParts,
    /// When a candidate was last refused.
    progressed: Instant,
    /// In the order in which this call came to them.
    refusals: Vec<Refusal>,
}

impl Round<'_> {
    /// Whether an earlier refusal in this round applies to `choice`. If so, that is noted.
    pub fn rules_out(&mut self, choice: &Choice) -> bool {
        let mut reasons =
            Part::ALL.iter().filter_map(|it| self.refused_parts.get(&it.key_of(choice)));
        let Some(&reason) = reasons.next() else { return false };
        let error = Error::new(reason, "EC2 has just refused this choice, or one like it");
        self.refusals.push(Refusal { choice: choice.clone(), error });
        true
    }

    /// Notes a candidate that is put off for an error that another launch got.
    pub fn note_remembered(&mut self, choice: &Choice, error: Error) {
        self.refusals.push(Refusal { choice: choice.clone(), error });
    }

    pub fn note_refusal(&mut self, choice: &Choice, error: Error) {
        if let (Some(part), Some(reason)) = (Part::blamed_by(&error), error.kind()) {
            self.refused_parts.insert(part.key_of(choice), reason);
            self.progressed = Instant::now();
        }
        match self.refusals.iter_mut().find(|refusal| refusal.choice == *choice) {
            Some(remembered) => remembered.error = error,
            None => self.refusals.push(Refusal { choice: choice.clone(), error }),
        }
    }

    pub fn finish(mut self) -> Vec<Refusal> {
        self.refused_parts.clear();
        std::mem::take(&mut self.refusals)
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        if !self.refused_parts.is_empty() {
            let refused_parts = std::mem::take(&mut self.refused_parts);
            self.unfinished.0.lock().put(self.key, (refused_parts, self.progressed));
        }
    }
}
