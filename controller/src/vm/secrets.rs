//! Reads credentials and user data from Secrets, and keeps credentials for as long as a VM needs
//! them to be deleted.

mod contents;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use vmdriver::{
    ControllerReason, Error,
    v1::{self, credentials::Source},
};

use crate::runtime::{
    api_server::{ApiServer, Key, is_deleting},
    cache::Cache,
    memo::Memo,
    patch::{FINALIZER, finalizers_with},
};
pub use contents::{Contents, NamesSecrets};

/// On every VM of vmdriver's own controller, with the namespace of the VM's Machine.
const NAMESPACE_TAG: &str = "vmdriver.internal/namespace";
const CREDENTIALS: &str = "spec.credentialsSecretRef";
const CREDENTIAL_KEYS: [&str; 6] =
    ["accessKeyID", "secretAccessKey", "sessionToken", "roleARN", "externalID", "webIdentityToken"];
const USER_DATA: &str = "spec.userDataSecretRef";

/// Where a namespace's VM is, and whose credentials reach it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Account {
    pub namespace: String,
    /// The name in the VM's cluster tag, if it is not the one that the controller was given.
    pub cluster: Option<String>,
    /// The driver's own if empty.
    pub region: String,
    /// The name of a Secret in the namespace.
    pub secret: Option<String>,
    /// It stands in for a Secret. With neither, the driver acts as itself.
    pub identity: Option<IdentityRef>,
}

/// An AWS identity that an administrator has granted to namespaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct IdentityRef {
    /// `AWSClusterControllerIdentity`, `AWSClusterRoleIdentity` or `AWSClusterStaticIdentity`.
    #[schemars(length(max = 63))]
    pub kind: String,
    /// The identity's name.
    #[schemars(length(max = 253))]
    pub name: String,
}

/// A Secret in the machine's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// What differs between controllers in how they treat credentials, and which VMs those reach.
pub struct SecretPolicy {
    /// Holds a Secret. Each controller removes its own from the Secrets that it does not need, so two
    /// that see the same namespace must not share one.
    pub finalizer: &'static str,
    /// The tag that has a VM's namespace. A controller sees all the VMs with its tag, so with a shared
    /// one it would take the other controller's VMs for orphans.
    pub namespace_tag: &'static str,
    /// The namespaces whose objects may use the driver's own AWS identity, or `None` for all.
    pub own_identity_in: Option<Vec<String>>,
}

pub struct Secrets {
    server: ApiServer,
    pub contents: Contents,
    /// The credentials that an identity gives a namespace. The program that knows identities loads them.
    pub identities: Memo<(String, IdentityRef), Result<v1::Credentials, Error>>,
    cluster: String,
    policy: SecretPolicy,
    /// The version of the Secret to which the finalizer was last added.
    last_held: Mutex<Option<String>>,
}

impl Secrets {
    pub fn new(server: ApiServer, cache: Cache<Secret>, cluster: &str) -> Self {
        let policy = SecretPolicy {
            finalizer: FINALIZER,
            namespace_tag: NAMESPACE_TAG,
            own_identity_in: None,
        };
        let contents = Contents::new(server.clone(), cache);
        Self {
            server,
            contents,
            identities: Memo::default(),
            cluster: cluster.to_owned(),
            policy,
            last_held: Mutex::default(),
        }
    }

    pub fn with_policy(self, policy: SecretPolicy) -> Self {
        Self { policy, ..self }
    }

    /// The scope of calls about the account's VMs, with the credentials as they are now.
    pub fn scope(&self, account: &Account) -> Result<v1::Scope, Error> {
        let credentials = match &account.identity {
            Some(identity) => self.credentials_of_identity(&account.namespace, identity)?,
            None => self.credentials_of_secret(account)?,
        };
        Ok(v1::Scope {
            region: account.region.clone(),
            cluster: account.cluster.as_ref().unwrap_or(&self.cluster).clone(),
            credentials,
            tags: BTreeMap::from([(
                self.policy.namespace_tag.to_owned(),
                account.namespace.clone(),
            )]),
        })
    }

