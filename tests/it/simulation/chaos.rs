//! All that goes wrong in a history.

use std::time::Duration;

use tokio::time::sleep;
use vmdriver::testkit::mock::{Capacity, Fault, VmChange, ready};

use super::{
    batches,
    world::{Setup, Skew, World},
};
use crate::roster::owner_of;

/// With the longest delay, this stays within the four fifths of the window that are promised.
const MAX_HIDE: f64 = 200.0;
const MAX_DELAY: f64 = 35.0;

fn max_hide(world: &World) -> f64 {
    if world.plot.batches { MAX_HIDE - batches::MAX_HIDE_SPREAD } else { MAX_HIDE }
}

/// Chooses among the ways in which EC2 has been seen to behave.
pub fn choose_habits(world: &World) {
    world.cloud.configure(|settings| {
        settings.start_time = world.time_up_to(&[1.0, 20.0]);
        settings.end_time = world.time_up_to(&[1.0, 20.0]);
        settings.latency = world.time_up_to(&[0.0, 0.1, 1.0]);
        settings.hide_time = world.time_up_to(&[0.0, 5.0, 60.0, max_hide(world)]);
        settings.stale_time = world.time_up_to(&[0.0, 5.0, 60.0]);
        settings.default_metadata_tags = world.one_in(4);
        settings.flicker = world.pick(&[0.0, 0.3]);
        settings.linger = Duration::from_secs(world.pick(&[20, 3600]));
        if world.setup == Setup::OneDriver && world.one_in(2) {
            settings.token_lifetime = settings.linger * 2;
        }
        settings.replay_dead = world.one_in(2);
        settings.failure_binds_token = world.one_in(2);
        settings.ragged_pages = world.one_in(5);
        settings.rate_limit_speed = world.pick(&[0.0, 1.0]);
        if world.plot.batches {
            batches::choose_habits(world, settings);
        }
        world.note(format_args!("{settings:?}"));
    });
}

/// Makes trouble until it is dropped.
pub async fn reign(world: &World) {
    loop {
        match world.random(|rng| rng.u8(..12)) {
            0 | 1 if world.setup != Setup::OneDriver => world.restart_a_driver(),
            2 => end_a_vm(world),
            3 => {
                let hide_time = world.time_up_to(&[5.0, 60.0, max_hide(world)]);
                world.note(format_args!("new VMs are hidden for {hide_time:?}"));
                world.cloud.configure(|settings| settings.hide_time = hide_time);
            }
            4 if matches!(world.skew, Skew::Drivers | Skew::All) => set_a_clock(world),
            5 => {
                let ((index, process), is_full) = (world.any_driver(), world.one_in(3));
                world.note(format_args!("driver {index}'s disk is full: {is_full}"));
                process.disk.set_full(is_full);
            }
            _ => {
                let fault = any_fault(world);
                world.note(format_args!("{fault:?}"));
                world.cloud.inject(fault);
            }
        }
        sleep(world.time_up_to(&[0.5, 5.0, 60.0])).await;
    }
}

/// Lets capacity come and go until it is dropped. At first there is little.
pub async fn shift_capacity(world: &World) {
    world.cloud.set_capacity(Capacity::none().zone(world.pick(&['a', 'b'])));
    loop {
        let mut rule =
            world.pick(&[Capacity::none(), Capacity::none(), Capacity::of(1), Capacity::plenty()]);
        rule.instance_type =
            world.one_in(2).then(|| world.pick(&ready::INSTANCE_TYPES[..2]).into());
        rule.zone = world.one_in(2).then(|| world.pick(&['a', 'b', 'c']));
        rule.market = world.one_in(4).then(|| "spot".into());
        world.note(format_args!("{rule:?}"));
        world.cloud.set_capacity(rule);
        if world.one_in(4) {
            let code = world.pick(&["VcpuLimitExceeded", "InsufficientFreeAddressesInSubnet"]);
            world.note(code);
            world.cloud.inject(Fault::error("RunInstances", 400, code, "There is no capacity"));
        }
        sleep(world.time_up_to(&[2.0, 10.0, 100.0])).await;
    }
}

pub fn calm(world: &World) {
    world.note("the faults stop");
    world.processes().iter().for_each(|process| process.disk.set_full(false));
    world.cloud.clear_faults();
    world.cloud.clear_capacity();
    world.cloud.configure(|settings| {
        (settings.hide_time, settings.hide_spread) = (Duration::ZERO, Duration::ZERO);
        settings.instance_quota = None;
    });
}

fn any_fault(world: &World) -> Fault {
    let launch = "RunInstances";
    let others = [
        "DescribeInstances",
        "TerminateInstances",
        "ModifyNetworkInterfaceAttribute",
        "DescribeImages",
        "AssignIpv6Addresses",
        "AssignIpv6Addresses",
        "DescribeNetworkInterfaces",
    ];
    let action = if world.one_in(2) { launch } else { world.pick(&others) };
    let after_acting = |fault: Fault| if world.one_in(4) { fault } else { fault.after_acting() };
    let fault = match world.random(|rng| rng.u8(..11)) {
        0..=2 => after_acting(Fault::disconnect(action)),
        3 => after_acting(Fault::error(
            action,
            500,
            "InternalError",
            "An internal error has occurred",
        )),
        4 => {
            after_acting(Fault::raw(action, world.pick(&[200, 502]), "<html>a proxy's page</html>"))
        }
        5 => Fault::delay(action, world.time_up_to(&[2.0, MAX_DELAY])),
        6 => Fault::delay(action, world.time_up_to(&[2.0, MAX_DELAY])).after_acting(),
        7 => Fault::throttle(action),
        8 => {
            Fault::error(action, 401, "AuthFailure", "AWS was not able to validate the credentials")
        }
        9 => Fault::error(launch, 500, "InsufficientInstanceCapacity", "There is no capacity"),
        _ => Fault::kill("Client.InternalError", "Client.InternalError: Client error on launch"),
    };
    fault.times(world.pick(&[1, 1, 2, 4])).skip(world.pick(&[0, 0, 1]))
}

fn set_a_clock(world: &World) {
    let ahead = world.any_skew();
    let callers = world.callers_clock.seconds_ahead();
    // A caller's slow clock that is put forward makes its earlier times look old: a stated limit.
    if world.skew == Skew::All && world.one_in(2) && (callers >= 0 || ahead < callers) {
        world.note(format_args!("the callers' clock jumps to {ahead} s ahead"));
        return world.callers_clock.set(ahead);
    }
    let (index, process) = world.any_driver();
    world.note(format_args!("driver {index}'s clock jumps to {ahead} s ahead"));
    process.clock.set(ahead);
}

fn end_a_vm(world: &World) {
    let mut live: Vec<_> = world.launched().into_iter().filter(|vm| vm.state.is_live()).collect();
    if world.plot.batches {
        world.random(|rng| rng.shuffle(&mut live));
    }
    // Ending one of two twins would hide them.
    let Some(vm) =
        live.iter().find(|vm| live.iter().filter(|it| owner_of(it) == owner_of(vm)).count() == 1)
    else {
        return;
    };
    let code = "Server.SpotInstanceTermination".to_owned();
    let change = world.pick(&[VmChange::Terminate, VmChange::Kill { message: code.clone(), code }]);
    world.note(format_args!("{}: {change:?}", vm.id));
    world.cloud.change_vm(&vm.id, change);
}
