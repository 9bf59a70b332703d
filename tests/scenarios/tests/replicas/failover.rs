//! Three replicas, whose leader fails while data moves.

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use nebula_local_cluster::{Signal, wait_for};
use nebula_operator::plan::probe_host;
use nebula_scenarios::{Cluster, Stage, patience};
use nebula_stand_in::{SpaceId, Write};
use serde_json::json;

use crate::{
    ending::{Ending, five_hosts},
    replica::{Replica, SHORT_LEASE, wait_leader},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Undisturbed,
    Killed,
    Frozen,
    CutOff,
}

#[tokio::test]
async fn a_standby_ends_the_drain_of_a_leader_that_is_killed_frozen_or_cut_off() -> Result<()> {
    let mut stage = Stage::with_room(30).await?;
    let fates = [Fate::Undisturbed, Fate::Killed, Fate::Frozen, Fate::CutOff];

    // Starting the clusters is the heaviest work, so no short lease is held meanwhile.
    let names = fates.map(|fate| format!("{fate:?}").to_lowercase());
    let clusters = try_join_all(names.iter().map(|name| five_hosts(&stage, name, &[]))).await?;
    stage.operator = None;

    let drains = clusters.into_iter().zip(fates);
    let endings = join_all(drains.map(|(cluster, fate)| drain(&stage, cluster, fate))).await;

    let endings = endings.into_iter().zip(fates).map(|(e, fate)| e.context(format!("{fate:?}")));
    let endings = endings.collect::<Result<Vec<_>>>()?;
    for (ending, fate) in endings.iter().zip(fates).skip(1) {
        ensure!(*ending == endings[0], "{fate:?}: {ending:#?}, but undisturbed {:#?}", endings[0]);
    }
    Ok(())
}

/// The writes that reached metad, less the probes that ask after a job that stands still.
fn meta_writes(cluster: &Cluster) -> Vec<Write> {
    let is_probe = |write: &Write| {
        matches!(write, Write::AddJob { paras, .. }
            if paras.iter().any(|host| host.contains(&probe_host().name)))
    };
    let writes = cluster.model(|model| model.calls().to_vec()).into_iter().map(|call| call.write);
    writes.filter(|write| !is_probe(write)).collect()
}

async fn drain(
    stage: &Stage,
    (cluster, spaces): (Cluster, [SpaceId; 2]),
    fate: Fate,
) -> Result<Ending> {
    let name = cluster.namespace.clone();
    let shard = ["--watch-namespaces", &name, "--leader-elect-resource-name", &name];
    let mut replicas = Replica::start_three(stage, &[&shard[..], &SHORT_LEASE].concat()).await?;
    cluster.model(|model| spaces.map(|space| model.hold_moves(space)));
    cluster.scale(3).await?;
    wait_for("both spaces to move", patience(), || async {
        ensure!(
            cluster.model(|model| model.jobs().filter(|job| !job.tasks.is_empty()).count()) == 2
        );
        Ok(())
    })
    .await?;
    // A lease cannot fence a write that is on its way, so let the pass that began the drain end.
    cluster.edit(json!({ "failoverPeriod": "1h" })).await?;
    wait_for("the edit to be observed", patience(), || cluster.status()).await?;

    let (index, first_term) = wait_leader(stage, &name, &replicas).await?;
    let mut leader = replicas.remove(index);
    for standby in &replicas {
        standby.ensure_stands_by().await?;
    }
    match fate {
        Fate::Undisturbed => {}
        Fate::Killed => leader.process.signal(Signal::Kill)?,
        Fate::Frozen => leader.process.signal(Signal::Stop)?,
        Fate::CutOff => leader.proxy.cut(),
    }
    if fate != Fate::Undisturbed {
        let (successor, term) = wait_leader(stage, &name, &replicas).await?;
        let transitions = [first_term.lease_transitions.map(|n| n + 1), term.lease_transitions];
        ensure!(transitions[0] == transitions[1], "{first_term:?} was followed by {term:?}");
        if fate == Fate::CutOff {
            let log = leader.process.log()?;
            ensure!(log.contains("lost the lease"), "it outlasted its lease:\n{log}");
            ensure!(!leader.wait_exit().await?.success(), "losing the lease is a failure");
        }
        replicas[1 - successor].ensure_stands_by().await?;
    }
    cluster.model(|model| spaces.map(|space| model.release_moves(space)));

    let ending = Ending::of(&cluster).await?;
    let writes = meta_writes(&cluster);
    let drains =
        writes.iter().filter(|w| matches!(w, Write::AddJob { kind, .. } if kind.moves_data()));
    let drops = writes.iter().filter(|write| matches!(write, Write::DropHosts(_)));
    ensure!((drains.count(), drops.count()) == (2, 2), "work was done twice: {writes:#?}");
    if fate == Fate::Frozen {
        drop(replicas);
        thaw(&mut leader, &cluster).await?;
    }
    Ok(ending)
}

/// The old leader wakes to work that no other replica does, and must leave it undone.
async fn thaw(leader: &mut Replica, cluster: &Cluster) -> Result<()> {
    cluster.scale(4).await?;
    let (api_writes, before) = (leader.writes().len(), meta_writes(cluster));

    leader.process.signal(Signal::Cont)?;

    let (status, log) = (leader.wait_exit().await?, leader.process.log()?);
    ensure!(!status.success() && log.contains("lost the lease"), "it ended with {status}:\n{log}");
    let late = leader.writes().split_off(api_writes);
    ensure!(late.is_empty(), "once thawed, it wrote {late:#?}");
    ensure!(meta_writes(cluster) == before, "once thawed, it wrote to metad");
    Ok(())
}
