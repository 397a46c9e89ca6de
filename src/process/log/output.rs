//! Writes lines on a thread of its own, so that a log reader that stalls never stalls a call.
//!
//! `tracing-appender` does the same, but at exit it complains of a stalled reader on standard output.
//! That blocks for ever when both streams go to one pipe.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{mpsc, oneshot};
use tracing::Level;

use super::line::{Fields, Format};

/// Lines beyond these are dropped, and a later line says how many.
const QUEUED_LINES: usize = 16_384;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Output {
    queue: mpsc::Sender<Job>,
    dropped: Arc<AtomicU64>,
}

enum Job {
    Write(String),
    Confirm(oneshot::Sender<()>),
}

impl Output {
    pub(super) fn spawn(mut sink: impl Write + Send + 'static, format: Format) -> io::Result<Self> {
        // This channel grows as it fills. The standard library's takes all its memory at once.
        let (queue, mut jobs) = mpsc::channel(QUEUED_LINES);
        let dropped = Arc::new(AtomicU64::new(0));
        let output = Self { queue, dropped: dropped.clone() };
        std::thread::Builder::new().name("log".into()).spawn(move || {
            // A failure to write the log has nowhere to be reported.
            while let Some(job) = jobs.blocking_recv() {
                match job {
                    Job::Write(line) => drop(sink.write_all(line.as_bytes())),
                    Job::Confirm(done) => drop(done),
                }
                if let lines @ 1.. = dropped.swap(0, Relaxed) {
                    let mut fields = Fields::default();
                    fields.set("message", "the log's reader fell behind, and lines were dropped");
                    fields.set("lines", lines);
                    let _ = sink.write_all(format.line(Level::WARN, fields).as_bytes());
                }
            }
        })?;
        Ok(output)
    }

    pub(super) fn send(&self, line: String) {
        if self.queue.try_send(Job::Write(line)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// Waits, briefly, until the lines so far are written.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        if self.queue.try_send(Job::Confirm(done)).is_ok() {
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, written).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_blocks_nobody_and_is_told_what_it_missed() {
        let (reader, writer) = io::pipe().unwrap();
        let output = Output::spawn(writer, Format::Json).unwrap();
        let sent = 2 * QUEUED_LINES as u64;
        for _ in 0..sent {
            output.send(format!("{:200}{{}}\n", ""));
        }
        drop(output);

        let (mut read, mut missed) = (0, 0);
        for line in BufReader::new(reader).lines() {
            let line: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
            match line["lines"].as_u64() {
                Some(lines) => missed += lines,
                None => read += 1,
            }
        }
        assert!(missed > 0);
        assert_eq!(read + missed, sent);
    }
}
