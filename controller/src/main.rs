//! A Kubernetes machine controller that runs beside vmdriver.

use std::process::ExitCode;

use vmdriver_controller::{pools::options::Options, runtime::process};

#[tokio::main]
async fn main() -> ExitCode {
    process::run::<Options>(vmdriver::version!()).await
}
