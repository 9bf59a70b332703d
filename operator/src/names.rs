//! Names, labels and annotations. They are stored in clusters, so none may change.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{Component, NebulaClusterSpec};

pub const FINALIZER: &str = "apps.nebula-graph.io/cluster-cleanup";
/// The daemons' working directory.
pub const HOME: &str = "/usr/local/nebula";
/// How the argument that lists the metads begins.
pub const METADS_FLAG: &str = "--meta_server_addrs=";
pub const ZONE_GATE: &str = "nebula-graph.io/zone";
pub const LOAD_GATE: &str = "nebula-graph.io/load";
/// Selects what the operator made, for any cluster.
pub const MANAGED: &str =
    "app.kubernetes.io/name=nebula-graph,app.kubernetes.io/managed-by=nebula-operator";

pub mod label {
    pub const CLUSTER: &str = "app.kubernetes.io/cluster";
    pub const COMPONENT: &str = "app.kubernetes.io/component";
    pub const ZONE: &str = "topology.kubernetes.io/zone";
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
    /// On a pod: the start time of the container that was seen caught up.
    pub const CAUGHT_UP: &str = "nebula-graph.io/caught-up";
    /// On a Job and its pods: the UID of the NebulaBackup or NebulaRestore that it works for.
    pub const JOB_OWNER: &str = "nebula-graph.io/job-owner";
    /// On a Job and its pods: which part of that work it does.
    pub const JOB_STEP: &str = "nebula-graph.io/job-step";
    /// On a Secret: the cluster for whose root the operator generated it.
    pub const GENERATED_FOR: &str = "nebula-graph.io/generated-for";
    /// On a NebulaBackup: the NebulaCronBackup that made it.
    pub const CRON_BACKUP: &str = "apps.nebula-graph.io/cron-backup";
}

pub mod annotation {
    /// On an object or a pod template: the digest of what was rendered.
    pub const APPLIED: &str = "nebula-graph.io/applied-hash";
    /// On an object: the keys of the user's annotations, so that removed ones can go.
    pub const ANNOTATION_KEYS: &str = "nebula-graph.io/annotations";
    /// On a pod or a claim: the user's labels as last applied.
    pub const LABELS: &str = "nebula-graph.io/labels";
    /// On a pod: the digest of the settings that need a restart.
    pub const RESTART_HASH: &str = "nebula-graph.io/restart-hash";
    /// On a pod: the digest of the flags that need a restart but are not in `RESTART_HASH`.
    pub const STARTUP_FLAGS: &str = "nebula-graph.io/startup-flags";
    /// On a pod: the digest of the settings that say where it may run.
    pub const PLACEMENT_HASH: &str = "nebula-graph.io/placement-hash";
    /// On a pod: the one zone that it was let into.
    pub const ZONE: &str = "nebula-graph.io/zone";
    /// On a claim: `started`, `joined` or `left`.
    pub const MEMBERSHIP: &str = "nebula-graph.io/membership";
    /// On a claim: the claim template that it was made from, once that StatefulSet is replaced.
    pub const MADE_FOR: &str = "nebula-graph.io/made-for";
    /// On a claim: the bytes that the spec asked of it, when it was grown or suspended.
    pub const ASKED_SIZE: &str = "nebula-graph.io/asked-size";
    /// On a StatefulSet: the template that pods return to while a new one is on trial.
    pub const GOOD_TEMPLATE: &str = "nebula-graph.io/last-good-template";
    /// On an adopted StatefulSet: its daemons stay root, which owns their files.
    pub const RAN_AS_ROOT: &str = "nebula-graph.io/ran-as-root";
    /// On a ConfigMap, which outlasts a suspend: who picks the daemons' user id.
    pub const RUN_AS: &str = "nebula-graph.io/run-as";
    /// On a ConfigMap: the settings that may not change, for when there is no StatefulSet.
    pub const LAYOUT: &str = "nebula-graph.io/layout";
    /// On a ConfigMap: every run-time flag that the user has set, now or earlier.
    pub const RUNTIME_FLAGS: &str = "nebula-graph.io/runtime-flags";
    /// On an adopted Service: the digest of the spec's settings that the official operator ignored.
    /// They stay ignored until they are edited.
    pub const DORMANT: &str = "nebula-graph.io/dormant-settings";
    /// On a pod: the cluster's `RESTART_TIMESTAMP` when it was made.
    pub const CLUSTER_RESTART: &str = "nebula-graph.io/cluster-restart-timestamp";
    /// On a lease: its holder's `--watch-namespaces`.
    pub const SHARD_NAMESPACES: &str = "nebula-graph.io/watch-namespaces";
    /// On a lease: its holder's `--nebula-object-selector`.
    pub const SHARD_SELECTOR: &str = "nebula-graph.io/object-selector";
    /// On a cluster and its first claims: the UID of the NebulaRestore that made them.
    pub const RESTORE: &str = "nebula-graph.io/restore";
    /// On a cluster whose restore is not finished: `volumes` or `catalogue`.
    pub const RESTORING: &str = "nebula-graph.io/restoring";

