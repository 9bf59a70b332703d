//! From 6 hosts to 3, with 10 spaces whose jobs take two seconds each.

use std::{
    slice,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    ResourceExt,
    runtime::wait::{await_condition, conditions::is_deleted},
};
use nebula_crds::Component::Storaged;
use nebula_scenarios::Cluster;
use nebula_stand_in::{JobKind, JobStatus, Model};
use serde_json::json;

use crate::{
    figures::Figures,
    rig::{DEADLINE, Rig, rest},
};

const SPACES: usize = 10;
/// A space's moves run side by side, so the longest of them is the length of its job.
const LONGEST_MOVE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

pub(crate) async fn run(rig: &mut Rig<'_>, figures: &mut Figures) -> Result<()> {
    let cluster = six_hosts(rig, "scaled").await?;
    rest().await;

    let (leaving, mark, began) = (leaving_pods(&cluster).await?, rig.mark()?, Instant::now());
    cluster.scale(3).await?;
    wait_gone(&cluster, &leaving).await?;
    figures.add("Scale-in: until hosts and pods are gone (s)", began.elapsed().as_secs_f64());
    rig.wait_ready(slice::from_ref(&cluster)).await?;
    let cost = rig.cost_since(&mark)?;
    figures.add("Scale-in: until Ready (s)", cost.seconds);
    figures.add("Scale-in: API requests", cost.requests.len() as f64);
    figures.add("Scale-in: CPU (s)", cost.cpu_seconds);
    figures
        .add("Scale-in: mean length of a job (s)", cluster.model(|model| mean_job_seconds(model)));

    let by_hand = six_hosts(rig, "by-hand").await?;
    rig.stop_operator().await?;
    figures.add("Scale-in: the floor, with no operator (s)", floor(&by_hand).await?);
    Ok(())
}

async fn six_hosts(rig: &Rig<'_>, namespace: &str) -> Result<Cluster> {
    let cluster = rig.one_cluster(namespace, 6).await?;
    until(&cluster, |model| model.hosts().filter(|host| host.online).count() == 6).await?;
    cluster.model(|model| model.timing.move_duration = LONGEST_MOVE);
    for space in 0..SPACES {
        cluster.add_space(&format!("space{space}"), 12, 1)?;
    }
    Ok(cluster)
}

async fn leaving_pods(cluster: &Cluster) -> Result<Vec<Pod>> {
    Ok(cluster.pods(Storaged).await?.split_off(&3).into_values().collect())
}

/// Fails if data was lost on the way.
async fn wait_gone(cluster: &Cluster, pods: &[Pod]) -> Result<()> {
    until(cluster, |model| model.hosts().count() == 3).await?;
    for pod in pods {
        let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
        let gone = await_condition(cluster.api::<Pod>(), &name, is_deleted(&uid));
        tokio::time::timeout(DEADLINE, gone).await.context("a leaving pod stays")??;
    }
    cluster.model(|model| {
        let mut partitions = model.spaces().flat_map(|space| &space.partitions);
        ensure!(partitions.all(|it| model.live_copies(it) == 1), "a partition was lost");
        Ok(())
    })
}

/// All jobs at once, then the drop, then the StatefulSet, with no check and no pause.
async fn floor(cluster: &Cluster) -> Result<f64> {
    let (pods, hosts) = (leaving_pods(cluster).await?, [3, 4, 5].map(|n| cluster.host(n)));
    let leader = cluster.model(|model| model.meta_leader().cloned()).context("no meta leader")?;
    let began = Instant::now();
    cluster.model(|model| {
        for space in model.spaces().map(|space| space.id).collect::<Vec<_>>() {
            let named = hosts.iter().map(|host| host.job_para()).collect();
            model.add_job(&leader, space, JobKind::ZoneBalance, named)?;
        }
        anyhow::Ok(())
    })?;
    until(cluster, |model| model.jobs().all(|job| job.status == JobStatus::Finished)).await?;
    cluster.model(|model| model.drop_hosts(&leader, &hosts))?;
    let workload = format!("{}-storaged", cluster.name);
    cluster.patch::<StatefulSet>(&workload, json!({ "spec": { "replicas": 3 } })).await?;
    wait_gone(cluster, &pods).await?;
    Ok(began.elapsed().as_secs_f64())
}

/// Polls more often than `wait_for`, which would blur the figure.
async fn until(cluster: &Cluster, holds: impl Fn(&Model) -> bool) -> Result<()> {
    let poll = async {
        while !cluster.model(|model| holds(model)) {
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::time::timeout(DEADLINE, poll).await.context("metad never got there")
}

fn mean_job_seconds(model: &Model) -> f64 {
    let jobs = model.jobs().filter(|job| job.kind.moves_data() && !job.tasks.is_empty());
    let lengths: Vec<_> = jobs.filter_map(|job| job.stopped?.checked_sub(job.started?)).collect();
    lengths.iter().sum::<Duration>().as_secs_f64() / lengths.len() as f64
}
