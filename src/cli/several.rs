//! One command for several names. Each succeeds or fails by itself, and is reported under its name.

use std::{cell::Cell, collections::HashSet};

use futures::{StreamExt, stream};

use super::{
    output::Output,
    render::{self, Level},
};
use crate::{Error, v1::ErrorCode};

/// EC2 launches no more at once, and a driver by default takes twice as many calls.
const AT_ONCE: usize = 1000;

pub struct Outcome<T> {
    pub name: String,
    pub result: Result<T, Error>,
}

/// The names without their repeats. A repeat may be a typo for another name, so it gets a warning.
pub fn distinct(mut names: Vec<String>, output: &Output) -> Vec<String> {
    let mut seen = HashSet::new();
    names.retain(|name| {
        let is_first = seen.insert(name.clone());
        if !is_first {
            output.warn_once(&format!("{name} is given more than once, and counts once"));
        }
        is_first
    });
    names
}

/// Runs the jobs side by side, and shows how many are done.
pub async fn run_all<J>(jobs: &mut [J], doing: &str, output: &Output, run: impl AsyncFn(&mut J)) {
    let (total, done) = (jobs.len(), Cell::new(0));
    let show_progress = || output.progress(&format!("{doing} {total} VMs: {} done", done.get()));
    show_progress();
    let run_and_count = async |job| {
        run(job).await;
        done.update(|done| done + 1);
        show_progress();
    };
    stream::iter(jobs).for_each_concurrent(AT_ONCE, run_and_count).await;
}

/// Prints the responses, whose protobuf type is `kind`, and then the failures. Sets the exit status.
pub fn report<T: prost::Message>(
    kind: &str,
    outcomes: &[Outcome<T>],
    output: &Output,
    for_people: impl FnOnce() -> String,
) {
    let results = outcomes.iter().map(|outcome| (outcome.name.as_str(), &outcome.result));
    output.answers(kind, results, for_people);

    // One mistake in the spec fails every name, so each cause is printed in full only once.
    let mut causes: Vec<(&Error, Vec<String>)> = Vec::new();
    for Outcome { name, result } in outcomes {
        let Err(error) = result else { continue };
        let subject = match error.metadata("provider_id") {
            Some(id) if id != name => format!("{name} ({id})"),
            _ => name.clone(),
        };
        match causes.iter_mut().find(|(first, _)| have_one_cause(first, error)) {
            Some((_, subjects)) => subjects.push(subject),
            None => causes.push((error, vec![subject])),
        }
    }
    for (error, subjects) in &causes {
        let which = format!("{} of {}: {}", subjects.len(), outcomes.len(), subjects.join(", "));
        output.tell(&render::headline(Level::Failure, &which));
        output.tell(&render::error(Level::Error, error.as_proto()));
    }
    exit_with_worst(causes.iter().map(|(error, _)| error.code()), output);
}

/// The messages are not compared, since they may hold the names.
fn have_one_cause(one: &Error, other: &Error) -> bool {
    one.reason() == other.reason()
        && one.field() == other.field()
        && one.outcome_unknown() == other.outcome_unknown()
}

/// A script repeats a command that fails as TRANSIENT, so any failure that needs a person comes first.
pub fn exit_with_worst(codes: impl Iterator<Item = ErrorCode>, output: &Output) {
    if let Some(worst) = codes.min_by_key(|&code| code == ErrorCode::Transient) {
        output.exit_with(worst);
    }
}
