//! The journal's files in a folder, each replaced by a rename so that a kill never leaves half of one.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{Change, Contents, Store, short_hash};

/// Bounds the threads that a disk which hangs can hold.
const OPERATIONS_AT_ONCE: usize = 32;

#[derive(Debug)]
pub struct Folder {
    path: Arc<Path>,
    threads: Arc<Semaphore>,
    syncs: Arc<Syncs>,
}

/// Lets the writers that wait at one time share one sync of the folder.
#[derive(Debug, Default)]
struct Syncs {
    requested: AtomicU64,
    /// How many of the requests a finished sync has covered. It is locked during a sync.
    served: Mutex<u64>,
}

impl Syncs {
    /// Returns once a `sync` that began after this call has succeeded.
    fn share(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let own = self.requested.fetch_add(1, SeqCst) + 1;
        let mut served = self.served.lock();
        if *served < own {
            let requested = self.requested.load(SeqCst);
            sync()?;
            *served = requested;
        }
        Ok(())
    }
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
        let threads = Arc::new(Semaphore::new(OPERATIONS_AT_ONCE));
        Ok(Self { path: path.into(), threads, syncs: Arc::default() })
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
        let syncs = Arc::clone(&self.syncs);
        self.on_a_thread(move |folder| {
            let is_written = replace(folder, &change)?;
            // Syncing the folder is enough. If a loss of power leaves the file without its contents,
            // it reads as damaged, which holds its name back just as the record would.
            if is_written && change.durable {
                syncs.share(|| File::open(folder)?.sync_all())?;
            }
            Ok(is_written)
        })
    }
}

fn replace(folder: &Path, change: &Change) -> io::Result<bool> {
    let (_lock, scratch) = lock(folder, &change.file)?;
    let path = folder.join(&change.file);
    if unless_missing(fs::read(&path))? != change.expected {
        return Ok(false);
    }
    match &change.new {
        Some(bytes) => {
            fs::write(&scratch, bytes)?;
            fs::rename(scratch, path)?;
        }
        None => drop(unless_missing(fs::remove_file(path))?),
    }
    Ok(true)
}

/// Keeps all drivers' other writers from `file`, and returns the scratch file that comes with the lock.
///
/// Files share 16 locks, by their last hex digit. So a kill leaves at most 16 scratch files behind.
fn lock(folder: &Path, file: &str) -> io::Result<(File, PathBuf)> {
    let digit = file.chars().next_back().unwrap_or_default();
    let open =
        || File::options().create(true).append(true).open(folder.join(format!(".lock-{digit}")));
    let lock = match unless_missing(open())? {
        Some(lock) => lock,
        None => {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            open()?
        }
    };
    lock.lock()?;
    Ok((lock, folder.join(format!(".new-{digit}"))))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn writers_that_arrive_during_a_sync_share_the_next_one() {
        const WRITERS: u64 = 20;
        let (syncs, count) = (Syncs::default(), AtomicU64::new(0));
        let counted = || {
            count.fetch_add(1, SeqCst);
            Ok(())
        };
        thread::scope(|threads| {
            let slow = || {
                for _ in 0..WRITERS {
                    threads.spawn(|| syncs.share(counted).unwrap());
                }
                while syncs.requested.load(SeqCst) <= WRITERS {
                    thread::yield_now();
                }
                Ok(())
            };
            syncs.share(slow).unwrap();
        });
        assert_eq!(count.into_inner(), 1);
    }
}
