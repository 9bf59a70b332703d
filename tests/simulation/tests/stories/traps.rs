//! What was seen to hang real daemons or lose their data.

use nebula_operator::plan::Action;
use nebula_simulation::{Cluster, Component::*, Foreign, Moment::*, Setup, Step::*};
use nebula_stand_in::{JobKind, JobStatus, Trap};

use crate::{assert_whole, finding, moves_data, removes};

fn traps(cluster: &Cluster) -> Vec<&Trap> {
    cluster.nebula().incidents().iter().map(|incident| &incident.trap).collect()
}

/// Removing one of these hosts, and naming no other, makes the planner spin.
fn spin_prone() -> Setup {
    Setup::hosts(6).space("orders", 8, 3)
}

#[test]
fn the_target_of_a_move_is_not_dropped_when_a_scale_out_is_undone() {
    let mut cluster = Setup::hosts(3).space("orders", 8, 1).auto_balance().start();

    cluster.take([HoldMoves("orders"), Scale(4), Until(DataMoves), Scale(3), Wait(200)]);
    assert_eq!(cluster.copies_on(3), 0);
    assert!(cluster.state().hosts.contains_key(&3));

    cluster.take([Heal]).settle();
    assert_whole(&cluster, 3);
}

#[test]
fn a_partition_is_not_sent_straight_back() {
    let mut cluster = Setup::hosts(4).space("orders", 12, 3).auto_balance().start();

    cluster.take([Scale(3), Until(Drained), Scale(4), Wait(25)]);
    assert_eq!(cluster.copies_on(3), 0);

    cluster.settle();
    assert_eq!((cluster.copies_on(3), traps(&cluster)), (9, Vec::new()));
}

#[test]
fn a_fresh_metad_beside_old_volumes_is_not_believed() {
    let mut cluster = Setup::hosts(4).space("orders", 10, 3).start();
    cluster.new_actions();

    cluster.take([WipeMetads, DeletePod(Storaged, 0), Wait(60), Scale(3)]).settle();

    assert!(finding(&cluster, "CatalogueMismatch").contains("g-storaged-[0-3]"));
    assert!(!cluster.new_actions().iter().any(removes));
    assert_eq!((cluster.state().hosts.len(), cluster.state().claims.len()), (0, 4));
    assert_eq!(traps(&cluster), [&Trap::CatalogueReplaced]);
}

#[test]
fn a_member_is_rebuilt_only_beside_peers_that_are_caught_up() {
    let mut cluster = Setup::hosts(3).space("orders", 6, 3).start();
    let volume =
        |cluster: &Cluster| cluster.objects(Storaged).main_claim(0).unwrap().1.volume.clone();
    let old = volume(&cluster);

    cluster.take([CrashLoop(Storaged, 1), Rebuild(0), Wait(200)]);
    assert!(finding(&cluster, "RebuildRefused").contains("g-storaged-1"));
    assert_eq!(volume(&cluster), old);

    cluster.take([Heal]).settle();
    assert_ne!(volume(&cluster), old);
    assert_whole(&cluster, 3);
}

#[test]
fn a_metad_that_lost_its_volume_is_only_reported_without_failover() {
    let mut cluster = Setup::hosts(3).local_volumes().start();
    let claims = cluster.objects(Metad).claims.clone();

    cluster.take([DestroyNode(Metad, 1), Wait(600)]).settle();

    assert!(finding(&cluster, "MemberLost").contains("g-metad-1"));
    assert_eq!(cluster.objects(Metad).claims, claims);
}

#[test]
fn a_drain_that_would_make_the_planner_spin_is_padded() {
    let mut cluster = spin_prone().start();

    cluster.take([Scale(5)]).settle();

    let is_padded =
        |a: &Action| matches!(a, Action::MoveData { emptying, .. } if emptying.len() > 1);
    assert!(cluster.new_actions().iter().any(is_padded));
    assert!((0..5).all(|ordinal| cluster.copies_on(ordinal) > 0));
    assert_whole(&cluster, 5);
}

