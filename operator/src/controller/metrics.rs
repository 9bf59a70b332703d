//! What `/metrics` serves.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use nebula_crds::{Component, NebulaClusterStatus};
use nebula_meta_client::{
    Failure,
    proto::{JobKind, JobState},
};
use prometheus_client::{
    encoding::text::encode_registry,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{
    backup_summary::{Summary, records},
    samples::{Clusters, Label, Samples, Series},
};
use crate::{
    desired::Desired,
    facts::{Catalogue, Observed},
    live::cache::Key,
};

const CONDITION: Series = Series {
    name: "nebula_cluster_condition",
    help: "Whether the condition of that type is True",
    labels: &["type"],
};
const FINDING: Series = Series {
    name: "nebula_cluster_finding",
    help: "1 for each reason that status gives",
    labels: &["reason", "severity"],
};
const PODS: Series = Series {
    name: "nebula_cluster_pods",
    help: "Pods that are wanted, ready or pending",
    labels: &["component", "state"],
};
const HOSTS: Series = Series {
    name: "nebula_cluster_hosts",
    help: "Storage hosts by their state in metad",
    labels: &["state"],
};
const TO_MOVE: Series = Series {
    name: "nebula_cluster_partitions_to_move",
    help: "Partition copies that a drain or a balance has yet to move",
    labels: &[],
};
const SHORT: Series = Series {
    name: "nebula_cluster_partitions_short_of_replicas",
    help: "Partitions with fewer ONLINE copies than their replica factor",
    labels: &[],
};
const SKEW: Series = Series {
    name: "nebula_cluster_leader_skew",
    help: "The most partitions of one space that a host leads beyond its share",
    labels: &[],
};
const FAILED_JOBS: Series = Series {
    name: "nebula_cluster_failed_jobs",
    help: "Spaces whose newest data job failed or is being tried again",
    labels: &[],
};
const OPERATION_AGE: Series = Series {
    name: "nebula_cluster_operation_age_seconds",
    help: "For how long Progressing has been True, or 0",
    labels: &[],
};
const LAST_GOOD_BACKUP: Series = Series {
    name: "nebula_backup_last_success_timestamp_seconds",
    help: "When the newest good backup began, or 0 if there is none",
    labels: &["schedule"],
};
const BACKUP_FAILED: Series = Series {
    name: "nebula_backup_last_failed",
    help: "Whether the newest backup that has ended has failed",
    labels: &["schedule"],
};

pub struct Metrics {
    /// The series of the operator itself.
    registry: Registry,
    passes: Counter,
    errors: Counter,
    durations: Histogram,
    meta_calls: Family<[(&'static str, Label); 2], Counter>,
    leader: Gauge,
    clusters: Clusters,
    backups: Clusters,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::default(),
            passes: Counter::default(),
            errors: Counter::default(),
            durations: Histogram::new(exponential_buckets(0.001, 4.0, 9)),
            meta_calls: Family::default(),
            leader: Gauge::default(),
            clusters: Clusters::of(&[
                CONDITION,
                FINDING,
                PODS,
                HOSTS,
                TO_MOVE,
                SHORT,
                SKEW,
                FAILED_JOBS,
                OPERATION_AGE,
            ]),
            backups: Clusters::of(&[LAST_GOOD_BACKUP, BACKUP_FAILED]),
        };
        let registry = metrics.registry.sub_registry_with_prefix("nebula_operator");
        registry.register("reconciles", "Passes over a cluster", metrics.passes.clone());
        registry.register(
            "reconcile_errors",
            "Passes that could not be completed",
            metrics.errors.clone(),
        );
        registry.register(
            "reconcile_duration_seconds",
            "How long a pass takes",
            metrics.durations.clone(),
        );
        registry.register(
            "meta_calls",
            "MetaAdmin calls by method and outcome",
            metrics.meta_calls.clone(),
        );
        registry.register(
            "leader",
            "Whether this replica is the one that acts",
            metrics.leader.clone(),
        );
        metrics
    }
}

impl Metrics {
    /// In Prometheus' own text format, which names a counter's family with its `_total`.
    pub(super) fn texts(&self) -> impl Iterator<Item = String> + use<> {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode_registry(&mut text, &self.registry);
        for counter in ["reconciles", "reconcile_errors", "meta_calls"] {
            text = text.replace(
                &format!(" nebula_operator_{counter} "),
                &format!(" nebula_operator_{counter}_total "),
            );
        }
        [text].into_iter().chain(self.clusters.texts()).chain(self.backups.texts())
    }

    pub(super) fn set_leader(&self) {
        self.leader.set(1);
    }

    pub(super) fn count_pass(&self, took: Duration, failed: bool) {
        self.passes.inc();
        self.errors.inc_by(failed.into());
        self.durations.observe(took.as_secs_f64());
    }

    pub(super) fn count_meta_call(&self, method: &'static str, failure: Option<&Failure>) {
        let code = failure.map_or("OK".into(), |failure| failure.label().into());
        self.meta_calls.get_or_create(&[("method", method.into()), ("code", code)]).inc();
    }

    pub(super) fn add_cluster(&self, key: &Key) {
        self.clusters.lock().insert(key.clone(), Vec::new());
    }

    pub(super) fn forget_cluster(&self, key: &Key) {
        self.clusters.lock().remove(key);
    }

    /// Replaces the samples of the backups in `namespace`, or in all.
    pub(super) fn set_backups(&self, namespace: Option<&str>, backups: &BTreeMap<Key, Summary>) {
        let mut all = self.backups.lock();
        all.retain(|key, _| namespace.is_some_and(|own| key.0 != own));
        for ([namespace, cluster, schedule], record) in records(backups) {
            let last_good = record.last_good.map_or(0, Timestamp::as_second) as f64;
            let has_failed = record.last_ended.is_some_and(|(_, has_failed)| has_failed);
            all.entry((namespace, cluster)).or_default().extend([
                LAST_GOOD_BACKUP.sample([schedule.clone().into()], last_good),
                BACKUP_FAILED.sample([schedule.into()], has_failed.into()),
            ]);
        }
    }

    /// What could not be read has no sample, rather than a zero.
    pub(super) fn set_cluster(
        &self,
        key: &Key,
        status: &NebulaClusterStatus,
        facts: Option<(&Desired, &Observed)>,
    ) {
        let mut samples = of_status(status);
        if let Some((desired, seen)) = facts {
            samples.extend(of_pods(desired, seen));
            samples.extend(seen.meta.iter().flat_map(|catalogue| of_catalogue(catalogue, status)));
        }
        samples.shrink_to_fit();
        // A pass can end after its cluster was deleted, and must not add that cluster's series
        // again.
        self.clusters.lock().entry(key.clone()).and_modify(|known| *known = samples);
    }
}

fn of_status(status: &NebulaClusterStatus) -> Samples {
    let conditions = status
        .conditions
        .iter()
        .map(|c| CONDITION.sample([c.kind.clone().into()], f64::from(c.status == "True")));
    let findings: std::collections::BTreeSet<_> =
        status.findings.iter().map(|f| (&f.reason, &f.severity)).collect();
    let findings = findings.into_iter().map(|(reason, severity)| {
        FINDING.sample([reason.clone().into(), severity.clone().into()], 1.0)
    });
    let began = status
        .condition("Progressing")
        .filter(|c| c.status == "True")
        .and_then(|c| c.last_transition_time.as_ref());
    let age = began.map_or(0, |began| Timestamp::now().duration_since(began.0).as_secs().max(0));
    conditions.chain(findings).chain([OPERATION_AGE.sample([], age as f64)]).collect()
}

fn of_pods(desired: &Desired, seen: &Observed) -> Samples {
    let of_component = |component: Component| {
        let (pods, wanted) = (
            &seen.objects.components[component].pods,
            desired.components[component].replicas as usize,
        );
        let ready = pods.values().filter(|pod| pod.is_up()).count();
        let pending = pods.values().filter(|pod| !pod.has_run && !pod.terminating).count();
        [("wanted", wanted), ("ready", ready), ("pending", pending)].map(|(state, count)| {
            PODS.sample([component.name().into(), state.into()], count as f64)
        })
    };
    Component::ALL.into_iter().flat_map(of_component).collect()
}

fn of_catalogue(catalogue: &Catalogue, status: &NebulaClusterStatus) -> Samples {
    let hosts = ["online", "offline", "unregistered"].map(|state| {
        let hosts = status.storaged.hosts.iter();
        let count = hosts.filter(|host| host.state.eq_ignore_ascii_case(state)).count();
        HOSTS.sample([state.into()], count as f64)
    });
    let (mut short, mut skew, mut failed) = (0, 0.0f64, 0);
    for space in &catalogue.spaces {
        let online =
            |hosts: &[u32]| hosts.iter().filter(|index| catalogue.at(**index).online).count();
        short += space
            .partitions
            .iter()
            .filter(|partition| online(&partition.hosts) < space.replica_factor)
            .count();
        skew = catalogue.leader_surpluses(space).map(|(surplus, _)| surplus).fold(skew, f64::max);
        let newest = space
            .jobs
            .iter()
            .find(|job| matches!(job.kind(), JobKind::AcrossZones | JobKind::WithinZones));
        let debt = status.ledger.spaces.iter().find(|debt| debt.space == space.id);
        let retrying =
            debt.and_then(|debt| debt.attempt.as_ref()).is_some_and(|attempt| attempt.tries > 1);
        failed +=
            usize::from(retrying || newest.is_some_and(|job| job.state() == JobState::Failed));
    }
    let to_move = status.storaged.movement.map_or(0, |movement| movement.left);
    let totals = [
        SHORT.sample([], short as f64),
        SKEW.sample([], skew),
        FAILED_JOBS.sample([], failed as f64),
        TO_MOVE.sample([], to_move.into()),
    ];
    hosts.into_iter().chain(totals).collect()
}
