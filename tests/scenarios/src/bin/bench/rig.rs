//! A local cluster with one operator on it, of which only the outside is known.

use std::{collections::BTreeSet, env, path::PathBuf, pin::pin, process::Command, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use nebula_crds::NebulaCluster;
use nebula_local_cluster::{
    ApiRequest, LocalCluster, NodeSpec, OPERATOR_USER, PODS_ON_A_NODE, Signal, Supervised, wait_for,
};
use nebula_scenarios::{Cluster, Manifest, Resolver, Stage, http_get, patience};
use serde_json::{Value, json};

use crate::process;

/// The longest that any work may take.
pub(crate) const DEADLINE: Duration = Duration::from_mins(30);
/// Long enough for any operator to have seen a change in metad, and to have finished with it.
const REST: Duration = Duration::from_secs(70);
/// As in the official chart.
const ARGUMENTS: [&str; 5] = [
    "--leader-elect",
    "--leader-elect-resource-namespace=default",
    "--sync-period=30m",
    "--metrics-bind-address=127.0.0.1:0",
    "--health-probe-bind-address=127.0.0.1:0",
];

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) program: PathBuf,
    pub(crate) crds: Vec<CustomResourceDefinition>,
    /// Whether it has our status and our `paused`.
    pub(crate) is_ours: bool,
}

pub(crate) struct Rig<'a> {
    operator: Option<Supervised>,
    /// Ours dials pods by their addresses, and needs none.
    resolver: Option<Resolver>,
    pub(crate) stage: Stage,
    pub(crate) contender: &'a Contender,
}

/// The start of something that is measured.
pub(crate) struct Mark {
    at: Timestamp,
    cpu_seconds: f64,
}

/// What the operator has used since a mark.
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) cpu_seconds: f64,
    /// But for watches and the lease.
    pub(crate) requests: Vec<ApiRequest>,
}

impl Cost {
    pub(crate) fn percent_of_a_core(&self) -> f64 {
        self.cpu_seconds / self.seconds * 100.0
    }
}

/// Three metads, two graphds and that many storaged, with NebulaGraph's own heartbeat.
pub(crate) fn manifest(namespace: &str, hosts: u32) -> Manifest {
    Manifest::with_hosts(hosts).three_metads().in_namespace(namespace).spec(json!({
        "metad": { "config": null },
        "graphd": { "config": null, "replicas": 2 },
        "storaged": { "config": null, "logVolumeClaim": null, "resources": null },
    }))
}

/// Part of the work, and the same for all: there is no condition that every operator would show.
pub(crate) async fn rest() {
    tokio::time::sleep(REST).await;
}

impl<'a> Rig<'a> {
    pub(crate) async fn start(contender: &'a Contender, pods: usize) -> Result<Self> {
        Self::on(LocalCluster::start_with_crds(&contender.crds).await?, contender, pods).await
    }

