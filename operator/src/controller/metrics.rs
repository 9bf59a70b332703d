//! What `/metrics` serves.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use nebula_crds::{Component, NebulaClusterStatus};
use nebula_meta_client::{
    Failure,
    proto::{JobKind, JobState},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text::encode_registry},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::backup_summary::{Summary, records};
use crate::{
    desired::Desired,
    facts::{Catalogue, Observed},
    live::cache::Key,
};

const CONDITION: Series =
    ("nebula_cluster_condition", "Whether the condition of that type is True");
const FINDING: Series = ("nebula_cluster_finding", "1 for each reason that status gives");
const PODS: Series = ("nebula_cluster_pods", "Pods that are wanted, ready or pending");
const HOSTS: Series = ("nebula_cluster_hosts", "Storage hosts by their state in metad");
const TO_MOVE: Series = (
    "nebula_cluster_partitions_to_move",
    "Partition copies that a drain or a balance has yet to move",
);
const SHORT: Series = (
    "nebula_cluster_partitions_short_of_replicas",
    "Partitions with fewer ONLINE copies than their replica factor",
);
const SKEW: Series = (
    "nebula_cluster_leader_skew",
    "The most partitions of one space that a host leads beyond its share",
);
const FAILED_JOBS: Series =
    ("nebula_cluster_failed_jobs", "Spaces whose newest data job failed or is being tried again");
const OPERATION_AGE: Series =
    ("nebula_cluster_operation_age_seconds", "For how long Progressing has been True, or 0");
const LAST_GOOD_BACKUP: Series = (
    "nebula_backup_last_success_timestamp_seconds",
    "When the newest good backup began, or 0 if there is none",
);
const BACKUP_FAILED: Series =
    ("nebula_backup_last_failed", "Whether the newest backup that has ended has failed");

/// A metric's name and help.
type Series = (&'static str, &'static str);
type Labels = Vec<(&'static str, Cow<'static, str>)>;
type Samples = Vec<(Series, Labels, f64)>;

pub struct Metrics {
    /// The series of the operator itself.
    registry: Registry,
    /// The series of the clusters, whose text can take megabytes.
    of_clusters: Registry,
    passes: Counter,
    errors: Counter,
    durations: Histogram,
    meta_calls: Family<[(&'static str, Cow<'static, str>); 2], Counter>,
    leader: Gauge,
    clusters: Clusters,
    backups: Clusters,
}

/// Each cluster's samples are replaced whole, so a series disappears when its finding or host does.
#[derive(Clone, Debug)]
struct Clusters {
    series: &'static [Series],
    samples: Arc<Mutex<BTreeMap<Key, Samples>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::default(),
            of_clusters: Registry::default(),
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
        metrics.of_clusters.register_collector(Box::new(metrics.clusters.clone()));
        metrics.of_clusters.register_collector(Box::new(metrics.backups.clone()));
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
    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode_registry(&mut text, &self.registry);
        for counter in ["reconciles", "reconcile_errors", "meta_calls"] {
            text = text.replace(
                &format!(" nebula_operator_{counter} "),
                &format!(" nebula_operator_{counter}_total "),
            );
        }
        let _ = encode_registry(&mut text, &self.of_clusters);
        text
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
            let labels = vec![("schedule", schedule.into())];
            all.entry((namespace, cluster)).or_default().extend([
                (LAST_GOOD_BACKUP, labels.clone(), last_good),
                (BACKUP_FAILED, labels, has_failed.into()),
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
        .map(|c| (CONDITION, vec![("type", c.kind.clone().into())], f64::from(c.status == "True")));
    let findings: std::collections::BTreeSet<_> =
        status.findings.iter().map(|f| (&f.reason, &f.severity)).collect();
    let findings = findings.into_iter().map(|(reason, severity)| {
        (
            FINDING,
            vec![("reason", reason.clone().into()), ("severity", severity.clone().into())],
            1.0,
        )
    });
    let began = status
        .condition("Progressing")
        .filter(|c| c.status == "True")
        .and_then(|c| c.last_transition_time.as_ref());
    let age = began.map_or(0, |began| Timestamp::now().duration_since(began.0).as_secs().max(0));
    conditions.chain(findings).chain([(OPERATION_AGE, Vec::new(), age as f64)]).collect()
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
            (
                PODS,
                vec![("component", component.name().into()), ("state", state.into())],
                count as f64,
            )
        })
    };
    Component::ALL.into_iter().flat_map(of_component).collect()
}

fn of_catalogue(catalogue: &Catalogue, status: &NebulaClusterStatus) -> Samples {
    let hosts = ["online", "offline", "unregistered"].map(|state| {
        let hosts = status.storaged.hosts.iter();
        let count = hosts.filter(|host| host.state.eq_ignore_ascii_case(state)).count();
        (HOSTS, vec![("state", state.into())], count as f64)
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
        (SHORT, short as f64),
        (SKEW, skew),
        (FAILED_JOBS, failed as f64),
        (TO_MOVE, to_move.into()),
    ];
    hosts.into_iter().chain(totals.map(|(series, value)| (series, Vec::new(), value))).collect()
}

impl Clusters {
    fn of(series: &'static [Series]) -> Self {
        Self { series, samples: Arc::default() }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Samples>> {
        self.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Clusters {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let clusters = self.lock();
        for &series in self.series {
            let mut family =
                encoder.encode_descriptor(series.0, series.1, None, MetricType::Gauge)?;
            for ((namespace, name), samples) in clusters.iter() {
                for (_, labels, value) in samples.iter().filter(|(of, ..)| *of == series) {
                    // The label is not called `cluster`, which many Prometheus setups use for the
                    // Kubernetes cluster.
                    let mut all = vec![("namespace", &**namespace), ("nebula_cluster", &**name)];
                    all.extend(labels.iter().map(|(label, value)| (*label, &**value)));
                    family.encode_family(&all)?.encode_gauge(value)?;
                }
            }
        }
        Ok(())
    }
}
