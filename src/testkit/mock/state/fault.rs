//! Scripted faults, and which call each one strikes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::auth::Caller;
use crate::testkit::mock::{StateReason, protocol::Params};

/// A failure that is scripted for future calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// The action to strike, or `*` for any.
    pub action: String,
    /// What happens to the call.
    pub effect: Effect,
    /// How many calls to strike. `None` is for ever.
    #[serde(default = "once")]
    pub times: Option<u32>,
    /// How many calls to let pass first.
    #[serde(default)]
    pub skip: u32,
    /// The cloud does what was asked, and the fault hits only the reply.
    #[serde(default)]
    pub after_acting: bool,
    /// Only calls by this key or role, or by a role assumed from it.
    #[serde(default)]
    pub caller: Option<String>,
    /// Only calls with this text in a parameter's value.
    #[serde(default)]
    pub containing: Option<String>,
}

/// What a [`Fault`] does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs)]
pub enum Effect {
    /// An error in the service's own envelope.
    Error { status: u16, code: String, message: String },
    /// A reply with any body, such as a proxy's error page.
    Raw { status: u16, body: String },
    /// The service's own throttling error.
    Throttle,
    /// The connection closes with no reply.
    Disconnect,
    /// The call is held up, and then goes on.
    Delay(#[serde(with = "humantime_serde")] Duration),
    /// The launch is accepted, and its VM dies instead of starting.
    Kill { code: String, message: String },
}

fn once() -> Option<u32> {
    Some(1)
}

impl Fault {
    /// `effect` on the next call of `action`, before the cloud acts.
    pub fn new(action: &str, effect: Effect) -> Self {
        Self {
            action: action.to_owned(),
            effect,
            times: once(),
            skip: 0,
            after_acting: false,
            caller: None,
            containing: None,
        }
    }

    /// See [`Effect::Error`].
    pub fn error(action: &str, status: u16, code: &str, message: &str) -> Self {
        Self::new(action, Effect::Error { status, code: code.into(), message: message.into() })
    }

    /// See [`Effect::Raw`].
    pub fn raw(action: &str, status: u16, body: &str) -> Self {
        Self::new(action, Effect::Raw { status, body: body.into() })
    }

    /// See [`Effect::Throttle`].
    pub fn throttle(action: &str) -> Self {
        Self::new(action, Effect::Throttle)
    }

    /// See [`Effect::Disconnect`].
    pub fn disconnect(action: &str) -> Self {
        Self::new(action, Effect::Disconnect)
    }

    /// See [`Effect::Delay`].
    pub fn delay(action: &str, delay: Duration) -> Self {
        Self::new(action, Effect::Delay(delay))
    }

    /// See [`Effect::Kill`].
    pub fn kill(code: &str, message: &str) -> Self {
        Self::new("RunInstances", Effect::Kill { code: code.into(), message: message.into() })
    }

    /// Strikes this many calls.
    pub fn times(self, times: u32) -> Self {
        Self { times: Some(times), ..self }
    }

    /// Strikes until the faults are cleared.
    pub fn forever(self) -> Self {
        Self { times: None, ..self }
    }

    /// Lets this many calls pass first.
    pub fn skip(self, skip: u32) -> Self {
        Self { skip, ..self }
    }

    /// Lets the cloud act first.
    pub fn after_acting(self) -> Self {
        Self { after_acting: true, ..self }
    }

    /// Strikes only this key id or role ARN.
    pub fn caller(self, caller: &str) -> Self {
        Self { caller: Some(caller.to_owned()), ..self }
    }

    /// Strikes only calls with this text in a parameter's value.
    pub fn containing(self, text: &str) -> Self {
        Self { containing: Some(text.to_owned()), ..self }
    }

    fn fits(&self, params: &Params, caller: &Caller) -> bool {
        (self.action == "*" || self.action == params.action())
            && self.caller.as_ref().is_none_or(|name| caller.is_or_came_from(name))
            && self.containing.as_ref().is_none_or(|text| params.mentions(text))
    }
}

#[derive(Default)]
pub(crate) struct Faults(Vec<Fault>);

impl Faults {
    pub fn add(&mut self, fault: Fault) {
        if fault.times != Some(0) {
            self.0.push(fault);
        }
    }

    pub fn clear(&mut self, caller: Option<&str>) {
        self.0.retain(|fault| caller.is_some() && fault.caller.as_deref() != caller);
    }

    /// The fault that strikes this call, if any.
    pub fn strike_call(&mut self, params: &Params, caller: &Caller) -> Option<Fault> {
        self.strike(|fault| {
            !matches!(fault.effect, Effect::Kill { .. }) && fault.fits(params, caller)
        })
    }

    /// What the VM that this call is launching dies of, if anything.
    pub fn strike_vm(&mut self, params: &Params, caller: &Caller) -> Option<StateReason> {
        let kills = |fault: &Fault| matches!(fault.effect, Effect::Kill { .. });
        match self.strike(|fault| kills(fault) && fault.fits(params, caller))?.effect {
            Effect::Kill { code, message } => Some(StateReason { code, message }),
            _ => None,
        }
    }

    fn strike(&mut self, fits: impl Fn(&Fault) -> bool) -> Option<Fault> {
        let mut struck = None;
        for fault in self.0.iter_mut().filter(|fault| fits(fault)) {
            if fault.skip > 0 {
                fault.skip -= 1;
            } else if struck.is_none() {
                fault.times = fault.times.map(|times| times - 1);
                struck = Some(fault.clone());
            }
        }
        self.0.retain(|fault| fault.times != Some(0));
        struck
    }
}
