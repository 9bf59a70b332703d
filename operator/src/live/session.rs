//! One cluster's view of the real world, and what is kept of it from pass to pass.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use nebula_crds::{Component, NebulaClusterStatus};
use nebula_meta_client::{Client, Gateway, Routes, Tls, proto::Empty};
use serde_json::{Value, json};

use super::{
    api::{Answer, Api, ApiError, cluster_path},
    cache::{Cache, Key, Source},
    certificates::{self, Certificates},
    fold::{ClusterObject, read_live},
    readings::Readings,
    shards::{Matches, Shard},
};
use crate::{
    desired::{Desired, Settings},
    facts::{Catalogue, Need, Needs, Node, Objects, Observed},
    names::FINALIZER,
    pass::{Failure, World},
    plan::{Action, Reason},
};

/// What all clusters' sessions have in common.
pub struct Shared {
    pub api: Api,
    pub cache: Cache,
    pub settings: Settings,
    /// `None` without an election.
    pub shard: Option<Shard>,
    /// OneLeader: asked before every write, since the process may have been frozen.
    pub may_write: Box<dyn Fn() -> bool + Send + Sync>,
}

/// Why a pass could not go on.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the cluster is gone")]
    Gone,
    #[error("the cluster changed during the pass")]
    Overtaken,
    #[error("{0}")]
    Unusable(Reason),
    #[error("the API server: {0}")]
    Api(#[from] ApiError),
}

pub struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) key: Key,
    /// `None` if the cluster's gateway runs elsewhere.
    gateway: Option<Arc<Gateway>>,
    pub(super) meta: Client,
    pub(super) readings: Readings,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// As last observed or written.
    cluster: Option<Arc<ClusterObject>>,
    prepared: Option<Prepared>,
    /// The last read of metad in this pass.
    catalogue: Option<Result<Catalogue, String>>,
    /// Why the last read of metad failed, if it did.
    meta_error: Option<String>,
    /// Whether the API server dropped part of the last status.
    crd_is_stale: bool,
    pub(super) matches: Matches,
}

/// What follows from one version of the spec.
#[derive(Clone)]
struct Prepared {
    generation: Option<i64>,
    annotations: Option<BTreeMap<String, String>>,
    desired: Arc<Desired>,
    tls: Option<Tls>,
    /// When its Secrets are due to be read again.
    expires: Option<Instant>,
}

impl Prepared {
    /// Pods are dialled by address, so the operator needs no cluster DNS.
    fn routes(&self, objects: &Objects) -> Routes {
        let desired = &self.desired;
        let mut routes = Routes { tls: self.tls.clone(), ..Routes::default() };
        let metads = 0..desired.components[Component::Metad].replicas;
        routes.metads.extend(metads.map(|ordinal| desired.host(Component::Metad, ordinal)));
        for component in Component::ALL {
            for (ordinal, pod) in &objects.components[component].pods {
                routes
                    .addresses
                    .extend(pod.ip.map(|ip| (desired.names.host(component, *ordinal), ip)));
            }
        }
        routes
    }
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

    /// Lets go of what only this pass may rely on.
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

    async fn patch_cluster(&self, subresource: &str, path: &str, value: Value) -> Result<(), Halt> {
        if !(self.shared.may_write)() {
            return Err(ApiError { code: 0, message: "the lease has run out".into() }.into());
        }
        let patch = json!([
            { "op": "replace", "path": "/metadata/resourceVersion", "value": self.cluster()?.metadata.resource_version },
            { "op": "add", "path": path, "value": value },
        ]);
        let answer = self
            .shared
            .api
            .patch(&format!("{}{subresource}", cluster_path(&self.key.0, &self.key.1)), &patch)
            .await;
        self.remember(answer).map(drop)
    }

    fn remember(&self, answer: Result<Answer, ApiError>) -> Result<Arc<ClusterObject>, Halt> {
        let answer =
            answer.map_err(|error| if error.code == 404 { Halt::Gone } else { error.into() })?;
        let cluster = Arc::new(ClusterObject::of(answer.parse()?));
        self.shared.cache.put_cluster(cluster.clone(), Source::Answer);
        self.memory().cluster = Some(cluster.clone());
        Ok(cluster)
    }

