//! Consoles, status checks, scheduled events and spot interruptions.

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::time::sleep;
use vmdriver::testkit::mock::{Console, Seed, StatusCheck, VmChange};

use super::*;

async fn console(ec2: &Client, id: &str, latest: bool) -> Option<Vec<u8>> {
    let reply = ec2.get_console_output().instance_id(id).latest(latest).send().await.unwrap();
    reply.output.map(|text| BASE64_STANDARD.decode(text).unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_posted_console_lags_behind_the_live_one() {
    let (cloud, ec2) = setup();
    cloud.add_console(Console::new("web-*", "boot\n").posted_after(60 * SECOND));
    let named =
        |name| launch(&ec2).tag_specifications(tagged(ResourceType::Instance, "Name", name));
    let (web, other) = (launched(named("web-1")).await, launched(named("db-1")).await);
    assert_eq!(console(&ec2, &web, true).await, None);
    sleep(SECOND).await;
    assert_eq!(console(&ec2, &web, true).await.unwrap(), b"boot\n");
    assert_eq!((console(&ec2, &web, false).await, console(&ec2, &other, true).await), (None, None));

    sleep(60 * SECOND).await;
    cloud.change_vm(&web, VmChange::Print("join\n".into()));
    assert_eq!(console(&ec2, &web, false).await.unwrap(), b"boot\n");
    cloud.change_vm(&web, VmChange::Terminate);
    assert_eq!(console(&ec2, &web, false).await.unwrap(), b"boot\njoin\n");
}

#[tokio::test(start_paused = true)]
async fn a_console_keeps_its_last_64_kb_and_is_live_on_nitro_only() {
    let (cloud, ec2) = setup();
    let id = launched(launch(&ec2).instance_type("t2.micro".into())).await;
    let tail = vec![0xff; 65_536];
    cloud.change_vm(&id, VmChange::ConsoleBytes([&b"lost"[..], &tail].concat()));
    assert_eq!(console(&ec2, &id, false).await, Some(tail));
    let live = ec2.get_console_output().instance_id(id).latest(true).send().await;
    assert_eq!(refusal(live), "400 UnsupportedOperation");
}

#[tokio::test(start_paused = true)]
async fn status_checks_are_filtered_and_show_running_vms_by_default() {
    let (cloud, ec2) = setup();
    let ids = cloud.seed(Seed { count: 101, ..Seed::default() });
    cloud.change_vm(&ids[7], VmChange::Impair(StatusCheck::System));
    cloud.change_vm(&ids[8], VmChange::Impair(StatusCheck::Ebs));
    cloud.change_vm(&ids[9], VmChange::Stop);
    let go = || ec2.describe_instance_status();
    let impaired = go().filters(filter("system-status.status", &["impaired"]));
    let reply = impaired.clone().send().await.unwrap();
    let [status] = reply.instance_statuses() else { panic!("{reply:?}") };
    assert_eq!(status.instance_id(), Some(&*ids[7]));
    assert!(status.system_status().unwrap().details()[0].impaired_since().is_some());
    cloud.change_vm(&ids[7], VmChange::Recover);
    assert_eq!(impaired.send().await.unwrap().instance_statuses(), []);

    for (all, count) in [(false, 100), (true, 101)] {
        let pages = go().include_all_instances(all).max_results(30).into_paginator().items();
        assert_eq!(pages.send().try_collect().await.unwrap().len(), count);
    }
    let cases = [
        (go().set_instance_ids(Some(ids.clone())), "InvalidRequest"),
        (go().instance_ids(&ids[0]).max_results(5), "InvalidParameterCombination"),
        (go().instance_ids("i-00000000"), "InvalidInstanceID.NotFound"),
        (go().filters(filter("tag:Name", &["a"])), "InvalidParameterValue"),
        (go().filters(filter("instance-id", &[&ids[0]])), "InvalidParameterValue"),
    ];
    for (row, (request, code)) in cases.into_iter().enumerate() {
        assert_eq!(refusal(request.send().await), format!("400 {code}"), "row {row}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retirement_stops_its_vm_unless_it_is_canceled() {
    let (cloud, ec2) = setup();
    let ids = cloud.seed(Seed { count: 3, ..Seed::default() });
    let event = |code: &str| VmChange::Schedule { code: code.into(), after: 60 * SECOND };
    assert!(!cloud.change_vm(&ids[0], event("retirement")));
    assert!(ids[..2].iter().all(|id| cloud.change_vm(id, event("instance-retirement"))));
    cloud.change_vm(&ids[1], VmChange::CancelEvents);
    let first_words = async || {
        let request = ec2.describe_instance_status().include_all_instances(true);
        let reply = request.filters(filter("event.code", &["*"])).send().await.unwrap();
        let events = reply.instance_statuses().iter().flat_map(|it| it.events());
        Vec::from_iter(
            events.map(|it| it.description().unwrap().split(' ').next().unwrap().to_owned()),
        )
    };
    assert_eq!(first_words().await, ["The", "[Canceled]"]);
    assert_eq!(state(&ec2, &ids[0]).await, "running");
    sleep(61 * SECOND).await;
    assert_eq!(first_words().await, ["[Completed]", "[Canceled]"]);
    assert_eq!([state(&ec2, &ids[0]).await, state(&ec2, &ids[1]).await], ["stopped", "running"]);
}

#[tokio::test(start_paused = true)]
async fn an_interruption_shows_in_the_request_two_minutes_before_the_vm_ends() {
    let (cloud, ec2) = setup();
    let (taken, marked) = (launched(spot(&ec2)).await, launched(spot(&ec2)).await);
    assert!(!cloud.change_vm(&launched(launch(&ec2)).await, VmChange::Interrupt));
    let statuses = async |codes: &[&str]| {
        let request = ec2.describe_spot_instance_requests().filters(filter("status-code", codes));
        let reply = request.send().await.unwrap();
        let requests = reply.spot_instance_requests().iter();
        let both = requests.map(|it| (it.state().unwrap(), it.status().unwrap().code().unwrap()));
        Vec::from_iter(both.map(|(state, code)| format!("{state} {code}")))
    };
    assert_eq!(statuses(&["*"]).await, ["active fulfilled"; 2]);
    cloud.change_vm(&taken, VmChange::Interrupt);
    cloud.change_vm(&marked, VmChange::MarkForTermination(10 * SECOND));
    assert_eq!(statuses(&["marked-*"]).await, ["active marked-for-termination"]);
    sleep(119 * SECOND).await;
    let over = ["closed instance-terminated-no-capacity", "closed instance-terminated-by-price"];
    assert_eq!(statuses(&["*"]).await, over);
    assert_eq!(state(&ec2, &taken).await, "running");
    sleep(2 * SECOND).await;
    let reason = describe(&ec2, &taken).await.unwrap().state_reason.unwrap();
    assert_eq!(reason.code(), Some("Server.SpotInstanceTermination"));
}
