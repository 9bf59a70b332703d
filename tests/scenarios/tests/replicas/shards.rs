//! Two operators side by side, each with its own lease and its own clusters.

use anyhow::{Result, ensure};
use nebula_crds::NebulaCluster;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, OPERATOR_NAMESPACE, Stage, patience};
use serde_json::json;

use crate::replica::{Replica, SHORT_LEASE};

async fn shard(stage: &Stage, lease: &str, selection: &str) -> Result<Replica> {
    let name = format!("--leader-elect-resource-name={lease}");
    Replica::start(stage, &[&SHORT_LEASE[..], &[&name, selection]].concat()).await
}

async fn wait_shards(cluster: &Cluster, leases: &[&str]) -> Result<()> {
    let wanted: Vec<_> = leases.iter().map(|it| format!("{OPERATOR_NAMESPACE}/{it}")).collect();
    wait_for(&format!("the shards {leases:?}"), patience(), || async {
        let shards = cluster.status().await?.shards;
        ensure!(shards == wanted, "{shards:?}");
        Ok(())
    })
    .await
}

/// The paths that a shard has written to in a namespace, from its write of that number on.
fn writes_in(shard: &Replica, namespace: &str, from: usize) -> Vec<String> {
    let paths = shard.writes().into_iter().skip(from).map(|sent| sent.path);
    paths.filter(|path| path.contains(&format!("/namespaces/{namespace}/"))).collect()
}

async fn label(cluster: &Cluster, team: Option<&str>) -> Result<()> {
    let patch = json!({ "metadata": { "labels": { "team": team } } });
    cluster.patch::<NebulaCluster>(&cluster.name, patch).await
}

#[tokio::test]
async fn of_two_shards_that_select_a_cluster_one_acts_and_the_other_takes_over() -> Result<()> {
    let stage = Stage::without_operator().await?;
    stage.add_room(9).await?;
    for namespace in ["east", "west"] {
        stage.local.create_namespace(namespace).await?;
    }
    let by_label = shard(&stage, "red", "--nebula-object-selector=team=red").await?;
    let by_namespace = shard(&stage, "east", "--watch-namespaces=east").await?;

    let east = stage.create(&Manifest::with_hosts(1).in_namespace("east")).await?;
    let west = stage.create(&Manifest::with_hosts(1).in_namespace("west")).await?;
    label(&west, Some("red")).await?;
    tokio::try_join!(east.settle_on(1), west.settle_on(1))?;
    assert_eq!(writes_in(&by_label, "east", 0), [""; 0]);
    assert_eq!(writes_in(&by_namespace, "west", 0), [""; 0]);

    // Both select it. The one that had it keeps it, and the other only says so.
    label(&east, Some("red")).await?;
    east.wait_reason("ShardOverlap", &["east", "red"]).await?;
    east.scale(2).await?;
    east.settle_on(2).await?;
    let written = writes_in(&by_label, "east", 0);
    ensure!(written.iter().all(|path| path.ends_with("/status")), "{written:?}");
    ensure!(
        by_label.process.log()?.contains("ShardOverlap"),
        "it did not say that it stands aside"
    );

    // The notice ends with the overlap.
    label(&east, None).await?;
    wait_shards(&east, &["east"]).await?;
    let findings = east.wait_ready().await?.findings;
    ensure!(findings.iter().all(|finding| finding.reason != "ShardOverlap"), "{findings:?}");

    // A shard that dies is replaced when its lease has run out.
    label(&east, Some("red")).await?;
    wait_shards(&east, &["east", "red"]).await?;
    drop(by_namespace);
    east.scale(1).await?;
    east.settle_on(1).await?;
    wait_shards(&east, &["red"]).await?;

    // A new label moves a cluster from one live shard to another.
    let _blue = shard(&stage, "blue", "--nebula-object-selector=team=blue").await?;
    label(&west, Some("blue")).await?;
    wait_shards(&west, &["blue"]).await?;
    let before = by_label.writes().len();
    west.scale(2).await?;
    west.settle_on(2).await?;
    assert_eq!(writes_in(&by_label, "west", before), [""; 0]);
    Ok(())
}
