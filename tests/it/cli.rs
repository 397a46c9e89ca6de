//! The commands, run as a person or a script runs them.

mod calls;
mod choices;
mod convert;
mod diagnose;
mod offline;
mod restarts;
mod several;
mod stored_files;
mod transports;

use std::{process::Stdio, sync::Arc, time::Duration};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};
use vmdriver::{
    driver::{self, Driver, journal::Folder},
    server::{self, Server},
    testkit::mock::Cloud,
};

use crate::process;

const SPEC: &str = "examples/spec.yaml";
const CAPA_WORKERS: &str = "tests/it/manifest/fixtures/capa-workers.yaml";

#[derive(Debug)]
struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {self:#?}");
        self
    }

    fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// The program with the words of `line` as its arguments, and a driver that does not exist.
fn command(line: &str) -> Command {
    let mut command = Command::from(process::vmdriver());
    command.args(line.split_whitespace()).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
        .env("VMDRIVER_DRIVER", "unix:///nonexistent/vmdriver.sock")
        .env("XDG_STATE_HOME", "/dev/null")
        .env_remove("CLICOLOR_FORCE");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    finish(child).await
}

async fn offline(line: &str, input: &str) -> Ran {
    run(&mut command(line), input).await
}

/// Sends the signal that `kill` knows by this name.
fn signal(child: &tokio::process::Child, name: &str) {
    let (script, pid) = (format!("kill -{name} $0"), child.id().unwrap().to_string());
    assert!(
        std::process::Command::new("sh").args(["-c", &script, &pid]).status().unwrap().success()
    );
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    soon(poll).await;
}

/// Turns a hang into a failure.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.unwrap()
}

async fn finish(child: tokio::process::Child) -> Ran {
    let output = soon(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// A driver on a mock cloud.
struct World {
    cloud: Cloud,
    server: Server,
    journal: TempDir,
    /// Where the commands keep their own records.
    state_home: TempDir,
}

fn driver_on(cloud: &Cloud, journal: &TempDir) -> Driver {
    let journal = Arc::new(Folder::open(journal.path(), "").unwrap());
    let config = driver::Config { journal: Some(journal), ..Default::default() };
    Driver::new(cloud.sdk_config_in_memory(), config)
}

impl World {
    async fn new() -> Self {
        Self::serving(server::Config::default()).await
    }

    /// EC2 hides each new VM until the test reveals it.
    async fn hiding_new_vms() -> Self {
        let world = Self::new().await;
        world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(600));
        world
    }

    async fn serving(config: server::Config) -> Self {
        let cloud = Cloud::new();
        cloud.configure(|settings| {
            settings.start_time = Duration::from_millis(200);
            settings.end_time = Duration::from_millis(200);
        });
        let journal = TempDir::new().unwrap();
        let server = Server::start(driver_on(&cloud, &journal), config).await.unwrap();
        Self { cloud, server, journal, state_home: TempDir::new().unwrap() }
    }

    /// From now on, commands go to a driver that remembers only what is in the journal.
    async fn restart_driver(&mut self) {
        self.server = Server::loopback(driver_on(&self.cloud, &self.journal)).await.unwrap();
    }

    /// From now on, commands go to a driver that remembers nothing.
    async fn move_driver_to_another_host(&mut self) {
        self.journal = TempDir::new().unwrap();
        self.restart_driver().await;
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(line);
        command.env("VMDRIVER_DRIVER", self.server.address().to_string());
        command.env("VMDRIVER_CLUSTER", "demo").env("XDG_STATE_HOME", self.state_home.path());
        command
    }

    async fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line), "").await
    }
}
