//! Reports how large a template's machines are, so that the cluster autoscaler can scale from zero.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use vmdriver::{
    ControllerReason, Error,
    status::{Condition, Moment},
    v1::{self, Shape},
};

use super::{
    contract::{self, Cluster},
    inherited::{FRESH, Inherited},
    kinds::{NodeInfo, VmdriverMachineTemplate},
    ready,
};
use crate::{
    runtime::{cache::Cache, queue::RESYNC},
    vm::{
        lifecycle::Services,
        secrets::Account,
        shapes::{architecture, capacity},
    },
};

/// Nothing waits for this status but the autoscaler, so a failed look-up is not repeated sooner.
const MIN_RETRY: Duration = Duration::from_secs(15);

pub struct Templates {
    pub services: Arc<Services>,
    pub clusters: Cache<Cluster>,
    pub inherited: Arc<Inherited>,
}

impl Templates {
    pub async fn reconcile(
        self: Arc<Self>,
        template: Arc<VmdriverMachineTemplate>,
    ) -> kube::Result<Duration> {
        let Services { server, rules, .. } = &*self.services;
        // Cluster API makes the Cluster its owner as soon as a MachineDeployment names it.
        let cluster = contract::cluster_of(&*template).and_then(|key| self.clusters.get(&key));
        let is_active = |cluster: &Arc<Cluster>| {
            cluster.has_infrastructure() && contract::pause(&*template, Some(cluster)).is_none()
        };
        let Some(cluster) = cluster.filter(is_active) else { return Ok(RESYNC) };

        let shapes = self.shapes(&template, &cluster).await;
        let generation = template.metadata.generation.unwrap_or_default();
        let moment = Moment { generation, ..Moment::at(server.clock.now()) };
        // After a failure the last figures stay, since a passing fault must not stop a scale-up.
        let mut status = template.status.clone().unwrap_or_default();
        let (resolved, wait) = match shapes {
            Ok(shapes) => {
                status.capacity = capacity(&shapes);
                status.node_info = Some(node_info(&template, &shapes));
                (Condition::new("Resolved", true, ControllerReason::Resolved, "", moment), RESYNC)
            }
            Err(error) => {
                let message = ready::describe_error(&error);
                let wait =
                    error.retry_after().map_or(rules.permanent_retry, |it| it.max(MIN_RETRY));
                (Condition::new("Resolved", false, error.reason(), message, moment), wait)
            }
        };
        resolved.set_in(&mut status.conditions);
        if template.status.as_ref() != Some(&status) {
            server.patch_status(&*template, &status).await?;
        }
        Ok(wait)
    }

    /// The shape of each candidate.
    async fn shapes(
        &self,
        template: &VmdriverMachineTemplate,
        cluster: &Cluster,
    ) -> Result<Vec<Shape>, Error> {
        let Services { secrets, driver, .. } = &*self.services;
        let worker = &template.spec.template.spec;
        let inheritance = self.inherited.of(cluster, FRESH).await?;
        let (region, cluster_name) = inheritance.place(worker);
        let account = Account {
            namespace: template.namespace().unwrap_or_default(),
            cluster: Some(cluster_name),
            region,
            secret: worker.credentials_secret().map(str::to_owned),
            identity: inheritance.identity_for(worker),
        };
        self.inherited.load_identity(&account, FRESH).await;
        let scope = secrets.scope(&account)?;
        // A MachineDeployment can have lost all its machines, and their VMs can still run.
        self.services.accounts_to_search.add(account);
        let (spec, choices) = inheritance.complete(worker)?;
        let request = v1::ResolveSpecRequest {
            scope: Some(scope),
            spec: Some(spec),
            choices: Some(choices),
            ..Default::default()
        };
        let candidates = driver.resolve_spec(request).await?.candidates;
        Ok(candidates.into_iter().filter_map(|candidate| candidate.shape).collect())
    }
}

fn node_info(template: &VmdriverMachineTemplate, shapes: &[Shape]) -> NodeInfo {
    let system = template.labels().get("kubernetes.io/os");
    NodeInfo {
        architecture: architecture(shapes).map(str::to_owned),
        operating_system: system.map_or("linux", String::as_str).to_owned(),
    }
}
