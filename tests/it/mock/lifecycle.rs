//! States, termination, and what outlives a VM.

use aws_sdk_ec2::types::{
    AttributeBooleanValue, InstanceMarketOptionsRequest,
    InstanceNetworkInterfaceSpecification as Interface, SpotMarketOptions,
};
use tokio::time::sleep;
use vmdriver::testkit::mock::{State, VmChange};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_vm_goes_through_its_states_and_vanishes() {
    let (cloud, ec2) = setup();
    cloud.configure(|it| (it.start_time, it.end_time) = (10 * SECOND, 5 * SECOND));
    let id = launched(launch(&ec2)).await;
    let after = async |seconds| {
        sleep(seconds * SECOND).await;
        state(&ec2, &id).await
    };
    assert_eq!([after(9).await, after(1).await], ["pending", "running"]);
    ec2.stop_instances().instance_ids(&id).send().await.unwrap();
    assert_eq!([after(4).await, after(1).await], ["stopping", "stopped"]);
    ec2.terminate_instances().instance_ids(&id).send().await.unwrap();
    assert_eq!([after(4).await, after(1).await], ["shutting-down", "terminated"]);

    ec2.terminate_instances().instance_ids(&id).send().await.unwrap();
    let dead = describe(&ec2, &id).await.unwrap();
    assert_eq!((dead.private_dns_name(), dead.private_ip_address()), (Some(""), None));
    assert_eq!(dead.state_reason().unwrap().code(), Some("Client.UserInitiatedShutdown"));
    assert_eq!([after(3599).await, after(1).await], ["terminated", "InvalidInstanceID.NotFound"]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_id_blocks_every_termination_and_a_protected_vm_those_in_its_zone() {
    let (cloud, ec2) = setup();
    let protected = launched(launch(&ec2).disable_api_termination(true)).await;
    let neighbour = launched(launch(&ec2)).await;
    let far = launched(launch(&ec2).subnet_id(ready::SUBNET_B)).await;
    let live = || cloud.vms().iter().map(|vm| vm.state.is_live()).collect::<Vec<_>>();
    let terminate = |first: &str| {
        ec2.terminate_instances().instance_ids(first).instance_ids(&neighbour).instance_ids(&far)
    };

    assert_eq!(refusal(terminate("i-00000000").send().await), "400 InvalidInstanceID.NotFound");
    assert_eq!(live(), [true, true, true]);
    assert_eq!(refusal(terminate(&protected).send().await), "400 OperationNotPermitted");
    assert_eq!(live(), [true, true, false]);
    cloud.change_vm(&protected, VmChange::Protect(false));
    terminate(&protected).send().await.unwrap();
    assert_eq!(live(), [false, false, false]);
}

#[tokio::test(start_paused = true)]
async fn what_is_not_deleted_on_termination_is_left_over() {
    let (cloud, ec2) = setup();
    let kept = Interface::builder().device_index(0).subnet_id(ready::SUBNET);
    let spot = SpotMarketOptions::builder()
        .spot_instance_type("persistent".into())
        .instance_interruption_behavior("stop".into());
    let market = InstanceMarketOptionsRequest::builder().market_type("spot".into());
    let leaky = launch(&ec2)
        .image_id(ready::IMAGE_KEEPS_ROOT)
        .set_subnet_id(None)
        .network_interfaces(kept.delete_on_termination(false).build())
        .instance_market_options(market.clone().spot_options(spot.build()).build());
    for request in [leaky, launch(&ec2).instance_market_options(market.build())] {
        let id = launched(request).await;
        ec2.terminate_instances().instance_ids(id).send().await.unwrap();
    }
    assert_eq!(cloud.leftovers(), [""; 0]);
    sleep(Duration::from_hours(48)).await;

    let volumes = ec2.describe_volumes().send().await.unwrap();
    let open = ec2.describe_spot_instance_requests().filters(filter("state", &["open"]));
    let requests = open.send().await.unwrap();
    let interfaces = ec2.describe_network_interfaces().send().await.unwrap();
    let shown: Vec<_> = (volumes.volumes().iter().map(|it| it.volume_id()))
        .chain(interfaces.network_interfaces().iter().map(|it| it.network_interface_id()))
        .chain(requests.spot_instance_requests().iter().map(|it| it.spot_instance_request_id()))
        .flatten()
        .filter(|&id| id != ready::NETWORK_INTERFACE)
        .collect();
    assert_eq!(shown.len(), 3);
    assert_eq!(cloud.leftovers(), shown);
}

#[tokio::test(start_paused = true)]
async fn with_two_interfaces_each_is_modified_by_its_own_id() {
    let (cloud, ec2) = setup();
    let made = Interface::builder().device_index(0).subnet_id(ready::SUBNET).build();
    let own = Interface::builder().device_index(1).network_interface_id(ready::NETWORK_INTERFACE);
    let both = vec![own.build(), made];
    let go = || launch(&ec2).set_subnet_id(None).set_network_interfaces(Some(both.clone()));
    let id = launched(go()).await;
    assert_eq!(refusal(go().send().await), "400 InvalidNetworkInterface.InUse");

    let off = || AttributeBooleanValue::builder().value(false).build();
    let whole = ec2.modify_instance_attribute().instance_id(&id).source_dest_check(off());
    assert_eq!(refusal(whole.send().await), "400 InvalidInstanceID");
    let one = ec2.modify_network_interface_attribute().source_dest_check(off());
    one.network_interface_id(ready::NETWORK_INTERFACE).send().await.unwrap();
    let vm = cloud.vm(&id).unwrap();
    assert_eq!(vm.state, State::Pending);
    let checks: Vec<_> = vm.interfaces.iter().map(|it| it.source_dest_check).collect();
    assert_eq!(checks, [true, false]);
}
