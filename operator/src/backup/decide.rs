//! Decides what a backup does next. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use nebula_crds::{Component::Storaged, NebulaBackupSpec, NebulaBackupStatus, format_bytes};

use super::ledger::{Access, Ledger, Member, Stage, Step};
use crate::{
    desired::{digest, text},
    facts::{Objects, Pod},
    job::{JobState, Phase, Report},
    store::{Cause, Problem, check_settings},
    transfer::{Activity, POLL, SLOW_POLL, StatusWriter, obstacle, standstill},
};

/// A checkpoint fails whenever a space is created or a daemon restarts during it.
const MOST_ATTEMPTS: u32 = 5;

pub struct Facts<'a> {
    pub now: Timestamp,
    /// The object's namespace and name, with a slash between.
    pub name: &'a str,
    pub uid: &'a str,
    pub is_deleted: bool,
    pub spec: &'a NebulaBackupSpec,
    pub spec_error: Option<&'a str>,
    pub status: &'a NebulaBackupStatus,
    pub ledger: &'a Ledger,
    /// `None` if the cluster does not exist, or does not allow this backup.
    pub source: Option<Source>,
    /// Whether Jobs may be run in the cluster's namespace with this object's settings.
    pub may_run_jobs: bool,
    /// The cluster's pods and claims.
    pub objects: &'a Objects,
    pub jobs: BTreeMap<String, JobState>,
    pub missing_secret: Option<String>,
    /// Read while Preparing. `None` if the cluster has no pods yet.
    pub access: Option<Result<(Access, Access), Problem>>,
    /// Read once the cluster is held. `None` if metad did not answer.
    pub layout: Option<Result<Layout, Problem>>,
    /// Those of `hosts_to_unblock` that did not answer in this pass.
    pub still_blocked: BTreeSet<u32>,
    /// The unfinished restores of this backup. Read once the object is deleted.
    pub restores: Vec<String>,
}

/// The cluster that is backed up.
pub struct Source {
    pub uid: String,
    /// The backup that it is held still for.
    pub holder: Option<String>,
    /// What it says this backup waits for.
    pub wait: Option<String>,
}

/// What a checkpoint covers.
pub struct Layout {
    pub members: BTreeSet<Member>,
    pub spaces: Vec<i32>,
    pub warnings: Vec<String>,
}

pub struct Decision {
    pub status: NebulaBackupStatus,
    pub ledger: Ledger,
    /// The steps whose Jobs go.
    pub delete: Vec<String>,
    pub create: Vec<Step>,
    pub finalizer: bool,
    /// When to look again. `None` for only after an edit.
    pub next: Option<Duration>,
}

/// The storaged to unblock before `decide`. While Checkpointing, a Job that someone has deleted may
/// have left them blocked.
pub fn hosts_to_unblock(
    ledger: &Ledger,
    jobs: &BTreeMap<String, JobState>,
    objects: &Objects,
) -> BTreeSet<u32> {
    let is_at_work =
        ledger.stage == Stage::Checkpointing && jobs.contains_key(&Step::Checkpoint.to_string());
    // A block ends with the daemon's process.
    let may_run = |ordinal: &&u32| {
        let pod = objects.components[Storaged].pods.get(ordinal);
        pod.is_some_and(|pod| pod.has_run && pod.ip.is_some())
    };
    ledger.blocked.iter().filter(|_| !is_at_work).filter(may_run).copied().collect()
}

pub fn decide(facts: &Facts<'_>) -> Decision {
    let out = Decision {
        status: facts.status.clone(),
        ledger: facts.ledger.clone(),
        delete: Vec::new(),
        create: Vec::new(),
        finalizer: true,
        next: Some(POLL),
    };
    let mut backup = Backup { facts, out };
    match facts.ledger.stage {
        Stage::Stopping => backup.stop_checkpoint(),
        Stage::Cleaning => backup.clean_up(),
        Stage::Done => backup.rest(),
        _ => {
            if let Err(problem) = backup.work() {
                backup.status().fail(&problem);
                backup.abandon();
            }
        }
    }
    let ledger = backup.out.ledger.clone();
    if facts.status.transfer.ledger.is_some()
        || ledger != *facts.ledger
        || ledger.stage != Stage::Done
    {
        backup.status().keep(&ledger);
    }
    backup.out
}

