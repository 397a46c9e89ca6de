//! The order in which a pool removes machines.

use std::{cmp::Reverse, collections::HashMap};

use super::facts::MachineFacts;
use crate::pools::drain::DrainCost;

/// Sorts `indexes` so that the first machine to go comes first.
///
/// That is a marked machine, a broken one, one with no VM, and one that is not ready. Of the rest, an
/// empty Node goes first and one whose drain would be blocked goes last. Then comes the zone with the
/// most machines, and in it the Node with the fewest pods, and then the newest. But of
/// machines that are replaced only for their age, the oldest whose drain is not blocked goes first.
/// Otherwise it could be passed over for ever, as ever more machines reach that age.
pub fn sort_by_who_goes_first(indexes: &mut [usize], machines: &[MachineFacts]) {
    let worth = |machine: &MachineFacts| {
        // The number of pods must not outweigh the balance of zones.
        let cost = match machine.drain_cost {
            DrainCost::Pods(_) => DrainCost::Pods(0),
            other => other,
        };
        let MachineFacts { held, goes_first, has_vm, ready, .. } = *machine;
        let age = machine.is_only_aged().then_some((cost == DrainCost::Blocked, machine.aged_at));
        (!machine.is_old(), held, !goes_first, !machine.is_broken(), has_vm, ready, age, cost)
    };
    indexes.sort_by_key(|&index| {
        let machine = &machines[index];
        (worth(machine), machine.drain_cost, Reverse(machine.created))
    });

    // For each machine, count how many its zone will have left when it is next to be deleted.
    let mut per_zone = HashMap::<usize, usize>::new();
    let mut left_in_zone = vec![0; machines.len()];
    for &index in indexes.iter().rev() {
        let count = per_zone.entry(machines[index].zone).or_default();
        *count += 1;
        left_in_zone[index] = *count;
    }
    indexes.sort_by_key(|&index| {
        let machine = &machines[index];
        (worth(machine), Reverse(left_in_zone[index]), machine.drain_cost)
    });
}
