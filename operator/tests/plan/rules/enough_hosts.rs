use nebula_operator::plan::Severity::Degraded;
use serde_json::json;

use super::{check, scaling_in};
use crate::cluster::{Cluster, SPACE};

fn fill(cluster: &mut Cluster, gibibytes: u64) {
    cluster.seen.extra.sizes.extend((0..4).map(|ordinal| ((SPACE, ordinal), gibibytes << 30)));
}

fn to_two(cluster: &mut Cluster) {
    cluster.edit(json!({ "storaged": { "replicas": 2 } }));
}

/// The leaving host is the only one in its zone, and the three others are in a zone each.
fn in_named_zones(cluster: &mut Cluster) {
    cluster.topology.hosts.iter_mut().for_each(|host| host.own_zone = false);
}

#[test]
fn a_scale_in_begins_only_if_the_hosts_that_stay_can_take_the_data() {
    check(
        scaling_in,
        &["MoveData", "DropHost", "ScaleWorkload"],
        &[
            ("nothing", |_| (), &["MoveData"]),
            ("two hosts would stay", to_two, &[]),
            ("a host that stays is OFFLINE", |it| it.topology.hosts[0].online = false, &[]),
            ("a zone would be empty", in_named_zones, &[]),
            ("the data fits", |it| fill(it, 5), &["MoveData"]),
            ("the data does not fit", |it| fill(it, 8), &[]),
        ],
    );
}

#[test]
fn each_refusal_names_its_cause() {
    let mut clusters = [scaling_in(), scaling_in(), scaling_in()];
    to_two(&mut clusters[0]);
    in_named_zones(&mut clusters[1]);
    fill(&mut clusters[2], 8);
    let causes =
        [("TooFewHosts", "orders"), ("ZoneWouldEmpty", "zone-3"), ("NotEnoughRoom", "10Gi")];
    for (mut cluster, (reason, word)) in clusters.into_iter().zip(causes) {
        cluster.assert_says(Degraded, reason, &[word]);
    }
}
