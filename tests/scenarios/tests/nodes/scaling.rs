//! The main job: scaling storage out past the nodes' room, and then in below where it began.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use nebula_crds::Component::Storaged;
use nebula_local_cluster::{ZONE_LABEL, wait_for};
use nebula_scenarios::patience;
use serde_json::json;

use crate::{
    clients::{Clients, fill},
    site::{Site, manifest, node_of},
};

pub(crate) async fn past_the_room_and_back(site: &Site, zones: &[&str]) -> Result<()> {
    // With a context of the user's own, the daemon must still be able to write to a new volume.
    let non_root = json!({ "storaged": { "podSecurityContext": { "runAsNonRoot": true } } });
    let real = site.create(manifest(4).zones(zones).auto_balance().spec(non_root)).await?;
    let cluster = &real.cluster;
    let mut data = fill(&real, 3).await?;
    let copies = real.copies(&data, 4).await?;
    ensure!(copies[3] > 0, "the host that is to leave has no data: {copies:?}");
    let clients = Clients::start("scaling", &real, &data).await?;

    cluster.scale(8).await?;
    cluster.wait_reason("NoRoom", &["Insufficient cpu"]).await?;
    cluster.wait_pods(6, 8).await?;
    wait_for("six hosts to be ONLINE", patience(), || async {
        let hosts = real.graph.hosts().await?;
        ensure!(hosts.iter().filter(|host| host.online).count() == 6, "{hosts:?}");
        Ok(())
    })
    .await?;

    let pods = cluster.pods(Storaged).await?;
    let (ordinal, _) = pods.iter().find(|(_, pod)| node_of(pod).is_none()).context("none waits")?;
    let claims = cluster.claims(Storaged).await?.remove(ordinal).unwrap_or_default();
    let claim = claims.iter().map(ResourceExt::name_any).find(|name| name.contains("-data-"));
    let claim = claim.context("the Pending pod has no data claim")?;
    print!("{}", site.run(&format!("kubectl delete pvc -n {} {claim}", site.namespace)).await?);

    cluster.scale(3).await?;
    real.settle_on(3, &data).await?;
    if !zones.is_empty() {
        real.ensure_copies_lie_apart(&data).await?;
        let map = cluster.zone_map(Storaged).await?.context("no zone map")?;
        for (ordinal, pod) in cluster.pods(Storaged).await? {
            let (node, zone) = (node_of(&pod).context("no node")?, &map[&ordinal]);
            let in_zone = site.run(&format!("kubectl get nodes -l {ZONE_LABEL}={zone}")).await?;
            ensure!(in_zone.contains(node), "storaged {ordinal} of zone {zone} is on {node}");
        }
    }
    clients.finish(&mut data).await.map(drop)
}
