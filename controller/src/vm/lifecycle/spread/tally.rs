//! Counts a group's machines by zone, and orders the zones for the next one. There is no I/O here.
//!
//! Many creates are under way at once, and none knows yet whether its zone has capacity. If all that
//! prefer one zone had the same second choice, they would all fall back there. So a create counts with
//! its whole order of zones, and the next order is chosen to be even whichever zones fail.

use std::collections::HashMap;

/// The zones in which a machine may end up, the likeliest first. One that has its VM has only its own.
pub type ZoneOrder = Vec<String>;

#[derive(Default)]
pub(super) struct Tally {
    by_machine: HashMap<String, ZoneOrder>,
    /// How many machines have each order.
    counts: HashMap<ZoneOrder, u32>,
}

/// The machines that one zone would get if some others failed. Of two zones, the lesser load wins.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    machines: u32,
    /// Those of them that would have fallen back there.
    fallen_back: u32,
    /// Those that it would get on top, if their own zone failed too.
    next_in_line: u32,
}

impl Tally {
    /// With an empty order, the machine no longer counts.
    pub fn set(&mut self, uid: &str, order: ZoneOrder) {
        if let Some(earlier) = self.by_machine.remove(uid) {
            match self.counts.get_mut(&earlier) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.counts.remove(&earlier)),
            }
        }
        if !order.is_empty() {
            *self.counts.entry(order.clone()).or_default() += 1;
            self.by_machine.insert(uid.to_owned(), order);
        }
    }

    pub fn zones(&self) -> impl Iterator<Item = &String> {
        self.counts.keys().flatten()
    }

    /// Orders `zones` for one more machine. Of zones that are equally good, the earlier one comes first.
    pub fn order(&self, mut zones: Vec<String>, is_avoided: impl Fn(&str) -> bool) -> ZoneOrder {
        let mut order = ZoneOrder::new();
        // A zone is tried only if all before it have failed, so its load is judged on that premise.
        while let Some(best) = (0..zones.len())
            .min_by_key(|&index| (is_avoided(&zones[index]), self.load(&zones[index], &order)))
        {
            order.push(zones.remove(best));
        }
        order
    }

    fn load(&self, zone: &str, failed: &[String]) -> Load {
        let mut load = Load::default();
        for (order, count) in &self.counts {
            let mut left = order.iter().filter(|zone| !failed.contains(zone));
            match left.position(|other| other == zone) {
                Some(0) if order[0] == zone => load.machines += count,
                Some(0) => {
                    load.machines += count;
                    load.fallen_back += count;
                }
                Some(1) => load.next_in_line += count,
                _ => {}
            }
        }
        load
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONES: [&str; 3] = ["a", "b", "c"];

    fn add(tally: &mut Tally, rng: &mut fastrand::Rng) {
        let mut zones = ZONES.map(str::to_owned).to_vec();
        rng.shuffle(&mut zones);
        let order = tally.order(zones, |_| false);
        tally.set(&tally.by_machine.len().to_string(), order);
    }

    /// The machines in each zone that works.
    fn spread(tally: &Tally, failed: &str) -> Vec<u32> {
        let working = ZONES.into_iter().filter(|&zone| zone != failed);
        working.map(|zone| tally.load(zone, &[failed.to_owned()]).machines).collect()
    }

    #[test]
    fn creates_under_way_end_up_even_whichever_zone_fails() {
        for seed in 0..20 {
            let (mut tally, mut rng) = (Tally::default(), fastrand::Rng::with_seed(seed));
            for _ in 0..40 {
                add(&mut tally, &mut rng);
                for failed in ["none", "a", "b", "c"] {
                    let spread = spread(&tally, failed);
                    let (least, most) = (spread.iter().min(), spread.iter().max());
                    assert!(most.unwrap() - least.unwrap() <= 1, "{seed}, {failed}: {spread:?}");
                }
            }
        }
    }

    #[test]
    fn those_that_fall_back_make_up_for_an_uneven_start() {
        let (mut tally, mut rng) = (Tally::default(), fastrand::Rng::with_seed(1));
        for machine in 0..10 {
            tally.set(&machine.to_string(), vec!["b".to_owned()]);
        }
        for _ in 0..20 {
            add(&mut tally, &mut rng);
        }
        assert_eq!((spread(&tally, "none"), spread(&tally, "a")), (vec![10; 3], vec![15; 2]));
    }
}
