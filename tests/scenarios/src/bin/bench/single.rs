//! One cluster.

use std::time::Instant;

use anyhow::{Result, ensure};
use nebula_crds::Component::Storaged;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, patience};
use nebula_stand_in::Model;

use crate::{
    figures::Figures,
    fleet::for_each_metad,
    latency,
    rig::{Rig, rest},
};

pub(crate) async fn run(rig: &Rig<'_>, figures: &mut Figures) -> Result<()> {
    let cluster = rig.one_cluster("single", 3).await?;
    cluster.add_space("people", 12, 3)?;
    rest().await;
    figures.add("1 cluster: resident memory (MiB)", rig.resident_mebibytes()?);
    latency::measure(rig, &[&cluster], "1 cluster", figures).await?;
    if rig.contender.is_ours {
        figures.add("1 cluster: silent metads to status (s)", silence_delay(rig, &cluster).await?);
        figures
            .add("1 cluster: OFFLINE in metad to status (s)", offline_delay(rig, &cluster).await?);
    }
    Ok(())
}

/// The worst case: every metad hangs just after a poll, and no pod shows it.
async fn silence_delay(rig: &Rig<'_>, cluster: &Cluster) -> Result<f64> {
    let polls = || async {
        let metrics = rig.metrics().await?;
        anyhow::Ok(metrics.lines().find(|line| line.contains("get_digests")).map(str::to_owned))
    };
    let before = polls().await?;
    wait_for("a poll", patience(), || async {
        ensure!(polls().await? != before);
        Ok(())
    })
    .await?;
    let began = Instant::now();
    for_each_metad(cluster, Model::freeze);
    cluster.wait_reason("MetaUnreachable", &[]).await?;
    let delay = began.elapsed().as_secs_f64();
    for_each_metad(cluster, Model::thaw);
    cluster.wait_ready().await?;
    Ok(delay)
}

async fn offline_delay(rig: &Rig<'_>, cluster: &Cluster) -> Result<f64> {
    let pod = cluster.pod_name(Storaged, 2);
    rig.stage.local.start_crash_loop(&cluster.namespace, &pod);
    rig.stage.local.kill_container(&cluster.namespace, &pod);
    wait_for("metad to call it OFFLINE", patience(), || async {
        ensure!(!cluster.model(|model| model.is_online(&cluster.host(2))));
        Ok(())
    })
    .await?;
    let began = Instant::now();
    wait_for("status to call it OFFLINE", patience(), || async {
        let hosts = cluster.status().await?.storaged.hosts;
        ensure!(hosts.iter().any(|host| host.name == pod && host.state == "OFFLINE"), "{hosts:?}");
        Ok(())
    })
    .await?;
    Ok(began.elapsed().as_secs_f64())
}