    /// Set by users on a cluster: the other namespaces that may back it up, with commas between.
    pub const ALLOW_BACKUPS_FROM: &str = "nebula-graph.io/allow-backups-from";
    /// Set by users on a StatefulSet or a cluster: each new value restarts its pods once.
    pub const RESTART_TIMESTAMP: &str = "nebula-graph.io/restart-timestamp";
    /// Set by `kubectl rollout restart` on a StatefulSet's pod template.
    pub const ROLLOUT_RESTART: &str = "kubectl.kubernetes.io/restartedAt";
    /// Set by users on a StatefulSet: restarts one pod.
    pub const RESTART_ORDINAL: &str = "nebula-graph.io/restart-ordinal";
    /// Set by users on a pod: restarts it.
    pub const RESTART: &str = "nebula-graph.io/restart";
    /// Set by users on a metad or storaged pod: rebuilds it on empty volumes.
    pub const REBUILD: &str = "nebula-graph.io/rebuild";
    /// Set by users on a cluster: the version to which a downgrade or a jump is allowed.
    pub const ALLOW_VERSION: &str = "nebula-graph.io/allow-version";
    /// Set by users on a paused cluster: stops the data jobs that are running.
    pub const STOP_JOBS: &str = "nebula-graph.io/stop-jobs";
    /// Set by users on a cluster: `true` keeps enough pods of each component to lose one.
    pub const HA_MODE: &str = "nebula-graph.io/ha-mode";
    /// Set by users on a cluster: takes it over from the official operator.
    pub const ADOPT: &str = "nebula-graph.io/adopt";

    /// The official operator's copy of the spec that it last wrote.
    pub const OFFICIAL_APPLIED: &str = "nebula-graph.io/last-applied-configuration";
    /// The official operator's digest of a pod's flag file.
    pub const OFFICIAL_CONFIG_HASH: &str = "nebula-graph.io/cm-hash";
}

/// The names of one cluster's objects and hosts.
#[derive(Clone, Debug)]
pub struct Names {
    pub namespace: String,
    pub cluster: String,
    pub domain: String,
}

impl Names {
    /// The StatefulSet, and its ConfigMap and disruption budget.
    pub fn workload(&self, component: Component) -> String {
        format!("{}-{component}", self.cluster)
    }

    /// The disruption budget of the pods that have not been seen caught up.
    pub fn unverified_budget(&self, component: Component) -> String {
        format!("{}-{component}-unverified", self.cluster)
    }

    pub fn pod(&self, component: Component, ordinal: u32) -> String {
        pod_name(&self.cluster, component, ordinal)
    }

    pub fn claim(&self, template: &str, component: Component, ordinal: u32) -> String {
        format!("{template}-{}", self.pod(component, ordinal))
    }

    pub fn headless_service(&self, component: Component) -> String {
        format!("{}-{component}-headless", self.cluster)
    }

    pub fn zone_map(&self, component: Component) -> String {
        format!("{}-{component}-zone", self.cluster)
    }

