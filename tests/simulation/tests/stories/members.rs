//! Metads that come, go and are rebuilt, and volumes that are replaced.

use nebula_operator::plan::Action;
use nebula_simulation::{Cluster, Component::*, Moment::*, Setup, Step::*, Story};

use crate::{assert_whole, finding, removes};

fn three_hosts() -> Setup {
    Setup::hosts(3).space("orders", 6, 3)
}

#[track_caller]
fn assert_metads(cluster: &Cluster, count: usize) {
    assert_whole(cluster, 3);
    assert_eq!(cluster.nebula().caught_up_metads().count(), count);
    assert_eq!(cluster.objects(Metad).claims.len(), count);
    assert_eq!(cluster.status().ledger.metads, None);
}

fn claim_deletions(cluster: &mut Cluster) -> usize {
    cluster.new_actions().iter().filter(|it| matches!(it, Action::DeleteClaim { .. })).count()
}

#[test]
fn one_metad_becomes_five_and_one_again_with_its_full_text_indexes() {
    let mut cluster = three_hosts().one_metad().start();
    cluster.take([TextIndex(true)]);
    for count in [3, 5, 3, 1, 5, 1] {
        cluster.new_actions();
        cluster.take([ScaleMetad(count)]).settle();
        assert_metads(&cluster, count as usize);
        let restarts = cluster.new_actions().into_iter().filter(
            |action| matches!(action, Action::EvictPod { pod, .. } if pod.component == Storaged),
        );
        assert_eq!(restarts.count(), 3, "each storaged restarts once on the way to {count}");
    }
}

#[test]
fn a_change_resumes_after_a_crash_at_any_write() {
    for (setup, count) in [(three_hosts().one_metad(), 3), (three_hosts(), 1)] {
        let mut whole = setup.start();
        let before = whole.writes();
        whole.take([ScaleMetad(count)]).settle();
        for write in 1..=(whole.writes() - before) as u32 {
            assert_metads(
                setup.start().take([CrashAfter(write), ScaleMetad(count)]).settle(),
                count as usize,
            );
        }
    }
}

#[test]
fn a_change_can_be_taken_back_at_any_step() {
    for (moment, there) in [(Seeding, 5), (ExtraMetad, 5), (TwoLists, 5), (ExtraMetad, 1)] {
        let mut cluster = three_hosts().start();
        assert_metads(cluster.take([ScaleMetad(there), Until(moment), ScaleMetad(3)]).settle(), 3);
    }
}

#[test]
fn a_new_metad_that_never_starts_leaves_the_only_one_running() {
    let mut cluster = three_hosts().one_metad().start();
    cluster.take([CrashLoop(Metad, 1), ScaleMetad(3), Wait(300)]);
    assert!(finding(&cluster, "ChangingMetads").contains("g-metad-1 must start first"));
    assert!(cluster.status().is("Available") && cluster.nebula().stops().is_empty());
    assert_metads(cluster.take([ScaleMetad(1)]).settle(), 1);
    assert!(cluster.nebula().stops().is_empty());
}

#[test]
fn the_first_metad_goes_on_alone_if_its_only_peer_dies_halfway() {
    let mut cluster = three_hosts().one_metad().start();
    cluster.take([
        ScaleMetad(3),
        Until(ExtraMetad),
        Until(Seeding),
        CrashLoop(Metad, 1),
        Wait(120),
    ]);
    assert!(!cluster.status().is("Available"));
    assert_metads(cluster.take([ScaleMetad(1)]).settle(), 1);
}

