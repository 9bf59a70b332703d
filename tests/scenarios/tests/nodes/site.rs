//! The nodes that the stories share, and a user's terminal on them.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::Component;
use nebula_local_cluster::{
    Supervised,
    real_nodes::{Images, NODES, RealNodes, Sandbox, Tools},
};
use nebula_scenarios::{Cluster, Manifest, OPERATOR_NAMESPACE, RealCluster, apply, patience};
use serde_json::{Value, json};

use crate::operator_images::{CURRENT_IMAGE, workspace};

pub(crate) struct Site {
    pub(crate) nodes: RealNodes,
    /// The namespace of the present story.
    pub(crate) namespace: String,
    images: Images,
}

/// Two storaged fit on a node. Members spread evenly over the nodes that take pods.
pub(crate) fn manifest(storaged: u32) -> Manifest {
    let cpu = |cpu| json!({ "resources": { "requests": { "cpu": cpu } } });
    Manifest::for_real_daemons(storaged).spec(json!({
        "metad": cpu("50m"),
        "storaged": cpu("350m"),
        "graphd": cpu("50m"),
        "topologySpreadConstraints": [{
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
        }],
    }))
}

/// A data claim of a storage class.
pub(crate) fn claim(class: &str) -> Value {
    json!({ "storageClassName": class, "resources": { "requests": { "storage": "2Gi" } } })
}

pub(crate) fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

impl Site {
    pub(crate) async fn start(sandbox: Sandbox, tools: Tools, images: Images) -> Result<Self> {
        let nodes = RealNodes::start(sandbox, &tools, &images).await?;
        let programs = nodes.folder().join("bin");
        fs::create_dir(&programs)?;
        symlink(tools.kubectl, programs.join("kubectl"))?;
        let built =
            std::env::current_exe()?.ancestors().nth(2).context("no target folder")?.to_owned();
        symlink(built.join("plugin-under-test"), programs.join("kubectl-nebula"))?;
        symlink(built.join("operator-under-test"), programs.join("nebula-operator"))?;
        symlink(tools.helm, programs.join("helm"))?;
        Ok(Self { nodes, namespace: String::new(), images })
    }

    /// Runs a shell command in the workspace, as the cluster's administrator. Returns its output.
    pub(crate) async fn run(&self, line: &str) -> Result<String> {
        self.run_command(Command::new("bash").args(["-ec", line])).await.context(line.to_owned())
    }

    /// Like [`Self::run`], on a terminal, as a person would type it.
    pub(crate) async fn run_on_terminal(&self, line: &str) -> Result<String> {
        let mut command = Command::new("script");
        command.args(["--quiet", "--return", "--command", line, "/dev/null"]);
        self.run_command(command.env("SHELL", "/bin/bash")).await.context(line.to_owned())
    }

    async fn run_command(&self, command: &mut Command) -> Result<String> {
        let folder = self.nodes.folder();
        self.images.put_on_path(command, &[&folder.join("bin")])?;
        command.current_dir(workspace()).env("KUBECONFIG", self.nodes.admin_kubeconfig());
        command.env("KUBECACHEDIR", folder.join("kubectl-cache"));
        let log = tempfile::NamedTempFile::new()?;
        let mut process = Supervised::spawn(command, log.path())?;
        let status = process.wait().await?;
        ensure!(status.success(), "{status}:\n{}", process.log()?);
        process.log()
    }

    /// Runs a shell command in the daemon's container of a pod.
    pub(crate) async fn exec(&self, component: Component, script: &str) -> Result<String> {
        let target = format!("-n {} nebula-{component}-0 -c {component}", self.namespace);
        Ok(self.run(&format!("kubectl exec {target} -- sh -ec '{script}'")).await?.trim().into())
    }

    /// Sends a signal to the processes of a pod's only container.
    pub(crate) async fn signal(&self, pod: &Pod, signal: &str) -> Result<()> {
        let container =
            pod.status.clone().and_then(|it| it.container_statuses?.pop()?.container_id);
        let container = container.context("no container")?.replace("containerd://", "");
        let processes = format!("grep -ls {container} /proc/[0-9]*/cgroup | cut -d/ -f3");
        self.run(&format!("kill -{signal} $({processes})")).await.map(drop)
    }

    pub(crate) async fn begin(&mut self, story: &str) -> Result<()> {
        self.namespace = story.into();
        self.run(&format!("kubectl create namespace {story}")).await.map(drop)
    }

    /// Installs the chart of a checkout, or upgrades to it.
    pub(crate) async fn install_operator(&self, checkout: &Path, image: &str) -> Result<()> {
        self.run(&format!(
            "helm upgrade --install nebula-operator '{}/config/helm/nebula-operator' \
             -n {OPERATOR_NAMESPACE} --create-namespace --wait --timeout {}s \
             --set image.nebulaOperator.image={image}",
            checkout.display(),
            patience().as_secs(),
        ))
        .await
        .map(drop)
    }

    /// Applies `manifest` in the story's namespace, under the current operator.
    pub(crate) async fn create(&self, manifest: Manifest) -> Result<RealCluster> {
        self.install_operator(&workspace(), CURRENT_IMAGE).await?;
        self.create_under_installed_operator(manifest).await
    }

    /// Returns when the cluster is Ready.
    pub(crate) async fn create_under_installed_operator(
        &self,
        manifest: Manifest,
    ) -> Result<RealCluster> {
        apply(self.nodes.client(), &manifest.in_namespace(&self.namespace).0).await?;
        let real = self.watch();
        real.cluster.wait_ready().await?;
        Ok(real)
    }

    /// The story's first cluster, which is always named `nebula`.
    pub(crate) fn watch(&self) -> RealCluster {
        self.watch_named("nebula")
    }

    pub(crate) fn watch_named(&self, name: &str) -> RealCluster {
        RealCluster::watch(
            Cluster::of_real_daemons(self.nodes.client(), &self.namespace, name),
            self.nodes.graph_client(&self.namespace, name),
        )
    }

    /// Prints what helps to explain a failure.
    pub(crate) async fn describe(&self) {
        let namespace = &self.namespace;
        for line in [
            "kubectl get nodes,pods --all-namespaces -o wide".to_owned(),
            format!(
                "kubectl events -n {namespace} --types Warning | grep -v Unhealthy | tail -n 20"
            ),
            format!("kubectl logs -n {namespace} -l app.kubernetes.io/cluster --prefix --tail 4"),
            format!(
                "kubectl logs -n {OPERATOR_NAMESPACE} deployment/nebula-operator --all-pods --tail 20"
            ),
        ] {
            let output = self.run(&line).await.unwrap_or_else(|error| format!("{error:#}"));
            println!("$ {line}\n{output}");
        }
    }

    /// Leaves three working nodes with no database on them, however the story ended.
    pub(crate) async fn clean_up(&mut self) -> Result<()> {
        self.nodes.power_on_all().await?;
        let (namespace, nodes) = (&self.namespace, NODES.join(" "));
        self.run(&format!(
            "for node in {nodes}; do
                kubectl patch node $node -p '{{\"spec\": {{\"taints\": [], \"unschedulable\": false}}}}'
            done
            if kubectl get crd nebulaclusters.apps.nebula-graph.io; then
                kubectl delete -n {namespace} nebulaclusters --all --timeout 2m
            fi
            kubectl delete -n {namespace} statefulsets,jobs,pods,pvc --all --now --timeout 2m"
        ))
        .await
        .map(drop)
    }
}
