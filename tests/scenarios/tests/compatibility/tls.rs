//! TLS between the operator and the daemons.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Event, Secret};
use nebula_crds::NebulaCluster;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, Stage, patience};
use serde_json::{Value, json};

use crate::{
    adoption::{claim_uids, ensure_replaced, ensure_safe_stops, pod_uids, replaced},
    authority::{Authority, bundle, put_secret},
};

const POD_NAMES: [&str; 2] = [
    "*.nebula-metad-headless.default.svc.cluster.local",
    "*.nebula-storaged-headless.default.svc.cluster.local",
];

fn encrypted_by(flag: &str) -> Value {
    let on = json!({ "config": { flag: "true" } });
    json!({
        "metad": on,
        "storaged": on,
        "graphd": on,
        "sslCerts": {
            "serverSecret": "server",
            "clientSecret": "client",
            "caSecret": "authorities",
            "autoMountServerCerts": true,
        },
    })
}

/// Fails if part of any present Secret, plain or in base64, is in the log, the status or an event.
async fn ensure_no_leak(stage: &Stage, cluster: &Cluster) -> Result<()> {
    let events = cluster.api::<Event>().list(&Default::default()).await?.items;
    let stored = cluster.api::<NebulaCluster>().get(&cluster.name).await?;
    let public = format!("{}{}{}", stage.operator_log()?, json!(events), json!(stored));
    let secrets = cluster.api::<Secret>().list(&Default::default()).await?.items;
    ensure!(secrets.len() == 3 && !events.is_empty(), "there is nothing to compare");
    for (key, content) in secrets.iter().flat_map(|secret| secret.data.iter().flatten()) {
        let (plain, encoded) = (str::from_utf8(&content.0)?, json!(content));
        let lines = plain.lines().filter(|line| line.len() > 30 && !line.starts_with("-----"));
        let mut parts = lines.chain(encoded.as_str());
        ensure!(!parts.any(|part| public.contains(part)), "{key} has leaked");
    }
    Ok(())
}

/// Changes a Secret, and waits until every daemon has restarted with it.
async fn rotate(stage: &Stage, cluster: &Cluster, secret: &str, content: &Value) -> Result<()> {
    let pods = pod_uids(cluster).await?;
    let refusals = RefCell::new(Vec::new());
    put_secret(stage, secret, content).await?;
    wait_for(&format!("a roll onto the new {secret}"), patience(), || async {
        let status = cluster.status().await?;
        let messages = status.findings.iter().map(|finding| finding.message.clone());
        refusals.borrow_mut().extend(messages.filter(|text| text.contains("certificate")));
        let rolled = replaced(cluster, &pods).await?;
        ensure!(rolled.len() == pods.len(), "{rolled:?} have restarted: {:#?}", status.findings);
        ensure!(status.is("Ready"), "{:#?}", status.findings);
        Ok(())
    })
    .await?;
    ensure!(refusals.borrow().is_empty(), "contact was lost: {refusals:?}");
    ensure_no_leak(stage, cluster).await
}

#[tokio::test]
async fn an_encrypted_cluster_scales_in_and_moves_to_another_authority() -> Result<()> {
    let mut stage = Stage::without_operator().await?;
    stage.add_room(4).await?;
    stage.start_operator(&["--v=4"])?;
    let (first, second) = (Authority::new("first")?, Authority::new("second")?);
    put_secret(&stage, "authorities", &bundle(&[&first])).await?;
    put_secret(&stage, "server", &first.issue(&POD_NAMES)?).await?;
    put_secret(&stage, "client", &first.issue(&["client"])?).await?;

    let manifest = Manifest::with_hosts(4).three_metads().spec(encrypted_by("enable_ssl"));
    let cluster = stage.ready(&manifest).await?;
    cluster.create_space("people", 12, 3).await?;
    cluster.scale(3).await?;
    cluster.settle_on(3).await?;
    ensure_no_leak(&stage, &cluster).await?;

    let stops = cluster.model(|model| model.stops().len());
    rotate(&stage, &cluster, "authorities", &bundle(&[&first, &second])).await?;
    put_secret(&stage, "client", &second.issue(&["client"])?).await?;
    rotate(&stage, &cluster, "server", &second.issue(&POD_NAMES)?).await?;
    // This roll asks every daemon for its raft state, trusting the second authority alone.
    rotate(&stage, &cluster, "authorities", &bundle(&[&second])).await?;
    cluster.settle_on(3).await?;
    ensure_safe_stops(&cluster, stops)
}

