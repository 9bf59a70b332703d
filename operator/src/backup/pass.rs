//! One pass over a NebulaBackup: read, decide, write.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::api::DynamicObject;
use nebula_crds::{JobSettings, NebulaBackupSpec, NebulaBackupStatus};

use super::{Decision, Facts, Ledger, Stage, decide, hosts_to_unblock, jobs::Blueprints, read};
use crate::{
    desired::text,
    job::{Jobs, Runner},
    live::{api::ApiError, cache::Key, fold::read_live},
    names::{Names, is_object_name},
    store::{Cause, Location},
    transfer::{Activity, Context, Object, SLOW_POLL, StatusWriter},
};

pub const KIND: &str = "NebulaBackup";

type Backup = Object<NebulaBackupSpec, NebulaBackupStatus>;

/// Whether a backup needs no pass, so that a restart of the operator reads no old ones again.
pub fn is_at_rest(object: &DynamicObject) -> bool {
    let backup = Backup::of(KIND, object);
    let is_done = object.data["status"]["ledger"]["stage"] == "Done";
    is_done && backup.metadata.generation == Some(1) && !backup.is_deleted()
}

/// Returns when to look again.
pub async fn pass(context: &Context, key: &Key) -> Result<Option<Duration>, ApiError> {
    let Some(mut backup) = Backup::read(context, KIND, key).await? else { return Ok(None) };
    let Some(ledger) = ledger_of(context, &mut backup).await? else { return Ok(None) };
    let (api, cache) = (&context.shared.api, &context.shared.cache);
    let cluster_key = read::cluster_of(&backup.spec.config, &key.0);
    let cluster = context.cluster(&cluster_key).await?.filter(|it| it.allows_backups_from(&key.0));
    if cluster.is_some() && !context.shared.acts_on(&cluster_key) {
        return leave_to_its_shard(context, backup, &ledger).await;
    }

    // Without the cluster's consent, no container, volume or Secret that this object names is used.
    let may_run_jobs = cluster.is_some() || cluster_key.0 == key.0;
    let (spec, no_settings) = (backup.spec.clone(), JobSettings::default());
    let (uid, name) = (backup.uid().to_owned(), format!("{}/{}", key.0, key.1));
    let runner = Runner {
        image: &context.image,
        pull_policy: text(&spec.image_pull_policy),
        namespace: &cluster_key.0,
        owner: (&key.1, &uid),
        owner_reference: backup.owner_reference(&cluster_key.0),
        settings: if may_run_jobs { &spec.jobs } else { &no_settings },
        location: Location {
            store: spec.config.store.clone(),
            namespace: cluster_key.0.clone(),
            cluster: cluster_key.1.clone(),
            concurrency: spec.config.concurrency,
        },
    };
    let jobs = Jobs { api, runner };
    let has_begun = ledger.access.is_some() && is_object_name(&cluster_key.0);
    let states = if has_begun { jobs.read().await? } else { Default::default() };
    let (mut objects, link) = (cache.objects(&cluster_key), cache.link(&cluster_key));
    if ledger.would_forget_a_checkpoint(&objects) {
        let (namespace, cluster) = cluster_key.clone();
        let names = Names { namespace, cluster, domain: String::new() };
        read_live(api, &names, Arc::make_mut(&mut objects)).await?;
    }
    let linked = cluster.as_ref().zip(link.as_ref());
    let linked =
        linked.filter(|(cluster, link)| cluster.metadata.uid.as_ref() == Some(&link.desired.uid));
    let own_link = link.as_ref().filter(|link| link.desired.uid == ledger.cluster);

    let blocked = hosts_to_unblock(&ledger, &states, &objects);
    context.shared.check_lease()?;
    let still_blocked = read::unblock(own_link, blocked, &ledger.spaces).await;
    let source = cluster.as_ref().map(|cluster| read::source(cluster, &name));
    let is_held = source.as_ref().is_some_and(|source| source.holder.as_ref() == Some(&name));
    let is_starting =
        states.values().any(|job| matches!(job.phase, crate::job::Phase::Starting(_)));
    let backup_name = backup.status.transfer.backup_name.clone().unwrap_or_default();
    let facts = Facts {
        now: Timestamp::now(),
        name: &name,
        uid: &uid,
        is_deleted: backup.is_deleted(),
        spec: &spec,
        spec_error: backup.spec_error.as_deref(),
        status: &backup.status,
        ledger: &ledger,
        may_run_jobs,
        objects: &objects,
        missing_secret: match may_run_jobs && (ledger.stage == Stage::Preparing || is_starting) {
            true => jobs.missing_secret().await?,
            false => None,
        },
        access: match linked.filter(|_| ledger.stage == Stage::Preparing) {
            Some((_, link)) => read::access(api, &cluster_key, &link.desired.spec).await?,
            None => None,
        },
        layout: match linked.filter(|_| ledger.stage == Stage::Waiting && is_held) {
            Some((cluster, link)) => read::layout(link, cluster).await,
            None => None,
        },
        restores: match backup.is_deleted() && ledger.stage == Stage::Done {
            true => read::restores_of(api, &key.0, &backup_name).await?,
            false => Vec::new(),
        },
        source,
        jobs: states,
        still_blocked,
    };
    let decision = decide(&facts);

    let blueprints = Blueprints {
        api,
        key: &cluster_key,
        cluster: linked.map(|(cluster, link)| (cluster, &*link.desired)),
        objects: &objects,
        ledger: &ledger,
        backup: &backup_name,
    };
    write(context, backup, decision, &jobs, &blueprints).await
}

