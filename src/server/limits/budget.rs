//! Bytes of memory that calls share. A call that finds none left is refused at once.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Error, Reason};

/// A share above this is large. Large shares have a lower limit of their own, so that a few of them
/// cannot crowd out many small ones.
const SMALL_SHARE: usize = 64 << 10;

pub(in crate::server) struct Budget {
    /// What the bytes are, as a refusal names them.
    what: &'static str,
    limit: Bytes,
    used: Mutex<Bytes>,
}

#[derive(Clone, Copy, Default)]
struct Bytes {
    all: usize,
    large: usize,
}

/// Part of a budget, which goes back when this is dropped.
pub(in crate::server) struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    /// A budget of `all` bytes, of which large shares may take `large`.
    pub fn new(what: &'static str, all: usize, large: usize) -> Arc<Self> {
        Arc::new(Self { what, limit: Bytes { all, large }, used: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Share, Error> {
        let mut share = Share { budget: Arc::clone(self), bytes: 0 };
        share.grow(bytes).map(|()| share)
    }

    fn exhausted(&self, limit: usize, size: &str) -> Error {
        let (mib, what) = (limit >> 20, self.what);
        let problem = format!("the driver is at its limit of {mib} MiB of {size}{what}");
        Error::new(Reason::Overloaded, problem)
    }
}

impl Share {
    pub fn grow(&mut self, more: usize) -> Result<(), Error> {
        let (budget, bytes) = (&self.budget, self.bytes + more);
        let mut used = budget.used.lock();
        let wanted =
            Bytes { all: used.all + more, large: used.large - large(self.bytes) + large(bytes) };
        if wanted.large > budget.limit.large {
            return Err(budget.exhausted(budget.limit.large, "large "));
        }
        if wanted.all > budget.limit.all {
            return Err(budget.exhausted(budget.limit.all, ""));
        }
        (*used, self.bytes) = (wanted, bytes);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut used = self.budget.used.lock();
        used.all -= self.bytes;
        used.large -= large(self.bytes);
    }
}

fn large(bytes: usize) -> usize {
    if bytes > SMALL_SHARE { bytes } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_shares_leave_memory_for_small_ones_and_all_come_back() {
        let budget = Budget::new("tests", 3 * SMALL_SHARE, 2 * SMALL_SHARE);
        for _ in 0..2 {
            let mut big = budget.take(SMALL_SHARE).unwrap();
            big.grow(SMALL_SHARE).unwrap();
            assert!(big.grow(1).unwrap_err().message().ends_with("of large tests"));
            let _small = budget.take(SMALL_SHARE).unwrap();
            assert!(budget.take(1).is_err_and(|error| error.is(Reason::Overloaded)));
        }
    }
}
