//! A Kubernetes machine controller that runs beside vmdriver.

use std::process::ExitCode;

use vmdriver_controller::{
    pools::{app, options::Options},
    runtime::process,
};

#[tokio::main]
async fn main() -> ExitCode {
    let options: Options = process::parse_options(vmdriver::version!());
    process::start_logging(options.common.log_format);
    process::exit_code(app::run(options).await)
}
