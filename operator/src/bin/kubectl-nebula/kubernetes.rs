//! Finds NebulaClusters and their pods, as kubectl would.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use kube::{Client, api::DynamicObject};
use nebula_operator::{
    live::{
        api::{Api, ApiError, cluster_path},
        connect,
        fold::ClusterObject,
    },
    names::{Names, is_object_name},
};
use serde_json::Value;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Access {
    /// The namespace. Default: that of the context.
    #[arg(short, long, global = true, value_parser = object_name)]
    pub(crate) namespace: Option<String>,
    /// The kubeconfig context to use.
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// The kubeconfig file to use.
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
}

/// A name goes into a request's path, so it must be one.
pub(crate) fn object_name(text: &str) -> Result<String, String> {
    is_object_name(text)
        .then(|| text.into())
        .ok_or("a name has only lower-case letters, digits, dashes and dots".into())
}

pub(crate) struct Kubernetes {
    pub(crate) client: Client,
    pub(crate) api: Api,
    pub(crate) namespace: String,
}

/// A NebulaCluster as the operator reads it, and with all its metadata.
pub(crate) struct Cluster {
    pub(crate) names: Names,
    pub(crate) read: ClusterObject,
    pub(crate) whole: DynamicObject,
}

impl Cluster {
    fn of(whole: DynamicObject) -> Self {
        let read = ClusterObject::of(whole.clone());
        let names = Names {
            namespace: whole.metadata.namespace.clone().unwrap_or_default(),
            cluster: whole.metadata.name.clone().unwrap_or_default(),
            domain: read.status.operator.clone().unwrap_or_default().cluster_domain,
        };
        Self { names, read, whole }
    }

    pub(crate) fn path(&self) -> String {
        cluster_path(&self.names.namespace, &self.names.cluster)
    }

    /// Whether status is about the present spec.
    pub(crate) fn is_observed(&self) -> bool {
        Some(self.read.status.observed_generation) >= self.read.metadata.generation
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.whole.data["spec"]["paused"] == true
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.names.namespace, self.names.cluster)
    }
}

impl Kubernetes {
    pub(crate) async fn connect(access: &Access) -> Result<Self> {
        let client = connect(access.kubeconfig.as_deref(), access.context.clone()).await?;
        let namespace =
            access.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        Ok(Self { api: Api::new(client.clone()), client, namespace })
    }

    pub(crate) async fn get(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Cluster>, ApiError> {
        match self.api.get(&cluster_path(namespace, name)).await {
            Err(error) if error.code == 404 => Ok(None),
            answer => Ok(Some(Cluster::of(answer?.parse()?))),
        }
    }

    pub(crate) async fn list(&self, all_namespaces: bool) -> Result<Vec<Cluster>> {
        let scope =
            if all_namespaces { String::new() } else { format!("namespaces/{}/", self.namespace) };
        let path = format!("/apis/apps.nebula-graph.io/v1alpha1/{scope}nebulaclusters");
        match self.api.list(&path, &[]).await {
            Err(error) if error.code == 404 => {
                bail!(
                    "this Kubernetes cluster has no NebulaCluster CRD; install the operator, or check --context"
                )
            }
            list => Ok(list
                .context("cannot list NebulaClusters")?
                .into_iter()
                .map(Cluster::of)
                .collect()),
        }
    }

    /// An object is a merge patch, and an array a JSON patch. It is made in the plugin's name, so
    /// that `managedFields` does not show the operator as the author of a spec.
    pub(crate) async fn patch(&self, path: &str, patch: &Value) -> Result<(), ApiError> {
        let kind = if patch.is_array() { "json" } else { "merge" };
        let request = http::Request::patch(format!("{path}?fieldManager=kubectl-nebula"))
            .header(http::header::CONTENT_TYPE, format!("application/{kind}-patch+json"))
            .body(patch.to_string().into_bytes())
            .map_err(kube::Error::HttpError)?;
        Ok(self.client.request_text(request).await.map(drop)?)
    }

    /// The cluster of that name, or else the namespace's only one.
    pub(crate) async fn cluster(&self, name: Option<&str>) -> Result<Cluster> {
        let namespace = &self.namespace;
        let listed = |clusters: &[Cluster]| {
            clusters.iter().map(|one| one.names.cluster.as_str()).collect::<Vec<_>>().join(", ")
        };
        if let Some(name) = name {
            let found = self.get(namespace, name).await;
            if let Some(cluster) =
                found.with_context(|| format!("cannot read {namespace}/{name}"))?
            {
                return Ok(cluster);
            }
            let hint = match listed(&self.list(false).await.unwrap_or_default()) {
                others if others.is_empty() => "try `kubectl nebula status -A`".into(),
                others => format!("it has {others}"),
            };
            bail!("namespace {namespace} has no NebulaCluster {name}; {hint}");
        }
        let mut clusters = self.list(false).await?;
        if clusters.len() > 1 {
            bail!(
                "namespace {namespace} has several NebulaClusters; name one of {}",
                listed(&clusters)
            );
        }
        clusters.pop().ok_or_else(|| {
            anyhow!("namespace {namespace} has no NebulaCluster; try `kubectl nebula status -A`")
        })
    }
}
