//! What becomes of data when volumes and daemons part ways.

use nebula_stand_in::*;

use crate::cluster::{Cluster, metad, storaged, volume_of};

/// Restarts the only storaged under a fresh metad, then brings the old metad back.
fn meet_a_fresh_metad(configure: fn(&mut Daemon)) -> (Cluster, bool) {
    let mut cluster = Cluster::new(0, 1);
    let mut daemon = cluster.daemon(Role::Storage, storaged(0));
    configure(&mut daemon);
    let fresh = Daemon { volume: None, ..cluster.daemon(Role::Meta, metad(0)) };
    cluster.add_hosts(&metad(0), &[storaged(0)]).unwrap();
    cluster.start(daemon.clone()).unwrap();
    cluster.settle();
    cluster.create(1, 1);

    cluster.stop(&metad(0));
    cluster.stop(&storaged(0));
    cluster.start(fresh).unwrap();
    cluster.start(daemon).unwrap();
    cluster.settle();
    assert_eq!((cluster.spaces().count(), cluster.traps()), (0, vec![Trap::CatalogueReplaced]));
    cluster.add_hosts(&metad(0), &[storaged(0)]).unwrap();
    cluster.settle();
    let joined = cluster.is_serving(&storaged(0));

    cluster.stop(&metad(0));
    cluster.start_metad(0);
    cluster.settle();
    (cluster, joined)
}

#[test]
fn a_fresh_metad_erases_an_old_volume() {
    let (cluster, joined) = meet_a_fresh_metad(|_| ());
    assert!(joined && cluster.partitions()[0].good_copies().is_empty());
    assert!(cluster.traps().contains(&Trap::VolumeErased(storaged(0), volume_of(&storaged(0)))));
}

#[test]
fn a_cluster_id_on_the_volume_keeps_storaged_out_and_its_data_safe() {
    let (cluster, joined) = meet_a_fresh_metad(|daemon| daemon.cluster_id_on_volume = true);
    assert_eq!((joined, cluster.fewest_live_copies()), (false, 1));
}

#[test]
fn without_auto_remove_storaged_joins_but_deletes_nothing() {
    let (cluster, joined) = meet_a_fresh_metad(|daemon| daemon.auto_remove_invalid_space = false);
    assert_eq!((joined, cluster.partitions()[0].good_copies().len()), (true, 1));
}

#[test]
fn one_empty_metad_of_three_refills_but_two_begin_anew() {
    let mut cluster = Cluster::new(0, 3);
    let original = cluster.cluster_id();
    cluster.destroy_volume(&volume_of(&metad(0)));
    cluster.start_metad(0);
    cluster.settle();
    assert_eq!(cluster.cluster_id(), original);

    (0..2).for_each(|n| cluster.destroy_volume(&volume_of(&metad(n))));
    cluster.stop(&metad(2));
    (0..3).for_each(|n| cluster.start_metad(n));
    cluster.settle();
    assert_ne!(cluster.cluster_id(), original);
    assert!(!cluster.is_running(&metad(2)));
}

#[test]
fn an_empty_storaged_looks_healthy_before_it_has_refilled() {
    let mut cluster = Cluster::with_space(0, 3, 4, 3);
    cluster.destroy_volume(&volume_of(&storaged(0)));
    cluster.start_storaged(0);
    assert!(cluster.hosts().all(|host| host.online && host.serving));
    assert_eq!(cluster.fewest_live_copies(), 2);
    cluster.settle();
    assert_eq!((cluster.fewest_live_copies(), cluster.traps()), (3, vec![]));
}

#[test]
fn two_empty_storaged_outvote_an_absent_third() {
    let mut cluster = Cluster::with_space(0, 3, 1, 3);
    cluster.stop(&storaged(2));
    (0..2).for_each(|n| cluster.destroy_volume(&volume_of(&storaged(n))));
    (0..2).for_each(|n| cluster.start_storaged(n));
    cluster.settle();
    assert_eq!(cluster.traps(), [Trap::PartitionLost(1, 1)]);
}
