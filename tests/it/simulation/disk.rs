//! The disk under a driver's journal: slow, sometimes full, and out of reach once the driver is killed.

use std::{
    collections::BTreeMap,
    future::pending,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use vmdriver::driver::journal::{Change, Contents, Store};

/// Clones are the same disk.
#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    files: BTreeMap<String, Vec<u8>>,
    is_full: bool,
}

impl Disk {
    pub fn set_full(&self, is_full: bool) {
        self.0.lock().unwrap().is_full = is_full;
    }
}

/// One process's access to a disk.
#[derive(Debug)]
pub struct Mount {
    pub disk: Disk,
    pub killed: CancellationToken,
    /// It passes both before and after each operation, so that a kill can come at either point.
    pub delay: Duration,
    /// The flaw that the simulation has to catch: a launch is written down only once EC2 has answered.
    pub writes_after_the_send: bool,
}

impl Mount {
    fn operate<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut State) -> io::Result<T> + Send + 'static,
    ) -> BoxFuture<'_, io::Result<T>> {
        let running = async {
            self.pause().await;
            let result = operation(&mut self.disk.0.lock().unwrap());
            self.pause().await;
            result
        };
        running.boxed()
    }

    async fn pause(&self) {
        sleep(self.delay).await;
        if self.killed.is_cancelled() {
            pending::<()>().await;
        }
    }
}

impl Store for Mount {
    fn read(&self, file: &str) -> BoxFuture<'_, io::Result<Contents>> {
        let file = file.to_owned();
        self.operate(move |disk| Ok(disk.files.get(&file).cloned()))
    }

    fn list(&self) -> BoxFuture<'_, io::Result<Vec<String>>> {
        self.operate(|disk| Ok(disk.files.keys().cloned().collect()))
    }

    fn swap(&self, change: Change) -> BoxFuture<'_, io::Result<bool>> {
        let is_flawed = self.writes_after_the_send;
        self.operate(move |disk| {
            // Only the write that comes before a send is durable.
            if is_flawed && change.durable {
                return Ok(true);
            }
            if !is_flawed && disk.files.get(&change.file) != change.expected.as_ref() {
                return Ok(false);
            }
            match change.new {
                Some(_) if disk.is_full => return Err(io::ErrorKind::StorageFull.into()),
                Some(bytes) => disk.files.insert(change.file, bytes),
                None => disk.files.remove(&change.file),
            };
            Ok(true)
        })
    }
}
