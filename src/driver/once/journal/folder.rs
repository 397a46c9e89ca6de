//! The journal's files in a folder, each replaced by a rename so that a kill never leaves half of one.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{Change, Contents, Store, short_hash};

/// Bounds the threads that a disk which hangs can hold.
const OPERATIONS_AT_ONCE: usize = 32;

#[derive(Debug)]
pub struct Folder {
    path: Arc<Path>,
    threads: Arc<Semaphore>,
}

impl Folder {
    /// Opens the journal in `state_dir` for the cloud at `endpoint`. Fails unless it can write there.
    ///
    /// Each endpoint has a folder of its own, so that a launch on a mock cloud never holds back one on AWS.
    pub fn open(state_dir: &Path, endpoint: &str) -> io::Result<Self> {
        let path: PathBuf = state_dir.join(format!("launches-{}", &short_hash(endpoint)[..12]));
        let (_lock, scratch) = lock(&path, "0")?;
        File::create(&scratch)?.write_all(b"writable")?;
        fs::remove_file(scratch)?;
        Ok(Self { path: path.into(), threads: Arc::new(Semaphore::new(OPERATIONS_AT_ONCE)) })
    }

    fn on_a_thread<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> BoxFuture<'_, io::Result<T>> {
        let running = async {
            let permit = Arc::clone(&self.threads).acquire_owned().await;
            let path = Arc::clone(&self.path);
            let thread = spawn_blocking(move || {
                let _permit = permit;
                operation(&path)
            });
            thread.await?
        };
        running.boxed()
    }
}

impl Store for Folder {
    fn read(&self, file: &str) -> BoxFuture<'_, io::Result<Contents>> {
        let file = file.to_owned();
        self.on_a_thread(move |folder| unless_missing(fs::read(folder.join(file))))
    }

    fn list(&self) -> BoxFuture<'_, io::Result<Vec<String>>> {
        self.on_a_thread(|folder| {
            let mut files = Vec::new();
            for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
                files.extend(entry?.file_name().into_string());
            }
            files.retain(|file| !file.starts_with('.'));
            Ok(files)
        })
    }

    fn swap(&self, change: Change) -> BoxFuture<'_, io::Result<bool>> {
        self.on_a_thread(move |folder| {
            let (_lock, scratch) = lock(folder, &change.file)?;
            let path = folder.join(&change.file);
            if unless_missing(fs::read(&path))? != change.expected {
                return Ok(false);
            }
            let Some(bytes) = &change.new else {
                return unless_missing(fs::remove_file(path)).map(|_| true);
            };
            let mut file = File::create(&scratch)?;
            file.write_all(bytes)?;
            fs::rename(scratch, path)?;
            // If power fails before this, nothing has been sent, and a damaged file only causes a wait.
            if change.durable {
                file.sync_data()?;
                File::open(folder)?.sync_all()?;
            }
            Ok(true)
        })
    }
}

/// Keeps all drivers' other writers from `file`, and returns the scratch file that comes with the lock.
///
/// Files share 16 locks, by their last hex digit. So a kill leaves at most 16 scratch files behind.
fn lock(folder: &Path, file: &str) -> io::Result<(File, PathBuf)> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let digit = file.chars().next_back().unwrap_or_default();
    let lock =
        File::options().create(true).append(true).open(folder.join(format!(".lock-{digit}")))?;
    lock.lock()?;
    Ok((lock, folder.join(format!(".new-{digit}"))))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
