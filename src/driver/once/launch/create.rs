//! One create call, as the steps of its launch see it.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::{
    driver::{
        once::{last_create::CallerTimes, token::SpecHash},
        scope::Scope,
    },
    v1::{Choice, Choices, VmSpec},
};

/// One create call, checked.
#[derive(Clone, Copy)]
pub(in crate::driver) struct Create<'a> {
    pub scope: &'a Scope,
    pub name: &'a str,
    pub uid: &'a str,
    /// With choices, this is open until [`with_choice`](Self::with_choice) fills it in.
    pub spec: &'a VmSpec,
    pub hash: SpecHash,
    pub choices: Option<&'a Choices>,
    pub zone_ranks: &'a BTreeMap<String, u32>,
    /// Set if the driver can fall back, in which case the launch may be refused from memory.
    pub choice: Option<&'a Choice>,
    pub allow_batch: bool,
    pub times: &'a CallerTimes,
    pub began: Instant,
    /// A launch that is sent any later could stay hidden beyond the call's visibility window.
    pub launch_by: Instant,
    pub deadline: Instant,
}

/// A create's spec with one choice filled in.
pub(in crate::driver) struct Filled {
    choice: Choice,
    spec: VmSpec,
    hash: SpecHash,
}

impl Filled {
    /// `spec` is the call's own, with `choice` filled in.
    pub fn new(call: &Create<'_>, choice: &Choice, spec: VmSpec) -> Self {
        let Create { scope, name, uid, .. } = *call;
        let hash = SpecHash::of(&scope.cluster, &scope.tags, name, uid, &spec);
        Self { choice: choice.clone(), spec, hash }
    }
}

impl<'a> Create<'a> {
    /// The same call for one candidate.
    pub fn with_choice(self, filled: &'a Filled) -> Self {
        Self { spec: &filled.spec, hash: filled.hash, choice: Some(&filled.choice), ..self }
    }
}
