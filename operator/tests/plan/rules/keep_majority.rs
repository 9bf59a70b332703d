use nebula_crds::Component::{self, Metad, Storaged};
use nebula_meta_client::proto::{JobState, MoveState};
use serde_json::json;

use super::check;
use crate::cluster::{Cluster, SPACE};

const STOPS: &[&str] = &["EvictPod", "DeletePod", "DeleteClaim", "HandOverLeaders"];

fn restarting(component: Component) -> Cluster {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.pod(component, 2).restart_requested = true;
    cluster
}

fn move_data(cluster: &mut Cluster) {
    cluster.add_job(JobState::Running, &[(0, 1, MoveState::Pending)]);
}

fn let_it_lead(cluster: &mut Cluster) {
    cluster.seen.extra.led.insert(2, [(SPACE, 3)].into());
}

#[test]
fn a_storaged_restarts_only_when_raft_can_spare_it() {
    check(
        || restarting(Storaged),
        STOPS,
        &[
            ("nothing", |_| (), &["EvictPod"]),
            ("another is not ready", |it| it.pod(Storaged, 0).ready = false, &[]),
            ("another is being deleted", |it| it.pod(Storaged, 0).terminating = true, &[]),
            ("another is Ready and behind", |it| it.fall_behind(Storaged, 1), &[]),
            ("data moves", move_data, &[]),
            ("metad does not answer", Cluster::lose_metad, &[]),
            ("it leads a partition", let_it_lead, &["HandOverLeaders"]),
            ("it does not say what it leads", |it| drop(it.seen.extra.led.remove(&2)), &[]),
            // The budget over pods without the label would refuse its eviction.
            ("it has no label", |it| it.pod(Storaged, 2).caught_up = None, &["DeletePod"]),
        ],
    );
}

#[test]
fn a_metad_restarts_only_when_the_others_have_caught_up() {
    check(
        || restarting(Metad),
        STOPS,
        &[
            ("nothing", |_| (), &["EvictPod"]),
            ("another is not ready", |it| it.pod(Metad, 1).ready = false, &[]),
            ("another is Ready and behind", |it| it.fall_behind(Metad, 1), &[]),
            ("it is behind itself", |it| it.fall_behind(Metad, 2), &["EvictPod"]),
            ("data moves", move_data, &[]),
        ],
    );
}

#[test]
fn a_storaged_is_rebuilt_only_when_every_other_copy_has_caught_up() {
    let asked_for = || {
        let mut cluster = Cluster::running(json!({}), 3);
        cluster.pod(Storaged, 2).rebuild_requested = true;
        cluster
    };
    check(
        asked_for,
        STOPS,
        &[
            ("nothing", |_| (), &["DeleteClaim", "DeletePod"]),
            ("another is behind", |it| it.fall_behind(Storaged, 1), &[]),
            ("it has an only copy", |it| it.topology.spaces[0].partitions[2].hosts = vec![2], &[]),
            ("data moves", move_data, &[]),
            ("it leads a partition", let_it_lead, &["HandOverLeaders"]),
        ],
    );
}
