//! What a pool's plan needs to know about one machine.

use jiff::Timestamp;

use crate::pools::drain::DrainCost;

#[derive(Clone, Copy, Debug, Default)]
pub struct MachineFacts {
    pub created: Timestamp,
    pub deleting: bool,
    /// Only a new machine can bring it up to the template.
    pub outdated: bool,
    /// When it reached the pool's `maxAgeSeconds`, if it has.
    pub aged_at: Option<Timestamp>,
    /// The pool's `removeMachines` names it.
    pub named: bool,
    /// Its spec is not the template, and could be changed now.
    pub differs: bool,
    pub has_vm: bool,
    pub vm_is_terminated: bool,
    /// Its status says that it is ready.
    pub ready: bool,
    pub joined: Option<Timestamp>,
    /// What is wrong with it, and since when.
    pub fault: Option<(Fault, Timestamp)>,
    /// AWS caused the fault, which therefore says nothing about the template.
    pub interrupted: bool,
    /// Its Node is Ready and its VM runs, whatever its status says. This is read only for a machine
    /// with a fault.
    pub node_is_ready: bool,
    /// When its Node's `Ready` condition last changed.
    pub node_changed_at: Option<Timestamp>,
    /// An operator wants it kept.
    pub held: bool,
    /// An operator wants it to be the first that goes.
    pub goes_first: bool,
    /// When AWS will end the VM, if it has announced that.
    pub ends_at: Option<Timestamp>,
    /// Machines in the same zone have the same number.
    pub zone: usize,
    pub drain_cost: DrainCost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Its VM is terminated, or AWS has stopped it.
    VmLost,
    /// Its Node did not join in time.
    NeverJoined,
    /// Its Node had joined and is not Ready or gone, or someone has stopped its VM. It may recover.
    Unhealthy,
}

impl MachineFacts {
    /// Whether it is to make way for a new machine, as fast as the limits of a rollout allow.
    pub fn is_old(&self) -> bool {
        self.outdated || self.ends_at.is_some() || self.aged_at.is_some()
    }

    /// Whether it is old for no other reason than its age.
    pub fn is_only_aged(&self) -> bool {
        self.aged_at.is_some() && !self.outdated && self.ends_at.is_none()
    }

    /// Whether it has a fault from which it is not expected to recover.
    pub fn is_broken(&self) -> bool {
        self.fault.is_some_and(|(fault, _)| fault != Fault::Unhealthy)
    }
}