#[test]
fn a_balance_over_more_hosts_than_copies_does_not_spin() {
    let mut cluster = Setup::hosts(3).space("orders", 2, 3).auto_balance().start();

    cluster.take([Scale(9)]).settle();

    assert!((0..9).all(|ordinal| cluster.copies_on(ordinal) <= 1));
    assert_whole(&cluster, 9);
}

#[test]
fn someone_elses_spin_is_reported_with_the_metad_to_kill() {
    let mut cluster = spin_prone().start();

    cluster.take([Submit("orders", Foreign::Remove(5))]).settle();

    let metad = cluster.nebula().spinning_metad().expect("it spins").host.split('.').next();
    assert!(finding(&cluster, "PlannerSpinning").contains(metad.unwrap()));
}

#[test]
fn someone_elses_spin_is_ended_under_auto_failover() {
    let mut cluster = spin_prone().auto_failover().start();

    cluster.take([Submit("orders", Foreign::Remove(5)), Wait(300)]).settle();

    assert!(matches!(traps(&cluster)[..], [Trap::PlannerSpun(..)]));
    assert_eq!(cluster.nebula().spinning_metad(), None);
    assert_whole(&cluster, 6);
}

#[test]
fn no_host_is_registered_while_a_job_waits_for_its_plan() {
    let mut cluster = Setup::hosts(6).zones(3).space("orders", 6, 3).start();
    cluster.take([HoldMoves("orders"), Scale(5), Until(DataMoves)]);

    cluster.take([Submit("orders", Foreign::AcrossZones), Scale(7), Wait(120)]);
    assert!(cluster.objects(Storaged).pods[&6].running_since().is_some());
    assert!(!cluster.state().hosts.contains_key(&6));

    cluster.take([Heal]).settle();
    assert_whole(&cluster, 7);
}

#[test]
fn a_job_within_zones_is_stopped_when_done_and_never_before_its_plan() {
    let mut cluster = Setup::hosts(6).zones(3).space("orders", 10, 3).start();

    cluster.take([Scale(4), Until(JobQueued), Scale(6), Wait(5), Scale(4)]).settle();

    let jobs = cluster.nebula().jobs().filter(|job| job.kind == JobKind::DataBalance);
    let states: Vec<_> = jobs.map(|job| job.status).collect();
    assert!(!states.is_empty() && states.iter().all(|state| *state == JobStatus::Stopped));
    assert_whole(&cluster, 4);
}

#[test]
fn a_staying_host_that_is_offline_is_named_so_that_the_drain_ends() {
    let mut cluster = Setup::hosts(5).space("orders", 10, 3).start();

    cluster.take([CrashLoop(Storaged, 0), Wait(60), Scale(4), Wait(300)]);
    assert!(cluster.state().hosts.keys().eq(&[0, 1, 2, 3]));

    cluster.take([Heal]).settle();
    assert!(cluster.copies_on(0) > 0);
    assert_whole(&cluster, 4);
}

#[test]
fn a_zone_that_holds_data_keeps_a_host() {
    let mut cluster = Setup::hosts(3).zones(3).space("orders", 6, 1).start();

    cluster.take([Scale(2)]).settle();

    assert!(finding(&cluster, "ZoneWouldEmpty").contains("zone c"));
    assert!(!cluster.new_actions().iter().any(moves_data));
}

#[test]
fn a_fourth_zone_is_joined_to_each_space_and_filled() {
    let mut cluster = Setup::hosts(3).zones(3).space("orders", 12, 3).auto_balance().start();

    cluster.take([AddZone, Scale(4)]).settle();

    assert_eq!(cluster.state().hosts[&3].as_deref(), Some("d"));
    assert_eq!(cluster.copies_on(3), 9);
}

#[test]
fn a_roll_hands_over_leaders_and_keeps_every_majority() {
    let mut cluster = Setup::hosts(3).space("orders", 12, 3).start();

    cluster.take([RestartAll, Wait(40), RestartOperator(5)]).settle();

    let stops = cluster.nebula().stops();
    assert_eq!(stops.len(), 6);
    assert!(stops.iter().all(|stop| stop.led_partitions == 0 && !stop.broke_majority()));
}
