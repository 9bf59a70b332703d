//! One pass over a NebulaRestore: read, decide, write.

use std::time::Duration;

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use nebula_crds::{Component, NebulaRestoreSpec, NebulaRestoreStatus};

use super::{
    Facts, Ledger, Stage, Target, decide,
    decide::DESCRIBE,
    writes::{Hindrance, Writer, needed_claims},
};
use crate::{
    desired::{Restoring, text},
    job::{Jobs, Phase, Runner},
    kind::Kind,
    live::{
        api::{ApiError, collection},
        cache::Key,
        fold::{ClusterObject, Metadata},
    },
    names::{annotation, ordinal_after},
    store::{Cause, Location},
    transfer::{Activity, Context, Object, SLOW_POLL, StatusWriter},
};

pub const KIND: &str = "NebulaRestore";

type Restore = Object<NebulaRestoreSpec, NebulaRestoreStatus>;

/// Whether a restore needs no pass.
pub fn is_at_rest(object: &DynamicObject) -> bool {
    object.data["status"]["phase"] == "Complete" && object.finalizers().is_empty()
}

/// Returns when to look again.
pub async fn pass(context: &Context, key: &Key) -> Result<Option<Duration>, ApiError> {
    let Some(mut restore) = Restore::read(context, KIND, key).await? else { return Ok(None) };
    let Some(ledger) = ledger_of(context, &mut restore).await? else { return Ok(None) };
    let (api, spec, uid) = (&context.shared.api, restore.spec.clone(), restore.uid().to_owned());
    let chosen = text(&restore.status.cluster_name).or(text(&spec.new_cluster_name));
    let cluster_key = (key.0.clone(), chosen.unwrap_or(&key.1).to_owned());
    let runner = Runner {
        image: &context.image,
        pull_policy: None,
        namespace: &key.0,
        owner: (&key.1, &uid),
        owner_reference: restore.owner_reference(&key.0),
        settings: &spec.jobs,
        location: Location {
            store: spec.config.store.clone(),
            namespace: text(&spec.config.cluster_namespace).unwrap_or(&key.0).into(),
            cluster: spec.config.cluster_name.clone(),
            concurrency: spec.config.concurrency,
        },
    };
    let jobs = Jobs { api, runner };
    let states = jobs.read().await?;
    let cluster = context.cluster(&cluster_key).await?;
    let link = context.shared.cache.link(&cluster_key).filter(|link| {
        cluster
            .as_ref()
            .is_some_and(|cluster| cluster.metadata.uid.as_ref() == Some(&link.desired.uid))
    });
    let mut claims: Vec<Metadata> =
        api.list(&collection(Kind::PersistentVolumeClaim, &key.0), &[]).await?;
    claims.retain(|claim| is_claim_of(&cluster_key.1, &claim.name_any()));
    let (mut own, foreign): (Vec<_>, Vec<_>) = claims
        .into_iter()
        .partition(|claim| claim.annotations().get(annotation::RESTORE) == Some(&uid));
    own.retain(|claim| claim.metadata.deletion_timestamp.is_none());

    let is_described =
        states.get(DESCRIBE).is_some_and(|job| matches!(job.phase, Phase::Succeeded(_)));
    let is_starting = states.values().any(|job| matches!(job.phase, Phase::Starting(_)));
    let facts = Facts {
        now: Timestamp::now(),
        is_deleted: restore.is_deleted(),
        spec: &spec,
        spec_error: restore.spec_error.as_deref(),
        status: &restore.status,
        ledger: &ledger,
        name: &cluster_key.1,
        cluster: cluster.as_ref().map(|cluster| target(cluster, &uid)),
        foreign_claims: foreign.iter().map(ResourceExt::name_any).collect(),
        own_claims: own.iter().map(ResourceExt::name_any).collect(),
        needed_claims: link
            .as_ref()
            .map(|link| needed_claims(&link.desired, &ledger).into_keys().collect()),
        missing_secret: match ledger.stage == Stage::Reading || is_starting {
            true => jobs.missing_secret().await?,
            false => None,
        },
        contents: match ledger.stage == Stage::Reading && is_described {
            true => jobs.result(DESCRIBE).await?,
            false => None,
        },
        jobs: states,
    };
    let mut decision = decide(&facts);

    if decision.finalizer {
        restore.set_finalizer(context, true).await?;
    }
    let writer = Writer {
        context,
        jobs: &jobs,
        key: &cluster_key,
        labels: restore.metadata.labels.clone().unwrap_or_default(),
        backup: decision
            .status
            .transfer
            .backup_name
            .as_ref()
            .unwrap_or(&spec.config.backup_name)
            .clone(),
        ledger: &ledger,
        cluster: cluster.as_ref(),
        link: link.as_ref(),
        claims: &own,
    };
    for write in &decision.writes {
        context.shared.check_lease()?;
        let mut status =
            StatusWriter { status: &mut decision.status.transfer, now: Timestamp::now() };
        match writer.make(write).await {
            Ok(()) => continue,
            Err(Hindrance::Api(error)) if error.is_transient() || error.code == 409 => {
                return Err(error);
            }
            Err(Hindrance::Api(error)) if status.status.is_finished() => return Err(error),
            Err(Hindrance::Api(error)) => {
                status.report(Activity::CreationRefused, format_args!("{error:.800}"));
                decision.next = Some(SLOW_POLL);
            }
            Err(Hindrance::Metad(failure)) => {
                status.report(
                    Activity::RenamingHosts,
                    format_args!("waiting for metad: {failure:.800}"),
                );
            }
        }
        break;
    }
    let before = restore.status.transfer.clone();
    restore.write_status(context, decision.status).await?;
    restore.announce_change(context, &before, &restore.status.transfer).await;
    restore.set_finalizer(context, decision.finalizer).await?;
    Ok(decision.next)
}

