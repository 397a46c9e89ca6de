use super::*;
use crate::pools::{drain::DrainCost, gate::Tally};

const DAY: i64 = 86_400;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn goal(desired: usize, max_surge: usize, max_unavailable: usize) -> Goal {
    let replace_after = Duration::from_secs(30);
    Goal { desired, max_surge, max_unavailable, replace_after, ..Goal::default() }
}

fn ready() -> MachineFacts {
    MachineFacts { has_vm: true, ready: true, joined: Some(at(0)), ..MachineFacts::default() }
}

fn stuck(since: i64) -> MachineFacts {
    MachineFacts {
        has_vm: true,
        fault: Some((Fault::NeverJoined, at(since))),
        ..MachineFacts::default()
    }
}

fn unhealthy(since: i64) -> MachineFacts {
    MachineFacts { ready: false, fault: Some((Fault::Unhealthy, at(since))), ..ready() }
}

fn replaced(plan: &Plan) -> Vec<usize> {
    plan.replace.iter().map(|&(index, _)| index).collect()
}

fn old(machine: MachineFacts) -> MachineFacts {
    MachineFacts { outdated: true, ..machine }
}

#[test]
fn scaling_up_does_not_wait_for_machines_on_their_way_out() {
    let leaving = MachineFacts { deleting: true, ..ready() };
    assert_eq!(
        plan(&goal(3, 0, 1), &[ready(), leaving], at(0)),
        Plan { create: 2, ..Plan::default() }
    );
}

#[test]
fn scaling_down_deletes_the_least_useful_first() {
    let newer = MachineFacts { created: at(5), ..ready() };
    let booting = MachineFacts { has_vm: true, ..MachineFacts::default() };
    let machines = [ready(), newer, booting, MachineFacts::default(), stuck(0)];
    assert_eq!(plan(&goal(1, 1, 0), &machines, at(0)).delete, [4, 3, 2, 1]);
}

#[test]
fn scaling_down_leaves_the_zones_even() {
    let zones = [0, 0, 0, 0, 1, 1, 2, 2, 2];
    let machine = |(age, zone)| MachineFacts { created: at(age), zone, ..ready() };
    let machines: Vec<_> = (0..).zip(zones).map(machine).collect();
    assert_eq!(plan(&goal(3, 1, 0), &machines, at(0)).delete, [3, 8, 2, 7, 5, 1]);
    // In a rollout, the old machine that goes is from the zone that its replacement was launched in.
    let rolling = [old(machines[0]), old(machines[4]), old(machines[8]), machines[5]];
    assert_eq!(plan(&goal(3, 1, 0), &rolling, at(0)).delete, [1]);
}

#[test]
fn a_machine_that_aws_is_about_to_end_is_replaced_whatever_the_limits() {
    let ending = MachineFacts { ends_at: Some(at(120)), ..ready() };
    let next =
        plan(&goal(3, 0, 1), &[ending, old(ending), MachineFacts { held: true, ..ending }], at(0));
    assert_eq!((next.create, replaced(&next)), (3, vec![0, 1]));
}

#[test]
fn a_distant_retirement_is_a_rollout() {
    let retiring = MachineFacts { ends_at: Some(at(DAY)), ..ready() };
    let first = plan(&goal(2, 1, 0), &[retiring, retiring], at(0));
    assert_eq!((first.create, first.removals().count()), (1, 0));
    let second = plan(&goal(2, 1, 0), &[retiring, retiring, ready()], at(0));
    assert_eq!((second.create, Vec::from_iter(second.removals())), (0, vec![0]));
}

#[test]
fn a_machine_whose_create_fails_is_amended_and_never_replaced() {
    let failing = MachineFacts::default();
    assert!(plan(&goal(1, 1, 0), &[failing], at(1_000_000)).is_empty());
    let fixed = plan(&goal(1, 1, 0), &[MachineFacts { differs: true, ..failing }], at(0));
    assert_eq!(fixed, Plan { amend: vec![0], ..Plan::default() });
}

#[test]
fn a_fix_reaches_a_machine_that_is_being_deleted() {
    let leaving = MachineFacts { deleting: true, differs: true, ..MachineFacts::default() };
    assert_eq!(plan(&goal(0, 1, 0), &[leaving], at(0)).amend, [0]);
}

