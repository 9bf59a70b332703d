use nebula_crds::Component::Storaged;
use nebula_meta_client::proto::JobState;
use nebula_operator::facts::PodState;
use serde_json::json;

use super::{check, drained};
use crate::cluster::Cluster;

/// The fourth storaged runs, is not Ready, and is unknown to metad.
pub(super) fn joining() -> Cluster {
    let mut cluster = drained();
    cluster.edit(json!({ "storaged": { "replicas": 4 } }));
    (cluster.topology.hosts[3].zone, cluster.topology.hosts[3].online) = (None, false);
    cluster.data_claim(Storaged, 3).membership = None;
    let pod = cluster.pod(Storaged, 3);
    (pod.ready, pod.caught_up) = (false, None);
    cluster
}

fn stop_it_with_a_copy(cluster: &mut Cluster) {
    cluster.pod(Storaged, 3).state = PodState::Starting;
    cluster.topology.spaces[0].partitions[0].hosts = vec![0, 1, 3];
}

#[test]
fn a_host_is_registered_when_its_container_runs_or_it_holds_data() {
    check(
        joining,
        &["RegisterHost"],
        &[
            ("nothing", |_| (), &["RegisterHost"]),
            (
                "its container has not started",
                |it| it.pod(Storaged, 3).state = PodState::Starting,
                &[],
            ),
            ("it crashes", |it| it.pod(Storaged, 3).state = PodState::Crashing(String::new()), &[]),
            ("it is being deleted", |it| it.pod(Storaged, 3).terminating = true, &[]),
            ("its claim is being deleted", |it| it.data_claim(Storaged, 3).terminating = true, &[]),
            ("it is not wanted", |it| it.edit(json!({ "storaged": { "replicas": 3 } })), &[]),
            ("a job awaits its plan", |it| it.add_job(JobState::Queued, &[]), &[]),
            ("it does not run, and has a copy", stop_it_with_a_copy, &["RegisterHost"]),
        ],
    );
}
