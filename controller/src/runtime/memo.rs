//! Remembers the answers to look-ups that many objects would otherwise each make.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// An answer that nobody has asked for in this long is dropped. Every object is reconciled sooner.
const KEEP_UNUSED: Duration = Duration::from_mins(30);

pub struct Memo<K, V>(Mutex<HashMap<K, LastUsed<V>>>);

/// An entry, and when it was last asked for.
type LastUsed<V> = (Arc<Entry<V>>, Instant);

struct Entry<V> {
    /// The answer, and when it arrived.
    latest: Mutex<Option<(V, Instant)>>,
    /// Held during a look-up, so that one serves all who ask meanwhile.
    loading: tokio::sync::Mutex<()>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Memo<K, V> {
    /// An answer that is at most `max_age` old. If there is none, `look_up` gives a new one.
    pub async fn get(&self, key: &K, max_age: Duration, look_up: impl Future<Output = V>) -> V {
        let (entry, asked) = (self.entry(key), Instant::now());
        let recent = || {
            let latest = entry.latest.lock();
            let (answer, arrived) = latest.as_ref()?;
            (*arrived + max_age >= asked).then(|| answer.clone())
        };
        if let Some(answer) = recent() {
            return answer;
        }
        let _loading = entry.loading.lock().await;
        if let Some(answer) = recent() {
            return answer;
        }
        let answer = look_up.await;
        *entry.latest.lock() = Some((answer.clone(), Instant::now()));
        answer
    }

    /// The latest answer, however old.
    pub fn latest(&self, key: &K) -> Option<V> {
        let entry = self.entry(key);
        let latest = entry.latest.lock();
        latest.as_ref().map(|(answer, _)| answer.clone())
    }

    fn entry(&self, key: &K) -> Arc<Entry<V>> {
        let mut entries = self.0.lock();
        if let Some((entry, used)) = entries.get_mut(key) {
            *used = Instant::now();
            return entry.clone();
        }
        entries.retain(|_, (_, used)| used.elapsed() < KEEP_UNUSED);
        let entry = Arc::new(Entry { latest: Mutex::default(), loading: Default::default() });
        entries.insert(key.clone(), (entry.clone(), Instant::now()));
        entry
    }
}
