//! Replies that refuse, contradict each other or break the framing.

use nebula_meta_client::{FailureKind, proto::*};

use crate::{
    assert_fails, client, host, register,
    scripted::{Act, Metads},
    storaged,
};

#[tokio::test]
async fn no_error_code_makes_a_write_succeed() {
    let metads = Metads::one().await;
    let client = client(metads.routes());
    let (host, job) = (host(&storaged(0)), JobRef { space: 1, job: 2 });
    for code in [-1, -5, -14, -17, -2001, -2002, -2016, -2050, -2052, -2053, 1, i32::MIN] {
        metads.script(move |_, _, call| match &*call.method {
            "listHosts" => Act::Answer,
            _ => Act::refuse(code),
        });
        let into_zone = AddHostRequest { host: Some(host.clone()), zone: Some("a".into()) };
        let failures = [
            register(&client, &storaged(0)).await.unwrap_err(),
            client.add_host(into_zone).await.unwrap_err(),
            client.drop_host(host.clone()).await.unwrap_err(),
            client.add_zone_to_space(AddZoneToSpaceRequest::default()).await.unwrap_err(),
            client.balance_data(BalanceDataRequest::default()).await.unwrap_err(),
            client.balance_leaders(SpaceRef { space: 1 }).await.unwrap_err(),
            client.stop_job(job).await.unwrap_err(),
            client.recover_job(job).await.unwrap_err(),
        ];
        for failure in failures {
            assert_eq!((failure.kind(), failure.code), (FailureKind::Refused, code));
        }
    }
}

#[tokio::test]
async fn a_refused_read_fails_the_whole_topology() {
    let metads = Metads::one().await;
    metads.fill(&["orders"], 3);
    let client = client(metads.routes());
    client.get_topology(Empty {}).await.unwrap();
    for method in
        ["listZones", "listHosts", "listSpaces", "getSpace", "runAdminJob", "getPartsAlloc"]
    {
        // Even the codes of a dropped space, while the space is still there.
        for code in [-5, -17, -2021] {
            metads.once(method, Act::refuse(code));
            assert_fails(client.get_topology(Empty {}).await, FailureKind::Refused, method);
        }
    }
}

#[tokio::test]
async fn a_space_dropped_during_the_read_is_left_out() {
    for method in ["getSpace", "runAdminJob", "getPartsAlloc"] {
        let metads = Metads::one().await;
        metads.fill(&["doomed", "kept"], 3);
        metads.script(move |model, metad, call| {
            if call.method == method && model.space_named("doomed").is_some() {
                model.drop_space(metad, "doomed").unwrap();
            }
            Act::Answer
        });
        let topology = client(metads.routes()).get_topology(Empty {}).await.unwrap();
        let spaces = topology.spaces.iter().map(|space| (&*space.name, space.partitions.len()));
        assert_eq!(Vec::from_iter(spaces), [("kept", 3)], "dropped before {method}");
    }
}

#[tokio::test]
async fn a_broken_frame_fails_one_call_only() {
    let metads = Metads::one().await;
    let client = client(metads.routes());
    for (bytes, kind, text) in [
        (&[0xff; 4][..], FailureKind::BadReply, "too large"),
        (&[4, 0, 0, 1], FailureKind::BadReply, "too large"),
        (&[4, 0, 0, 0, 0x80], FailureKind::Unreachable, "connection lost"),
        (&[0; 4], FailureKind::BadReply, "cut short"),
    ] {
        metads.once("addHosts", Act::Send(bytes.to_vec()));
        assert_fails(register(&client, &storaged(0)).await, kind, text);
        client.get_topology(Empty {}).await.unwrap();
    }
}

#[tokio::test]
async fn digests_cost_few_calls_and_change_with_the_topology() {
    let metads = Metads::one().await;
    metads.fill(&["a", "b", "c"], 3);
    let client = client(metads.routes());
    let whole = client.get_topology(Empty {}).await.unwrap().digests.unwrap();
    let spaces = Vec::from_iter(whole.jobs.keys().copied());
    let of = |spaces: &[i32]| client.get_digests(DigestsRequest { spaces: spaces.into() });
    assert_eq!((of(&spaces).await.unwrap(), spaces.len()), (whole.clone(), 3));

    let calls =
        || ["listHosts", "runAdminJob", "getSpace", "getPartsAlloc"].map(|it| metads.calls_of(it));
    let before = calls();
    of(&spaces[..1]).await.unwrap();
    assert_eq!(calls(), [before[0] + 1, before[1] + 1, before[2], before[3]]);

    client.balance_leaders(SpaceRef { space: spaces[0] }).await.unwrap();
    let now = of(&spaces).await.unwrap();
    let changed = spaces.iter().map(|space| now.jobs[space] != whole.jobs[space]);
    assert_eq!(Vec::from_iter(changed), [true, false, false]);

    register(&client, &storaged(3)).await.unwrap();
    assert_ne!(of(&[]).await.unwrap().hosts, now.hosts);
}
