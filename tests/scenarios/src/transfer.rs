//! A NebulaBackup or NebulaRestore, as its user sees it.

use anyhow::{Result, bail, ensure};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind},
};
use nebula_crds::NebulaBackupStatus;
use nebula_local_cluster::wait_for;
use serde_json::{Value, json};

use crate::{Cluster, apply, merge, patience};

/// A handle on one such object.
pub struct Transfer {
    /// The objects of its kind in its namespace.
    pub api: Api<DynamicObject>,
    /// Its name.
    pub name: String,
}

impl Cluster {
    /// Creates a NebulaBackup of it, in its namespace. `more` is merged into the spec.
    pub async fn back_up(&self, name: &str, store: &Value, more: Value) -> Result<Transfer> {
        let mut spec = json!({ "config": store });
        spec["config"]["clusterName"] = json!(self.name);
        merge(&mut spec, &more);
        Transfer::create(self.client.clone(), "NebulaBackup", (&self.namespace, name), spec).await
    }

    /// Creates a NebulaRestore that is to make this cluster from the latest backup of `source`.
    pub async fn restore_from(
        &self,
        source: &Self,
        store: &Value,
        more: Value,
    ) -> Result<Transfer> {
        let config = json!({ "clusterName": source.name, "clusterNamespace": source.namespace, "backupName": "latest" });
        let mut spec = json!({ "config": config });
        merge(&mut spec["config"], store);
        merge(&mut spec, &more);
        Transfer::create(self.client.clone(), "NebulaRestore", (&self.namespace, &self.name), spec)
            .await
    }
}

impl Transfer {
    /// Applies an object of one of the backup kinds.
    pub async fn create(
        client: Client,
        kind: &str,
        (namespace, name): (&str, &str),
        spec: Value,
    ) -> Result<Self> {
        let metadata = json!({ "name": name, "namespace": namespace });
        let object = json!({ "apiVersion": "apps.nebula-graph.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec });
        apply(client.clone(), &object).await?;
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("apps.nebula-graph.io", "v1alpha1", kind));
        Ok(Self { api: Api::namespaced_with(client, namespace, &resource), name: name.into() })
    }

    /// Its status. A restore's lacks the fields that only a backup has.
    pub async fn status(&self) -> Result<NebulaBackupStatus> {
        Ok(serde_json::from_value(self.api.get(&self.name).await?.data["status"].take())?)
    }

    /// Waits until it gives that reason, with all those words in its message. Fails at once if it
    /// ends in another way.
    pub async fn wait_reason(&self, reason: &str, words: &[&str]) -> Result<NebulaBackupStatus> {
        let fits = |status: &NebulaBackupStatus| {
            status.transfer.reason == reason
                && words.iter().all(|word| status.transfer.message.contains(word))
        };
        let awaited = format!("{} to say {reason} with {words:?}", self.name);
        let status = wait_for(&awaited, patience(), || async {
            let status = self.status().await?;
            let now = &status.transfer;
            ensure!(
                fits(&status) || now.is_finished(),
                "{}: {}\n{:?}",
                now.reason,
                now.message,
                now.ledger
            );
            Ok(status)
        });
        match status.await? {
            status if fits(&status) => Ok(status),
            other => bail!(
                "waited for {awaited}, but it says {}: {}",
                other.transfer.reason,
                other.transfer.message
            ),
        }
    }

    /// Waits until it has ended well, and nothing is left to clean up.
    pub async fn wait_complete(&self) -> Result<NebulaBackupStatus> {
        self.wait_reason("Complete", &[]).await?;
        let object = self.api.get(&self.name).await?;
        for condition in object.data["status"]["conditions"].as_array().into_iter().flatten() {
            let observed = condition["observedGeneration"].as_i64();
            let is_current = observed.is_none() || observed == object.metadata.generation;
            ensure!(is_current, "`kubectl wait` would ignore {condition}");
        }
        self.wait_cleaned_up().await
    }

    /// Waits until the operator is done with it.
    pub async fn wait_cleaned_up(&self) -> Result<NebulaBackupStatus> {
        wait_for(&format!("{} to be cleaned up after", self.name), patience(), || async {
            let status = self.status().await?;
            let is_done =
                status.transfer.ledger.as_ref().is_some_and(|it| it.json()["stage"] == "Done");
            ensure!(is_done, "{status:?}");
            Ok(status)
        })
        .await
    }

    /// Deletes it, and waits until it is gone.
    pub async fn delete(&self) -> Result<()> {
        self.api.delete(&self.name, &DeleteParams::default()).await?;
        wait_for(&format!("{} to go", self.name), patience(), || async {
            let left = self.api.get_opt(&self.name).await?;
            ensure!(
                left.is_none(),
                "{:?}",
                left.map(|it| it.data["status"]["message"].to_string())
            );
            Ok(())
        })
        .await
    }
}
