use nebula_crds::Component::Storaged;
use nebula_meta_client::proto::{JobState, MoveState};
use nebula_operator::facts::Membership;
use serde_json::json;

use super::{check, drained};
use crate::cluster::Cluster;

const REMOVALS: &[&str] = &["DropHost", "ScaleWorkload", "DeleteClaim"];

fn dropped() -> Cluster {
    let mut cluster = drained();
    cluster.topology.hosts[3].zone = None;
    cluster.data_claim(Storaged, 3).membership = Some(Membership::Left);
    cluster
}

fn scaled_away() -> Cluster {
    let mut cluster = dropped();
    cluster.objects(Storaged).pods.remove(&3);
    cluster.workload(Storaged).replicas = 3;
    cluster
}

fn give_it_a_copy(cluster: &mut Cluster) {
    cluster.topology.spaces[0].partitions[0].hosts = vec![0, 1, 3];
}

fn move_a_copy_to_it(cluster: &mut Cluster) {
    cluster.add_job(JobState::Running, &[(2, 3, MoveState::Pending)]);
}

#[test]
fn a_host_is_dropped_only_when_it_is_empty_and_no_data_moves() {
    check(
        drained,
        REMOVALS,
        &[
            ("nothing", |_| (), &["DropHost"]),
            ("it has a copy", give_it_a_copy, &[]),
            ("a move heads for it", move_a_copy_to_it, &[]),
            ("a job has no plan yet", |it| it.add_job(JobState::Queued, &[]), &[]),
            (
                "a stopped job still moves",
                |it| it.add_job(JobState::Stopped, &[(2, 3, MoveState::Pending)]),
                &[],
            ),
            (
                "a job has finished",
                |it| it.add_job(JobState::Finished, &[(3, 2, MoveState::Done)]),
                &["DropHost"],
            ),
            ("metad does not answer", Cluster::lose_metad, &[]),
            ("it is wanted again", |it| it.edit(json!({ "storaged": { "replicas": 4 } })), &[]),
        ],
    );
}

#[test]
fn a_pod_is_scaled_away_only_when_metad_has_forgotten_its_host() {
    check(
        dropped,
        REMOVALS,
        &[
            ("nothing", |_| (), &["ScaleWorkload"]),
            ("a copy landed on it", give_it_a_copy, &[]),
            ("a move heads for it", move_a_copy_to_it, &[]),
            (
                "a job may have read the hosts before the drop",
                |it| it.add_job(JobState::Queued, &[]),
                &[],
            ),
            ("metad does not answer", Cluster::lose_metad, &[]),
        ],
    );
}

#[test]
fn a_claim_is_deleted_only_when_its_pod_cannot_return() {
    check(
        scaled_away,
        &["DeleteClaim"],
        &[
            ("nothing", |_| (), &["DeleteClaim"]),
            ("its pod is still there", |it| it.change_pod(Storaged, 3, json!({})), &[]),
            (
                "the controller has not seen the lower count",
                |it| it.workload(Storaged).generation += 1,
                &[],
            ),
            ("a copy landed on it", give_it_a_copy, &[]),
            ("metad does not answer", Cluster::lose_metad, &[]),
            (
                "the policy is Retain",
                |it| it.edit(json!({ "storaged": { "scaleInVolumePolicy": "Retain" } })),
                &[],
            ),
        ],
    );
}
