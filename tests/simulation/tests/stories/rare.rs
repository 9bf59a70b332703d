//! Stories that only long runs come upon, shrunk.

use nebula_simulation::{
    Component::*, Foreign, Moment::*, Race::NewSpace, Setup, Space, Step::*, Story,
};

#[track_caller]
fn assert_keeps_every_rule(story: Story) {
    assert_eq!(story.run().map(drop), Ok(()), "{story}");
}

#[test]
fn a_pod_that_a_bad_template_broke_holds_up_the_roll_until_its_host_is_dropped() {
    let setup = Setup::hosts(5).zones(2).space("orders", 1, 1);
    assert_keeps_every_rule(setup.then([BadFlag(Storaged), Until(Joining), Scale(1)]).seed(12239));

    let steps = [BadImage(Storaged), Scale(4), Until(Joining), Scale(1)];
    assert_keeps_every_rule(Setup::hosts(5).space("orders", 8, 3).then(steps).seed(16321));
}

#[test]
fn a_host_that_was_suspended_in_mid_rebuild_gets_its_pod_back() {
    let steps = [Rebuild(3), Until(PodStopping), Suspend(true), Wait(7), Scale(3)];
    assert_keeps_every_rule(Setup::hosts(4).space("orders", 6, 3).narrow().then(steps).seed(18128));
}

#[test]
fn two_hosts_to_rebuild_do_not_hand_leaders_to_each_other() {
    let setup = Setup::hosts(6).zones(3).space("orders", 8, 3).space("users", 3, 1).auto_balance();
    let steps = [
        CreateSpace(Space("late", 4, 3)),
        AutoBalance(false),
        Wait(1),
        DeletePod(Storaged, 0),
        DrainNode(Metad, 2),
        Wait(3),
        Rebuild(4),
        Until(Joining),
        Rebuild(5),
        Until(PodStopping),
    ];
    assert_keeps_every_rule(setup.then(steps).seed(18208));
}

#[test]
fn budgets_hold_while_a_restarted_metad_calls_every_host_offline() {
    let setup = Setup::hosts(6).space("orders", 5, 3).one_metad().narrow();
    let steps = [
        MidPass(NewSpace(Space("later", 2, 3))),
        Scale(5),
        Wait(25),
        Scale(7),
        Until(Drained),
        Scale(9),
        Until(ClaimGoing),
        FreezeMetaLeader,
        Scale(8),
        Wait(47),
        KillMetads,
        Until(PodGone),
        DrainNode(Storaged, 6),
        Until(Drained),
    ];
    assert_keeps_every_rule(setup.then(steps).seed(23628));

    let setup = Setup::hosts(6).space("orders", 13, 3).one_metad().narrow().foreign_host();
    let steps = [NodeDown(Metad, 0), Until(Dropped), Heal, DrainNode(Storaged, 4), Until(Joining)];
    assert_keeps_every_rule(setup.then(steps).seed(61166));
}

#[test]
fn no_job_names_a_dead_host_whose_partition_has_no_majority() {
    let setup = Setup::hosts(6).space("orders", 8, 3).space("users", 5, 3).local_volumes().narrow();
    assert_keeps_every_rule(setup.then([DestroyNode(Storaged, 2), Scale(5)]).seed(23783));
}

#[test]
fn a_rebuild_that_is_cut_short_leaves_no_log_claim_on_the_lost_node() {
    let setup = Setup::hosts(3).space("users", 4, 3).auto_failover().local_volumes().log_volume();
    let steps = [
        Scale(5),
        Wait(3),
        Scale(3),
        Wait(2),
        LoseReply(10),
        Until(JobQueued),
        DestroyNode(Storaged, 1),
        Until(Drained),
    ];
    assert_keeps_every_rule(setup.then(steps).seed(135328));
}

#[test]
fn correcting_only_the_placement_of_a_combined_edit_frees_the_pending_pod() {
    let steps = [DeletePod(Storaged, 1), Narrow, Tune(Storaged)];
    assert_keeps_every_rule(Setup::hosts(5).local_volumes().then(steps).seed(471));
}

#[test]
fn a_host_that_waits_to_be_rebuilt_gets_no_leaders_from_the_next() {
    let setup = Setup::hosts(4).space("users", 1, 3).space("events", 4, 3).narrow();
    let steps = [Scale(3), Rebuild(2), Until(PodStopping), Rebuild(0)];
    assert_keeps_every_rule(setup.then(steps).seed(5302));
}

#[test]
fn a_leaving_pod_whose_claim_is_deleted_is_treated_like_one_that_stays() {
    let steps = [BadFlag(Storaged), Wait(4), DeleteClaim(3), Scale(3)];
    assert_keeps_every_rule(Setup::hosts(4).space("orders", 4, 1).then(steps).seed(4731));

    let steps = [RestartSet(Storaged), Until(PodStopping), Wait(2), DeleteClaim(4), Scale(4)];
    assert_keeps_every_rule(Setup::hosts(5).space("orders", 8, 1).then(steps).seed(705));
}

#[test]
fn a_storaged_that_cannot_return_holds_up_no_restart_of_graphd() {
    let steps = [Tune(Graphd), Narrow, DeletePod(Storaged, 1), RestartOrdinal(Storaged, 5)];
    assert_keeps_every_rule(Setup::hosts(6).local_volumes().then(steps).seed(37011));
}

#[test]
fn a_suspend_says_so_when_it_waits_for_a_planner_that_hangs() {
    let steps = [Submit("users", Foreign::Remove(0)), Suspend(true)];
    assert_keeps_every_rule(
        Setup::hosts(5).space("users", 13, 3).one_metad().then(steps).seed(51851),
    );
}

#[test]
fn a_leaving_host_whose_claim_went_during_a_suspend_gets_a_pod_again() {
    let steps = [Suspend(true), Wait(3), Scale(3), DeleteClaim(3)];
    assert_keeps_every_rule(Setup::hosts(4).space("orders", 8, 1).then(steps).seed(78705));
}
