//! What each shard selects, as its lease says, and whether that shard is still there.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;

use super::api::{Api, ApiError};
use crate::names::annotation;

/// The clusters that a shard acts on. Its lease carries this, for the other shards to read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Empty for all.
    pub selector: String,
}

impl Selection {
    pub fn write_to(&self, lease: &mut Lease) {
        lease.metadata.annotations.get_or_insert_default().extend([
            (annotation::SHARD_NAMESPACES.into(), self.namespaces.join(",")),
            (annotation::SHARD_SELECTOR.into(), self.selector.clone()),
        ]);
    }

    fn of(lease: &Lease) -> Self {
        let text = |key| lease.metadata.annotations.as_ref()?.get(key).cloned();
        let namespaces = text(annotation::SHARD_NAMESPACES).unwrap_or_default();
        Self {
            namespaces: namespaces.split_terminator(',').map(str::to_owned).collect(),
            selector: text(annotation::SHARD_SELECTOR).unwrap_or_default(),
        }
    }
}

/// This operator, and what it has seen of other shards.
pub struct Shard {
    /// The namespace and name of its lease, with a slash between.
    pub name: String,
    lease_duration: Duration,
    readings: Mutex<BTreeMap<String, LeaseReading>>,
}

#[derive(Clone)]
struct LeaseReading {
    lease: Lease,
    /// On our own clock, as in the election.
    unchanged_since: Instant,
    read_at: Instant,
}

impl Shard {
    pub fn new(namespace: &str, lease: &str, lease_duration: Duration) -> Self {
        Self { name: format!("{namespace}/{lease}"), lease_duration, readings: Mutex::default() }
    }

    fn readings(&self) -> MutexGuard<'_, BTreeMap<String, LeaseReading>> {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What another shard selects, or `None` if it is gone.
    pub(super) async fn selection_of(
        &self,
        api: &Api,
        other: &str,
        max_age: Duration,
    ) -> Result<Option<Selection>, ApiError> {
        let known = self.readings().get(other).cloned();
        let reading = match known {
            Some(known) if known.read_at.elapsed() < max_age => known,
            known => {
                let Some(path) = lease_path(other) else { return Ok(None) };
                let read_at = Instant::now();
                let lease: Lease = match api.get(&path).await {
                    // The holder of a deleted lease goes on acting until its renewals have failed
                    // for long enough.
                    Err(ApiError { code: 404, .. }) => Lease::default(),
                    answer => answer?.parse()?,
                };
                let unchanged = known.filter(|known| known.lease.spec == lease.spec);
                let unchanged_since = unchanged.map_or_else(Instant::now, |it| it.unchanged_since);
                let reading = LeaseReading { lease, unchanged_since, read_at };
                self.readings().insert(other.into(), reading.clone());
                reading
            }
        };
        let seconds = reading.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        let theirs = Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into());
        // A released lease has a duration of one second. The usual duration is waited instead, so
        // that a shard keeps its clusters across a restart.
        let patience = theirs.max(self.lease_duration);
        let is_live = reading.read_at.duration_since(reading.unchanged_since) < patience;
        Ok(is_live.then(|| Selection::of(&reading.lease)))
    }
}

/// `None` for text that cannot name a lease, since anyone who may write status can put it there.
fn lease_path(shard: &str) -> Option<String> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let (namespace, name) = shard.split_once('/').filter(|(a, b)| is_name(a) && is_name(b))?;
    Some(format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"))
}

/// The selectors that are known to match a cluster, each with the cluster's version at the time.
pub(super) type Matches = BTreeMap<String, Option<String>>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_status_cannot_steer_a_read_elsewhere() {
        for text in ["", "lease", "a/b/c", "../secrets", "a/..", "a/b?watch=1", "a/"] {
            assert_eq!(lease_path(text), None, "{text}");
        }
        assert!(lease_path("nebula-system/shard.1").is_some());
    }
}
