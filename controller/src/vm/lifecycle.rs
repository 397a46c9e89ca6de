//! Making, following and deleting the VM of one object, of whatever kind.
//!
//! A reconcile opens a [`Record`] of its object and takes the steps that are due: [`follow()`],
//! [`diagnose()`], [`update_tags()`], [`create()`] or [`prepare_deletion`]. Each step applies the status
//! rules, and a create is written to the status before it is sent, so a controller that is killed at any
//! moment loses no VM. The VM's id is also stored outside the status, so that a restore from a backup
//! loses none either.

mod adopt;
mod choices;
mod create;
mod delete;
mod diagnose;
mod failing_zones;
mod follow;
mod gather;
mod outcome;
mod owner;
mod record;
mod schedule;
mod services;
mod slots;
mod spec_tags;
mod spread;
mod stored_choice;
mod stored_vm;
mod update_tags;

pub use choices::{Images, with_pinned};
pub use create::{Launch, create, postpone_create};
pub use delete::{Deletion, Termination, finish_deletion, prepare_deletion};
pub use diagnose::diagnose;
pub use failing_zones::ZoneFailure;
pub use follow::follow;
pub use owner::{TAGS_UP_TO_DATE, VmOwner, VmStatus};
pub use record::Record;
pub use schedule::{Schedule, Timer};
pub use services::Services;
pub use spec_tags::{SpecTags, Tags};
pub use spread::Siblings;
pub use stored_vm::StoredVm;
pub use update_tags::update_tags;
