//! The operator behind `nebula-operator meta-gateway`.

use std::{net::SocketAddr, process::Command};

use anyhow::{Context, Result, ensure};
use nebula_crds::Component::{self, Metad};
use nebula_local_cluster::Supervised;
use nebula_scenarios::{Manifest, Stage};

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
    let _gateway = Supervised::spawn(&mut command, stage.local.folder().join("gateway.log"))?;
    cluster.settle_on(3).await
}
