//! Which tags of a VM may change, and in what order. There is no I/O here.

use std::collections::BTreeSet;

use crate::{
    Error,
    driver::{
        checks, origin,
        scope::{
            Scope,
            tags::{self, MAX_TAGS, Tags},
        },
    },
    ec2::{Instance, Part},
};

/// A change that has been checked against its VM. No key is in both parts.
pub(super) struct Change {
    set: Tags,
    remove: BTreeSet<String>,
}

/// One request to EC2.
pub(super) enum Step {
    Remove(Vec<String>),
    Set(Tags),
}

impl Change {
    pub fn new(
        scope: &Scope,
        instance: &Instance,
        wanted: &Tags,
        unwanted: &[String],
    ) -> Result<Self, Error> {
        checks::first(tags::contradictions("tags", scope, &instance.vm.name, wanted))?;
        let mut set = Tags::new();
        for (key, value) in wanted {
            if !tags::is_fixed(scope, key) {
                set.insert(key.clone(), value.clone());
            } else if !value.is_empty() && instance.tag(key) != Some(value) {
                let problem = format!(
                    "the tag {key:?} has another value on the VM, and only a new VM can change a tag of its scope"
                );
                return Err(Error::invalid("tags", problem));
            }
        }
        let may_go = |key: &&String| !wanted.contains_key(*key) && !tags::is_fixed(scope, key);
        let change = Self { set, remove: unwanted.iter().filter(may_go).cloned().collect() };

        let result = change.applied_to(&instance.vm.tags);
        if count(&result) > MAX_TAGS {
            let problem = format!(
                "{} tags are too many: a VM has at most {MAX_TAGS}, and this one keeps {} others",
                change.set.len(),
                count(&result) - change.set.len()
            );
            return Err(Error::invalid("tags", problem));
        }
        if would_disown(instance, result) {
            let problem = "would make the VM foreign: it was launched with too many tags to also get \
                           the driver's own, and counts as a vmdriver's only while it has over 48";
            let remedy = "Add as many tags as you remove, or replace the VM.";
            return Err(Error::invalid("remove_tags", problem).with_remedy(remedy));
        }
        Ok(change)
    }

    /// Whether the VM was launched in a batch, and it or one of its `parts` cannot have both its new tags
    /// and that batch's roster. A part's tags include the roster, and those of a VM do not.
    pub fn needs_room_of_roster(&self, instance: &Instance, parts: &[&Part]) -> bool {
        let Some(member) = &instance.membership else { return false };
        count(&self.applied_to(&instance.vm.tags)) + member.roster_tags > MAX_TAGS
            || parts.iter().any(|part| count(&self.applied_to(&part.tags)) > MAX_TAGS)
    }

    pub fn applied_to(&self, tags: &Tags) -> Tags {
        let mut result = self.after_removals(tags);
        result.extend(self.set.clone());
        result
    }

    fn after_removals(&self, tags: &Tags) -> Tags {
        let mut rest = tags.clone();
        rest.retain(|key, _| !self.remove.contains(key));
        rest
    }

    /// The requests that make the change. Removals come first, since they make room for new tags.
    ///
    /// A call can end after any step, so no step may leave the VM foreign. On a VM that is recognised
    /// by its number of tags, they are therefore swapped one at a time.
    pub fn steps(&self, instance: &Instance) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut tags = instance.vm.tags.clone();
        while would_disown(instance, self.after_removals(&tags)) {
            let new = self.set.iter().find(|(key, _)| !tags.contains_key(*key));
            let old = self.remove.iter().find(|key| tags.contains_key(*key));
            match (new, old) {
                (Some((key, value)), _) if count(&tags) < MAX_TAGS => {
                    tags.insert(key.clone(), value.clone());
                    steps.push(Step::Set([(key.clone(), value.clone())].into()));
                }
                (_, Some(key)) => {
                    tags.remove(key);
                    steps.push(Step::Remove(vec![key.clone()]));
                }
                (_, None) => break,
            }
        }
        if !self.remove.is_empty() {
            steps.push(Step::Remove(self.remove.iter().cloned().collect()));
        }
        if !self.set.is_empty() {
            steps.push(Step::Set(self.set.clone()));
        }
        steps
    }
}

/// AWS's own tags do not count towards EC2's limit.
fn count(tags: &Tags) -> usize {
    tags.keys().filter(|key| !key.starts_with("aws:")).count()
}

/// Whether a VM that a vmdriver launched would count as foreign if it had `tags`.
fn would_disown(instance: &Instance, tags: Tags) -> bool {
    let mut changed = instance.clone();
    changed.vm.tags = tags;
    !origin::is_foreign(instance) && origin::is_foreign(&changed)
}
