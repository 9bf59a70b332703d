//! Scaling storage with data on it.

use anyhow::{Result, ensure};
use nebula_crds::Component::Storaged;
use nebula_local_cluster::wait_for;
use nebula_meta_client::proto::SpaceSizeRequest;
use nebula_scenarios::{Data, ZONES, patience};

use crate::rig::{Rig, manifest, unfinished_moves};

const FLUSH_JOB: i32 = 1;
/// Its size is asked for by name, in a URL.
const SPACE: &str = "人物é";

/// A size counts table files only, so the keys are flushed first.
async fn ensure_size_is_read(rig: &Rig, data: &Data) -> Result<()> {
    rig.graph.submit_job(data.id, FLUSH_JOB, &[]).await?;
    let bytes = wait_for("the flushed keys to have a size", patience(), || async {
        let request = SpaceSizeRequest { daemon: rig.http(Storaged, 0), space: SPACE.into() };
        let bytes = rig.meta_admin().await?.get_space_size(request).await?.bytes;
        ensure!(bytes > 0, "the size is 0");
        Ok(bytes)
    })
    .await?;
    println!("the space takes {bytes} bytes on storaged 0");
    Ok(())
}

async fn out_and_back(zones: &[&str], spread: [usize; 5]) -> Result<()> {
    let rig = Rig::start(manifest(3).zones(zones).auto_balance()).await?;
    let data = rig.fill(SPACE, 10).await?;
    ensure_size_is_read(&rig, &data).await?;

    for (replicas, expected) in [(5, &spread[..]), (3, &[10; 3])] {
        rig.cluster.scale(replicas).await?;
        rig.settle_on(replicas, &data).await?;
        assert_eq!(rig.copies(&data, replicas).await?, expected);
        if !zones.is_empty() {
            rig.ensure_copies_lie_apart(&data).await?;
        }
    }
    ensure!(rig.has_said("Draining") && !rig.has_said("SizeUnknown"));
    Ok(())
}

#[tokio::test]
async fn from_3_to_5_to_3_without_zones() -> Result<()> {
    out_and_back(&[], [6; 5]).await
}

#[tokio::test]
async fn from_3_to_5_to_3_in_zones() -> Result<()> {
    out_and_back(&ZONES, [5, 5, 10, 5, 5]).await
}

#[tokio::test]
async fn from_6_to_5_with_a_space_that_would_make_metad_spin() -> Result<()> {
    let rig = Rig::start(manifest(6)).await?;
    let data = rig.fill("small", 8).await?;
    assert_eq!(rig.copies(&data, 6).await?, [4; 6]);

    rig.cluster.scale(5).await?;
    rig.settle_on(5, &data).await?;

    let copies = rig.copies(&data, 5).await?;
    ensure!(copies.iter().all(|count| (4..=5).contains(count)), "not refilled: {copies:?}");
    ensure!(!rig.has_said("PlannerSpinning"));
    Ok(())
}

#[tokio::test]
async fn a_scale_out_is_undone_in_mid_balance() -> Result<()> {
    let rig = Rig::start(manifest(3).auto_balance()).await?;
    let data = rig.fill("people", 10).await?;

    rig.cluster.scale(5).await?;
    let job = rig.wait_moving().await?;
    rig.cluster.scale(3).await?;
    println!("undone with {} of {} moves to make", unfinished_moves(&job), job.moves.len());

    rig.settle_on(3, &data).await
}

#[tokio::test]
async fn the_metad_leader_is_killed_in_mid_drain() -> Result<()> {
    let rig = Rig::start(manifest(5).three_metads()).await?;
    let data = rig.fill("people", 10).await?;
    let leader = rig.graph.meta_leader().await?;

    rig.cluster.scale(3).await?;
    let job = rig.wait_moving().await?;
    rig.stage.local.start_crash_loop(&rig.cluster.namespace, &leader);
    rig.stage.local.kill_container(&rig.cluster.namespace, &leader);
    println!("killed with {} of {} moves to make", unfinished_moves(&job), job.moves.len());
    wait_for("another metad to lead", patience(), || async {
        ensure!(rig.graph.meta_leader().await? != leader, "{leader} leads");
        Ok(())
    })
    .await?;
    rig.stage.local.end_crash_loop(&rig.cluster.namespace, &leader);

    rig.settle_on(3, &data).await?;
    ensure!(!rig.stage.operator_log()?.contains("could not recover"), "a recovery was refused");
    Ok(())
}
