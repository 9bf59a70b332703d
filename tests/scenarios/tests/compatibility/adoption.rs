//! Taking clusters over, whether the official operator made them or an imitation of it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod, Service},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use nebula_crds::{
    Component::{self, Graphd, Storaged},
    NebulaCluster,
};
use nebula_local_cluster::wait_for;
use nebula_operator::names::annotation;
use nebula_scenarios::{Cluster, Manifest, Stage, ZONES, is_up, patience};
use serde_json::json;

use crate::{
    predecessor::{Predecessor, fill, register, zone_of},
    shape::ensure_shape,
};

/// UIDs by name.
pub(crate) type Uids = BTreeMap<String, Option<String>>;

pub(crate) async fn pod_uids(cluster: &Cluster) -> Result<Uids> {
    let mut uids = Uids::new();
    for component in Component::ALL {
        uids.extend(cluster.list::<Pod>(component).await?.iter().map(|p| (p.name_any(), p.uid())));
    }
    Ok(uids)
}

pub(crate) async fn claim_uids(cluster: &Cluster) -> Result<Uids> {
    let mut uids = Uids::new();
    for component in Component::ALL {
        let claims = cluster.list::<PersistentVolumeClaim>(component).await?;
        let kept = claims.iter().filter(|claim| claim.metadata.deletion_timestamp.is_none());
        uids.extend(kept.map(|claim| (claim.name_any(), claim.uid())));
    }
    Ok(uids)
}

/// The pods of `before` that are gone or were made again.
pub(crate) async fn replaced(cluster: &Cluster, before: &Uids) -> Result<Vec<String>> {
    let now = pod_uids(cluster).await?;
    let changed = before.iter().filter(|(name, uid)| now.get(*name) != Some(uid));
    Ok(changed.map(|(name, _)| name.clone()).collect())
}

pub(crate) async fn ensure_replaced(cluster: &Cluster, before: &Uids, pods: &[&str]) -> Result<()> {
    let replaced = replaced(cluster, before).await?;
    ensure!(replaced == pods, "{replaced:?} were replaced, not {pods:?}");
    Ok(())
}

/// Deletes a pod and waits for its successor.
pub(crate) async fn delete_pod(cluster: &Cluster, name: &str) -> Result<()> {
    let pods = cluster.api::<Pod>();
    let old = pods.get(name).await?.uid();
    pods.delete(name, &Default::default()).await?;
    wait_for(&format!("{name} to come back"), patience(), || async {
        let pod = pods.get(name).await?;
        ensure!(pod.uid() != old && is_up(&pod), "{:?}", pod.status);
        Ok(())
    })
    .await
}

/// Fails if a stop after the first `earlier` took a majority or hit a partition's leader.
pub(crate) fn ensure_safe_stops(cluster: &Cluster, earlier: usize) -> Result<()> {
    cluster.model(|model| {
        let stops = &model.stops()[earlier..];
        ensure!(!stops.is_empty(), "nothing was stopped");
        let harmful = stops.iter().find(|stop| stop.broke_majority() || stop.led_partitions > 0);
        ensure!(harmful.is_none(), "{harmful:?}");
        Ok(())
    })
}

/// It takes none of the nodes' room.
pub(crate) fn weightless(name: &str) -> Manifest {
    Manifest::with_hosts(3).named(name).spec(json!({ "storaged": { "resources": null } }))
}

pub(crate) async fn consent(cluster: &Cluster) -> Result<()> {
    let patch = json!({ "metadata": { "annotations": { annotation::ADOPT: "true" } } });
    cluster.patch::<NebulaCluster>(&cluster.name, patch).await?;
    wait_adopted(cluster).await
}

/// An annotation starts no new generation, so `Ready` alone may be from before it.
async fn wait_adopted(cluster: &Cluster) -> Result<()> {
    wait_for("our templates", patience(), || async {
        for component in Component::ALL {
            let ours = json!({ "spec": {
                "updateStrategy": { "type": "OnDelete" },
                "template": { "metadata": { "annotations": { annotation::OFFICIAL_CONFIG_HASH: null } } },
            }});
            ensure_shape::<StatefulSet>(cluster, &format!("{}-{component}", cluster.name), ours)
                .await?;
        }
        let findings = cluster.status().await?.findings;
        ensure!(findings.iter().all(|finding| finding.reason != "NotAdopted"), "{findings:?}");
        Ok(())
    })
    .await?;
    cluster.wait_ready().await.map(drop)
}

