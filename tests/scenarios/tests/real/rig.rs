//! One NebulaCluster of real daemons on simulated nodes.

use std::ops::Deref;

use anyhow::{Context, Result};
use nebula_crds::Component::{self, Metad, Storaged};
use nebula_local_cluster::{LocalCluster, wait_for};
use nebula_meta_client::{
    Host,
    proto::{Empty, HttpEndpoint, Job, JobState, MoveState, Topology},
};
use nebula_scenarios::{Data, Manifest, RealCluster, Stage, patience};

pub(crate) struct Rig {
    real: RealCluster,
    pub(crate) stage: Stage,
}

impl Deref for Rig {
    type Target = RealCluster;

    fn deref(&self) -> &RealCluster {
        &self.real
    }
}

pub(crate) fn manifest(storaged: u32) -> Manifest {
    Manifest::for_real_daemons(storaged)
}

impl Rig {
    /// Returns when the cluster is Ready, on three nodes with room for nine storaged.
    pub(crate) async fn start(manifest: Manifest) -> Result<Self> {
        let mut stage = Stage::on(LocalCluster::start_real(&[Stage::crd()?]).await?).await?;
        stage.add_room(9).await?;
        stage.start_operator(&[])?;
        let cluster = stage.create(&manifest).await?;
        let graph = stage.local.graph_client(&cluster.namespace, &cluster.name);
        let real = RealCluster::watch(cluster, graph);
        real.cluster.wait_ready().await?;
        Ok(Self { real, stage })
    }

    /// Creates a space with three copies, and writes keys to it.
    pub(crate) async fn fill(&self, space: &str, partitions: i32) -> Result<Data> {
        let create = || self.graph.create_space(space, partitions, 3);
        let id = wait_for("a new space", patience(), create).await?;
        Data::fill(id, self.graph.keys(id).await?).await
    }

    pub(crate) fn host(&self, ordinal: u32) -> Host {
        Host::new(self.cluster.dns_name(Storaged, ordinal), 9779)
    }

    pub(crate) fn http(&self, component: Component, ordinal: u32) -> Option<HttpEndpoint> {
        let port = match component {
            Metad => 19559,
            Storaged => 19779,
            Component::Graphd => 19669,
        };
        Some(HttpEndpoint { name: self.cluster.dns_name(component, ordinal), port })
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
