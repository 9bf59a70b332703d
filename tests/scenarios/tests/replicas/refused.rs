//! An API server that refuses some requests, and a spec that the operator refuses.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::{
    Component::{Graphd, Storaged},
    NebulaCluster,
};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, Stage, ZONES, is_up, patience};
use serde_json::json;

use crate::proxy::{Proxy, Sent};

#[tokio::test]
async fn refusals_slow_the_operator_down_and_do_not_stop_it() -> Result<()> {
    let mut stage = Stage::without_operator().await?;
    stage.add_room(4).await?;
    let proxy = Proxy::start(&stage, |_| true).await?;
    stage.operator = Some(stage.spawn_operator(&proxy.kubeconfig, &["--leader-elect=false"])?);
    let cluster = stage.ready(&Manifest::with_hosts(4).zones(&ZONES)).await?;
    cluster.create_space("people", 12, 3).await?;

    a_refused_write_is_reported_and_tried_seldom(&cluster, &proxy).await?;
    a_scale_in_ends_though_every_third_request_is_shed(&cluster, &proxy).await?;
    an_invalid_spec_freezes_neither_status_nor_lost_pods(&stage, &cluster).await?;
    a_secret_that_is_shed_is_not_called_missing(&stage, &proxy).await
}

async fn a_secret_that_is_shed_is_not_called_missing(stage: &Stage, proxy: &Proxy) -> Result<()> {
    let is_the_read = |sent: &Sent| sent.path.ends_with("/secrets/absent");
    proxy.refuse(move |sent| is_the_read(sent).then_some(StatusCode::TOO_MANY_REQUESTS));
    let on = json!({ "config": { "enable_ssl": "true" } });
    let tls =
        json!({ "metad": on, "storaged": on, "graphd": on, "sslCerts": { "caSecret": "absent" } });
    stage.local.create_namespace("encrypted").await?;
    let cluster =
        stage.create(&Manifest::with_hosts(1).in_namespace("encrypted").spec(tls)).await?;
    wait_for("a pass to give up on the Secret", patience(), || async {
        let log = stage.operator_log()?;
        ensure!(log.lines().any(|it| it.contains("encrypted/") && it.contains("the pass failed")));
        Ok(())
    })
    .await?;
    let status = cluster.api::<NebulaCluster>().get(&cluster.name).await?.status;
    ensure!(!status.as_ref().is_some_and(|it| it.is("Degraded")), "{status:?}");

    proxy.refuse(|_| None);
    cluster.wait_reason("CertificatesUnusable", &["absent"]).await.map(drop)
}

async fn a_refused_write_is_reported_and_tried_seldom(
    cluster: &Cluster,
    proxy: &Proxy,
) -> Result<()> {
    let is_the_write = |sent: &Sent| sent.is_write() && sent.path.ends_with("/nebula-graphd-svc");
    proxy.refuse(move |sent| is_the_write(sent).then_some(StatusCode::CONFLICT));
    cluster.edit(json!({ "graphd": { "service": { "type": "NodePort" } } })).await?;
    cluster.wait_reason("WriteRefused", &["nebula-graphd-svc", "the proxy says no"]).await?;
    let tries = proxy.sent(is_the_write).len();
    ensure!(tries <= 15, "{tries} tries in the ten seconds before it was reported");

    proxy.refuse(|_| None);
    cluster.wait_ready().await.map(drop)
}

async fn a_scale_in_ends_though_every_third_request_is_shed(
    cluster: &Cluster,
    proxy: &Proxy,
) -> Result<()> {
    // While backups are off, the operator looks for their CRDs beside its passes.
    let is_of_a_pass = |sent: &Sent| !sent.path.ends_with("/v1alpha1");
    let (earlier, mut count) = (proxy.sent(is_of_a_pass).len(), 0);
    proxy.refuse(move |sent| {
        count += usize::from(is_of_a_pass(sent));
        (is_of_a_pass(sent) && count % 3 == 0).then_some(StatusCode::TOO_MANY_REQUESTS)
    });
    cluster.scale(3).await?;
    cluster.settle_on(3).await?;
    proxy.refuse(|_| None);

    // A pass makes its live lists one by one, so the request after a refused list is its repeat.
    let sent = proxy.sent(is_of_a_pass).split_off(earlier);
    let is_list =
        |sent: &Sent| sent.path.ends_with("/pods") || sent.path.ends_with("/statefulsets");
    let repeats: Vec<_> = sent.windows(2).skip(2).step_by(3).filter(|it| is_list(&it[0])).collect();
    ensure!(!repeats.is_empty(), "no list was refused");
    for pair in repeats {
        let waited = pair[1].at - pair[0].at;
        ensure!(pair[1].path == pair[0].path && waited >= Duration::from_secs(1), "{pair:?}");
    }
    Ok(())
}

async fn an_invalid_spec_freezes_neither_status_nor_lost_pods(
    stage: &Stage,
    cluster: &Cluster,
) -> Result<()> {
    cluster.edit(json!({ "graphd": { "config": { "v": "loud" } } })).await?;
    cluster.wait_reason("InvalidSpec", &["config.v"]).await?;

    let old = cluster.uids(Storaged).await?;
    cluster.api::<Pod>().delete("nebula-storaged-1", &Default::default()).await?;
    wait_for("the lost pod to return", patience(), || async {
        let pod = cluster.api::<Pod>().get("nebula-storaged-1").await?;
        ensure!(pod.metadata.uid.as_ref() != old.get(&1) && is_up(&pod), "{:?}", pod.status);
        Ok(())
    })
    .await?;

    stage.local.start_crash_loop("default", &cluster.pod_name(Graphd, 0));
    wait_for("Available to turn False", patience(), || async {
        let status = cluster.status().await?;
        ensure!(
            status.condition("Available").is_some_and(|it| it.reason == "NoGraphd"),
            "{status:?}"
        );
        Ok(())
    })
    .await
}
