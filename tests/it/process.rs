//! The real program as a child process, with no way to find credentials or leave loopback.

#![allow(dead_code)] // A toolbox: no one test needs all of it.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tempfile::TempDir;

/// Only a test that fails waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The program, with none of the test's environment.
pub fn vmdriver() -> Command {
    isolated(env!("CARGO_BIN_EXE_vmdriver"))
}

/// As [`vmdriver`], but an allocation fails, and so ends it, once its heap and stacks pass `mib`.
pub fn vmdriver_within(mib: u64) -> Command {
    let mut command = isolated("/bin/sh");
    let script = format!(r#"ulimit -d {} && exec "$0" "$@""#, mib * 1024);
    // Each thread's stack counts, and there is a thread for each core.
    command.env("TOKIO_WORKER_THREADS", "2").args(["-c", &script, env!("CARGO_BIN_EXE_vmdriver")]);
    command
}

fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().stdin(Stdio::null()).envs([
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]);
    // So that a coverage run sees the child too.
    command.envs(std::env::var_os("LLVM_PROFILE_FILE").map(|file| ("LLVM_PROFILE_FILE", file)));
    command
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    readers: Vec<JoinHandle<()>>,
    address: Option<String>,
    mock_url: Option<String>,
    metrics_url: Option<String>,
    /// Where a driver keeps its journal, unless the test names a folder.
    state: Option<TempDir>,
}

impl Process {
    /// `serve`, on a free port unless `args` names an address. Returns once it listens.
    pub fn serve(args: &[&str]) -> Self {
        Self::serve_with(args, &[])
    }

    pub fn serve_with(args: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::serve_as(vmdriver(), args, variables)
    }

    pub fn serve_as(mut command: Command, args: &[&str], variables: &[(&str, &str)]) -> Self {
        let state = TempDir::new().unwrap();
        command.env("VMDRIVER_LISTEN", "127.0.0.1:0").env("VMDRIVER_STATE_DIR", state.path());
        command.envs(variables.iter().copied());
        let mut process = Self::spawn(command.arg("serve").args(args));
        process.state = Some(state);
        process.wait_for_log("vmdriver listening on ");
        let log = process.log();
        let announced = |what: &str| {
            let prefix = format!("{what} listening on ");
            log.lines().find_map(|line| line.strip_prefix(&prefix)).map(str::to_owned)
        };
        process.address = announced("vmdriver");
        process.mock_url = announced("mock cloud");
        process.metrics_url = announced("metrics");
        process
    }

    /// `mock-cloud`, on a free port. Returns once it listens.
    pub fn mock_cloud(args: &[&str]) -> Self {
        let mut process =
            Self::spawn(vmdriver().args(["mock-cloud", "--listen", "127.0.0.1:0"]).args(args));
        let prefix = "mock cloud listening on ";
        process.mock_url = process.wait_for_log(prefix).strip_prefix(prefix).map(str::to_owned);
        process
    }

    /// Starts any command, and waits for nothing.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let log = Arc::default();
        let readers = vec![
            collect(child.stdout.take().unwrap(), &log),
            collect(child.stderr.take().unwrap(), &log),
        ];
        Self { child, log, readers, address: None, mock_url: None, metrics_url: None, state: None }
    }

    /// The driver's address, as `--driver` takes it.
    pub fn address(&self) -> &str {
        self.address.as_deref().expect("this is not a driver")
    }

    /// The driver's address, as tonic takes it.
    pub fn url(&self) -> String {
        let address = self.address();
        if address.starts_with("unix:") { address.to_owned() } else { format!("http://{address}") }
    }

    pub fn mock_url(&self) -> &str {
        self.mock_url.as_deref().expect("this has no mock cloud")
    }

    pub fn metrics_url(&self) -> &str {
        self.metrics_url.as_deref().expect("this has no --metrics-listen")
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error, so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The first line that holds `text`.
    pub fn wait_for_log(&self, text: &str) -> String {
        let began = Instant::now();
        loop {
            let ended = self.readers.iter().all(JoinHandle::is_finished);
            let log = self.log();
            if let Some(line) = log.lines().find(|line| line.contains(text)) {
                return line.to_owned();
            }
            assert!(!ended && began.elapsed() < TIMEOUT, "no {text:?} in the log:\n{log}");
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Sends a signal by its name, such as "TERM".
    pub fn signal(&self, name: &str) {
        // The shell's own `kill`, since a small image has no other.
        let kill = format!("kill -s {name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for it to exit. The log is whole afterwards.
    pub fn wait(&mut self) -> ExitStatus {
        let began = Instant::now();
        while !self.readers.iter().all(JoinHandle::is_finished) {
            assert!(began.elapsed() < TIMEOUT, "it did not exit:\n{}", self.log());
            thread::sleep(Duration::from_millis(5));
        }
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(4000))..];
            eprintln!("-- the end of the log of process {}\n{tail}", self.pid());
        }
    }
}

fn collect(pipe: impl Read + Send + 'static, log: &Arc<Mutex<String>>) -> JoinHandle<()> {
    let log = log.clone();
    thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            log.lock().unwrap().extend([&String::from_utf8_lossy(&line), "\n"]);
        }
    })
}
