//! A local cluster with the operator's CRD, rights and program.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use nebula_local_cluster::{
    ApiRequest, LocalCluster, NodeSpec, Supervised, service_account_user, wait_for,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{Cluster, Manifest};

/// The longest wait for anything, which only a failing test meets. `NEBULA_PATIENCE` gives seconds.
pub fn patience() -> Duration {
    Duration::from_secs(
        std::env::var("NEBULA_PATIENCE")
            .ok()
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or(150),
    )
}

/// The zones of [`Stage::add_room`].
pub const ZONES: [&str; 3] = ["a", "b", "c"];
/// Where the install manifest puts the operator.
pub const OPERATOR_NAMESPACE: &str = "nebula-system";
/// The ServiceAccount that it gives the operator.
pub const OPERATOR_ACCOUNT: &str = "nebula-operator";

const INSTALL_MANIFEST: &str = include_str!("../../../config/install.yaml");

/// Everything ends when it is dropped.
pub struct Stage {
    /// The operator, if one was started by [`Stage::start_operator`].
    pub operator: Option<Supervised>,
    /// The control plane and its nodes.
    pub local: LocalCluster,
    /// The operator's program.
    pub program: PathBuf,
    /// A kubeconfig with no more than the operator's shipped rights.
    pub kubeconfig: PathBuf,
    operators_started: AtomicU32,
}

impl Stage {
    /// A stage with a running operator, and room for that many storaged.
    pub async fn with_room(storaged: u32) -> Result<Self> {
        let mut stage = Self::without_operator().await?;
        stage.add_room(storaged).await?;
        stage.start_operator(&[])?;
        Ok(stage)
    }

    /// The flag that turns backups on in an operator that runs outside a pod.
    pub const BACKUP_IMAGE: &str = "--backup-image=nebula-operator";

    /// Like [`Self::with_room`], with the backup CRDs too, and with nodes that run the Jobs.
    pub async fn with_backups(storaged: u32) -> Result<Self> {
        let mut stage = Self::with_all_crds().await?;
        stage.local.run_jobs_with(&stage.program)?;
        stage.add_room(storaged).await?;
        stage.start_operator(&[Self::BACKUP_IMAGE])?;
        Ok(stage)
    }

    /// Like [`Self::without_operator`], with the other CRDs too.
    pub async fn with_all_crds() -> Result<Self> {
        Self::on(LocalCluster::start_with_crds(&Self::all_crds()?).await?).await
    }

    /// A stage with no node and no operator yet.
    pub async fn without_operator() -> Result<Self> {
        Self::on(LocalCluster::start_with_crds(&[Self::crd()?]).await?).await
    }

    /// The NebulaCluster CRD.
    pub fn crd() -> Result<CustomResourceDefinition> {
        Ok(serde_json::from_value(nebula_crds::definition())?)
    }

    /// With these, every controller of the operator runs.
    pub fn all_crds() -> Result<Vec<CustomResourceDefinition>> {
        Ok(serde_json::from_value(nebula_operator::cli::all_definitions().into())?)
    }

    /// Grants the operator its shipped rights on a cluster that has the CRD.
    pub async fn on(local: LocalCluster) -> Result<Self> {
        // Tests are in a folder beside the programs that cargo built for them.
        let test = std::env::current_exe()?;
        let program =
            test.ancestors().nth(2).context("no target folder")?.join("operator-under-test");
        let mut stage = Self {
            operator: None,
            local,
            program,
            kubeconfig: PathBuf::new(),
            operators_started: AtomicU32::new(0),
        };
        for document in serde_yaml::Deserializer::from_str(INSTALL_MANIFEST) {
            let object = Value::deserialize(document)?;
            let kind = object["kind"].as_str().unwrap_or_default();
            if ["Namespace", "ServiceAccount"].contains(&kind) || kind.contains("Role") {
                stage.apply(&object).await?;
            }
        }
        stage.kubeconfig =
            stage.local.service_account_kubeconfig(OPERATOR_NAMESPACE, OPERATOR_ACCOUNT).await?;
        Ok(stage)
    }

    /// Adds `node-a`, `node-b` and `node-c`, one in each zone, with room for that many storaged in all.
    pub async fn add_room(&self, storaged: u32) -> Result<()> {
        for (index, zone) in (0..).zip(ZONES) {
            let slots = storaged / 3 + u32::from(index < storaged % 3);
            self.local
                .add_node(
                    NodeSpec::new(format!("node-{zone}")).zone(zone).cpu(format!("{slots}.5")),
                )
                .await?;
        }
        Ok(())
    }

    /// Starts the operator, in place of any that was started this way before. It holds no election,
    /// so that it need not wait for a lease that a killed one left.
    pub fn start_operator(&mut self, arguments: &[&str]) -> Result<()> {
        self.operator = None;
        self.operator =
            Some(self.spawn_operator(
                &self.kubeconfig,
                &[&["--leader-elect=false"], arguments].concat(),
            )?);
        Ok(())
    }

