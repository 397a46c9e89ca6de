//! Making, following and deleting the VM of one object, of whatever kind.
//!
//! A reconcile opens a [`Record`] of its object and takes the steps that are due: [`follow()`],
//! [`diagnose()`], [`create()`] or [`prepare_deletion`]. Each step applies the status rules, and a create is written to the
//! status before it is sent, so a controller that is killed at any moment loses no VM. The VM's id
//! is also stored outside the status, so that a restore from a backup loses none either.

mod adopt;
mod candidates;
mod choose;
mod create;
mod delete;
mod diagnose;
mod follow;
mod outcome;
mod owner;
mod record;
mod schedule;
mod services;
mod slots;
mod stored_vm;

pub use candidates::Images;
pub use create::{Launch, create, postpone_create};
pub use delete::{Deletion, Termination, finish_deletion, prepare_deletion};
pub use diagnose::diagnose;
pub use follow::follow;
pub use owner::{Choosing, VmOwner, VmStatus};
pub use record::Record;
pub use schedule::{Schedule, Timer};
pub use services::Services;
pub use stored_vm::StoredVm;