#[test]
fn a_copy_that_has_grown_old_in_a_pause_is_made_again() {
    let mut cluster = three_hosts().one_metad().start();
    cluster.take([ScaleMetad(3), Until(ExtraMetad), Pause(true), Wait(3 * 3600)]).new_actions();
    assert_metads(cluster.take([Pause(false)]).settle(), 3);
    let copies = cluster.new_actions().into_iter().filter_map(|action| match action {
        Action::ReceiveCatalogue { claim, .. } => Some(claim.ordinal),
        _ => None,
    });
    assert_eq!(copies.collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_metad_is_rebuilt_only_beside_a_majority_and_without_full_text_indexes() {
    let mut cluster = three_hosts().start();
    cluster.take([TextIndex(true), RebuildMetad(1), Wait(100)]);
    assert!(finding(&cluster, "RebuildRefused").contains("full-text indexes `names`"));
    cluster.take([CrashLoop(Metad, 2), Wait(5), TextIndex(false), Wait(200)]);
    assert_eq!(claim_deletions(&mut cluster), 0);
    assert_metads(cluster.take([Heal]).settle(), 3);
    assert_eq!(claim_deletions(&mut cluster), 1);
}

#[test]
fn a_lost_metad_fails_over() {
    let mut cluster = three_hosts().local_volumes().auto_failover().start();
    assert_metads(cluster.take([DestroyNode(Metad, 0), Wait(100)]).settle(), 3);
}

#[test]
fn every_kind_of_volume_edit_is_carried_out_once_it_is_allowed() {
    let setup = three_hosts().local_volumes();
    for (edit, replaced) in [(Class("fixed"), 6), (Resize(4), 3)] {
        let mut cluster = setup.start();
        cluster.take([edit, Wait(100)]);
        assert!(finding(&cluster, "VolumeChangeRefused").contains("spec.allowVolumeReplacement"));
        assert_eq!(claim_deletions(&mut cluster), 0);
        assert_metads(cluster.take([AllowReplacement(true)]).settle(), 3);
        assert_eq!(claim_deletions(&mut cluster), replaced, "{edit:?}");
    }
    let mut cluster = setup.start();
    cluster.take([Resize(20)]).settle();
    assert_metads(cluster.take([AllowReplacement(true), Resize(10)]).settle(), 3);
    assert_eq!(claim_deletions(&mut cluster), 3, "a growth that is taken back");
    cluster.take([Class("fixed")]).settle().new_actions();
    assert_metads(cluster.take([Resize(20)]).settle(), 3);
    assert_eq!(claim_deletions(&mut cluster), 3, "growth in a class that cannot expand");
    assert_metads(cluster.take([Narrow]).settle(), 3);
}

#[test]
fn a_replacement_that_cannot_be_finished_touches_nothing() {
    for (setup, edits, words) in [
        (
            three_hosts().space("cache", 1, 1),
            [Wait(1), Resize(4)],
            "only copy of data in space `cache`",
        ),
        (three_hosts(), [Fill("orders", 1000), Resize(4)], "it holds 5.8Gi"),
        (three_hosts(), [Wait(1), Class("absent")], "`absent` does not exist"),
    ] {
        let mut cluster = setup.start();
        cluster.take([AllowReplacement(true)]).take(edits).new_actions();
        cluster.take([Wait(200)]);
        let refusal = finding(&cluster, "VolumeReplacementRefused");
        assert!(refusal.contains(words) && cluster.status().is("Degraded"), "{refusal}");
        let touches = |it: &Action| removes(it) || matches!(it, Action::OrphanWorkload { .. });
        assert!(!cluster.new_actions().iter().any(touches));
    }
}

#[test]
fn a_class_that_never_provisions_costs_one_member_and_taking_it_back_heals() {
    let mut cluster = three_hosts().start();
    cluster.take([AllowReplacement(true), Class("never"), Wait(600)]);
    assert_eq!(claim_deletions(&mut cluster), 1);
    assert!(cluster.status().is("Available") && cluster.status().is("Degraded"));
    assert_metads(cluster.take([AllowReplacement(false), Class("disk")]).settle(), 3);
}

#[test]
fn a_size_that_is_lowered_during_a_suspend_is_carried_out() {
    let mut cluster = three_hosts().start();
    cluster.take([
        Suspend(true),
        Until(Suspended),
        AllowReplacement(true),
        Resize(4),
        Suspend(false),
    ]);
    assert_metads(cluster.settle(), 3);
    assert_eq!(claim_deletions(&mut cluster), 3);
}

#[test]
fn a_leaving_leader_catches_up_again_before_the_next_metad_restarts() {
    let steps = [ScaleMetad(5), Until(Ready), KillMetaLeader, ScaleMetad(1)];
    for seed in 0..20 {
        let story = three_hosts().then(steps).seed(seed);
        assert_eq!(story.run().map(drop), Ok(()), "{story}");
    }
}

#[test]
fn a_rebuild_a_deleted_claim_and_a_new_class_do_not_wait_for_each_other() {
    let steps = [Class("fixed"), DeleteClaim(3), Scale(6), Wait(7), Rebuild(5)];
    let story = Setup::hosts(5).then(steps).seed(161);
    assert_eq!(story.run().map(drop), Ok(()), "{story}");
}

#[test]
fn a_statefulset_that_is_made_again_keeps_every_metad_while_one_loses_its_claim() {
    let taken_back = [AllowReplacement(true), Class("never"), Until(PodStopping), Class("disk")];
    let beside_a_rebuild = [RebuildMetad(2), AllowReplacement(true), Class("fixed")];
    for story in [
        Setup::hosts(4).then(taken_back).seed(4956),
        Setup::hosts(7).then(beside_a_rebuild).seed(2141),
    ] {
        assert_eq!(story.run().map(drop), Ok(()), "{story}");
    }
}

#[test]
fn a_host_that_was_leaving_at_a_suspend_gets_the_lower_size_too() {
    let steps = [AllowReplacement(true), Resize(4), Scale(2), Suspend(true)];
    let story = Setup::hosts(5).space("orders", 6, 3).then(steps).seed(5616);
    assert_eq!(story.run().map(drop), Ok(()), "{story}");
}

#[test]
fn a_rebuild_and_a_replacement_do_not_hand_leaders_to_each_other() {
    let story = Story::random(5606);
    assert_eq!(story.run().map(drop), Ok(()), "{story}");
}

#[test]
fn clients_learn_the_shorter_list_also_after_a_resume_without_the_last_claim() {
    let lose_it = [Suspend(true), Until(Suspended), DeleteMetadClaims(1), Suspend(false)];
    let story =
        Setup::hosts(3).then(lose_it.into_iter().chain([Wait(3), ScaleMetad(1)])).seed(9965);
    assert_eq!(story.run().map(drop), Ok(()), "{story}");
}
