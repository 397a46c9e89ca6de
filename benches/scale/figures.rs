//! What a part has measured. Its thread keeps the lines until it ends, so that parts never mix theirs.

use std::{cell::RefCell, fmt::Display, time::Duration};

use tokio::time::Instant;

thread_local! {
    static LINES: RefCell<String> = RefCell::default();
}

/// Notes a figure beside the most that it should be.
pub fn target(what: &str, measured: f64, at_most: f64) {
    figure(what, measured, format_args!("at most {at_most}"), measured <= at_most);
}

pub fn at_least(what: &str, measured: f64, at_least: f64) {
    figure(what, measured, format_args!("at least {at_least}"), measured >= at_least);
}

fn figure(what: &str, measured: f64, target: impl Display, met: bool) {
    let verdict = if met { "met" } else { "MISSED" };
    note(format_args!("{what:<58} {measured:>9.3}   {target}: {verdict}"));
}

pub fn note(text: impl Display) {
    LINES.with_borrow_mut(|lines| lines.push_str(&format!("  {text}\n")));
}

pub fn take() -> String {
    LINES.take()
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Runs the two in turn, so that both meet the same noise, and gives their median milliseconds.
pub async fn medians(rounds: usize, first: impl AsyncFn(), second: impl AsyncFn()) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        times[0].push(milliseconds(&first).await);
        times[1].push(milliseconds(&second).await);
    }
    times.map(median)
}

async fn milliseconds(work: impl AsyncFn()) -> f64 {
    // The mock's timer ticks in milliseconds: do not fall in step with it.
    std::thread::sleep(Duration::from_micros(fastrand::u64(..1000)));
    let began = Instant::now();
    work().await;
    began.elapsed().as_secs_f64() * 1000.0
}
