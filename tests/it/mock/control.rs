//! The cloud over real HTTP, and its control API.

use vmdriver::testkit::mock::{
    Capacity, Console, Control, Fault, Resource, Seed, Server, Settings, VmChange,
};

use super::*;

async fn served() -> (Cloud, Server, Client, Control) {
    let cloud = Cloud::new();
    let server = cloud.spawn(([127, 0, 0, 1], 0).into()).await.unwrap();
    let (ec2, control) = (client(&cloud.sdk_config(&server.url())), Control::new(&server.url()));
    (cloud, server, ec2, control)
}

#[tokio::test]
async fn a_dropped_connection_leaves_a_vm_that_the_control_api_shows() {
    let (cloud, _server, ec2, control) = served().await;
    control.configure(|settings| settings.start_time = Duration::from_hours(1)).await.unwrap();
    control.inject(Fault::disconnect("RunInstances").after_acting()).await.unwrap();
    let error = launch(&ec2).client_token("t").send().await.unwrap_err();
    assert!(matches!(error, SdkError::DispatchFailure(_)), "{error:?}");

    let vms = control.vms().await.unwrap();
    assert_eq!((vms.len(), &*vms[0].token), (1, "t"));
    assert_eq!(vms, cloud.vms());
    assert_eq!(control.calls().await.unwrap(), cloud.calls());
    assert_eq!(control.counts().await.unwrap()["RunInstances"]["disconnected"], 1);
}

#[tokio::test]
async fn the_account_is_changed_and_reset() {
    let (cloud, _server, ec2, control) = served().await;
    let go = || launch(&ec2).key_name("a key/with &=?");
    control.add(Resource::key_pair("a key/with &=?")).await.unwrap();
    let id = launched(go()).await;
    control.remove("a key/with &=?").await.unwrap();
    assert_eq!(refusal(go().send().await), "400 InvalidKeyPair.NotFound");

    control.change_vm(&id, VmChange::Protect(true)).await.unwrap();
    assert!(control.vm(&id).await.unwrap().protected);
    let seeded = control.seed(Seed { count: 3, cluster: "c".into(), ..Seed::default() }).await;
    let in_cluster = control.vms_of("c").await.unwrap().into_iter().map(|vm| vm.id);
    assert_eq!(Vec::from_iter(in_cluster), seeded.unwrap());

    control.deny(ready::KEY_ID, "*").await.unwrap();
    control.inject(Fault::throttle("*").forever()).await.unwrap();
    control.reset().await.unwrap();
    assert_eq!((cloud.vms(), cloud.count("*")), (vec![], 0));
    assert_ne!(launched(launch(&ec2)).await, id);
}

#[tokio::test]
async fn capacity_and_consoles_are_set_and_cleared() {
    let (_cloud, _server, ec2, control) = served().await;
    control.configure(|settings| settings.start_time = Duration::ZERO).await.unwrap();
    control.set_capacity(Capacity::none().caller(ready::KEY_ID)).await.unwrap();
    control.for_caller("AKIAOTHER").clear_capacity().await.unwrap();
    assert_eq!(refusal(launch(&ec2).send().await), "500 InsufficientInstanceCapacity");
    control.clear_capacity().await.unwrap();

    let console_of_new_vm = async || {
        let id = launched(launch(&ec2)).await;
        ec2.get_console_output().instance_id(id).send().await.unwrap().output
    };
    control.add_console(Console::new("*", "boot")).await.unwrap();
    assert_eq!(console_of_new_vm().await.as_deref(), Some("Ym9vdA=="));
    control.clear_consoles().await.unwrap();
    assert_eq!(console_of_new_vm().await, None);
}

#[tokio::test]
async fn one_caller_has_settings_faults_and_calls_of_its_own() {
    let (_cloud, _server, ec2, control) = served().await;
    let (mine, other) = (control.for_caller(ready::KEY_ID), control.for_caller("AKIAOTHER"));
    other.configure(|settings| settings.hide_time = Duration::from_hours(1)).await.unwrap();
    control.inject(Fault::throttle("*").caller(ready::KEY_ID).forever()).await.unwrap();
    other.clear_faults().await.unwrap();
    assert_eq!(refusal(launch(&ec2).send().await), "503 RequestLimitExceeded");
    mine.clear_faults().await.unwrap();

    describe(&ec2, &launched(launch(&ec2)).await).await.unwrap();
    assert_eq!(control.configure(|_| {}).await.unwrap(), Settings::default());
    assert_eq!((mine.calls().await.unwrap().len(), other.calls().await.unwrap().len()), (3, 0));
}

#[tokio::test]
async fn a_bad_control_request_is_refused_with_its_reason() {
    let (cloud, _server, _, control) = served().await;
    let on_demand = cloud.seed(Seed::default()).remove(0);
    let errors = [
        (control.change_vm(&on_demand, VmChange::Interrupt).await, "not a live spot VM"),
        (control.set_capacity(Capacity::none().market("Spot")).await, "market must be"),
        (control.set_capacity(Capacity::none().instance_type("m5")).await, "no instance type"),
        (control.inject(Fault::raw("*", 42, "")).await, "status must be"),
        (control.inject(Fault::throttle("RunInstance")).await, "no action"),
        (control.deny("a", "ec2:RunInstances").await, "no action"),
        (
            control.inject(Fault { action: "CreateTags".into(), ..Fault::kill("", "") }).await,
            "kill",
        ),
        (control.configure(|it| it.flicker = 7.0).await.map(drop), "flicker"),
        (control.configure(|it| it.rate_limit_speed = -1.0).await.map(drop), "rate_limit_speed"),
        (control.add(Resource::profile("")).await, "needs its id"),
        (control.seed(Seed { subnet: "gone".into(), ..Seed::default() }).await.map(drop), "subnet"),
        (control.remove("nothing").await, "there is no nothing"),
        (control.change_vm("i-0", VmChange::Stop).await, "there is no i-0"),
    ];
    for (result, text) in errors {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}
