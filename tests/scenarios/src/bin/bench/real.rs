//! The jobs that users wait for, on real daemons that hold 1 GiB and have clients at work.

use std::{
    slice,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use nebula_crds::Component::{Metad, Storaged};
use nebula_local_cluster::{Keys, wait_for};
use nebula_meta_client::{
    Host,
    proto::{DigestsRequest, Empty, PartitionRef, ReplicaStatesRequest},
};
use nebula_scenarios::{Cluster, Manifest, RealCluster, is_up, patience};
use serde_json::json;

use crate::{
    figures::Figures,
    rig::{Rig, rest},
};

const BYTES: usize = 1 << 30;
const PARTITIONS: i32 = 12;
const KEYS_IN_A_REQUEST: usize = 256;
/// An operator that has not finished by then is taken to be unable to.
const LONGEST_JOB: Duration = Duration::from_mins(10);

pub(crate) async fn run(rig: &mut Rig<'_>, figures: &mut Figures) -> Result<()> {
    let manifest = Manifest::for_real_daemons(4).three_metads();
    // Few threads, as in the tests, but the timers that users get.
    let config = json!({
        "heartbeat_interval_secs": null,
        "raft_heartbeat_interval_secs": null,
        "expired_time_factor": null,
    });
    let manifest = manifest.spec(json!({
        "metad": { "config": config },
        "graphd": { "config": config },
        "storaged": { "config": config, "resources": null },
    }));
    let cluster = rig.create(&[manifest]).await?.pop().context("no cluster")?;
    let graph = rig.stage.local.graph_client(&cluster.namespace, &cluster.name);
    let real = RealCluster::watch(cluster, graph);
    let create = || real.graph.create_space("rows", PARTITIONS, 3);
    let keys = real.graph.keys(wait_for("a space", patience(), create).await?).await?;

    let mut written: Vec<_> =
        (0..BYTES / Keys::LARGE_BYTES).map(|n| format!("{}-{n}", Keys::LARGE)).collect();
    for batch in written.chunks(KEYS_IN_A_REQUEST) {
        wait_for("a write", patience(), || keys.write(batch)).await?;
    }
    rest().await;

    let cluster = &real.cluster;
    let scale_in = async {
        cluster.scale(3).await?;
        wait_for_storaged(rig, cluster, 3, |_| true).await
    };
    written.extend(under_traffic("scale-in", &keys, scale_in, figures).await?);
    let old = cluster.uids(Storaged).await?;
    let roll = async {
        cluster.edit(json!({ "storaged": { "config": { "rocksdb_batch_size": "8192" } } })).await?;
        let is_new = |uid: String| old.values().all(|old| *old != uid);
        wait_for_storaged(rig, cluster, 3, is_new).await
    };
    written.extend(under_traffic("rolling update", &keys, roll, figures).await?);

    let keys = &keys;
    let read = |batch| wait_for("a read", patience(), move || keys.missing(batch));
    let missing = stream::iter(written.chunks(KEYS_IN_A_REQUEST)).then(read);
    let missing: Vec<String> = missing.try_concat().await?;
    figures.add("1 GiB: acknowledged keys that are lost", missing.len() as f64);

    if rig.contender.is_ours {
        rig.stop_operator().await?;
        polling_cost(&real, figures).await?;
    }
    Ok(())
}

/// Times `job`, and returns the keys that the clients wrote meanwhile.
async fn under_traffic(
    name: &str,
    keys: &Keys,
    job: impl Future<Output = Result<()>>,
    figures: &mut Figures,
) -> Result<Vec<String>> {
    let (traffic, began) = (keys.start_traffic(name), Instant::now());
    let seconds = match tokio::time::timeout(LONGEST_JOB, job).await {
        Ok(outcome) => outcome.map(|()| began.elapsed().as_secs_f64())?,
        Err(_) => f64::INFINITY,
    };
    let report = traffic.stop().await;
    for (at, cause) in report.failed_writes.iter().chain(&report.failed_reads) {
        eprintln!("a request failed after {:.1?}: {cause}", at.duration_since(began));
    }
    let requests = report.acknowledged.len() + report.good_reads + report.errors();
    figures.add(format!("1 GiB, {name}: until Ready (s)"), seconds);
    figures.add(format!("1 GiB, {name}: clients' requests"), requests as f64);
    figures.add(format!("1 GiB, {name}: those that failed"), report.errors() as f64);
    Ok(report.acknowledged)
}

/// Waits until just `count` storaged exist, all up and with a UID that `accepts`, and then for Ready.
async fn wait_for_storaged(
    rig: &Rig<'_>,
    cluster: &Cluster,
    count: usize,
    accepts: impl Fn(String) -> bool,
) -> Result<()> {
    wait_for("the storaged", LONGEST_JOB * 2, || async {
        let pods = cluster.pods(Storaged).await?;
        let are_done = pods.values().all(|pod| is_up(pod) && pod.uid().is_some_and(&accepts));
        ensure!(pods.len() == count && are_done);
        Ok(())
    })
    .await?;
    rig.wait_ready(slice::from_ref(cluster)).await
}

/// What the operator's two ways of reading add to metad's raft log, with four spaces. The daemons'
/// heartbeats add entries too, which the many repeats outweigh.
async fn polling_cost(real: &RealCluster, figures: &mut Figures) -> Result<()> {
    const REPEATS: u32 = 500;
    for space in 1..4 {
        real.graph.create_space(&format!("empty{space}"), 1, 1).await?;
    }
    let meta = real.meta_admin().await?;
    let topology = meta.get_topology(Empty {}).await?;
    let spaces: Vec<_> = topology.spaces.iter().map(|space| space.id).collect();
    let committed = || async {
        let host = Some(Host::new(real.cluster.dns_name(Metad, 0), 9559));
        let request = ReplicaStatesRequest { host, partitions: vec![PartitionRef::default()] };
        let state = meta.get_replica_states(request).await?.states.pop();
        anyhow::Ok(state.context("metad gives no raft state")?.committed as f64)
    };
    for (name, is_whole) in [("A settled poll", false), ("A read of the catalogue", true)] {
        let (before, began) = (committed().await?, Instant::now());
        for _ in 0..REPEATS {
            match is_whole {
                true => drop(meta.get_topology(Empty {}).await?),
                false => drop(meta.get_digests(DigestsRequest { spaces: spaces.clone() }).await?),
            }
        }
        let (each, entries) = (began.elapsed() / REPEATS, committed().await? - before);
        figures.add(format!("{name}, 4 spaces: time (ms)"), each.as_secs_f64() * 1000.0);
        figures.add(format!("{name}, 4 spaces: raft entries"), entries / f64::from(REPEATS));
    }
    Ok(())
}
