//! Pods that are not Ready, and what restarts a pod.

use std::time::Duration;

use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_operator::{
    desired::RunAs,
    facts::{PodState, Workload},
    plan::{
        Action,
        Severity::{Degraded, Progressing},
    },
    render,
};
use serde_json::json;

use crate::cluster::{Cluster, SPACE, container_status, merge};

fn crash_sidecar(cluster: &mut Cluster, component: Component, ordinal: u32, list: &str) {
    let crashing = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
    let running = json!({ "running": { "startedAt": "2023-11-14T22:13:20Z" } });
    let mut status = json!({
        "conditions": [{ "type": "Ready", "status": "False" }],
        "containerStatuses": [container_status(component.name(), true, running)],
        "initContainerStatuses": [],
    });
    status[list].as_array_mut().unwrap().push(container_status("proxy", false, crashing));
    cluster.change_pod(component, ordinal, json!({ "status": status }));
}

#[test]
fn a_crashing_sidecar_is_named_and_the_member_still_counts() {
    for list in ["containerStatuses", "initContainerStatuses"] {
        let mut cluster = Cluster::running(json!({}), 3);
        crash_sidecar(&mut cluster, Storaged, 1, list);
        cluster.assert_says(Degraded, "SidecarCrashing", &["n-storaged-1", "proxy"]);
        assert_eq!(cluster.plan().steps, Vec::<Vec<Action>>::new());
    }
}

#[test]
fn metads_with_crashing_sidecars_still_have_a_majority_to_keep() {
    let mut cluster = Cluster::running(json!({}), 3);
    (0..3).for_each(|ordinal| crash_sidecar(&mut cluster, Metad, ordinal, "containerStatuses"));
    cluster.edit(json!({ "metad": { "env": [{ "name": "FIXED", "value": "1" }] } }));
    cluster.write_template(Metad);
    assert_eq!(cluster.stops(), ["metad-2"]);

    cluster.raft.remove(&(Metad, 1));
    assert_eq!(cluster.stops(), [""; 0]);
}

#[test]
fn a_pod_with_an_ipv6_address_is_told_why_it_fails() {
    let mut cluster = Cluster::running(json!({}), 3);
    let pod = cluster.pod(Metad, 0);
    (pod.ready, pod.ip) = (false, "fd00::1".parse().ok());
    pod.state = PodState::Crashing("metad exited with status 1".into());
    cluster.assert_says(Degraded, "Ipv6Unsupported", &["n-metad-0", "IPv4"]);
}

#[test]
fn a_storaged_that_opens_its_data_is_degraded_only_when_that_stalls() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.pod(Storaged, 1).ready = false;
    let copies = cluster.raft.remove(&(Storaged, 1)).unwrap();
    cluster.wait(Duration::from_mins(6));
    for partition in [1, 2] {
        cluster.wait(Duration::from_mins(50));
        cluster.assert_says(Progressing, "OpeningData", &["n-storaged-1"]);
        let key = (SPACE, partition);
        cluster.raft.entry((Storaged, 1)).or_default().insert(key, copies[&key]);
    }
    cluster.wait(Duration::from_mins(61));
    cluster.assert_says(Degraded, "OpeningData", &["n-storaged-1", "read the logs"]);

    // Neither a silent daemon nor one that has opened everything is making progress.
    cluster.topology.hosts[1].online = false;
    cluster.assert_says(Degraded, "PodsStarting", &["n-storaged-1"]);
    cluster.topology.hosts[1].online = true;
    cluster.raft.insert((Storaged, 1), copies);
    cluster.assert_says(Degraded, "PodsStarting", &["n-storaged-1"]);
}

#[test]
fn flags_that_are_read_only_at_start_restart_their_pods() {
    let cases = [
        (Storaged, "minloglevel", 3),
        (Storaged, "raft_rpc_timeout_ms", 3),
        (Storaged, "memory_tracker_untracked_reserved_memory_mb", 3),
        (Graphd, "memory_tracker_untracked_reserved_memory_mb", 3),
        (Graphd, "minloglevel", 0),
    ];
    for (component, flag, restarts) in cases {
        let mut cluster = Cluster::running(json!({}), 3);
        cluster.edit(json!({ component.name(): { "config": { flag: 2 } } }));
        assert_eq!(cluster.plan().stale[component].len(), restarts, "{component} {flag}");
    }
}

