//! What a driver remembers of one name's launches, for as long as EC2 may hide their VMs.

use std::time::{Duration, SystemTime};

use prost::Message;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::token::{SpecHash, Token};
use crate::{
    ec2::{Instance, LaunchAnswer},
    v1::{Choice, Choices},
};

/// The visibility window: how long after a create began its VM may still be hidden.
///
/// The first fifth is for sending the launch, and the rest for EC2 to show the VM.
#[derive(Clone, Copy, Debug)]
pub(in crate::driver) struct Window(pub Duration);

impl Window {
    pub fn time_to_send(self) -> Duration {
        self.0 / 5
    }

    pub fn time_to_show(self) -> Duration {
        self.0 - self.time_to_send()
    }
}

#[derive(Debug, Default)]
pub(in crate::driver) struct Memory {
    /// A name has at most one, since any other spec has to wait for it.
    unsettled: Option<Unsettled>,
    /// For each spec, the highest token that was found spent, and until when that is remembered.
    spent: Vec<(Token, Instant)>,
}

/// A launch that made a VM or may have. It is settled when that VM shows dead, or when a look-up
/// that began after `until` has found nothing.
#[derive(Clone, Debug)]
pub(in crate::driver) struct Unsettled {
    pub token: Token,
    pub until: Instant,
    /// False for a batch, whose other members a later call does not have. Also false if another
    /// release sent it with different parameters, so that EC2 refuses our resend.
    pub can_be_repeated: bool,
    /// `None` if the latest send that was not refused got no answer.
    pub instance_id: Option<String>,
    /// What the driver filled the spec in with, if the create had choices.
    pub chosen: Option<Box<Chosen>>,
    /// The create that sent it, if its caller said when that began.
    pub create: Option<CreateTimes>,
}

/// A choice, and what it was chosen from.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Chosen {
    #[prost(message, required, tag = "1")]
    pub choice: Choice,
    /// A SHA-256 of the create's `choices`.
    #[prost(bytes = "vec", tag = "2")]
    from: Vec<u8>,
}

impl Chosen {
    pub fn new(choice: &Choice, choices: &Choices) -> Self {
        Self { choice: choice.clone(), from: Sha256::digest(choices.encode_to_vec()).to_vec() }
    }

    pub fn is_from(&self, choices: &Choices) -> bool {
        *self == Self::new(&self.choice, choices)
    }
}

/// One create call, as its caller knows it. Both times are by the caller's clock.
#[derive(Clone, Copy, Debug)]
pub(in crate::driver) struct CreateTimes {
    pub start: SystemTime,
    /// The start of the caller's latest create before it whose outcome this driver does not know.
    pub earlier: Option<SystemTime>,
}

impl Unsettled {
    /// A launch that this driver cannot repeat, and can only wait for.
    pub fn unknown(token: Token, until: Instant) -> Self {
        Self { token, until, can_be_repeated: false, instance_id: None, chosen: None, create: None }
    }

    /// Whether its VM may be the one with this id. If its reply was lost, it may have any id.
    pub fn may_have_launched(&self, id: &str) -> bool {
        self.instance_id.as_ref().is_none_or(|known| known == id)
    }
}

impl Memory {
    /// The launch whose VM a look-up that began at `asked` may have missed.
    pub fn unsettled(&self, asked: Instant) -> Option<&Unsettled> {
        self.unsettled.as_ref().filter(|launch| launch.until > asked)
    }

    pub fn highest_spent(&self, hash: SpecHash, now: Instant) -> Option<Token> {
        let remembered =
            self.spent.iter().find(|(token, until)| token.hash == hash && *until > now);
        remembered.map(|(token, _)| *token)
    }

    /// Whether forgetting it all would change no decision.
    pub fn has_expired(&self, now: Instant) -> bool {
        self.unsettled(now).is_none() && self.spent.iter().all(|(_, until)| *until <= now)
    }

    /// The latest launch that has not been seen to end, even if its window has passed.
    pub fn latest(&self) -> Option<&Unsettled> {
        self.unsettled.as_ref()
    }

    /// Takes in a launch from the journal, which an earlier process or another driver has sent.
    /// Its writer had read what the file held before, so it follows any launch that is known here.
    pub fn adopt(&mut self, launch: Unsettled) {
        let until = self.unsettled.as_ref().map_or(launch.until, |own| own.until.max(launch.until));
        self.unsettled = Some(Unsettled { until, ..launch });
    }

    /// Records the answer that came `now` to a send. `sent` is the launch as it stands with no answer.
    pub fn record(
        &mut self,
        sent: &Unsettled,
        answer: &LaunchAnswer,
        now: Instant,
        window: Window,
    ) {
        let token = sent.token;
        // While the answer was on its way, another driver saw this launch end, and has sent the next.
        if self.unsettled(now).is_some_and(|later| later.token != token) {
            return;
        }
        // EC2 may have acted at any time up to its answer, so a slow send extends the window.
        let until = sent.until.max(now + window.time_to_show());
        let launched = |instance_id| Some(Unsettled { until, instance_id, ..sent.clone() });
        match answer {
            // One look-up can show a new VM and the next miss it, so even a known one is unsettled.
            LaunchAnswer::Live(instance) => {
                self.unsettled = launched(Some(instance.id().to_owned()))
            }
            // An id from an earlier answer does not hold for this send. If that VM has died unseen and
            // EC2 has forgotten the token, the same token has now launched another.
            LaunchAnswer::Unknown(_) => self.unsettled = launched(None),
            LaunchAnswer::Dead(_) => {
                self.unsettled.take_if(|launch| launch.token == token);
                self.spend(token, now, now + window.0);
            }
            // The other release may have sent it just now. If no VM shows in a whole window, there is
            // none, but the token stays useless to us: so it counts as spent for a window after that.
            LaunchAnswer::Mismatch => {
                let until = now + window.0;
                self.unsettled = Some(Unsettled::unknown(token, until));
                self.spend(token, now, until + window.0);
            }
            // This send launched nothing, and an earlier one stays as unsettled as it was.
            LaunchAnswer::Refused(_) => {}
        }
    }

    /// Settles the launch, if `instance` is its VM and is dead. Returns whether it did.
    pub fn saw(&mut self, instance: &Instance) -> bool {
        let is_its_vm = |launch: &Unsettled| match &launch.instance_id {
            Some(id) => id == instance.id(),
            None => Token::of(instance) == Some(launch.token),
        };
        self.unsettled.take_if(|launch| !instance.is_live() && is_its_vm(launch)).is_some()
    }

    fn spend(&mut self, token: Token, now: Instant, until: Instant) {
        self.spent.retain(|(other, until)| other.hash != token.hash && *until > now);
        self.spent.push((token, until));
    }
}
