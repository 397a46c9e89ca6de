//! Runs a profile's `credential_process`, within limits.
//!
//! The SDK can run one itself, but it reads any amount of output and never ends the process, so a
//! command that hangs would be left behind once for each call. The SDK still follows the chain of
//! profiles: it is told that each such profile has a named source, and that source is ours.

use std::{
    process::Stdio,
    time::{Duration, SystemTime},
};

use aws_config::{
    SdkConfig,
    environment::EnvironmentVariableCredentialsProvider,
    profile::{self, Profile, ProfileFileCredentialsProvider},
    provider_config::ProviderConfig,
    retry::RetryConfig,
};
use aws_credential_types::{
    Credentials,
    provider::{self, ProvideCredentials, error::CredentialsError, future},
};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use serde::Deserialize;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use crate::{Error, Reason, ec2::session::defaults};

/// Below the limit on loading credentials, so that the error can name the process.
const TIME_LIMIT: Duration = Duration::from_secs(8);
/// Many times the size of any session.
const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// With one of these keys, the SDK takes a profile's credentials from elsewhere.
const OTHER_SOURCES: [&str; 5] = [
    "credential_source",
    "web_identity_token_file",
    "sso_session",
    "sso_start_url",
    "login_session",
];

/// The credentials of the environment or the profile. `None` if no profile has a process, or if
/// those two have nothing and the rest of the SDK's chain is to be asked.
pub(super) async fn load(config: &SdkConfig) -> Option<provider::Result> {
    let profiles = profile::load(&Fs::real(), &Env::real(), &EnvConfigFiles::default(), None).await;
    let profiles = profiles.ok()?;

    let mut chain = ProfileFileCredentialsProvider::builder();
    let mut named_sources = String::new();
    for (number, name) in profiles.profiles().enumerate() {
        if let Some(command) = profiles.get_profile(name).and_then(command_of) {
            let source = format!("process-{number}");
            named_sources += &format!("[{name}]\ncredential_source = {source}\n");
            chain = chain.with_custom_provider(source, Process(command.to_owned()));
        }
    }
    if named_sources.is_empty() {
        return None;
    }
    let files = EnvConfigFiles::builder()
        .include_default_config_file(true)
        .include_default_credentials_file(true)
        .with_contents(EnvConfigFileKind::Credentials, named_sources);
    let settings = ProviderConfig::without_region()
        .with_behavior_version(config.behavior_version())
        .with_region(config.region().cloned())
        .with_http_client(config.http_client()?)
        .with_retry_config(RetryConfig::disabled())
        .with_timeout_config(defaults::timeouts());
    let chain = chain.configure(&settings).profile_files(files.build()).build();

    let has_nothing = |loaded: &provider::Result| {
        matches!(loaded, Err(CredentialsError::CredentialsNotLoaded(_)))
    };
    let mut loaded = EnvironmentVariableCredentialsProvider::new().provide_credentials().await;
    if has_nothing(&loaded) {
        loaded = chain.provide_credentials().await;
    }
    if has_nothing(&loaded) { None } else { Some(loaded) }
}

/// The SDK allows no named source beside `source_profile`, so such a profile is left to it.
fn command_of(profile: &Profile) -> Option<&str> {
    if OTHER_SOURCES.iter().chain(&["source_profile"]).any(|key| profile.get(key).is_some()) {
        return None;
    }
    profile.get("credential_process")
}

/// A command line, which may hold a secret. So may all that it prints, and no error quotes either.
struct Process(String);

/// What the process prints, in the format that all of AWS's tools read.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    version: u32,
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<jiff::Timestamp>,
}

impl Process {
    async fn credentials(&self) -> Result<Credentials, Error> {
        let Ok(output) = timeout(TIME_LIMIT, self.output()).await else {
            let problem = format!("did not end within {} s", TIME_LIMIT.as_secs());
            return Err(failure(Reason::CredentialSourceUnavailable, &problem));
        };
        let printed = serde_json::from_slice::<Printed>(&output?).ok();
        let Some(printed) = printed.filter(|printed| printed.version == 1) else {
            let problem = "did not print JSON with Version 1, AccessKeyId and SecretAccessKey";
            return Err(failure(Reason::CredentialsMissing, problem));
        };
        let expiry = printed.expiration.map(SystemTime::from);
        if expiry.is_some_and(|expiry| expiry <= SystemTime::now()) {
            return Err(failure(
                Reason::CredentialsExpired,
                "printed credentials that have expired",
            ));
        }
        let Printed { access_key_id, secret_access_key, session_token, .. } = printed;
        Ok(Credentials::new(access_key_id, secret_access_key, session_token, expiry, "process"))
    }

    async fn output(&self) -> Result<Vec<u8>, Error> {
        let failed = |problem: &str| failure(Reason::CredentialsMissing, problem);
        let cannot_run = |error: std::io::Error| failed(&format!("cannot be run: {error}"));

        let mut command = Command::new("sh");
        command.args(["-c", &self.0]).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(cannot_run)?;

        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            let mut stdout = stdout.take(MAX_OUTPUT_BYTES as u64 + 1);
            stdout.read_to_end(&mut output).await.map_err(cannot_run)?;
        }
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(failed(&format!("printed more than {} KiB", MAX_OUTPUT_BYTES >> 10)));
        }
        match child.wait().await.map_err(cannot_run)?.code() {
            Some(0) => Ok(output),
            // The shell's status for a command that does not exist.
            Some(127) => Err(failed("was not found")),
            Some(status) => Err(failed(&format!("ended with status {status}"))),
            None => Err(failed("was ended by a signal")),
        }
    }
}

fn failure(reason: Reason, problem: &str) -> Error {
    Error::new(reason, format!("the credential_process of the driver's profile {problem}")).with_remedy(
        "Run that command yourself, as the driver's user, to see its output and finish any sign-in \
         that it asks for. It must print credentials without a prompt.",
    )
}

impl ProvideCredentials for Process {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.credentials().await.map_err(CredentialsError::provider_error)
        })
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Process").finish_non_exhaustive()
    }
}