/// A decision that is being made.
pub(super) struct Backup<'a> {
    pub(super) facts: &'a Facts<'a>,
    pub(super) out: Decision,
}

impl<'a> Backup<'a> {
    fn work(&mut self) -> Result<(), Problem> {
        let (facts, stage) = (self.facts, self.facts.ledger.stage);
        if facts.is_deleted {
            return Err(Cause::Cancelled.because("the object was deleted before the backup ended"));
        }
        facts.spec_error.map_or(Ok(()), |error| Err(Cause::InvalidSpec.because(error)))?;
        if stage == Stage::Preparing {
            return self.prepare();
        }
        let source = facts.source.as_ref().filter(|source| source.uid == facts.ledger.cluster);
        match (stage, source) {
            // All the files are in the store by now.
            (Stage::Committing, _) if facts.may_run_jobs => self.commit(),
            (_, None) => Err(Cause::ClusterChanged
                .because("the cluster has been deleted, or no longer allows this backup")),
            (Stage::Checking, _) => self.check(),
            (Stage::Waiting, Some(source)) => self.begin_when_held(source),
            (_, Some(source)) if source.holder.as_deref() != Some(facts.name) => {
                self.retry(Cause::ClusterChanged.because("the cluster was no longer held still"))
            }
            (Stage::Checkpointing, _) => self.checkpoint(),
            _ => self.upload(),
        }
    }

