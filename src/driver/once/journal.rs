//! Keeps each unsettled launch on disk, so that a driver that restarts still knows of it.
//!
//! A name has one file, which is written before its launch is sent. The files are read whenever a
//! look-up finds no live VM, and not only at start-up, so drivers that share a folder know each
//! other's launches. A file is replaced only if it is still as the writer last read it, so two
//! drivers cannot both decide that a name is free.
//!
//! A file holds ids and a hash: no credentials, and no user data.

mod folder;

use std::{
    fmt, io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use prost::Message;
use prost_types::Timestamp;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{
    memory::{Chosen, CreateTimes, Unsettled, Window},
    token::Token,
};
use crate::{Error, Reason, driver::scope::Scope, ec2::Clocks};
pub use folder::Folder;

const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// AWS accepts requests from a clock that is this wrong.
const MAX_CLOCK_ERROR: Duration = Duration::from_secs(15 * 60);
/// A record whose window ends later than this is damaged.
const LONGEST_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// A file's bytes, or `None` if there is no such file.
pub type Contents = Option<Vec<u8>>;

/// Where the journal's files are kept. The driver uses a [`Folder`], and the simulation its own.
pub trait Store: fmt::Debug + Send + Sync + 'static {
    fn read(&self, file: &str) -> BoxFuture<'_, io::Result<Contents>>;

    /// The names of all files.
    fn list(&self) -> BoxFuture<'_, io::Result<Vec<String>>>;

    /// Makes the change in one step. Returns false, and changes nothing, if the file is not as expected.
    fn swap(&self, change: Change) -> BoxFuture<'_, io::Result<bool>>;
}

#[derive(Debug)]
pub struct Change {
    pub file: String,
    pub expected: Contents,
    pub new: Contents,
    /// Whether the change must survive a loss of power, which takes longer.
    pub durable: bool,
}

/// A file's format. Later releases may add fields.
#[derive(Message)]
struct Record {
    #[prost(string, tag = "1")]
    token: String,
    #[prost(bool, tag = "2")]
    can_be_repeated: bool,
    #[prost(string, optional, tag = "3")]
    instance_id: Option<String>,
    #[prost(message, optional, tag = "4")]
    chosen: Option<Chosen>,
    #[prost(message, optional, tag = "5")]
    create_start: Option<Timestamp>,
    #[prost(message, optional, tag = "6")]
    earlier_create: Option<Timestamp>,
    /// By EC2's clock, since the host's may be wrong. It comes last, so a file that is cut off lacks it.
    #[prost(message, optional, tag = "15")]
    until: Option<Timestamp>,
}

/// What a read found.
pub(super) struct Stored {
    pub contents: Contents,
    pub launch: Option<Unsettled>,
}

pub(super) struct Journal {
    store: Arc<dyn Store>,
    clocks: Clocks,
    window: Window,
}

/// The file of one name. Names can be longer than a file's may be, and clusters can have slashes.
pub(super) fn file_of(scope: &Scope, name: &str) -> String {
    format!("{}{}", prefix_of(scope), short_hash(name))
}

fn prefix_of(scope: &Scope) -> String {
    format!("{}-", short_hash(&format!("{} {}", scope.region, scope.cluster)))
}

fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

impl Journal {
    pub fn new(store: Arc<dyn Store>, clocks: Clocks, window: Window) -> Self {
        Self { store, clocks, window }
    }

    /// Call this after a look-up, whose reply may be the first to show EC2's clock.
    pub async fn read(&self, file: &str) -> Result<Stored, Error> {
        let contents = self.store.read(file).await.map_err(|cause| failure("read", &cause))?;
        let Some(bytes) = &contents else { return Ok(Stored { contents, launch: None }) };
        if let Some(launch) = self.decode(bytes) {
            return Ok(Stored { contents, launch: Some(launch) });
        }

        // A damaged file still shows that something was launched. Replacing it with a record of an
        // unknown launch makes the name wait for one window, and not for ever.
        let unknown = Unsettled::unknown(Token::default(), Instant::now() + self.window.0);
        let mut contents = contents;
        self.write(file, &mut contents, Some(&unknown), false).await?;
        Ok(Stored { contents, launch: Some(unknown) })
    }

