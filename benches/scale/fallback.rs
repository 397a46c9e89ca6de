//! A thousand VMs, launched one by one, whose best choices have no capacity; and a thousand look-ups
//! of one spec.

use std::time::Duration;

use futures::future::join_all;
use vmdriver::{
    testkit::mock::{Capacity, ready},
    v1::{CreateVmRequest, ResolveSpecRequest, VmSpec},
};

use crate::{
    figures::{note, target},
    rig::{Rig, create, launch_bound},
};

const VMS: usize = 1000;

/// A request for the VM `vm-{n}`, with six types in three zones to choose from.
pub fn request(n: usize) -> CreateVmRequest {
    let spec = VmSpec { instance_profile: ready::PROFILE.into(), ..VmSpec::default() };
    CreateVmRequest { choices: Some(ready::choices()), ..create(n, spec) }
}

pub async fn no_capacity() {
    let rig = Rig::tenfold().await;
    for name in &ready::INSTANCE_TYPES[..4] {
        rig.control.set_capacity(Capacity::none().instance_type(name)).await.unwrap();
    }
    let (_, seconds) = rig.launch_all((0..VMS).map(request), Duration::from_secs(300)).await;
    target("RunInstances for each VM", rig.launches().await as f64 / VMS as f64, 1.1);
    target("last launch, over what the bucket allows", seconds / launch_bound(VMS), 1.15);
}

pub async fn resolve() {
    let calls_of = async |resolves| {
        let rig = Rig::at_ec2s_rates().await;
        let CreateVmRequest { scope, spec, choices, .. } = request(0);
        let request = ResolveSpecRequest { scope, spec, choices, ..Default::default() };
        for resolved in
            join_all((0..resolves).map(|_| rig.client.resolve_spec(request.clone()))).await
        {
            assert_eq!(resolved.unwrap().candidates.len(), 18);
        }
        rig.calls().await.0
    };
    let (alone, at_once) = (calls_of(1).await, calls_of(VMS).await);
    note(format_args!("one resolve makes {alone} calls to AWS, and 1,000 at once make {at_once}"));
    target("calls of 1,000, over those of one", at_once as f64 / alone as f64, 3.0);
}
