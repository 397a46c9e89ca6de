//! Making, following and deleting the VM of one object, of whatever kind.
//!
//! A reconcile opens a [`Record`] of its object and takes the steps that are due: [`follow()`],
//! [`diagnose()`], [`create()`] or [`prepare_deletion`]. Each step applies the status rules, and a create is written to the
//! status before it is sent, so a controller that is killed at any moment loses no VM. The VM's id
//! is also stored outside the status, so that a restore from a backup loses none either.

mod adopt;
mod choices;
mod create;
mod delete;
mod diagnose;
mod failing_zones;
mod follow;
mod outcome;
mod owner;
mod record;
mod schedule;
mod services;
mod slots;
mod spread;
mod stored_choice;
mod stored_vm;

pub use choices::{Images, with_pinned};
pub use create::{Launch, create, postpone_create};
pub use delete::{Deletion, Termination, finish_deletion, prepare_deletion};
pub use diagnose::diagnose;
pub use failing_zones::ZoneFailure;
pub use follow::follow;
pub use owner::{VmOwner, VmStatus};
pub use record::Record;
pub use schedule::{Schedule, Timer};
pub use services::Services;
pub use spread::Siblings;
pub use stored_vm::StoredVm;