#[test]
fn pods_of_an_earlier_operator_have_those_flags_recorded_and_do_not_restart() {
    let mut cluster =
        Cluster::running(json!({ "storaged": { "config": { "minloglevel": 2 } } }), 3);
    (0..3).for_each(|ordinal| cluster.pod(Storaged, ordinal).revision.startup_flags = None);
    let plan = cluster.plan();
    assert!(plan.stale[Storaged].is_empty());
    assert_eq!(
        plan.actions().filter(|it| matches!(it, Action::RecordStartupFlags { .. })).count(),
        3
    );
}

#[test]
fn a_rollout_restart_counts_unless_an_earlier_operator_ignored_it() {
    let asked = json!({ "kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z" });
    let mut ignored = asked.clone();
    ignored["nebula-graph.io/startup-flags"] = json!("");
    for (annotations, restarts) in [(asked, 3), (ignored, 0)] {
        let mut cluster = Cluster::running(json!({}), 3);
        let mut set = render::stateful_set(&cluster.desired(), Graphd, 3, RunAs::Fixed);
        merge(&mut set["spec"]["template"]["metadata"]["annotations"], &annotations);
        let workload = Workload::of(&serde_json::from_value(set).unwrap(), Graphd);
        cluster.objects(Graphd).workload = Some(workload);
        assert_eq!(cluster.plan().stale[Graphd].len(), restarts);
    }
}

#[test]
fn that_annotation_in_the_spec_is_no_standing_request() {
    let annotations = json!({ "kubectl.kubernetes.io/restartedAt": "now" });
    let mut cluster = Cluster::running(json!({ "graphd": { "annotations": annotations } }), 3);
    assert_eq!(cluster.reasons(), [""; 0]);
}

#[test]
fn the_finalizer_is_held_only_while_claims_are_to_be_deleted() {
    for (reclaim, held, expected) in [
        (false, true, Some("RemoveFinalizer")),
        (true, false, Some("AddFinalizer")),
        (true, true, None),
    ] {
        let mut cluster = Cluster::running(json!({ "enablePVReclaim": reclaim }), 3);
        cluster.seen.lifecycle.has_finalizer = held;
        assert_eq!(cluster.plan().actions().next().map(<&str>::from), expected);
    }
}

#[test]
fn a_storaged_that_is_being_deleted_hands_over_what_it_leads() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.pod(Storaged, 0).terminating = true;
    cluster.seen.extra.led.insert(0, [(SPACE, 1), (SPACE, 4)].into());
    let to = [((SPACE, 1), 1), ((SPACE, 4), 2)].into();
    assert_eq!(cluster.plan().steps, [[Action::HandOverLeaders { ordinal: 0, to }]]);
}

#[test]
fn an_exit_that_is_not_the_daemons_fault_is_no_crash() {
    // The pods started at 22:13:20.
    let cases = [
        ("Error", "22:13:25", "22:13:47", "PodsStarting"),
        ("Error", "22:13:25", "22:13:26", "PodsCrashing"),
        ("Error", "23:00:00", "23:00:22", "PodsCrashing"),
        ("Unknown", "23:00:00", "23:30:00", "PodsStarting"),
    ];
    for (reason, began, ended, expected) in cases {
        let [began, ended] = [began, ended].map(|time| format!("2023-11-14T{time}Z"));
        let exit =
            json!({ "exitCode": 1, "reason": reason, "startedAt": began, "finishedAt": ended });
        let statuses = [container_status("graphd", false, json!({ "terminated": exit }))];
        let mut cluster = Cluster::running(json!({}), 3);
        cluster.change_pod(
            Graphd,
            0,
            json!({ "status": { "conditions": [], "containerStatuses": statuses } }),
        );
        assert_eq!(cluster.reasons(), [expected], "{exit}");
    }
}