/// Starts our operator without consent. Each cluster's status must have the given words.
async fn only_observe(stage: &mut Stage, clusters: [(&Cluster, &[&str]); 2]) -> Result<()> {
    let meta_writes = || clusters.map(|(cluster, _)| cluster.meta_writes());
    let before = meta_writes();
    stage.start_operator(&[])?;
    for (cluster, words) in clusters {
        cluster.wait_reason("NotAdopted", words).await?;
    }
    stage.wait_passes(4).await?;

    let mut writes = stage.operator_requests()?;
    writes.retain(|write| {
        let is_status = write.resource == "nebulaclusters" && write.subresource == "status";
        write.is_write() && !is_status && write.resource != "events"
    });
    ensure!(writes.is_empty(), "before adoption the operator wrote {writes:?}");
    ensure!(meta_writes() == before, "before adoption the operator wrote to metad");
    Ok(())
}

pub(crate) async fn of_settled_clusters(
    stage: &mut Stage,
    mut old: impl Predecessor,
) -> Result<()> {
    stage.add_room(3).await?;
    let plain = weightless("plain").three_metads().spec(json!({
        "graphd": { "service": { "type": "NodePort", "externalTrafficPolicy": "Local" } },
        "storaged": {
            "labels": { "team": "graph" },
            "env": [{ "name": "TZ", "value": "UTC" }],
            "resources": { "requests": { "memory": "0.125Gi" } },
            "config": { "num_io_threads": "4" },
        },
    }));
    let zoned =
        weightless("zoned").zones(&ZONES).spec(json!({ "schedulerName": "nebula-scheduler" }));
    let (plain, zoned) = (old.create(stage, plain).await?, old.create(stage, zoned).await?);
    tokio::try_join!(fill(&plain, 6), fill(&zoned, 6))?;
    old.leave(stage).await?;

    let oddities = json!({ "spec": { "failoverPeriod": "0s", "reference": { "name": "" } } });
    ensure_shape::<NebulaCluster>(&plain, "plain", oddities).await?;
    let claims = (claim_uids(&plain).await?, claim_uids(&zoned).await?);
    for claim in claims.0.keys() {
        let mark = json!({ "nebula-graph.io/pvc-defer-deleting": "2024-01-01T00:00:00Z" });
        let patch = json!({ "metadata": { "annotations": mark } });
        plain.patch::<PersistentVolumeClaim>(claim, patch).await?;
    }
    let pods = (pod_uids(&plain).await?, pod_uids(&zoned).await?);
    let service = plain.api::<Service>().get("plain-graphd-svc").await?;

    let promise: &[&str] = &["nebula-graph.io/adopt=true", "with no restart"];
    only_observe(stage, [(&plain, promise), (&zoned, promise)]).await?;
    tokio::try_join!(consent(&plain), consent(&zoned))?;
    ensure_replaced(&plain, &pods.0, &[]).await?;
    ensure_replaced(&zoned, &pods.1, &[]).await?;

    let on_plain = async {
        routing_changes_only_when_edited(&plain, service).await?;
        a_label_in_the_selector_outlives_the_spec(&plain, &pods.0).await?;
        the_first_change_rolls_onto_our_template(&plain).await
    };
    tokio::try_join!(on_plain, pods_return_to_their_zones(&zoned, &pods.1))?;
    ensure!((claim_uids(&plain).await?, claim_uids(&zoned).await?) == claims, "a claim changed");
    Ok(())
}

async fn routing_changes_only_when_edited(cluster: &Cluster, before: Service) -> Result<()> {
    let mut live = before.spec.context("no spec")?;
    // The same ports of the pods, which we address by name.
    for port in live.ports.iter_mut().flatten() {
        port.target_port = port.name.clone().map(IntOrString::String);
    }
    let edit = |service| async move {
        cluster.edit(json!({ "graphd": { "service": service } })).await?;
        cluster.wait_ready().await
    };
    let ensure_policy = |policy| {
        let kept = json!({
            "metadata": { "annotations": { "owner": "graph" } },
            "spec": { "externalTrafficPolicy": policy, "clusterIP": live.cluster_ip, "ports": live.ports },
        });
        ensure_shape::<Service>(cluster, "plain-graphd-svc", kept)
    };
    edit(json!({ "annotations": { "owner": "graph" } })).await?;
    ensure_policy("Cluster").await?;
    edit(json!({ "externalTrafficPolicy": "Cluster" })).await?;
    edit(json!({ "externalTrafficPolicy": "Local" })).await?;
    ensure_policy("Local").await
}

async fn a_label_in_the_selector_outlives_the_spec(cluster: &Cluster, pods: &Uids) -> Result<()> {
    cluster.edit(json!({ "storaged": { "labels": { "team": null, "tier": "hot" } } })).await?;
    cluster.wait_ready().await?;
    delete_pod(cluster, "plain-storaged-1").await?;
    cluster.settle_on(3).await?;

    ensure_replaced(cluster, pods, &["plain-storaged-1"]).await?;
    for pod in ["plain-storaged-0", "plain-storaged-1"] {
        let labels = json!({ "metadata": { "labels": { "team": "graph", "tier": "hot" } } });
        ensure_shape::<Pod>(cluster, pod, labels).await?;
    }
    Ok(())
}

