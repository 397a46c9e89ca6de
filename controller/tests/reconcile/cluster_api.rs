//! The provider for Cluster API, with the test in the part of Cluster API's own controllers.
//!
//! `e2e/test_cluster_api.py` has the real ones.

mod crashes;
mod identity;
mod inheritance;
mod life;
mod orphans;
mod refusals;
mod scale;
mod templates;
mod zones;

use clap::Parser;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use vmdriver::testkit::mock::ready;
use vmdriver_controller::{cluster_api, runtime::telemetry::Telemetry};

use crate::{
    api_server::text,
    world::{World, condition},
};

const OURS: &str = "vmdrivermachines";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const SET_LABEL: &str = "cluster.x-k8s.io/set-name";

impl World {
    /// With a provider that runs, and the Cluster `demo`, which has no infrastructure cluster.
    async fn with_provider(flags: &[&str]) -> Self {
        let mut world = Self::new().await;
        world.kubelet = |_| None;
        world.start_provider(flags);
        let status = json!({ "initialization": { "infrastructureProvisioned": true } });
        world.add("clusters", "demo", json!({ "spec": {}, "status": status }));
        world
    }

    pub fn start_provider(&mut self, flags: &[&str]) {
        // The API server's double has one namespace.
        let always = [cluster_api::NAME, "--capa-namespace=test"];
        let options = cluster_api::Options::parse_from(always.iter().chain(flags));
        self.telemetry = Telemetry::new("test");
        self.controller = cluster_api::start(&options, self.leader());
    }

    /// Adds a Machine, its bootstrap Secret and its VmdriverMachine. `changes` is a merge patch for a
    /// spec that launches.
    fn add_worker(&self, name: &str, changes: Value) {
        self.add_secret(name, json!({ "value": ByteString("#cloud-config\n".into()) }));
        let spec = json!({
            "clusterName": "demo",
            "bootstrap": { "dataSecretName": name },
            "infrastructureRef": { "kind": "VmdriverMachine", "name": name },
        });
        self.add("machines", name, json!({ "spec": spec }));
        let labels = json!({
            CLUSTER_LABEL: "demo",
            "cluster.x-k8s.io/deployment-name": "md",
            SET_LABEL: "md-1",
        });
        let metadata = json!({ "labels": labels, "ownerReferences": [owner("Machine", name)] });
        self.add(OURS, name, json!({ "metadata": metadata, "spec": worker_spec(changes) }));
    }

    /// Deletes a Machine and then its VmdriverMachine, as Cluster API does.
    fn delete_worker(&self, name: &str) {
        self.delete("machines", name);
        self.delete(OURS, name);
    }

    /// Null if there is none.
    fn ours(&self, name: &str) -> Value {
        self.api.get(OURS, name).unwrap_or_default()
    }

    fn ready(&self, name: &str) -> Value {
        condition(&self.ours(name), "Ready")
    }

    /// Waits until `Ready` has this reason, and returns its message.
    async fn until_ready_is(&mut self, name: &str, reason: &str) -> String {
        self.until(reason, |world| world.ready(name)["reason"] == reason).await;
        text(&self.ready(name)["message"]).to_owned()
    }

    fn report_node(&self, name: &str) {
        let ready = json!({ "type": "NodeReady", "status": "True" });
        let status = json!({ "nodeRef": { "name": "node" }, "conditions": [ready] });
        self.patch("machines", name, json!({ "status": status }));
    }
}

fn worker_spec(changes: Value) -> Value {
    let vm = json!({ "image": ready::IMAGE, "instanceType": "m5.large", "subnet": ready::SUBNET });
    let mut spec = json!({ "credentialsSecretRef": { "name": "aws" }, "vm": vm });
    json_patch::merge(&mut spec, &changes);
    spec
}

fn owner(kind: &str, name: &str) -> Value {
    json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "name": name, "uid": "any" })
}

fn annotation(key: &str, value: Option<&str>) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}
