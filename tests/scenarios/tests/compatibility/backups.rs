//! Backups of what the official operator has left.

use anyhow::{Result, ensure};
use kube::api::Patch;
use nebula_scenarios::{Bucket, Cluster, Stage};
use serde_json::json;

use crate::{
    adoption::{consent, ensure_replaced, pod_uids, weightless},
    predecessor::{Predecessor, fill},
};

pub(crate) async fn of_an_adopted_cluster(mut old: impl Predecessor) -> Result<()> {
    let mut stage = Stage::with_all_crds().await?;
    stage.local.run_jobs_with(&stage.program)?;
    stage.add_room(3).await?;
    let bucket =
        Bucket::start(stage.local.folder(), (stage.local.api_address().ip(), 9000).into(), None)
            .await?;
    stage.apply(&Bucket::secret("default")).await?;
    let (cluster, store) = (old.create(&stage, weightless("adopted")).await?, bucket.store(""));
    fill(&cluster, 6).await?;
    old.leave(&stage).await?;
    let pods = pod_uids(&cluster).await?;

    let theirs = cluster.back_up("theirs", &store, json!({ "cleanBackupData": true })).await?;
    let left = Patch::Merge(json!({
        "metadata": { "finalizers": ["apps.nebula-graph.io/backup-cleanup"] },
        "status": { "phase": "Complete", "type": "full", "backupName": "BACKUP_2024_02_19_06_17_01" },
    }));
    theirs.api.patch("theirs", &Default::default(), &left).await?;
    theirs.api.patch_status("theirs", &Default::default(), &left).await?;
    stage.start_operator(&[Stage::BACKUP_IMAGE])?;

    let on_top = json!({ "config": { "baseBackupName": "BACKUP_2024_02_19_06_17_01" } });
    let ours = cluster.back_up("ours", &store, on_top).await?;
    ours.wait_reason("WaitingForCluster", &["waiting for the cluster"]).await?;
    consent(&cluster).await?;
    let warnings = ours.wait_complete().await?.transfer.warnings;
    ensure!(warnings.iter().any(|it| it.contains("enterprise edition")), "{warnings:?}");
    ensure_replaced(&cluster, &pods, &[]).await?;
    ensure!(
        theirs.status().await?.transfer.backup_name.is_some_and(|it| it.starts_with("BACKUP_")),
        "it was taken again"
    );
    theirs.delete().await?;

    let copy = Cluster::new(&stage.local, "default", "copy");
    copy.restore_from(&cluster, &store, json!({})).await?.wait_complete().await?;
    copy.settle_on(3).await
}