async fn write(
    context: &Context,
    mut backup: Backup,
    mut decision: Decision,
    jobs: &Jobs<'_>,
    blueprints: &Blueprints<'_>,
) -> Result<Option<Duration>, ApiError> {
    if decision.finalizer {
        backup.set_finalizer(context, true).await?;
    }
    for step in &decision.delete {
        context.shared.check_lease()?;
        jobs.delete(step).await?;
    }
    for step in &decision.create {
        let Some(blueprint) = blueprints.of(*step).await? else { continue };
        context.shared.check_lease()?;
        match jobs.create(blueprint).await {
            Ok(()) => {}
            Err(error) if error.is_transient() => return Err(error),
            // Nothing can run there any more. The backup stays in the store, which is what someone
            // who has lost a namespace needs.
            Err(error) if error.is_about_a_deleted_namespace() && backup.is_deleted() => {
                tracing::warn!("the namespace is being deleted, so the backup stays in the store");
                return backup.set_finalizer(context, false).await.map(|()| None);
            }
            Err(error) => {
                let message = format!("the Job for `{step}` is refused: {error:.800}");
                let status = &mut decision.status.transfer;
                match status.is_finished() && !backup.is_deleted() {
                    true => {
                        status.warnings.push(format!("{}: {message}", super::clean_up::LEFT_OVER))
                    }
                    false => StatusWriter { status, now: Timestamp::now() }
                        .report(Activity::CreationRefused, message),
                }
                decision.next = Some(SLOW_POLL);
                break;
            }
        }
    }
    let before = backup.status.transfer.clone();
    backup.write_status(context, decision.status).await?;
    backup.announce_change(context, &before, &backup.status.transfer).await;
    backup.set_finalizer(context, decision.finalizer).await?;
    Ok(decision.next)
}

/// `None` if a later release wrote it. An object of the official operator has none, and gets one
/// that leaves nothing to do.
async fn ledger_of(context: &Context, backup: &mut Backup) -> Result<Option<Ledger>, ApiError> {
    let mut status = backup.status.clone();
    if status.transfer.ledger.is_some() {
        return Ok(StatusWriter::ledger_in(&status.transfer));
    }
    if status.transfer.phase.is_empty() {
        return Ok(Some(Ledger::default()));
    }
    if !status.transfer.is_finished() {
        StatusWriter { status: &mut status.transfer, now: Timestamp::now() }.fail(
            &Cause::UnknownFormat
                .because("the official operator began this backup; create another"),
        );
        backup.write_status(context, status).await?;
    }
    Ok(Some(Ledger { stage: Stage::Done, ..Ledger::default() }))
}

async fn leave_to_its_shard(
    context: &Context,
    mut backup: Backup,
    ledger: &Ledger,
) -> Result<Option<Duration>, ApiError> {
    if backup.status.transfer.phase.is_empty() {
        let mut status = NebulaBackupStatus::default();
        let mut writer = StatusWriter { status: &mut status.transfer, now: Timestamp::now() };
        writer.report(
            Activity::WaitingForCluster,
            "waiting for the operator that acts on the cluster",
        );
        writer.keep(ledger);
        backup.write_status(context, status).await?;
    }
    Ok(Some(if ledger.stage == Stage::Done && !backup.is_deleted() {
        SLOW_POLL * 120
    } else {
        SLOW_POLL
    }))
}
