//! What VMs print on their serial consoles.
//!
//! EC2 has two copies of a console. The live one is current, and only Nitro types offer it. The posted
//! one is made around changes of the VM's state, and so can be empty or old.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::testkit::mock::{clock::after, protocol::Pattern};

/// EC2 keeps the last 64 KB.
const MAX_BYTES: usize = 64 * 1024;
const MAX_RULES: usize = 1000;

/// What VMs that are yet to be launched will print, once they run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Console {
    /// A pattern for their `Name` tag, with the wildcards of EC2's filters.
    pub name: String,
    /// The text.
    pub text: String,
    /// How long a VM has to run before the posted copy has the text.
    #[serde(default, with = "humantime_serde")]
    pub posted_after: Duration,
}

impl Console {
    /// `text`, on the console of each new VM whose name fits the pattern.
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.to_owned(), text: text.to_owned(), posted_after: Duration::ZERO }
    }

    /// Delays the posted copy.
    pub fn posted_after(self, posted_after: Duration) -> Self {
        Self { posted_after, ..self }
    }
}

/// The rules, newest first. The first that fits a VM's name decides.
#[derive(Default)]
pub(crate) struct Consoles(VecDeque<Rule>);

struct Rule {
    name: Pattern,
    text: Arc<[u8]>,
    posted_after: Duration,
}

impl Consoles {
    pub fn add(&mut self, console: &Console) {
        let (name, text) = (Pattern::new(&console.name), tail(console.text.as_bytes()));
        self.0.push_front(Rule { name, text, posted_after: console.posted_after });
        self.0.truncate(MAX_RULES);
    }

    pub fn for_launch(&self, name: &str, runs_from: Timestamp) -> Option<Output> {
        let rule = self.0.iter().find(|rule| rule.name.fits(name))?;
        Some(Output {
            live: Snapshot { from: runs_from, text: rule.text.clone() },
            posted: Snapshot { from: after(runs_from, rule.posted_after), text: rule.text.clone() },
        })
    }
}

/// One VM's console.
#[derive(Default)]
pub(crate) struct Output {
    pub live: Snapshot,
    pub posted: Snapshot,
}

/// A copy of a console, and the time from which EC2 has it.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub from: Timestamp,
    pub text: Arc<[u8]>,
}

impl Output {
    pub fn replace(&mut self, text: &[u8], now: Timestamp) {
        self.live = Snapshot { from: now, text: tail(text) };
        self.posted = self.live.clone();
    }

    /// Adds to the live copy alone.
    pub fn print(&mut self, text: &[u8], now: Timestamp) {
        self.live = Snapshot { from: now, text: tail(&[&self.live.text[..], text].concat()) };
    }
}

fn tail(text: &[u8]) -> Arc<[u8]> {
    text[text.len().saturating_sub(MAX_BYTES)..].into()
}
