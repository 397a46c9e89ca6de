//! Seeded random histories of calls, restarts and cloud faults, played against the real driver and
//! judged on the mock cloud's own state.
//!
//! `SIMULATION_HISTORIES` sets how many are played, and `SIMULATION_SEED` the first seed.

mod call;
mod caller;
mod chaos;
mod disk;
mod world;

use std::{
    env,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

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
    journal_is_written_late: false,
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

/// Callers that create, get and delete at random until the faults stop, and must then succeed.
async fn history(world: &World) -> Result<(), Stop> {
    let mut callers: Vec<_> = names(world).map(|name| Caller::new(world, name)).collect();
    let calls = try_join_all(callers.iter_mut().map(Caller::wander));
    tokio::select! {
        biased;
        ended = calls => drop(ended?),
        () = chaos::reign(world) => {}
        () = chaos::shift_capacity(world), if world.plot.falls_back => {}
    }
    chaos::calm(world);
    try_join_all(callers.iter_mut().map(Caller::converge)).await?;
    world.check_end().await
}

fn names(world: &World) -> impl Iterator<Item = &'static str> {
    ["web-1", "web-2"].into_iter().take(world.random(|rng| rng.usize(1..=2)))
}

/// Plays one history under a paused clock, and returns how it ended and what happened in it.
fn play(seed: u64, plot: Plot) -> (Result<(), Stop>, String) {
    // The driver's jitter comes from this thread's generator.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _inside = runtime.enter();

    let world = World::new(seed, plot);
    let ended = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(history(&world))));
    (ended.unwrap_or_else(|_| Err(Stop::Broken("a panic".into()))), world.history())
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_history_makes_a_second_vm_or_loses_one() {
    play_many(WHOLE_SPECS);
}

#[test]
fn no_history_of_falling_back_makes_a_second_vm_or_loses_one() {
    play_many(FALLING_BACK);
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
    let is_caught = |seed| {
        let Err(Stop::Broken(what)) = play(seed, plot).0 else { return false };
        what.ends_with("two live VMs") || what.ends_with("was told is not there")
    };
    println!("caught by seed {}", (0..2000).find(|&seed| is_caught(seed)).expect("never caught"));
}

fn play_many(plot: Plot) {
    let (first, count) = (setting("SIMULATION_SEED", 0), setting("SIMULATION_HISTORIES", 300));
    let (next, excused) = (AtomicU64::new(0), AtomicU64::new(0));
    let player = || {
        while let index = next.fetch_add(1, Relaxed)
            && index < count
        {
            let seed = first + index;
            match play(seed, plot) {
                (Ok(()), _) => {}
                (Err(Stop::BeyondLimits), _) => drop(excused.fetch_add(1, Relaxed)),
                (Err(Stop::Broken(what)), history) => {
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
}

#[test]
fn a_seed_replays() {
    for (seed, plot) in (0..10).zip([WHOLE_SPECS, FALLING_BACK].into_iter().cycle()) {
        assert_eq!(play(seed, plot).1, play(seed, plot).1);
    }
    assert_ne!(play(0, WHOLE_SPECS).1, play(1, WHOLE_SPECS).1);
}
