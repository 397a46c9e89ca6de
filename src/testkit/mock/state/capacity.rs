//! How many more VMs EC2 has capacity for, by instance type, zone and market.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{auth::Caller, vm::instance::Launch};

const MAX_RULES: usize = 10_000;

/// EC2's capacity for some launches. A part that is left out matches all launches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capacity {
    /// How many more VMs can be launched. `None` is any number. A VM that ends gives none back.
    // With this attribute serde requires the field, so that a rule never does nothing by oversight.
    #[serde(deserialize_with = "Option::deserialize")]
    pub room: Option<usize>,
    /// Only this instance type.
    pub instance_type: Option<String>,
    /// Only the zone with this letter.
    pub zone: Option<char>,
    /// Only `spot`, or only `on-demand`.
    pub market: Option<String>,
    /// Only launches by this key or role, or by a role assumed from it.
    pub caller: Option<String>,
}

impl Capacity {
    /// Unlimited capacity, which is also the default.
    pub fn plenty() -> Self {
        Self { room: None, instance_type: None, zone: None, market: None, caller: None }
    }

    /// Capacity for this many more VMs.
    pub fn of(room: usize) -> Self {
        Self { room: Some(room), ..Self::plenty() }
    }

    /// No capacity.
    pub fn none() -> Self {
        Self::of(0)
    }

    /// Only for this instance type.
    pub fn instance_type(self, name: &str) -> Self {
        Self { instance_type: Some(name.to_owned()), ..self }
    }

    /// Only in the zone with this letter.
    pub fn zone(self, letter: char) -> Self {
        Self { zone: Some(letter), ..self }
    }

    /// Only on this market.
    pub fn market(self, market: &str) -> Self {
        Self { market: Some(market.to_owned()), ..self }
    }

    /// Only for this key id or role ARN.
    pub fn caller(self, caller: &str) -> Self {
        Self { caller: Some(caller.to_owned()), ..self }
    }

    fn fits(&self, launch: &Launch, caller: &Caller) -> bool {
        let market = launch.market.as_deref().unwrap_or("on-demand");
        self.instance_type.as_ref().is_none_or(|name| *name == launch.instance_type)
            && self.zone.is_none_or(|letter| launch.zone.ends_with(letter))
            && self.market.as_ref().is_none_or(|only| only == market)
            && self.caller.as_ref().is_none_or(|name| caller.is_or_came_from(name))
    }

    fn scope(&self) -> impl PartialEq {
        (&self.instance_type, self.zone, &self.market, &self.caller)
    }
}

/// The rules, newest first. The first that fits a launch decides.
#[derive(Default)]
pub(crate) struct Capacities(VecDeque<Capacity>);

impl Capacities {
    pub fn set(&mut self, rule: Capacity) {
        self.0.retain(|older| older.scope() != rule.scope());
        self.0.push_front(rule);
        self.0.truncate(MAX_RULES);
    }

    pub fn clear(&mut self, caller: Option<&str>) {
        self.0.retain(|rule| caller.is_some() && rule.caller.as_deref() != caller);
    }

    /// Takes capacity for as many VMs as it can, from `min` to `max`, and returns their number.
    pub fn take(
        &mut self,
        launch: &Launch,
        caller: &Caller,
        min: usize,
        max: usize,
    ) -> Option<usize> {
        let rule = self.0.iter_mut().find(|rule| rule.fits(launch, caller));
        let Some(room) = rule.and_then(|rule| rule.room.as_mut()) else { return Some(max) };
        let granted = Some(max.min(*room)).filter(|&granted| granted >= min)?;
        *room -= granted;
        Some(granted)
    }
}