#[test]
fn replacement_backs_off_while_new_machines_fail() {
    let (mut goal, mut now) = (goal(1, 1, 0), 0);
    for expected in [30, 60, 120, 240, 480, 960, 1800, 1800] {
        now += 600;
        let machines = [stuck(now)];
        let waiting = plan(&goal, &machines, at(now));
        assert!(waiting.is_empty());
        assert_eq!(waiting.next_replacement, Some(at(now + expected)));
        now += expected;
        let due = plan(&goal, &machines, at(now));
        assert_eq!(replaced(&due), [0]);
        goal.backoff = due.backoff;
    }

    let proven = MachineFacts { joined: Some(at(0)), ..stuck(now + 1) };
    let due = plan(&goal, &[proven], at(now + 31));
    assert_eq!((replaced(&due), due.backoff), (vec![0], goal.backoff));
    assert_eq!(plan(&goal, &[ready()], at(now + 3600)).backoff, None);
}

#[test]
fn machines_that_broke_together_are_one_round() {
    let backoff = Some(Backoff { rounds: 1, first_time: None, last_time: at(30) });
    let late = plan(&Goal { backoff, ..goal(1, 1, 0) }, &[stuck(5)], at(65));
    assert_eq!((replaced(&late), late.backoff), (vec![0], backoff));
}

#[test]
fn only_a_replacement_that_fails_is_slowed() {
    let backoff = Some(Backoff { rounds: 3, first_time: Some(at(50)), last_time: at(90) });
    let due =
        |machine| plan(&Goal { backoff, ..goal(1, 1, 0) }, &[machine], at(100)).next_replacement;
    let replacement = MachineFacts { created: at(50), joined: Some(at(60)), ..stuck(100) };
    assert_eq!(due(replacement), Some(at(340)));
    assert_eq!(due(MachineFacts { interrupted: true, ..replacement }), Some(at(130)));
    assert_eq!(due(MachineFacts { created: at(49), ..replacement }), Some(at(130)));
    let interrupted =
        plan(&goal(1, 1, 0), &[MachineFacts { interrupted: true, ..replacement }], at(130));
    assert_eq!((replaced(&interrupted), interrupted.backoff), (vec![0], None));
}

#[test]
fn an_unhealthy_machine_goes_after_its_time_and_only_if_the_gate_agrees() {
    let goal = Goal { unhealthy_timeout: Some(Duration::from_secs(300)), ..goal(1, 1, 0) };
    let health = Health { cluster: Tally { unhealthy: 3, total: 4 }, ..Health::default() };
    for machine in [unhealthy(1000), old(unhealthy(1000))] {
        let goes = |goal, machine, now| !plan(&goal, &[machine], at(now)).replace.is_empty();
        assert!(goes(goal, machine, 1300) && !goes(goal, machine, 1299));
        assert!(!goes(Goal { repair_allowed_since: Some(at(1100)), ..goal }, machine, 1399));
        assert!(!goes(goal, MachineFacts { node_changed_at: Some(at(1100)), ..machine }, 1399));
        assert!(!goes(Goal { unhealthy_timeout: None, ..goal }, machine, 9000));
        assert!(!goes(Goal { health, ..goal }, machine, 9000));
        assert!(!goes(goal, MachineFacts { node_is_ready: true, ..machine }, 9000));
    }
}

#[test]
fn in_an_outage_an_old_machine_goes_only_once_its_replacement_is_ready() {
    let health = Health { cluster: Tally { unhealthy: 3, total: 3 }, ..Health::default() };
    let (goal, down) = (Goal { health, ..goal(3, 1, 2) }, old(unhealthy(0)));
    let first = plan(&goal, &[down; 3], at(0));
    assert_eq!((first.create, first.removals().count(), first.kept.len()), (1, 0, 2));
    assert_eq!(plan(&goal, &[down, down, down, ready()], at(0)).delete, [0]);
}

#[test]
fn scaling_down_takes_the_cheapest_drain() {
    let costs = [DrainCost::Blocked, DrainCost::Pods(9), DrainCost::Empty, DrainCost::Pods(2)];
    let machines = costs.map(|drain_cost| MachineFacts { drain_cost, ..ready() });
    assert_eq!(plan(&goal(0, 1, 0), &machines, at(0)).delete, [2, 3, 1, 0]);
}

#[test]
fn a_near_retirement_waits_for_a_replacement_until_time_is_short() {
    let retiring = MachineFacts { ends_at: Some(at(1500)), ..ready() };
    let first = plan(&goal(3, 1, 0), &[retiring; 3], at(0));
    assert_eq!(first, Plan { create: 3, look_again_at: Some(at(900)), ..Plan::default() });
    let booting = MachineFacts::default();
    let machines = [retiring, retiring, retiring, ready(), booting, booting];
    assert_eq!(replaced(&plan(&goal(3, 1, 0), &machines, at(899))), [0]);
    assert_eq!(replaced(&plan(&goal(3, 1, 0), &machines, at(900))), [0, 1, 2]);
}

