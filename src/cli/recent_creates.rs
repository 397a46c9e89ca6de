//! When each create that may have joined a batch began, kept on the user's disk between commands.
//!
//! A batch's client token cannot be derived from one name. So a driver that has lost its journal would
//! launch a hidden VM's name again, unless the next command tells it when that create began. A person
//! should not have to note that time, and so the command does.
//!
//! Each create is an empty file, named for its VM and its start. Files are only made and removed, so
//! neither a kill nor a second command can leave a record half written. They are not synced: only a
//! loss of power here, together with the loss of the driver's journal, would need that.

use std::{
    collections::HashMap,
    env,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use sha2::{Digest, Sha256};

/// Far longer than a driver's visibility window, after which a record says nothing.
const KEPT_FOR: Duration = Duration::from_hours(24);

/// `vmdriver` in the user's folder for state, as the XDG specification places that.
pub fn state_dir() -> Option<PathBuf> {
    let state_home = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(state_home.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("vmdriver"))
}

pub struct RecentCreates {
    folder: Option<PathBuf>,
    starts_by_key: HashMap<String, Vec<SystemTime>>,
}

/// The creates of one name whose VM, if they launched one, no look-up has shown yet.
pub struct CreatesOfName {
    folder: Option<PathBuf>,
    key: String,
    starts: Vec<SystemTime>,
}

impl RecentCreates {
    /// Reads the records, and removes the old ones. It makes no folder.
    pub fn load() -> Self {
        let folder = state_dir().map(|state| state.join("creates"));
        let mut starts_by_key = HashMap::<_, Vec<_>>::new();
        let files = folder.as_ref().and_then(|folder| fs::read_dir(folder).ok());
        for file in files.into_iter().flatten().flatten() {
            let Some((key, start)) = file.file_name().to_str().and_then(parse_file_name) else {
                continue;
            };
            if start.elapsed().is_ok_and(|age| age > KEPT_FOR) {
                let _ = fs::remove_file(file.path());
            } else {
                starts_by_key.entry(key).or_default().push(start);
            }
        }
        Self { folder, starts_by_key }
    }

    /// The key leaves out the region and the driver, which two commands can spell differently. At
    /// worst, the same name in another region waits for a visibility window.
    pub fn of(&self, cluster: &str, name: &str) -> CreatesOfName {
        let key = hex::encode(&Sha256::digest(format!("{cluster}\n{name}"))[..16]);
        let starts = self.starts_by_key.get(&key).cloned().unwrap_or_default();
        CreatesOfName { folder: self.folder.clone(), key, starts }
    }
}

impl CreatesOfName {
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// What to send as `last_create_time`: the latest of these creates and the time that the user gave.
    pub fn latest(&self, given: Option<prost_types::Timestamp>) -> Option<prost_types::Timestamp> {
        let recorded = self.starts.iter().map(|&start| prost_types::Timestamp::from(start));
        recorded.chain(given).max_by_key(|time| (time.seconds, time.nanos))
    }

    /// Call this before the create is sent. If the disk fails, the record still lasts for this command.
    pub fn add(&mut self, start: SystemTime) -> io::Result<()> {
        self.starts.push(start);
        let folder =
            self.folder.as_ref().ok_or_else(|| io::Error::other("there is no home folder"))?;
        let written = (DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .and_then(|()| File::create(folder.join(file_name(&self.key, start))));
        written
            .map(drop)
            .map_err(|cause| io::Error::other(format!("{}: {cause}", folder.display())))
    }

    /// Call this for a create that definitely launched nothing.
    pub fn remove(&mut self, start: SystemTime) {
        self.starts.retain(|&other| other != start);
        if let Some(folder) = &self.folder {
            // A record that stays can only cause a wait.
            let _ = fs::remove_file(folder.join(file_name(&self.key, start)));
        }
    }

    /// Call this once a look-up has shown the name's VM.
    pub fn clear(&mut self) {
        for start in self.starts.clone() {
            self.remove(start);
        }
    }
}

/// The time is exact, since a driver recognises a create that it has answered by its very start.
fn file_name(key: &str, start: SystemTime) -> String {
    format!("{key}-{}", start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos())
}

fn parse_file_name(file_name: &str) -> Option<(String, SystemTime)> {
    let (key, nanos) = file_name.split_once('-')?;
    Some((key.to_owned(), UNIX_EPOCH + Duration::from_nanos(nanos.parse().ok()?)))
}
