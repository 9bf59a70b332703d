//! The disruption budgets, and the label that they count.

use std::{sync::Arc, time::Duration};

use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_meta_client::proto::{JobState, MoveState};
use nebula_operator::{
    facts::PodState,
    plan::Action,
    render::DisruptionBudget::{self, Members},
};
use serde_json::{Value, json};

use crate::cluster::Cluster;

/// The budgets that the plan writes, each with the pods that it then keeps. They are stored too.
fn write_budgets(cluster: &mut Cluster) -> Vec<(Component, u32)> {
    let (names, mut written) = (cluster.desired().names, Vec::new());
    for action in cluster.plan().actions() {
        if let Action::WriteBudget { component, budget: budget @ Members { min_available } } =
            *action
        {
            let others = &mut Arc::make_mut(&mut cluster.seen.objects).others;
            others.get_mut(&budget.key(&names, component)).unwrap().applied = Some(budget.stamp());
            written.push((component, min_available));
        }
    }
    written
}

/// The ordinals of the pods that the plan takes the label from.
fn unlabelled(cluster: &mut Cluster) -> Vec<u32> {
    let ordinal = |action: &Action| match action {
        Action::MarkCaughtUp { pod, since: None } => Some(pod.ordinal),
        _ => None,
    };
    cluster.plan().actions().filter_map(ordinal).collect()
}

#[test]
fn graphds_budget_leaves_out_pods_with_no_room_and_keeps_the_last_one() {
    for (without_room, least) in [(1, 2), (2, 1), (3, 1)] {
        let mut cluster = Cluster::running(json!({ "graphd": { "replicas": 4 } }), 3);
        for ordinal in 0..without_room {
            let refused =
                json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
            let status = json!({ "conditions": [refused], "containerStatuses": [] });
            let pending = json!({ "spec": { "nodeName": Value::Null }, "status": status });
            cluster.change_pod(Graphd, ordinal, pending);
        }
        let budget =
            Action::WriteBudget { component: Graphd, budget: Members { min_available: least } };
        assert_eq!(cluster.plan().steps, [[budget]]);
    }
}

#[test]
fn no_graphd_or_storaged_is_evicted_while_the_metads_change_their_leader() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.pod(Metad, 1).terminating = true;
    assert_eq!(write_budgets(&mut cluster), [], "a follower causes no election");

    cluster.pod(Metad, 0).terminating = true;
    assert_eq!(write_budgets(&mut cluster), [(Storaged, 3), (Graphd, 3)]);
    cluster.lose_metad();
    assert_eq!(write_budgets(&mut cluster), []);
    cluster.topology.leader = Some(cluster.desired().host(Metad, 2));
    assert_eq!(write_budgets(&mut cluster), [(Storaged, 2), (Graphd, 2)]);
}

#[test]
fn graphd_is_not_kept_for_an_election_that_cannot_end() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.pod(Metad, 0).terminating = true;
    write_budgets(&mut cluster);
    cluster.lose_metad();
    cluster.wait(Duration::from_mins(5));
    assert_eq!(write_budgets(&mut cluster), [(Graphd, 2)]);

    let mut cluster = Cluster::running(json!({ "metad": { "replicas": 1 } }), 3);
    cluster.pod(Metad, 0).terminating = true;
    assert_eq!(write_budgets(&mut cluster), []);
}

#[test]
fn each_member_is_in_exactly_one_budget() {
    let desired = Cluster::applied(json!({})).desired();
    let test_of = |budget: DisruptionBudget| {
        budget.render(&desired, Storaged)["spec"]["selector"]["matchExpressions"][0].clone()
    };
    let tests: Vec<_> = DisruptionBudget::when_healthy(Storaged, 3).map(test_of).collect();
    let on_the_label = |test| json!({ "key": "nebula-graph.io/caught-up", "operator": test });
    assert_eq!(tests, ["DoesNotExist", "Exists"].map(on_the_label));
}

#[test]
fn a_restarted_container_loses_its_label_while_other_work_stands_still() {
    let refused = json!({ "storaged": { "config": { "data_path": "elsewhere" } } });
    for edit in [json!({}), json!({ "paused": true }), refused] {
        let mut cluster = Cluster::running(json!({}), 3);
        cluster.edit(edit.clone());
        cluster.pod(Storaged, 1).state = PodState::Running { since: cluster.seen.now };
        cluster.fall_behind(Storaged, 1);
        assert_eq!(unlabelled(&mut cluster), [1], "{edit}");
    }
}

#[test]
fn a_running_storaged_that_lost_a_copy_in_a_move_stops_counting() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.add_job(JobState::Finished, &[(0, 1, MoveState::Done)]);
    assert_eq!((unlabelled(&mut cluster), write_budgets(&mut cluster)), (vec![], vec![]));

    cluster.fall_behind(Storaged, 1);
    assert_eq!(
        (unlabelled(&mut cluster), write_budgets(&mut cluster)),
        (vec![1], vec![(Storaged, 3)])
    );
}
