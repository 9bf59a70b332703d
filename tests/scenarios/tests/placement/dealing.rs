//! Pods are dealt evenly over zones, and the zone maps follow metad.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use nebula_crds::Component::{self, Graphd, Storaged};
use nebula_local_cluster::wait_for;
use nebula_operator::names::{ZONE_GATE, annotation};
use nebula_scenarios::{Manifest, patience};
use nebula_stand_in::ErrorCode;
use serde_json::json;

use crate::pool::{Pool, empty_stage, spread_on_zonal_volumes};

const STORAGED_MAP: &str = "nebula-storaged-zone";

async fn wait_map(pool: &Pool<'_>, component: Component, zones: &str) -> Result<()> {
    wait_for(&format!("the {component} zone map to be {zones}"), patience(), || async {
        let map = pool.zone_map(component).await?.context("there is none")?;
        ensure!(map.values().map(String::as_str).collect::<String>() == zones, "{map:?}");
        Ok(())
    })
    .await
}

/// The stand-in, like the community edition, exits on an unknown flag that is not excused.
async fn ensure_graphd_knows_its_zone(pool: &Pool<'_>) -> Result<()> {
    assert_eq!(pool.zones_of(Graphd).await?, "abca");
    wait_map(pool, Graphd, "abca").await?;
    for (pod, zone) in pool.pods(Graphd).await?.into_values().zip(["a", "b", "c", "a"]) {
        assert_eq!(pod.annotations()[annotation::ZONE], zone);
        let spec = pod.spec.unwrap_or_default();
        assert_eq!(spec.automount_service_account_token, Some(false));
        let graphd = &spec.containers[0];
        ensure!(graphd.args.iter().flatten().any(|it| it == "--assigned_zone=$(NODE_ZONE)"));
        let variable = graphd.env.iter().flatten().find(|variable| variable.name == "NODE_ZONE");
        let source = variable.and_then(|it| it.value_from.clone()?.field_ref).unwrap_or_default();
        assert_eq!(source.field_path, format!("metadata.annotations['{}']", annotation::ZONE));
    }
    Ok(())
}

/// The manifest names the official operator's scheduler, which is not installed.
#[tokio::test]
async fn nine_hosts_scale_to_7_and_4_evenly_and_keep_their_zones() -> Result<()> {
    let mut stage = empty_stage().await?;
    let pool = Pool::new(&stage, "nebula", &[("a", 3), ("b", 3), ("c", 3)]).await?;
    let manifest = Manifest::with_hosts(9).zones(&["a", " b ", " c"]);
    let settings = json!({ "schedulerName": "nebula-scheduler", "graphd": { "replicas": 4 } });
    pool.create(spread_on_zonal_volumes(manifest).spec(settings)).await?;
    pool.settle_on(9).await?;
    // Each zone is missed once, by the host that then creates it. A race would add refusals.
    let refused: Vec<_> =
        pool.model(|model| model.calls().iter().filter_map(|it| it.result.clone().err()).collect());
    assert_eq!(refused, vec![ErrorCode::ZoneNotFound.into(); 3]);
    ensure_graphd_knows_its_zone(&pool).await?;
    pool.create_space("people", 12, 3).await?;

    for replicas in [9, 7, 4] {
        pool.scale(replicas).await?;
        pool.settle_on(replicas).await?;
        assert_eq!(pool.zones_of(Storaged).await?, "abcabcabc"[..replicas as usize]);
        pool.ensure_copies_lie_apart()?;
        ensure!(!pool.says("UnevenZones").await? && !pool.says("MajorityExposed").await?);
    }

    for (component, map) in [(Storaged, STORAGED_MAP), (Graphd, "nebula-graphd-zone")] {
        pool.api::<ConfigMap>().delete(map, &Default::default()).await?;
        wait_map(&pool, component, "abca").await?;
    }

    // With no operator to mend the map, the next one meets a wrong entry for a pod at its gate.
    stage.operator = None;
    let pool = Pool::new(&stage, "nebula", &[]).await?;
    let wrong = json!({ "data": { "nebula-storaged-1": "c", "nebula-storaged-8": "a" } });
    pool.patch::<ConfigMap>(STORAGED_MAP, wrong).await?;
    pool.delete_pod(Storaged, 1).await?;
    let waiting = pool.pods(Storaged).await?.remove(&1).and_then(|pod| pod.spec?.scheduling_gates);
    ensure!(waiting.iter().flatten().any(|gate| gate.name == ZONE_GATE), "{waiting:?}");

    stage.start_operator(&[])?;
    let pool = Pool::new(&stage, "nebula", &[]).await?;
    pool.wait_up(Storaged, 1).await?;
    wait_map(&pool, Storaged, "abca").await?;
    assert_eq!(pool.zones_of(Storaged).await?, "abca");
    pool.settle_on(4).await
}
