//! `vmdriver serve`.

use std::{
    error::Error,
    fmt::Display,
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use clap::{builder::BoolishValueParser, value_parser};
use tokio::signal::unix::{SignalKind, signal};

use super::{duration, recent_creates::state_dir};
use crate::{
    driver::{
        self, Driver,
        journal::{Folder, Store},
    },
    ec2::{self, RateLimit, RateLimits},
    process::log,
    server::{self, Address, AllowList, Limits, Server, TlsFiles},
    testkit::mock,
};

const SECURITY: &str = "Security";
const LIMITS: &str = "Limits";

#[derive(clap::Args)]
#[command(after_help = "The region, endpoint and own credentials come from the AWS SDK's usual \
    variables and files: AWS_REGION, AWS_PROFILE, AWS_ENDPOINT_URL and the rest. \
    RUST_LOG sets the log's level.")]
pub struct Args {
    /// Where to serve gRPC: HOST:PORT or unix:///path
    #[arg(long, env = "VMDRIVER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: Address,

    /// Where to serve /metrics and /healthz, over plain HTTP
    #[arg(long, env = "VMDRIVER_METRICS_LISTEN", value_name = "ADDR", value_parser = tcp_address)]
    metrics_listen: Option<SocketAddr>,

    /// Where to keep the journal of launches that EC2 may still hide [default: vmdriver-state beside a Unix socket, or else vmdriver in $XDG_STATE_HOME or ~/.local/state]
    #[arg(long, env = "VMDRIVER_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Run on an embedded mock cloud: no VM is real, and no credentials are read
    #[arg(long, env = "VMDRIVER_MOCK", value_parser = BoolishValueParser::new())]
    mock: bool,

    /// How long a missing profile, image or subnet counts as retryable, since it may be new
    #[arg(long, env = "VMDRIVER_DEPENDENCY_GRACE", value_name = "TIME", default_value = "2m")]
    #[arg(value_parser = duration::any)]
    dependency_grace: Duration,

    /// How long EC2 may hide a new VM
    #[arg(long, env = "VMDRIVER_VISIBILITY_WINDOW", value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = duration::positive)]
    visibility_window: Duration,

    /// How the log on standard error is written
    #[arg(long, env = "VMDRIVER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,

    /// The server's certificate chain, in PEM. The three TLS files are read again when renewed
    #[arg(long, env = "VMDRIVER_TLS_CERT", value_name = "FILE", help_heading = SECURITY)]
    #[arg(requires_all = ["tls_key", "tls_client_ca"])]
    tls_cert: Option<PathBuf>,

    /// The server's private key, in PEM
    #[arg(long, env = "VMDRIVER_TLS_KEY", value_name = "FILE", help_heading = SECURITY)]
    #[arg(requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The authorities whose certificates admit a caller, in PEM
    #[arg(long, env = "VMDRIVER_TLS_CLIENT_CA", value_name = "FILE", help_heading = SECURITY)]
    #[arg(requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Serve beyond loopback without TLS: whoever reaches the port can use the AWS account
    #[arg(long, env = "VMDRIVER_INSECURE_NO_TLS", help_heading = SECURITY)]
    #[arg(value_parser = BoolishValueParser::new())]
    insecure_no_tls: bool,

    /// Serve only these clusters. Repeat the flag, or use commas
    #[arg(long, env = "VMDRIVER_ALLOW_CLUSTER", value_name = "NAME", help_heading = SECURITY)]
    #[arg(value_delimiter = ',', value_parser = exact_name)]
    allow_cluster: Vec<String>,

    /// Act only in these regions
    #[arg(long, env = "VMDRIVER_ALLOW_REGION", value_name = "REGION", help_heading = SECURITY)]
    #[arg(value_delimiter = ',', value_parser = exact_name)]
    allow_region: Vec<String>,

    /// Assume only these roles for a caller
    #[arg(long, env = "VMDRIVER_ALLOW_ROLE", value_name = "ARN", help_heading = SECURITY)]
    #[arg(value_delimiter = ',', value_parser = role_arn)]
    allow_role: Vec<String>,

    /// Let callers read a VM's console, which may hold join tokens and keys
    #[arg(long, env = "VMDRIVER_ALLOW_CONSOLE_OUTPUT", help_heading = SECURITY)]
    #[arg(value_parser = BoolishValueParser::new())]
    allow_console_output: bool,

    /// Pace an EC2 action: its burst, and its refill a second. Repeat the flag, or use commas
    #[arg(long, env = "VMDRIVER_RATE_LIMIT", value_name = "ACTION=BURST/REFILL")]
    #[arg(value_delimiter = ',', help_heading = LIMITS)]
    rate_limit: Vec<RateLimit>,

    /// Pace no action but those given with --rate-limit
    #[arg(long, env = "VMDRIVER_NO_RATE_LIMIT", help_heading = LIMITS)]
    #[arg(value_parser = BoolishValueParser::new())]
    no_rate_limit: bool,

    /// The most calls in flight, apart from watches
    #[arg(long, env = "VMDRIVER_MAX_CALLS", value_name = "N", help_heading = LIMITS)]
    #[arg(default_value_t = Limits::default().calls, value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_calls: u32,

    /// The most watches at once
    #[arg(long, env = "VMDRIVER_MAX_WATCHERS", value_name = "N", help_heading = LIMITS)]
    #[arg(default_value_t = Limits::default().watchers, value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_watchers: u32,

    /// The time for a call that has no deadline
    #[arg(long, env = "VMDRIVER_DEFAULT_TIMEOUT", value_name = "TIME", help_heading = LIMITS)]
    #[arg(default_value = "10m", value_parser = duration::positive)]
    default_timeout: Duration,

    /// The most time for a call, whatever its deadline. Watches have no limit
    #[arg(long, env = "VMDRIVER_MAX_TIMEOUT", value_name = "TIME", help_heading = LIMITS)]
    #[arg(default_value = "30m", value_parser = duration::positive)]
    max_timeout: Duration,

    /// How long calls get to finish after SIGTERM, and EC2 gets to show the VMs just launched
    #[arg(long, env = "VMDRIVER_SHUTDOWN_TIMEOUT", value_name = "TIME", help_heading = LIMITS)]
    #[arg(default_value = "25s", value_parser = duration::any)]
    shutdown_timeout: Duration,
}

pub async fn run(args: Args) -> ExitCode {
    log::run_logged(args.log_format, serve(args)).await
}

async fn serve(args: Args) -> Result<(), Box<dyn Error>> {
    // Catch signals before anything listens, so that even the earliest one is a clean shutdown.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let (aws, mock) = if args.mock {
        let cloud = mock::Cloud::new();
        let mock = cloud.spawn(([127, 0, 0, 1], 0).into()).await?;
        (cloud.sdk_config(&mock.url()), Some(mock))
    } else {
        (ec2::config::load().await?, None)
    };
    // The embedded mock's VMs end with the process, so there is nothing to remember.
    let journal =
        if args.mock { None } else { Some(args.open_journal(&ec2::config::endpoint(&aws))?) };
    let driver = Driver::new(aws, args.driver_config(journal));
    let server = Server::start(driver.clone(), args.server_config()).await?;

    if let Some(mock) = &mock {
        let control_api = format!("{}/_mock/", mock.url());
        tracing::warn!(control_api, "running on a mock cloud: no VM is real, and none is kept");
        announce("mock cloud", mock.url());
    }
    if let Some(address) = server.metrics_address() {
        announce("metrics", format_args!("http://{address}"));
    }
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        address = %server.address(),
        region = driver.default_region(),
        "serving"
    );
    announce("vmdriver", server.address());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // A second Ctrl-C stops at once. A second SIGTERM does not, since supervisors repeat it.
    tokio::select! {
        () = server.shutdown() => tracing::info!("stopped"),
        _ = interrupt.recv() => tracing::warn!("interrupted: ending the calls and launches left"),
    }
    Ok(())
}

