//! Planned restarts, which clients must get through.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nebula_crds::Component;
use nebula_local_cluster::{NETWORK_STORAGE_CLASS, real_nodes::NODES, wait_for};
use nebula_scenarios::{Data, RealCluster, patience};
use serde_json::json;

use crate::{
    clients::{Clients, connect, fill},
    hardened::wait_for_rotated_logs,
    site::{Site, claim, manifest, node_of},
};

pub(crate) async fn a_roll_and_drains_fail_no_query(site: &Site) -> Result<()> {
    // A drained pod can start on another node only if its volumes can follow it.
    let movable = claim(NETWORK_STORAGE_CLASS);
    let real = site
        .create(manifest(3).three_metads().spec(json!({
            "metad": { "dataVolumeClaim": movable },
            "storaged": { "dataVolumeClaims": [movable], "logVolumeClaim": null },
            // logrotate has stricter rules for root, which the other stories do not meet.
            "graphd": {
                "replicas": 3,
                "podSecurityContext": { "runAsUser": 0 },
                "logVolumeClaim": movable,
            },
            "logRotate": { "rotate": 2, "size": "1k" },
        })))
        .await?;
    let mut data = fill(&real, 3).await?;

    let clients = Clients::start("roll", &real, &data).await?;
    roll(site, &real).await?;
    real.settle_on(3, &data).await?;
    let mut failed = clients.finish(&mut data).await?;
    wait_for_rotated_logs(site, Component::Graphd).await?;

    let clients = Clients::start("drains", &real, &data).await?;
    let mut nodes = Vec::from(NODES);
    while !nodes.is_empty() {
        // The node of the leading metad is the hardest to drain, so it goes whenever it can.
        let leaders_node = node_of_leading_metad(&real).await?;
        let node = nodes.remove(nodes.iter().position(|it| *it == leaders_node).unwrap_or(0));
        let components = drain(site, &real, node, node == leaders_node).await?;
        ensure!(nodes.len() < 2 || components == 3, "{node} did not have all three components");
        real.settle_on(3, &data).await?;
        site.run(&format!("kubectl uncordon {node}")).await?;
    }
    failed += clients.finish(&mut data).await?;
    failed += change_port(&real, &mut data).await?;
    ensure!(failed == 0, "{failed} queries failed");
    Ok(())
}

/// The Service's new port must lead to graphds that still listen on the old one. Returns how many
/// queries failed.
async fn change_port(real: &RealCluster, data: &mut Data) -> Result<usize> {
    let graphd = |cpu| {
        let resources = json!({ "requests": { "cpu": cpu } });
        json!({ "graphd": { "config": { "port": "9670" }, "resources": resources } })
    };
    // No node has two CPUs, so the roll stops at its first pod.
    real.cluster.edit(graphd("2")).await?;
    real.cluster.wait_reason("NoRoom", &["nebula-graphd-"]).await?;
    data.keys = connect(real, 3).await?;
    let clients = Clients::start("port", real, data).await?;
    real.cluster.edit(graphd("50m")).await?;
    real.settle_on(3, data).await?;
    clients.finish(data).await
}

async fn roll(site: &Site, real: &RealCluster) -> Result<()> {
    let before = real.cluster.processes().await?;
    let change = json!({ "env": [{ "name": "ROLLED", "value": "yes" }] });
    real.cluster.edit(json!({ "metad": change, "graphd": change })).await?;
    site.run(&format!("kubectl rollout restart -n {} statefulset/nebula-storaged", site.namespace))
        .await?;
    for left in (0..before.len()).rev() {
        wait_for("another pod to be replaced", patience(), || async {
            let now = real.cluster.processes().await?;
            let is_old = |name: &&String| now.get(*name).is_none_or(|it| it.0 == before[*name].0);
            let old: Vec<_> = before.keys().filter(is_old).collect();
            ensure!(old.len() <= left, "{old:?} are not");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn node_of_leading_metad(real: &RealCluster) -> Result<String> {
    let leader = real.cluster.status().await?.meta_leader;
    let pods = real.cluster.pods(Component::Metad).await?;
    let pod = pods.values().find(|pod| pod.metadata.name == leader);
    Ok(pod.and_then(node_of).context("status names no leading metad")?.to_owned())
}

/// Returns how many components had a pod on the node.
async fn drain(site: &Site, real: &RealCluster, node: &str, has_leader: bool) -> Result<usize> {
    let (start, mut daemons) = (Instant::now(), Vec::new());
    for component in Component::ALL {
        let pods = real.cluster.pods(component).await?;
        let count = pods.values().filter(|pod| node_of(pod) == Some(node)).count();
        daemons.extend((count > 0).then(|| format!("{count} {component}")));
    }
    ensure!(!daemons.is_empty(), "{node} has no daemon to evict");
    let timeout = patience().as_secs();
    site.run(&format!("kubectl drain {node} --delete-emptydir-data --timeout {timeout}s")).await?;
    let leader = if has_leader { ", with the leading metad," } else { "" };
    let (list, seconds) = (daemons.join(", "), start.elapsed().as_secs());
    println!("{node} was drained of {list}{leader} in {seconds} s");
    // Status could still be from before the last eviction.
    real.cluster.wait_all_up().await?;
    Ok(daemons.len())
}
