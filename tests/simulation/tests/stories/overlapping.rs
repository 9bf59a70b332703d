//! The user changes their mind, or the operator is shown the past.

use nebula_operator::facts::Membership;
use nebula_simulation::{Component::*, Moment::*, Setup, Step::*};

use crate::{assert_whole, finding, pod_uids, removes};

#[test]
fn a_scale_out_that_finds_no_room_can_be_undone() {
    let mut cluster = Setup::hosts(3).space("orders", 10, 3).auto_balance().start();

    // Progress reaches status within ten seconds.
    cluster.take([Room(0), Scale(4), Until(Unschedulable), Wait(11)]);
    assert!(finding(&cluster, "NoRoom").contains("g-storaged-3"));

    cluster.take([Scale(3)]).settle();
    assert_whole(&cluster, 3);
}

#[test]
fn a_scale_in_can_be_undone_at_each_step() {
    for moment in [JobQueued, DataMoves, Drained, Dropped, PodGone, ClaimGoing] {
        let mut cluster = Setup::hosts(5).space("orders", 10, 3).start();

        cluster.take([Scale(4), Until(moment), Scale(5)]).settle();

        assert_whole(&cluster, 5);
        let claim = cluster.objects(Storaged).main_claim(4).map(|(_, claim)| claim);
        assert_eq!(claim.and_then(|claim| claim.membership), Some(Membership::Joined));
        assert!(cluster.status().ledger.spaces.is_empty(), "at {moment:?}");
    }
}

#[test]
fn an_older_spec_after_a_restart_deletes_and_shrinks_nothing() {
    for edit in [Resize(15), Scale(5)] {
        let mut cluster = Setup::hosts(4).space("orders", 10, 3).start();
        let before = cluster.take([edit]).settle().objects(Storaged).clone();
        cluster.new_actions();

        cluster.take([Rewind(80)]).settle();

        assert!(!cluster.new_actions().iter().any(removes));
        assert_eq!(cluster.objects(Storaged).claims, before.claims);
        assert_eq!(cluster.objects(Storaged).pods, before.pods);
    }
}

/// The checker refuses a Ready that comes before the change is live.
#[test]
fn each_kind_of_edit_is_observed_and_then_reached() {
    let mut cluster = Setup::hosts(3).zones(3).space("orders", 6, 3).narrow().start();
    let settings = [AutoBalance(true), AnyZone(true), Widen, AddZone, Verbosity(2), Resize(15)];
    let restarts = [Upgrade(Metad), Tune(Storaged), Upgrade(Graphd)];
    for edit in settings.into_iter().chain([Scale(5), Scale(4), ScaleGraphd(2)]).chain(restarts) {
        let generation = cluster.status().observed_generation;

        cluster.take([edit, Wait(2)]);
        assert_eq!(cluster.status().observed_generation, generation + 1, "{edit:?}");

        assert!(cluster.settle().state().ready, "{edit:?}");
    }
}

#[test]
fn a_balance_goes_ahead_without_pods_that_stay_pending_and_again_when_they_run() {
    let mut cluster = Setup::hosts(3).space("orders", 20, 3).auto_balance().start();

    cluster.take([Room(1), Scale(5), Wait(300)]);
    let mut copies = [3, 4].map(|ordinal| cluster.copies_on(ordinal));
    copies.sort_unstable();
    assert_eq!(copies, [0, 15]);

    cluster.take([Heal]).settle();
    assert_eq!([0, 1, 2, 3, 4].map(|ordinal| cluster.copies_on(ordinal)), [12; 5]);
}

#[test]
fn a_widened_selector_frees_a_pending_pod_and_restarts_no_other() {
    let mut cluster = Setup::hosts(3).space("orders", 6, 3).narrow().start();
    let running = pod_uids(&cluster);
    // Progress reaches status within ten seconds.
    cluster.take([Room(0), Scale(4), Until(Unschedulable), Wait(11)]);
    let pending = pod_uids(&cluster).pop();

    cluster.take([Widen, Wait(10), Heal]).settle();

    assert_eq!(pod_uids(&cluster)[..3], running);
    assert_ne!(pod_uids(&cluster).pop(), pending);
    assert_whole(&cluster, 4);
}

#[test]
fn a_leaving_pod_that_a_bad_flag_broke_is_mended_so_that_it_can_be_drained() {
    let mut cluster = Setup::hosts(4).space("orders", 8, 1).start();

    cluster.take([BadFlag(Storaged), Until(Degraded), Scale(3), Wait(90), Revert(Storaged)]);
    cluster.settle();

    assert_whole(&cluster, 3);
}
