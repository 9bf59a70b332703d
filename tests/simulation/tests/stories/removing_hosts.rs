//! Data leaves a host before metad forgets it, and metad forgets it before its pod goes.

use nebula_operator::plan::Action;
use nebula_simulation::{Component::Storaged, Moment::*, Race, Setup, Space, Step::*};

use crate::{assert_whole, finding, moves_data, removes};

#[test]
fn nothing_is_removed_while_slow_moves_go_on() {
    let mut cluster = Setup::hosts(4).space("orders", 10, 3).start();
    cluster.new_actions();

    cluster.take([HoldMoves("orders"), Scale(3), Until(DataMoves), Wait(600)]);
    assert!(!cluster.new_actions().iter().any(removes));
    assert!(finding(&cluster, "Draining").contains("0 partition copies moved"));

    cluster.take([Heal]).settle();
    assert_whole(&cluster, 3);
}

#[test]
fn a_drain_that_will_not_fit_is_refused_until_the_volumes_grow() {
    let mut cluster = Setup::hosts(4).space("orders", 12, 3).start();
    cluster.new_actions();

    cluster.take([Fill("orders", 900), Scale(3), Wait(300)]);
    let refusal = finding(&cluster, "NotEnoughRoom");
    assert!(refusal.contains("about 10") && refusal.contains("of 10Gi"), "{refusal}");
    assert_eq!(cluster.new_actions(), []);

    cluster.take([Resize(15)]).settle();
    assert_whole(&cluster, 3);
}

#[test]
fn fewer_hosts_than_copies_are_refused_and_nothing_is_touched() {
    let mut cluster = Setup::hosts(3).space("orders", 10, 3).start();
    let before = cluster.settle().state();
    cluster.new_actions();

    cluster.take([Scale(2)]).settle();
    let refusal = finding(&cluster, "TooFewHosts");
    assert!(refusal.contains("`orders`") && refusal.contains("3 or more"), "{refusal}");

    cluster.take([Scale(3)]).settle();
    assert_eq!((cluster.state(), cluster.new_actions()), (before, Vec::new()));
}

#[test]
fn data_moves_without_the_flags_that_graphd_would_ask_for() {
    let mut cluster = Setup::hosts(4).space("orders", 10, 1).start();
    assert!(cluster.copies_on(3) > 0);

    cluster.take([Scale(3), Until(Drained)]);
    assert!(cluster.objects(Storaged).pods[&3].is_up());

    cluster.settle();
    assert_whole(&cluster, 3);
}

#[test]
fn a_leaving_host_that_reports_nothing_is_not_taken_for_empty() {
    let mut cluster = Setup::hosts(4).space("orders", 8, 1).start();
    cluster.take([HoldMoves("orders"), Scale(3), Until(DataMoves)]).new_actions();

    cluster.take([CrashLoop(Storaged, 3), Wait(300)]);
    assert!(finding(&cluster, "DrainBlocked").contains("g-storaged-3"));
    assert!(!cluster.new_actions().iter().any(removes));

    cluster.take([Heal]).settle();
    assert_whole(&cluster, 3);
}

#[test]
fn a_space_created_just_before_the_drop_is_drained_too() {
    let mut cluster = Setup::hosts(4).space("orders", 10, 3).start();

    cluster.take([Scale(3), Until(DataMoves), MidPass(Race::NewSpace(Space("late", 8, 1)))]);
    cluster.settle();

    let drains_it =
        |a: &Action| matches!(a, Action::MoveData { space, .. } if space.name == "late");
    assert!(cluster.new_actions().iter().any(drains_it));
    assert_whole(&cluster, 3);
}

#[test]
fn a_leaving_host_that_is_dead_is_drained_from_its_peers() {
    let mut cluster = Setup::hosts(4).space("orders", 10, 3).start();

    cluster.take([CrashLoop(Storaged, 3), Scale(3)]).settle();

    assert_whole(&cluster, 3);
}

#[test]
fn hosts_that_were_left_without_pods_are_drained_and_dropped() {
    let mut cluster = Setup::hosts(4).space("orders", 10, 3).start();

    cluster.take([ScaleUndrained(3)]).settle();

    assert!(cluster.new_actions().iter().any(moves_data));
    assert_whole(&cluster, 3);
}

#[test]
fn a_scale_in_survives_a_crash_or_a_lost_reply_at_each_write() {
    for setup in [Setup::hosts(5).log_volume(), Setup::hosts(6).zones(3)] {
        let setup = setup.space("orders", 6, 3);
        let mut undisturbed = setup.start();
        let before = undisturbed.writes();
        let writes = undisturbed.take([Scale(3)]).settle().writes() - before;

        for mishap in (1..=writes as u32).flat_map(|nth| [CrashAfter(nth), LoseReply(nth)]) {
            let end = setup.start().take([mishap, Scale(3)]).settle().state();
            assert_eq!(end, undisturbed.state(), "{mishap:?}");
        }
    }
}