/// `None` if a later release or the official operator wrote the status.
async fn ledger_of(context: &Context, restore: &mut Restore) -> Result<Option<Ledger>, ApiError> {
    let mut status = restore.status.clone();
    if status.transfer.ledger.is_some() {
        return Ok(StatusWriter::ledger_in(&status.transfer));
    }
    if status.transfer.phase.is_empty() {
        return Ok(Some(Ledger::default()));
    }
    if !status.transfer.is_finished() {
        StatusWriter { status: &mut status.transfer, now: Timestamp::now() }.fail(
            &Cause::UnknownFormat
                .because("the official operator began this restore, and only it can go on"),
        );
        restore.write_status(context, status).await?;
    }
    Ok(None)
}

fn target(cluster: &ClusterObject, restore: &str) -> Target {
    let annotated = |key: &str| cluster.metadata.annotations.as_ref()?.get(key);
    let ready = cluster.status.condition("Ready");
    Target {
        is_ours: annotated(annotation::RESTORE).is_some_and(|uid| uid == restore),
        is_deleted: cluster.lifecycle().deleting,
        restoring: Restoring::of(annotated(annotation::RESTORING)),
        is_ready: cluster.status.is("Ready"),
        message: ready.map_or("no operator has looked at it yet".into(), |it| it.message.clone()),
    }
}

/// A StatefulSet takes a claim by its name, whatever its labels are.
fn is_claim_of(cluster: &str, claim: &str) -> bool {
    Component::ALL.into_iter().any(|component| {
        claim.rsplit_once(&format!("-{cluster}-{component}")).is_some_and(|(template, ordinal)| {
            let kind = template.strip_prefix(component.name()).unwrap_or_default();
            let is_template = ["-data", "-log", "-coredump"].contains(&kind)
                || ordinal_after("-data", kind).is_some();
            is_template && ordinal_after("", ordinal).is_some()
        })
    })
}
