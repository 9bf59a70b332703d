//! Restarts and rebuilds, with clients at work.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nebula_crds::Component::{Metad, Storaged};
use nebula_local_cluster::wait_for;
use nebula_meta_client::proto::{GetFlagsRequest, PartitionRef, TransferLeaderRequest};
use nebula_scenarios::patience;
use serde_json::json;

use crate::rig::{Rig, manifest};

#[tokio::test]
async fn metad_and_storaged_roll_under_traffic() -> Result<()> {
    const FLAG: &str = "rocksdb_batch_size";
    let rig = Rig::start(manifest(3).three_metads()).await?;
    let mut data = rig.fill("people", 12).await?;
    let traffic = data.keys.start_traffic("traffic");

    let change = json!({ "config": { FLAG: "8192" } });
    rig.cluster.edit(json!({ "metad": change, "storaged": change })).await?;
    rig.cluster.wait_reason("Restarting", &["restarting storaged"]).await?;
    rig.settle_on(3, &data).await?;
    let report = traffic.stop().await;

    let (writes, reads) = (report.acknowledged.len(), report.good_reads);
    println!("{writes} writes, {reads} reads, {} errors", report.errors());
    let errors = (&report.failed_writes, &report.failed_reads, &report.lost);
    ensure!(reads > 0 && report.errors() == 0, "{errors:#?}");
    let meta = rig.meta_admin().await?;
    for (component, ordinal) in (0..3).flat_map(|ordinal| [(Metad, ordinal), (Storaged, ordinal)]) {
        let daemon = rig.http(component, ordinal);
        let flags = meta.get_flags(GetFlagsRequest { daemon, names: vec![FLAG.into()] }).await?;
        assert_eq!(flags.values[FLAG], "8192", "on {component} {ordinal}");
    }
    data.written.extend(report.acknowledged);
    data.ensure_intact().await
}

#[tokio::test]
async fn a_rebuilt_member_serves_every_key() -> Result<()> {
    let rig = Rig::start(manifest(3)).await?;
    let data = rig.fill("people", 6).await?;
    let claims = || async {
        let claims = rig.cluster.claims(Storaged).await?.remove(&1).unwrap_or_default();
        anyhow::Ok(claims.iter().filter_map(ResourceExt::uid).collect::<Vec<_>>())
    };
    let old = claims().await?;

    let request = json!({ "metadata": { "annotations": { "nebula-graph.io/rebuild": "true" } } });
    rig.cluster.patch::<Pod>("nebula-storaged-1", request).await?;
    wait_for("new claims", patience(), || async {
        let new = claims().await?;
        ensure!(new.len() == old.len() && new.iter().all(|uid| !old.contains(uid)));
        Ok(())
    })
    .await?;
    rig.cluster.wait_pods(3, 3).await?;
    rig.settle_on(3, &data).await?;

    // Only leaders answer reads, so its copies are shown only once it leads them all.
    rig.cluster.edit(json!({ "paused": true })).await?;
    rig.cluster.wait_reason("Paused", &[]).await?;
    let meta = rig.meta_admin().await?;
    let host = |ordinal| rig.host(ordinal);
    wait_for("the rebuilt member to lead every partition", patience(), || async {
        let mut transfers = Vec::new();
        for from in [0, 2].map(host) {
            let led: Vec<PartitionRef> = meta.get_led_partitions(from.clone()).await?.partitions;
            transfers.extend(led.into_iter().map(|partition| {
                let (partition, from, to) = (Some(partition), Some(from.clone()), Some(host(1)));
                meta.transfer_leader(TransferLeaderRequest { partition, from, to })
            }));
        }
        futures::future::join_all(transfers).await;
        let led = meta.get_led_partitions(host(1)).await?.partitions.len();
        ensure!(led == 6, "it leads {led}");
        Ok(())
    })
    .await?;
    data.ensure_intact().await
}