    /// The launches of all the names in the scope's cluster.
    pub async fn read_cluster(&self, scope: &Scope) -> Result<Vec<Unsettled>, Error> {
        let files = self.store.list().await.map_err(|cause| failure("read", &cause))?;
        let (prefix, mut launches) = (prefix_of(scope), Vec::new());
        for file in files.iter().filter(|file| file.starts_with(&prefix)) {
            launches.extend(self.read(file).await?.launch);
        }
        Ok(launches)
    }

    /// Writes `launch`, or removes the file if there is none. `known` is what this driver last read
    /// or wrote there. Returns false if another driver has written since.
    pub async fn write(
        &self,
        file: &str,
        known: &mut Contents,
        launch: Option<&Unsettled>,
        durable: bool,
    ) -> Result<bool, Error> {
        let new = launch.map(|launch| self.encode(launch));
        let change =
            Change { file: file.to_owned(), expected: known.clone(), new: new.clone(), durable };
        let is_written = self.store.swap(change).await.map_err(|cause| failure("write", &cause))?;
        if is_written {
            *known = new;
        }
        Ok(is_written)
    }

    /// Removes the files whose window has passed, until it is dropped.
    pub async fn keep_sweeping(&self) {
        loop {
            sleep(SWEEP_EVERY.min(self.window.0)).await;
            if let Err(error) = self.sweep().await {
                tracing::warn!("{error}");
            }
        }
    }

    async fn sweep(&self) -> Result<(), Error> {
        // A slow look-up is judged by the launches of its start, so a file outlasts its own window by
        // one more. Until a reply has shown EC2's clock, the host's stands in, and may be wrong.
        let doubt = if self.clocks.skew().is_some() { Duration::ZERO } else { MAX_CLOCK_ERROR };
        let now = self.clocks.ec2().at(Instant::now());
        let is_over = |record: Record| {
            let since = time(record.until).and_then(|until| now.duration_since(until).ok());
            since.is_some_and(|since| since > self.window.0 + doubt)
        };
        for file in self.store.list().await.map_err(|cause| failure("read", &cause))? {
            let mut contents = self.read(&file).await?.contents;
            if contents.as_deref().is_some_and(|bytes| Record::decode(bytes).is_ok_and(is_over)) {
                self.write(&file, &mut contents, None, false).await?;
            }
        }
        Ok(())
    }

    fn encode(&self, launch: &Unsettled) -> Vec<u8> {
        // Our reading of EC2's clock errs on the early side, and the end of a window must not.
        let clock = self.clocks.ec2();
        let until = clock.at(launch.until) + self.clocks.lag_of(clock);
        let record = Record {
            token: launch.token.to_string(),
            can_be_repeated: launch.can_be_repeated,
            instance_id: launch.instance_id.clone(),
            chosen: launch.chosen.as_deref().cloned(),
            create_start: launch.create.map(|create| create.start.into()),
            earlier_create: launch.create.and_then(|create| create.earlier).map(Into::into),
            until: Some(until.into()),
        };
        record.encode_to_vec()
    }

    fn decode(&self, bytes: &[u8]) -> Option<Unsettled> {
        let record = Record::decode(bytes).ok()?;
        let now = Instant::now();
        let until = match time(record.until)?.duration_since(self.clocks.ec2().at(now)) {
            Ok(left) if left > LONGEST_WINDOW + self.window.0 => return None,
            Ok(left) => now + left,
            Err(passed) => now.checked_sub(passed.duration().min(LONGEST_WINDOW)).unwrap_or(now),
        };
        let earlier = time(record.earlier_create);
        Some(Unsettled {
            token: record.token.parse().ok()?,
            until,
            can_be_repeated: record.can_be_repeated,
            instance_id: record.instance_id,
            chosen: record.chosen.map(Box::new),
            create: time(record.create_start).map(|start| CreateTimes { start, earlier }),
        })
    }
}

fn time(stamp: Option<Timestamp>) -> Option<SystemTime> {
    stamp?.try_into().ok()
}

pub(super) fn failure(verb: &str, cause: &io::Error) -> Error {
    Error::new(Reason::JournalUnavailable, format!("the driver cannot {verb} its journal: {cause}"))
}