    pub fn user_data(&self, secret: &Key, key: &str) -> Result<Vec<u8>, Error> {
        let secret = self.find(secret, USER_DATA)?;
        super::user_data::check_source(&secret)?;
        let missing = || invalid(&secret, USER_DATA, &format!("has no key {key}"));
        value(&secret, key).map(<[u8]>::to_vec).ok_or_else(missing)
    }

    /// Adds the finalizer that keeps the account's credentials from being deleted under its VMs.
    pub async fn hold(&self, account: &Account) -> kube::Result<()> {
        let secret = self.of(account).ok().flatten();
        let Some(secret) = secret.filter(|it| !is_deleting(&**it) && !self.is_held(it)) else {
            return Ok(());
        };
        // All of a new pool's machines come here at once, and one write serves them all.
        let mut last_held = self.last_held.lock().await;
        if *last_held != secret.resource_version() {
            self.set_held(&secret, true).await?;
            *last_held = secret.resource_version();
        }
        Ok(())
    }

    pub(super) fn is_held(&self, secret: &Secret) -> bool {
        secret.finalizers().iter().any(|name| name == self.policy.finalizer)
    }

    pub(super) async fn set_held(&self, secret: &Secret, held: bool) -> kube::Result<()> {
        let finalizers = finalizers_with(secret, self.policy.finalizer, held);
        let patch = json!({ "metadata": { "finalizers": finalizers } });
        self.server.patch(secret, patch).await.map(drop)
    }

    /// Refuses a launch with credentials that are on their way out.
    pub fn check_held(&self, account: &Account) -> Result<(), Error> {
        let Some(secret) = self.of(account)?.filter(|secret| is_deleting(&**secret)) else {
            return Ok(());
        };
        let message = format!("the Secret {} is being deleted", secret.name_any());
        // Its name stays taken for as long as a VM needs it.
        let remedy = "Put the credentials in a Secret of another name, and name that in credentialsSecretRef.";
        Err(not_found(message, CREDENTIALS).with_remedy(remedy))
    }

    pub fn check_own_identity(&self, namespace: &str) -> Result<(), Error> {
        let allowed = self.policy.own_identity_in.as_ref();
        if allowed.is_none_or(|allowed| allowed.iter().any(|name| name == namespace)) {
            return Ok(());
        }
        let message =
            format!("the namespace {namespace} may not use the driver's own AWS identity");
        Err(ControllerReason::OwnIdentityNotAllowed.error(message).with_field(CREDENTIALS))
    }

    fn credentials_of_secret(&self, account: &Account) -> Result<Option<v1::Credentials>, Error> {
        let credentials = self.of(account)?.as_deref().map(credentials).transpose()?;
        // With no source of its own, a role is assumed as the driver.
        if credentials.as_ref().is_none_or(|credentials| credentials.source.is_none()) {
            self.check_own_identity(&account.namespace)?;
        }
        Ok(credentials)
    }

    /// An administrator has named the identity's roles, so the driver may assume them for any namespace
    /// that the identity allows. Only acting as the driver itself needs the operator's leave.
    fn credentials_of_identity(
        &self,
        namespace: &str,
        identity: &IdentityRef,
    ) -> Result<Option<v1::Credentials>, Error> {
        let Some(loaded) = self.identities.latest(&(namespace.to_owned(), identity.clone())) else {
            let message = format!("the {} {} has not been read yet", identity.kind, identity.name);
            return Err(ControllerReason::ClusterIdentityUnusable.error(message));
        };
        let credentials = loaded?;
        if credentials == v1::Credentials::default() {
            return self.check_own_identity(namespace).map(|()| None);
        }
        Ok(Some(credentials))
    }

    fn of(&self, account: &Account) -> Result<Option<Arc<Secret>>, Error> {
        let key = account.secret.as_ref().map(|name| Key::new(&account.namespace, name));
        key.map(|key| self.find(&key, CREDENTIALS)).transpose()
    }

