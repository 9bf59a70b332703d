//! NebulaCronBackup, on an operator that began without the backup CRDs.

use anyhow::{Result, ensure};
use kube::{ResourceExt, api::Patch};
use nebula_crds::{NebulaBackup, NebulaCronBackup};
use nebula_scenarios::{Bucket, Manifest, Stage, Transfer};
use serde_json::json;

use crate::site::{Site, until};

#[tokio::test]
async fn a_schedule_keeps_its_newest_backups_once_the_crds_are_installed() -> Result<()> {
    let mut stage = Stage::without_operator().await?;
    stage.local.run_jobs_with(&stage.program)?;
    stage.add_room(3).await?;
    stage.start_operator(&[Stage::BACKUP_IMAGE])?;
    let address = (stage.local.api_address().ip(), 9000).into();
    let site = Site { bucket: Bucket::start(stage.local.folder(), address, None).await?, stage };
    let cluster = site.cluster("db", Manifest::with_hosts(1)).await?;
    for crd in nebula_crds::backup_definitions() {
        site.stage.apply(&crd).await?;
    }
    until("backups to be turned on", || async {
        Ok(site.stage.operator_log()?.contains("backups are on"))
    })
    .await?;
    ensure!(
        site.stage.operator_log()?.matches("backups are off").count() == 1,
        "it was not said once"
    );

    let mut template = json!({ "config": site.bucket.store(""), "cleanBackupData": true });
    template["config"]["clusterName"] = json!("nebula");
    let spec = json!({ "schedule": "every night", "maxBackups": 2, "backupTemplate": template });
    Transfer::create(site.stage.local.client(), "NebulaCronBackup", ("db", "often"), spec).await?;
    let (schedules, backups) = (cluster.api::<NebulaCronBackup>(), cluster.api::<NebulaBackup>());
    let status = || async { anyhow::Ok(schedules.get("often").await?.status.unwrap_or_default()) };
    let edit = async |spec| {
        schedules.patch("often", &Default::default(), &Patch::Merge(json!({ "spec": spec }))).await
    };
    until("the fault to be named", || async {
        Ok(status().await?.message.is_some_and(|it| it.contains("five fields")))
    })
    .await?;

    // Each backup takes longer than this, so runs are missed.
    edit(json!({ "schedule": "@every 2s" })).await?;
    until("an old backup to be deleted", || async {
        Ok(status().await?.backup_clean_time.is_some())
    })
    .await?;
    edit(json!({ "pause": true })).await?;
    until("the pause", || async { Ok(status().await?.next_schedule_time.is_none()) }).await?;
    edit(json!({ "pause": false, "schedule": "0 3 29 2 *", "timeZone": "Asia/Tokyo" })).await?;
    until("two good backups to be left, here and in the store", || async {
        let (all, stored) = (
            backups.list(&Default::default()).await?.items,
            site.bucket.list("db/nebula/v1/backups").await?,
        );
        let manifests =
            stored.iter().filter(|it| it.location.filename() == Some("manifest.json")).count();
        let are_good = all
            .iter()
            .all(|it| it.status.as_ref().is_some_and(|status| status.transfer.is_complete()));
        Ok(all.len() == 2 && are_good && manifests == 2)
    })
    .await?;

    let (kept, status) = (backups.list(&Default::default()).await?.items, status().await?);
    ensure!(status.last_backup == Some(kept[1].name_any()), "the newest is not kept: {status:?}");
    ensure!(
        status
            .next_schedule_time
            .is_some_and(|next| next.0.to_string().ends_with("-02-28T18:00:00Z"))
    );
    let first_ended =
        kept[0].status.as_ref().and_then(|status| status.transfer.time_completed.clone());
    ensure!(first_ended <= kept[1].creation_timestamp(), "two ran at once");
    schedules.delete("often", &kube::api::DeleteParams::background()).await?;
    ensure!(
        kept.iter().all(|backup| backup.owner_references().is_empty()),
        "the backups would go with it"
    );
    site.stage.ensure_clean_log()
}
