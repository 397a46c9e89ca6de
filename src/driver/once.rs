//! The rules that give a name exactly one VM, although EC2 hides new VMs and replies get lost.
//!
//! - [`token`] derives the client token, for which EC2 launches at most one VM.
//! - [`attempt`] decides which token may be sent, with no I/O, and [`launch`] carries that out.
//! - [`batch`] lets several names share one launch.
//! - [`memory`] is what the driver knows of one name's launches, and [`ledger`] holds all names'.
//! - [`journal`] keeps that through a restart, and [`last_create`] is what the caller knows.
//! - [`find`] uses all of these to tell "there is no VM" from "EC2 does not show it yet".
//!
//! docs/design.md has the promises and assumptions. Change a rule only together with the
//! simulation in `tests/it/simulation`.

mod attempt;
pub(super) mod batch;
pub(super) mod find;
pub mod journal;
pub(super) mod last_create;
pub(super) mod launch;
pub(super) mod ledger;
pub(super) mod memory;
mod shutdown;
pub(super) mod token;
