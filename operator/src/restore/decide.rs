//! Decides what a restore does next. Pure.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use jiff::Timestamp;
use nebula_crds::{
    Component::{self, Metad, Storaged},
    NebulaRestoreSpec, NebulaRestoreStatus,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::new_cluster::spec_of;
use crate::{
    desired::Restoring,
    job::{JobState, Phase},
    plan::List,
    store::{Cause, Contents, Member, Problem, check_name, check_settings},
    transfer::{Activity, POLL, SLOW_POLL, StatusWriter, obstacle, standstill},
};

pub(super) const DESCRIBE: &str = "describe";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Reading,
    Creating,
    Downloading,
    Renaming,
    Starting,
    /// It has failed. What it made stays until it is to be removed.
    Failed,
    Done,
}

/// What a restore must remember between passes. It is stored in `status.ledger`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    pub stage: Stage,
    /// When the stage last changed, or bytes were last fetched.
    pub progress_at: Timestamp,
    /// The new cluster's spec, until that cluster exists.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub spec: Value,
    /// The backup's members, each with its new zone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
    /// The new names of zones, by their old ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub zones: BTreeMap<String, String>,
    /// How many metads the new cluster has.
    pub metads: u32,
    /// Whether the cluster has been let start. From then on it may hold new data, and is never
    /// deleted by its restore.
    pub has_started: bool,
}

impl Ledger {
    /// The pods to fill. Every metad gets the same copy of the catalogue.
    pub fn pods(&self) -> impl Iterator<Item = (Component, u32, &Member)> {
        self.members.iter().flat_map(|member| match member.ordinal() {
            Some(ordinal) => vec![(Storaged, ordinal, member)],
            None => (0..self.metads).map(|ordinal| (Metad, ordinal, member)).collect(),
        })
    }
}

pub(super) fn download_step(component: Component, ordinal: u32) -> String {
    format!("fill-{component}-{ordinal}")
}

pub struct Facts<'a> {
    pub now: Timestamp,
    pub is_deleted: bool,
    pub spec: &'a NebulaRestoreSpec,
    pub spec_error: Option<&'a str>,
    pub status: &'a NebulaRestoreStatus,
    pub ledger: &'a Ledger,
    /// The new cluster's name.
    pub name: &'a str,
    /// The cluster of that name.
    pub cluster: Option<Target>,
    /// The claims that a cluster of that name would use, and that this restore did not make.
    pub foreign_claims: Vec<String>,
    /// Those that it did make, and that are not being deleted.
    pub own_claims: Vec<String>,
    /// The claims that the pods to fill need. `None` while the cluster's spec is unusable.
    pub needed_claims: Option<Vec<String>>,
    pub jobs: BTreeMap<String, JobState>,
    pub missing_secret: Option<String>,
    /// What the first Job printed, once it has succeeded.
    pub contents: Option<Contents>,
}

pub struct Target {
    /// Whether this restore made it.
    pub is_ours: bool,
    pub is_deleted: bool,
    pub restoring: Option<Restoring>,
    pub is_ready: bool,
    /// Why it is not Ready.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Describe,
    CreateCluster,
    CreateClaim(String),
    Download(Component, u32),
    DeleteJob(String),
    StartMetad,
    /// Renames the hosts and zones in the catalogue, and then lets the other daemons start.
    RenameAndStart,
    DeleteCluster,
    DeleteClaim(String),
}

pub struct Decision {
    pub status: NebulaRestoreStatus,
    pub ledger: Ledger,
    /// Each is made only if those before it succeeded.
    pub writes: Vec<Write>,
    pub finalizer: bool,
    /// When to look again. `None` for only after an edit.
    pub next: Option<Duration>,
}

pub fn decide(facts: &Facts<'_>) -> Decision {
    let (status, ledger) = (facts.status.clone(), facts.ledger.clone());
    let out = Decision { status, ledger, writes: Vec::new(), finalizer: true, next: Some(POLL) };
    let mut restore = Restore { facts, out };
    let is_running = facts.cluster.as_ref().is_some_and(|it| it.is_ours && it.restoring.is_none());
    restore.out.ledger.has_started |= is_running;
    match facts.ledger.stage {
        Stage::Done => (restore.out.finalizer, restore.out.next) = (false, None),
        Stage::Failed => restore.clean_up(),
        _ => {
            if let Err(problem) = restore.work() {
                restore.status().fail(&problem);
                restore.enter(Stage::Failed);
            }
        }
    }
    let ledger = restore.out.ledger.clone();
    restore.status().keep(&ledger);
    restore.out
}

/// A decision that is being made.
struct Restore<'a> {
    facts: &'a Facts<'a>,
    out: Decision,
}

