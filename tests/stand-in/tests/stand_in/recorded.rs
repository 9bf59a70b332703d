//! Plays each recorded scenario again, doing between the requests what was done then.
//!
//! Where a storaged was paused to keep a job running, moves are held.

use std::time::Duration;

use nebula_stand_in::{
    Addr, Role,
    wire::{self, Answer},
};

use crate::{
    cluster::{Cluster, metad, storaged},
    replay::{Replay, recording},
};

const SEEDS: std::ops::Range<u64> = 0..5;

#[test]
fn hosts() {
    let (c, mut replay) = (&mut Cluster::new(0, 1), Replay::of("hosts"));
    let graphd = Addr::new("graphd-0", 9669);
    replay.until(c, "add-graph-host");
    replay.compares.versions = false;
    c.start_storaged(0);
    let daemon = c.daemon(Role::Graph, graphd.clone());
    c.start(daemon).unwrap();
    c.settle();
    replay.until(c, "list-with-named-zone");
    c.start_storaged(3);
    replay.until(c, "space-rf-above-hosts");
    c.drop_space(&metad(0), "s1").unwrap();
    c.start_storaged(1);
    c.start_storaged(2);
    replay.until(c, "space-get-after-addHosts");
    c.add_hosts(&metad(0), &[storaged(5)]).unwrap();
    replay.until(c, "space-get-after-addHostsIntoZone");
    c.add_hosts_into_zone(&metad(0), &[storaged(6)], "zone-c", true).unwrap();
    replay.until(c, "list-offline");
    c.drop_hosts(&metad(0), &[storaged(6)]).unwrap();
    [storaged(0), storaged(1), storaged(2), graphd].iter().for_each(|addr| c.stop(addr));
    c.settle();
    replay.finish(c);
}

#[test]
fn odd_requests() {
    let c = &mut Cluster::new(0, 1);
    c.add_hosts(&metad(0), &[storaged(0)]).unwrap();
    Replay::of("wire").finish(c);
}

#[test]
fn jobs() {
    for seed in SEEDS {
        let (c, mut replay) = (&mut Cluster::new(seed, 1), Replay::of("jobs"));
        (0..3).for_each(|n| c.start_storaged(n));
        replay.settle_before(c, &["list-online", "parts-led", "leader-balance-show"]);
        replay.settle_before(
            c,
            &["zone-balance-noop-show", "remove-below-rf-show", "recover-planless"],
        );
        c.join(3..4);
        replay.settle_before(c, &["recover-planless-show", "data-balance-default-zones-show"]);
        for (job, show, next) in [
            (7, "data-balance-remove-default-zones-show", "remove-unquoted-add"),
            (8, "remove-unquoted-show", "remove-unknown-add"),
            (9, "remove-unknown-show", "remove-empty-host-add"),
        ] {
            replay.settle_before(c, &[show]);
            replay.until(c, next);
            c.stop_job(job).unwrap();
        }
        replay.settle_before(c, &["remove-empty-host-show"]);
        c.hold_moves(1);
        replay.settle_before(c, &["scale-out-show-running", "show-queued"]);
        c.release_moves(1);
        replay.settle_before(c, &["scale-out-show-finished", "scale-in-show"]);
        replay.finish(c);
        assert_eq!(c.traps(), []);
    }
}

#[test]
fn zones() {
    for seed in SEEDS {
        let (c, mut replay) = (&mut Cluster::new(seed, 1), Replay::of("zones"));
        (0..).zip(["zone-a", "zone-b", "zone-c"]).for_each(|(n, zone)| c.join_zone(n, zone));
        c.start_storaged(3);
        replay.settle_before(c, &["add-second-host", "zone-balance-show", "data-balance-show"]);
        replay.settle_before(c, &["data-balance-again-showall", "zone-balance-remove-show"]);
        replay.until(c, "data-balance-remove-last-add");
        c.stop_job(5).unwrap();
        replay.settle_before(c, &["data-balance-remove-last-show"]);
        replay.until(c, "data-balance-remove-add");
        c.stop_job(6).unwrap();
        replay.settle_before(c, &["data-balance-remove-show"]);
        replay.until(c, "data-balance-dead-destination-add");
        c.join_zone(4, "zone-a");
        c.stop(&storaged(4));
        replay.settle_before(c, &["data-balance-dead-destination-show"]);
        replay.finish(c);
    }
}

#[test]
fn faults() {
    for seed in SEEDS {
        let (c, mut replay) = (&mut Cluster::with_space(seed, 3, 20, 3), Replay::of("faults"));
        c.join(3..4);
        c.stop(&storaged(3));
        replay.settle_before(c, &["dead-destination-show", "recover-destination-offline-show"]);
        c.start_storaged(3);
        replay.settle_before(c, &["recover-show"]);
        c.hold_moves(1);
        replay.settle_before(c, &["stop-running"]);
        c.release_moves(1);
        replay.settle_before(c, &["stop-running-show-settled"]);
        replay.compares.spread = false;
        replay.until(c, "recover-stopped");
        replay.compares.spread = true;
        replay.settle_before(c, &["recover-stopped-show", "submit-after-stopped-show"]);
        replay.until(c, "list-one-offline");
        c.stop(&storaged(3));
        c.settle();
        replay.settle_before(c, &["leader-balance-offline-show", "remove-dead-show"]);
        replay.finish(c);
        assert_eq!((c.traps(), c.fewest_live_copies()), (vec![], 3));
    }
}

