//! `vmdriver resolve`, and the look-up that `validate` begins with.

use super::{
    attempts::Attempts,
    launch::Launch,
    output::Output,
    render::{self, Cell, Table},
    target::{Connection, Limit},
};
use crate::{
    Error,
    v1::{self, Candidate, Choice, CreateVmRequest, ResolveSpecRequest, ResolveSpecResponse},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let create = args.launch.request(output)?;
    let mut attempts = Attempts::new(args.connection.client()?, args.limit.for_reading(), output);
    let resolved = look_up(&mut attempts, &create, output).await?;
    output.answer("ResolveSpecResponse", &resolved, || table(&resolved.candidates));
    Ok(())
}

/// Calls ResolveSpec for the create's candidates, and warns of what it left out.
pub async fn look_up(
    attempts: &mut Attempts<'_>,
    create: &CreateVmRequest,
    output: &Output,
) -> Result<ResolveSpecResponse, Error> {
    let CreateVmRequest { scope, spec, choices, name, zone_ranks, .. } = create.clone();
    let request = ResolveSpecRequest { scope, spec, choices, name, zone_ranks };
    output.progress("looking up the choices");
    let resolved =
        attempts.repeat(async |client| client.resolve_spec(request.clone()).await).await?;
    warn_of(&resolved.left_out, output);
    Ok(resolved)
}

/// A mistyped instance type shows nowhere else.
pub fn warn_of(left_out: &[v1::Error], output: &Output) {
    for cause in left_out {
        output.warn_once(&format!("{} ({})", cause.message, cause.reason));
    }
}

/// As in `spot m5.large in us-east-1a (subnet-1)`.
pub fn describe(choice: &Choice) -> String {
    format!("{} {} in {} ({})", choice.market, choice.instance_type, choice.zone, choice.subnet)
}

fn table(candidates: &[Candidate]) -> String {
    const COLUMNS: [&str; 8] =
        ["MARKET", "TYPE", "VCPUS", "MEMORY", "ZONE", "SUBNET", "IMAGE", "IMAGE NAME"];
    let has_groups =
        candidates.iter().flat_map(|it| &it.choice).any(|it| !it.security_groups.is_empty());
    let has_refusals = candidates.iter().any(|it| it.recent_refusal.is_some());
    let optional = [has_groups.then_some("GROUPS"), has_refusals.then_some("NO CAPACITY")];

    let mut rows = vec![render::header(COLUMNS.into_iter().chain(optional.into_iter().flatten()))];
    for Candidate { choice, shape, recent_refusal, image_name, .. } in candidates.iter().cloned() {
        let (choice, shape) = (choice.unwrap_or_default(), shape.unwrap_or_default());
        let mut texts = vec![
            choice.market,
            choice.instance_type,
            shape.vcpus.to_string(),
            format!("{} GiB", shape.memory_mib as f64 / 1024.0),
            choice.zone,
            choice.subnet,
            choice.image,
            image_name,
        ];
        texts.extend(has_groups.then(|| choice.security_groups.join(",")));
        texts.extend(recent_refusal.map(|refusal| refusal.reason));
        rows.push(texts.iter().map(|text| Cell::new(text)).collect());
    }
    Table::default().lay_out(&rows)
}
