//! The driver's resident memory, as Linux reports it.

use std::{ops::Range, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use tokio::time::sleep;
use vmdriver::{
    testkit::mock::ready,
    v1::{DeleteVmRequest, GetVmRequest, ListVmsRequest},
};

use crate::{
    figures::{note, target},
    rig::{Rig, UNPACED, create, scope},
};

const CALLS_PER_VM: usize = 4;

pub async fn idle() {
    let rig = Rig::start(&[], |_| {}).await;
    let missing = GetVmRequest { scope: scope(), name: "none".into(), ..Default::default() };
    rig.client.get_vm(missing).await.unwrap_err();
    target("idle after one call, MiB", rig.memory("VmRSS"), 25.0);
    note(format_args!("{:.1} MiB of that are the program's own pages", rig.memory("RssFile")));
}

pub async fn watching() {
    let rig = Rig::start(&[], |_| {}).await;
    rig.seed(10_000).await;
    let watch = rig.watch(10_000).await;
    sleep(Duration::from_secs(60)).await;
    target("peak in a minute of watching 10,000 VMs, MiB", rig.memory("VmHWM"), 100.0);
    drop(watch);
}

pub async fn under_load() {
    // The rig's VMs have ten tags.
    let rig = Rig::start(UNPACED, |_| {}).await;
    rig.seed(1_000).await;
    let list = async |_| {
        let request = ListVmsRequest { scope: scope(), ..Default::default() };
        assert_eq!(rig.client.list_vms(request).await.unwrap().vms.len(), 1_000);
    };
    join_all((0..100).map(list)).await;
    target("peak with 100 listings at once of 1,000 VMs, MiB", rig.memory("VmHWM"), 128.0);

    let rig = Rig::start(UNPACED, |settings| {
        // The mock's own tables would fill up otherwise.
        (settings.linger, settings.token_lifetime) =
            (Duration::from_secs(2), Duration::from_secs(2));
    })
    .await;
    churn(&rig, 0..10_000 / CALLS_PER_VM).await;
    let early = rig.memory("VmRSS");
    churn(&rig, 10_000 / CALLS_PER_VM..100_000 / CALLS_PER_VM).await;
    let late = rig.memory("VmRSS");
    note(format_args!("{early:.1} MiB after 10,000 calls, {late:.1} MiB after 100,000"));
    target("after 100,000 calls, over after 10,000", late / early, 1.1);
}

/// Each VM has a name that was never used: a get that fails, a create, a get and a delete.
async fn churn(rig: &Rig, vms: Range<usize>) {
    let life = async |n| {
        let name = format!("vm-{n}");
        let get = GetVmRequest { scope: scope(), name: name.clone(), ..Default::default() };

        rig.client.get_vm(get.clone()).await.unwrap_err();
        rig.client.create_vm(create(n, ready::spec())).await.unwrap();
        rig.client.get_vm(get).await.unwrap();
        rig.client
            .delete_vm(DeleteVmRequest { scope: scope(), name, ..Default::default() })
            .await
            .unwrap();
    };
    stream::iter(vms).for_each_concurrent(32, life).await;
}
