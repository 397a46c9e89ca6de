//! The flags that every controller takes.

use std::{net::SocketAddr, time::Duration};

use clap::builder::NonEmptyStringValueParser;
use humantime::parse_duration;
use vmdriver::{process::log, status::Rules};

#[derive(Debug, clap::Args)]
pub struct CommonOptions {
    /// The driver: unix:///path or host:port
    #[arg(long, env = "VMDRIVER_DRIVER", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    pub driver: String,

    /// Serve /metrics, /healthz and /readyz on this IP:PORT
    #[arg(long, env = "VMDRIVER_METRICS_LISTEN", value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,

    /// How the log on standard error is written
    #[arg(long, env = "VMDRIVER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: log::Format,

    /// How often a permanent failure is retried, in case it was fixed in AWS. A change of the spec
    /// or its Secrets brings a retry at once
    #[arg(long, env = "VMDRIVER_PERMANENT_RETRY", value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = period)]
    pub permanent_retry: Duration,

    /// How long after the leader last renewed its Lease another controller may take over
    #[arg(long, env = "VMDRIVER_LEASE_DURATION", value_name = "TIME", default_value = "15s")]
    #[arg(value_parser = period)]
    pub lease_duration: Duration,

    /// The name in the Lease, which no two running controllers may share. With the pod's name, a
    /// restarted container leads again at once [default: a random one]
    #[arg(long, env = "VMDRIVER_IDENTITY", value_name = "NAME")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub identity: Option<String>,

    /// Do not run, but exit with 1 if any machine is left, and otherwise remove what would outlast
    /// an uninstall. The Helm chart runs this before it is uninstalled
    #[arg(long)]
    pub prepare_uninstall: bool,
}

impl CommonOptions {
    pub fn rules(&self) -> Rules {
        let mut rules = Rules::default();
        rules.permanent_retry = self.permanent_retry;
        rules
    }
}

/// Parses the value of a flag that takes a time.
pub fn period(text: &str) -> Result<Duration, String> {
    let period = parse_duration(text).map_err(|error| error.to_string())?;
    let range = Duration::from_secs(1)..=Duration::from_hours(24);
    if range.contains(&period) { Ok(period) } else { Err("give from 1s to 24h".to_owned()) }
}
