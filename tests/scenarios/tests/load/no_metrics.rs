//! Pods start whatever is wrong with the metrics, and the cluster says what is.

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingAdmissionPolicyBinding, core::v1::Pod,
    rbac::v1::ClusterRole,
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use nebula_crds::Component::{Graphd, Metad, Storaged};
use nebula_local_cluster::{MetricsApi, MetricsFault, wait_for};
use nebula_scenarios::{Cluster, Stage, patience};
use serde_json::json;

use crate::site::{event_of, in_pool, node, preferred_terms, replace};

#[tokio::test]
async fn pods_start_without_metrics_and_a_notice_says_why() -> Result<()> {
    let mut stage = Stage::with_all_crds().await?;
    stage.local.add_node(node("pool", "a1")).await?;
    stage.start_operator(&[])?;
    let cluster = stage.ready(&in_pool("pool", "nebula", 1, true)).await?;
    let notice = cluster.wait_reason("PlacedWithoutLoad", &["install metrics-server"]).await?;
    ensure!(notice.severity == "Notice");
    let lasting = (cluster.uids(Metad).await?, cluster.uids(Storaged).await?);

    let metrics = MetricsApi::start(&stage.local).await?;
    metrics.set_node("pool-a1", 800, 3200);
    for (fault, words) in
        [(MetricsFault::Stale, "no fresh"), (MetricsFault::Silent, "did not answer")]
    {
        metrics.set_fault(Some(fault));
        starts_without_load(&mut stage, &cluster, words).await?;
    }

    // This operator has placed none of the recent pods itself, and counts them all the same.
    metrics.set_fault(None);
    stage.start_operator(&[])?;
    let why = event_of(&cluster, &replace(&cluster, Graphd).await?, "NodesPreferred").await?;
    ensure!(why.contains("pool-a1 (CPU 10%, memory 10%, recent pods 2)"), "{why}");

    forbid_affinity(&stage, &cluster).await?;
    starts_without_load(&mut stage, &cluster, "no affinity here").await?;
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(stage.local.client());
    bindings.delete("affinity", &Default::default()).await?;
    wait_for("a preference", patience(), || async {
        ensure!(preferred_terms(&replace(&cluster, Graphd).await?).is_array());
        Ok(())
    })
    .await?;
    wait_no_notice(&cluster).await?;

    forbid_metrics(&stage).await?;
    starts_without_load(&mut stage, &cluster, "forbidden; grant").await?;

    cluster.edit(json!({ "loadAwarePlacement": null })).await?;
    wait_no_notice(&cluster).await?;
    ensure!((cluster.uids(Metad).await?, cluster.uids(Storaged).await?) == lasting);
    Ok(())
}

async fn wait_no_notice(cluster: &Cluster) -> Result<()> {
    wait_for("the notice to go", patience(), || async {
        let findings = cluster.status().await?.findings;
        ensure!(findings.iter().all(|it| it.reason != "PlacedWithoutLoad"), "{findings:?}");
        Ok(())
    })
    .await
}

/// With a new operator, because the last one keeps its reading for a while.
async fn starts_without_load(stage: &mut Stage, cluster: &Cluster, words: &str) -> Result<()> {
    stage.start_operator(&[])?;
    stage.wait_passes(1).await?;
    let pod = replace(cluster, Graphd).await?;
    let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
    let waited = jiff::Timestamp::now().duration_since(created);
    // Less than the 15 s after which any request of the operator's ends.
    ensure!(waited.as_secs() < 12 && preferred_terms(&pod).is_null(), "it waited {waited:#}");
    ensure!(event_of(cluster, &pod, "PlacedWithoutLoad").await?.contains(words));
    cluster.wait_reason("PlacedWithoutLoad", &[words]).await.map(drop)
}

async fn forbid_affinity(stage: &Stage, cluster: &Cluster) -> Result<()> {
    let updates = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"] });
    let rule = json!({ "expression": "!object.spec.?affinity.nodeAffinity.hasValue()", "message": "no affinity here" });
    for (kind, spec) in [
        (
            "Policy",
            json!({ "matchConstraints": { "resourceRules": [updates] }, "validations": [rule] }),
        ),
        ("PolicyBinding", json!({ "policyName": "affinity", "validationActions": ["Deny"] })),
    ] {
        let (version, kind) =
            ("admissionregistration.k8s.io/v1", format!("ValidatingAdmission{kind}"));
        let metadata = json!({ "name": "affinity" });
        stage
            .apply(
                &json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec }),
            )
            .await?;
    }
    let (pods, trial) = (cluster.api::<Pod>(), PatchParams::default().dry_run());
    let label = Patch::Merge(json!({ "metadata": { "labels": { "a": "b" } } }));
    wait_for("the policy to be in force", patience(), || async {
        let answer = pods.patch("nebula-graphd-0", &trial, &label).await;
        ensure!(answer.is_err_and(|error| error.to_string().contains("no affinity here")));
        Ok(())
    })
    .await
}

async fn forbid_metrics(stage: &Stage) -> Result<()> {
    let roles = Api::<ClusterRole>::all(stage.local.client());
    for mut role in roles.list(&Default::default()).await? {
        let name = role.metadata.name.clone().unwrap_or_default();
        if let Some(rules) = role.rules.as_mut().filter(|_| name.starts_with("nebula-operator")) {
            rules.retain(|rule| rule.api_groups != Some(vec!["metrics.k8s.io".into()]));
            roles.replace(&name, &Default::default(), &role).await?;
        }
    }
    Ok(())
}