    pub(crate) async fn on(
        local: LocalCluster,
        contender: &'a Contender,
        pods: usize,
    ) -> Result<Self> {
        let stage = Stage::on(local).await?;
        for node in 0..pods.div_ceil(PODS_ON_A_NODE).max(3) {
            stage.local.add_node(NodeSpec::new(format!("node-{node}"))).await?;
        }
        let group = "rbac.authorization.k8s.io";
        let rights = json!({
            "apiVersion": format!("{group}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": { "name": "contender" },
            "roleRef": { "apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin" },
            "subjects": [{ "apiGroup": group, "kind": "User", "name": OPERATOR_USER }],
        });
        stage.apply(&rights).await?;
        let resolver = (!contender.is_ours).then(|| Resolver::start(&stage.local)).transpose()?;
        let mut rig = Self { operator: None, resolver, stage, contender };
        rig.start_operator().await?;
        Ok(rig)
    }

    /// Returns when it watches StatefulSets, which an operator does once it leads.
    pub(crate) async fn start_operator(&mut self) -> Result<()> {
        let (local, started) = (&self.stage.local, Timestamp::now());
        let program = &self.contender.program;
        let mut command =
            self.resolver.as_ref().map_or_else(|| Command::new(program), |it| it.command(program));
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.args(ARGUMENTS).env("KUBECONFIG", local.operator_kubeconfig());
        if self.contender.is_ours {
            command.arg(Stage::BACKUP_IMAGE).envs(image_environment());
        }
        let log = local.folder().join(format!("contender-{started}.log"));
        let operator = Supervised::spawn(&mut command, log)?;
        wait_for("the operator to start", patience(), || async {
            let mut requests = self.requests_since(started)?.into_iter();
            let watch =
                requests.find(|(_, it)| it.verb == "watch" && it.resource == "statefulsets");
            watch.with_context(|| operator.log().unwrap_or_default())
        })
        .await?;
        self.operator = Some(operator);
        Ok(())
    }

    pub(crate) async fn stop_operator(&mut self) -> Result<()> {
        let mut operator = self.operator.take().context("no operator runs")?;
        operator.signal(Signal::Term)?;
        // One that takes longer than a pod's grace period is killed, as it is dropped.
        let _ = tokio::time::timeout(Duration::from_secs(30), operator.wait()).await;
        Ok(())
    }

    /// Of our operator.
    pub(crate) async fn metrics(&self) -> Result<String> {
        let operator = self.operator.as_ref().context("no operator runs")?;
        http_get(operator, "--metrics-bind-address", "/metrics").await
    }

    fn pid(&self) -> Result<u32> {
        Ok(self.operator.as_ref().context("no operator runs")?.pid())
    }

    pub(crate) fn resident_mebibytes(&self) -> Result<f64> {
        process::mebibytes(self.pid()?, "VmRSS")
    }

    pub(crate) fn peak_mebibytes(&self) -> Result<f64> {
        process::mebibytes(self.pid()?, "VmHWM")
    }

    pub(crate) fn mark(&self) -> Result<Mark> {
        Ok(Mark { at: Timestamp::now(), cpu_seconds: process::cpu_seconds(self.pid()?)? })
    }

    pub(crate) fn cost_since(&self, mark: &Mark) -> Result<Cost> {
        let now = self.mark()?;
        let requests = self.requests_since(mark.at)?.into_iter().filter(|(at, request)| {
            *at <= now.at && request.verb != "watch" && request.resource != "leases"
        });
        Ok(Cost {
            seconds: now.at.duration_since(mark.at).as_secs_f64(),
            cpu_seconds: now.cpu_seconds - mark.cpu_seconds,
            requests: requests.map(|(_, request)| request).collect(),
        })
    }

    pub(crate) fn requests_since(&self, start: Timestamp) -> Result<Vec<(Timestamp, ApiRequest)>> {
        let mut requests = self.stage.local.timed_requests_of(OPERATOR_USER)?;
        requests.retain(|(at, _)| *at >= start);
        Ok(requests)
    }

    /// Makes namespaces, so that this is not part of what is measured.
    pub(crate) async fn prepare(&self, manifests: &[Manifest]) -> Result<()> {
        let create = |manifest: &Manifest| {
            let name = manifest.0["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
            async move { self.stage.local.create_namespace(&name).await }
        };
        stream::iter(manifests).map(create).buffered(16).try_collect().await
    }

    /// Applies them all, and waits until they are Ready.
    pub(crate) async fn create(&self, manifests: &[Manifest]) -> Result<Vec<Cluster>> {
        let applied = stream::iter(manifests).then(|manifest| self.stage.create(manifest));
        let clusters: Vec<_> = applied.try_collect().await?;
        self.wait_ready(&clusters).await?;
        Ok(clusters)
    }

    /// Makes one cluster in a namespace of its own.
    pub(crate) async fn one_cluster(&self, namespace: &str, hosts: u32) -> Result<Cluster> {
        let manifests = [manifest(namespace, hosts)];
        self.prepare(&manifests).await?;
        self.create(&manifests).await?.pop().context("no cluster")
    }

    /// Waits until each has been Ready for its present spec.
    pub(crate) async fn wait_ready(&self, clusters: &[Cluster]) -> Result<()> {
        let mut awaited: BTreeSet<_> = clusters.iter().map(|it| it.namespace.clone()).collect();
        let kind = ApiResource::erase::<NebulaCluster>(&());
        let client = self.stage.local.client();
        let api: Api<DynamicObject> = match clusters {
            [one] => Api::namespaced_with(client, &one.namespace, &kind),
            _ => Api::all_with(client, &kind),
        };
        let mut changes =
            pin!(watcher(api, Default::default()).default_backoff().applied_objects());
        let all_ready = async {
            while !awaited.is_empty() {
                if let Some(Ok(cluster)) = changes.next().await
                    && is_ready(&cluster)
                {
                    awaited.remove(&cluster.namespace().unwrap_or_default());
                }
            }
        };
        let outcome = tokio::time::timeout(DEADLINE, all_ready).await;
        outcome.with_context(|| format!("not Ready in {DEADLINE:?}: {awaited:?}"))
    }
}

fn is_ready(cluster: &DynamicObject) -> bool {
    let status = &cluster.data["status"];
    let is_true = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    status["observedGeneration"].as_i64() == cluster.metadata.generation
        && status["conditions"].as_array().is_some_and(|all| all.iter().any(is_true))
}

/// The variables that our image sets, so that the program is measured as it runs there.
fn image_environment() -> impl Iterator<Item = (&'static str, &'static str)> {
    let dockerfile = include_str!("../../../../../Dockerfile");
    dockerfile.lines().filter_map(|line| line.strip_prefix("ENV ")?.split_once('='))
}
