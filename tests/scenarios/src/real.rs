//! One NebulaCluster of real daemons, with keys that must outlive whatever a story does.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use nebula_crds::{
    Component::{self, Metad},
    NebulaCluster,
};
use nebula_local_cluster::{GraphClient, Keys, quick_flags, wait_for};
use nebula_meta_client::{Client, Gateway, Host, Routes};
use nebula_stand_in::{Addr, Role, wire::Value};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{Cluster, Manifest, patience};

/// How many keys are written to each space.
const KEYS: usize = 2000;

/// A cluster of real daemons, on simulated or real nodes. It prints each new finding in status.
pub struct RealCluster {
    /// What Kubernetes has of it.
    pub cluster: Cluster,
    /// A client for its daemons.
    pub graph: GraphClient,
    /// The zero of the times that it prints.
    pub start: Instant,
    reasons: Arc<Mutex<BTreeSet<String>>>,
    _narrator: JoinSet<()>,
}

/// A space, and the keys that were written to it.
pub struct Data {
    /// The space's id.
    pub id: i32,
    /// A client for it.
    pub keys: Keys,
    /// The keys whose write was acknowledged.
    pub written: Vec<String>,
}

impl Data {
    /// Writes the first keys to a new space.
    pub async fn fill(id: i32, keys: Keys) -> Result<Self> {
        let written = wait_for("the first writes", patience(), || keys.fill("key", KEYS)).await?;
        Ok(Self { id, keys, written })
    }

    /// Reads every written key back.
    pub async fn ensure_intact(&self) -> Result<()> {
        let read = || self.keys.missing(&self.written);
        let missing = wait_for("every partition to answer", patience(), read).await?;
        ensure!(missing.is_empty(), "{} keys are lost, such as {}", missing.len(), missing[0]);
        Ok(())
    }
}

impl Manifest {
    /// Light daemons, with heartbeats that a busy machine can keep.
    pub fn for_real_daemons(storaged: u32) -> Self {
        let config = |role| {
            let mut flags = quick_flags(role);
            flags.insert("heartbeat_interval_secs", "2");
            flags
        };
        Self::with_hosts(storaged).spec(json!({
            "metad": { "config": config(Role::Meta) },
            "storaged": { "config": config(Role::Storage) },
            "graphd": { "config": config(Role::Graph) },
        }))
    }
}

impl RealCluster {
    /// Starts to follow the cluster's status.
    pub fn watch(cluster: Cluster, graph: GraphClient) -> Self {
        let (start, reasons, mut narrator) = (Instant::now(), Arc::default(), JoinSet::new());
        narrator.spawn(narrate(cluster.clone(), start, Arc::clone(&reasons)));
        Self { cluster, graph, start, reasons, _narrator: narrator }
    }

    /// Whether status has ever given that reason.
    pub fn has_said(&self, reason: &str) -> bool {
        self.reasons.lock().unwrap().contains(reason)
    }

    /// The operator's own meta client, for the pods as they are now.
    pub async fn meta_admin(&self) -> Result<Client> {
        let address = |pod: Pod| pod.status?.pod_ip?.parse::<IpAddr>().ok();
        let (mut addresses, mut metads) = (BTreeMap::new(), Vec::new());
        for component in Component::ALL {
            for (ordinal, pod) in self.cluster.pods(component).await? {
                let name = self.cluster.dns_name(component, ordinal);
                metads.extend((component == Metad).then(|| Host::new(&name, 9559)));
                addresses.extend(address(pod).map(|address| (name, address)));
            }
        }
        let gateway = Arc::new(Gateway::default());
        gateway.route(Routes { metads, addresses, ..Routes::default() });
        Ok(Client::in_process(gateway))
    }

    /// The copies of a space on each of the first storaged.
    pub async fn copies(&self, data: &Data, hosts: u32) -> Result<Vec<usize>> {
        let placement = wait_for("placement", patience(), || self.graph.placement(data.id)).await?;
        let on = |ordinal| {
            placement.values().filter(|peers| peers.contains(&self.cluster.host(ordinal))).count()
        };
        Ok((0..hosts).map(on).collect())
    }