    /// Starts one more operator. It logs the free ports that it serves on.
    pub fn spawn_operator(&self, kubeconfig: &Path, arguments: &[&str]) -> Result<Supervised> {
        let number = self.operators_started.fetch_add(1, Ordering::Relaxed);
        let mut command = Command::new(&self.program);
        command.env("KUBECONFIG", kubeconfig).args(arguments);
        command.args([
            "--metrics-bind-address=127.0.0.1:0",
            "--health-probe-bind-address=127.0.0.1:0",
        ]);
        for variable in ["HTTPS_PROXY", "https_proxy", "KUBERNETES_CLUSTER_DOMAIN"] {
            command.env_remove(variable);
        }
        Supervised::spawn(&mut command, self.local.folder().join(format!("operator-{number}.log")))
    }

    /// What the operator has logged.
    pub fn operator_log(&self) -> Result<String> {
        self.operator.as_ref().context("no operator runs")?.log()
    }

    /// The operator's `/metrics`.
    pub async fn metrics(&self) -> Result<String> {
        http_get(
            self.operator.as_ref().context("no operator runs")?,
            "--metrics-bind-address",
            "/metrics",
        )
        .await
    }

    /// Waits until the operator has made that many more passes, over any of its clusters.
    pub async fn wait_passes(&self, more: u64) -> Result<()> {
        let passes = || async {
            let metrics = self.metrics().await?;
            let count = metrics
                .lines()
                .find_map(|line| line.strip_prefix("nebula_operator_reconciles_total "));
            anyhow::Ok(count.context("no count of passes")?.parse::<u64>()?)
        };
        let goal = wait_for("the operator's metrics", patience(), passes).await? + more;
        wait_for("more passes", patience(), || async {
            ensure!(passes().await? >= goal);
            Ok(())
        })
        .await
    }

    /// Fails if the operator has logged an error or a warning.
    pub fn ensure_clean_log(&self) -> Result<()> {
        let log = self.operator_log()?;
        let trouble: Vec<_> = log
            .lines()
            .filter(|line| line.contains(" ERROR ") || line.contains(" WARN "))
            .collect();
        ensure!(trouble.is_empty(), "the operator logged:\n{}", trouble.join("\n"));
        Ok(())
    }

    /// Every request that any operator has made, but for those about its lease.
    pub fn operator_requests(&self) -> Result<Vec<ApiRequest>> {
        let mut requests =
            self.local.requests_of(&service_account_user(OPERATOR_NAMESPACE, OPERATOR_ACCOUNT))?;
        requests.retain(|request| request.resource != "leases");
        Ok(requests)
    }

    /// Applies any object on the server, as an administrator. A misspelt field is an error.
    pub async fn apply(&self, object: &Value) -> Result<()> {
        apply(self.local.client(), object).await
    }

    /// Applies a NebulaCluster.
    pub async fn create(&self, manifest: &Manifest) -> Result<Cluster> {
        self.apply(&manifest.0).await?;
        let text =
            |field: &str| manifest.0["metadata"][field].as_str().context("no name or namespace");
        Ok(Cluster::new(&self.local, text("namespace")?, text("name")?))
    }

    /// Applies a NebulaCluster and waits until it is Ready.
    pub async fn ready(&self, manifest: &Manifest) -> Result<Cluster> {
        let cluster = self.create(manifest).await?;
        cluster.wait_ready().await?;
        Ok(cluster)
    }
}

/// Applies any object on the server. A misspelt field is an error.
pub async fn apply(client: Client, object: &Value) -> Result<()> {
    let typed: DynamicObject = serde_json::from_value(object.clone())?;
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::try_from(typed.types.context("no kind")?)?);
    let api: Api<DynamicObject> = match &typed.metadata.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let options = PatchParams::apply("user").force().validation_strict();
    api.patch(&typed.metadata.name.context("no name")?, &options, &Patch::Apply(object)).await?;
    Ok(())
}

/// The address that an operator has logged for `flag`.
pub fn served_address(operator: &Supervised, flag: &str) -> Result<String> {
    let (log, prefix) = (operator.log()?, format!("{flag} is "));
    let address = log.lines().find_map(|line| line.split_once(&prefix)?.1.split('"').next());
    Ok(address.context("it does not serve yet")?.to_owned())
}

/// The body of a successful answer from the address that an operator has logged for `flag`.
pub async fn http_get(operator: &Supervised, flag: &str, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(served_address(operator, flag)?).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    ensure!(head.contains(" 200 "), "{answer}");
    Ok(body.to_owned())
}

impl Drop for Stage {
    /// The test harness shows this only for a test that fails.
    fn drop(&mut self) {
        let is_test = self.program.ends_with("operator-under-test");
        if let Some(log) = self.operator_log().ok().filter(|_| is_test) {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "the operator's last lines:\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
