//! `vmdriver mock-cloud`

use std::{io, net::SocketAddr, process::ExitCode, time::Duration};

use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};

use super::duration;
use crate::testkit::mock::{Cloud, ready};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve EC2, STS and the control API, which asks for no credentials
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4566")]
    listen: SocketAddr,
    /// How long a VM is pending
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::any)]
    start_time: Duration,
    /// How long a VM takes to stop or to shut down
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::any)]
    end_time: Duration,
    /// Time added to each call
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::any)]
    latency: Duration,
    /// Throttle as EC2 does, with buckets that refill this many times as fast; 0 is never
    #[arg(long, value_name = "FACTOR", default_value_t = 0.0, value_parser = parse_factor)]
    rate_limit_speed: f64,
    /// Makes ids and all else that is random repeat from run to run
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    let valid = |factor: &f64| factor.is_finite() && *factor >= 0.0;
    text.parse().ok().filter(valid).ok_or("expected a number that is 0 or more")
}

pub async fn run(args: Args) -> ExitCode {
    match serve(&args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot serve on {}: {error}", args.listen);
            ExitCode::FAILURE
        }
    }
}

async fn serve(args: &Args) -> io::Result<()> {
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..));
    let cloud = Cloud::starting_at(Timestamp::now(), seed);
    cloud.configure(|settings| {
        settings.start_time = args.start_time;
        settings.end_time = args.end_time;
        settings.latency = args.latency;
        settings.rate_limit_speed = args.rate_limit_speed;
    });
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let server = cloud.spawn(args.listen).await?;

    println!("mock cloud listening on {}", server.url());
    eprintln!("No VM here is real. To point an AWS client at it:");
    eprintln!("  export AWS_ENDPOINT_URL={} AWS_REGION={}", server.url(), ready::REGION);
    eprintln!(
        "  export AWS_ACCESS_KEY_ID={} AWS_SECRET_ACCESS_KEY={}",
        ready::KEY_ID,
        ready::SECRET
    );
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