async fn the_first_change_rolls_onto_our_template(cluster: &Cluster) -> Result<()> {
    let (catalogue, stops) = cluster.model(|model| (model.cluster_id(), model.stops().len()));
    let upgrade = json!({ "version": "v3.8.1" });
    cluster.edit(json!({ "metad": upgrade, "storaged": upgrade, "graphd": upgrade })).await?;
    cluster.settle_on(3).await?;

    for component in Component::ALL {
        for pod in cluster.list::<Pod>(component).await? {
            let image = format!("vesoft/nebula-{component}:v3.8.1");
            // Root owns the files, so the daemon keeps its image's user.
            let unset = json!({ "runAsUser": null });
            let ours = json!({
                "metadata": { "annotations": { annotation::OFFICIAL_CONFIG_HASH: null } },
                "spec": { "containers": [{ "image": image, "securityContext": unset }], "securityContext": unset },
            });
            ensure_shape::<Pod>(cluster, &pod.name_any(), ours).await?;
        }
    }
    let kept = cluster.model(|model| (model.cluster_id(), model.spaces().count()));
    ensure!(kept == (catalogue, 1), "metad lost its catalogue");
    ensure_safe_stops(cluster, stops)
}

async fn pods_return_to_their_zones(cluster: &Cluster, pods: &Uids) -> Result<()> {
    let deleted = ["zoned-graphd-0", "zoned-metad-0", "zoned-storaged-0"];
    for pod in deleted {
        delete_pod(cluster, pod).await?;
        let placed = json!({ "spec": { "schedulerName": "default-scheduler" } });
        ensure_shape::<Pod>(cluster, pod, placed).await?;
    }
    cluster.settle_on(3).await?;

    let home = json!({ "spec": { "nodeName": format!("node-{}", zone_of(0)) } });
    ensure_shape::<Pod>(cluster, "zoned-storaged-0", home).await?;
    ensure_replaced(cluster, pods, &deleted).await
}

pub(crate) async fn of_busy_clusters(stage: &mut Stage, mut old: impl Predecessor) -> Result<()> {
    stage.add_room(4).await?;
    let scaling = old.create(stage, Manifest::with_hosts(4).named("scaling")).await?;
    let rolling = old.create(stage, weightless("rolling")).await?;
    tokio::try_join!(fill(&scaling, 12), fill(&rolling, 3))?;

    old.scale_out(&scaling, 6).await?;
    scaling.wait_pods(4, 6).await?;
    let change = json!({
        "config": { "num_worker_threads": "7" },
        "env": [{ "name": "TZ", "value": "UTC" }],
    });
    old.begin_roll(stage, &rolling, json!({ "storaged": change, "graphd": change })).await?;
    old.leave(stage).await?;
    wait_for("the roll to rest after one pod", patience(), || async {
        let rested =
            json!({ "status": { "updatedReplicas": 1, "currentReplicas": 2, "readyReplicas": 3 } });
        ensure_shape::<StatefulSet>(&rolling, "rolling-storaged", rested).await
    })
    .await?;
    // An earlier overshoot left a host that has no pod.
    register(&scaling, 6, None).await?;
    scaling.scale(3).await?;
    let pods = (pod_uids(&scaling).await?, pod_uids(&rolling).await?);
    let (claims, stops) = (claim_uids(&rolling).await?, rolling.model(|model| model.stops().len()));

    let leftovers = "scaling-storaged-[3-6]";
    let to_scale = ["scale storaged from 6 to 3", leftovers];
    let to_roll = ["update of 2 storaged pods", "update of 1 graphd pod"];
    only_observe(stage, [(&scaling, &to_scale), (&rolling, &to_roll)]).await?;
    stage.start_operator(&["--adopt-all"])?;
    tokio::try_join!(wait_adopted(&scaling), wait_adopted(&rolling))?;

    scaling.settle_on(3).await?;
    let left = ["scaling-storaged-3", "scaling-storaged-4", "scaling-storaged-5"];
    ensure_replaced(&scaling, &pods.0, &left).await?;

    rolling.settle_on(3).await?;
    let unreached = ["rolling-graphd-0", "rolling-storaged-0", "rolling-storaged-1"];
    ensure_replaced(&rolling, &pods.1, &unreached).await?;
    let requests = stage.operator_requests()?.into_iter();
    let evictions = requests.filter(|request| request.subresource == "eviction");
    let evicted: BTreeSet<_> = evictions.map(|request| request.name).collect();
    ensure!(evicted.iter().eq(unreached), "the operator's own roll restarted {evicted:?}");
    ensure_safe_stops(&rolling, stops)?;
    ensure!(claim_uids(&rolling).await? == claims, "a claim changed");
    for component in [Storaged, Graphd] {
        let changed = json!({ "spec": { "containers": [{ "env": change["env"] }] } });
        ensure_shape::<Pod>(&rolling, &rolling.pod_name(component, 0), changed).await?;
    }
    Ok(())
}
