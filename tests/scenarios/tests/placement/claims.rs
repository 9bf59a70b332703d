//! Claims that tie a pod to a node that cannot take it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use nebula_crds::Component::Storaged;
use nebula_local_cluster::wait_for;
use nebula_operator::names::annotation::MEMBERSHIP;
use nebula_scenarios::{Manifest, Stage, patience};
use serde_json::json;

use crate::pool::Pool;

const REGISTERED: u32 = 0;
const ONLY_STARTED: u32 = 1;
const NEVER_STARTED: u32 = 2;

/// The volumes of a host's claims that are not being deleted.
async fn volumes(pool: &Pool<'_>, ordinal: u32) -> Result<BTreeSet<String>> {
    let claims = pool.claims(Storaged).await?.remove(&ordinal).unwrap_or_default();
    let kept = claims.into_iter().filter(|claim| claim.metadata.deletion_timestamp.is_none());
    Ok(kept.filter_map(|claim| claim.spec?.volume_name).collect())
}

pub(crate) async fn only_unused_claims_are_released(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "tied", &[("a", 3)]).await?;
    let (repository, image) = ("tied/nebula-storaged", "tied/nebula-storaged:v3.8.0");
    pool.create(Manifest::with_hosts(1).spec(json!({ "storaged": { "image": repository } })))
        .await?;
    pool.settle_on(1).await?;

    stage.local.start_crash_loop(&pool.namespace, "tied-storaged-1");
    pool.scale(2).await?;
    wait_for("the crashing pod's claim to be marked", patience(), || async {
        let claims = pool.claims(Storaged).await?.remove(&ONLY_STARTED).unwrap_or_default();
        let marks: Vec<_> =
            claims.iter().filter_map(|it| it.annotations().get(MEMBERSHIP)).collect();
        ensure!(marks == ["started"], "{marks:?}");
        Ok(())
    })
    .await?;
    stage.local.make_unpullable(image);
    pool.scale(3).await?;
    pool.wait_reason("ImagePullFailed", &["tied-storaged-[1-2]"]).await?;
    let mut before = Vec::new();
    for ordinal in 0..3 {
        before.push(volumes(&pool, ordinal).await?);
    }
    ensure!(before.iter().all(|volumes| volumes.len() == 2), "the volumes are {before:?}");

    stage.local.cordon("tied-a").await?;
    stage.local.add_node(pool.node("b", "b", 3)).await?;
    for ordinal in [REGISTERED, ONLY_STARTED, NEVER_STARTED] {
        pool.delete_pod(Storaged, ordinal).await?;
    }
    stage.local.make_pullable(image);
    stage.local.end_crash_loop(&pool.namespace, "tied-storaged-1");
    pool.wait_up(Storaged, NEVER_STARTED).await?;
    let words = ["tied-storaged-[0-1]", "bring those nodes back"];
    pool.wait_reason("VolumeNodeUnavailable", &words).await?;

    stage.local.uncordon("tied-a").await?;
    pool.settle_on(3).await?;
    ensure!(pool.zones_of(Storaged).await? == "aab");
    for (ordinal, before) in (0..).zip(before) {
        let kept = volumes(&pool, ordinal).await?.intersection(&before).count();
        let expected = if ordinal == NEVER_STARTED { 0 } else { 2 };
        ensure!(kept == expected, "host {ordinal} kept {kept} of its volumes");
    }
    Ok(())
}