    /// The DNS name under which a component's pods have theirs.
    pub fn subdomain(&self, component: Component) -> String {
        format!("{}.{}.svc.{}", self.headless_service(component), self.namespace, self.domain)
    }

    pub fn host(&self, component: Component, ordinal: u32) -> String {
        format!("{}.{}", self.pod(component, ordinal), self.subdomain(component))
    }

    /// The ordinal of a pod of this cluster's `component`.
    pub fn ordinal_of_pod(&self, component: Component, pod: &str) -> Option<u32> {
        ordinal_after(&self.workload(component), pod)
    }

    /// The value of `--meta_server_addrs` that lists that many metads.
    pub fn meta_addresses(&self, spec: &NebulaClusterSpec, metads: u32) -> String {
        let port = spec.thrift_port(Component::Metad);
        let address = |ordinal| format!("{}:{port}", self.host(Component::Metad, ordinal));
        (0..metads).map(address).collect::<Vec<_>>().join(",")
    }

    /// The four standard labels.
    pub fn labels(&self, component: &str) -> BTreeMap<String, String> {
        standard_labels(&self.cluster, component)
    }

    /// Selects everything that the operator made for this cluster.
    pub fn selector(&self) -> String {
        format!("{MANAGED},{}={}", label::CLUSTER, self.cluster)
    }
}

/// The labels of each of a cluster's objects.
pub fn standard_labels(cluster: &str, component: &str) -> BTreeMap<String, String> {
    let fixed = MANAGED.split(',').filter_map(|pair| pair.split_once('='));
    fixed
        .chain([(label::CLUSTER, cluster), (label::COMPONENT, component)])
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// Whether an object could have this name. One that goes into a request's path must, or it could
/// lead out of its namespace.
pub fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
}

pub fn pod_name(cluster: &str, component: Component, ordinal: u32) -> String {
    format!("{cluster}-{component}-{ordinal}")
}

/// The `n` of `<prefix>-<n>`, written as Kubernetes writes it.
pub fn ordinal_after(prefix: &str, name: &str) -> Option<u32> {
    let digits = name.strip_prefix(prefix)?.strip_prefix('-')?;
    let ordinal: u16 = digits.parse().ok()?;
    (ordinal.to_string() == digits).then_some(ordinal.into())
}

/// The cluster, component and ordinal that a pod of that name would have.
pub fn split_pod_name(pod: &str) -> Option<(&str, Component, u32)> {
    let (workload, _) = pod.rsplit_once('-')?;
    let (cluster, component) = workload.rsplit_once('-')?;
    let ordinal = ordinal_after(workload, pod)?;
    Some((cluster, Component::named(component)?, ordinal))
}

/// Such as `0-2,5`.
pub fn ranges(ordinals: impl IntoIterator<Item = u32>) -> Vec<String> {
    let sorted = Vec::from_iter(BTreeSet::from_iter(ordinals));
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    sorted.chunk_by(|low, high| low + 1 == *high).map(range).collect()
}

/// Such as `nebula-storaged-3` or `nebula-storaged-[0-2,5]`.
pub fn pod_ranges(workload: &str, ordinals: impl IntoIterator<Item = u32>) -> String {
    match ranges(ordinals).join(",") {
        several if several.contains([',', '-']) => format!("{workload}-[{several}]"),
        one => format!("{workload}-{one}"),
    }
}

/// The claim template of a component's `index`th data volume.
pub fn data_template(component: Component, index: usize) -> String {
    match index {
        0 => format!("{component}-data"),
        _ => format!("{component}-data-{index}"),
    }
}

/// Where that volume is mounted, within the working directory.
pub fn data_folder(index: usize) -> String {
    if index == 0 { "data".into() } else { format!("data{index}") }
}

pub fn is_data_template(template: &str) -> bool {
    template.split('-').nth(1) == Some("data")
}

/// The flag file's name in a pod, and its key in the ConfigMap.
pub fn flag_file(component: Component) -> String {
    format!("nebula-{component}.conf")
}

/// Each revision has a key of its own, so a pod that restarts never meets the next one's flags.
pub fn flag_file_of(restart_hash: &str) -> String {
    format!("{restart_hash}.conf")
}
