//! The driver at scale, compared with direct use of the same SDK. docs/performance.md has the
//! method.
//!
//! `cargo bench --bench scale [-- PART...]`

#![allow(clippy::unwrap_used)]

mod baseline;
mod batches;
mod fallback;
mod figures;
mod fleet;
mod journal;
mod memory;
#[path = "../../tests/it/process.rs"]
mod process;
mod rate_limit;
mod reads;
mod rig;

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::LocalBoxFuture};
use tokio::runtime::Runtime;

/// A name, and the work.
type Part = (&'static str, fn() -> LocalBoxFuture<'static, ()>);

/// The parts of one group run side by side. They spend their time waiting, mostly for a bucket.
const GROUPS: &[&[Part]] = &[
    &[("burst", || batches::burst().boxed_local())],
    &[("scarce", || batches::scarce().boxed_local())],
    &[("lone", || batches::lone().boxed_local())],
    &[("fleet", || fleet::unthrottled().boxed_local())],
    &[("get", || reads::get().boxed_local())],
    &[("list", || reads::list().boxed_local())],
    &[("journal", || journal::cost().boxed_local())],
    &[("resolve", || fallback::resolve().boxed_local())],
    &[("idle", || memory::idle().boxed_local())],
    &[("memory", || memory::under_load().boxed_local())],
    &[
        ("large-watch", || memory::watching().boxed_local()),
        ("shared", || fleet::throttled(true).boxed_local()),
        ("throttled", || fleet::throttled(false).boxed_local()),
        ("fallback", || fallback::no_capacity().boxed_local()),
        ("identities", || rate_limit::identities().boxed_local()),
        ("backlog", || rate_limit::backlog().boxed_local()),
        ("watched", || rate_limit::watched().boxed_local()),
        ("watch", || reads::watch().boxed_local()),
    ],
    // Their storms of retries would take the cores from the group above.
    &[
        ("throttled-sdk", || fleet::throttled_baseline(false).boxed_local()),
        ("shared-sdk", || fleet::throttled_baseline(true).boxed_local()),
    ],
];

/// A part is busiest as it begins, so those of a group begin this far apart.
const STAGGER: Duration = Duration::from_secs(4);

fn main() -> ExitCode {
    let asked: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let names: Vec<_> = GROUPS.iter().copied().flatten().map(|&(name, _)| name).collect();
    if let Some(unknown) = asked.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("{unknown} is not one of {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let is_asked = |name: &str| asked.is_empty() || asked.iter().any(|asked| asked == name);

    let (runtime, began) = (Runtime::new().unwrap(), Instant::now());
    let mut status = ExitCode::SUCCESS;
    for group in GROUPS {
        let parts = group.iter().filter(|(name, _)| is_asked(name));
        if !run_side_by_side(parts, &runtime) {
            status = ExitCode::FAILURE;
        }
    }
    println!("\nin all: {:.0} s", began.elapsed().as_secs_f64());
    status
}

/// Gives each part a thread, and prints its figures when it ends. Returns whether all ran to the end.
fn run_side_by_side<'a>(parts: impl Iterator<Item = &'a Part>, runtime: &Runtime) -> bool {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (&(name, work), place) in parts.zip(0..) {
            let run = move || {
                thread::sleep(STAGGER * place);
                let began = Instant::now();
                runtime.block_on(work());
                print!("\n{name} ({:.0} s)\n{}", began.elapsed().as_secs_f64(), figures::take());
            };
            threads
                .push(thread::Builder::new().name(name.into()).spawn_scoped(scope, run).unwrap());
        }
        threads.into_iter().filter_map(|thread| thread.join().err()).count() == 0
    })
}
