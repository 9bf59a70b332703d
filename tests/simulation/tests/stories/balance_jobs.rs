//! Jobs fail, and are judged by what they moved.

use nebula_operator::plan::Action;
use nebula_simulation::{Cluster, Component::Storaged, Foreign, Moment::*, Setup, Step::*};
use nebula_stand_in::JobStatus;

use crate::{assert_whole, finding, moves_data};

fn three_spaces() -> Cluster {
    Setup::hosts(4).space("first", 8, 3).space("second", 8, 3).space("third", 8, 3).start()
}

#[test]
fn a_job_that_fails_once_is_recovered() {
    let mut cluster = three_spaces();

    cluster.take([FailMoves("second", 1), Scale(3)]).settle();

    let recovers =
        |a: &Action| matches!(a, Action::RecoverJob { space, .. } if space.name == "second");
    assert!(cluster.new_actions().iter().any(recovers));
    assert_whole(&cluster, 3);
}

#[test]
fn a_job_that_always_fails_backs_off_and_is_reported() {
    let mut cluster = three_spaces();

    cluster.take([FailMoves("second", u32::MAX), Scale(3), Until(Degraded), Wait(900)]);
    let report = finding(&cluster, "JobFailing");
    assert!(report.contains("`second`") && report.contains("failed to move partition"), "{report}");
    assert!(cluster.state().hosts.contains_key(&3));

    cluster.new_actions();
    let tries = cluster.take([Wait(900)]).new_actions().into_iter().filter(moves_data).count();
    assert!((1..=3).contains(&tries), "{tries} tries in 15 minutes");

    cluster.take([Heal]).settle();
    assert_whole(&cluster, 3);
}

#[test]
fn an_old_failed_job_is_not_taken_for_the_new_one() {
    let mut cluster = Setup::hosts(5).space("orders", 10, 3).start();
    cluster.take([CrashLoop(Storaged, 0), Submit("orders", Foreign::Remove(4)), Wait(90)]);
    assert!(cluster.nebula().jobs().any(|job| job.status == JobStatus::Failed));
    assert!(cluster.copies_on(4) > 0);

    cluster.take([Heal, Scale(4)]).settle();

    assert_whole(&cluster, 4);
}

#[test]
fn leaders_are_balanced_once_a_restarted_host_is_back() {
    let mut cluster = Setup::hosts(9).space("orders", 27, 3).space("users", 18, 3).start();
    let balances = |cluster: &mut Cluster| {
        cluster.new_actions().iter().filter(|a| matches!(a, Action::BalanceLeaders { .. })).count()
    };
    cluster.settle().new_actions();

    cluster.take([CrashLoop(Storaged, 4), Wait(30)]);
    assert_eq!(balances(&mut cluster), 0);

    cluster.take([Heal]).settle();
    assert!((1..=3).contains(&balances(&mut cluster)));
    for host in &cluster.status().storaged.hosts {
        assert!((3..=7).contains(&host.leaders), "{host:?} should lead about five");
    }
}

#[test]
fn a_drain_goes_on_after_someone_stops_its_job() {
    let mut cluster = Setup::hosts(4).space("orders", 30, 3).start();

    cluster.take([Scale(3), Until(DataMoves), Wait(3), StopJob("orders")]);
    assert!(cluster.nebula().jobs().any(|job| job.status == JobStatus::Stopped));

    cluster.settle();
    assert_whole(&cluster, 3);
}

#[test]
fn a_job_that_a_metad_failover_orphans_is_replaced() {
    for setup in [Setup::hosts(5), Setup::hosts(6).zones(3)] {
        let mut cluster = setup.space("orders", 10, 3).start();

        cluster.take([HoldMoves("orders"), Scale(4), Until(DataMoves), Wait(5)]);
        cluster.take([KillMetaLeader, Heal]).settle();

        assert_whole(&cluster, 4);
    }
}