    /// Waits for `Ready`, then checks that metad, Kubernetes and the keys agree with it.
    pub async fn settle_on(&self, replicas: u32, data: &Data) -> Result<()> {
        let zone_map = self.cluster.settle_in_kubernetes(replicas).await?;
        let ours: Vec<_> = (0..replicas).map(|ordinal| self.cluster.host(ordinal)).collect();
        let hosts = self.graph.hosts().await?;
        let all_online = hosts.iter().all(|host| host.online);
        ensure!(all_online && hosts.iter().map(|host| &host.addr).eq(&ours), "{hosts:#?}");
        let zones = self.graph.zones().await?;
        for (ordinal, zone) in zone_map.iter().flatten() {
            let agrees =
                zones.get(zone).is_some_and(|it| it.contains(&self.cluster.host(*ordinal)));
            ensure!(agrees, "metad does not have host {ordinal} in zone {zone}: {zones:?}");
        }
        for (partition, peers) in self.graph.placement(data.id).await? {
            let whole = ours.iter().filter(|host| peers.contains(host)).count() == 3;
            ensure!(whole && peers.len() == 3, "partition {partition} is on {peers:?}");
        }
        wait_for("raft to agree with metad", patience(), || self.ensure_voters(data)).await?;
        data.ensure_intact().await?;
        let (copies, jobs) = (self.copies(data, replicas).await?, self.graph.jobs(data.id).await?);
        println!("settled with copies {copies:?} after {jobs:?}");
        Ok(())
    }

    /// A move that is cut off can leave raft with a voter that metad does not show.
    async fn ensure_voters(&self, data: &Data) -> Result<()> {
        for (partition, hosts) in self.graph.placement(data.id).await? {
            for host in &hosts {
                let raft = Addr::new(&*host.host, host.port + 1);
                let request = Value::of([(1, data.id.into()), (2, partition.into())]);
                let state = self.graph.call(&raft, "getState", request).await?;
                let peers = state.field(9).items().iter().map(Value::text);
                let voters: Vec<_> = peers.filter(|peer| !peer.ends_with("_learner")).collect();
                let is_placed = |voter: &String| hosts.iter().any(|it| voter.contains(&*it.host));
                let agrees = voters.len() == hosts.len() - 1 && voters.iter().all(is_placed);
                ensure!(agrees, "partition {partition} on {host} has the voters {voters:?}");
            }
        }
        Ok(())
    }

    /// Fails if a zone has two copies of a partition.
    pub async fn ensure_copies_lie_apart(&self, data: &Data) -> Result<()> {
        let zones = self.graph.zones().await?;
        for (partition, peers) in self.graph.placement(data.id).await? {
            let used =
                zones.iter().filter(|(_, hosts)| hosts.iter().any(|host| peers.contains(host)));
            let used: BTreeSet<_> = used.map(|(zone, _)| zone).collect();
            ensure!(used.len() == peers.len(), "partition {partition} lies in {used:?}");
        }
        Ok(())
    }
}

/// Prints each new finding with its time, and keeps the reasons.
async fn narrate(cluster: Cluster, start: Instant, reasons: Arc<Mutex<BTreeSet<String>>>) {
    let mut last = Vec::new();
    let changes = watcher(cluster.api::<NebulaCluster>(), watcher::Config::default());
    let mut changes = changes.default_backoff().applied_objects().boxed();
    while let Some(change) = changes.next().await {
        let Ok(object) = change else { continue };
        let name = object.name_any();
        let findings = object.status.map(|status| status.findings).unwrap_or_default();
        for new in findings.iter().filter(|finding| !last.contains(*finding)) {
            println!("{:4} s {name} {}: {}", start.elapsed().as_secs(), new.reason, new.message);
            reasons.lock().unwrap().insert(new.reason.clone());
        }
        last = findings;
    }
}
