//! One controller with its API server, driver and cloud, and a stand-in for kubelets.

use std::{collections::HashSet, sync::Arc, time::Duration};

use clap::Parser;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::ObjectReference};
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use vmdriver::{
    client::Client,
    driver::{self, Driver},
    server::Server,
    testkit::mock::{self, Cloud, ready},
};
use vmdriver_controller::{
    pools::{app, options::Options},
    runtime::{api_server::ApiServer, clock::Clock, process::Leader, telemetry::Telemetry},
};

use crate::api_server::{ApiDouble, NAMESPACE, text};

/// A paused clock jumps to the next timer whenever no task can run, even while bytes are on their
/// way through the driver's socket. Waking this often keeps each jump far below any deadline.
const TICK: Duration = Duration::from_millis(20);
/// How often the kubelets act, and the test looks.
const STEP: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_mins(15);
/// This is just after the times in the stored resources that tests load.
const EPOCH: Timestamp = Timestamp::constant(1_798_210_800, 0);

pub struct World {
    pub api: ApiDouble,
    pub cloud: Cloud,
    /// The true time, which the cloud has too.
    pub clock: Clock,
    /// How far the time of day on the controller's host is ahead of the true time.
    host_clock_error: SignedDuration,
    /// The Node that a running VM registers, if any.
    pub kubelet: fn(&mock::Vm) -> Option<Value>,
    /// For the next start.
    pub flags: Vec<&'static str>,
    registered: HashSet<String>,
    pub driver: Server,
    pub telemetry: Arc<Telemetry>,
    pub controller: JoinSet<()>,
}

impl World {
    /// With the Secrets `aws` and `bootstrap`, and a controller that runs.
    pub async fn new() -> Self {
        let cloud = Cloud::starting_at(EPOCH, 1);
        let clock = Clock::starting_at(cloud.now().try_into().unwrap());
        let driver = start_driver(&cloud).await;
        let mut world = Self {
            api: ApiDouble::new(clock.clone()),
            cloud,
            clock,
            host_clock_error: SignedDuration::ZERO,
            kubelet: |vm| Some(node(vm)),
            flags: Vec::new(),
            registered: HashSet::new(),
            driver,
            telemetry: Telemetry::new("test"),
            controller: JoinSet::new(),
        };
        world.add("namespaces", "kube-system", json!({}));
        world.add_secret("aws", key(ready::SECRET));
        world.add_secret("bootstrap", json!({ "userData": ByteString("join".into()) }));
        world.start();
        world
    }

    /// Starts a controller, in place of the one that runs.
    pub fn start(&mut self) {
        let options = Options::parse_from([app::NAME, "--cluster=demo"].iter().chain(&self.flags));
        self.telemetry = Telemetry::new("test");
        self.controller = app::start(&options, self.leader());
    }

    /// What a controller that has just won its Lease would be given.
    pub fn leader(&self) -> Leader {
        let driver = Client::connect_lazy(&self.driver.url()).unwrap();
        let (name, namespace) = (Some(app::NAME.to_owned()), Some(NAMESPACE.to_owned()));
        let lease = ObjectReference { name, namespace, ..ObjectReference::default() };
        Leader { server: self.server(), driver, telemetry: self.telemetry.clone(), lease }
    }

    pub fn stop(&mut self) {
        self.controller = JoinSet::new();
    }

    /// Gives the next controller a driver that remembers nothing.
    pub async fn restart_driver(&mut self) {
        self.driver = start_driver(&self.cloud).await;
    }

    pub fn server(&self) -> ApiServer {
        let clock = Clock::starting_at(self.clock.now() + self.host_clock_error);
        ApiServer::new(self.api.client(), app::NAME, clock, self.telemetry.clone())
    }

    /// Moves the time of day on the controller's host. A controller reads that only when it starts.
    pub fn jump_clock(&mut self, seconds: i64) {
        self.host_clock_error += SignedDuration::from_secs(seconds);
    }

