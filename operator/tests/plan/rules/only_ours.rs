use std::sync::Arc;

use jiff::Timestamp;
use nebula_crds::Component::Storaged;
use nebula_operator::{facts::Object, kind::Kind};
use serde_json::json;

use super::{check, drained};
use crate::cluster::Cluster;

fn add_service(cluster: &mut Cluster, owner: Option<&str>) {
    let service = Object { owner: owner.map(str::to_owned), ..Object::default() };
    Arc::make_mut(&mut cluster.seen.objects)
        .others
        .insert((Kind::Service, "extra".into()), service);
}

/// A claim beyond the wanted count, with no pod and no host.
fn add_claim(cluster: &mut Cluster, created: i64) {
    cluster.created_at(Timestamp::constant(100, 0));
    let mut claims = cluster.objects(Storaged).claims[&0].clone();
    for (_, claim) in &mut claims {
        (claim.membership, claim.created) = (None, Timestamp::constant(created, 0));
    }
    cluster.objects(Storaged).claims.insert(7, claims);
}

#[test]
fn only_what_this_cluster_made_is_deleted() {
    check(
        || Cluster::running(json!({}), 3),
        &["DeleteObject", "DeleteClaim"],
        &[
            ("a Service that it owns", |it| add_service(it, Some("cluster")), &["DeleteObject"]),
            ("a Service of another cluster", |it| add_service(it, Some("other")), &[]),
            ("a Service with no owner", |it| add_service(it, None), &[]),
            ("a claim that is newer than it", |it| add_claim(it, 101), &["DeleteClaim"]),
            ("a claim that is older than it", |it| add_claim(it, 99), &[]),
        ],
    );
}

fn move_to_another_namespace(cluster: &mut Cluster) {
    let host = cluster.topology.hosts[3].host.as_mut().unwrap();
    host.name = host.name.replace(".default.", ".other.");
}

#[test]
fn only_hosts_that_are_named_after_its_pods_are_dropped() {
    check(
        drained,
        &["DropHost"],
        &[
            ("nothing", |_| (), &["DropHost"]),
            ("it is in another namespace", move_to_another_namespace, &[]),
            (
                "it has another port",
                |it| it.topology.hosts[3].host.as_mut().unwrap().port += 1,
                &[],
            ),
        ],
    );
}
