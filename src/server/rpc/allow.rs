//! Confines the driver to the clusters, regions and roles that its operator names.

use crate::{
    Error, Reason,
    server::call::clip,
    v1::{Scope, credentials::Source},
};

/// An empty list allows everything of its kind.
#[derive(Clone, Debug, Default)]
pub struct AllowList {
    pub clusters: Vec<String>,
    pub regions: Vec<String>,
    pub roles: Vec<String>,
    /// Whether callers may have the text of a VM's console.
    pub console_output: bool,
}

impl AllowList {
    /// `region` is the one that the call acts in: the scope's, or else the driver's own.
    pub(in crate::server) fn check(&self, scope: &Scope, region: &str) -> Result<(), Error> {
        check(&self.clusters, "cluster", &scope.cluster, "scope.cluster")?;
        check(&self.regions, "region", region, "scope.region")?;
        let Some(credentials) = &scope.credentials else { return Ok(()) };
        if let Some(Source::WebIdentity(identity)) = &credentials.source {
            let field = "scope.credentials.web_identity.role_arn";
            check(&self.roles, "role", &identity.role_arn, field)?;
        }
        credentials.assume_roles.iter().enumerate().try_for_each(|(index, role)| {
            let field = format!("scope.credentials.assume_roles[{index}].role_arn");
            check(&self.roles, "role", &role.role_arn, &field)
        })
    }

    pub(in crate::server) fn check_console_output(&self) -> Result<(), Error> {
        if self.console_output {
            return Ok(());
        }
        let message = "the driver gives out no console text, since it may hold secrets";
        let remedy =
            "Ask for the findings alone, or have the driver run with --allow-console-output.";
        Err(Error::new(Reason::NotAllowed, message)
            .with_field("console_output")
            .with_remedy(remedy))
    }
}

fn check(allowed: &[String], kind: &str, value: &str, field: &str) -> Result<(), Error> {
    let value = value.trim();
    if allowed.is_empty() || allowed.iter().any(|entry| entry == value) {
        return Ok(());
    }
    if value.is_empty() {
        return Err(Error::invalid(field, "is required"));
    }
    // What was pasted in place of a role may be a secret.
    let message = if kind == "role" && !value.starts_with("arn:") {
        "the role is not an ARN on the driver's allow-list".to_owned()
    } else {
        format!("{kind} {:?} is not on the driver's allow-list", clip(value))
    };
    Err(Error::new(Reason::NotAllowed, message).with_field(field))
}
