//! Gets, watches and lists.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};
use vmdriver::v1::{GetVmRequest, ListVmsRequest};

use crate::{
    baseline,
    figures::{medians, note, target},
    rig::{LATENCY, Rig, TENFOLD, scope},
};

pub async fn get() {
    let folder = tempfile::tempdir().unwrap();
    let socket = format!("--listen=unix://{}/driver.sock", folder.path().display());
    for (transport, listen) in [("TCP", "--listen=127.0.0.1:0"), ("a Unix socket", &socket)] {
        note(format_args!("over {transport}"));
        get_from(&[TENFOLD, &[listen]].concat()).await;
    }
}

async fn get_from(flags: &[&str]) {
    let rig = Rig::start(flags, |settings| settings.latency = Duration::from_millis(20)).await;
    let (id, ec2) = (rig.seed(1).await.remove(0), rig.sdk(RetryConfig::standard()));
    let request = GetVmRequest { scope: scope(), provider_id: id.clone(), ..Default::default() };
    let through_driver = async || drop(rig.client.get_vm(request.clone()).await.unwrap());
    let direct = async || drop(baseline::get(&ec2, &id).await.unwrap());
    let [through_driver, direct] = medians(251, through_driver, direct).await;
    note(format_args!("GetVm {through_driver:.2} ms, the SDK {direct:.2} ms"));
    target("median, over the SDK's", through_driver / direct, 1.05);

    // As idle before the call as above, since waking a core is much of the cost.
    let refused = async || drop(rig.client.get_vm(GetVmRequest::default()).await.unwrap_err());
    let [hop, _] = medians(51, refused, async || sleep(Duration::from_millis(20)).await).await;
    note(format_args!("a GetVm that is refused with no cloud call: {hop:.2} ms"));
}

pub async fn watch() {
    let calls = async |watchers| {
        let rig = Rig::start(&[], |settings| settings.latency = LATENCY).await;
        rig.seed(100).await;
        let end = Instant::now() + Duration::from_secs(30);
        let _watches = join_all((0..watchers).map(|_| rig.watch(100))).await;
        sleep_until(end).await;
        rig.calls().await.0
    };
    let (one, hundred) = tokio::join!(calls(1), calls(100));
    note(format_args!("in 30 s: {one} EC2 calls for one watcher, {hundred} for 100"));
    target("calls for 100 watchers, over those for one", hundred as f64 / one as f64, 1.0);
}

pub async fn list() {
    let (small, large) = (Rig::start(TENFOLD, |_| {}).await, Rig::start(TENFOLD, |_| {}).await);
    small.seed(1000).await;
    large.seed(10_000).await;
    let [small, large] =
        medians(15, async || list_all(&small, 1000).await, async || list_all(&large, 10_000).await)
            .await;
    note(format_args!("1,000 VMs {small:.0} ms, 10,000 VMs {large:.0} ms"));
    target("time for 10,000, over that for 1,000", large / small, 11.0);
}

async fn list_all(rig: &Rig, expected: usize) {
    let (mut request, mut listed) = (ListVmsRequest { scope: scope(), ..Default::default() }, 0);
    loop {
        let page = rig.client.list_vms(request.clone()).await.unwrap();
        listed += page.vms.len();
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return assert_eq!(listed, expected);
        }
    }
}
