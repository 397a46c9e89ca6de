//! A Cluster API infrastructure provider that runs beside vmdriver.

use std::process::ExitCode;

use vmdriver_controller::{cluster_api::Options, runtime::process};

#[tokio::main]
async fn main() -> ExitCode {
    process::run::<Options>(vmdriver::version!()).await
}
