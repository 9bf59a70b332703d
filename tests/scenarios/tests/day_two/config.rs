//! Flags: those that change at run time, those that need a restart, defaults and refusals.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_scenarios::{Cluster, Stage};
use nebula_stand_in::FlagFault;
use serde_json::{Value, json};

use crate::{
    checker::Checker,
    play,
    setup::{everywhere, small, with_data},
    user::{User, until},
};

#[tokio::test]
async fn flags_reach_every_daemon() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    play!(
        a_run_time_flag_restarts_nothing_and_reaches_later_pods(&stage),
        rejected_and_drifting_flags_show_in_status(&stage),
        any_other_flag_rolls_only_its_component(&stage),
        defaults_fit_the_pod_and_bad_values_are_refused(&stage),
        a_flag_that_is_read_at_start_restarts_and_a_misspelt_one_is_named(&stage),
        graphds_service_leads_to_old_pods_while_its_port_changes(&stage),
    )
}

fn config(component: Component, flags: Value) -> Value {
    json!({ component.name(): { "config": flags } })
}

fn ensure_flag(
    cluster: &Cluster,
    component: Component,
    pods: u32,
    flag: &str,
    value: &str,
) -> Result<()> {
    for ordinal in 0..pods {
        let actual = cluster.flag(component, ordinal, flag)?;
        ensure!(actual == value, "{component}-{ordinal} has {flag}={actual}, not {value}");
    }
    Ok(())
}

async fn flag_file(cluster: &Cluster, component: Component) -> Result<String> {
    let map = cluster.api::<ConfigMap>().get(&cluster.workload(component)).await?;
    map.data
        .and_then(|mut files| files.remove(&format!("nebula-{component}.conf")))
        .context("no file")
}

async fn a_run_time_flag_restarts_nothing_and_reaches_later_pods(stage: &Stage) -> Result<()> {
    let graphd =
        json!({ "graphd": { "replicas": 2, "config": { "max_allowed_query_size": 1000 } } });
    let cluster = stage.ready(&small("live", 1).spec(graphd)).await?;
    let pods = cluster.pod_uids().await?;

    cluster.edit(everywhere(json!({ "config": { "v": 2 } }))).await?;
    cluster.wait_ready().await?;
    for (component, count) in [(Metad, 1), (Storaged, 1), (Graphd, 2)] {
        ensure_flag(&cluster, component, count, "v", "2")?;
    }
    ensure_flag(&cluster, Graphd, 2, "max_allowed_query_size", "1000")?;
    cluster.ensure_replaced(&pods, &[]).await?;

    cluster.edit(json!({ "graphd": { "replicas": 5 } })).await?;
    cluster.wait_ready().await?;
    // With the operator paused, only the file can give a restarted daemon the value.
    cluster.edit(json!({ "paused": true })).await?;
    cluster.wait_reason("Paused", &[]).await?;
    cluster.replace_pod(Graphd, 0).await?;
    stage.local.kill_container("default", "live-graphd-1");
    until("the container to restart", || async {
        let status = json!(cluster.pod(Graphd, 1).await?)["status"]["containerStatuses"][0].clone();
        ensure!(status["restartCount"] != 0 && status["ready"] == true, "{status}");
        Ok(())
    })
    .await?;
    ensure_flag(&cluster, Graphd, 5, "v", "2")?;

    let pods = cluster.pod_uids().await?;
    cluster.edit(json!({ "paused": null, "graphd": { "config": { "v": null } } })).await?;
    cluster.wait_ready().await?;
    ensure_flag(&cluster, Graphd, 5, "v", "0")?;
    ensure_flag(&cluster, Graphd, 5, "max_allowed_query_size", "1000")?;
    cluster.ensure_replaced(&pods, &[]).await
}

async fn rejected_and_drifting_flags_show_in_status(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&small("faulty", 1)).await?;
    let (pods, host) = (cluster.pod_uids().await?, cluster.host(0));
    let set_fault = |flag, fault| cluster.model(|model| model.set_flag_fault(&host, flag, fault));

    set_fault("wal_ttl", Some(FlagFault::Rejected));
    cluster.edit(config(Storaged, json!({ "wal_ttl": 600 }))).await?;
    cluster.wait_reason("WriteRefused", &["faulty-storaged-0", "wal_ttl", "failedOptions"]).await?;
    set_fault("wal_ttl", None);
    cluster.wait_ready().await?;
    ensure_flag(&cluster, Storaged, 1, "wal_ttl", "600")?;

    let flag = "snapshot_batch_size";
    set_fault(flag, Some(FlagFault::ResetAtHeartbeat));
    cluster.edit(config(Storaged, json!({ flag: 2 }))).await?;
    cluster.wait_reason("FlagDrift", &["faulty-storaged-0", flag]).await?;
    cluster.wait_warning("FlagDrift", flag).await?;
    set_fault(flag, None);
    until("the flag to be set again", || async { ensure_flag(&cluster, Storaged, 1, flag, "2") })
        .await?;
    cluster.wait_ready().await?;
    cluster.ensure_replaced(&pods, &[]).await
}

