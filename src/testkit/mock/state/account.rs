//! The account's resources and permissions.

pub(crate) mod ready_made;
pub(crate) mod resource;

use std::collections::BTreeSet;

use crate::testkit::mock::{Image, Resource, ready};
use resource::Resources;

#[derive(Clone, Default)]
pub(crate) struct Account {
    pub resources: Resources,
    /// Pairs of a key id or role ARN, and an action.
    denials: BTreeSet<(String, String)>,
}

impl Account {
    pub fn add(&mut self, resource: Resource) {
        self.resources.add(resource);
    }

    pub fn remove(&mut self, id: &str) -> bool {
        self.denials.retain(|(caller, _)| caller != id);
        self.resources.remove(id)
    }

    pub fn deny(&mut self, caller: &str, action: &str) {
        self.denials.insert((caller.to_owned(), action.to_owned()));
    }

    pub fn allow(&mut self, caller: &str, action: &str) {
        self.denials.remove(&(caller.to_owned(), action.to_owned()));
    }

    pub fn permits(&self, caller: &str, action: &str) -> bool {
        !self.denials.iter().any(|(who, what)| who == caller && (what == action || what == "*"))
    }

    /// The number of the account that a key id or a role's ARN belongs to.
    pub fn number_of<'a>(&'a self, principal: &'a str) -> &'a str {
        let of_key = self.resources.keys.get(principal).map(|key| key.account.as_str());
        of_key.or_else(|| principal.split(':').nth(4)).unwrap_or(ready::ACCOUNT)
    }

    pub fn images_in(&self, region: &str) -> impl Iterator<Item = &Image> {
        let here = move |image: &&Image| image.region.as_ref().is_none_or(|only| only == region);
        self.resources.images.values().filter(here)
    }
}
