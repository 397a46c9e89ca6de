//! The decisions that keep a launch single, as a state machine with no I/O and no clock.
//!
//! A create comes here once its look-up has shown no live VM of the name. That proves nothing, since
//! EC2 hides new VMs for a while. What prevents a second VM is the client token: EC2 launches at
//! most one VM for it, however often it is sent. So each decision is about which token may be sent.
//!
//! [`Attempt::begin`] picks the first token, from [`Memory`] and the look-up. Each of EC2's answers
//! then gives the next [`Step`], which `launch` carries out.

#[cfg(test)]
mod tests;

use std::time::SystemTime;

use tokio::time::Instant;

use super::memory::Memory;
use super::token::{SpecHash, Token};
use crate::{
    Error, Reason, classify,
    ec2::{Instance, LaunchAnswer},
};

/// Bounds one call. The spent tokens are remembered, so the next call goes on from there.
const MAX_SPENT_TOKENS: usize = 64;

/// What a look-up that found no live VM says about the name.
pub(super) struct Evidence<'a> {
    /// When the look-up began.
    pub asked: Instant,
    pub dead: &'a [Instance],
    /// Until when the VM of the caller's last create may be hidden, if it may have been missed.
    pub callers_launch: Option<Instant>,
}

/// What the create does next.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Send a token that this call has not sent yet.
    Send(Token),
    /// Send the same token again after a pause, or fail with the error if no resend is left.
    Resend(Token, Error),
    /// Look up this token's dead VM, and pass it to [`Attempt::after_finding`].
    FindDeadVm(Token),
    /// This is the call's VM. If it is dead, its cause of death is the call's error.
    Return(Box<Instance>),
    /// Launch nothing: the name may have a hidden VM. The caller is to retry.
    Wait,
    Fail(Error),
}

/// One create call's progress through the tokens of its spec.
pub(super) struct Attempt {
    token: Token,
    /// The first token of the spec that is not known to be spent.
    first_unspent: Token,
    /// When the call began, by EC2's clock.
    began: SystemTime,
    /// A send of `token` by this call got no answer, and so may have launched its VM.
    unanswered: bool,
    spent_tokens: usize,
}

impl Attempt {
    pub fn begin(
        hash: SpecHash,
        memory: &Memory,
        evidence: &Evidence<'_>,
        began: SystemTime,
    ) -> (Self, Step) {
        // Tokens are used in order, so all up to the highest spent one are spent too.
        let shown = evidence.dead.iter().filter_map(Token::of).filter(|it| it.hash == hash);
        let highest = shown.chain(memory.highest_spent(hash, evidence.asked)).max_by_key(|it| it.n);
        let first_unspent = highest.map_or(Token { hash, n: 0 }, Token::next);

        let token = match memory.unsettled(evidence.asked) {
            // The caller's last create had another spec, and so another token. EC2 would not stop us.
            _ if evidence.callers_launch.is_some() => None,
            None => Some(first_unspent),
            // Repeating our own launch is safe: EC2 answers with its VM, hidden or not.
            Some(launch) if launch.token.hash == hash && launch.can_be_repeated => {
                Some(launch.token)
            }
            // The unsettled launch has a token that we cannot send, and any other could add a VM.
            Some(_) => None,
        };
        let attempt = Self {
            token: token.unwrap_or(first_unspent),
            first_unspent,
            began,
            unanswered: false,
            spent_tokens: 0,
        };
        (attempt, token.map_or(Step::Wait, Step::Send))
    }

    /// Whether this call may have launched a VM that it has not seen. A later refusal does not change that.
    pub fn outcome_unknown(&self) -> bool {
        self.unanswered
    }

    /// The step after EC2's answer to a [`Step::Send`] or a [`Step::Resend`].
    pub fn after(&mut self, answer: LaunchAnswer) -> Step {
        match answer {
            // Whether this send launched it or an earlier one did, it is the token's only VM.
            LaunchAnswer::Live(instance) => Step::Return(Box::new(instance)),
            // The VM may be this call's own, dead at launch. Only its launch time can tell.
            LaunchAnswer::Dead(Some(dead)) if self.unanswered || dead.vm.failure.is_some() => {
                self.after_finding(Some(dead))
            }
            LaunchAnswer::Dead(None) if self.unanswered => Step::FindDeadVm(self.token),
            // The VM ended before this call sent its token, so the name is being used again.
            LaunchAnswer::Dead(_) => self.next_token(),
            // Another release sent this token with different parameters, so EC2 refuses our resend
            // and does not say whether that launch made a VM. Only time will show.
            LaunchAnswer::Mismatch => Step::Wait,
            LaunchAnswer::Refused(error) => self.resend_or_fail(error),
            LaunchAnswer::Unknown(error) => {
                self.unanswered = true;
                self.resend_or_fail(error)
            }
        }
    }

    /// The step after a [`Step::Send`] or a [`Step::Resend`] that went out in a batch, and so with the
    /// batch's token in place of this call's own.
    pub fn after_batch(&mut self, answer: LaunchAnswer) -> Step {
        match answer {
            // The batch's token was new, so its VM is this call's own even if it is dead.
            LaunchAnswer::Live(instance) | LaunchAnswer::Dead(Some(instance)) => {
                Step::Return(Box::new(instance))
            }
            LaunchAnswer::Refused(error) => self.resend_or_fail(error),
            // The batch has used up its own resends, and any other token could add a VM.
            LaunchAnswer::Unknown(error) => {
                self.unanswered = true;
                Step::Fail(error.with_outcome_unknown(true))
            }
            LaunchAnswer::Dead(None) | LaunchAnswer::Mismatch => {
                self.unanswered = true;
                Step::Wait
            }
        }
    }

    /// The step after a [`Step::FindDeadVm`].
    pub fn after_finding(&mut self, dead: Option<Instance>) -> Step {
        match dead {
            // What killed this VM would kill the next, so going on would launch one after another.
            Some(dead) if dead.launched_since(self.began) => Step::Return(Box::new(dead)),
            Some(_) => self.next_token(),
            // It may be this call's own, as above. Either way it is dead, so the outcome is known.
            None => {
                let message = "a VM of this name has ended, and EC2 does not show why";
                Step::Fail(Error::new(Reason::VmNotVisible, message))
            }
        }
    }

    /// The same token makes a resend safe, even after a send that got no answer.
    fn resend_or_fail(&self, error: Error) -> Step {
        let error = error.with_outcome_unknown(self.unanswered);
        if classify::worth_resending(&error) {
            Step::Resend(self.token, error)
        } else {
            Step::Fail(error)
        }
    }

    fn next_token(&mut self) -> Step {
        self.spent_tokens += 1;
        if self.spent_tokens == MAX_SPENT_TOKENS {
            let message = "this name has had too many VMs to pass over in one call";
            return Step::Fail(Error::new(Reason::LaunchUnsettled, message));
        }
        // A remembered launch can be older than the dead VMs that the look-up showed.
        self.token = if self.token.n < self.first_unspent.n {
            self.first_unspent
        } else {
            self.token.next()
        };
        // Whatever the earlier sends launched is dead.
        self.unanswered = false;
        Step::Send(self.token)
    }
}
