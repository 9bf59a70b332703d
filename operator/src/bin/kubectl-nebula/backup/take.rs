//! `backup take`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use nebula_crds::NebulaBackupSpec;
use nebula_operator::{backup::KIND, render::without_nulls, transfer::path_of};
use serde_json::json;

use super::{Backup, Progress};
use crate::{
    Exit,
    kubernetes::Kubernetes,
    text::{Colour, Format, Page},
};

const POLL: Duration = Duration::from_millis(400);

pub(super) async fn run(
    kubernetes: &Kubernetes,
    spec: &NebulaBackupSpec,
    format: Option<Format>,
) -> Result<Exit> {
    let cluster = kubernetes.cluster(Some(&spec.config.cluster_name)).await?;
    let path = path_of(KIND, &kubernetes.namespace);
    let object = json!({
        "apiVersion": "apps.nebula-graph.io/v1alpha1",
        "kind": KIND,
        "metadata": { "generateName": format!("{}-manual-", cluster.names.cluster) },
        "spec": without_nulls(json!(spec)),
    });
    let name = match kubernetes.api.post(&path, &object).await {
        Err(error) if error.code == 404 => {
            bail!("the CRD of {KIND} is not installed; see docs/backup.md")
        }
        created => Backup::of(KIND, &created.context("cannot create the backup")?.parse()?).key().1,
    };
    let mut progress = Progress::new(format);
    progress
        .show(&format!("Created {KIND} {name}. It goes on if you stop this command."), (0, 0))?;

    let status = loop {
        match kubernetes.api.get(&format!("{path}/{name}")).await {
            // A backup can take hours, in which an API server may well restart.
            Err(error) if error.is_transient() => {}
            answer => {
                let status =
                    Backup::of(KIND, &answer.context("cannot read the backup")?.parse()?).status;
                let now = &status.transfer;
                if now.is_finished() {
                    break status;
                }
                progress.show(
                    &now.message,
                    (now.bytes_done.unsigned_abs(), now.bytes_total.unsigned_abs()),
                )?;
            }
        }
        tokio::time::sleep(POLL).await;
    };
    progress.end()?;

    let (mut page, end) = (Page::for_stdout(), &status.transfer);
    if end.is_complete() {
        let [backup, took, blocked] = [&end.backup_name, &end.duration, &status.writes_blocked]
            .map(|it| it.as_deref().unwrap_or("?"));
        let words =
            format!("{backup} took {took}, and blocked writes for {blocked}; {}", end.message);
        page.paragraph("Complete: ", Some(Colour::Green), &words);
    } else {
        page.paragraph(&format!("Failed ({}): ", end.reason), Some(Colour::Red), &end.message);
    }
    end.warnings
        .iter()
        .for_each(|warning| page.paragraph("Warning: ", Some(Colour::Yellow), warning));
    format.map_or_else(
        || page.print(),
        |format| format.print(&json!({ "name": name, "status": status })),
    )?;
    Ok(if end.is_complete() { Exit::Done } else { Exit::NeedsAPerson })
}
