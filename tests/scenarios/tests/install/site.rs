//! A local cluster on which nothing is installed but what a test installs as a user would.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use nebula_local_cluster::{ApiRequest, LocalCluster, Supervised, service_account_user, wait_for};
use nebula_scenarios::{OPERATOR_ACCOUNT, OPERATOR_NAMESPACE, patience};
use serde_json::Value;
use tokio::process::Command;

use crate::helm::{helm, output};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_operator-under-test");
pub(crate) const FREE_PORTS: [&str; 2] =
    ["--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0"];

pub(crate) struct Site {
    operator: Option<Supervised>,
    pub(crate) local: LocalCluster,
}

impl Site {
    pub(crate) async fn start() -> Result<Self> {
        Ok(Self { operator: None, local: LocalCluster::start().await? })
    }

    pub(crate) async fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        output(self.kubectl_command()?.args(arguments), input).await
    }

    fn kubectl_command(&self) -> Result<Command> {
        let mut command = Command::new(self.local.binaries().kubectl().context("no kubectl")?);
        command.env("KUBECONFIG", self.local.admin_kubeconfig());
        command.arg("--cache-dir").arg(self.local.folder().join("kubectl"));
        Ok(command)
    }

    pub(crate) async fn helm(&self) -> Result<Command> {
        let mut command = helm(&self.local.admin_kubeconfig()).await?;
        command.env("KUBECACHEDIR", self.local.folder().join("helm"));
        Ok(command)
    }

    /// Installs or upgrades a release that is named like its chart, and returns the notes.
    pub(crate) async fn release(
        &self,
        chart: &Path,
        namespace: &str,
        values: &Value,
    ) -> Result<String> {
        let mut command = self.helm().await?;
        command.args(["upgrade", "--install", "--namespace", namespace, "--values", "-"]);
        command.arg(chart.file_name().context("no chart")?).arg(chart);
        output(&mut command, &values.to_string()).await
    }

    /// Runs `helm upgrade` in the namespace `default`. `values` count only with `--values=-`.
    pub(crate) async fn upgrade(
        &self,
        release: &str,
        chart: &Path,
        flags: &[&str],
        values: &Value,
    ) -> Result<String> {
        let mut command = self.helm().await?;
        command.args(["upgrade", "--namespace=default", release]).arg(chart).args(flags);
        output(&mut command, &values.to_string()).await
    }

    /// The NebulaCluster of that name in the namespace `default`.
    pub(crate) async fn cluster(&self, name: &str) -> Result<Value> {
        let path = nebula_operator::live::api::cluster_path("default", name);
        Ok(serde_json::from_str(&self.kubectl(&["get", "--raw", &path], "").await?)?)
    }

    pub(crate) async fn wait_for_crds(&self) -> Result<()> {
        let wait = ["wait", "--for=condition=Established", "--timeout=2m", "crd", "--all"];
        // kubectl fails at once on a CRD that is so new that its conditions are still null.
        wait_for("the CRDs", patience(), || self.kubectl(&wait, "")).await.map(drop)
    }

    /// Creates a namespace that enforces the `restricted` Pod Security level.
    pub(crate) async fn restricted_namespace(&self, name: &str) -> Result<()> {
        self.local.create_namespace(name).await?;
        let label = "pod-security.kubernetes.io/enforce=restricted";
        self.kubectl(&["label", "namespace", name, label], "").await.map(drop)
    }

    /// Runs the program with the installed Deployment's arguments, environment and identity.
    pub(crate) async fn run_deployment(&mut self) -> Result<()> {
        self.run_deployment_with(Path::new(PROGRAM)).await
    }

    pub(crate) async fn run_deployment_with(&mut self, program: &Path) -> Result<()> {
        let deployments = Api::<Deployment>::namespaced(self.local.client(), OPERATOR_NAMESPACE);
        let deployment = deployments.get("nebula-operator").await?;
        let pod = deployment.spec.and_then(|spec| spec.template.spec).context("no pod")?;
        let account = pod.service_account_name.context("no ServiceAccount")?;
        let kubeconfig =
            self.local.service_account_kubeconfig(OPERATOR_NAMESPACE, &account).await?;
        let container = &pod.containers[0];
        let variables = container.env.iter().flatten();
        let mut command = std::process::Command::new(program);
        command.env_clear().env("KUBECONFIG", kubeconfig);
        command.envs(variables.filter_map(|each| Some((&each.name, each.value.as_ref()?))));
        command.args(container.args.iter().flatten()).args(FREE_PORTS);
        let log = self.local.folder().join("operator.log");
        self.operator = Some(Supervised::spawn(&mut command, log)?);
        Ok(())
    }

    pub(crate) fn operator_log(&self) -> Result<String> {
        self.operator.as_ref().context("no operator runs")?.log()
    }

    /// The requests that were forbidden to the operator. Fails if it looked through Secrets.
    pub(crate) fn forbidden_requests(&self) -> Result<Vec<ApiRequest>> {
        let user = service_account_user(OPERATOR_NAMESPACE, OPERATOR_ACCOUNT);
        let mut requests = self.local.requests_of(&user)?;
        ensure!(requests.iter().any(ApiRequest::is_write), "the audit log lacks the operator");
        let browses = |request: &&ApiRequest| {
            let generates = request.verb == "create" && request.name == "nebula-root";
            request.resource == "secrets" && request.verb != "get" && !generates
        };
        ensure!(requests.iter().find(browses).is_none(), "it asked for more than a named Secret");
        requests.retain(|request| request.code == 403);
        Ok(requests)
    }

    /// Whether the API server would let the operator make a request, such as `list secrets -n x`.
    pub(crate) async fn operator_may(&self, request: &str) -> Result<bool> {
        let user = service_account_user(OPERATOR_NAMESPACE, OPERATOR_ACCOUNT);
        let mut command = self.kubectl_command()?;
        command.args(["auth", "can-i", "--as", &user]).args(request.split(' '));
        let answer = String::from_utf8(command.output().await?.stdout)?;
        ensure!(answer.starts_with("yes") || answer.starts_with("no"), "{request}: {answer}");
        Ok(answer.starts_with("yes"))
    }
}

impl Drop for Site {
    /// The test harness shows this only for a test that fails.
    fn drop(&mut self) {
        eprintln!("the operator's log:\n{}", self.operator_log().unwrap_or_default());
    }
}
