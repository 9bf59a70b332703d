//! Pod templates.

use nebula_crds::{Component, NebulaClusterSpec};
use serde_json::{Value, json};

use super::{
    container::{from_field, main_container, pod_spec},
    helpers, network, non_empty, placement,
    security::Security,
    volumes::Mounts,
    without_nulls,
};
use crate::{
    desired::{ClaimTemplate, Desired, RunAs, digest, flags, text},
    facts::{Demand, SmallMap, Workload},
    names::{HOME, LOAD_GATE, METADS_FLAG, ZONE_GATE, annotation, flag_file},
};

/// Does three things that a pod's spec cannot, and then becomes the daemon. It is a constant, and
/// the daemon's arguments pass through it unread.
///
/// It raises the soft limit on open files, which is 1024 on containerd 2; RocksDB needs far more.
/// It keeps the block cache to a quarter of the memory that the container really has, which a
/// LimitRange or an autoscaler may have set. And it makes a metad wait, as `start_delay` explains.
const START: &str = r#"ulimit -n "$(ulimit -Hn)"
if [ -n "$BLOCK_CACHE_MB" ] && [ $((MEMORY_LIMIT_MB / 4)) -lt "$BLOCK_CACHE_MB" ]; then
  set -- "$@" "--rocksdb_block_cache=$((MEMORY_LIMIT_MB / 4))"
fi
[ -z "$START_DELAY" ] || sleep "$START_DELAY"
exec "$@""#;

/// How long nodes and load balancers take to stop sending graphd new connections, and the operator
/// to move the leaders off a storaged.
const NOTICE_SECONDS: i64 = 5;
/// metad's own default for `raft_heartbeat_interval_secs`.
const METAD_RAFT_HEARTBEAT: u32 = 5;
/// For how long CoreDNS usually goes on giving a pod's old address.
const DNS_CACHE_SECONDS: u32 = 30;
/// What Kubernetes gives a container to stop in, unless the pod says otherwise.
const USUAL_GRACE_SECONDS: i64 = 30;

/// The Cluster Autoscaler never removes a node whose pods have an `emptyDir` that is not listed here.
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// The parts of a template that depend on what exists already.
pub struct Live<'a> {
    claims: &'a [ClaimTemplate],
    selector: Option<&'a SmallMap<String>>,
    restart_timestamp: Option<&'a str>,
    run_as: RunAs,
}

impl<'a> Live<'a> {
    /// For a StatefulSet that is yet to be made.
    pub fn new(desired: &'a Desired, component: Component, run_as: RunAs) -> Self {
        let claims = &desired.components[component].claims;
        Self { claims, selector: None, restart_timestamp: None, run_as }
    }

    pub fn of(workload: &'a Workload, run_as: RunAs) -> Self {
        Self {
            claims: &workload.claims,
            selector: Some(&workload.selector),
            restart_timestamp: workload.restart_timestamp.as_deref(),
            run_as,
        }
    }
}

/// It covers the setting for user ids, so that forcing another one writes the template again.
pub(super) fn template_hash(desired: &Desired, component: Component) -> String {
    let template = template(desired, component, &Live::new(desired, component, RunAs::Fixed));
    digest(format!("{template}{}", desired.settings.user_ids))
}

