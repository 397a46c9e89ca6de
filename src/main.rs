//! The `vmdriver` program.

use std::process::ExitCode;

#[tokio::main]
async fn main() -> ExitCode {
    vmdriver::cli::run(vmdriver::version!()).await
}
