//! A session as a pass sees it: it reads the spec and the facts, and writes status.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use nebula_crds::{Component, NebulaClusterStatus};
use nebula_meta_client::{Routes, proto::Empty};
use serde_json::json;

use super::{
    Halt, Link, Session,
    api::cluster_path,
    certificates::{self, Certificates},
    fold::{ClusterObject, read_live},
    session::Prepared,
};
use crate::{
    desired::Desired,
    facts::{Catalogue, Need, Needs, Node, Objects, Observed},
    pass::{Failure, World},
    plan::{Action, Reason},
    render,
};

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
    /// Returns whether the spec is new to this session, too.
    pub(super) async fn prepare(&self, cluster: &ClusterObject) -> Result<(Prepared, bool), Halt> {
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
            render::prepare(&parsed, &self.shared.settings, certificates.server_digest.as_deref());
        let desired = desired.map_err(|faults| {
            invalid(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
        })?;
        let lifetime = (parsed.spec.storage_heartbeat() * 3).min(Duration::from_secs(60));
        let prepared = Prepared {
            generation,
            annotations: annotations.clone(),
            desired: Arc::new(desired),
            tls: certificates.client,
            server_digest: certificates.server_digest,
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
        self.shared
            .cache
            .set_link(&self.key, Link { desired: desired.clone(), meta: self.meta.clone() });
        let catalogue =
            match objects.components[Component::Metad].pods.values().any(|pod| pod.has_run) {
                true => self.meta.get_topology(Empty {}).await.map_err(|failure| failure.message),
                false => Err("no metad runs".to_owned()),
            };
        self.memory().digests = catalogue.as_ref().ok().and_then(|it| it.digests.clone());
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
        let (mut prepared, is_new) = self.prepare(&cached.cluster).await?;
        if live {
            read_live(api, &prepared.desired.names, Arc::make_mut(&mut cached.objects)).await?;
        }
        let desired =
            render::in_force(&prepared.desired, &cached.cluster.status.ledger, &cached.objects);
        prepared.desired = desired.clone();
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
        let meta = match known.or(failed.filter(|_| is_new).map(Err)) {
            Some(known) if known.is_err() || !live => known,
            _ => tokio::select! {
                meta = self.read_catalogue(&prepared, &cached.objects) => meta,
                // A large catalogue takes seconds to read, and the plan would be for the old spec.
                () = self.shared.cache.edited(&self.key, generation) => return Err(Halt::Overtaken),
            },
        };
        self.memory().catalogue = Some(meta.clone());
        let (catalogue, ledger) = (meta.as_ref().ok(), &cached.cluster.status.ledger);
        let extra = self.read_extra(&desired, &cached.objects, catalogue, ledger, needs).await;
        let seen = Observed {
            now: Timestamp::now(),
            status: Arc::new(cached.cluster.status.clone()),
            lifecycle: cached.cluster.lifecycle(),
            objects: cached.objects,
            nodes: cached.nodes,
            foreign_budgets: cached.foreign_budgets,
            backups: cached.backups,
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
        let write = async {
            if !(self.shared.may_write)() {
                return Err(Failure::Outdated);
            }
            Box::pin(self.take(desired, seen, action)).await
        };
        match action {
            Action::WriteObject { .. }
            | Action::WriteBudget { .. }
            | Action::WriteFlagFiles { .. }
            | Action::CreateWorkload { .. } => self.shared.api.in_turn(write).await?,
            _ => write.await,
        }
    }

    async fn write_status(&self, status: &NebulaClusterStatus) -> Result<(), Halt> {
        self.patch_cluster("/status", "/status", json!(status)).await?;
        let is_stale = self.cluster()?.status != *status;
        let was_stale = std::mem::replace(&mut self.memory().crd_is_stale, is_stale);
        if is_stale && !was_stale { Err(Halt::Unusable(Reason::StaleCrd)) } else { Ok(()) }
    }
}
