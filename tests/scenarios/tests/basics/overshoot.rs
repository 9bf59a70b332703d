//! The main job: more storaged are asked for than fit, and then fewer.

use anyhow::{Result, ensure};
use nebula_crds::Component::Storaged;
use nebula_operator::names::pod_ranges;
use nebula_scenarios::{Cluster, Manifest, Stage, is_up};

pub(crate) async fn with_two_spaces(stage: &Stage, manifest: Manifest) -> Result<Cluster> {
    let cluster = stage.ready(&manifest).await?;
    cluster.create_space("people", 24, 3).await?;
    cluster.create_space("orders", 10, 3).await?;
    Ok(cluster)
}

/// Raises storaged beyond the room that there is, then lowers it to less.
pub(crate) async fn overshoot(
    from: u32,
    wanted: u32,
    room: u32,
    then: u32,
    zones: &[&str],
) -> Result<()> {
    let stage = Stage::with_room(room).await?;
    let cluster =
        with_two_spaces(&stage, Manifest::with_hosts(from).zones(zones).auto_balance()).await?;

    cluster.scale(wanted).await?;
    cluster.wait_pods(room as usize, wanted as usize).await?;
    let pods = cluster.pods(Storaged).await?;
    let pending = pods.iter().filter(|(_, pod)| !is_up(pod)).map(|(ordinal, _)| *ordinal);
    let named = pod_ranges("nebula-storaged", pending);
    cluster.wait_reason("NoRoom", &[&named, "Insufficient cpu"]).await?;
    let status = cluster.status().await?;
    ensure!(!status.is("Ready") && status.is("Progressing"), "{:#?}", status.conditions);

    cluster.scale(then).await?;
    cluster.settle_on(then).await?;
    stage.ensure_clean_log()
}