    /// Stops the controller, and removes all such objects with no regard for finalizers. Returns them
    /// as a backup has them.
    pub fn take(&mut self, resource: &str) -> Vec<Value> {
        self.stop();
        let objects = self.api.list(resource);
        for name in objects.iter().map(|object| text(&object["metadata"]["name"])) {
            self.patch(resource, name, json!({ "metadata": { "finalizers": null } }));
            self.delete(resource, name);
        }
        objects
    }

    pub async fn pass(&mut self, seconds: u64) {
        self.throughout(seconds, "", |_| true).await;
    }

    /// Lets time pass until `holds`, and returns how many seconds that took.
    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> u64 {
        let began = Instant::now();
        while !holds(self) {
            assert!(began.elapsed() < PATIENCE, "gave up on {what}:\n{}", self.dump());
            self.step().await;
        }
        began.elapsed().as_secs()
    }

    pub async fn throughout(&mut self, seconds: u64, what: &str, holds: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while began.elapsed().as_secs() < seconds {
            self.step().await;
            assert!(holds(self), "it stopped being true that {what}:\n{}", self.dump());
        }
    }

    /// Waits until the machine's status has this reason, and returns that status.
    pub async fn until_reason(&mut self, name: &str, reason: &str) -> Value {
        self.until(reason, |world| world.machine(name)["status"]["reason"] == reason).await;
        self.machine(name)["status"].take()
    }

    pub async fn until_pool_reason(&mut self, reason: &str) {
        self.until(reason, |world| world.pool()["status"]["reason"] == reason).await;
    }

    pub async fn until_machines(&mut self, count: usize) -> Vec<String> {
        self.until("that many machines", |world| world.names().len() == count).await;
        self.names()
    }

    pub async fn until_gone(&mut self, name: &str) -> u64 {
        self.until("its removal", |world| world.machine(name).is_null()).await
    }

    /// Waits until the pool has just `count` machines, all ready and up to date, and returns their names.
    pub async fn until_pool_is_ready(&mut self, count: usize) -> Vec<String> {
        self.until("a ready pool", |world| {
            let pool = world.pool();
            let ready = condition(&pool, "MachinesReady");
            ready["status"] == "True"
                && ready["observedGeneration"] == pool["metadata"]["generation"]
                && condition(&pool, "RollingOut")["status"] == "False"
                && pool["status"]["readyReplicas"] == count
                && world.names().len() == count
        })
        .await;
        self.names()
    }

    async fn step(&mut self) {
        let end = Instant::now() + STEP;
        while Instant::now() < end {
            sleep(TICK).await;
        }
        if let Some(ended) = self.controller.try_join_next() {
            panic!("a task of the controller ended: {ended:?}");
        }
        for vm in self.cloud.vms().iter().filter(|vm| vm.state == mock::State::Running) {
            if !self.registered.contains(&vm.id)
                && let Some(node) = (self.kubelet)(vm)
            {
                self.registered.insert(vm.id.clone());
                self.api.create("nodes", node).unwrap();
            }
        }
    }

    fn dump(&self) -> String {
        let objects = ["machinepools", "vmdrivermachines", "machines", "nodes"]
            .into_iter()
            .flat_map(|it| self.api.list(it));
        objects.take(12).map(|object| object.to_string()).collect::<Vec<_>>().join("\n")
    }

    pub fn add(&self, resource: &str, name: &str, mut object: Value) {
        object["metadata"]["name"] = json!(name);
        self.api.create(resource, object).unwrap();
    }

    pub fn add_secret(&self, name: &str, data: Value) {
        self.add("secrets", name, json!({ "data": data }));
    }

    /// `changes` is a merge patch for a spec that launches.
    pub fn add_machine(&self, name: &str, changes: Value) {
        self.add("machines", name, json!({ "spec": machine_spec(changes) }));
    }

