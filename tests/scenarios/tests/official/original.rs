//! Runs the official operator's controller-manager on the local cluster.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    api::apps::v1::StatefulSet,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, ResourceExt};
use nebula_crds::{Component, NebulaCluster};
use nebula_local_cluster::{LocalCluster, Supervised, wait_for};
use nebula_scenarios::{Cluster, Manifest, Resolver, Stage, patience};
use serde_json::{Value, json};

use crate::{
    predecessor::{Predecessor, register, wait_up, zone_of},
    shape::ensure_shape,
};

pub(crate) struct Original {
    program: Supervised,
    _resolver: Resolver,
}

fn path_in(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("set {variable}; see docs/switching.md"))
}

fn official_crds() -> Result<Vec<CustomResourceDefinition>> {
    let files = fs::read_dir(path_in("NEBULA_OFFICIAL_CRDS")?)?;
    files.map(|file| Ok(serde_yaml::from_str(&fs::read_to_string(file?.path())?)?)).collect()
}

impl Original {
    /// A stage that has the official CRDs in place of ours.
    pub(crate) async fn stage() -> Result<Stage> {
        Stage::on(LocalCluster::start_with_crds(&official_crds()?).await?).await
    }

    pub(crate) fn start(stage: &Stage) -> Result<Self> {
        let resolver = Resolver::start(&stage.local)?;
        let mut command = resolver.command(&path_in("NEBULA_OFFICIAL_OPERATOR")?);
        command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0"]);
        command.env("KUBECONFIG", stage.local.admin_kubeconfig());
        let program = Supervised::spawn(&mut command, stage.local.folder().join("official.log"))?;
        Ok(Self { program, _resolver: resolver })
    }

    /// Waits until its status says that nothing is under way.
    pub(crate) async fn wait_running(cluster: &Cluster) -> Result<()> {
        wait_for("the official operator's Ready", patience() * 2, || {
            let running = json!({ "phase": "Running" });
            let status = json!({ "status": {
                "conditions": [{ "type": "Ready", "status": "True" }],
                "metad": running,
                "storaged": running,
                "graphd": running,
            }});
            ensure_shape::<NebulaCluster>(cluster, &cluster.name, status)
        })
        .await
    }

    pub(crate) async fn restore_crd(stage: &Stage) -> Result<()> {
        let crd = official_crds()?.into_iter().find(|crd| crd.spec.names.kind == "NebulaCluster");
        replace_crd(stage, json!(crd.context("no NebulaCluster CRD")?), false).await
    }
}

/// Only our CRD has the scale subresource, which shows when the change is in force.
async fn replace_crd(stage: &Stage, mut crd: Value, is_ours: bool) -> Result<()> {
    crd.as_object_mut().context("no CRD")?.remove("status");
    stage.apply(&crd).await?;
    let clusters = Api::<NebulaCluster>::namespaced(stage.local.client(), "default");
    wait_for("the new CRD", patience(), || async {
        let any = clusters.list(&Default::default()).await?.items.pop().context("no cluster")?;
        ensure!(clusters.get_scale(&any.name_any()).await.is_ok() == is_ours, "the old is served");
        Ok(())
    })
    .await
}

impl Predecessor for Original {
    async fn create(&mut self, stage: &Stage, manifest: Manifest) -> Result<Cluster> {
        let cluster = stage.create(&manifest).await?;
        // It expects the zones to exist, and only the enterprise metad makes them from `zone_list`.
        let zones = async {
            let spec = cluster.api::<NebulaCluster>().get(&cluster.name).await?.spec;
            for ordinal in
                (0..spec.replicas(Component::Storaged)).filter(|_| !spec.zones().is_empty())
            {
                register(&cluster, ordinal, Some(zone_of(ordinal))).await?;
            }
            Ok(())
        };
        tokio::try_join!(zones, wait_up(&cluster, &manifest))?;
        Self::wait_running(&cluster).await?;
        Ok(cluster)
    }

    async fn scale_out(&mut self, cluster: &Cluster, replicas: u32) -> Result<()> {
        cluster.scale(replicas).await
    }

    async fn begin_roll(&mut self, _: &Stage, cluster: &Cluster, edit: Value) -> Result<()> {
        cluster.edit(edit).await?;
        let name = format!("{}-storaged", cluster.name);
        wait_for("the official roll to begin", patience(), || {
            let lowered =
                json!({ "spec": { "updateStrategy": { "rollingUpdate": { "partition": 2 } } } });
            ensure_shape::<StatefulSet>(cluster, &name, lowered)
        })
        .await
    }

    async fn leave(self, stage: &Stage) -> Result<()> {
        drop(self);
        replace_crd(stage, nebula_crds::definition(), true).await
    }
}

impl Drop for Original {
    /// The test harness shows this only for a test that fails.
    fn drop(&mut self) {
        let log = self.program.log().unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(20)..].join("\n");
        eprintln!("the official operator's last lines:\n{last}");
    }
}
