//! The time from an edit to the operator's first write for it, both as the API server received them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::{ResourceExt, runtime::wait::await_condition};
use nebula_local_cluster::ADMIN_USER;
use nebula_scenarios::Cluster;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    figures::{Figures, percentile},
    rig::Rig,
};

const EDITS: usize = 100;
const PACE: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_mins(3);
const ANNOTATION: &str = "example.com/edit";

/// Deals the edits over `clusters`. A cluster gets its next only when the last is answered.
pub(crate) async fn measure(
    rig: &Rig<'_>,
    clusters: &[&Cluster],
    name: &str,
    figures: &mut Figures,
) -> Result<()> {
    let (began, start) = (Timestamp::now(), Instant::now());
    let edit_all = clusters.iter().enumerate().map(|(first, cluster)| async move {
        for number in (first..EDITS).step_by(clusters.len()) {
            sleep_until(start + PACE * u32::try_from(number)?).await;
            edit(cluster, &number.to_string()).await?;
        }
        anyhow::Ok(())
    });
    try_join_all(edit_all).await?;

    let mut answers: BTreeMap<String, Vec<Timestamp>> = BTreeMap::new();
    for (at, request) in rig.requests_since(began)? {
        if request.is_write() && request.resource == "services" {
            answers.entry(request.namespace).or_default().push(at);
        }
    }
    let mut edits = rig.stage.local.timed_requests_of(ADMIN_USER)?;
    edits.retain(|(at, edit)| *at >= began && edit.is_write() && edit.resource == "nebulaclusters");
    let milliseconds = edits.iter().map(|(edited, edit)| {
        let later = answers.get(&edit.namespace).into_iter().flatten().filter(|at| *at > edited);
        later.min().map_or(f64::INFINITY, |at| at.duration_since(*edited).as_millis_f64())
    });
    let milliseconds: Vec<_> = milliseconds.collect();
    for (percent, word) in [(50, "median"), (99, "99th percentile")] {
        let value = percentile(&milliseconds, percent).context("no edit is in the audit log")?;
        figures.add(format!("{name}: edit to first write, {word} (ms)"), value);
    }
    Ok(())
}

/// An annotation on graphd's Service is the change that disturbs least.
async fn edit(cluster: &Cluster, value: &str) -> Result<()> {
    cluster
        .edit(json!({ "graphd": { "service": { "annotations": { ANNOTATION: value } } } }))
        .await?;
    let name = format!("{}-graphd-svc", cluster.name);
    let has_it = |service: Option<&Service>| {
        service.and_then(|it| it.annotations().get(ANNOTATION)).is_some_and(|it| it == value)
    };
    // One that is not answered in time shows as such in the audit log.
    if let Ok(answer) = timeout(PATIENCE, await_condition(cluster.api(), &name, has_it)).await {
        answer?;
    }
    Ok(())
}