#[test]
fn no_machine_is_made_beyond_twice_the_size_in_live_vms() {
    let leaving = MachineFacts { deleting: true, ..ready() };
    let next = plan(&goal(2, 1, 0), &[leaving; 3], at(0));
    assert_eq!((next.create, next.at_vm_limit), (1, true));
    let next =
        plan(&goal(2, 1, 0), &[MachineFacts { vm_is_terminated: true, ..leaving }; 3], at(0));
    assert_eq!((next.create, next.at_vm_limit), (2, false));
}

#[test]
fn a_marked_machine_goes_first_and_a_held_one_never() {
    let machines = [
        stuck(0),
        MachineFacts { goes_first: true, ..ready() },
        MachineFacts { held: true, ..MachineFacts::default() },
        ready(),
    ];
    assert_eq!(plan(&goal(0, 1, 0), &machines, at(0)).delete, [1, 0, 3]);
    // Where the pool would have replaced it, it makes another beside it.
    for machine in [stuck(0), old(ready())] {
        let next = plan(&goal(1, 0, 1), &[MachineFacts { held: true, ..machine }], at(9000));
        assert_eq!(next, Plan { create: 1, set_aside: vec![0], ..Plan::default() });
    }
}

#[test]
fn a_rollout_passes_a_stuck_machine_at_once() {
    let next = plan(&goal(2, 1, 0), &[old(ready()), old(stuck(0))], at(0));
    assert_eq!((next.create, next.delete, next.replace), (1, vec![], vec![(1, Cause::Corrected)]));
}

#[test]
fn a_bad_template_costs_no_more_than_max_unavailable() {
    let machines = [old(ready()), old(ready()), MachineFacts::default(), MachineFacts::default()];
    assert!(plan(&goal(3, 1, 1), &machines, at(0)).is_empty());
}

#[test]
fn nodes_that_are_cut_off_during_a_rollout_do_not_all_go() {
    let cut_off = old(MachineFacts { ready: false, ..ready() });
    assert_eq!(plan(&goal(5, 1, 1), &[cut_off; 5], at(0)).delete.len(), 1);
}

#[test]
fn any_rollout_ends_and_keeps_within_its_limits() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let goal = goal(rng.usize(0..8), rng.usize(0..3), rng.usize(0..3));
        let pick = |_| old(if rng.u8(..4) == 0 { stuck(0) } else { ready() });
        let mut machines: Vec<_> = (0..goal.desired).map(pick).collect();
        let serving =
            |machines: &[MachineFacts]| machines.iter().filter(|m| m.ready && !m.deleting).count();
        let allowed =
            if goal.max_surge == 0 { goal.max_unavailable.max(1) } else { goal.max_unavailable };
        let floor = serving(&machines).min(goal.desired.saturating_sub(allowed));

        for _ in 0..300 {
            let next = plan(&goal, &machines, at(0));
            next.removals().for_each(|index| machines[index].deleting = true);
            machines.extend(vec![MachineFacts::default(); next.create]);
            assert!(machines.len() <= goal.desired + goal.max_surge, "seed {seed}");
            assert!(serving(&machines) >= floor, "seed {seed}");

            machines.retain(|machine| !machine.deleting || rng.bool());
            for machine in machines.iter_mut().filter(|machine| !machine.has_vm && rng.bool()) {
                *machine = MachineFacts { deleting: machine.deleting, ..ready() };
            }
        }
        assert!(machines.iter().all(|machine| machine.ready && !machine.outdated), "seed {seed}");
        assert_eq!(machines.len(), goal.desired, "seed {seed}");
    }
}

#[test]
fn of_machines_past_their_age_the_oldest_goes_first_unless_its_drain_is_blocked() {
    let aged =
        |second, drain_cost| MachineFacts { aged_at: Some(at(second)), drain_cost, ..ready() };
    let machines =
        [aged(3, DrainCost::Empty), aged(2, DrainCost::Pods(9)), aged(1, DrainCost::Blocked)];
    assert_eq!(plan(&goal(3, 0, 1), &machines, at(9)).delete, [1]);
    assert_eq!(plan(&goal(3, 1, 1), &machines, at(9)), Plan { create: 1, ..Plan::default() });
}

#[test]
fn a_named_machine_goes_even_in_an_outage_and_is_not_counted() {
    let health = Health { cluster: Tally { unhealthy: 3, total: 3 }, ..Health::default() };
    let machines = [MachineFacts { named: true, ..old(ready()) }, MachineFacts::default()];
    let next = plan(&Goal { health, ..goal(1, 1, 0) }, &machines, at(0));
    assert_eq!(next, Plan { remove: vec![0], ..Plan::default() });
}
