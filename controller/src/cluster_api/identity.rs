//! Turns one of CAPA's identities into credentials, for a namespace that may use it.
//!
//! Identities belong to no namespace, so only an administrator can make one. Each says which namespaces
//! may use it, and every identity in a chain of roles has to allow the worker's.

use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube::{
    Api, ResourceExt,
    core::{Selector, SelectorExt},
};
use prost_reflect::prost_types;
use serde::Deserialize;
use vmdriver::{
    ControllerReason::{ClusterIdentityNotAllowed, ClusterIdentityUnusable},
    Error,
    v1::{self, credentials::Source},
};

use super::capa::{Failure, untyped_kind};
use crate::{runtime::api_server::ApiServer, vm::secrets::IdentityRef};

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
/// Stands for CAPA's own credentials, and here for the driver's. CAPA accepts only the one named `default`.
const CONTROLLER: &str = "AWSClusterControllerIdentity";
const STATIC: &str = "AWSClusterStaticIdentity";
const ROLE: &str = "AWSClusterRoleIdentity";
/// The driver assumes no more roles than this. The limit also ends a chain that is a circle.
const MAX_ROLES: usize = 8;
const FIELD: &str = "spec.identityRef";

/// The spec of any of the three kinds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    allowed_namespaces: Option<AllowedNamespaces>,
    /// A static identity's Secret, in CAPA's own namespace.
    secret_ref: String,
    #[serde(rename = "roleARN")]
    role_arn: String,
    #[serde(rename = "externalID")]
    external_id: String,
    session_name: String,
    duration_seconds: u32,
    inline_policy: String,
    #[serde(rename = "policyARNs")]
    policy_arns: Vec<String>,
    source_identity_ref: Option<IdentityRef>,
}

#[derive(Deserialize)]
struct AllowedNamespaces {
    list: Option<Vec<String>>,
    selector: Option<LabelSelector>,
}

/// Reads identities on behalf of one namespace.
pub struct IdentityReader<'a> {
    pub server: &'a ApiServer,
    pub namespace: &'a str,
    pub capa_namespace: &'a str,
}

impl IdentityReader<'_> {
    /// Credentials with no source start from the driver's own.
    pub async fn credentials(&self, first: &IdentityRef) -> Result<v1::Credentials, Failure> {
        let mut credentials = v1::Credentials::default();
        let mut next = Some(first.clone());
        while let Some(identity) = next.take() {
            let spec = self.read(&identity).await?;
            if !self.is_allowed(&identity, spec.allowed_namespaces.as_ref()).await? {
                let message = format!(
                    "the {} {} does not allow the namespace {}",
                    identity.kind, identity.name, self.namespace
                );
                return Err(ClusterIdentityNotAllowed.error(message).with_field(FIELD).into());
            }
            if identity.kind == STATIC {
                let key = self.access_key(&identity, &spec.secret_ref).await?;
                credentials.source = Some(Source::AccessKey(key));
            } else if identity.kind == ROLE {
                if credentials.assume_roles.len() == MAX_ROLES {
                    let problem = format!("is a chain of more than {MAX_ROLES} roles");
                    return Err(unusable(first, &problem).into());
                }
                next = spec.source_identity_ref.clone();
                credentials.assume_roles.insert(0, role(spec));
            }
        }
        Ok(credentials)
    }

    async fn read(&self, identity: &IdentityRef) -> Result<Spec, Failure> {
        let is_known = match identity.kind.as_str() {
            CONTROLLER => identity.name == "default",
            // The name becomes part of a URL's path.
            STATIC | ROLE => is_object_name(&identity.name),
            _ => false,
        };
        if !is_known {
            return Err(unusable(identity, "is not an identity that CAPA accepts").into());
        }
        let kind = untyped_kind(GROUP, &identity.kind);
        let api = Api::<kube::api::DynamicObject>::all_with(self.server.client.clone(), &kind);
        let object = api.get(&identity.name).await;
        let object = object.map_err(|it| Failure::of_read(&it, |why| unusable(identity, why)))?;
        // The parser's message could quote the external id.
        Spec::deserialize(&object.data["spec"])
            .map_err(|_| unusable(identity, "has a spec that cannot be read").into())
    }

    /// As in CAPA: nothing allows no namespace and `{}` allows all, but an empty list or selector
    /// matches none.
    async fn is_allowed(
        &self,
        identity: &IdentityRef,
        allowed: Option<&AllowedNamespaces>,
    ) -> Result<bool, Failure> {
        let Some(AllowedNamespaces { list, selector }) = allowed else { return Ok(false) };
        let selector = selector.clone().unwrap_or_default();
        let is_listed = list.iter().flatten().any(|name| name == self.namespace);
        if is_listed || (list.is_none() && selector == LabelSelector::default()) {
            return Ok(true);
        }
        let is_valid = selector.match_expressions.iter().flatten().all(has_fitting_values);
        let (true, Ok(selector)) = (is_valid, Selector::try_from(selector)) else {
            return Err(unusable(identity, "has an invalid selector in allowedNamespaces").into());
        };
        if selector.selects_all() {
            return Ok(false);
        }
        let namespace = Api::<Namespace>::all(self.server.client.clone()).get(self.namespace).await;
        let namespace = namespace.map_err(|error| {
            Failure::of_read(&error, |why| {
                unusable(identity, &format!("selects namespaces by label, and this one {why}"))
            })
        })?;
        Ok(selector.matches(namespace.labels()))
    }

    async fn access_key(
        &self,
        identity: &IdentityRef,
        secret: &str,
    ) -> Result<v1::AccessKey, Failure> {
        let wrong = |problem: &str| {
            let secret = format!("{}/{secret}", self.capa_namespace);
            unusable(identity, &format!("names the Secret {secret}, which {problem}"))
        };
        let found = self.server.api::<Secret>(self.capa_namespace).get(secret).await;
        let data = found.map_err(|error| Failure::of_read(&error, wrong))?.data.unwrap_or_default();
        let [id, secret, session_token] =
            ["AccessKeyID", "SecretAccessKey", "SessionToken"].map(|key| {
                let value = data.get(key).map(|value| value.0.as_slice()).unwrap_or_default();
                String::from_utf8_lossy(value).trim().to_owned()
            });
        if id.is_empty() || secret.is_empty() {
            return Err(wrong("needs both AccessKeyID and SecretAccessKey").into());
        }
        Ok(v1::AccessKey { id, secret, session_token })
    }
}

fn role(spec: Spec) -> v1::AssumeRole {
    let duration = prost_types::Duration { seconds: spec.duration_seconds.into(), nanos: 0 };
    v1::AssumeRole {
        role_arn: spec.role_arn,
        external_id: spec.external_id,
        session_name: spec.session_name,
        duration: (duration.seconds > 0).then_some(duration),
        policy: spec.inline_policy,
        policy_arns: spec.policy_arns,
    }
}

/// kube accepts a `NotIn` with no values, which would allow every namespace. Kubernetes refuses it.
fn has_fitting_values(requirement: &LabelSelectorRequirement) -> bool {
    let has_values = requirement.values.as_ref().is_some_and(|values| !values.is_empty());
    has_values == matches!(requirement.operator.as_str(), "In" | "NotIn")
}

fn is_object_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
}

fn unusable(identity: &IdentityRef, problem: &str) -> Error {
    let message = format!("the {} {} {problem}", identity.kind, identity.name);
    ClusterIdentityUnusable.error(message).with_field(FIELD)
}
