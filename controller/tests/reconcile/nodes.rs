//! What kubelets and Kubernetes' own controllers would do to Nodes.

use serde_json::{Value, json};

use crate::world::World;

impl World {
    /// Sets the Node's `Ready` condition to `True`, `False` or `Unknown`.
    pub fn set_node_ready(&self, node: &str, status: &str) {
        let ready =
            json!({ "type": "Ready", "status": status, "lastTransitionTime": self.clock.now() });
        self.patch("nodes", node, json!({ "status": { "conditions": [ready] } }));
    }

    /// As [`set_node_ready`](Self::set_node_ready), for the Nodes of these machines.
    pub fn set_nodes_of(&self, machines: &[String], status: &str) {
        machines.iter().for_each(|machine| self.set_node_ready(&self.vm_id(machine), status));
    }

    /// Null if the machine has no Node.
    pub fn node_of(&self, machine: &str) -> Value {
        self.api.get("nodes", &self.vm_id(machine)).unwrap_or_default()
    }

    pub fn is_deleting(&self, machine: &str) -> bool {
        !self.machine(machine)["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn has_live_vm(&self, machine: &str) -> bool {
        self.live_vms().iter().any(|vm| vm.name() == machine)
    }

    /// Sets one of the controller's annotations, or with null removes it.
    pub fn annotate(&self, resource: &str, name: &str, annotation: &str, value: Value) {
        let annotations = json!({ format!("vmdriver.internal/{annotation}"): value });
        self.patch(resource, name, json!({ "metadata": { "annotations": annotations } }));
    }
}
