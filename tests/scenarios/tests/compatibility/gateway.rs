//! The operator behind `nebula-operator meta-gateway`.

use std::{net::SocketAddr, process::Command};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use nebula_crds::{
    Component::{self, Metad},
    NebulaCluster,
};
use nebula_local_cluster::{Signal, Supervised, wait_for};
use nebula_scenarios::{Cluster, Manifest, Stage, patience};
use serde_json::json;

#[tokio::test]
async fn a_scale_in_passes_through_the_gateway_on_a_socket() -> Result<()> {
    let mut stage = Stage::with_room(4).await?;
    let cluster = stage.ready(&Manifest::with_hosts(4)).await?;
    cluster.create_space("people", 12, 3).await?;

    // No other local cluster uses this loopback address.
    let address = SocketAddr::new(stage.local.api_address().ip(), 9550);
    stage.start_operator(&[&format!("--meta-gateway=default/nebula=http://{address}")])?;
    cluster.scale(3).await?;
    cluster.wait_reason("MetaUnreachable", &[]).await?;
    ensure!(cluster.copies_on(3) == 9, "data moved while there was no gateway");

    let mut command = Command::new(&stage.program);
    command.args(["meta-gateway", &format!("--listen={address}")]);
    for component in Component::ALL {
        for (ordinal, pod) in cluster.pods(component).await? {
            let ip = pod.status.and_then(|status| status.pod_ip).context("no address")?;
            let pod = cluster.pod_name(component, ordinal);
            let host = format!("{pod}.nebula-{component}-headless.default.svc.cluster.local");
            command.arg(match component {
                Metad => format!("--meta-addrs={host}:9559={ip}"),
                _ => format!("--resolve={host}={ip}"),
            });
        }
    }
    let mut gateway = Supervised::spawn(&mut command, stage.local.folder().join("gateway.log"))?;
    cluster.settle_on(3).await?;

    // A frozen gateway holds a read for half a minute, as a very large catalogue might.
    gateway.signal(Signal::Stop)?;
    edits_do_not_wait_for_the_catalogue(&cluster).await?;
    gateway.signal(Signal::Cont)?;
    cluster.wait_ready().await.map(drop)
}

/// The first edit starts a read of the catalogue, and the second comes during that read.
async fn edits_do_not_wait_for_the_catalogue(cluster: &Cluster) -> Result<()> {
    let generation = cluster.status().await?.observed_generation;
    for value in ["first", "second"] {
        let service = json!({ "annotations": { "edit": value } });
        cluster.edit(json!({ "graphd": { "service": service } })).await?;
        wait_for("the edit on the Service", patience(), || async {
            let service = cluster.api::<Service>().get("nebula-graphd-svc").await?;
            ensure!(service.annotations().get("edit").is_some_and(|it| it == value));
            Ok(())
        })
        .await?;
    }
    let status = cluster.api::<NebulaCluster>().get(&cluster.name).await?.status;
    ensure!(status.map(|it| it.observed_generation) == Some(generation), "a read ended meanwhile");
    Ok(())
}