    fn prepare(&mut self) -> Result<(), Problem> {
        let (facts, config) = (self.facts, &self.facts.spec.config);
        check_settings(&config.store)?;
        self.out.next = Some(SLOW_POLL);
        let Some(source) = &facts.source else {
            let (own, name) =
                (facts.name.split('/').next().unwrap_or_default(), &config.cluster_name);
            // One message for both cases, so that it tells no tenant what another has.
            self.report(Activity::WaitingForCluster, match text(&config.cluster_namespace) {
                Some(other) if other != own => format!(
                    "there is no cluster {other}/{name} that allows backups from here; its owner \
                     can annotate it with nebula-graph.io/allow-backups-from={own}"
                ),
                _ => format!("there is no cluster {name} in namespace {own}"),
            });
            return Ok(());
        };
        match (&facts.missing_secret, facts.access.clone().transpose()?) {
            (Some(missing), _) => self.report(Activity::WaitingForSecret, missing),
            (None, None) => self.report(Activity::WaitingForCluster, "the cluster has no pods"),
            (None, access) => {
                (self.out.ledger.cluster, self.out.ledger.access) = (source.uid.clone(), access);
                self.report(Activity::CheckingStore, "trying the store");
                self.enter(Stage::Checking);
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), Problem> {
        if let Some(reports) =
            self.run(&[Step::Check], Activity::CheckingStore, "trying the store")?
        {
            let has_earlier = reports.iter().any(|report| report.has_earlier);
            self.out.status.kind = Some(if has_earlier { "incr" } else { "full" }.into());
            self.enter(Stage::Waiting);
        }
        Ok(())
    }

    fn begin_when_held(&mut self, source: &Source) -> Result<(), Problem> {
        let is_held = source.holder.as_deref() == Some(self.facts.name);
        let Some(layout) = self.facts.layout.as_ref().filter(|_| is_held) else {
            let wait = source.wait.as_deref().unwrap_or("waiting for the cluster to be held still");
            self.report(Activity::WaitingForCluster, wait);
            // The hold usually comes within one pass over the cluster.
            self.out.next = Some(if source.wait.is_some() { SLOW_POLL } else { POLL / 4 });
            return Ok(());
        };
        let (layout, addresses) = (layout.as_ref().map_err(Problem::clone)?, self.addresses());
        let ledger = &mut self.out.ledger;
        (ledger.attempts, ledger.addresses) = (ledger.attempts + 1, addresses);
        (ledger.spaces, ledger.checkpoints) = (layout.spaces.clone(), layout.members.clone());
        let pods = layout.members.iter().map(|member| member.pod());
        ledger.blocked = pods.filter(|pod| pod.0 == Storaged).map(|pod| pod.1).collect();

        let status = &mut self.out.status.transfer;
        let time = self.facts.now.strftime("%Y-%m-%d-%H%M%S");
        status.backup_name = Some(format!("{time}-{:.8}", self.facts.uid));
        status.warnings.clone_from(&layout.warnings);
        if text(&self.facts.spec.config.base_backup_name)
            .is_some_and(|it| it.starts_with("BACKUP_"))
        {
            status.warnings.push(
                "baseBackupName is a backup of the enterprise edition's program, which cannot be \
                 read; this backup is whole without it"
                    .into(),
            );
        }
        self.report(Activity::Checkpointing, "making checkpoints");
        self.enter(Stage::Checkpointing);
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<(), Problem> {
        let phase = self.job(Step::Checkpoint).map(|job| &job.phase);
        // The Job calls pods by address, and an address that is given up may go to any other pod.
        let has_moved = self.addresses() != self.facts.ledger.addresses;
        let setback = match phase {
            Some(Phase::Succeeded(_) | Phase::Failed(_)) => None,
            _ if has_moved => Some("a pod of the cluster was replaced"),
            Some(Phase::Silent) => Some("the Job went silent, or its log could not be read"),
            _ => None,
        };
        if let Some(setback) = setback {
            return self.retry(Cause::CheckpointFailed.because(setback));
        }
        match self.run(&[Step::Checkpoint], Activity::Checkpointing, "making checkpoints") {
            Ok(None) => {}
            Ok(Some(reports)) => {
                for report in reports {
                    let blocked =
                        SignedDuration::from_millis(report.blocked_milliseconds.cast_signed());
                    self.out.status.writes_blocked = Some(format!("{blocked:#}"));
                    self.out.status.transfer.warnings.extend(report.warnings.clone());
                }
                self.out.ledger.blocked.clear();
                self.report(Activity::Uploading, "sending what the store lacks");
                self.enter(Stage::Uploading);
            }
            Err(problem)
                if matches!(problem.cause, Cause::CheckpointFailed | Cause::Interrupted) =>
            {
                return self.retry(problem);
            }
            Err(problem) => return Err(problem),
        }
        Ok(())
    }

    fn upload(&mut self) -> Result<(), Problem> {
        let members = &self.facts.ledger.checkpoints;
        let (mut done, mut total) = (0, 0);
        for member in members {
            let Some(job) = self.job(Step::Upload(*member)) else { continue };
            let (its_done, its_total) = job.phase.bytes();
            (done, total) = (done + its_done, total + its_total);
            if self.keeps_volume_from_daemon(*member, job) {
                self.out.delete.push(Step::Upload(*member).to_string());
            }
        }
        let known_total = self.facts.status.transfer.bytes_total.unsigned_abs();
        if self.status().set_bytes(done, total.max(known_total)) {
            self.out.ledger.progress_at = self.facts.now;
        }
        let steps: Vec<_> = members.iter().copied().map(Step::Upload).collect();
        if let Some(reports) =
            self.run(&steps, Activity::Uploading, "sending what the store lacks")?
        {
            let sent: u64 = reports.iter().map(|report| report.sent).sum();
            self.out.status.bytes_sent = sent.try_into().ok();
            // Each upload has removed its own.
            self.out.ledger.checkpoints.clear();
            self.report(Activity::Committing, "writing the manifest");
            self.enter(Stage::Committing);
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Problem> {
        if let Some(reports) =
            self.run(&[Step::Commit], Activity::Committing, "writing the manifest")?
        {
            let known_total = self.facts.status.transfer.bytes_total.unsigned_abs();
            let bytes = reports.iter().map(|it| it.bytes).find(|it| *it > 0).unwrap_or(known_total);
            self.status().set_bytes(bytes, bytes);
            let sent = format_bytes(self.facts.status.bytes_sent.unwrap_or(0).unsigned_abs());
            let message =
                format!("the backup has {}, of which {sent} had to be sent", format_bytes(bytes));
            self.report(Activity::Complete, message);
            self.enter(Stage::Cleaning);
        }
        Ok(())
    }

    /// Starts the Jobs that are missing. Returns their reports once all have succeeded.
    fn run(
        &mut self,
        steps: &[Step],
        activity: Activity,
        message: &str,
    ) -> Result<Option<Vec<&'a Report>>, Problem> {
        let (facts, mut reports, mut missing) = (self.facts, Vec::new(), Vec::new());
        for step in steps {
            match self.job(*step) {
                None => missing.push(*step),
                Some(JobState { phase: Phase::Succeeded(report), .. }) => reports.push(report),
                // One that is being deleted is started again once it is gone.
                Some(JobState { terminating: true, .. }) => {}
                Some(JobState { phase: Phase::Failed(problem), .. }) => return Err(problem.clone()),
                Some(_) => {}
            }
        }
        if reports.len() == steps.len() {
            return Ok(Some(reports));
        }
        // The time in which no operator ran to create the Jobs does not count.
        let was_refused = facts.status.transfer.reason == Activity::CreationRefused.to_string();
        let newest_job = facts.jobs.values().map(|job| job.created).max().unwrap_or_default();
        let since = self.out.ledger.progress_at.max(newest_job);
        if missing.is_empty() || was_refused {
            standstill(since, facts.now, &facts.status.transfer.message).map_or(Ok(()), Err)?;
        }
        let obstacle = facts.missing_secret.clone().or_else(|| obstacle(&facts.jobs));
        self.report(activity, obstacle.as_deref().unwrap_or(message));
        self.out.create = missing;
        Ok(None)
    }

    /// Begins again with a new checkpoint, once this one is cleaned up after.
    fn retry(&mut self, problem: Problem) -> Result<(), Problem> {
        let attempts = self.facts.ledger.attempts;
        if attempts >= MOST_ATTEMPTS {
            return Err(problem.cause.because(format_args!("{problem} (attempt {attempts})")));
        }
        self.report(Activity::Retrying, format_args!("attempt {attempts} is given up: {problem}"));
        self.out.ledger.setback = Some(problem.message);
        self.abandon();
        Ok(())
    }

    fn abandon(&mut self) {
        let facts = self.facts;
        self.out.ledger.checkpoints.retain(|member| {
            let upload = facts.jobs.get(&Step::Upload(*member).to_string());
            !upload.is_some_and(|job| matches!(job.phase, Phase::Succeeded(_)))
        });
        let may_block = facts.ledger.stage == Stage::Checkpointing;
        self.enter(if may_block { Stage::Stopping } else { Stage::Cleaning });
    }

    /// Most volumes attach to one node at a time, so a Job that stays behind when the daemon's pod
    /// moves would keep the daemon from starting.
    pub(super) fn keeps_volume_from_daemon(&self, member: Member, job: &JobState) -> bool {
        let nodes = self.pod(member).and_then(|pod| pod.node.as_ref()).zip(job.node.as_ref());
        !job.terminating && !job.phase.has_ended() && nodes.is_some_and(|(one, other)| one != other)
    }

    fn addresses(&self) -> String {
        let components = &self.facts.objects.components;
        let pods = components[nebula_crds::Component::Metad].pods.values();
        let addresses: Vec<_> =
            pods.chain(components[Storaged].pods.values()).filter_map(|it| it.ip).collect();
        digest(format!("{addresses:?}"))
    }

    fn pod(&self, member: Member) -> Option<&'a Pod> {
        let (component, ordinal) = member.pod();
        self.facts.objects.components[component].pod(ordinal)
    }

    pub(super) fn job(&self, step: Step) -> Option<&'a JobState> {
        self.facts.jobs.get(&step.to_string())
    }

    pub(super) fn enter(&mut self, stage: Stage) {
        (self.out.ledger.stage, self.out.ledger.progress_at) = (stage, self.facts.now);
        (self.out.create, self.out.delete, self.out.next) = (vec![], vec![], Some(Duration::ZERO));
    }

    pub(super) fn status(&mut self) -> StatusWriter<'_> {
        StatusWriter { status: &mut self.out.status.transfer, now: self.facts.now }
    }

    pub(super) fn report(&mut self, activity: Activity, message: impl Display) {
        self.status().report(activity, message);
    }
}