#[tokio::test]
async fn tls_is_turned_on_and_off_while_suspended_and_each_mistake_is_named() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    let cluster = stage.ready(&Manifest::with_hosts(3)).await?;
    cluster.create_space("people", 6, 3).await?;
    let claims = claim_uids(&cluster).await?;
    let (ours, stranger) = (Authority::new("ours")?, Authority::new("stranger")?);
    cluster.edit(json!({ "suspend": true })).await?;
    cluster.wait_reason("Suspended", &[]).await?;

    cluster.edit(encrypted_by("enable_meta_ssl")).await?;
    cluster.edit(json!({ "suspend": false })).await?;
    cluster.wait_reason("CertificatesUnusable", &["Secret authorities", "create it"]).await?;

    let client = ours.issue(&["client"])?;
    let cut_short = client["tls.key"].as_str().and_then(|key| key.split("-----END").next());
    put_secret(&stage, "client", &json!({ "tls.crt": client["tls.crt"], "tls.key": cut_short }))
        .await?;
    put_secret(&stage, "server", &ours.issue(&["graph.example"])?).await?;
    put_secret(&stage, "authorities", &bundle(&[&stranger])).await?;
    cluster.wait_reason("CertificatesUnusable", &["clientSecret", "the key is not"]).await?;
    ensure_no_leak(&stage, &cluster).await?;

    put_secret(&stage, "client", &client).await?;
    cluster.wait_reason("MetaUnreachable", &["certificate", "UnknownIssuer"]).await?;
    cluster.edit(json!({ "sslCerts": { "insecureSkipVerify": true } })).await?;
    cluster.wait_ready().await?;

    put_secret(&stage, "authorities", &bundle(&[&ours])).await?;
    cluster.edit(json!({ "sslCerts": { "insecureSkipVerify": null } })).await?;
    cluster.wait_reason("MetaUnreachable", &["not valid for name", "nebula-metad-0"]).await?;
    cluster.edit(json!({ "sslCerts": { "serverName": "graph.example" } })).await?;
    cluster.settle_on(3).await?;
    ensure_no_leak(&stage, &cluster).await?;

    // Daemons with and without TLS cannot talk, so no roll can turn it off.
    let (pods, off) = (pod_uids(&cluster).await?, json!({ "config": { "enable_meta_ssl": null } }));
    cluster.edit(json!({ "metad": off, "storaged": off, "graphd": off })).await?;
    cluster.wait_reason("Restarting", &["metad must be read"]).await?;
    ensure_replaced(&cluster, &pods, &[]).await?;
    // Nor can it be known that no data moves, until the spec is as the daemons are again.
    cluster.edit(json!({ "suspend": true })).await?;
    cluster.wait_reason("Suspending", &["no data is moving"]).await?;
    ensure_replaced(&cluster, &pods, &[]).await?;
    let on = json!({ "config": { "enable_meta_ssl": "true" } });
    cluster.edit(json!({ "metad": on, "storaged": on, "graphd": on })).await?;
    cluster.wait_reason("Suspended", &[]).await?;
    cluster.edit(json!({ "metad": off, "storaged": off, "graphd": off, "suspend": false })).await?;
    cluster.settle_on(3).await?;
    ensure!(claim_uids(&cluster).await? == claims, "a claim changed");
    Ok(())
}
