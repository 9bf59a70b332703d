//! Stores that do not work, and whatever may die during a backup.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nebula_crds::Component::Storaged;
use nebula_scenarios::{Bucket, Cluster, Manifest, Stage, Transfer};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    site::{SPACE, Site, until},
    throttle::Throttle,
};

#[tokio::test]
async fn a_store_that_does_not_work_is_named_before_any_write_is_blocked() -> Result<()> {
    let site = Site::start().await?;
    let cluster = &site.cluster("wrong", Manifest::with_hosts(1)).await?;
    site.secret(
        "wrong",
        "other-keys",
        &json!({ "access_key": Bucket::ACCESS_KEY, "secret_key": "not-the-key" }),
    )
    .await?;
    let ip = site.stage.local.api_address().ip();
    let mute = TcpListener::bind((ip, 0)).await?;
    let cases = [
        (json!({ "secretName": "other-keys" }), "StoreRefused", "SignatureDoesNotMatch"),
        (json!({ "bucket": "absent" }), "BucketNotFound", "create it"),
        (json!({ "endpoint": format!("http://{ip}:9001") }), "StoreUnreachable", "endpoint"),
        (
            json!({ "endpoint": format!("http://{}", mute.local_addr()?) }),
            "StoreUnreachable",
            "endpoint",
        ),
        (json!({ "bucket": "backups/../other" }), "InvalidSpec", "prefix"),
    ];
    let store = &site.bucket.store("");
    let each = cases.iter().enumerate().map(|(index, (change, reason, word))| async move {
        let start = Instant::now();
        let backup = cluster
            .back_up(&format!("case-{index}"), store, json!({ "config": { "s3": change } }))
            .await?;
        let status = backup.wait_reason(reason, &[word]).await?.transfer;
        ensure!(
            status.has_failed() && start.elapsed() < Duration::from_secs(30),
            "{status:?} after {:?}",
            start.elapsed()
        );
        ensure!(!status.message.contains(Bucket::ACCESS_KEY), "{}", status.message);
        backup.wait_cleaned_up().await
    });
    futures::future::try_join_all(each).await?;
    ensure!(cluster.model(|model| model.checkpoints().is_empty()), "a checkpoint was made");
    let failed =
        r#"nebula_backup_last_failed{namespace="wrong",nebula_cluster="nebula",schedule=""}"#;
    until("the metric", || async {
        Ok(site.stage.metrics().await?.contains(&format!("{failed} 1")))
    })
    .await?;

    // With GitOps the Secret may come later.
    let late = cluster
        .back_up("late", store, json!({ "config": { "s3": { "secretName": "late" } } }))
        .await?;
    late.wait_reason("WaitingForSecret", &["no Secret late"]).await?;
    site.secret("wrong", "late", &json!({ "access_key": Bucket::ACCESS_KEY })).await?;
    late.wait_reason("WaitingForSecret", &["no key `secret_key`"]).await?;
    site.secret("wrong", "late", &Bucket::secret("")["stringData"]).await?;
    late.wait_complete().await?;
    until("the metric", || async {
        Ok(site.stage.metrics().await?.contains(&format!("{failed} 0")))
    })
    .await?;

    let temporary = json!({ "storaged": { "dataVolumeClaims": null } });
    let temporary = site
        .stage
        .ready(&Manifest::with_hosts(1).named("temporary").in_namespace("wrong").spec(temporary))
        .await?;
    let backup = temporary.back_up("temporary", store, json!({})).await?;
    backup.wait_reason("UnsupportedCluster", &["dataVolumeClaims"]).await.map(drop)
}

/// Starts a backup, and returns when it has blocked writes on every host.
async fn block(site: &Site, cluster: &Cluster, name: &str) -> Result<Transfer> {
    cluster.model(|model| model.hold_checkpoints(true));
    let backup = cluster.back_up(name, &site.bucket.store(""), json!({})).await?;
    until("writes to be blocked", || async {
        Ok(cluster.model(|model| model.blocked_hosts().len()) == 3)
    })
    .await?;
    cluster.model(|model| model.hold_checkpoints(false));
    Ok(backup)
}

async fn unblocked(cluster: &Cluster) -> Result<()> {
    until("writes to be taken", || async {
        Ok(cluster.model(|model| model.blocked_hosts().is_empty()))
    })
    .await
}

async fn job_pod(cluster: &Cluster, step: &str) -> Result<String> {
    let selector =
        kube::api::ListParams::default().labels(&format!("nebula-graph.io/job-step={step}"));
    Ok(cluster
        .api::<Pod>()
        .list(&selector)
        .await?
        .items
        .first()
        .context("the Job has no pod")?
        .name_any())
}

