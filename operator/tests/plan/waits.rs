//! What status says, and what still happens, while the operator cannot go on.

use std::time::Duration;

use nebula_crds::{
    Component::{self, Graphd, Metad, Storaged},
    NebulaClusterStatus,
};
use nebula_operator::{
    facts::PodState,
    pass::Outcome,
    plan::{
        Action, Reason,
        Severity::{Degraded, Progressing},
    },
    report,
};
use serde_json::json;

use crate::cluster::{Cluster, SPACE};

fn severity(cluster: &mut Cluster, reason: &str) -> String {
    let plan = cluster.plan();
    let status = report::status(&cluster.desired(), &cluster.seen, &plan, &cluster.seen.status);
    let finding = status.findings.iter().find(|finding| finding.reason == reason);
    finding.unwrap_or_else(|| panic!("no {reason} in {:?}", status.findings)).severity.clone()
}

#[test]
fn a_wait_with_no_progress_turns_degraded() {
    type Setup = fn(&mut Cluster);
    let cases: [(_, _, Setup); 4] = [
        ("Restarting", 60, |cluster| {
            cluster.pod(Storaged, 0).restart_requested = true;
            cluster.raft.remove(&(Storaged, 1));
        }),
        ("CatchingUp", 60, |cluster| {
            cluster.pod(Metad, 1).caught_up = None;
            cluster.raft.remove(&(Metad, 1));
        }),
        ("Suspending", 60, |cluster| {
            cluster.edit(json!({ "suspend": true }));
            cluster.lose_metad();
        }),
        ("SettingFlags", 10, |cluster| {
            cluster.objects(Graphd).flag_files.as_mut().unwrap().runtime_flags.insert("v".into());
        }),
    ];
    for (reason, minutes, set_up) in cases {
        let mut cluster = Cluster::running(json!({}), 3);
        set_up(&mut cluster);
        cluster.wait(Duration::from_mins(minutes - 1));
        assert_eq!(severity(&mut cluster, reason), "Progressing", "{reason}");
        cluster.wait(Duration::from_mins(1));
        assert_eq!(severity(&mut cluster, reason), "Degraded", "{reason}");
    }
}

#[test]
fn a_first_start_does_not_sound_like_a_fault_until_it_is_overdue() {
    let mut new = Cluster::applied(json!({}));
    new.assert_says(Progressing, "MetaUnreachable", &["waiting for metad to start"]);
    new.wait(Duration::from_mins(5));
    new.assert_says(Degraded, "MetaUnreachable", &["cannot be read", "no metad runs"]);

    let mut old = Cluster::running(json!({}), 3);
    old.lose_metad();
    (0..3).for_each(|ordinal| old.pod(Metad, ordinal).ready = false);
    old.assert_says(Progressing, "MetaUnreachable", &["cannot be read", "no answer"]);
}

#[test]
fn each_copy_that_catches_up_starts_the_deadline_again() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.pod(Storaged, 1).caught_up = None;
    let copies = cluster.raft.remove(&(Storaged, 1)).unwrap();
    for partition in [(SPACE, 1), (SPACE, 3), (SPACE, 4)] {
        cluster.wait(Duration::from_mins(50));
        assert_eq!(severity(&mut cluster, "CatchingUp"), "Progressing");
        cluster.raft.entry((Storaged, 1)).or_default().insert(partition, copies[&partition]);
    }
}

#[test]
fn a_lost_pod_returns_to_its_zone_while_nothing_else_is_done() {
    let refused = json!({ "storaged": { "config": { "data_path": "data/other" } } });
    for hold in [json!({ "paused": true }), refused] {
        let mut cluster = Cluster::running(json!({}), 3);
        std::sync::Arc::make_mut(&mut cluster.seen.status).storaged.hosts[1].zone =
            Some("b".into());
        // The other has never had a zone, and choosing one is the operator's work.
        (1..3).for_each(|ordinal| cluster.pod(Storaged, ordinal).state = PodState::Gated);
        cluster.edit(hold);
        let plan = cluster.plan();
        let lifted = plan.actions().filter_map(|action| match action {
            Action::LiftGate { pod, zones } => Some((pod.ordinal, zones.join(","))),
            Action::MarkCaughtUp { since: None, .. } => None,
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(lifted), [(1, "b".into())]);
    }
}

#[test]
fn status_follows_the_pods_while_the_spec_is_unusable() {
    let cases: [(Component, &[u32], _); 5] = [
        (Graphd, &[0], "True"),
        (Graphd, &[0, 1, 2], "False"),
        (Metad, &[0, 1], "False"),
        (Storaged, &[0], "Unknown"),
        (Storaged, &[0, 1, 2], "False"),
    ];
    for (component, down, available) in cases {
        let mut cluster = Cluster::running(json!({}), 3);
        down.iter().for_each(|ordinal| cluster.pod(component, *ordinal).ready = false);
        let seen = &cluster.seen;
        let report = |later: u64, stored: &NebulaClusterStatus| {
            let (reason, now) =
                (Reason::InvalidSpec("bad".into()), seen.now + Duration::from_secs(later));
            report::unreadable(&reason, "n", &seen.objects, 2, now, stored)
        };
        let status = report(0, &seen.status);
        assert_eq!(status.condition("Available").unwrap().status, available);
        let ready = status.component(component).workload.as_ref().unwrap().ready_replicas;
        assert_eq!(ready as usize, 3 - down.len());
        assert_eq!(report(60, &status), status, "an unchanged cluster must cost no write");
    }
}

#[test]
fn an_outcome_holds_unless_a_timer_would_change_it() {
    let holds = |cluster: &mut Cluster, length| {
        let (plan, desired, seen) = (cluster.plan(), cluster.desired(), cluster.seen.clone());
        let status = report::status(&desired, &seen, &plan, &seen.status);
        let (desired, done, next) = (desired.into(), Vec::new(), Duration::ZERO);
        Outcome { desired, seen, plan, done, status, next }.holds_for(length)
    };
    let mut cluster = Cluster::running(json!({}), 3);
    assert!(holds(&mut cluster, Duration::from_hours(1)));

    // It turns Degraded when its grace period ends.
    cluster.pod(Graphd, 0).ready = false;
    assert!(holds(&mut cluster, Duration::from_secs(1)));
    assert!(!holds(&mut cluster, Duration::from_hours(1)));
}
