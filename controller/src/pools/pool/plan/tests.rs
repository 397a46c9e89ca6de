use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn goal(desired: usize, max_surge: usize, max_unavailable: usize) -> Goal {
    let replace_after = Duration::from_secs(30);
    Goal { desired, max_surge, max_unavailable, replace_after, repair: None, backoff: None }
}

fn ready() -> Standing {
    Standing { has_vm: true, ready: true, joined: Some(at(0)), ..Standing::default() }
}

fn stuck(since: i64) -> Standing {
    Standing { has_vm: true, broken_since: Some(at(since)), ..Standing::default() }
}

fn old(machine: Standing) -> Standing {
    Standing { outdated: true, ..machine }
}

#[test]
fn scaling_up_does_not_wait_for_machines_on_their_way_out() {
    let leaving = Standing { deleting: true, ..ready() };
    assert_eq!(
        plan(&goal(3, 0, 1), &[ready(), leaving], at(0)),
        Plan { create: 2, ..Plan::default() }
    );
}

#[test]
fn scaling_down_deletes_the_least_useful_first() {
    let newer = Standing { created: at(5), ..ready() };
    let booting = Standing { has_vm: true, ..Standing::default() };
    let machines = [ready(), newer, booting, Standing::default(), stuck(0)];
    assert_eq!(plan(&goal(1, 1, 0), &machines, at(0)).delete, [4, 3, 2, 1]);
}

#[test]
fn scaling_down_leaves_the_zones_even() {
    let zones = [0, 0, 0, 0, 1, 1, 2, 2, 2];
    let machine = |(age, zone)| Standing { created: at(age), zone, ..ready() };
    let machines: Vec<_> = (0..).zip(zones).map(machine).collect();
    assert_eq!(plan(&goal(3, 1, 0), &machines, at(0)).delete, [3, 8, 2, 7, 5, 1]);
    // In a rollout, the old machine that goes is from the zone that its successor came to.
    let rolling = [old(machines[0]), old(machines[4]), old(machines[8]), machines[5]];
    assert_eq!(plan(&goal(3, 1, 0), &rolling, at(0)).delete, [1]);
}

#[test]
fn a_machine_that_aws_is_about_to_end_is_replaced_whatever_the_limits() {
    let doomed = Standing { ending: Some(Urgency::Now), ..ready() };
    let next =
        plan(&goal(3, 0, 1), &[doomed, old(doomed), Standing { held: true, ..doomed }], at(0));
    assert_eq!(next, Plan { create: 3, replace: vec![0, 1], ..Plan::default() });
}

#[test]
fn a_distant_retirement_is_a_rollout() {
    let retiring = Standing { ending: Some(Urgency::Later), ..ready() };
    let first = plan(&goal(2, 1, 0), &[retiring, retiring], at(0));
    assert_eq!(first, Plan { create: 1, ..Plan::default() });
    let second = plan(&goal(2, 1, 0), &[retiring, retiring, ready()], at(0));
    assert_eq!(second, Plan { delete: vec![0], ..Plan::default() });
}

#[test]
fn a_machine_whose_create_fails_is_amended_and_never_replaced() {
    let failing = Standing::default();
    assert!(plan(&goal(1, 1, 0), &[failing], at(1_000_000)).is_empty());
    let fixed = plan(&goal(1, 1, 0), &[Standing { differs: true, ..failing }], at(0));
    assert_eq!(fixed, Plan { amend: vec![0], ..Plan::default() });
}

#[test]
fn a_fix_reaches_a_machine_that_is_being_deleted() {
    let leaving = Standing { deleting: true, differs: true, ..Standing::default() };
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
        assert_eq!(due.replace, [0]);
        goal.backoff = due.backoff;
    }

    let veteran = Standing { joined: Some(at(0)), ..stuck(now + 1) };
    let due = plan(&goal, &[veteran], at(now + 31));
    assert_eq!((due.replace, due.backoff), (vec![0], goal.backoff));
    assert_eq!(plan(&goal, &[ready()], at(now + 3600)).backoff, None);
}

#[test]
fn machines_that_broke_together_are_one_round() {
    let backoff = Some(Backoff { rounds: 1, first_time: None, last_time: at(30) });
    let late = plan(&Goal { backoff, ..goal(1, 1, 0) }, &[stuck(5)], at(65));
    assert_eq!((late.replace, late.backoff), (vec![0], backoff));
}