impl Restore<'_> {
    fn work(&mut self) -> Result<(), Problem> {
        let (facts, stage) = (self.facts, self.facts.ledger.stage);
        if facts.is_deleted {
            return Err(Cause::Cancelled.because("the object was deleted before the restore ended"));
        }
        facts.spec_error.map_or(Ok(()), |error| Err(Cause::InvalidSpec.because(error)))?;
        self.check_name_is_free()?;
        match (stage, facts.cluster.as_ref().filter(|cluster| !cluster.is_deleted)) {
            (Stage::Reading, _) => self.read_manifest(),
            (Stage::Creating, _) => self.create_cluster(),
            (_, None) => Err(Cause::ClusterChanged.because("someone has deleted the new cluster")),
            (Stage::Downloading, Some(cluster)) => self.download(cluster),
            (Stage::Renaming, Some(cluster)) => self.rename(cluster),
            (_, Some(cluster)) => {
                self.await_ready(cluster);
                Ok(())
            }
        }
    }

    fn check_name_is_free(&self) -> Result<(), Problem> {
        let (facts, remedy) =
            (self.facts, "a restore never writes into what exists, so set newClusterName");
        if facts.cluster.as_ref().is_some_and(|cluster| !cluster.is_ours) {
            return Err(Cause::AlreadyExists
                .because(format_args!("cluster {} exists; {remedy}", facts.name)));
        }
        // Once daemons run, their StatefulSets make claims too.
        let claims = List(facts.foreign_claims.clone());
        if !claims.0.is_empty() && !matches!(facts.ledger.stage, Stage::Renaming | Stage::Starting)
        {
            return Err(
                Cause::AlreadyExists.because(format_args!("the claims {claims} exist; {remedy}"))
            );
        }
        Ok(())
    }

    fn read_manifest(&mut self) -> Result<(), Problem> {
        let facts = self.facts;
        check_settings(&facts.spec.config.store)?;
        check_name(&facts.spec.config.backup_name)?;
        if let Some(missing) = &facts.missing_secret {
            self.report(Activity::WaitingForSecret, missing);
            self.out.next = Some(SLOW_POLL);
            return Ok(());
        }
        let Some(contents) = &facts.contents else {
            match facts.jobs.get(DESCRIBE).map(|job| &job.phase) {
                None => self.out.writes.push(Write::Describe),
                Some(Phase::Failed(problem)) => return Err(problem.clone()),
                // Its log is gone.
                Some(Phase::Succeeded(_)) => {
                    self.out.writes.push(Write::DeleteJob(DESCRIBE.into()))
                }
                Some(_) => {}
            }
            self.report(
                Activity::CheckingStore,
                obstacle(&facts.jobs).as_deref().unwrap_or("reading the manifest"),
            );
            return Ok(());
        };
        let (spec, warning) = spec_of(contents, facts.spec, facts.name)?;
        let ledger = &mut self.out.ledger;
        ledger.zones = facts.spec.zones.clone().unwrap_or_default();
        ledger.metads =
            spec["metad"]["replicas"].as_u64().and_then(|it| it.try_into().ok()).unwrap_or(1);
        (ledger.spec, ledger.members) = (spec, contents.members.clone());
        for zone in ledger.members.iter_mut().filter_map(|member| member.zone.as_mut()) {
            *zone = ledger.zones.get(zone).unwrap_or(zone).clone();
        }
        let status = &mut self.out.status;
        (status.cluster_name, status.transfer.backup_name) =
            (Some(facts.name.into()), Some(contents.name.clone()));
        let warnings = contents.warnings.iter().take(10).map(|warning| format!("{warning:.3000}"));
        status.transfer.warnings = warnings.chain(warning).collect();
        self.report(Activity::CreatingCluster, "creating the cluster");
        self.enter(Stage::Creating);
        Ok(())
    }

    fn create_cluster(&mut self) -> Result<(), Problem> {
        match self.facts.cluster {
            None => self.out.writes.push(Write::CreateCluster),
            Some(_) => {
                self.out.ledger.spec = Value::Null;
                self.enter(Stage::Downloading);
            }
        }
        Ok(())
    }

    fn download(&mut self, cluster: &Target) -> Result<(), Problem> {
        let facts = self.facts;
        if cluster.restoring != Some(Restoring::Volumes) {
            return Err(Cause::ClusterChanged.because(
                "someone let the cluster start before its volumes were filled; delete it and its claims",
            ));
        }
        let Some(needed) = &facts.needed_claims else {
            self.report(
                Activity::WaitingForCluster,
                format_args!("the new cluster: {}", cluster.message),
            );
            return Ok(());
        };
        let missing = needed.iter().filter(|claim| !facts.own_claims.contains(claim));
        self.out.writes.extend(missing.cloned().map(Write::CreateClaim));
        if !self.out.writes.is_empty() && facts.jobs.keys().any(|step| step != DESCRIBE) {
            return Err(
                Cause::ClusterChanged.because("someone has deleted a claim of the new cluster")
            );
        }

        let (mut done, mut total, mut unfinished) = (0u64, 0u64, Vec::new());
        for (component, ordinal, member) in facts.ledger.pods() {
            let job = facts.jobs.get(&download_step(component, ordinal));
            total = total.saturating_add(member.bytes);
            match job {
                Some(JobState { phase: Phase::Succeeded(_), .. }) => {
                    done = done.saturating_add(member.bytes)
                }
                Some(JobState { phase: Phase::Failed(problem), terminating: false, .. }) => {
                    return Err(problem.clone());
                }
                Some(job) => {
                    (done, _) =
                        (done.saturating_add(job.phase.bytes().0), unfinished.push(component))
                }
                None => {
                    self.out.writes.push(Write::Download(component, ordinal));
                    unfinished.push(component);
                }
            }
        }
        if self.status().set_bytes(done, total) {
            self.out.ledger.progress_at = facts.now;
        }
        for (kind, component) in [("MetadComplete", Metad), ("StoragedComplete", Storaged)] {
            self.status().set_condition(kind, !unfinished.contains(&component), "Downloading");
        }
        if unfinished.is_empty() {
            self.report(Activity::RenamingHosts, "starting metad");
            self.enter(Stage::Renaming);
            return Ok(());
        }
        let newest_job = facts.jobs.values().map(|job| job.created).max().unwrap_or_default();
        if self.out.writes.is_empty() {
            let since = self.out.ledger.progress_at.max(newest_job);
            standstill(since, facts.now, &facts.status.transfer.message).map_or(Ok(()), Err)?;
        }
        let obstacle = facts.missing_secret.clone().or_else(|| obstacle(&facts.jobs));
        self.report(Activity::Downloading, obstacle.as_deref().unwrap_or("filling the volumes"));
        Ok(())
    }

    fn rename(&mut self, cluster: &Target) -> Result<(), Problem> {
        let Some(restoring) = cluster.restoring else {
            self.enter(Stage::Starting);
            return Ok(());
        };
        // No Job may still write when a daemon opens the files.
        if self.delete_downloads() {
            return Ok(());
        }
        match &self.facts.needed_claims {
            None => self.report(
                Activity::WaitingForCluster,
                format_args!("the new cluster: {}", cluster.message),
            ),
            Some(needed) if needed.iter().any(|claim| !self.facts.own_claims.contains(claim)) => {
                return Err(
                    Cause::ClusterChanged.because("someone has deleted a claim of the new cluster")
                );
            }
            Some(_) => self.out.writes.push(match restoring {
                Restoring::Volumes => Write::StartMetad,
                Restoring::Catalogue => Write::RenameAndStart,
            }),
        }
        Ok(())
    }

    fn await_ready(&mut self, cluster: &Target) {
        if !cluster.is_ready {
            return self.report(Activity::StartingCluster, &cluster.message);
        }
        self.report(Activity::Complete, format_args!("cluster {} is Ready", self.facts.name));
        (self.out.ledger.members, self.out.ledger.zones) = Default::default();
        self.enter(Stage::Done);
    }

    /// A cluster that has never started holds nothing but a part of the backup.
    fn clean_up(&mut self) {
        let facts = self.facts;
        if self.delete_downloads() {
            return;
        }
        let cluster = facts.cluster.as_ref().filter(|cluster| cluster.is_ours);
        let has_leftovers =
            !self.out.ledger.has_started && (cluster.is_some() || !facts.own_claims.is_empty());
        if !has_leftovers || !(facts.is_deleted || facts.spec.auto_remove_failed == Some(true)) {
            (self.out.finalizer, self.out.next) = (has_leftovers, None);
            return;
        }
        // The cluster goes first. Its deletion fails if it has been let start since it was read.
        self.out.writes.extend(cluster.filter(|it| !it.is_deleted).map(|_| Write::DeleteCluster));
        self.out.writes.extend(facts.own_claims.iter().cloned().map(Write::DeleteClaim));
    }

    /// Returns whether any is left.
    fn delete_downloads(&mut self) -> bool {
        let downloads = || self.facts.jobs.iter().filter(|(step, _)| *step != DESCRIBE);
        let undeleted = downloads().filter(|(_, job)| !job.terminating);
        self.out.writes.extend(undeleted.map(|(step, _)| Write::DeleteJob(step.clone())));
        downloads().next().is_some()
    }

    fn enter(&mut self, stage: Stage) {
        (self.out.ledger.stage, self.out.ledger.progress_at) = (stage, self.facts.now);
        (self.out.writes, self.out.next) = (Vec::new(), Some(Duration::ZERO));
    }

    fn status(&mut self) -> StatusWriter<'_> {
        StatusWriter { status: &mut self.out.status.transfer, now: self.facts.now }
    }

    fn report(&mut self, activity: Activity, message: impl Display) {
        self.status().report(activity, message);
    }
}
