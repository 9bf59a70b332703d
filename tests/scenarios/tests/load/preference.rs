//! Load is only a preference: what comes before it, and what it leaves alone.

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::StatefulSet;
use nebula_crds::Component::{Graphd, Metad, Storaged};
use nebula_local_cluster::ZONAL_STORAGE_CLASS;
use nebula_scenarios::{Cluster, ZONES};
use serde_json::json;

use crate::site::{Site, event_of, in_pool, nodes_of, preferred_terms, replace};

#[tokio::test]
async fn other_rules_come_first_and_no_pod_is_moved() -> Result<()> {
    let zoned =
        [("a1", 5, 5), ("a2", 60, 5), ("b1", 70, 5), ("b2", 5, 5), ("c1", 95, 5), ("c2", 60, 5)];
    let site = Site::start(&[
        ("zoned", &zoned),
        ("zonal", &[("a1", 90, 5), ("a2", 50, 5), ("b1", 5, 5)]),
        ("apart", &[("a1", 5, 5), ("a2", 90, 5), ("a3", 95, 5)]),
        ("liked", &[("a1", 5, 5), ("b1", 90, 5), ("b2", 60, 5)]),
        ("switch", &[("a1", 90, 5), ("a2", 5, 5)]),
    ])
    .await?;
    let (settled, ..) = tokio::try_join!(
        zones_come_first(&site),
        a_volume_that_can_move_limits_the_choice(&site),
        replicas_stay_apart(&site),
        the_users_affinity_comes_first(&site),
        the_switch_restarts_nothing(&site),
    )?;

    site.stage.wait_passes(5).await?;
    let before = site.stage.operator_requests()?.len();
    site.stage.wait_passes(10).await?;
    let mut requests = site.stage.operator_requests()?.split_off(before);
    requests.retain(|it| it.resource == "nodes" || it.name.starts_with(&settled.name));
    ensure!(requests.iter().all(|it| it.verb == "watch"), "{requests:?}");
    Ok(())
}

async fn zones_come_first(site: &Site) -> Result<Cluster> {
    let cluster = site.stage.ready(&in_pool("zoned", "zoned", 3, true).zones(&ZONES)).await?;
    let nodes = nodes_of(&cluster, Storaged, 3).await?;
    ensure!(nodes == ["a1", "b2", "c2"], "{nodes:?}");
    let why = event_of(&cluster, &cluster.pods(Storaged).await?[&2], "NodesPreferred").await?;
    let expected = "preferred zoned-c2 (CPU 60%, memory 5%); the pod's affinity and spread leave 2 \
                    nodes, of which the busiest is at 95%";
    ensure!(why == expected, "{why}");
    Ok(cluster)
}

async fn a_volume_that_can_move_limits_the_choice(site: &Site) -> Result<()> {
    let size = json!({ "requests": { "storage": "1Gi" } });
    let claim = json!({ "storageClassName": ZONAL_STORAGE_CLASS, "resources": size });
    let volumes = json!({ "storaged": { "dataVolumeClaims": [claim], "logVolumeClaim": null } });
    let (local, elsewhere) = (&site.stage.local, ["zonal-a2", "zonal-b1"]);
    for node in elsewhere {
        local.cordon(node).await?;
    }
    let cluster = site.stage.ready(&in_pool("zonal", "zonal", 1, true).spec(volumes)).await?;
    for node in elsewhere {
        local.uncordon(node).await?;
    }
    let pod = replace(&cluster, Storaged).await?;
    ensure!(event_of(&cluster, &pod, "NodesPreferred").await?.starts_with("preferred zonal-a2"));
    ensure!(nodes_of(&cluster, Storaged, 1).await? == ["a2"]);
    Ok(())
}

async fn replicas_stay_apart(site: &Site) -> Result<()> {
    let cluster = site.stage.create(&in_pool("apart", "apart", 3, true).three_metads()).await?;
    for component in [Metad, Storaged] {
        let mut nodes = nodes_of(&cluster, component, 3).await?;
        nodes.sort();
        ensure!(nodes == ["a1", "a2", "a3"], "{component}: {nodes:?}");
        event_of(&cluster, &cluster.pods(component).await?[&0], "NodesPreferred").await?;
    }
    Ok(())
}

async fn the_users_affinity_comes_first(site: &Site) -> Result<()> {
    let in_b = json!({ "key": "topology.kubernetes.io/zone", "operator": "In", "values": ["b"] });
    let own = json!({ "weight": 1, "preference": { "matchExpressions": [in_b] } });
    let affinity =
        json!({ "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [own] } });
    let manifest =
        in_pool("liked", "liked", 1, true).spec(json!({ "storaged": { "affinity": affinity } }));
    let cluster = site.stage.create(&manifest).await?;
    ensure!(nodes_of(&cluster, Storaged, 1).await? == ["b2"]);
    ensure!(preferred_terms(&cluster.pods(Storaged).await?[&0])[0] == own);
    Ok(())
}

async fn the_switch_restarts_nothing(site: &Site) -> Result<()> {
    site.stage.local.cordon("switch-a2").await?;
    let cluster = site.stage.ready(&in_pool("switch", "switch", 1, false)).await?;
    site.stage.local.uncordon("switch-a2").await?;
    let switch = async |enabled: bool| {
        let before = cluster.processes().await?;
        cluster
            .edit(json!({ "paused": null, "loadAwarePlacement": { "enabled": enabled } }))
            .await?;
        cluster.wait_ready().await?;
        let set = json!(cluster.api::<StatefulSet>().get("switch-storaged").await?);
        ensure!(set["spec"]["template"]["spec"]["schedulingGates"].is_array() == enabled);
        ensure!(cluster.processes().await? == before, "a pod was restarted");
        Ok(())
    };
    switch(true).await?;

    let tied = replace(&cluster, Storaged).await?;
    ensure!(preferred_terms(&tied).is_null(), "a pod on a local volume got a preference");
    ensure!(preferred_terms(&replace(&cluster, Graphd).await?).is_array());
    ensure!(nodes_of(&cluster, Graphd, 1).await? == ["a2"]);

    // The pause keeps the gate in the template, although the switch is off.
    cluster.edit(json!({ "paused": true, "loadAwarePlacement": null })).await?;
    cluster.wait_reason("Paused", &[]).await?;
    ensure!(preferred_terms(&replace(&cluster, Graphd).await?).is_null());
    cluster.wait_all_up().await?;
    switch(false).await
}