    pub fn add_pool(&self, replicas: u32, changes: Value) {
        let spec = json!({ "replicas": replicas, "template": { "spec": machine_spec(changes) } });
        self.add("machinepools", "pool", json!({ "spec": spec }));
    }

    pub fn add_pod(&self, name: &str, node: &str, labels: Value) {
        let spec = json!({ "nodeName": node, "containers": [] });
        self.add("pods", name, json!({ "metadata": { "labels": labels }, "spec": spec }));
    }

    pub fn patch(&self, resource: &str, name: &str, patch: Value) {
        self.api.patch(resource, name, &patch).unwrap();
    }

    pub fn delete(&self, resource: &str, name: &str) {
        self.api.delete(resource, name).unwrap();
    }

    pub fn edit_pool(&self, spec: Value) {
        self.patch("machinepools", "pool", json!({ "spec": spec }));
    }

    pub fn edit_template(&self, spec: Value) {
        self.edit_pool(json!({ "template": { "spec": spec } }));
    }

    /// Null if there is none.
    pub fn machine(&self, name: &str) -> Value {
        self.api.get("machines", name).unwrap_or_default()
    }

    pub fn pool(&self) -> Value {
        self.api.get("machinepools", "pool").unwrap_or_default()
    }

    /// Of all machines, oldest first.
    pub fn names(&self) -> Vec<String> {
        self.api
            .list("machines")
            .iter()
            .map(|it| text(&it["metadata"]["name"]).to_owned())
            .collect()
    }

    /// The reasons of the events about an object, in no order.
    pub fn events(&self, name: &str) -> Vec<String> {
        let events = self.api.list("events");
        let about = events.iter().filter(|event| event["regarding"]["name"] == name);
        about.map(|event| text(&event["reason"]).to_owned()).collect()
    }

    /// The notes of an object's events with this reason.
    pub fn notes(&self, name: &str, reason: &str) -> Vec<String> {
        let events = self.api.list("events");
        let such =
            events.iter().filter(|it| it["regarding"]["name"] == name && it["reason"] == reason);
        such.map(|event| text(&event["note"]).to_owned()).collect()
    }

    pub fn has_metric(&self, sample: &str) -> bool {
        self.telemetry.scrape().unwrap().lines().any(|line| line == format!("test_{sample}"))
    }

    pub fn live_vms(&self) -> Vec<mock::Vm> {
        self.cloud.vms().into_iter().filter(|vm| vm.state.is_live()).collect()
    }

    /// The id of the machine's latest VM, which is also the name of its Node.
    pub fn vm_id(&self, machine: &str) -> String {
        self.cloud.vms().into_iter().rfind(|vm| vm.name() == machine).unwrap().id
    }
}

async fn start_driver(cloud: &Cloud) -> Server {
    let driver = Driver::new(cloud.sdk_config_in_memory(), driver::Config::default());
    Server::loopback(driver).await.unwrap()
}

/// The data of a credentials Secret.
pub fn key(secret: &str) -> Value {
    json!({ "accessKeyID": ByteString(ready::KEY_ID.into()), "secretAccessKey": ByteString(secret.into()) })
}

/// A Ready Node with the VM's provider id.
pub fn node(vm: &mock::Vm) -> Value {
    json!({
        "metadata": { "name": vm.id },
        "spec": { "providerID": format!("aws:///{}/{}", vm.zone, vm.id) },
        "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
    })
}

/// Null if the object has none of that type.
pub fn condition(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

fn machine_spec(changes: Value) -> Value {
    let mut spec = json!({
        "credentialsSecretRef": { "name": "aws" },
        "userDataSecretRef": { "name": "bootstrap" },
        "vm": { "image": ready::IMAGE, "instanceType": ready::INSTANCE_TYPE, "subnet": ready::SUBNET },
    });
    json_patch::merge(&mut spec, &changes);
    spec
}
