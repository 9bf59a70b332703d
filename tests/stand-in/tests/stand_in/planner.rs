//! Which jobs get a plan, and which make the planner spin.

use nebula_stand_in::{JobKind::*, JobStatus::*, *};

use crate::cluster::{Cluster, metad, storaged};

fn spins(mut cluster: Cluster, named: &[u16]) -> bool {
    let status = cluster.run(ZoneBalance, named);
    assert_eq!(status, if cluster.spinning_metad().is_some() { Running } else { Finished });
    status == Running
}

fn grown_from_three(hosts: u16) -> Cluster {
    let mut cluster = Cluster::with_space(0, 3, 12, 3);
    cluster.join(3..hosts);
    cluster
}

#[test]
fn removing_one_of_six_even_hosts_spins_with_8_or_13_partitions() {
    for (seed, partitions) in (0..10).flat_map(|seed| [(seed, 8), (seed, 13)]) {
        let cluster = Cluster::with_space(seed, 6, partitions, 3);
        let fullest = (0..6).max_by_key(|n| cluster.load(*n)).unwrap();
        assert!(spins(cluster, &[fullest]), "seed {seed}, {partitions} partitions");
    }
}

#[test]
fn more_hosts_than_copies_spin_unless_the_spare_ones_are_named() {
    assert!(!spins(grown_from_three(36), &[]));
    assert!(spins(grown_from_three(37), &[]));
    assert!(spins(grown_from_three(40), &[]));
    assert!(!spins(grown_from_three(37), &[36]));
    assert!(!spins(grown_from_three(40), &[36, 37, 38, 39]));
}

#[test]
fn growing_to_26_hosts_takes_30_moves() {
    let mut cluster = grown_from_three(26);
    assert_eq!(cluster.run(ZoneBalance, &[]), Finished);
    let holding = |count| (0..26).filter(|n| cluster.load(*n) == count).count();
    assert_eq!((cluster.job(2).tasks.len(), holding(2), holding(1)), (30, 10, 16));
    assert!(!spins(cluster, &[24, 25]));
}

#[test]
fn the_plan_is_made_when_the_job_starts() {
    let mut cluster = grown_from_three(36);
    let job = cluster.submit(ZoneBalance, &[]);
    cluster.join(36..37);
    cluster.settle();
    assert_eq!(cluster.traps(), [Trap::PlannerSpun(1, job)]);
}

#[test]
fn a_spin_blocks_every_space_until_metad_is_killed() {
    let mut cluster = grown_from_three(37);
    let spinner = cluster.submit(ZoneBalance, &[]);
    let other = cluster.create_space(&metad(0), SpaceSpec::new("other", 3, 1)).unwrap();
    cluster.settle();
    let blocked = cluster.add_job(&metad(0), other, LeaderBalance, vec![]).unwrap();
    cluster.stop_job(spinner).unwrap();
    cluster.settle();
    assert_eq!(cluster.job(blocked).status, Queue);

    cluster.stop(&metad(0));
    cluster.start_metad(0);
    cluster.settle();
    assert_eq!(cluster.job(blocked).status, Finished);
}

#[test]
fn any_resize_that_gets_a_plan_ends_level_and_whole() {
    let mut planned = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (before, added, copies) = (rng.u16(3..8), rng.u16(0..3), [1, 3][rng.usize(..2)]);
        let mut cluster = Cluster::with_space(seed, before, rng.usize(1..30), copies);
        cluster.join(before..before + added);
        let kept = rng.u16(3..=before + added);
        let leaving: Vec<_> = (kept..before + added).collect();
        if cluster.run(ZoneBalance, &leaving) == Finished {
            planned += 1;
            let loads = || (0..kept).map(|n| cluster.load(n));
            assert!(loads().max().unwrap() <= loads().min().unwrap() + 1, "seed {seed}");
            assert!(leaving.iter().all(|n| cluster.load(*n) == 0), "seed {seed}");
            assert_eq!(cluster.fewest_live_copies(), copies, "seed {seed}");
        } else {
            assert_eq!(cluster.traps(), [Trap::PlannerSpun(1, 2)], "seed {seed}");
        }
    }
    assert!(planned > 150);
}

fn three_zones_of_two() -> Cluster {
    let mut cluster = Cluster::new(0, 1);
    (0..6).for_each(|n| cluster.join_zone(n, ["a", "b", "c"][usize::from(n % 3)]));
    cluster.create(12, 3);
    cluster
}

#[test]
fn a_new_zone_fills_only_by_type_10_after_alter_space() {
    let mut cluster = three_zones_of_two();
    (6..8).for_each(|n| cluster.join_zone(n, "d"));
    cluster.run(ZoneBalance, &[]);
    assert_eq!(cluster.load(6) + cluster.load(7), 0);

    let mut add = |zone: &str| cluster.alter_space(&metad(0), "demo", &[zone.into()]);
    assert_eq!(add("e"), Err(ErrorCode::ZoneNotFound.into()));
    assert_eq!(add("d"), Ok(()));
    assert_eq!(add("d"), Err(ErrorCode::Conflict.into()));
    cluster.run(DataBalance, &[]);
    assert_eq!(cluster.load(6) + cluster.load(7), 0);

    cluster.run(ZoneBalance, &[]);
    assert_eq!((cluster.load(6).min(cluster.load(7)), cluster.load(6) + cluster.load(7)), (4, 9));
}

#[test]
fn type_6_refuses_a_whole_zone_a_repeated_host_and_a_foreign_zone() {
    for named in [&[0, 3][..], &[0, 0], &[6]] {
        let mut cluster = three_zones_of_two();
        cluster.join_zone(6, "d");
        assert_eq!(cluster.run(DataBalance, named), Failed, "{named:?}");
    }
}

#[test]
fn one_offline_host_in_a_named_zone_blocks_create_space() {
    let mut cluster = three_zones_of_two();
    cluster.stop(&storaged(0));
    cluster.settle();
    let spec = SpaceSpec::new("other", 12, 1);
    assert_eq!(cluster.create_space(&metad(0), spec.clone()), Err(ErrorCode::NoHosts.into()));
    assert!(cluster.create_space(&metad(0), SpaceSpec { zones: vec!["b".into()], ..spec }).is_ok());
}

#[test]
fn leader_balance_gives_each_host_its_share_once_it_has_caught_up() {
    let mut cluster = Cluster::with_space(0, 3, 12, 3);
    cluster.stop(&storaged(0));
    cluster.settle();
    cluster.start_storaged(0);
    assert_eq!(cluster.run(LeaderBalance, &[]), Finished);
    assert!(cluster.get_leader_parts(&storaged(0)).unwrap().is_empty());
    assert_eq!(cluster.run(LeaderBalance, &[]), Finished);
    let hosts = cluster.list_hosts(&metad(0), HostKind::Alloc).unwrap();
    assert_eq!(
        hosts.iter().map(|host| host.leader_parts["demo"].len()).collect::<Vec<_>>(),
        [4; 3]
    );
}
