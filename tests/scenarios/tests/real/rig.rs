//! One NebulaCluster of real daemons, with keys that must outlive whatever a story does.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use nebula_crds::{
    Component::{self, Metad, Storaged},
    NebulaCluster,
};
use nebula_local_cluster::{GraphClient, Keys, LocalCluster, quick_flags, wait_for};
use nebula_meta_client::{
    Client, Gateway, Host, Routes,
    proto::{Empty, HttpEndpoint, Job, JobState, MoveState, Topology},
};
use nebula_scenarios::{Cluster, Manifest, Stage, is_up, patience};
use nebula_stand_in::{Addr, Role, wire::Value};
use serde_json::json;
use tokio::task::JoinSet;

/// How many keys are written to each space.
pub(crate) const KEYS: usize = 2000;

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    pub(crate) graph: GraphClient,
    reasons: Arc<Mutex<BTreeSet<String>>>,
    _narrator: JoinSet<()>,
    pub(crate) stage: Stage,
}

/// A space, and the keys that were written to it.
pub(crate) struct Data {
    pub(crate) id: i32,
    pub(crate) keys: Keys,
    pub(crate) written: Vec<String>,
}

impl Data {
    pub(crate) async fn ensure_intact(&self) -> Result<()> {
        let read = || self.keys.missing(&self.written);
        let missing = wait_for("every partition to answer", patience(), read).await?;
        ensure!(missing.is_empty(), "{} keys are lost, such as {}", missing.len(), missing[0]);
        Ok(())
    }
}

/// Light daemons, with heartbeats that a busy machine can keep.
pub(crate) fn manifest(storaged: u32) -> Manifest {
    let config = |role| {
        let mut flags = quick_flags(role);
        flags.insert("heartbeat_interval_secs", "2");
        flags
    };
    Manifest::with_hosts(storaged).spec(json!({
        "metad": { "config": config(Role::Meta) },
        "storaged": { "config": config(Role::Storage) },
        "graphd": { "config": config(Role::Graph) },
    }))
}

impl Rig {
    /// Returns when the cluster is Ready, on three nodes with room for nine storaged.
    pub(crate) async fn start(manifest: Manifest) -> Result<Self> {
        let mut stage = Stage::on(LocalCluster::start_real(&[Stage::crd()?]).await?).await?;
        stage.add_room(9).await?;
        stage.start_operator(&[])?;
        let cluster = stage.create(&manifest).await?;
        let (reasons, mut narrator) = (Arc::default(), JoinSet::new());
        narrator.spawn(narrate(cluster.clone(), Arc::clone(&reasons)));
        let graph = stage.local.graph_client(&cluster.namespace, &cluster.name);
        cluster.wait_ready().await?;
        Ok(Self { cluster, graph, reasons, _narrator: narrator, stage })
    }

    /// Creates a space with three copies, and writes keys to it.
    pub(crate) async fn fill(&self, space: &str, partitions: i32) -> Result<Data> {
        let create = || self.graph.create_space(space, partitions, 3);
        let id = wait_for("a new space", patience(), create).await?;
        let keys = self.graph.keys(id).await?;
        let written = wait_for("the first writes", patience(), || keys.fill("key", KEYS)).await?;
        Ok(Data { id, keys, written })
    }

    /// Whether status has ever given that reason.
    pub(crate) fn has_said(&self, reason: &str) -> bool {
        self.reasons.lock().unwrap().contains(reason)
    }

    /// The copies of a space on each of the first storaged.
    pub(crate) async fn copies(&self, data: &Data, hosts: u32) -> Result<Vec<usize>> {
        let placement = wait_for("placement", patience(), || self.graph.placement(data.id)).await?;
        let on = |ordinal| {
            placement.values().filter(|peers| peers.contains(&self.cluster.host(ordinal))).count()
        };
        Ok((0..hosts).map(on).collect())
    }

    /// Waits for `Ready`, then checks that metad, Kubernetes and the keys agree with it.
    pub(crate) async fn settle_on(&self, replicas: u32, data: &Data) -> Result<()> {
        self.cluster.wait_ready().await?;
        let wanted: Vec<_> = (0..replicas).collect();
        let (pods, claims) =
            (self.cluster.pods(Storaged).await?, self.cluster.claims(Storaged).await?);
        ensure!(pods.keys().eq(&wanted) && pods.values().all(is_up), "pods {:?}", pods.keys());
        ensure!(claims.keys().eq(&wanted), "the claims are of {:?}", claims.keys());

        let ours: Vec<_> = wanted.iter().map(|ordinal| self.cluster.host(*ordinal)).collect();
        let hosts = self.graph.hosts().await?;
        let all_online = hosts.iter().all(|host| host.online);
        ensure!(all_online && hosts.iter().map(|host| &host.addr).eq(&ours), "{hosts:#?}");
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

    /// A pod's name in cluster DNS.
    fn dns_name(&self, component: Component, ordinal: u32) -> String {
        let Cluster { name, namespace, .. } = &self.cluster;
        let pod = self.cluster.pod_name(component, ordinal);
        format!("{pod}.{name}-{component}-headless.{namespace}.svc.cluster.local")
    }

    pub(crate) fn host(&self, ordinal: u32) -> Host {
        Host::new(self.dns_name(Storaged, ordinal), 9779)
    }

    pub(crate) fn http(&self, component: Component, ordinal: u32) -> Option<HttpEndpoint> {
        let port = match component {
            Metad => 19559,
            Storaged => 19779,
            Component::Graphd => 19669,
        };
        Some(HttpEndpoint { name: self.dns_name(component, ordinal), port })
    }

    /// The operator's own meta client, for the pods as they are now.
    pub(crate) async fn meta_admin(&self) -> Result<Client> {
        let address = |pod: Pod| pod.status?.pod_ip?.parse::<IpAddr>().ok();
        let (mut addresses, mut metads) = (BTreeMap::new(), Vec::new());
        for component in Component::ALL {
            for (ordinal, pod) in self.cluster.pods(component).await? {
                let name = self.dns_name(component, ordinal);
                metads.extend((component == Metad).then(|| Host::new(&name, 9559)));
                addresses.extend(address(pod).map(|address| (name, address)));
            }
        }
        let gateway = Arc::new(Gateway::default());
        gateway.route(Routes { metads, addresses, ..Routes::default() });
        Ok(Client::in_process(gateway))
    }

    pub(crate) async fn topology(&self) -> Result<Topology> {
        Ok(self.meta_admin().await?.get_topology(Empty {}).await?)
    }

    /// Waits for a running job in the only space that has moves still to make.
    pub(crate) async fn wait_moving(&self) -> Result<Job> {
        wait_for("data to be moving", patience(), || async {
            let mut jobs = self.topology().await?.spaces.remove(0).jobs.into_iter();
            jobs.find(|job| job.state() == JobState::Running && unfinished_moves(job) > 0)
                .context("no job has a move to make")
        })
        .await
    }
}

pub(crate) fn unfinished_moves(job: &Job) -> usize {
    job.moves.iter().filter(|one| one.state() == MoveState::Pending).count()
}

/// Prints each new finding with its time, and keeps the reasons.
async fn narrate(cluster: Cluster, reasons: Arc<Mutex<BTreeSet<String>>>) {
    let (start, mut last) = (Instant::now(), Vec::new());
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
