//! Bounds on the API requests of the commonest work. Quiet is in lifecycle.rs; times are not tested.

use anyhow::{Result, ensure};
use nebula_local_cluster::ApiRequest;
use nebula_scenarios::{Manifest, Stage};
use serde_json::json;

/// How often status is written, and how often a write meets a newer version, depends on timing.
fn ensure_within(requests: &[ApiRequest], object_writes: usize, in_all: usize) -> Result<()> {
    let counted = || requests.iter().filter(|request| request.verb != "watch");
    let lines: Vec<_> = counted()
        .map(|it| format!("{} {} {} {} {}", it.code, it.verb, it.resource, it.name, it.subresource))
        .collect();
    let writes = counted().filter(|it| {
        it.is_write() && it.code < 300 && it.subresource != "status" && it.resource != "events"
    });
    let writes = writes.count();
    println!("{writes} writes to objects among {}: {lines:#?}", lines.len());
    ensure!(writes <= object_writes, "{writes} writes to objects");
    ensure!(lines.len() <= in_all, "{} requests", lines.len());
    Ok(())
}

#[tokio::test]
async fn creating_a_cluster_and_scaling_it_in_take_few_requests() -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let manifest = Manifest::with_hosts(6).three_metads();
    let manifest = manifest
        .spec(json!({ "graphd": { "replicas": 2 }, "storaged": { "logVolumeClaim": null } }));
    let cluster = stage.ready(&manifest).await?;
    // A claim or pod may be marked once more, if it starts or restarts before it is registered.
    ensure_within(&stage.operator_requests()?, 40, 130)?;

    for space in 0..10 {
        cluster.add_space(&format!("space{space}"), 12, 1)?;
    }
    stage.wait_passes(2).await?;
    let before = stage.operator_requests()?.len();
    cluster.scale(3).await?;
    cluster.settle_on(3).await?;
    ensure_within(&stage.operator_requests()?[before..], 22, 90)
}
