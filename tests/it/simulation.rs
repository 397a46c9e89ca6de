//! Seeded random histories of calls, restarts and cloud faults, played against the real driver and
//! judged on the mock cloud's own state.
//!
//! `SIMULATION_HISTORIES` sets how many are played, and `SIMULATION_SEED` the first seed.

mod batches;
mod call;
mod caller;
mod chaos;
mod disk;
mod world;

use std::{
    env,
    panic::{self, AssertUnwindSafe},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use batches::Tally;
use caller::Caller;
use futures::future::try_join_all;
use world::{Plot, Setup, Stop, World};

const WHOLE_SPECS: Plot = Plot {
    setups: &[
        Setup::Journal,
        Setup::Journal,
        Setup::SinceLeading,
        Setup::PreviousCreate,
        Setup::LatestCreate,
        Setup::OtherSpecs,
        Setup::OneDriver,
        Setup::OneSpec,
    ],
    falls_back: false,
    batches: false,
    journal_is_written_late: false,
    trusts_order_of_reply: false,
};
const FALLING_BACK: Plot = Plot {
    setups: &[
        Setup::Journal,
        Setup::Journal,
        Setup::SinceLeading,
        Setup::PreviousCreate,
        Setup::LatestCreate,
        Setup::OneDriver,
    ],
    falls_back: true,
    ..WHOLE_SPECS
};
const BATCHES: Plot = Plot { batches: true, falls_back: false, ..FALLING_BACK };
const BATCHES_FALLING_BACK: Plot = Plot { falls_back: true, ..BATCHES };

/// Callers that create, get and delete at random until the faults stop, and must then succeed.
async fn history(world: &World) -> Result<(), Stop> {
    let mut callers: Vec<_> = names(world).map(|name| Caller::new(world, name)).collect();
    let calls = async {
        // Callers drift apart, so with batches they start out together a second time.
        for _ in 0..if world.plot.batches { 2 } else { 1 } {
            try_join_all(callers.iter_mut().map(Caller::wander)).await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = calls => ended?,
        () = chaos::reign(world) => {}
        () = chaos::shift_capacity(world), if world.plot.falls_back => {}
        () = batches::shift_room(world), if world.plot.batches => {}
    }
    chaos::calm(world);
    try_join_all(callers.iter_mut().map(Caller::converge)).await?;
    world.check_end().await
}

fn names(world: &World) -> impl Iterator<Item = &'static str> {
    let count = if world.plot.batches { 4..=5 } else { 1..=2 };
    ["web-1", "web-2", "web-3", "web-21", "db"]
        .into_iter()
        .take(world.random(|rng| rng.usize(count)))
}

struct Played {
    ended: Result<(), Stop>,
    history: String,
    batches: Tally,
}

/// Plays one history under a paused clock.
fn play(seed: u64, plot: Plot) -> Played {
    // The driver's jitter comes from this thread's generator.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _inside = runtime.enter();

    let world = World::new(seed, plot);
    let ended = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(history(&world))));
    let ended = ended.unwrap_or_else(|_| Err(Stop::Broken("a panic".into())));
    Played { ended, history: world.history(), batches: Tally::of(&world.launched()) }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_history_makes_a_second_vm_or_loses_one() {
    play_many(&[WHOLE_SPECS]);
}

#[test]
fn no_history_of_falling_back_makes_a_second_vm_or_loses_one() {
    play_many(&[FALLING_BACK]);
}

#[test]
fn no_history_of_batches_makes_a_second_vm_loses_one_or_gives_one_to_another_name() {
    let tally = play_many(&[BATCHES, BATCHES_FALLING_BACK]);
    println!("{tally:?}");
    // A few histories that are replayed may have none.
    let hundreds = setting("SIMULATION_HISTORIES", 300) as usize / 100;
    assert!(tally.batches >= 20 * hundreds && tally.partly_filled >= 4 * hundreds, "{tally:?}");
}

/// Plain launches of one spec are safe like that, so what is caught here is a batch.
#[test]
fn batches_with_neither_a_journal_nor_a_time_are_caught() {
    catch(Plot { setups: &[Setup::OneSpec], ..BATCHES });
}

#[test]
fn handing_out_a_batch_in_the_order_of_its_reply_is_caught() {
    let plot = Plot { trusts_order_of_reply: true, ..BATCHES };
    catch_with(plot, &["a create returned a VM that is not the one asked for"]);
}

#[test]
fn falling_back_with_neither_a_journal_nor_a_time_is_caught() {
    catch(Plot { setups: &[Setup::OneSpec], ..FALLING_BACK });
}

#[test]
fn a_journal_that_is_written_after_the_send_is_caught() {
    catch(Plot { setups: &[Setup::Journal], journal_is_written_late: true, ..WHOLE_SPECS });
}

/// Fails unless some history has a second VM, or one that its caller was told is not there.
fn catch(plot: Plot) {
    catch_with(plot, &["two live VMs", "was told is not there"]);
}

fn catch_with(plot: Plot, complaints: &[&str]) {
    let is_caught = |seed| {
        let Err(Stop::Broken(what)) = play(seed, plot).ended else { return false };
        complaints.iter().any(|complaint| what.ends_with(complaint))
    };
    println!("caught by seed {}", (0..2000).find(|&seed| is_caught(seed)).expect("never caught"));
}

/// The seeds take turns among `plots`.
fn play_many(plots: &[Plot]) -> Tally {
    let (first, count) = (setting("SIMULATION_SEED", 0), setting("SIMULATION_HISTORIES", 300));
    let (next, excused) = (AtomicU64::new(0), AtomicU64::new(0));
    let tally = Mutex::new(Tally::default());
    let player = || {
        while let index = next.fetch_add(1, Relaxed)
            && index < count
        {
            let seed = first + index;
            let Played { ended, history, batches } = play(seed, plots[seed as usize % plots.len()]);
            tally.lock().unwrap().add(batches);
            match ended {
                Ok(()) => {}
                Err(Stop::BeyondLimits) => drop(excused.fetch_add(1, Relaxed)),
                Err(Stop::Broken(what)) => {
                    next.store(count, Relaxed);
                    panic!(
                        "{history}\n{what}\nreplay: SIMULATION_SEED={seed} SIMULATION_HISTORIES=1"
                    );
                }
            }
        }
    };
    thread::scope(|threads| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            threads.spawn(player);
        }
    });
    let excused = excused.into_inner();
    println!("{count} histories; {excused} left the guarantee's stated limits");
    assert!(excused <= count.div_ceil(100), "too many histories prove nothing");
    tally.into_inner().unwrap()
}

#[test]
fn a_seed_replays() {
    for (seed, plot) in (0..10).zip([WHOLE_SPECS, FALLING_BACK, BATCHES].into_iter().cycle()) {
        assert_eq!(play(seed, plot).history, play(seed, plot).history);
    }
    assert_ne!(play(0, WHOLE_SPECS).history, play(1, WHOLE_SPECS).history);
}
