//! One cluster's clients, and what is kept of it from one pass to the next.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use nebula_meta_client::{Client, Gateway, Tls, proto::Digests};
use serde_json::{Value, json};

use super::{
    Halt,
    api::{Answer, Api, ApiError, cluster_path},
    cache::{Cache, Key, Source},
    fold::ClusterObject,
    kept_readings::Readings,
    lean::Lean,
    shard_leases::{Matches, Shard},
};
use crate::{
    desired::{Desired, Settings},
    facts::Catalogue,
    job::ImageSource,
    names::FINALIZER,
};

/// What all clusters' sessions have in common.
pub struct Shared {
    pub api: Api,
    pub cache: Cache,
    pub settings: Settings,
    pub job_image: ImageSource,
    /// `None` without an election.
    pub shard: Option<Shard>,
    /// Whether we still hold the lease. It is asked before every write, because the process may
    /// have been frozen since the last check (the rule OneLeader).
    pub may_write: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Shared {
    /// Whether this shard is the one that acts on a cluster. Only that one can reach its daemons.
    pub fn acts_on(&self, key: &Key) -> bool {
        self.cache.cluster(key).is_some_and(|cluster| {
            self.shard.as_ref().is_none_or(|own| cluster.status.shards.first() == Some(&own.name))
        })
    }

    /// Fails if the lease has run out. It is asked before every write (the rule OneLeader).
    pub fn check_lease(&self) -> Result<(), ApiError> {
        let lost = || ApiError { code: 0, message: "the lease has run out".into() };
        (self.may_write)().then_some(()).ok_or_else(lost)
    }
}

/// What other controllers get of a cluster: its last usable spec, and a client of its daemons whose
/// routes and certificates each pass keeps current.
#[derive(Clone)]
pub struct Link {
    pub desired: Arc<Desired>,
    pub meta: Client,
}

pub struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) key: Key,
    /// `None` if the cluster's gateway runs elsewhere.
    pub(super) gateway: Option<Arc<Gateway>>,
    pub(super) meta: Client,
    pub(super) readings: Readings,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// As last observed or written.
    pub(super) cluster: Option<Arc<ClusterObject>>,
    pub(super) prepared: Option<Prepared>,
    /// The last read of metad in this pass.
    pub(super) catalogue: Option<Result<Catalogue, String>>,
    /// Of the last read of metad, if it worked and the gateway gives them.
    pub(super) digests: Option<Digests>,
    /// Why the last read of metad failed, if it did.
    pub(super) meta_error: Option<String>,
    /// Whether the API server dropped part of the last status.
    pub(super) crd_is_stale: bool,
    pub(super) matches: Matches,
}

/// What follows from one version of the spec.
#[derive(Clone)]
pub(super) struct Prepared {
    pub(super) generation: Option<i64>,
    pub(super) annotations: Option<BTreeMap<String, String>>,
    pub(super) desired: Arc<Desired>,
    pub(super) tls: Option<Tls>,
    /// The digest of the certificates that are mounted in the daemons.
    pub(super) server_digest: Option<String>,
    /// When its Secrets are due to be read again.
    pub(super) expires: Option<Instant>,
}

impl Session {
    pub fn new(shared: Arc<Shared>, key: Key, gateway: Option<Arc<Gateway>>, meta: Client) -> Self {
        Self { shared, key, gateway, meta, readings: Readings::default(), memory: Mutex::default() }
    }

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The cluster object as last observed or written.
    pub fn cluster(&self) -> Result<Arc<ClusterObject>, Halt> {
        self.memory().cluster.clone().ok_or(Halt::Gone)
    }

    /// The cluster object as the cache has it now.
    pub(super) fn cached_cluster(&self) -> Result<Arc<ClusterObject>, Halt> {
        let cluster = self.shared.cache.cluster(&self.key).ok_or(Halt::Gone)?;
        Ok(self.memory().cluster.insert(cluster).clone())
    }

    /// Forgets the reading of metad, which the next pass must make again.
    pub fn end_pass(&self) {
        self.memory().catalogue = None;
    }

    pub async fn set_finalizer(&self, present: bool) -> Result<(), Halt> {
        let cluster = self.cluster()?;
        let others =
            cluster.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        self.patch_cluster("", "/metadata/finalizers", json!(finalizers)).await
    }

    pub(super) async fn patch_cluster(
        &self,
        subresource: &str,
        path: &str,
        value: Value,
    ) -> Result<(), Halt> {
        self.shared.check_lease()?;
        let mut patch = json!([
            { "op": "replace", "path": "/metadata/resourceVersion", "value": self.cluster()?.metadata.resource_version },
            { "op": "add", "path": path },
        ]);
        // `json!` would copy it.
        patch[1]["value"] = value;
        let answer = self
            .shared
            .api
            .patch(&format!("{}{subresource}", cluster_path(&self.key.0, &self.key.1)), &patch)
            .await;
        self.remember(answer).map(drop)
    }

    pub(super) fn remember(
        &self,
        answer: Result<Answer, ApiError>,
    ) -> Result<Arc<ClusterObject>, Halt> {
        let answer =
            answer.map_err(|error| if error.code == 404 { Halt::Gone } else { error.into() })?;
        let cluster = Arc::new(ClusterObject::of(answer.parse::<Lean<_>>()?.0));
        self.shared.cache.put_cluster(cluster.clone(), Source::Answer);
        self.memory().cluster = Some(cluster.clone());
        Ok(cluster)
    }
}
