//! `NebulaRestore`.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Embedded, JobSettings, Store, TransferStatus};

/// A new cluster, made from a backup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "apps.nebula-graph.io",
    version = "v1alpha1",
    kind = "NebulaRestore",
    shortname = "nr",
    namespaced,
    status = "NebulaRestoreStatus",
    doc = "Makes a new NebulaCluster from a backup, in this object's namespace."
)]
#[serde(rename_all = "camelCase")]
pub struct NebulaRestoreSpec {
    /// Which backup, and where it is. It cannot change.
    pub config: RestoreConfig,
    /// The new cluster's name. Default: this object's.
    pub new_cluster_name: Option<String>,
    /// The StorageClass of all its volumes. Default: as in the backup.
    pub storage_class_name: Option<String>,
    /// In zone mode, new names for the backup's zones, by their old names.
    pub zones: Option<BTreeMap<String, String>>,
    /// Fields of a NebulaCluster's spec, merged over the backup's as `kubectl patch --type merge` does.
    pub overrides: Option<Embedded<Value>>,
    /// Deletes the new cluster and its claims at once if the restore fails. Otherwise they go with this object.
    pub auto_remove_failed: Option<bool>,
    /// Its Jobs.
    #[serde(flatten)]
    pub jobs: JobSettings,
}

/// Which backup to restore, and where it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestoreConfig {
    /// The name of the cluster that was backed up. It need not exist.
    pub cluster_name: String,
    /// The namespace that it was in. Default: this object's.
    pub cluster_namespace: Option<String>,
    /// A NebulaBackup's `status.backupName`, or `latest`.
    pub backup_name: String,
    /// How many pieces of 8 MiB each Job fetches at once. Default, also for 0: 5. At most 64 are used.
    pub concurrency: Option<i32>,
    /// The store.
    #[serde(flatten)]
    pub store: Store,
}

/// How a restore stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NebulaRestoreStatus {
    /// What a backup has too.
    #[serde(flatten)]
    pub transfer: TransferStatus,
    /// The new cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
}
