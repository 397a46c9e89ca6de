//! The accounts in which the next search for orphans looks.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::secrets::Account;

/// An account is added while it is in use. The search removes it once it has no VM that could be an
/// orphan, so it is still searched after its last machine has gone.
#[derive(Default)]
pub struct AccountsToSearch(Mutex<HashSet<Account>>);

impl AccountsToSearch {
    pub fn add(&self, account: Account) {
        self.0.lock().insert(account);
    }

    pub fn remove(&self, account: &Account) {
        self.0.lock().remove(account);
    }

    pub fn all(&self) -> HashSet<Account> {
        self.0.lock().clone()
    }
}
