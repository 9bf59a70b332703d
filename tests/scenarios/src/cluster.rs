//! One NebulaCluster, as its user sees and edits it.

use std::{collections::BTreeMap, fmt::Debug};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use nebula_crds::{Component, Finding, NebulaCluster, NebulaClusterStatus};
use nebula_local_cluster::{LocalCluster, wait_for};
use nebula_stand_in::{Addr, Model, SpaceId, SpaceSpec, StandIn};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::patience;

/// A handle on one NebulaCluster.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// `None` with real daemons.
    nebula: Option<StandIn>,
}

/// Whether a pod is ready and not being deleted.
pub fn is_up(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|c| c.type_ == "Ready" && c.status == "True")
}

fn ordinal(name: &str) -> Result<u32> {
    name.rsplit('-')
        .next()
        .and_then(|ordinal| ordinal.parse().ok())
        .with_context(|| format!("{name} has no ordinal"))
}

impl Cluster {
    /// The cluster of that name, which need not exist yet.
    pub fn new(local: &LocalCluster, namespace: &str, name: &str) -> Self {
        let nebula = (!local.is_real()).then(|| local.nebula(namespace, name));
        Self { nebula, ..Self::of_real_daemons(local.client(), namespace, name) }
    }

    /// Like [`Self::new`], on any Kubernetes cluster. It has no [`Self::model`].
    pub fn of_real_daemons(client: Client, namespace: &str, name: &str) -> Self {
        Self { client, namespace: namespace.into(), name: name.into(), nebula: None }
    }

    /// Visits the stand-in for its daemons, which has the ground truth about its data.
    pub fn model<T>(&self, visit: impl FnOnce(&mut Model) -> T) -> T {
        self.nebula.as_ref().expect("real daemons have no model").with_model(visit)
    }

    /// Objects of one kind in its namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// A component's objects of one kind.
    pub async fn list<K>(&self, component: Component) -> Result<Vec<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + Debug,
    {
        let selector = format!(
            "app.kubernetes.io/cluster={},app.kubernetes.io/component={component}",
            self.name
        );
        Ok(self.api::<K>().list(&ListParams::default().labels(&selector)).await?.items)
    }