pub fn template(desired: &Desired, component: Component, live: &Live<'_>) -> Value {
    let (wanted, settings) = (&desired.components[component], desired.spec.pods(component));
    let peers = desired.names.labels(component.name());
    let mut mounts = Mounts::of_daemon(desired, component, live.claims);
    let security = Security::of(desired, settings, live.run_as);
    let mut containers = vec![daemon(desired, component, &mounts)];
    containers[0]["securityContext"] = security.of_main_container();
    for mut sidecar in helpers::sidecars(desired, component, live.claims, &mut mounts) {
        sidecar["securityContext"] = security.of_sidecar();
        containers.push(sidecar);
    }
    let mut annotations = json!(settings.annotations.clone().unwrap_or_default());
    let own_disposable = annotations[DISPOSABLE_VOLUMES].as_str();
    let disposable: Vec<_> = mounts.scratch().into_iter().chain(own_disposable).collect();
    annotations[DISPOSABLE_VOLUMES] = json!(disposable.join(","));

    let init = helpers::init_containers(desired);
    let mut spec = pod_spec(&desired.spec, settings, init, containers, mounts.volumes);
    spec["securityContext"] = security.of_pod();
    spec["automountServiceAccountToken"] =
        json!(text(&settings.service_account_name).is_none().then_some(false));
    if settings.termination_grace_period_seconds.is_none() {
        let pause = pause_before_stop(&desired.spec, component);
        spec["terminationGracePeriodSeconds"] = json!(pause.map(|it| it + USUAL_GRACE_SECONDS));
    }
    spec["enableServiceLinks"] = json!(false);
    placement::write(&wanted.placement, &mut spec, &peers);
    if component == Component::Metad {
        placement::prefer_apart(&mut spec, &peers);
    }
    let gates =
        [(ZONE_GATE, desired.is_zoned(component)), (LOAD_GATE, desired.spec.is_load_aware())];
    let gates =
        gates.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| json!({ "name": name }));
    spec["schedulingGates"] = json!(non_empty(gates.collect()));

    // An adopted StatefulSet's selector may hold labels that the spec no longer has.
    let mut labels = wanted.labels.clone();
    labels.extend(peers.into_iter().chain(live.selector.cloned().unwrap_or_default()));
    annotations[annotation::APPLIED] = json!(wanted.template_hash);
    annotations[annotation::RESTART_HASH] = json!(wanted.restart_hash);
    annotations[annotation::STARTUP_FLAGS] = json!(wanted.startup_flags_hash);
    annotations[annotation::PLACEMENT_HASH] = json!(wanted.placement_hash);
    annotations[annotation::CLUSTER_RESTART] = json!(desired.restart_timestamp);
    annotations[annotation::RESTART_TIMESTAMP] = json!(live.restart_timestamp);
    annotations[annotation::LABELS] =
        json!((!wanted.labels.is_empty()).then(|| json!(wanted.labels).to_string()));
    // In a template these would make every pod restart for ever, or pass for the official operator's.
    for key in [
        annotation::RESTART,
        annotation::ROLLOUT_RESTART,
        annotation::REBUILD,
        annotation::ZONE,
        annotation::OFFICIAL_CONFIG_HASH,
    ] {
        annotations[key] = Value::Null;
    }
    without_nulls(
        json!({ "metadata": { "labels": labels, "annotations": annotations }, "spec": spec }),
    )
}

/// What each new pod of a component asks of the scheduler.
pub fn demand(desired: &Desired, component: Component) -> Demand {
    let live = Live::new(desired, component, RunAs::for_new_pods(&desired.settings));
    Demand::of(&template(desired, component, &live))
}

/// The argument that tells a daemon of the metads.
pub(crate) fn metads_argument(desired: &Desired, component: Component) -> String {
    format!("{METADS_FLAG}{}", desired.meta_addresses(component))
}

