//! Keeps credentials Secrets with the machines that need them.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use super::{
    caches::Caches, contract::MOVE_LABEL, kinds::VmdriverMachine, options::Options, owner::Term,
};
use crate::{
    runtime::{api_server::Key, queue::RESYNC},
    vm::{credentials::Credentials, secrets::SecretPolicy},
};

// Neither is the one that vmdriver's own controller uses, since the two may share a namespace.
const FINALIZER: &str = "vmdriver.internal/cluster-api-vms";
const NAMESPACE_TAG: &str = "vmdriver.internal/cluster-api-namespace";

pub fn policy(options: &Options) -> SecretPolicy {
    let own_identity_in = options.own_identity_in();
    SecretPolicy { finalizer: FINALIZER, namespace_tag: NAMESPACE_TAG, own_identity_in }
}

pub struct CredentialSecrets {
    pub caches: Caches,
    pub credentials: Arc<Credentials<VmdriverMachine>>,
}

impl CredentialSecrets {
    pub async fn reconcile(self: Arc<Self>, secret: Arc<Secret>) -> kube::Result<Duration> {
        let term = Term::Secret(Key::of(&*secret));
        let is_named = self.caches.infra_machines.any(&term, |_| true)
            || self.caches.templates.any(&term, |_| true);
        // If `clusterctl move` left the Secret behind, the moved VMs would be out of reach.
        if is_named && !secret.labels().contains_key(MOVE_LABEL) {
            let patch = json!({ "metadata": { "labels": { MOVE_LABEL: "" } } });
            return self.credentials.services.server.patch(&*secret, patch).await.map(|_| RESYNC);
        }
        self.credentials.clone().reconcile(secret).await
    }
}
