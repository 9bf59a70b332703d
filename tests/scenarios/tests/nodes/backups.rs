//! Backups under writes, the loss of a namespace, and a restore from the bucket alone.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::NebulaBackupStatus;
use nebula_local_cluster::{QueryService, real_nodes::BRIDGE_ADDRESS, wait_for};
use nebula_scenarios::{Bucket, Data, RealCluster, Transfer, ZONES, apply, patience};
use serde_json::json;

use crate::{
    clients::{Clients, connect, fill},
    graph::Graph,
    site::{Site, manifest},
};

const DECLARED: (&str, &str) = ("app", "from a Secret");
const USER: (&str, &str) = ("reader", "a password");

pub(crate) async fn a_lost_namespace_is_restored_elsewhere(site: &mut Site) -> Result<()> {
    let bucket = Bucket::start(site.nodes.folder(), (BRIDGE_ADDRESS, 9000).into(), None).await?;
    let store = bucket.store("graph");
    prepare_namespace(site).await?;
    site.watch().cluster.put_password(DECLARED.0, DECLARED.1).await?;
    let declared = json!({ "name": "app", "passwordSecret": { "name": "app", "key": "password" } });
    let auth = json!({ "auth": { "users": [declared] } });
    let old = site.create(manifest(4).three_metads().zones(&ZONES).spec(auth)).await?;
    let mut data = fill(&old, 3).await?;
    let service = old.graph.query_service().await?;
    let mut graph = Graph::create(&service).await?;
    let size = std::env::var("NEBULA_VERTICES").map_or(Ok(1_000_000), |count| count.parse())?;
    graph.grow(&service, size).await?;
    let (name, password) = USER;
    service
        .execute(&format!(
            "CREATE USER {name} WITH PASSWORD '{password}'; GRANT ROLE GUEST ON {} TO {name}",
            Graph::SPACE
        ))
        .await?;
    let processes = old.cluster.processes().await?;

    let (first, _) = back_up_under_writes(&old, &mut data, "first", &store).await?;
    graph.grow(&service, size / 100).await?;
    let (_, certain) = back_up_under_writes(&old, &mut data, "second", &store).await?;
    ensure!(old.cluster.processes().await? == processes, "a daemon was restarted");
    ensure_no_checkpoints(site, &old).await?;
    first.delete().await?;
    site.run(&format!("kubectl delete namespace {} --timeout 5m", site.namespace)).await?;

    site.begin("elsewhere").await?;
    prepare_namespace(site).await?;
    let new = site.watch_named("phoenix");
    let restored =
        new.cluster.restore_from(&old.cluster, &store, json!({})).await?.wait_complete().await?;
    println!("restored {} in {}", text(&restored.transfer.size), text(&restored.transfer.duration));
    let data = Data { id: data.id, keys: connect(&new, 3).await?, written: certain };
    new.settle_on(4, &data).await?;
    compare(&new, &graph).await?;

    // Each metad must have the catalogue, so the one that has served it goes.
    let leader = new.graph.meta_leader().await?;
    let node = new
        .cluster
        .api::<Pod>()
        .get(&leader)
        .await?
        .spec
        .and_then(|spec| spec.node_name)
        .context("no node")?;
    site.run(&format!("kubectl cordon {node}; kubectl delete pod -n elsewhere {leader} --now"))
        .await?;
    wait_for("another metad to lead", patience(), || async {
        ensure!(new.graph.meta_leader().await? != leader);
        new.graph.query_service().await?.execute_as(USER, "SHOW SPACES").await
    })
    .await?;
    site.run(&format!("kubectl uncordon {node}")).await?;
    new.cluster.scale(3).await?;
    new.settle_on(3, &data).await?;
    compare(&new, &graph).await
}

async fn prepare_namespace(site: &Site) -> Result<()> {
    site.run(&format!(
        "kubectl label namespace {} pod-security.kubernetes.io/enforce=restricted",
        site.namespace
    ))
    .await?;
    apply(site.nodes.client(), &Bucket::secret(&site.namespace)).await
}

fn text(value: &Option<String>) -> &str {
    value.as_deref().unwrap_or("?")
}

/// Also returns the keys that were acknowledged before it began.
async fn back_up_under_writes(
    real: &RealCluster,
    data: &mut Data,
    name: &'static str,
    store: &serde_json::Value,
) -> Result<(Transfer, Vec<String>)> {
    let clients = Clients::start(name, real, data).await?;
    let certain = [&data.written[..], &clients.acknowledged()].concat();
    let backup = real.cluster.back_up(name, store, json!({ "cleanBackupData": true })).await?;
    let NebulaBackupStatus { transfer, bytes_sent, writes_blocked, .. } =
        backup.wait_complete().await?;
    println!(
        "{name}: {} bytes, {} sent, in {}, with writes blocked for {}",
        transfer.bytes_total,
        bytes_sent.unwrap_or(0),
        text(&transfer.duration),
        text(&writes_blocked),
    );
    clients.finish(data).await?;
    Ok((backup, certain))
}

async fn ensure_no_checkpoints(site: &Site, real: &RealCluster) -> Result<()> {
    for pod in real.cluster.processes().await?.keys().filter(|pod| !pod.contains("graphd")) {
        let left = site
            .run(&format!(
                "kubectl exec -n {} {pod} -- find data -path '*/checkpoints/*'",
                site.namespace
            ))
            .await?;
        ensure!(!left.contains("checkpoints"), "{pod} has {left}");
    }
    Ok(())
}

async fn compare(real: &RealCluster, graph: &Graph) -> Result<()> {
    let (start, service): (_, QueryService) = (Instant::now(), real.graph.query_service().await?);
    graph.compare(&service).await?;
    service.sign_in(DECLARED).await?;
    let read = format!("USE {}; FETCH PROP ON person 7 YIELD person.name", Graph::SPACE);
    ensure!(service.execute_as(USER, &read).await?.len() == 1, "the user reads nothing");
    let write = service.execute_as(USER, &format!("USE {}; DELETE VERTEX 7", Graph::SPACE)).await;
    ensure!(write.is_err_and(|it| it.to_string().contains("ermission")), "the user's role is lost");
    ensure!(
        service.execute_as((USER.0, "another"), "YIELD 1").await.is_err(),
        "any password is taken"
    );
    println!(
        "every row, the index and the user are as before; that took {} s",
        start.elapsed().as_secs()
    );
    Ok(())
}
