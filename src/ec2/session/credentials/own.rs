//! The driver's own credentials, from the SDK's chain of providers.

mod pod_identity;
mod process;
mod sign_in;

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_config::ConfigLoader;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, error::CredentialsError},
};
use parking_lot::Mutex;
use tokio::{fs, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::cache::Load;
use crate::{Error, Reason, ec2::session::sdk_error};
pub(in crate::ec2) use pod_identity::reading_refusals;

const CHECK_FILES_EVERY: Duration = Duration::from_secs(1);

/// The SDK parses the profile files only once for a chain, so each load builds a new chain.
pub(in crate::ec2) struct OwnCredentials {
    loader: Box<dyn Fn() -> ConfigLoader + Send + Sync>,
    /// Kept up to date by a task, so that no request waits for the file system.
    stamps: Arc<Mutex<Stamps>>,
    _checking: AbortOnDropHandle<()>,
}

/// The stamps of the credentials file and the config file, where those exist.
type Stamps = [Option<Stamp>; 2];

/// Changes when a file is written or replaced, as Kubernetes replaces a mounted Secret.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::ec2) struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl OwnCredentials {
    pub async fn new(loader: impl Fn() -> ConfigLoader + Send + Sync + 'static) -> Self {
        let files = [
            profile_file("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            profile_file("AWS_CONFIG_FILE", "config"),
        ];
        let stamps = Arc::new(Mutex::new(read_stamps(&files).await));
        let latest = Arc::clone(&stamps);
        let checking = tokio::spawn(async move {
            loop {
                sleep(CHECK_FILES_EVERY).await;
                let stamps = read_stamps(&files).await;
                *latest.lock() = stamps;
            }
        });
        Self { loader: Box::new(loader), stamps, _checking: AbortOnDropHandle::new(checking) }
    }
}

impl Load for OwnCredentials {
    type Version = Stamps;

    fn version(&self) -> Stamps {
        *self.stamps.lock()
    }

    async fn load(&self) -> Result<Credentials, Error> {
        let config = Box::pin((self.loader)().load()).await;
        let loaded = match (Box::pin(process::load(&config)).await, config.credentials_provider()) {
            (Some(loaded), _) => loaded,
            (None, Some(chain)) => chain.provide_credentials().await,
            (None, None) => Err(CredentialsError::not_loaded_no_source()),
        };
        trimmed(&loaded.map_err(|error| {
            sign_in::failure(&error)
                .unwrap_or_else(|| sdk_error::credentials_error(&error, SystemTime::now()))
        })?)
    }
}

async fn read_stamps([credentials, config]: &[PathBuf; 2]) -> Stamps {
    [read_stamp(credentials).await, read_stamp(config).await]
}

async fn read_stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).await.ok()?;
    Some(Stamp { inode: file.ino(), size: file.size(), changed: (file.ctime(), file.ctime_nsec()) })
}

/// A Secret made with `echo` ends in a line break, which no HTTP header can carry.
fn trimmed(loaded: &Credentials) -> Result<Credentials, Error> {
    let (id, secret) = (loaded.access_key_id().trim(), loaded.secret_access_key().trim());
    let token = loaded.session_token().map(str::trim).filter(|token| !token.is_empty());
    if !id.bytes().chain(token.unwrap_or_default().bytes()).all(|byte| byte.is_ascii_graphic()) {
        let message = "the driver's own access key id or session token has a space, a line break \
                       or a character that is not ASCII in it";
        return Err(Error::new(Reason::CredentialsMissing, message));
    }
    Ok(Credentials::new(id, secret, token.map(str::to_owned), loaded.expiry(), "own"))
}

/// The path at which the SDK looks for a profile file.
fn profile_file(variable: &str, name: &str) -> PathBuf {
    let path =
        env::var_os(variable).map_or_else(|| PathBuf::from("~/.aws").join(name), PathBuf::from);
    match (path.strip_prefix("~"), env::var_os("HOME")) {
        (Ok(rest), Some(home)) => PathBuf::from(home).join(rest),
        _ => path,
    }
}
