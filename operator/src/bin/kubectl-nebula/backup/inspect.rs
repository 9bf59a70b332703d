//! `backup list` and `backup verify`. Each runs a Job, because the store may be reachable only from
//! within the cluster, and so that its keys never leave there.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use nebula_crds::{NebulaBackupSpec, format_bytes};
use nebula_operator::{
    desired::Settings,
    job::{Blueprint, Jobs, Phase, PodSecurity, Runner, Work, operator_image},
    store::{Listed, Location, Problem},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Progress;
use crate::{
    Exit,
    kubernetes::{Kubernetes, object_name},
    text::{Colour, Format, Page, print},
};

const STEP: &str = "read";
const POLL: Duration = Duration::from_millis(400);
/// Time enough to add a node, and to pull the image.
const LONGEST_START: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The namespace that the cluster was in. Default: the present one.
    #[arg(long, value_parser = object_name, value_name = "NAME")]
    cluster_namespace: Option<String>,
    /// The operator's image, for the Job. Default: that of its Deployment.
    #[arg(long)]
    image: Option<String>,
}

pub(super) async fn list(
    kubernetes: &Kubernetes,
    spec: &NebulaBackupSpec,
    job: &Arguments,
    format: Option<Format>,
) -> Result<Exit> {
    let backups: Vec<Listed> = run(kubernetes, spec, job, Work::List, format).await??;
    match format {
        Some(format) => format.print(&json!({ "items": backups }))?,
        None if backups.is_empty() => {
            print(&format!("The store has no backup of cluster {}.\n", spec.config.cluster_name))?
        }
        None => table(&backups).print()?,
    }
    Ok(Exit::Done)
}

pub(super) async fn verify(
    kubernetes: &Kubernetes,
    spec: &NebulaBackupSpec,
    job: &Arguments,
    backup: String,
    format: Option<Format>,
) -> Result<Exit> {
    let outcome =
        run::<Listed>(kubernetes, spec, job, Work::Verify { backup: backup.clone() }, format)
            .await?;
    let mut page = Page::for_stdout();
    let listed = match outcome {
        Ok(listed) => {
            let words = format!(
                "{} has {}, and every checksum matches",
                listed.name,
                format_bytes(listed.bytes)
            );
            page.paragraph("Intact: ", Some(Colour::Green), &words);
            listed
        }
        Err(Problem { cause, message }) => {
            page.paragraph(&format!("Failed ({cause}): "), Some(Colour::Red), &message);
            Listed { name: backup, problem: Some(message), ..Listed::default() }
        }
    };
    format.map_or_else(|| page.print(), |format| format.print(&listed))?;
    Ok(if listed.problem.is_none() { Exit::Done } else { Exit::NeedsAPerson })
}

fn table(backups: &[Listed]) -> Page {
    let row = |backup: &Listed| {
        let taken = backup.taken_at.map(|time| time.strftime("%Y-%m-%d %H:%M UTC").to_string());
        let (size, spaces) = (format_bytes(backup.bytes), backup.spaces.join(", "));
        let cells = [
            &backup.name,
            &taken.unwrap_or("unreadable".into()),
            &size,
            &backup.nebula_version,
            &spaces,
        ];
        // A manifest is outside input, and its control characters must not reach the terminal.
        cells.map(|text| (text.replace(char::is_control, " "), None)).into()
    };
    let mut page = Page::for_stdout();
    page.table(
        &["BACKUP", "TAKEN", "SIZE", "VERSION", "SPACES"],
        backups.iter().map(row).collect(),
    );
    for problem in backups.iter().filter_map(|backup| backup.problem.as_ref()) {
        page.paragraph("! ", Some(Colour::Red), problem);
    }
    page
}

/// The inner error is the Job's own.
async fn run<T: DeserializeOwned>(
    kubernetes: &Kubernetes,
    spec: &NebulaBackupSpec,
    arguments: &Arguments,
    work: Work,
    format: Option<Format>,
) -> Result<Result<T, Problem>> {
    let image = match &arguments.image {
        Some(image) => image.clone(),
        None => find_image(kubernetes)
            .await
            .context("cannot find the operator's Deployment; give --image")?,
    };
    let (config, id) = (&spec.config, format!("{:016x}", RandomState::new().hash_one(())));
    let runner = Runner {
        image: &image,
        pull_policy: spec.image_pull_policy.as_deref().filter(|policy| !policy.is_empty()),
        namespace: &kubernetes.namespace,
        owner: ("kubectl-nebula", &id),
        owner_reference: None,
        settings: &spec.jobs,
        location: Location {
            store: config.store.clone(),
            namespace: arguments
                .cluster_namespace
                .as_ref()
                .unwrap_or(&kubernetes.namespace)
                .clone(),
            cluster: config.cluster_name.clone(),
            concurrency: config.concurrency,
        },
    };
    let jobs = Jobs { api: &kubernetes.api, runner };
    // The user need not have the right to read Secrets.
    if let Ok(Some(missing)) = jobs.missing_secret().await {
        bail!(missing);
    }
    let security = match config.store.volume {
        Some(_) => PodSecurity::of_new_pods(&Settings::default()),
        None => PodSecurity::restricted(),
    };
    jobs.create(Blueprint::new(STEP, work, security)).await.context("cannot create a Job")?;
    let mut progress = Progress::new(format);
    let outcome = tokio::select! {
        outcome = follow(&jobs, &mut progress) => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("stopped")),
    };
    progress.end()?;
    // If this fails, Kubernetes deletes the Job soon after it has ended.
    jobs.delete(STEP).await.ok();
    outcome
}

async fn follow<T: DeserializeOwned>(
    jobs: &Jobs<'_>,
    progress: &mut Progress,
) -> Result<Result<T, Problem>> {
    let mut last_ran = Instant::now();
    loop {
        match jobs.read().await?.remove(STEP).context("someone has deleted the Job")?.phase {
            Phase::Succeeded(_) => {
                return jobs.result(STEP).await?.map(Ok).context("the Job's log cannot be read");
            }
            Phase::Failed(problem) => return Ok(Err(problem)),
            Phase::Starting(cause) if last_ran.elapsed() > LONGEST_START => {
                bail!("the Job does not start: {}", cause.unwrap_or_default())
            }
            Phase::Starting(cause) => progress.show(
                &cause.map(|it| format!("The Job waits: {it}")).unwrap_or_default(),
                (0, 0),
            )?,
            running => {
                last_ran = Instant::now();
                progress.show("", running.bytes())?;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Anyone may give a Deployment that label, and the image gets the store's keys. So there must be
/// no doubt which one is meant.
async fn find_image(kubernetes: &Kubernetes) -> Result<String> {
    let selector = [("labelSelector", "app.kubernetes.io/name=nebula-operator")];
    let found: Vec<Deployment> =
        kubernetes.api.list("/apis/apps/v1/deployments", &selector).await?;
    let mut images: Vec<_> = found
        .iter()
        .filter_map(|it| operator_image(it.spec.as_ref()?.template.spec.as_ref()))
        .collect();
    images.dedup();
    match &images[..] {
        [image] => Ok(image.clone()),
        others => bail!("{} images run under its label", others.len()),
    }
}
