//! The simulation's shared stories end alike on a real control plane.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use nebula_crds::Component::{self, Storaged};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, Stage, patience};
use nebula_simulation::{
    Space,
    shared::{Act, EndState, STORIES, SharedStory},
};
use serde_json::json;

#[tokio::test]
async fn shared_stories_end_as_in_the_simulation() -> Result<()> {
    // First, since the simulated nodes stand still while this thread computes.
    let simulated = STORIES.map(|story| story.simulate(0));
    let stage = Stage::without_operator().await?;
    stage.add_room(60).await?;

    let played = STORIES
        .iter()
        .zip(&simulated)
        .map(|(story, end)| async { play(&stage, story, end).await.context(story.name) });

    join_all(played).await.into_iter().collect()
}

async fn play(stage: &Stage, story: &SharedStory, simulated: &EndState) -> Result<()> {
    stage.local.create_namespace(story.name).await?;
    let arguments = ["--leader-elect=false", "--watch-namespaces", story.name];
    let mut operator = stage.spawn_operator(&stage.kubeconfig, &arguments)?;
    let storaged = json!({
        "enableAutoBalance": story.auto_balance,
        "scaleInVolumePolicy": if story.retain { "Retain" } else { "Delete" },
    });
    let manifest = Manifest::with_hosts(story.hosts)
        .in_namespace(story.name)
        .three_metads()
        .zones(story.zones)
        .spec(json!({ "storaged": storaged }));
    let cluster = stage.ready(&manifest).await?;
    let mut spaces = Vec::new();
    for Space(name, partitions, copies) in story.spaces {
        spaces.push(cluster.create_space(name, *partitions, *copies).await?);
    }

    for (index, act) in story.acts.iter().enumerate() {
        // Moves are over in a moment, so they are held until the act that is to meet them is done.
        if story.acts.get(index + 1) == Some(&Act::AwaitMoves) {
            cluster.model(|model| spaces.iter().for_each(|space| model.hold_moves(*space)));
        }
        match act {
            Act::Scale(replicas) => cluster.scale(*replicas).await?,
            Act::AwaitReady => drop(cluster.wait_ready().await?),
            Act::AwaitMoves => wait_moves(&cluster).await?,
            Act::RestartOperator => {
                drop(operator);
                operator = stage.spawn_operator(&stage.kubeconfig, &arguments)?;
            }
            Act::KillMetaLeader => cluster.model(|model| {
                let leader = model.meta_leader().cloned().context("metad has no leader")?;
                model.stop(&leader);
                anyhow::Ok(())
            })?,
        }
        if story.acts[..index].last() == Some(&Act::AwaitMoves) {
            cluster.model(|model| spaces.iter().for_each(|space| model.release_moves(*space)));
        }
    }

    wait_for(&format!("it to end as {simulated:?}"), patience(), || async {
        let state = end_state(&cluster).await?;
        ensure!(state == *simulated, "{state:?}, with {:#?}", cluster.status().await?.findings);
        Ok(())
    })
    .await?;
    let incidents = cluster.model(|model| model.incidents().to_vec());
    ensure!(incidents.is_empty(), "traps were sprung: {incidents:?}");
    Ok(())
}

async fn wait_moves(cluster: &Cluster) -> Result<()> {
    wait_for("data to move", patience(), || async {
        let is_moving = cluster.model(|model| !model.pending_moves().is_empty());
        ensure!(is_moving, "{:#?}", cluster.status().await?.findings);
        Ok(())
    })
    .await
}

async fn end_state(cluster: &Cluster) -> Result<EndState> {
    let status = cluster.status().await?;
    let degraded = status.condition("Degraded").filter(|_| status.is("Degraded"));
    let mut pods = BTreeMap::new();
    for component in Component::ALL {
        pods.insert(component, cluster.pods(component).await?.into_keys().collect());
    }
    let (hosts, copies) = cluster.model(|model| {
        let hosts = model.hosts().map(|host| {
            let ordinal = host.addr.host.split('.').next()?.rsplit('-').next()?.parse().ok()?;
            Some((ordinal, (host.zone != host.addr.default_zone()).then(|| host.zone.to_owned())))
        });
        let copies = model.spaces().map(|space| {
            (space.name.clone(), space.partitions.iter().map(|p| model.live_copies(p)).collect())
        });
        (hosts.collect::<Option<_>>(), copies.collect())
    });
    Ok(EndState {
        pods,
        hosts: hosts.context("a host is no pod")?,
        claims: cluster.claims(Storaged).await?.into_keys().collect(),
        copies,
        ready: status.is("Ready"),
        degraded: degraded.map(|condition| condition.reason.clone()),
    })
}
