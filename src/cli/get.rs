//! `vmdriver get`

use super::{
    attempts::Attempts,
    output::Output,
    render,
    target::{Connection, Limit, ScopeFlags, Which},
};
use crate::{Error, v1::GetVmRequest};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let (name, provider_id) = args.which.name_and_id();
    let request = GetVmRequest {
        scope: Some(args.scope.scope()?),
        name,
        provider_id,
        last_create_time: args.which.last_create_time,
        allow_foreign: true,
        ..Default::default()
    };
    let mut attempts = Attempts::new(args.connection.client()?, args.limit.for_reading(), output);
    output.progress("looking for the VM");
    let response = attempts.repeat(async |client| client.get_vm(request.clone()).await).await?;
    output.answer("GetVmResponse", &response, || response.vm.iter().map(render::details).collect());
    Ok(())
}
