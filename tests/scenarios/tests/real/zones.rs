//! Named zones on the community edition.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use nebula_crds::Component::Graphd;
use nebula_local_cluster::{NodeSpec, wait_for};
use nebula_scenarios::{ZONES, is_up, patience};
use serde_json::json;

use crate::rig::{Rig, manifest};

#[tokio::test]
async fn a_zone_is_added_and_filled_then_goes_and_returns() -> Result<()> {
    let rig = Rig::start(manifest(3).zones(&ZONES).auto_balance()).await?;
    let graphd = rig.cluster.pods(Graphd).await?.remove(&0).context("no graphd")?;
    ensure!(is_up(&graphd) && graphd.annotations()["nebula-graph.io/zone"] == "a");
    let mut data = rig.fill("people", 8).await?;

    rig.stage.local.add_node(NodeSpec::new("node-d").zone("d")).await?;
    let metad = json!({ "config": { "zone_list": "a,b,c,d" } });
    rig.cluster.edit(json!({ "metad": metad, "storaged": { "replicas": 4 } })).await?;
    rig.settle_on(4, &data).await?;
    assert_eq!(rig.graph.zones().await?["d"], [rig.cluster.host(3)]);
    assert_eq!(rig.copies(&data, 4).await?, [6; 4]);
    rig.ensure_copies_lie_apart(&data).await?;

    rig.stage.local.fail_node("node-d").await?;
    rig.cluster.wait_reason("HostsOffline", &["nebula-storaged-3"]).await?;
    data.ensure_intact().await?;
    let write = || data.keys.fill("meanwhile", 200);
    let meanwhile = wait_for("writes with a zone down", patience(), write).await?;
    data.written.extend(meanwhile);
    ensure!(rig.cluster.status().await?.is("Available"));
    // A new space needs a live zone for each copy.
    let refusal = rig.graph.create_space("wide", 3, 4).await.err().context("a space was made")?;
    println!("with a zone down: {refusal:#}");
    let narrow = rig.graph.placement(rig.graph.create_space("narrow", 3, 3).await?).await?;
    ensure!(narrow.values().flatten().all(|host| *host != rig.cluster.host(3)), "{narrow:?}");

    rig.stage.local.restore_node("node-d").await?;
    rig.settle_on(4, &data).await?;
    rig.graph.create_space("wide", 3, 4).await.map(drop)
}
