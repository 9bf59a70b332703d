//! Which operator acts on a NebulaAutoscaler, and when none does.

use anyhow::{Result, ensure};
use kube::{api::DynamicObject, core::ApiResource};
use nebula_crds::{NebulaAutoscaler, NebulaCluster};
use nebula_local_cluster::{NodeSpec, Supervised, wait_for};
use nebula_operator::autoscaler::Target;
use nebula_scenarios::{Stage, patience};
use serde_json::json;

use crate::autoscaler::{Autoscaler, with_requests};

async fn wait_log(operator: &Supervised, words: &str) -> Result<()> {
    wait_for(words, patience(), || async {
        ensure!(operator.log()?.contains(words));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_shard_of_the_cluster_acts_once_the_crd_is_installed() -> Result<()> {
    let stage = Stage::without_operator().await?;
    stage.local.add_node(NodeSpec::new("node")).await?;
    let shard = |team: &str| {
        let lease = format!("--leader-elect-resource-name={team}");
        let selector = format!("--nebula-object-selector=team={team}");
        stage.spawn_operator(&stage.kubeconfig, &[&lease, &selector])
    };
    let red = shard("red")?;
    wait_log(&red, "autoscalers are off: our CRD of NebulaAutoscaler is not installed").await?;
    stage.apply(&nebula_crds::autoscaler_definition()).await?;

    let mut scalers = Vec::new();
    for team in ["red", "blue"] {
        let mut manifest = with_requests(team, 1);
        manifest.0["metadata"]["labels"] = json!({ "team": team });
        let cluster = stage.create(&manifest).await?;
        let create = || Autoscaler::create(&stage, team, &cluster, json!({}));
        scalers.push(wait_for("the CRD to be served", patience(), create).await?);
    }
    // No metrics API is registered here.
    scalers[0].wait("Ready=False", "MissingMetrics", "metrics.k8s.io").await?;
    let log = red.log()?;
    ensure!(log.matches("autoscalers are off").count() == 1 && log.contains("autoscalers are on"));
    let status = scalers[1].api::<NebulaAutoscaler>().get("blue").await?.status;
    ensure!(status.is_none() && scalers[1].hpa().await?.is_none(), "red acted on it: {status:?}");

    let _blue = shard("blue")?;
    scalers[1].wait("Ready=False", "MissingMetrics", "").await.map(drop)
}

#[test]
fn a_cluster_is_not_scaled_before_it_is_adopted() {
    let is_managed = |status| {
        let cluster = DynamicObject::new("nebula", &ApiResource::erase::<NebulaCluster>(&()));
        Target::of(&cluster.data(json!({ "status": status }))).managed
    };
    assert!(!is_managed(json!({ "observedGeneration": 1 })));
    assert!(!is_managed(json!({ "operator": {}, "findings": [{ "reason": "NotAdopted" }] })));
    assert!(is_managed(json!({ "operator": {} })));
}