    /// Merges `patch` into any object in its namespace.
    pub async fn patch<K>(&self, name: &str, patch: Value) -> Result<()>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + Debug,
    {
        self.api::<K>()
            .patch(name, &PatchParams::default().validation_strict(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    /// Merges `patch` into the spec.
    pub async fn edit(&self, patch: Value) -> Result<()> {
        self.patch::<NebulaCluster>(&self.name, json!({ "spec": patch })).await
    }

    /// Writes the Secret of that name, with a password under the key `password`.
    pub async fn put_password(&self, secret: &str, password: &str) -> Result<()> {
        let metadata = json!({ "name": secret, "namespace": self.namespace });
        let data = json!({ "password": k8s_openapi::ByteString(password.into()) });
        let secret =
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
        crate::apply(self.client.clone(), &secret).await
    }

    /// The password that the operator has generated for root.
    pub async fn root_password(&self) -> Result<String> {
        let secret = self.api::<Secret>().get(&format!("{}-root", self.name)).await?;
        let password = secret.data.and_then(|mut data| data.remove("password"));
        Ok(String::from_utf8(password.context("no password")?.0)?)
    }

    /// Sets `spec.storaged.replicas`.
    pub async fn scale(&self, storaged: u32) -> Result<()> {
        self.edit(json!({ "storaged": { "replicas": storaged } })).await
    }

    /// Its status. Fails if that is about an older spec.
    pub async fn status(&self) -> Result<NebulaClusterStatus> {
        let cluster = self.api::<NebulaCluster>().get(&self.name).await?;
        let status = cluster.status.context("no status")?;
        ensure!(
            Some(status.observed_generation) == cluster.metadata.generation,
            "the spec is not observed"
        );
        Ok(status)
    }

    /// Waits until `Ready` is True for the present spec.
    pub async fn wait_ready(&self) -> Result<NebulaClusterStatus> {
        wait_for("Ready", patience(), || async {
            let status = self.status().await?;
            ensure!(status.is("Ready"), "{:#?}\n{:?}", status.findings, status.ledger);
            Ok(status)
        })
        .await
    }

    /// Waits until status gives that reason, with all those words in its message.
    pub async fn wait_reason(&self, reason: &str, words: &[&str]) -> Result<Finding> {
        wait_for(&format!("{reason} with {words:?}"), patience(), || async {
            let findings = self.status().await?.findings;
            let fits = |finding: &&Finding| {
                finding.reason == reason && words.iter().all(|word| finding.message.contains(word))
            };
            findings.iter().find(fits).cloned().with_context(|| format!("{findings:#?}"))
        })
        .await
    }

    /// Waits until exactly that many storaged pods are up, and `existing` exist.
    pub async fn wait_pods(&self, up: usize, existing: usize) -> Result<()> {
        wait_for(&format!("{up} of {existing} storaged pods up"), patience(), || async {
            let pods = self.pods(Component::Storaged).await?;
            let counts = (pods.values().filter(|pod| is_up(pod)).count(), pods.len());
            ensure!(counts == (up, existing), "{counts:?}");
            Ok(())
        })
        .await
    }

    /// Waits until every daemon that the spec asks for is up.
    pub async fn wait_all_up(&self) -> Result<()> {
        wait_for("every daemon to be up", patience(), || async {
            let spec = self.api::<NebulaCluster>().get(&self.name).await?.spec;
            for component in Component::ALL {
                let up = self.pods(component).await?.values().filter(|pod| is_up(pod)).count();
                ensure!(up == usize::try_from(spec.replicas(component))?, "{up} {component} are");
            }
            Ok(())
        })
        .await
    }

    /// The name of one of its pods.
    pub fn pod_name(&self, component: Component, ordinal: u32) -> String {
        format!("{}-{component}-{ordinal}", self.name)
    }

    /// A pod's name in cluster DNS.
    pub fn dns_name(&self, component: Component, ordinal: u32) -> String {
        let (pod, Self { name, namespace, .. }) = (self.pod_name(component, ordinal), self);
        format!("{pod}.{name}-{component}-headless.{namespace}.svc.cluster.local")
    }

    /// The identity of a storaged.
    pub fn host(&self, ordinal: u32) -> Addr {
        Addr::new(self.dns_name(Component::Storaged, ordinal), 9779)
    }

    /// A component's pods, by ordinal.
    pub async fn pods(&self, component: Component) -> Result<BTreeMap<u32, Pod>> {
        self.list::<Pod>(component)
            .await?
            .into_iter()
            .map(|pod| Ok((ordinal(&pod.name_any())?, pod)))
            .collect()
    }

    /// The UIDs of a component's pods, by ordinal.
    pub async fn uids(&self, component: Component) -> Result<BTreeMap<u32, String>> {
        Ok(self
            .pods(component)
            .await?
            .into_iter()
            .map(|(ordinal, pod)| (ordinal, pod.uid().unwrap_or_default()))
            .collect())
    }

    /// Each daemon's pod by name, with its UID and how often its containers have restarted.
    pub async fn processes(&self) -> Result<BTreeMap<String, (Option<String>, i32)>> {
        let mut processes = BTreeMap::new();
        for component in Component::ALL {
            for pod in self.list::<Pod>(component).await? {
                let containers = pod.status.iter().flat_map(|it| it.container_statuses.iter());
                let restarts = containers.flatten().map(|it| it.restart_count).sum();
                processes.insert(pod.name_any(), (pod.uid(), restarts));
            }
        }
        Ok(processes)
    }

    /// A component's claims, by ordinal.
    pub async fn claims(
        &self,
        component: Component,
    ) -> Result<BTreeMap<u32, Vec<PersistentVolumeClaim>>> {
        let mut claims: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for claim in self.list::<PersistentVolumeClaim>(component).await? {
            claims.entry(ordinal(&claim.name_any())?).or_default().push(claim);
        }
        Ok(claims)
    }

    /// The pod entries of a component's zone map, by ordinal. `None` if there is no map.
    pub async fn zone_map(&self, component: Component) -> Result<Option<BTreeMap<u32, String>>> {
        let workload = format!("{}-{component}", self.name);
        let Some(map) = self.api::<ConfigMap>().get_opt(&format!("{workload}-zone")).await? else {
            return Ok(None);
        };
        let entries = map.data.unwrap_or_default().into_iter().filter(|(key, _)| *key != workload);
        entries.map(|(pod, zone)| Ok((ordinal(&pod)?, zone))).collect::<Result<_>>().map(Some)
    }

    /// Creates a space, which holds data from the start.
    pub fn add_space(&self, name: &str, partitions: usize, copies: usize) -> Result<SpaceId> {
        self.model(|model| {
            let leader = model.meta_leader().cloned().context("metad has no leader")?;
            Ok(model.create_space(&leader, SpaceSpec::new(name, partitions, copies))?)
        })
    }

    /// Adds a space, and waits until status shows it.
    pub async fn create_space(
        &self,
        name: &str,
        partitions: usize,
        copies: usize,
    ) -> Result<SpaceId> {
        let id = self.add_space(name, partitions, copies)?;
        wait_for("the new space in status", patience(), || async {
            let shown: i32 =
                self.status().await?.storaged.hosts.iter().map(|host| host.partitions).sum();
            let real: usize = self
                .model(|model| model.spaces().map(|s| s.partitions.len() * s.replica_factor).sum());
            ensure!(usize::try_from(shown)? == real, "{shown} of {real} copies");
            Ok(id)
        })
        .await
    }
}