    /// Returns whether the spec is new to this session, too.
    async fn prepare(&self, cluster: &ClusterObject) -> Result<(Prepared, bool), Halt> {
        let (generation, annotations) =
            (cluster.metadata.generation, &cluster.metadata.annotations);
        let known = self.memory().prepared.clone().filter(|known| {
            (known.generation, &known.annotations, Some(&known.desired.uid))
                == (generation, annotations, cluster.metadata.uid.as_ref())
        });
        if let Some(known) =
            known.clone().filter(|known| known.expires.is_none_or(|at| Instant::now() < at))
        {
            return Ok((known, false));
        }
        let invalid = |problems: String| Halt::Unusable(Reason::InvalidSpec(problems));
        let parsed = cluster.parse().map_err(invalid)?;
        // A namespace that is being deleted may lose its Secrets first.
        let certificates = match cluster.lifecycle().deleting {
            true => Certificates::default(),
            false => certificates::read(&self.shared.api, &self.key.0, &parsed.spec).await?,
        };
        let desired =
            Desired::new(&parsed, &self.shared.settings, certificates.server_digest.as_deref());
        let desired = desired.map_err(|faults| {
            invalid(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
        })?;
        let lifetime = (parsed.spec.storage_heartbeat() * 3).min(Duration::from_secs(60));
        let prepared = Prepared {
            generation,
            annotations: annotations.clone(),
            desired: Arc::new(desired),
            tls: certificates.client,
            expires: certificates::are_needed(&parsed.spec).then(|| Instant::now() + lifetime),
        };
        self.memory().prepared = Some(prepared.clone());
        Ok((prepared, known.is_none()))
    }

    async fn read_catalogue(
        &self,
        prepared: &Prepared,
        objects: &Objects,
    ) -> Result<Catalogue, String> {
        let desired = &prepared.desired;
        if let Some(gateway) = &self.gateway {
            gateway.route(prepared.routes(objects));
        }
        let catalogue =
            match objects.components[Component::Metad].pods.values().any(|pod| pod.has_run) {
                true => self.meta.get_topology(Empty {}).await.map_err(|failure| failure.message),
                false => Err("no metad runs".to_owned()),
            };
        let catalogue = catalogue.and_then(|topology| Catalogue::new(topology, desired));
        self.memory().meta_error = catalogue.as_ref().err().cloned();
        catalogue
    }
}

impl World for Session {
    type Error = Halt;

    async fn observe(&self, needs: &Needs) -> Result<(Arc<Desired>, Observed), Halt> {
        let api = &self.shared.api;
        let mut cached = self.shared.cache.snapshot(&self.key).ok_or(Halt::Gone)?;
        let live = needs.contains(&Need::Live);
        match live {
            true => {
                cached.cluster =
                    self.remember(api.get(&cluster_path(&self.key.0, &self.key.1)).await)?
            }
            false => self.memory().cluster = Some(cached.cluster.clone()),
        }
        if self.memory().crd_is_stale && !cached.cluster.lifecycle().deleting {
            return Err(Halt::Unusable(Reason::StaleCrd));
        }
        let acting = cached.cluster.status.shards.first();
        if self.shared.shard.as_ref().zip(acting).is_some_and(|(own, acting)| own.name != *acting) {
            return Err(Halt::Overtaken);
        }
        let (prepared, is_new) = self.prepare(&cached.cluster).await?;
        let desired = prepared.desired.clone();
        if live {
            read_live(api, &desired.names, Arc::make_mut(&mut cached.objects)).await?;
        }
        if needs.contains(&Need::LiveNodes) {
            let nodes = api.list::<core::Node>("/api/v1/nodes", &[]).await?;
            cached.nodes = Some(Arc::new(
                nodes.iter().map(Node::of).map(|node| (node.name.clone(), node)).collect(),
            ));
        }

        // An edit does not wait for a metad that has just failed to answer; the next pass asks again.
        let (known, failed) = {
            let memory = self.memory();
            (memory.catalogue.clone(), memory.meta_error.clone())
        };
        let generation = cached.cluster.lifecycle().generation;
        let meta = match known.or(failed.clone().filter(|_| is_new).map(Err)) {
            Some(known) if known.is_err() || !live => known,
            _ => tokio::select! {
                meta = self.read_catalogue(&prepared, &cached.objects) => meta,
                () = self.shared.cache.edited(&self.key, generation), if failed.is_some() => {
                    return Err(Halt::Overtaken);
                }
            },
        };
        self.memory().catalogue = Some(meta.clone());
        let extra = self.read_extra(&desired, &cached.objects, meta.as_ref().ok(), needs).await;
        let seen = Observed {
            now: Timestamp::now(),
            status: cached.cluster.status.clone(),
            lifecycle: cached.cluster.lifecycle(),
            objects: cached.objects,
            nodes: cached.nodes,
            foreign_budgets: cached.foreign_budgets,
            meta,
            timers: BTreeMap::new(),
            read: needs.clone(),
            extra,
        };
        Ok((desired, seen))
    }

    async fn execute(
        &self,
        desired: &Desired,
        seen: &Observed,
        action: &Action,
    ) -> Result<(), Failure> {
        if !(self.shared.may_write)() {
            return Err(Failure::Outdated);
        }
        Box::pin(self.take(desired, seen, action)).await
    }

    async fn write_status(&self, status: &NebulaClusterStatus) -> Result<(), Halt> {
        self.patch_cluster("/status", "/status", json!(status)).await?;
        let is_stale = self.cluster()?.status != *status;
        let was_stale = std::mem::replace(&mut self.memory().crd_is_stale, is_stale);
        if is_stale && !was_stale { Err(Halt::Unusable(Reason::StaleCrd)) } else { Ok(()) }
    }
}