async fn any_other_flag_rolls_only_its_component(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &small("rolled", 3)).await?;
    let (pods, checker) = (cluster.pod_uids().await?, Checker::start(&cluster).await?);
    // A daemon accepts this one over HTTP, but applies it to no existing space.
    let options = r#"{"max_background_jobs":"8"}"#;
    cluster.edit(config(Storaged, json!({ "rocksdb_db_options": options }))).await?;
    cluster.settle_on(3).await?;

    checker.roll_was_clean()?;
    let file = flag_file(&cluster, Storaged).await?;
    ensure!(file.contains(&format!("--rocksdb_db_options={options}\n")), "{file}");
    let storaged = ["rolled-storaged-0", "rolled-storaged-1", "rolled-storaged-2"];
    cluster.ensure_replaced(&pods, &storaged).await
}

async fn a_flag_that_is_read_at_start_restarts_and_a_misspelt_one_is_named(
    stage: &Stage,
) -> Result<()> {
    let misspelt = config(Graphd, json!({ "enable_authorise": true, "v": 1 }));
    let cluster = stage.ready(&small("startup", 1).spec(misspelt)).await?;
    cluster
        .wait_reason("UnknownFlags", &["graphd does not have the flags enable_authorise, and"])
        .await?;

    let pods = cluster.pod_uids().await?;
    cluster.edit(config(Storaged, json!({ "minloglevel": 2 }))).await?;
    cluster.settle_on(1).await?;
    ensure_flag(&cluster, Storaged, 1, "minloglevel", "2")?;
    cluster.ensure_replaced(&pods, &["startup-storaged-0"]).await
}

async fn graphds_service_leads_to_old_pods_while_its_port_changes(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&small("port", 1)).await?;
    let old = json!(cluster.pod(Graphd, 0).await?);
    cluster.edit(config(Graphd, json!({ "port": 3669 }))).await?;
    cluster.wait_ready().await?;

    let service = json!(cluster.api::<Service>().get("port-graphd-svc").await?);
    let port = &service["spec"]["ports"][0];
    ensure!(port["port"] == 3669, "{port}");
    for (pod, listens_on) in [(old, 9669), (json!(cluster.pod(Graphd, 0).await?), 3669)] {
        let own = &pod["spec"]["containers"][0]["ports"][0];
        ensure!(own["name"] == port["targetPort"] && own["containerPort"] == listens_on, "{own}");
    }
    Ok(())
}

async fn defaults_fit_the_pod_and_bad_values_are_refused(stage: &Stage) -> Result<()> {
    let shell_text = r#"$(echo a) `echo b`; "c" '$HOME'"#;
    let manifest = small("plain", 1)
        .spec(everywhere(json!({ "resources": { "limits": { "memory": "2Gi" } } })))
        .spec(config(Graphd, json!({ "stderr_log_file": shell_text })));
    let cluster = stage.ready(&manifest).await?;

    ensure_flag(&cluster, Storaged, 1, "rocksdb_block_cache", "512")?;
    for component in [Storaged, Graphd] {
        ensure_flag(&cluster, component, 1, "containerized", "1")?;
    }
    // Only storaged has a log volume.
    for (component, flag) in
        [(Metad, "logtostderr"), (Graphd, "logtostderr"), (Storaged, "alsologtostderr")]
    {
        ensure_flag(&cluster, component, 1, flag, "1")?;
    }

    let file = flag_file(&cluster, Graphd).await?;
    ensure!(file.contains(&format!("--stderr_log_file={shell_text}\n")), "{file}");
    let pod = json!(cluster.pod(Graphd, 0).await?.spec);
    ensure!(!pod.to_string().contains("echo"), "a flag's text is in the pod: {pod}");

    let pods = cluster.pod_uids().await?;
    for (flag, value, problem) in [
        ("auth_type", "password\n--enable_authorize=false", "line break"),
        ("--v", "1", "not a flag name"),
        ("v=1 --port", "1", "not a flag name"),
        ("local_ip", "elsewhere", "the operator sets this flag"),
        ("v", "loud", "must be a whole number"),
    ] {
        cluster.edit(config(Graphd, json!({ flag: value }))).await?;
        cluster
            .wait_reason("InvalidSpec", &[&format!("spec.graphd.config.{flag}"), problem])
            .await?;
        ensure!(flag_file(&cluster, Graphd).await? == file, "{flag} reached the file");
        cluster.edit(config(Graphd, json!({ flag: null }))).await?;
    }
    cluster.wait_ready().await?;
    cluster.ensure_replaced(&pods, &[]).await
}
