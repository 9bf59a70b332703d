//! Edits of `zone_list` on a cluster that has hosts.

use anyhow::{Context, Result, ensure};
use nebula_crds::Component::Storaged;
use nebula_scenarios::{Manifest, Stage, ZONES};

use crate::pool::{Pool, empty_stage, ensure_no_write_failed};

/// While the edit stands, a lost pod still returns to its place, and no other restarts.
async fn ensure_refused(
    pool: &Pool<'_>,
    list: Option<&str>,
    reason: &str,
    words: &[&str],
) -> Result<()> {
    let (mut before, zones) = (pool.every_uid().await?, pool.zones_of(Storaged).await?);
    let last = u32::try_from(zones.len())? - 1;
    pool.list_zones(list).await?;
    assert_eq!(pool.wait_reason(reason, words).await?.severity, "Degraded");

    pool.delete_pod(Storaged, last).await?;
    pool.wait_up(Storaged, last).await?;
    assert_eq!(pool.zones_of(Storaged).await?, zones);
    before.remove(&pool.pod_name(Storaged, last));
    let after = pool.every_uid().await?;
    ensure!(before.iter().all(|(pod, uid)| after[pod] == *uid), "{before:?} became {after:?}");
    Ok(())
}

async fn a_zone_is_added_and_stays(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "zoned", &[("a", 2), ("b", 2), ("c", 2), ("d", 2)]).await?;
    pool.create(Manifest::with_hosts(3).zones(&ZONES).auto_balance()).await?;
    pool.settle_on(3).await?;
    pool.create_space("people", 8, 3).await?;

    pool.list_zones(Some("a,b,c,d")).await?;
    pool.scale(4).await?;
    pool.settle_on(4).await?;
    assert_eq!(pool.zones_of(Storaged).await?, "abcd");
    assert_eq!([0, 1, 2, 3].map(|ordinal| pool.copies_on(ordinal)), [6; 4]);
    pool.ensure_copies_lie_apart()?;

    ensure_refused(&pool, Some("a,b,c"), "ZoneHasHosts", &["zone d", "zoned-storaged-3"]).await?;
    ensure_refused(&pool, None, "ZoneModeChange", &["turned off"]).await?;
    pool.list_zones(Some("a,b,c,d")).await?;
    pool.settle_on(4).await
}

async fn a_cluster_without_zones_stays_so(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "plain", &[("a", 2), ("b", 1)]).await?;
    pool.create(Manifest::with_hosts(3)).await?;
    pool.settle_on(3).await?;
    pool.create_space("people", 8, 3).await?;
    pool.wait_reason("MajorityExposed", &["8 partitions", "one node, such as plain-a"]).await?;
    pool.wait_reason("MajorityExposed", &["8 partitions", "one zone, such as a"]).await?;

    ensure_refused(&pool, Some("a,b"), "ZoneModeChange", &["turned on"]).await?;
    pool.list_zones(None).await?;
    pool.settle_on(3).await
}

#[tokio::test]
async fn zones_can_be_added_but_not_removed_or_switched() -> Result<()> {
    let stage = empty_stage().await?;
    let (zoned, plain) =
        tokio::join!(a_zone_is_added_and_stays(&stage), a_cluster_without_zones_stays_so(&stage));
    zoned.context("in zone mode")?;
    plain.context("outside zone mode")?;
    ensure_no_write_failed(&stage)
}