/// Tells a script on standard output where to connect. Nobody has to be reading.
fn announce(what: &str, address: impl Display) {
    let _ = writeln!(io::stdout(), "{what} listening on {address}");
}

impl Args {
    fn open_journal(&self, endpoint: &str) -> Result<Arc<dyn Store>, String> {
        let advice = "set --state-dir to a folder that the driver can write, and that outlasts it";
        let Some(folder) = self.state_dir.clone().or_else(|| default_state_dir(&self.listen))
        else {
            return Err(format!("there is no home folder for the journal of launches: {advice}"));
        };
        match Folder::open(&folder, endpoint) {
            Ok(journal) => Ok(Arc::new(journal)),
            Err(cause) => Err(format!(
                "cannot keep the journal of launches in {}: {cause}; {advice}",
                folder.display()
            )),
        }
    }

    fn driver_config(&self, journal: Option<Arc<dyn Store>>) -> driver::Config {
        let base = if self.no_rate_limit { RateLimits::none() } else { RateLimits::default() };
        driver::Config {
            dependency_grace: self.dependency_grace,
            visibility_window: self.visibility_window,
            rate_limits: self.rate_limit.iter().copied().fold(base, RateLimits::with),
            journal,
        }
    }

    fn server_config(self) -> server::Config {
        let tls = self.tls_cert.zip(self.tls_key).zip(self.tls_client_ca);
        server::Config {
            listen: self.listen,
            tls: tls.map(|((cert, key), client_ca)| TlsFiles { cert, key, client_ca }),
            insecure: self.insecure_no_tls,
            metrics_listen: self.metrics_listen,
            allow: AllowList {
                clusters: self.allow_cluster,
                regions: self.allow_region,
                roles: self.allow_role,
                console_output: self.allow_console_output,
            },
            limits: Limits {
                calls: self.max_calls,
                watchers: self.max_watchers,
                default_timeout: self.default_timeout,
                max_timeout: self.max_timeout,
            },
            shutdown_timeout: self.shutdown_timeout,
        }
    }
}

/// A sidecar shares a volume for its socket, so that is a place which it can write.
fn default_state_dir(listen: &Address) -> Option<PathBuf> {
    if let Address::Unix(socket) = listen {
        return Some(socket.with_file_name("vmdriver-state"));
    }
    state_dir()
}

fn tcp_address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.parse() {
        Ok(Address::Tcp(address)) => Ok(address),
        _ => Err("expected HOST:PORT, such as 0.0.0.0:9090"),
    }
}

/// An entry of the allow-list. An empty one is most likely a variable that was meant to be set.
fn exact_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is empty; to allow all, leave the flag and its variable out"),
        name if name.contains(['*', '?']) => Err("the allow-list takes exact names, not patterns"),
        name => Ok(name.to_owned()),
    }
}

fn role_arn(text: &str) -> Result<String, &'static str> {
    Some(exact_name(text)?)
        .filter(|arn| arn.starts_with("arn:") && arn.contains(":role/"))
        .ok_or("expected a role's ARN, such as arn:aws:iam::123456789012:role/machines")
}