#[test]
fn only_a_replacement_that_fails_is_slowed() {
    let backoff = Some(Backoff { rounds: 3, first_time: Some(at(50)), last_time: at(90) });
    let due =
        |machine| plan(&Goal { backoff, ..goal(1, 1, 0) }, &[machine], at(100)).next_replacement;
    let replacement = Standing { created: at(50), joined: Some(at(60)), ..stuck(100) };
    assert_eq!(due(replacement), Some(at(340)));
    assert_eq!(due(Standing { interrupted: true, ..replacement }), Some(at(130)));
    assert_eq!(due(Standing { created: at(49), ..replacement }), Some(at(130)));
    let interrupted =
        plan(&goal(1, 1, 0), &[Standing { interrupted: true, ..replacement }], at(130));
    assert_eq!((interrupted.replace, interrupted.backoff), (vec![0], None));
}

#[test]
fn an_unhealthy_machine_goes_after_its_time_and_only_while_repair_is_allowed() {
    let unhealthy = Standing { ready: false, unhealthy_since: Some(at(1000)), ..ready() };
    for machine in [unhealthy, old(unhealthy)] {
        let replaced =
            |repair, now| plan(&Goal { repair, ..goal(1, 1, 0) }, &[machine], at(now)).replace;
        let repair =
            |allowed_since| Some(Repair { timeout: Duration::from_secs(300), allowed_since });
        assert_eq!(replaced(repair(Some(at(0))), 1300), [0]);
        assert!(replaced(repair(Some(at(0))), 1299).is_empty());
        assert!(replaced(repair(Some(at(1100))), 1399).is_empty());
        assert!(replaced(repair(None), 9000).is_empty() && replaced(None, 9000).is_empty());
    }
}

#[test]
fn a_marked_machine_goes_first_and_a_held_one_never() {
    let machines = [
        stuck(0),
        Standing { goes_first: true, ..ready() },
        Standing { held: true, ..Standing::default() },
        ready(),
    ];
    assert_eq!(plan(&goal(0, 1, 0), &machines, at(0)).delete, [1, 0, 3]);
    // Where the pool would have replaced it, it makes another beside it.
    for machine in [stuck(0), old(ready())] {
        let next = plan(&goal(1, 0, 1), &[Standing { held: true, ..machine }], at(9000));
        assert_eq!(next, Plan { create: 1, ..Plan::default() });
    }
}

#[test]
fn a_rollout_passes_a_stuck_machine_at_once() {
    let next = plan(&goal(2, 1, 0), &[old(ready()), old(stuck(0))], at(0));
    assert_eq!(next, Plan { create: 1, replace: vec![1], ..Plan::default() });
}

#[test]
fn a_bad_template_costs_no_more_than_max_unavailable() {
    let machines = [old(ready()), old(ready()), Standing::default(), Standing::default()];
    assert!(plan(&goal(3, 1, 1), &machines, at(0)).is_empty());
}

#[test]
fn nodes_that_are_cut_off_during_a_rollout_do_not_all_go() {
    let cut_off = old(Standing { ready: false, ..ready() });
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
            |machines: &[Standing]| machines.iter().filter(|m| m.ready && !m.deleting).count();
        let allowed =
            if goal.max_surge == 0 { goal.max_unavailable.max(1) } else { goal.max_unavailable };
        let floor = serving(&machines).min(goal.desired.saturating_sub(allowed));

        for _ in 0..300 {
            let next = plan(&goal, &machines, at(0));
            next.delete
                .iter()
                .chain(&next.replace)
                .for_each(|&index| machines[index].deleting = true);
            machines.extend(vec![Standing::default(); next.create]);
            assert!(machines.len() <= goal.desired + goal.max_surge, "seed {seed}");
            assert!(serving(&machines) >= floor, "seed {seed}");

            machines.retain(|machine| !machine.deleting || rng.bool());
            for machine in machines.iter_mut().filter(|machine| !machine.has_vm && rng.bool()) {
                *machine = Standing { deleting: machine.deleting, ..ready() };
            }
        }
        assert!(machines.iter().all(|machine| machine.ready && !machine.outdated), "seed {seed}");
        assert_eq!(machines.len(), goal.desired, "seed {seed}");
    }
}
