//! Of the shards that select one cluster, only one acts.
//!
//! Each shard adds its lease's name to `status.shards` before it does anything else, and the first
//! in that list acts. Every write of status carries the version that was read, so they agree on the
//! order. Any shard strikes out another whose lease has run out, or no longer selects the cluster.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use serde::de::IgnoredAny;

use super::{
    Halt, Session,
    api::{Api, ApiError, clusters_path},
    fold::ClusterObject,
};
use crate::{names::annotation, pass::World, report};

/// For how long one read of a lease serves all clusters.
const SIGHTING_LASTS: Duration = Duration::from_secs(2);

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
    pub(super) name: String,
    lease_duration: Duration,
    sightings: Mutex<BTreeMap<String, Sighting>>,
}

#[derive(Clone)]
struct Sighting {
    lease: Lease,
    /// On our own clock, as in the election.
    unchanged_since: Instant,
    read_at: Instant,
}

impl Shard {
    pub fn new(namespace: &str, lease: &str, lease_duration: Duration) -> Self {
        Self { name: format!("{namespace}/{lease}"), lease_duration, sightings: Mutex::default() }
    }

    fn sightings(&self) -> MutexGuard<'_, BTreeMap<String, Sighting>> {
        self.sightings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What another shard selects, or `None` if it is gone.
    async fn selection_of(
        &self,
        api: &Api,
        other: &str,
        max_age: Duration,
    ) -> Result<Option<Selection>, ApiError> {
        let known = self.sightings().get(other).cloned();
        let sighting = match known {
            Some(known) if known.read_at.elapsed() < max_age => known,
            known => {
                let Some(path) = lease_path(other) else { return Ok(None) };
                let read_at = Instant::now();
                let lease: Lease = match api.get(&path).await {
                    // Its holder goes on until its renewals have failed for long enough.
                    Err(ApiError { code: 404, .. }) => Lease::default(),
                    answer => answer?.parse()?,
                };
                let unchanged = known.filter(|known| known.lease.spec == lease.spec);
                let unchanged_since = unchanged.map_or_else(Instant::now, |it| it.unchanged_since);
                let sighting = Sighting { lease, unchanged_since, read_at };
                self.sightings().insert(other.into(), sighting.clone());
                sighting
            }
        };
        let seconds = sighting.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        let theirs = Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into());
        // A lease that was released says one second, but a restart should not move its clusters.
        let patience = theirs.max(self.lease_duration);
        let is_live = sighting.read_at.duration_since(sighting.unchanged_since) < patience;
        Ok(is_live.then(|| Selection::of(&sighting.lease)))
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

impl Session {
    /// Brings `status.shards` up to date. Returns the shard that acts, if it is not this one.
    pub async fn yields_to(&self) -> Result<Option<String>, Halt> {
        let Some(own) = &self.shared.shard else { return Ok(None) };
        let cluster = self.cached_cluster()?;
        let mut shards = Vec::new();
        for name in &cluster.status.shards {
            // One that cannot be read may be at work, and only a fresh read strikes one out.
            let stays = |max_age| async move {
                self.is_selected_by(own, name, max_age).await.unwrap_or(true)
            };
            if *name == own.name || stays(SIGHTING_LASTS).await || stays(Duration::ZERO).await {
                shards.push(name.clone());
            }
        }
        if !shards.contains(&own.name) {
            shards.push(own.name.clone());
        }
        if shards != cluster.status.shards {
            self.write_status(&report::with_shards(&cluster.status, &shards)).await?;
        }
        Ok(shards.into_iter().next().filter(|first| *first != own.name))
    }

    async fn is_selected_by(
        &self,
        own: &Shard,
        other: &str,
        max_age: Duration,
    ) -> Result<bool, Halt> {
        let selection = own.selection_of(&self.shared.api, other, max_age).await?;
        let covers =
            |it: &Selection| it.namespaces.is_empty() || it.namespaces.contains(&self.key.0);
        match selection.filter(covers) {
            Some(selection) => Ok(self.matches(&*self.cluster()?, selection.selector).await?),
            None => Ok(false),
        }
    }

    /// The API server judges the selector, as it does for that shard's own watch.
    async fn matches(&self, cluster: &ClusterObject, selector: String) -> Result<bool, ApiError> {
        let version = &cluster.metadata.resource_version;
        if selector.is_empty() || self.memory().matches.get(&selector) == Some(version) {
            return Ok(true);
        }
        let name = format!("metadata.name={}", self.key.1);
        let query = [("labelSelector", selector.as_str()), ("fieldSelector", &name)];
        let found: Vec<IgnoredAny> =
            self.shared.api.list(&clusters_path(&self.key.0), &query).await?;
        if !found.is_empty() {
            self.memory().matches.insert(selector, version.clone());
        }
        Ok(!found.is_empty())
    }
}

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