#[tokio::test]
async fn writes_are_not_left_blocked_whoever_dies() -> Result<()> {
    let mut site = Site::start().await?;
    let manifest = || Manifest::with_hosts(3).three_metads();
    let (job, leader, deleted) = tokio::try_join!(
        site.cluster("job", manifest()),
        site.cluster("leader", manifest()),
        site.cluster("deleted", manifest()),
    )?;
    let the_job_dies = async {
        let backup = block(&site, &job, "killed").await?;
        site.stage.local.kill_container("job", &job_pod(&job, "checkpoint").await?);
        backup.wait_reason("Retrying", &["exit code 137"]).await?;
        unblocked(&job).await?;
        backup.wait_complete().await
    };
    let the_meta_leader_dies = async {
        let backup = block(&site, &leader, "leaderless").await?;
        let pod = leader.status().await?.meta_leader.context("no leader")?;
        site.stage.local.start_crash_loop("leader", &pod);
        unblocked(&leader).await?;
        backup.wait_complete().await
    };
    let the_object_is_deleted = async { block(&site, &deleted, "deleted").await?.delete().await };
    tokio::try_join!(the_job_dies, the_meta_leader_dies, the_object_is_deleted)?;
    for cluster in [&job, &leader, &deleted] {
        site.ensure_nothing_is_left(cluster).await?;
    }

    // The Job alone unblocks the first cluster. In the second it dies too, so that is left to the
    // next operator.
    let (alone, both) =
        tokio::try_join!(block(&site, &job, "alone"), block(&site, &deleted, "both"))?;
    site.stage.operator = None;
    site.stage.local.kill_container("deleted", &job_pod(&deleted, "checkpoint").await?);
    unblocked(&job).await?;
    site.stage.start_operator(&[Stage::BACKUP_IMAGE])?;
    unblocked(&deleted).await?;
    tokio::try_join!(alone.wait_complete(), both.wait_complete())?;
    site.ensure_nothing_is_left(&job).await?;
    site.ensure_nothing_is_left(&deleted).await
}

#[tokio::test]
async fn backups_and_other_work_wait_for_each_other() -> Result<()> {
    let site = Site::start().await?;
    tokio::try_join!(
        a_killed_upload_resumes(&site),
        a_scale_in_waits(&site),
        a_backup_waits_for_moving_data(&site)
    )
    .map(drop)
}

async fn a_killed_upload_resumes(site: &Site) -> Result<()> {
    let cluster = site.cluster("resume", Manifest::with_hosts(1)).await?;
    let size = site.write_everywhere(&cluster, "000002.sst", 40 << 20).await?;
    let throttle = Throttle::after(&site.bucket, 20 << 20).await?;
    let backup = cluster
        .back_up("resumed", &throttle.store, json!({ "config": { "concurrency": 1 } }))
        .await?;
    until("half of it to show as done", || async {
        let status = backup.status().await?.transfer;
        Ok(throttle.is_shut() && status.bytes_done >= 16 << 20 && status.bytes_total >= size)
    })
    .await?;
    let pod = job_pod(&cluster, "upload-storaged-0").await?;
    site.stage.local.kill_container("resume", &pod);
    backup.wait_reason("Uploading", &["exit code 137"]).await?;
    throttle.open();
    let sent = backup.wait_complete().await?.bytes_sent.context("no count")?;
    ensure!(sent <= size - (16 << 20) + 10_000, "{sent} of {size} bytes were sent again");

    let copy = site.handle("resume", "copy");
    copy.restore_from(&cluster, &throttle.store, json!({})).await?.wait_complete().await?;
    ensure!(site.files(&copy).await? == site.files(&cluster).await?, "the files differ");
    Ok(())
}

async fn a_scale_in_waits(site: &Site) -> Result<()> {
    let cluster = site.cluster("held", Manifest::with_hosts(4)).await?;
    site.write_everywhere(&cluster, "000002.sst", 1 << 20).await?;
    let throttle = Throttle::after(&site.bucket, 500_000).await?;
    let backup =
        cluster.back_up("slow", &throttle.store, json!({ "cleanBackupData": true })).await?;
    backup.wait_reason("Uploading", &[]).await?;
    let (writes, pods) = (cluster.meta_writes(), cluster.uids(Storaged).await?);
    let rebuild = json!({ "metadata": { "annotations": { "nebula-graph.io/rebuild": "true" } } });
    cluster.patch::<Pod>("nebula-storaged-1", rebuild).await?;
    cluster.scale(3).await?;
    cluster.wait_reason("WaitingForBackup", &["held/slow"]).await?;
    cluster.wait_reason("Rebuilding", &["backup held/slow"]).await?;
    let next = cluster.back_up("next", &site.bucket.store("next"), json!({})).await?;
    next.wait_reason("WaitingForCluster", &["waiting for"]).await?;
    ensure!(
        (cluster.meta_writes(), cluster.uids(Storaged).await?) == (writes, pods),
        "the cluster did not hold still"
    );
    ensure!(!site.checkpoints(&cluster).await?.is_empty(), "the upload has no checkpoints");

    backup.api.delete("slow", &Default::default()).await?;
    backup.wait_reason("Cancelled", &[]).await?;
    throttle.open();
    until("it to go", || async { Ok(backup.api.get_opt("slow").await?.is_none()) }).await?;
    let left = site.bucket.list("held").await?;
    ensure!(left.is_empty(), "the store still has {left:?}");
    next.wait_complete().await?;
    cluster.settle_on(3).await?;
    site.ensure_nothing_is_left(&cluster).await
}

async fn a_backup_waits_for_moving_data(site: &Site) -> Result<()> {
    let cluster = site.cluster("moving", Manifest::with_hosts(4)).await?;
    cluster.model(|model| model.hold_moves(SPACE));
    cluster.scale(3).await?;
    until("data to move", || async {
        Ok(cluster.model(|model| !model.pending_moves().is_empty()))
    })
    .await?;
    let backup = cluster.back_up("patient", &site.bucket.store(""), json!({})).await?;
    backup.wait_reason("WaitingForCluster", &["data to stop moving"]).await?;
    cluster.wait_reason("BackupWaiting", &["moving/patient"]).await?;
    cluster.model(|model| model.release_moves(SPACE));
    backup.wait_complete().await?;
    let hosts =
        cluster.model(|model| model.checkpoints().iter().filter(|it| it.was_blocked).count());
    ensure!(hosts == 3, "the backup has {hosts} hosts");
    cluster.settle_on(3).await
}
