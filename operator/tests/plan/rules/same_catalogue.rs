use jiff::Timestamp;
use nebula_crds::Component::Storaged;
use nebula_operator::{facts::Membership, plan::Severity::Degraded};

use super::{check, drained, register_running::joining};
use crate::cluster::Cluster;

fn forget_everything(cluster: &mut Cluster) {
    (cluster.topology.hosts, cluster.topology.spaces) = Default::default();
}

fn give_it_an_earlier_clusters_claim(cluster: &mut Cluster) {
    cluster.created_at(Timestamp::constant(1, 0));
}

#[test]
fn no_host_joins_a_metad_that_has_forgotten_a_member() {
    check(
        joining,
        &["RegisterHost"],
        &[
            ("nothing", |_| (), &["RegisterHost"]),
            ("metad is empty", forget_everything, &[]),
            (
                "its claim says that it had joined",
                |it| it.data_claim(Storaged, 3).membership = Some(Membership::Joined),
                &[],
            ),
            (
                "its claim says that it had left",
                |it| it.data_claim(Storaged, 3).membership = Some(Membership::Left),
                &["RegisterHost"],
            ),
            ("its claim is older than the cluster", give_it_an_earlier_clusters_claim, &[]),
        ],
    );
}

#[test]
fn no_host_is_removed_on_the_word_of_such_a_metad() {
    check(
        drained,
        &["DropHost", "ScaleWorkload", "DeleteClaim"],
        &[("nothing", |_| (), &["DropHost"]), ("metad is empty", forget_everything, &[])],
    );
    let mut cluster = drained();
    forget_everything(&mut cluster);
    cluster.assert_says(Degraded, "CatalogueMismatch", &["n-storaged-[0-3]"]);
}
