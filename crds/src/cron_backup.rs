//! `NebulaCronBackup`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GoDuration, NebulaBackupSpec};

/// Backups on a schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "apps.nebula-graph.io",
    version = "v1alpha1",
    kind = "NebulaCronBackup",
    shortname = "ncb",
    namespaced,
    status = "NebulaCronBackupStatus",
    doc = "Makes NebulaBackups on a schedule, and deletes old ones."
)]
#[serde(rename_all = "camelCase")]
pub struct NebulaCronBackupSpec {
    /// Five cron fields such as `0 3 * * *`, a name such as `@daily`, or `@every 6h`.
    pub schedule: String,
    /// The schedule's time zone, such as `Europe/Berlin`. Default: UTC.
    pub time_zone: Option<String>,
    /// Makes and deletes no backup. One that has begun goes on.
    pub pause: Option<bool>,
    /// Deletes backups that are older than this, such as `168h`, but never the newest good one.
    pub max_reserved_time: Option<GoDuration>,
    /// Keeps only this many good backups, and as many failed ones.
    #[schemars(range(min = 1))]
    pub max_backups: Option<i32>,
    /// The spec of each backup. Old ones leave the store only with `cleanBackupData`.
    pub backup_template: NebulaBackupSpec,
}

/// How a schedule stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NebulaCronBackupStatus {
    /// The NebulaBackup that was made last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<String>,
    /// The time for which it was due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_schedule_time: Option<Time>,
    /// When the newest good backup ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_successful_time: Option<Time>,
    /// When an old backup was last deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_clean_time: Option<Time>,
    /// When the next backup is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_schedule_time: Option<Time>,
    /// Why no backup is being made, if one should be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
