//! Finding the leader, and what happens when it stops answering.

use nebula_meta_client::{FailureKind, proto::Empty};
use nebula_stand_in::{Addr, ErrorCode};

use crate::{
    assert_fails, client, host, register,
    scripted::{Act, Metads, settle},
    storaged,
};

const LEADER_CHANGED: i32 = -4;

#[tokio::test]
async fn the_leader_is_found_wherever_it_is_listed() {
    let metads = Metads::three().await;
    for turn in 0..3 {
        let mut routes = metads.routes();
        routes.metads.rotate_left(turn);
        let topology = client(routes).get_topology(Empty {}).await.unwrap();
        assert_eq!(topology.leader, Some(host(&metads.leader())));
    }
}

#[tokio::test]
async fn a_useless_hint_means_no_leader_until_there_is_one() {
    let empty: fn(&Addr) -> Addr = |_| Addr::new("", 0);
    for hint in [empty, Addr::clone] {
        let metads = Metads::three().await;
        let client = client(metads.routes());
        metads.script(move |_, sender, _| Act::Refuse(LEADER_CHANGED, hint(sender)));
        assert_fails(client.get_topology(Empty {}).await, FailureKind::NoLeader, "no leader");
        assert_eq!(metads.calls_of("listHosts"), 3);

        metads.script(|_, _, _| Act::Answer);
        client.get_topology(Empty {}).await.unwrap();
    }
}

#[tokio::test]
async fn a_write_that_a_deposed_leader_refused_is_sent_again() {
    let metads = Metads::three().await;
    let client = client(metads.routes());
    client.get_topology(Empty {}).await.unwrap();
    metads.once("addHosts", Act::refuse(LEADER_CHANGED));
    register(&client, &storaged(0)).await.unwrap();
    assert_eq!(metads.calls_of("addHosts"), 2);
    assert!(metads.world().model.is_registered(&storaged(0)));
}

#[tokio::test]
async fn a_frozen_metad_does_not_hide_the_leader() {
    let metads = Metads::three().await;
    let frozen = metads.leader();
    metads.world().model.freeze(&frozen);
    settle(&mut metads.world().model);
    let topology = client(metads.routes()).get_topology(Empty {}).await.unwrap();
    assert_ne!(metads.leader(), frozen);
    assert_eq!(topology.leader, Some(host(&metads.leader())));
}

#[tokio::test]
async fn a_metad_that_never_answers_meets_a_deadline() {
    let metads = Metads::one().await;
    metads.once("listHosts", Act::AnswerLate);
    let outcome = client(metads.routes()).get_topology(Empty {}).await;
    assert_fails(outcome, FailureKind::Unreachable, "no answer in 2s");
}

#[tokio::test]
async fn a_late_reply_is_not_taken_for_the_next_call() {
    let metads = Metads::one().await;
    let client = client(metads.routes());
    client.get_topology(Empty {}).await.unwrap();
    metads.once("addHosts", Act::AnswerLate);
    assert_fails(register(&client, &storaged(0)).await, FailureKind::Unreachable, "no answer");
    assert_eq!(metads.calls_of("addHosts"), 1);

    // The late reply says that it succeeded.
    let failure = register(&client, &storaged(0)).await.unwrap_err();
    assert_eq!(failure.code, ErrorCode::Existed as i32);
}

#[tokio::test]
async fn after_a_lost_connection_a_read_is_repeated_and_a_write_is_not() {
    let metads = Metads::one().await;
    let client = client(metads.routes());
    client.get_topology(Empty {}).await.unwrap();
    metads.once("listZones", Act::ApplyAndHangUp);
    client.get_topology(Empty {}).await.unwrap();
    assert_eq!(metads.calls_of("listZones"), 3);

    metads.once("addHosts", Act::ApplyAndHangUp);
    assert_fails(register(&client, &storaged(0)).await, FailureKind::Unreachable, "lost");
    assert_eq!(metads.calls_of("addHosts"), 1);
}
