//! Specs that would split or orphan a cluster: refused by the CRD, and again by the operator.

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::StatefulSet;
use nebula_crds::Component;
use nebula_local_cluster::LocalCluster;
use nebula_scenarios::{Cluster, Manifest, Stage};
use serde_json::{Value, json};

use crate::{
    setup::{claim, small},
    user::{User, ensure_refused},
};

/// What the API server says of a fault, and the reason and words of the operator.
struct Refusal {
    at_apply: &'static str,
    reason: &'static str,
    in_status: &'static str,
}

fn invalid(at_apply: &'static str, in_status: &'static str) -> Refusal {
    Refusal { at_apply, reason: "InvalidSpec", in_status }
}

fn immutable(at_apply: &'static str, in_status: &'static str) -> Refusal {
    Refusal { at_apply, reason: "ImmutableSetting", in_status }
}

fn bad_new_clusters() -> [(Manifest, Refusal); 4] {
    let name = || invalid("used in Service names", "metadata.name");
    let even = small("even", 1).spec(json!({ "metad": { "replicas": 2 } }));
    [
        (even, invalid("must be odd", "spec.metad.replicas")),
        (small(&"n".repeat(44), 1), name()),
        (small("1st", 1), name()),
        (small("a.b", 1), name()),
    ]
}

fn running() -> Manifest {
    small("nebula", 1).three_metads()
}

fn bad_edits() -> [(Manifest, Refusal); 10] {
    let volumes = json!([claim("10Gi", None), claim("10Gi", None)]);
    let port = json!({ "config": { "port": "9000" } });
    let too_many = |field| invalid("less than or equal to 1000", field);
    [
        (json!({ "metad": { "replicas": 4 } }), invalid("must be odd", "spec.metad.replicas")),
        (
            json!({ "metad": { "dataVolumeClaim": null } }),
            immutable("cannot be added or removed", "metad data volumes"),
        ),
        (
            json!({ "storaged": { "dataVolumeClaims": volumes } }),
            immutable("number of dataVolumeClaims", "storaged data volumes"),
        ),
        (
            json!({ "storaged": { "dataVolumeClaims": null } }),
            immutable("number of dataVolumeClaims", "storaged data volumes"),
        ),
        (json!({ "metad": port }), immutable("config.port", "spec.metad.config.port")),
        (json!({ "storaged": port }), immutable("config.port", "spec.storaged.config.port")),
        (json!({ "storaged": { "replicas": 1001 } }), too_many("spec.storaged.replicas")),
        (json!({ "graphd": { "replicas": 1001 } }), too_many("spec.graphd.replicas")),
        (
            json!({ "graphd": { "service": { "type": "Loadbalancer" } } }),
            invalid("LoadBalancer", "spec.graphd.service.type"),
        ),
        (json!({ "imagePullPolicy": "always" }), invalid("IfNotPresent", "spec.imagePullPolicy")),
    ]
    .map(|(edit, refusal)| (running().spec(edit), refusal))
}

/// Needs no operator, so it shares the stage of the admission policies.
pub(crate) async fn the_crd_refuses_at_apply(stage: &Stage) -> Result<()> {
    let running = || running().spec(json!({ "paused": true }));
    stage.create(&running()).await?;
    for (manifest, refusal) in bad_new_clusters().into_iter().chain(bad_edits()) {
        ensure_refused(stage.apply(&manifest.0).await, &[refusal.at_apply])?;
    }
    // Just inside the rules.
    let same_port = json!({ "storaged": { "config": { "port": 9779 } } });
    stage.create(&running().spec(same_port)).await?;
    stage.create(&small(&"n".repeat(43), 1000).spec(json!({ "paused": true }))).await?;
    Ok(())
}

#[tokio::test]
async fn the_operator_refuses_what_gets_past_the_crd() -> Result<()> {
    let mut crd = nebula_crds::definition();
    strip_rules(&mut crd);
    let mut stage =
        Stage::on(LocalCluster::start_with_crds(&[serde_json::from_value(crd)?]).await?).await?;
    stage.add_room(3).await?;
    stage.start_operator(&[])?;

    for (manifest, refusal) in bad_new_clusters() {
        let cluster = stage.create(&manifest).await?;
        cluster.wait_reason(refusal.reason, &[refusal.in_status]).await?;
        ensure!(generations(&cluster).await?.is_empty(), "{} got a StatefulSet", cluster.name);
    }

    let cluster = stage.ready(&running()).await?;
    let (pods, before) = (cluster.pod_uids().await?, generations(&cluster).await?);
    for (manifest, refusal) in bad_edits() {
        stage.create(&manifest).await?;
        cluster.wait_reason(refusal.reason, &[refusal.in_status]).await?;
        ensure!(cluster.status().await?.is("Degraded"));
    }
    stage.ready(&running()).await?;

    stage.start_operator(&["--kube-domain=other.example"])?;
    cluster.wait_reason("ImmutableSetting", &["cluster domain", "`other.example`"]).await?;
    cluster.let_operator_look().await?;
    stage.start_operator(&[])?;
    cluster.settle_on(1).await?;

    ensure!(generations(&cluster).await? == before, "a StatefulSet was written");
    cluster.ensure_replaced(&pods, &[]).await
}

async fn generations(cluster: &Cluster) -> Result<Vec<i64>> {
    let mut generations = Vec::new();
    for component in Component::ALL {
        let workloads = cluster.list::<StatefulSet>(component).await?;
        generations.extend(workloads.iter().filter_map(|live| live.metadata.generation));
    }
    Ok(generations)
}

fn strip_rules(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|key, _| {
                !["x-kubernetes-validations", "maximum", "enum"].contains(&key.as_str())
            });
            fields.values_mut().for_each(strip_rules);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_rules),
        _ => {}
    }
}
