//! Scaling storage out and in.

use anyhow::{Result, ensure};
use nebula_scenarios::{Manifest, MetaWrite, Stage, ZONES};

use crate::overshoot::{overshoot, with_two_spaces};

#[tokio::test]
async fn from_3_to_30_of_which_26_fit_then_24() -> Result<()> {
    overshoot(3, 30, 26, 24, &[]).await
}

#[tokio::test]
async fn from_3_to_30_of_which_26_fit_then_24_in_zones() -> Result<()> {
    overshoot(3, 30, 26, 24, &ZONES).await
}

async fn out_and_back(zones: &[&str]) -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let cluster =
        with_two_spaces(&stage, Manifest::with_hosts(3).zones(zones).auto_balance()).await?;

    cluster.scale(6).await?;
    cluster.settle_on(6).await?;
    let copies: Vec<_> = (0..6).map(|ordinal| cluster.copies_on(ordinal)).collect();
    ensure!(copies == [17; 6], "the hosts hold {copies:?}");

    let before = cluster.meta_writes().len();
    cluster.scale(3).await?;
    cluster.settle_on(3).await?;
    let mut writes = cluster.meta_writes().split_off(before);
    writes.retain(|write| *write != MetaWrite::Stop);
    use MetaWrite::{Drop, MoveData, MoveLeaders};
    ensure!(
        matches!(writes[..], [MoveData(_), MoveData(_), Drop, Drop, Drop, MoveLeaders(_)]),
        "{writes:?}"
    );
    stage.ensure_clean_log()
}

#[tokio::test]
async fn data_spreads_from_3_to_6_and_comes_back() -> Result<()> {
    out_and_back(&[]).await
}

#[tokio::test]
async fn data_spreads_from_3_to_6_and_comes_back_in_zones() -> Result<()> {
    out_and_back(&ZONES).await
}

#[tokio::test]
async fn leaving_hosts_that_hold_nothing_cause_no_job() -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let cluster = with_two_spaces(&stage, Manifest::with_hosts(3)).await?;
    cluster.scale(6).await?;
    cluster.settle_on(6).await?;
    cluster.scale(3).await?;
    cluster.settle_on(3).await?;

    assert_eq!(cluster.model(|model| model.jobs().count()), 0);
    Ok(())
}

#[tokio::test]
async fn from_6_to_5_with_a_space_that_would_make_metad_spin() -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let cluster = stage.ready(&Manifest::with_hosts(6)).await?;
    cluster.create_space("small", 8, 3).await?;

    cluster.scale(5).await?;
    cluster.settle_on(5).await?;
    let copies: Vec<_> = (0..5).map(|ordinal| cluster.copies_on(ordinal)).collect();
    ensure!(
        copies.iter().all(|count| (4..=5).contains(count)),
        "the padding host was not refilled: {copies:?}"
    );
    Ok(())
}

#[tokio::test]
async fn from_3_to_40_with_a_space_that_would_make_metad_spin() -> Result<()> {
    let stage = Stage::with_room(40).await?;
    let cluster = stage.ready(&Manifest::with_hosts(3).auto_balance()).await?;
    cluster.create_space("small", 12, 3).await?;

    cluster.scale(40).await?;
    cluster.settle_on(40).await?;
    assert_eq!((0..40).map(|ordinal| cluster.copies_on(ordinal)).max(), Some(1));
    Ok(())
}
