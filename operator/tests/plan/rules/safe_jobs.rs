use std::time::Duration;

use nebula_crds::Component::Storaged;
use nebula_meta_client::proto::{JobKind, JobState, MoveState};
use nebula_operator::plan::Action;
use serde_json::json;

use super::{check, scaling_in};
use crate::cluster::Cluster;

fn compact(cluster: &mut Cluster) {
    cluster.add_job(JobState::Running, &[]);
    cluster.topology.spaces[0].jobs[0].set_kind(JobKind::Other);
}

#[test]
fn a_data_job_goes_only_into_an_idle_space() {
    check(
        scaling_in,
        &["MoveData"],
        &[
            ("nothing", |_| (), &["MoveData"]),
            (
                "a job has finished",
                |it| it.add_job(JobState::Finished, &[(0, 1, MoveState::Done)]),
                &["MoveData"],
            ),
            ("a job is queued", |it| it.add_job(JobState::Queued, &[]), &[]),
            (
                "a job moves data",
                |it| it.add_job(JobState::Running, &[(0, 1, MoveState::Pending)]),
                &[],
            ),
            (
                "a failed job is on record",
                |it| it.add_job(JobState::Failed, &[(0, 1, MoveState::Failed)]),
                &[],
            ),
            ("a compaction runs", compact, &[]),
            ("a host is ONLINE and not ready", |it| it.pod(Storaged, 0).ready = false, &[]),
        ],
    );
}

#[test]
fn placement_must_have_stood_still_for_three_heartbeats() {
    for (seconds, starts) in [(0, false), (29, false), (30, true)] {
        let mut cluster = scaling_in();
        cluster.wait(Duration::from_mins(1));
        cluster.topology.spaces[0].partitions[0].hosts = vec![0, 1, 3];
        cluster.wait(Duration::from_secs(seconds));
        assert_eq!(cluster.actions().contains(&"MoveData"), starts, "after {seconds} s");
    }
}

/// With 8 partitions of 3 copies, naming only the sixth of six hosts hangs a real metad.
#[test]
fn a_job_that_could_hang_metad_names_more_hosts() {
    let mut cluster = Cluster::running(json!({ "storaged": { "replicas": 6 } }), 3);
    let partitions = &mut cluster.topology.spaces[0].partitions;
    partitions.extend(partitions[..4].iter().step_by(3).cloned().collect::<Vec<_>>());
    partitions.iter_mut().zip(1..).for_each(|(partition, id)| partition.id = id);
    cluster.edit(json!({ "storaged": { "replicas": 5 } }));
    cluster.wait(Duration::from_mins(1));
    let named = cluster.plan().actions().find_map(|action| match action {
        Action::MoveData { emptying, .. } => Some(emptying.clone()),
        _ => None,
    });
    assert_eq!(named, Some([4, 5].into()));
}
