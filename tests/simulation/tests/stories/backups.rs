//! Backups among the other operations.

use nebula_simulation::{Component::*, Moment::*, Setup, Step, Step::*};

use crate::{assert_whole, finding, moves_data, removes};

fn four_hosts() -> Setup {
    Setup::hosts(4).space("orders", 8, 3)
}

#[test]
fn a_backup_ends_well_whichever_write_goes_wrong() {
    let story =
        [BackUp, Until(WritesBlocked), KillJobs, Until(Uploading), Scale(3), Until(BackupEnded)];
    let mut calm = four_hosts().start();
    let before = calm.writes();
    let writes = u32::try_from(calm.take(story).settle().writes() - before).unwrap();
    assert!(writes > 50, "the story has only {writes} writes");

    for mishap in [CrashAfter as fn(u32) -> Step, LoseReply, LoseRequest] {
        for nth in 1..=writes {
            let mut cluster = four_hosts().start();
            cluster.take([mishap(nth)]).take(story).settle();
            assert_eq!(cluster.backup_reasons(), ["Complete"], "{:?}", mishap(nth));
            assert_eq!(cluster.checkpoints(), 0, "{:?}", mishap(nth));
            assert_whole(&cluster, 3);
        }
    }
}

#[test]
fn a_scale_in_a_rebuild_a_roll_and_a_suspend_wait_for_a_backup() {
    for (step, reason) in [
        (Scale(3), "WaitingForBackup"),
        (Rebuild(1), "Rebuilding"),
        (Tune(Storaged), "Restarting"),
        (Suspend(true), "Suspending"),
    ] {
        let mut cluster = four_hosts().start();
        cluster.take([BackUp, Until(Uploading)]).new_actions();

        cluster.take([step, Wait(15)]);

        assert!(finding(&cluster, reason).contains("backup ns/b1"), "{step:?}");
        assert!(!cluster.new_actions().iter().any(|action| removes(action) || moves_data(action)));
        cluster.take([Until(BackupEnded), Suspend(false)]).settle();
        assert_eq!((cluster.backup_reasons(), cluster.state().ready), (vec!["Complete"], true));
    }
}

#[test]
fn a_backup_waits_for_moving_data_and_for_an_earlier_backup() {
    let mut cluster = four_hosts().start();
    cluster.take([HoldMoves("orders"), Scale(3), Until(DataMoves), BackUp, BackUp, Wait(30)]);
    assert!(finding(&cluster, "BackupWaiting").contains("data to stop moving"));

    cluster.take([Heal, Until(Uploading), Wait(3)]);
    assert!(finding(&cluster, "BackupWaiting").contains("ns/b2 waits for backup ns/b1"));
    assert_eq!(cluster.settle().backup_reasons(), ["Complete"; 2]);
}

#[test]
fn a_paused_cluster_can_be_backed_up() {
    let mut cluster = four_hosts().start();
    assert_eq!(
        cluster.take([Pause(true), BackUp, Until(BackupEnded)]).backup_reasons(),
        ["Complete"]
    );
}

#[test]
fn a_backup_that_has_lost_a_node_gives_way_to_the_rebuild() {
    let mut cluster = four_hosts().one_metad().local_volumes().auto_failover().start();
    let apart_from_metad = (0..4)
        .find(|o| cluster.objects(Storaged).pods[o].node != cluster.objects(Metad).pods[&0].node);

    cluster
        .take([
            BackUp,
            Until(Uploading),
            Wait(5),
            DestroyNode(Storaged, apart_from_metad.unwrap()),
            Wait(1900),
        ])
        .settle();

    assert_eq!(cluster.backup_reasons(), ["Stalled"]);
    assert_whole(&cluster, 4);
}

#[test]
fn a_backup_that_is_deleted_leaves_no_checkpoint_even_on_a_suspended_cluster() {
    for moment in [WritesBlocked, Uploading] {
        let mut cluster = four_hosts().start();
        cluster.take([
            BackUp,
            Until(moment),
            Suspend(true),
            DeleteBackups,
            Until(Suspended),
            Wait(30),
        ]);
        assert_eq!((cluster.backup_reasons().len(), cluster.checkpoints()), (0, 0), "{moment:?}");
    }
}

#[test]
fn a_space_that_is_dropped_while_it_is_blocked_costs_one_attempt() {
    let mut cluster = four_hosts().start();
    cluster.take([BackUp, Until(WritesBlocked), DropSpace("orders"), Wait(300)]);
    assert_eq!(cluster.backup_reasons(), ["Complete"]);
}

#[test]
fn a_leader_job_that_a_metad_restart_has_orphaned_holds_up_no_backup() {
    let steps =
        [DeletePod(Storaged, 0), ScaleGraphd(3), Wait(2), RestartSet(Metad), Wait(40), BackUp];
    Setup::hosts(4).space("users", 8, 3).then(steps).seed(3634).run().unwrap();
    let steps = [Scale(6), Wait(26), KillMetads, BackUp, CrashAfter(2), Upgrade(Metad), Wait(24)];
    Setup::hosts(5).space("orders", 3, 3).auto_balance().then(steps).seed(4485).run().unwrap();
}

#[test]
fn a_cache_that_lacks_a_new_claim_leaves_no_checkpoint_on_it() {
    let steps = [Scale(9), BackUp, Until(WritesBlocked), Rewind(58), KillJobs, Wait(3)];
    Setup::hosts(6).space("orders", 3, 3).then(steps).seed(9826).run().unwrap();
}