    fn find(&self, key: &Key, field: &str) -> Result<Arc<Secret>, Error> {
        let missing = || not_found(format!("there is no Secret {}", key.name), field);
        self.contents.get(key).ok_or_else(missing)
    }
}

fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

fn credentials(secret: &Secret) -> Result<v1::Credentials, Error> {
    // A value made with `echo` or from a file ends in a newline.
    let text =
        |key| String::from_utf8_lossy(value(secret, key).unwrap_or_default()).trim().to_owned();
    let [id, key, session_token, role_arn, external_id, token] = CREDENTIAL_KEYS.map(text);
    let wrong = |problem| Err(invalid(secret, CREDENTIALS, problem));

    let source = match (!id.is_empty(), !key.is_empty(), !token.is_empty(), !role_arn.is_empty()) {
        (true, true, false, _) => {
            Some(Source::AccessKey(v1::AccessKey { id, secret: key, session_token }))
        }
        (false, false, true, true) => {
            let source = Some(Source::WebIdentity(v1::WebIdentity { role_arn, token }));
            return Ok(v1::Credentials { source, assume_roles: Vec::new() });
        }
        (false, false, false, true) => None,
        // Anything else would quietly act as the driver, in the driver's account.
        (false, false, false, false) => return wrong("has neither accessKeyID nor roleARN"),
        (false, false, true, false) => return wrong("has webIdentityToken without roleARN"),
        (_, _, true, _) => return wrong("has both an access key and webIdentityToken"),
        _ => return wrong("needs both accessKeyID and secretAccessKey"),
    };
    let role = v1::AssumeRole { role_arn, external_id, ..Default::default() };
    let assume_roles = if role.role_arn.is_empty() { Vec::new() } else { vec![role] };
    Ok(v1::Credentials { source, assume_roles })
}

/// The error is retryable, since `kubectl apply` can make a Machine just before its Secret.
fn not_found(message: String, field: &str) -> Error {
    ControllerReason::SecretNotFound.error(message).with_field(field)
}

fn invalid(secret: &Secret, field: &str, problem: &str) -> Error {
    let message = format!("the Secret {} {problem}", secret.name_any());
    ControllerReason::InvalidSecret.error(message).with_field(field)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn read(keys: &[&str]) -> Result<v1::Credentials, Error> {
        let entry = |key: &&str| (key.to_string(), ByteString(format!("<{key}>\n").into()));
        credentials(&Secret { data: Some(keys.iter().map(entry).collect()), ..Secret::default() })
    }

    #[test]
    fn reads_each_kind_of_credentials() {
        let both = read(&["accessKeyID", "secretAccessKey", "roleARN", "externalID"]).unwrap();
        let Some(Source::AccessKey(key)) = &both.source else { panic!("{both:?}") };
        assert_eq!((&*key.id, &*key.secret), ("<accessKeyID>", "<secretAccessKey>"));
        assert_eq!(both.assume_roles[0].external_id, "<externalID>");
        assert!(read(&["accessKeyID", "secretAccessKey"]).unwrap().assume_roles.is_empty());

        let role = read(&["roleARN"]).unwrap();
        assert_eq!((role.source, &*role.assume_roles[0].role_arn), (None, "<roleARN>"));
        let web = read(&["roleARN", "webIdentityToken"]).unwrap();
        assert!(matches!(web.source, Some(Source::WebIdentity(_))) && web.assume_roles.is_empty());
    }

    #[test]
    fn an_incomplete_secret_never_falls_back_on_the_drivers_credentials() {
        let incomplete: [&[&str]; 5] = [
            &[],
            &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
            &["accessKeyID", "roleARN"],
            &["secretAccessKey"],
            &["webIdentityToken"],
        ];
        for keys in incomplete {
            let error = read(keys).unwrap_err();
            assert_eq!(error.reason(), "InvalidSecret");
            assert!(!error.message().contains('<'), "{error}");
        }
    }
}