fn daemon(desired: &Desired, component: Component, mounts: &Mounts) -> Value {
    let spec = &desired.spec;
    let mut arguments = vec![
        format!("--flagfile={HOME}/etc/{}", flag_file(component)),
        metads_argument(desired, component),
        format!("--local_ip=$(POD_NAME).{}", desired.names.subdomain(component)),
        "--daemonize=false".to_owned(),
    ];
    arguments.extend(flags::data_path(spec, component).map(|path| format!("--data_path={path}")));
    let mut environment = vec![from_field("POD_NAME", "metadata.name")];
    if component == Component::Graphd && desired.is_zoned(component) {
        // The community edition lacks this flag, and would exit over it.
        arguments.extend(["--undefok=assigned_zone".into(), "--assigned_zone=$(NODE_ZONE)".into()]);
        environment.push(from_field(
            "NODE_ZONE",
            &format!("metadata.annotations['{}']", annotation::ZONE),
        ));
    }
    if let Some(megabytes) = flags::block_cache_mb(spec, component) {
        // Without any limit, Kubernetes gives the node's allocatable memory here.
        let limit =
            json!({ "resourceFieldRef": { "resource": "limits.memory", "divisor": "1Mi" } });
        environment.extend([
            json!({ "name": "BLOCK_CACHE_MB", "value": megabytes.to_string() }),
            json!({ "name": "MEMORY_LIMIT_MB", "valueFrom": limit }),
        ]);
    }
    if let Some(seconds) = start_delay(desired, component) {
        environment.push(json!({ "name": "START_DELAY", "value": seconds.to_string() }));
    }
    let mut probe = match component {
        // graphd answers /status before it takes queries.
        Component::Graphd => json!({ "tcpSocket": { "port": spec.thrift_port(component) } }),
        _ => json!({ "httpGet": { "path": "/status", "port": spec.http_port(component) } }),
    };
    probe["periodSeconds"] = json!(5);
    probe["timeoutSeconds"] = json!(5);
    let ports = network::ports(spec, component)
        .map(|(name, port)| json!({ "name": name, "containerPort": port }));
    let generated = json!({
        "name": component.name(),
        "command": ["/bin/sh", "-c", START, "start", format!("{HOME}/bin/nebula-{component}")],
        "args": arguments,
        "workingDir": HOME,
        "ports": ports.collect::<Vec<_>>(),
        "readinessProbe": probe,
        "lifecycle": pause_before_stop(spec, component).map(|seconds| json!({ "preStop": { "sleep": { "seconds": seconds } } })),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    main_container(spec, spec.pods(component), generated, environment, mounts.mounts.clone())
}

/// For how many seconds a metad waits before it starts, so that the others elect a leader first.
///
/// A metad calls an election as soon as it starts, and so would often succeed itself. But a new pod
/// has a new address. Until the DNS cache expires, no other daemon would find the leader, and no
/// client could sign in.
fn start_delay(desired: &Desired, component: Component) -> Option<u32> {
    let set = desired.spec.config(component).get("raft_heartbeat_interval_secs");
    let heartbeat = set.and_then(|seconds| seconds.parse().ok()).unwrap_or(METAD_RAFT_HEARTBEAT);
    // The others notice the loss within a heartbeat and a third, and may need a second vote.
    let election = heartbeat.saturating_mul(2).saturating_add(2).min(DNS_CACHE_SECONDS);
    (component == Component::Metad && desired.metads.listed > 1).then_some(election)
}

/// For how many seconds a daemon goes on serving once its pod is deleted.
///
/// graphd keeps sending to a storaged that has stopped, and those queries fail. It learns of a new
/// leader only from the old one while that runs, or after a heartbeat of storaged and one of its own.
///
/// A node drain deletes all three at once. metad stops last, because both that handover and the
/// clients that sign in to another graphd need a metad that leads.
fn pause_before_stop(spec: &NebulaClusterSpec, component: Component) -> Option<i64> {
    let heartbeat = |component| {
        let seconds = flags::runtime_value(spec, component, "heartbeat_interval_secs");
        seconds.and_then(|seconds| seconds.parse::<u16>().ok()).map_or(0, i64::from)
    };
    let handover = NOTICE_SECONDS + heartbeat(Component::Storaged) + heartbeat(Component::Graphd);
    let needed = match component {
        Component::Metad => handover + NOTICE_SECONDS,
        Component::Storaged => handover,
        Component::Graphd => NOTICE_SECONDS,
    };
    // The pause counts toward the grace period, so it takes at most half of one that the user set.
    let grace = spec.pods(component).termination_grace_period_seconds;
    Some(grace.map_or(needed, |grace| needed.min(grace / 2))).filter(|seconds| *seconds > 0)
}
