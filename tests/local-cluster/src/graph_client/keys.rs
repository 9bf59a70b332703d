//! Test data that can be checked, whichever way it reaches the database.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

use anyhow::Result;

use super::key_value::KeyValue;
use super::rows::{Retries, Rows};

/// The keys of one space. A key's value follows from the key, so any read can be checked.
#[derive(Clone)]
pub struct Keys(pub(super) Store);

#[derive(Clone)]
pub(super) enum Store {
    /// Straight to storaged.
    KeyValue(Box<KeyValue>),
    /// As vertices, with nGQL through graphd's Service.
    Rows(Rows),
}

impl Keys {
    /// Keys that begin with this have values of [`Self::LARGE_BYTES`] random letters and digits.
    pub const LARGE: &str = "large";
    /// The size of a large value.
    pub const LARGE_BYTES: usize = 16 << 10;

    /// Writes the keys `prefix-0` and so on, and returns them.
    pub async fn fill(&self, prefix: &str, count: usize) -> Result<Vec<String>> {
        let keys: Vec<_> = (0..count).map(|index| format!("{prefix}-{index}")).collect();
        self.write(&keys).await?;
        Ok(keys)
    }

    /// Succeeds if every write was acknowledged.
    pub async fn write(&self, keys: &[String]) -> Result<()> {
        match &self.0 {
            Store::KeyValue(store) => store.write(keys).await,
            Store::Rows(store) => store.write(keys).await,
        }
    }

    /// Those of `keys` that are absent or have a wrong value. Fails if a partition cannot be read.
    pub async fn missing(&self, keys: &[String]) -> Result<Vec<String>> {
        let found = match &self.0 {
            Store::KeyValue(store) => store.read(keys).await?,
            Store::Rows(store) => store.read(keys).await?,
        };
        Ok(keys.iter().filter(|key| found.get(*key) != Some(&value_of(key))).cloned().collect())
    }

    /// How often nGQL queries were sent again since the last call. `None` if it sends no queries.
    pub fn take_retries(&self) -> Option<Retries> {
        match &self.0 {
            Store::KeyValue(_) => None,
            Store::Rows(store) => Some(store.take_retries()),
        }
    }
}

pub(super) fn value_of(key: &str) -> String {
    /// Each large value is a piece of this, which is much quicker than generating it.
    static NOISE: LazyLock<String> = LazyLock::new(|| {
        let mut rng = fastrand::Rng::with_seed(0);
        (0..4 << 20).map(|_| rng.alphanumeric()).collect()
    });
    if !key.starts_with(Keys::LARGE) {
        return format!("value of {key}");
    }
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize;
    NOISE[hash % (NOISE.len() - Keys::LARGE_BYTES)..][..Keys::LARGE_BYTES].into()
}
