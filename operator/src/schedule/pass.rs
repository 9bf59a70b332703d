//! One pass over a NebulaCronBackup: read, decide, write.

use std::time::Duration;

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use nebula_crds::{NebulaCronBackupSpec, NebulaCronBackupStatus};
use serde::Deserialize;
use serde_json::json;

use super::{Earlier, Facts, decide};
use crate::{
    backup,
    live::{api::ApiError, cache::Key},
    names::label,
    render::without_nulls,
    transfer::{Context, Object, SLOW_POLL, path_of},
};

pub const KIND: &str = "NebulaCronBackup";

type Schedule = Object<NebulaCronBackupSpec, NebulaCronBackupStatus>;

/// Returns when to look again. Several shards may do this at once: a backup's name follows from its
/// time, so only one of them creates it.
pub async fn pass(context: &Context, key: &Key) -> Result<Option<Duration>, ApiError> {
    let schedule = Schedule::read(context, KIND, key).await?;
    let Some(mut schedule) = schedule.filter(|it| !it.is_deleted()) else { return Ok(None) };
    let (api, path) = (&context.shared.api, path_of(backup::KIND, &key.0));
    let selector = format!("{}={:.63}", label::CRON_BACKUP, key.1);
    let backups: Vec<DynamicObject> = match key.1.len() {
        ..64 => api.list(&path, &[("labelSelector", &selector)]).await?,
        _ => Vec::new(),
    };
    let mut decision = decide(&Facts {
        now: Timestamp::now(),
        name: &key.1,
        created: schedule
            .metadata
            .creation_timestamp
            .as_ref()
            .map(|time| time.0)
            .unwrap_or_default(),
        spec: &schedule.spec,
        spec_error: schedule.spec_error.as_deref(),
        status: &schedule.status,
        backups: backups.into_iter().map(earlier).collect(),
    });

    for (name, uid) in &decision.delete {
        context.shared.check_lease()?;
        match api
            .delete(&format!("{path}/{name}"), &json!({ "preconditions": { "uid": uid } }))
            .await
        {
            Err(error) if error.code != 404 => return Err(error),
            _ => tracing::info!("deleted the old backup {name}"),
        }
    }
    if let Some(name) = &decision.create {
        // It has no owner, so that deleting a schedule deletes no backup.
        let backup = json!({
            "apiVersion": "apps.nebula-graph.io/v1alpha1",
            "kind": backup::KIND,
            "metadata": { "name": name, "labels": { label::CRON_BACKUP: key.1 } },
            "spec": without_nulls(json!(schedule.spec.backup_template)),
        });
        context.shared.check_lease()?;
        match api.post(&path, &backup).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(error) if error.code != 409 => {
                let message = Some(format!("the backup is refused: {error:.800}"));
                decision.status = NebulaCronBackupStatus { message, ..schedule.status.clone() };
                decision.next = Some(SLOW_POLL * 6);
            }
            _ => {}
        }
    }
    schedule.write_status(context, decision.status).await?;
    Ok(decision.next)
}

fn earlier(backup: DynamicObject) -> Earlier {
    Earlier {
        name: backup.name_any(),
        uid: backup.uid().unwrap_or_default(),
        created: backup.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        is_deleted: backup.metadata.deletion_timestamp.is_some(),
        status: Deserialize::deserialize(&backup.data["status"]).unwrap_or_default(),
    }
}
