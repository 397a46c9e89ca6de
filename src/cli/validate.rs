//! `vmdriver validate`

use std::collections::HashSet;

use super::{
    attempts::Attempts,
    launch::Launch,
    output::Output,
    render::{self, Level},
    resolve,
    several::{self, Outcome},
    target::{Connection, Limit, not_empty},
};
use crate::{
    Error, Reason,
    driver::choices::fill,
    manifest::{Contents, Conversion},
    v1::{
        self, Candidate, Choice, CreateVmRequest, ErrorCode, ValidateVmRequest, ValidateVmResponse,
    },
};

/// Each check of a choice sends a dry run, which draws on the account's rate limit for launches.
const MAX_CHOICES_CHECKED: usize = 12;

#[derive(clap::Args)]
#[command(mut_arg("template", |template| template.help(
    "Check only this one of the file's manifests: its name, the end of its name, or its number from 1"
)))]
pub struct Args {
    /// The name that the VM would have [default: the file's, or "example"]
    #[arg(value_parser = not_empty)]
    name: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let contents = match args.launch.read()? {
        Contents::Manifests(all) if all.len() > 1 && !args.launch.picks_one() => {
            return check_each(all, &args, output).await;
        }
        contents => contents,
    };
    let create = args.launch.request_in(contents, output)?;
    let mut attempts = Attempts::new(args.connection.client()?, args.limit.for_reading(), output);
    let found = check(create, &args, &mut attempts, output).await?;
    output.answer("ValidateVmResponse", &found, || report(&found));
    several::exit_with_worst(failure(&found).into_iter(), output);
    Ok(())
}

/// Checks one object after another, so that each one's notes stay together.
async fn check_each(all: Vec<Conversion>, args: &Args, output: &Output) -> Result<(), Error> {
    let timeout = args.limit.for_reading_each(all.len());
    let mut attempts = Attempts::new(args.connection.client()?, timeout, output);
    let (mut outcomes, mut reports, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for object in all {
        let (kind, name) = (object.kind, object.name.clone());
        output.note(&format!("checking the {kind} {name}"));
        let result = match args.launch.request_for(object, output) {
            Ok(create) => check(create, args, &mut attempts, output).await,
            Err(error) => Err(error),
        };
        match &result {
            Ok(found) => {
                reports.push(format!("{kind} {}:\n{}", render::safe(&name), report(found)));
                failures.extend(failure(found));
            }
            Err(error) => failures.push(error.code()),
        }
        outcomes.push(Outcome { name, result });
    }
    several::report("ValidateVmResponse", &outcomes, output, || reports.join("\n"));
    several::exit_with_worst(failures.into_iter(), output);
    Ok(())
}

/// The code of the first problem. A check that an outage prevented must not pass a pipeline either.
fn failure(found: &ValidateVmResponse) -> Option<ErrorCode> {
    let prevented = found.unchecked.iter().find(|check| check.code() == ErrorCode::Transient);
    found.problems.first().or(prevented).map(v1::Error::code)
}

async fn check(
    create: CreateVmRequest,
    args: &Args,
    attempts: &mut Attempts<'_>,
    output: &Output,
) -> Result<ValidateVmResponse, Error> {
    let name = args.name.clone().or(Some(create.name.clone()).filter(|name| !name.is_empty()));
    let name = name.unwrap_or_else(|| "example".to_owned());
    let mut found = ValidateVmResponse::default();
    let mut specs = Vec::new();
    let spec = create.spec.clone().unwrap_or_default();
    if create.choices.is_none() {
        specs.push(spec);
    } else {
        match resolve::look_up(attempts, &create, output).await {
            Ok(resolved) => {
                for choice in sample(&resolved.candidates, output) {
                    specs.push(fill(&spec, choice)?);
                }
            }
            Err(error) if error.code() == ErrorCode::Transient => return Err(error),
            Err(problem) => found.problems.push(problem.into()),
        }
    }
    output.progress("checking the spec");
    for spec in specs {
        let request =
            ValidateVmRequest { scope: create.scope.clone(), name: name.clone(), spec: Some(spec) };
        let more =
            attempts.repeat(async |client| client.validate_vm(request.clone()).await).await?;
        add_new(&mut found.problems, more.problems);
        add_new(&mut found.unchecked, more.unchecked);
        add_new(&mut found.warnings, more.warnings);
    }
    Ok(found)
}

/// A few choices that between them have every image, type, subnet and market, the best one first.
fn sample<'a>(candidates: &'a [Candidate], output: &Output) -> Vec<&'a Choice> {
    let parts = |it: &'a Choice| [&it.image, &it.instance_type, &it.subnet, &it.market];
    let (mut sample, mut covered) = (Vec::new(), HashSet::new());
    loop {
        let new_parts =
            |it: &&'a Choice| parts(it).iter().filter(|part| !covered.contains(*part)).count();
        let choices = candidates.iter().filter_map(|candidate| candidate.choice.as_ref());
        // `max_by_key` takes the last of equals, so reverse to prefer the better-ranked choice.
        let Some(choice) = choices.rev().max_by_key(new_parts).filter(|it| new_parts(it) > 0)
        else {
            break;
        };
        if sample.len() == MAX_CHOICES_CHECKED {
            output.warn(
                "some instance types or subnets are not checked (see --instance-type, --subnet)",
            );
            break;
        }
        output.note(&format!("checking {}", resolve::describe(choice)));
        covered.extend(parts(choice));
        sample.push(choice);
    }
    sample
}

/// Adds the errors that no earlier choice has reported.
fn add_new(known: &mut Vec<v1::Error>, mut more: Vec<v1::Error>) {
    more.retain(|new| {
        !known.iter().any(|it| (&it.field, &it.message) == (&new.field, &new.message))
    });
    known.append(&mut more);
}

fn report(found: &ValidateVmResponse) -> String {
    let problems = found.problems.iter().map(|it| render::error(Level::Problem, it));
    let warnings = found.warnings.iter().map(|it| render::error(Level::Warning, it));
    // Each reason is printed in full only once. Otherwise one rejected key, which fails every
    // check, would fill the screen.
    let mut printed: HashSet<_> = found.problems.iter().map(|it| it.reason.as_str()).collect();
    printed.insert(Reason::NotChecked.as_str());
    let unchecked = found.unchecked.iter().map(|it| {
        if printed.insert(&it.reason) {
            render::error(Level::Unchecked, it)
        } else {
            render::headline(Level::Unchecked, &it.message)
        }
    });
    let count = |n: usize, noun| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
    let mut summary = match found.problems.len() {
        0 => "No problems found".to_owned(),
        n => format!("{} found", count(n, "problem")),
    };
    if !found.warnings.is_empty() {
        summary += &format!("; {}", count(found.warnings.len(), "warning"));
    }
    if !found.unchecked.is_empty() {
        summary += &format!("; {} could not be made", count(found.unchecked.len(), "check"));
    }
    problems
        .chain(warnings)
        .chain(unchecked)
        .chain([summary + ".\n"])
        .collect::<Vec<_>>()
        .join("\n")
}