#[test]
fn failover() {
    assert!((0..100).any(|seed| failover_if_elections_go_as_recorded(seed).is_some()));
}

fn failover_if_elections_go_as_recorded(seed: u64) -> Option<()> {
    let (c, mut replay) = (&mut Cluster::new(seed, 3), Replay::of("ha"));
    let is_led_by = |c: &Cluster, n| (c.leader() == metad(n)).then_some(());
    is_led_by(c, 2)?;
    c.join(0..3);
    c.create(4, 3);
    c.join(3..4);
    c.hold_moves(1);
    replay.settle_before(c, &["job-add-queued"]);
    replay.until(c, "stale-leader");
    c.stop(&metad(2));
    replay.settle_before(c, &["list-META-straight-after-kill"]);
    is_led_by(c, 1)?;
    c.release_moves(1);
    replay.settle_before(c, &["job-after-failover"]);
    c.start_metad(2);
    replay.settle_before(c, &["resubmit-orphan-show"]);
    replay.until(c, "lost-quorum-at-once");
    c.timing.meta_lease = Duration::from_secs(4);
    c.stop(&metad(0));
    c.stop(&metad(2));
    replay.settle_before(c, &["lost-quorum-spaces"]);
    replay.until(c, "no-leader-list-ALLOC");
    c.start_metad(2);
    c.stop(&metad(1));
    c.settle();
    replay.finish(c);
    Some(())
}

#[test]
fn lost_quorum() {
    assert!((0..100).any(|seed| lost_quorum_if_elections_go_as_recorded(seed).is_some()));
}

fn lost_quorum_if_elections_go_as_recorded(seed: u64) -> Option<()> {
    let (c, mut replay) = (&mut Cluster::new(seed, 3), Replay::of("quorum"));
    (c.leader() == metad(0)).then_some(())?;
    (1..3).for_each(|n| c.stop(&metad(n)));
    c.settle();
    replay.until(c, "list-after");
    (1..3).for_each(|n| c.start_metad(n));
    replay.until(c, "add-within-lease");
    (1..3).for_each(|n| c.stop(&metad(n)));
    replay.settle_before(c, &["read-behind-blocked-write"]);
    replay.until(c, "list-after-blocked-write");
    c.stop(&metad(0));
    (1..3).for_each(|n| c.start_metad(n));
    c.settle();
    (c.leader() == metad(2)).then_some(())?;
    replay.finish(c);
    Some(())
}

#[test]
fn restart() {
    let (c, mut replay) = (&mut Cluster::with_space(0, 2, 6, 1), Replay::of("restart"));
    c.join(2..3);
    c.hold_moves(1);
    replay.settle_before(c, &["job-after-restart"]);
    c.stop(&metad(0));
    c.start_metad(0);
    c.release_moves(1);
    c.settle();
    replay.settle_before(c, &["recover-show", "remove-bad-port-showall"]);
    assert!(!c.is_running(&metad(0)));
    c.start_metad(0);
    c.settle();
    replay.finish(c);
}

#[test]
fn checkpoints() {
    let (c, mut replay) = (&mut Cluster::with_space(0, 3, 4, 3), Replay::of("checkpoints"));
    replay.until(c, "unblock");
    assert_eq!(c.blocked_hosts(), [&storaged(0)]);
    replay.finish(c);
    assert_eq!((c.blocked_hosts().len(), c.checkpoints().len()), (0, 2));
}

#[test]
fn restore() {
    let c = &mut Cluster::new(0, 3);
    (0..).zip(["zone-a", "zone-b", "zone-c", "zone-a"]).for_each(|(n, zone)| c.join_zone(n, zone));
    c.settle();
    c.create(4, 3);
    c.attach_text_search(1);
    Replay::of("restore").sent_to_leader(c).finish(c);
}

#[test]
fn accounts() {
    let (c, mut replay) = (&mut Cluster::new(0, 1), Replay::of("accounts"));
    c.join(0..1);
    replay.until(c, "sessions");
    c.accounts_mut().sessions.insert(1_798_556_324_484_306, "app".into());
    replay.finish(c);
}

#[test]
fn damaged_requests_get_an_answer_or_a_closed_connection() {
    let mut rng = fastrand::Rng::with_seed(0);
    let c = &mut Cluster::with_space(0, 3, 6, 3);
    for exchange in recording("jobs").into_iter().chain(recording("hosts")) {
        let truncated = &exchange.request[..rng.usize(..exchange.request.len())];
        assert_eq!(wire::answer(c, &metad(0), truncated, Duration::ZERO), Answer::HangUp);
        for _ in 0..10 {
            let mut garbled = exchange.request.clone();
            garbled[rng.usize(..exchange.request.len())] = rng.u8(..);
            assert_ne!(wire::answer(c, &metad(0), &garbled, Duration::ZERO), Answer::Silence);
        }
    }
}
