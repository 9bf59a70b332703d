//! Nodes that lose power.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use nebula_crds::Component::{self, Metad, Storaged};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Data, RealCluster, patience};
use serde_json::json;

use crate::{
    clients::{Clients, fill},
    members::Catalogue,
    site::{Site, manifest, node_of},
};

pub(crate) async fn one_node_returns_and_one_does_not(site: &mut Site) -> Result<()> {
    // The daemons keep using a connection to a dead pod until the kernel gives it up. By default
    // that takes 15 minutes, and with this setting about 13 seconds.
    let sysctl = json!({ "name": "net.ipv4.tcp_retries2", "value": "5" });
    let each = json!({ "podSecurityContext": { "sysctls": [sysctl] } });
    let short_tcp_timeout = json!({ "metad": each, "storaged": each, "graphd": each });
    let real = site
        .create(manifest(3).three_metads().spec(short_tcp_timeout).spec(json!({
            "enableAutoFailover": true,
            "failoverPeriod": "5s",
            "graphd": { "replicas": 2 },
        })))
        .await?;
    let mut data = fill(&real, 3).await?;
    let catalogue = Catalogue::create(&real).await?;

    let clients = Clients::start("outage", &real, &data).await?;
    let leader = real.graph.meta_leader().await?;
    let metads = real.cluster.pods(Metad).await?;
    let first = metads.values().find(|pod| pod.name_any() == leader).and_then(node_of);
    let first = first.context("the leading metad has no node")?;
    let member = kill(site, &real, &mut data, first).await?;
    let claims = claim_uids(&real, Storaged, member).await?;
    site.nodes.power_on_all().await?;
    real.cluster.wait_all_up().await?;
    real.settle_on(3, &data).await?;
    ensure!(
        claim_uids(&real, Storaged, member).await? == claims,
        "a member that returned was rebuilt"
    );
    clients.finish(&mut data).await?;

    let clients = Clients::start("loss", &real, &data).await?;
    let second = if first == "node-c" { "node-b" } else { "node-c" };
    let metads = real.cluster.pods(Metad).await?;
    let metad = metads.iter().find(|(_, pod)| node_of(pod) == Some(second));
    let metad = *metad.context("that node has no metad")?.0;
    let metad_claims = claim_uids(&real, Metad, metad).await?;
    let member = kill(site, &real, &mut data, second).await?;
    let (claims, start) = (claim_uids(&real, Storaged, member).await?, Instant::now());
    // This is how an administrator says that a node will not return.
    site.run(&format!("kubectl taint node {second} node.kubernetes.io/out-of-service=:NoExecute"))
        .await?;
    wait_for("new claims", patience(), || async {
        let new = claim_uids(&real, Storaged, member).await?;
        ensure!(new.len() == claims.len() && new.iter().all(|uid| !claims.contains(uid)));
        Ok(())
    })
    .await?;
    real.cluster.wait_all_up().await?;
    real.settle_on(3, &data).await?;
    ensure!(claim_uids(&real, Metad, metad).await? != metad_claims, "the metad has its old claim");
    println!(
        "metad {metad} and storaged {member} were rebuilt {} s after the taint",
        start.elapsed().as_secs()
    );
    make_it_lead(&real, member).await?;
    clients.finish(&mut data).await?;
    catalogue.ensure_on_every_member(site, &real).await
}

/// Cuts a node's power, and waits until queries work without it. Returns its storaged's ordinal.
async fn kill(site: &mut Site, real: &RealCluster, data: &mut Data, node: &str) -> Result<u32> {
    let mut pods = real.cluster.pods(Storaged).await?;
    pods.retain(|_, pod| node_of(pod) == Some(node));
    let members: Vec<_> = pods.into_keys().collect();
    ensure!(members.len() == 1, "{node} should have one storaged, and has {members:?}");

    site.nodes.power_off(node)?;
    let start = Instant::now();
    // So many rows reach every partition.
    let write = || data.keys.fill(node, 100);
    let meanwhile = wait_for("writes without the node", patience(), write).await?;
    data.written.extend(meanwhile);
    data.ensure_intact().await?;
    println!("every partition answered {} s after {node} lost power", start.elapsed().as_secs());
    let timeout = patience().as_secs();
    site.run(&format!(
        "kubectl wait node/{node} --for=condition=Ready=Unknown --timeout {timeout}s"
    ))
    .await?;
    real.cluster.wait_pods(2, 3).await?;
    Ok(members[0])
}

async fn claim_uids(real: &RealCluster, component: Component, member: u32) -> Result<Vec<String>> {
    let claims = real.cluster.claims(component).await?.remove(&member).unwrap_or_default();
    Ok(claims.iter().filter_map(ResourceExt::uid).collect())
}

/// Only leaders answer reads, so a rebuilt member shows its data only for partitions that it leads.
async fn make_it_lead(real: &RealCluster, member: u32) -> Result<()> {
    let service = real.graph.query_service().await?;
    let balance = || service.execute("USE people; SUBMIT JOB BALANCE LEADER");
    wait_for("a job that balances leaders", patience(), balance).await?;
    wait_for("the rebuilt member to lead a partition", patience(), || async {
        let (hosts, rebuilt) = (real.graph.hosts().await?, real.cluster.host(member));
        ensure!(hosts.iter().any(|host| host.addr == rebuilt && host.leaders > 0), "{hosts:?}");
        Ok(())
    })
    .await
}
