//! `NebulaBackup`, and the status that it shares with a restore.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Condition, Embedded, JobSettings, Store};

/// One backup of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "apps.nebula-graph.io",
    version = "v1alpha1",
    kind = "NebulaBackup",
    shortname = "nb",
    namespaced,
    status = "NebulaBackupStatus",
    doc = "One backup of a NebulaCluster."
)]
#[serde(rename_all = "camelCase")]
pub struct NebulaBackupSpec {
    /// What to back up, and where to. It cannot change.
    pub config: BackupConfig,
    /// Deletes the backup from the store when this object is deleted.
    pub clean_backup_data: Option<bool>,
    /// Deletes the finished Jobs, and never this object. Jobs that mount a data volume go regardless.
    pub auto_remove_finished: Option<bool>,
    /// Accepted for compatibility: the Jobs run the operator's image.
    pub image: Option<String>,
    /// Accepted for compatibility: the Jobs run the operator's image.
    pub version: Option<String>,
    /// The pull policy of the Jobs. Default: IfNotPresent.
    pub image_pull_policy: Option<String>,
    /// Its Jobs.
    #[serde(flatten)]
    pub jobs: JobSettings,
}

/// What to back up, and where to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupConfig {
    /// The NebulaCluster.
    pub cluster_name: String,
    /// Its namespace, where the Jobs run and their Secrets are. Default: this object's.
    pub cluster_namespace: Option<String>,
    /// Accepted for compatibility: every backup sends only what the store lacks.
    pub base_backup_name: Option<String>,
    /// How many pieces of 8 MiB each Job sends at once. Default, also for 0: 5. At most 64 are used.
    pub concurrency: Option<i32>,
    /// The store.
    #[serde(flatten)]
    pub store: Store,
}

/// How a backup stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NebulaBackupStatus {
    /// What a restore has too.
    #[serde(flatten)]
    pub transfer: TransferStatus,
    /// `full` for the first backup of its cluster in the store, and `incr` for later ones.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The bytes that the store lacked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_sent: Option<i64>,
    /// The longest time for which a space refused writes, such as `40ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes_blocked: Option<String>,
}

/// How a backup or a restore stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TransferStatus {
    /// Pending, Running, Complete, Failed, or Invalid if the spec is at fault. The last three are final.
    pub phase: String,
    /// What is under way or went wrong, in one word.
    pub reason: String,
    /// The same in full, with the remedy.
    pub message: String,
    /// Running, Complete, Failed and Invalid. A restore also has MetadComplete and StoragedComplete.
    pub conditions: Vec<Condition>,
    /// The backup's name in the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_name: Option<String>,
    /// When it began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_started: Option<Time>,
    /// When it ended, well or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_completed: Option<Time>,
    /// The time between the two, such as `1m 30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<String>,
    /// The bytes that have been copied, or found in the store already.
    pub bytes_done: i64,
    /// The size of all the files, as far as it is known yet.
    pub bytes_total: i64,
    /// `bytesDone` for people, such as `1.5Gi`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<String>,
    /// `bytesTotal` for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// What a restore does not bring back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The operator's own notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Embedded<Value>>,
}

impl TransferStatus {
    /// Whether it ended well.
    pub fn is_complete(&self) -> bool {
        self.phase == "Complete"
    }

    /// Whether it ended badly.
    pub fn has_failed(&self) -> bool {
        ["Failed", "Invalid"].contains(&self.phase.as_str())
    }

    /// Whether it ended.
    pub fn is_finished(&self) -> bool {
        self.is_complete() || self.has_failed()
    }
}
