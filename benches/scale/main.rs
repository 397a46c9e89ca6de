//! The driver at scale, compared with direct use of the same SDK. docs/performance.md has the
//! method.
//!
//! `cargo bench --bench scale [-- PART...]`

#![allow(clippy::unwrap_used)]

mod baseline;
mod fallback;
mod fleet;
mod journal;
mod memory;
#[path = "../../tests/it/process.rs"]
mod process;
mod rate_limit;
mod reads;
mod rig;

use std::{fmt::Display, process::ExitCode};

const PARTS: &[&str] = &[
    "fleet",
    "throttled",
    "shared",
    "identities",
    "backlog",
    "watched",
    "fallback",
    "resolve",
    "journal",
    "get",
    "watch",
    "list",
    "memory",
];

#[tokio::main]
async fn main() -> ExitCode {
    let asked: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    if let Some(unknown) = asked.iter().find(|part| !PARTS.contains(&part.as_str())) {
        eprintln!("{unknown} is not one of {}", PARTS.join(", "));
        return ExitCode::FAILURE;
    }
    for part in
        PARTS.iter().copied().filter(|part| asked.is_empty() || asked.iter().any(|it| it == part))
    {
        println!("\n{part}");
        match part {
            "fleet" => fleet::unthrottled().await,
            "throttled" => fleet::throttled(false).await,
            "shared" => fleet::throttled(true).await,
            "identities" => rate_limit::identities().await,
            "backlog" => rate_limit::backlog().await,
            "watched" => rate_limit::watched().await,
            "fallback" => fallback::no_capacity().await,
            "resolve" => fallback::resolve().await,
            "journal" => journal::cost().await,
            "get" => reads::get().await,
            "watch" => reads::watch().await,
            "list" => reads::list().await,
            _ => memory::measure().await,
        }
    }
    ExitCode::SUCCESS
}

/// Prints a figure beside the most that it should be.
fn target(what: &str, measured: f64, at_most: f64) {
    print_figure(what, measured, format_args!("at most {at_most}"), measured <= at_most);
}

fn at_least(what: &str, measured: f64, at_least: f64) {
    print_figure(what, measured, format_args!("at least {at_least}"), measured >= at_least);
}

fn print_figure(what: &str, measured: f64, target: impl Display, met: bool) {
    let verdict = if met { "met" } else { "MISSED" };
    println!("  {what:<58} {measured:>9.3}   {target}: {verdict}");
}

fn note(text: impl Display) {
    println!("  {text}");
}
