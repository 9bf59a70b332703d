//! Of the shards that select one cluster, only one acts.
//!
//! Each shard adds its lease's name to `status.shards` before it does anything else, and the first
//! in that list acts. Every write of status carries the version that was read, so they agree on the
//! order. Any shard removes another from the list if that one's lease has expired, or it no longer
//! selects the cluster.

use std::time::Duration;

use serde::de::IgnoredAny;

use super::{
    Halt, Session,
    api::{ApiError, clusters_path},
    fold::ClusterObject,
    shard_leases::{Selection, Shard},
};
use crate::{pass::World, report};

/// For how long one read of a lease serves all clusters.
const READING_LASTS: Duration = Duration::from_secs(2);

impl Session {
    /// Brings `status.shards` up to date. Returns the shard that acts, if it is not this one.
    pub async fn yields_to(&self) -> Result<Option<String>, Halt> {
        let Some(own) = &self.shared.shard else { return Ok(None) };
        let cluster = self.cached_cluster()?;
        let mut shards = Vec::new();
        for name in &cluster.status.shards {
            // A shard whose lease cannot be read may still be acting. Only a fresh read removes one
            // from the list.
            let stays = |max_age| async move {
                self.is_selected_by(own, name, max_age).await.unwrap_or(true)
            };
            if *name == own.name || stays(READING_LASTS).await || stays(Duration::ZERO).await {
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
