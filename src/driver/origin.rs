//! Tells the VMs that a vmdriver launched from foreign ones.
//!
//! A cluster's tag is also on the VMs of node groups and other controllers, and anyone can choose a
//! name. So a call that has only a name leaves a foreign VM alone, unless its caller allows more.

use super::{
    once::token::{HASH_TAG, SpecHash, Token},
    scope::tags::Tags,
};
use crate::{
    Error, Reason,
    ec2::Instance,
    v1::{Vm, VmSpec},
};

/// Tags are no proof, since the console's "Launch more like this" copies them. It does not copy the
/// client token.
pub(crate) fn is_foreign(instance: &Instance) -> bool {
    Token::of(instance).is_none_or(|token| token.to_string() != instance.client_token)
}

/// The instance as a reply shows it.
pub(super) fn into_vm(instance: Instance) -> Vm {
    Vm { foreign: is_foreign(&instance), ..instance.vm }
}

/// Fails if a VM that was found by its name alone is foreign.
pub(super) fn check_not_foreign(instance: &Instance) -> Result<(), Error> {
    if !is_foreign(instance) {
        return Ok(());
    }
    let message = format!(
        "the live VM {} has the name {}, but no vmdriver launched it",
        instance.id(),
        instance.vm.name
    );
    // The id is left out of the metadata, where a controller would take it for its own VM's.
    Err(Error::new(Reason::VmNotOwned, message).with_field("name").with_remedy(
        "Use another name. If you do mean this VM, set allow_foreign, or run `vmdriver delete` with --allow-foreign.",
    ))
}

/// Whether the policy of `vmdriver iam-policy` recognises a VM with these tags. IAM cannot see client
/// tokens, so it misses a VM that had too many tags of its own to also get the token's.
pub(crate) fn is_known_to_iam(tags: &Tags) -> bool {
    tags.contains_key(HASH_TAG)
}

/// Adds the likely cause to a denial, if IAM does not recognise the VM that has `tags`.
pub(super) fn explain_denial(error: Error, tags: &Tags) -> Error {
    if !error.is(Reason::AccessDenied) || is_known_to_iam(tags) {
        return error;
    }
    error.with_remedy(format!(
        "Allow the action in the IAM policy. A foreign VM, or one with over 48 tags of its own, lacks the tag {HASH_TAG}, so `vmdriver iam-policy` needs --allow-foreign for it."
    ))
}

/// A client token and tags that mark a VM as vmdriver's, for a launch that does not go through
/// CreateVm. `name` must be unique.
pub(crate) fn mark(name: &str, tags: Tags) -> (String, Tags) {
    let hash = SpecHash::of("", &Tags::new(), name, "", &VmSpec::default());
    let token = Token { hash, n: 0 };
    (token.to_string(), token.add_to(tags))
}
