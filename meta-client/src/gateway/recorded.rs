//! Holds the codec to bytes recorded from a real metad 3.8.0, and to damaged copies of them.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{
    accounts, cluster_id,
    replies::{self, HostTable},
    requests::{self, Request},
};
use crate::{proto::*, thrift::Reply};

fn exchanges() -> Vec<Value> {
    let lines = include_str!("../../recordings/exchanges.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn number(value: &Value) -> i32 {
    value.as_i64().unwrap().try_into().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn host(value: &Value) -> Host {
    Host::new(text(&value["host"]), number(&value["port"]).try_into().unwrap())
}

fn message(exchange: &Value) -> Vec<u8> {
    hex::decode(text(&exchange["response_hex"])).unwrap().split_off(4)
}

fn parse(exchange: &Value, message: Vec<u8>) -> Result<Reply, Failure> {
    Reply::parse(message, text(&exchange["method"]), number(&exchange["seqid"]))
}

/// Our request for what was recorded, if the gateway ever asks such a thing.
fn our_request(exchange: &Value) -> Option<Request> {
    let asked = &exchange["request"];
    let only_host = || {
        Some(list(&asked["hosts"])).filter(|hosts| hosts.len() == 1).map(|hosts| host(&hosts[0]))
    };
    match text(&exchange["method"]) {
        "listHosts" if asked["type"] == "ALLOC" => Some(requests::list_storage_hosts()),
        "listHosts" if asked["type"] == "GRAPH" => Some(requests::list_graphds()),
        "listHosts" if asked["type"] == "META" => Some(requests::list_metads()),
        "listZones" => Some(requests::list_zones()),
        "listSpaces" => Some(requests::list_spaces()),
        "getSpace" => Some(requests::get_space(text(&asked["space_name"]))),
        "getPartsAlloc" => Some(requests::get_placement(number(&asked["space_id"]))),
        "addHosts" => requests::add_host(&only_host()?).ok(),
        "dropHosts" => requests::drop_host(&only_host()?).ok(),
        "addHostsIntoZone" => requests::add_host_into_zone(
            &only_host()?,
            text(&asked["zone_name"]),
            asked["is_new"] == true,
        )
        .ok(),
        "runAdminJob" => our_job_request(asked),
        _ => None,
    }
}

fn our_job_request(asked: &Value) -> Option<Request> {
    let (space, parameters) = (number(&asked["space_id"]), list(&asked["paras"]));
    let id = || text(parameters.first()?).parse().ok();
    let quoted = |parameter| {
        let (name, port) = text(parameter).strip_prefix('"')?.split_once("\":")?;
        Some(Host::new(name, port.parse().ok()?))
    };
    match (text(&asked["op"]), text(&asked["type"])) {
        ("ADD", kind) => {
            let kinds = [("DATA_BALANCE", 6), ("LEADER_BALANCE", 9), ("ZONE_BALANCE", 10)];
            let (_, kind) = kinds.into_iter().find(|(name, _)| *name == kind)?;
            requests::add_job(
                space,
                kind,
                &parameters.iter().map(quoted).collect::<Option<Vec<_>>>()?,
            )
            .ok()
        }
        ("SHOW_All", "COMPACT") => Some(requests::list_jobs(space)),
        ("SHOW", "COMPACT") => Some(requests::show_job(space, id()?)),
        ("STOP", "COMPACT") => Some(requests::stop_job(space, id()?)),
        ("RECOVER", "COMPACT") => Some(requests::recover_job(space, id()?)),
        _ => None,
    }
}

/// The successful replies to `method` that `wanted` selects, with their decoded form.
fn successes(method: &str, wanted: impl Fn(&Value) -> bool) -> Vec<(Reply, Value)> {
    let found: Vec<_> = exchanges()
        .into_iter()
        .filter(|e| e["method"] == method && e["response"]["code"] == "SUCCEEDED" && wanted(e))
        .map(|exchange| (parse(&exchange, message(&exchange)).unwrap(), exchange))
        .collect();
    assert!(!found.is_empty(), "no recording of {method}");
    found
}

fn at(table: &HostTable, index: u32) -> &Host {
    table.hosts[index as usize].host.as_ref().unwrap()
}

#[test]
fn requests_are_byte_for_byte_those_that_metad_took() {
    let mut compared = 0;
    for exchange in exchanges() {
        if let Some(request) = our_request(&exchange) {
            let frame = request.body.call(request.method, number(&exchange["seqid"]));
            assert_eq!(hex::encode(frame), text(&exchange["request_hex"]), "{}", exchange["name"]);
            compared += 1;
        }
    }
    assert!(compared > 200, "only {compared} requests were compared");
}

/// Checks that a request is the recorded one of that name, and returns the recorded reply.
fn reply_to(name: &str, request: &Request) -> Reply {
    let lines = include_str!("../../recordings/backup.jsonl").lines();
    let lines = lines.chain(include_str!("../../recordings/accounts.jsonl").lines());
    let lines = lines.chain(include_str!("../../recordings/members.jsonl").lines());
    let mut all = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let exchange = all.find(|exchange| exchange["name"] == name).unwrap();
    let recorded = hex::decode(text(&exchange["request_hex"])).unwrap();
    let sequence =
        i32::from_be_bytes(recorded[12 + request.method.len()..][..4].try_into().unwrap());
    assert_eq!(request.body.call(request.method, sequence), recorded, "{name}");
    Reply::parse(message(&exchange), request.method, sequence).unwrap()
}

#[test]
fn the_calls_of_backups_and_restores_are_as_recorded() {
    for (name, request, code) in [
        ("block", requests::block_writes(1, true), 0),
        ("unblock", requests::block_writes(1, false), 0),
        ("unblock-unknown-space", requests::block_writes(9, false), -5),
        ("remove-listener", requests::remove_listeners(1), 0),
        ("sign-out", requests::sign_out_of_text_service(), 0),
        ("rename-zone", requests::rename_zone("zone-c", "zone-d"), 0),
        ("rename-unknown-zone", requests::rename_zone("zone-c", "zone-e"), -14),
    ] {
        let outcome = replies::check_code(&reply_to(name, &request), name);
        assert_eq!(outcome.map_or_else(|failure| failure.code, |()| 0), code, "{name}");
    }
    let checkpoint = |name, space| {
        replies::check_checkpoint(&reply_to(
            name,
            &requests::create_checkpoint(space, "demo-backup").unwrap(),
        ))
    };
    assert!(checkpoint("checkpoint", 1).is_ok());
    assert_eq!(checkpoint("checkpoint-unknown-space", 9).unwrap_err().code, -5);
    for (prefix, has_any) in [("", true), ("no-", false)] {
        let listeners = reply_to(&format!("{prefix}listeners"), &requests::list_listeners(1));
        let services = reply_to(&format!("{prefix}services"), &requests::list_text_services());
        assert_eq!(replies::has_listeners(&listeners).unwrap(), has_any);
        assert_eq!(replies::has_text_service(&services).unwrap(), has_any);
    }
    assert!(
        replies::text_indexes(&reply_to("indexes", &requests::list_text_indexes()))
            .unwrap()
            .is_empty()
    );
}

fn credentials(user: &str, password: &str) -> Credentials {
    Credentials { user: user.into(), password: password.into() }
}

const SESSION: i64 = 1_798_556_324_484_306;

#[test]
fn the_writes_of_accounts_and_spaces_are_as_recorded() {
    let space = |name: &str, partitions, replica_factor, vid_length| {
        let space =
            CreateSpaceRequest { name: name.into(), partitions, replica_factor, vid_length };
        requests::create_space(&space).unwrap()
    };
    let role = |method, role: Role| {
        accounts::change_role(method, &Grant { user: "app".into(), space: 1, role: role.into() })
    };
    let root = credentials("root", "p'a\"ss $ö密\\ with more than 24 bytes");
    for (name, request, label) in [
        ("create-space", space("orders", 4, 1, 32), ""),
        ("create-space-of-integers", space("numbers", 2, 1, 0), ""),
        ("create-space-too-many-copies", space("large", 4, 3, 0), "E_ZONE_NOT_ENOUGH"),
        ("alter-root", accounts::set_password(&root), ""),
        ("alter-unknown", accounts::set_password(&credentials("app", "one")), "E_USER_NOT_FOUND"),
        ("create-user", accounts::create_user(&credentials("app", "one")), ""),
        ("grant", role("grantRole", Role::Dba).unwrap(), ""),
        ("revoke-the-wrong-one", role("revokeRole", Role::Dba).unwrap(), "E_IMPROPER_ROLE"),
        ("revoke-again", role("revokeRole", Role::Guest).unwrap(), "E_ROLE_NOT_FOUND"),
        ("drop-user", accounts::drop_user("app").unwrap(), ""),
        ("end-session", accounts::end_sessions(&[SESSION]), ""),
    ] {
        let failure = replies::check_code(&reply_to(name, &request), name).err();
        assert_eq!(failure.map(|it| it.label()).unwrap_or_default(), label, "{name}");
    }
    assert!(role("grantRole", Role::God).is_err() && accounts::drop_user("root").is_err());
    assert!(!format!("{root:?}").contains("bytes"));
}

#[test]
fn accounts_decode_as_recorded() {
    let asked = [credentials("root", "nebula"), credentials("app", "one"), credentials("x", "")];
    let read = |name| {
        let found = accounts::users(&reply_to(name, &accounts::list_users()), &asked).unwrap();
        let matching = found.users.iter().map(|(user, it)| (user, it.password_matches));
        json!([found.root_has_default_password, matching.collect::<Vec<_>>()])
    };
    assert_eq!(read("users-at-first"), json!([true, [["root", true]]]));
    assert_eq!(read("users"), json!([false, [["app", true], ["root", false]]]));
    let roles = accounts::roles(&reply_to("roles", &accounts::get_roles("app"))).unwrap();
    assert_eq!(roles, [(1, Role::Dba.into())].into());
    let listed = reply_to("sessions", &accounts::list_sessions());
    assert_eq!(accounts::sessions(&listed, &["app".into()]).unwrap()["app"].ids, [SESSION]);
    assert!(accounts::sessions(&listed, &["root".into()]).unwrap().is_empty());
}

#[test]
fn a_checkpoints_name_cannot_lead_out_of_its_folder() {
    for name in ["", "..", "a/b"] {
        assert!(requests::create_checkpoint(1, name).is_err(), "{name}");
    }
}

#[test]
fn no_error_code_or_exception_reads_as_success() {
    for exchange in exchanges() {
        let outcome = parse(&exchange, message(&exchange))
            .and_then(|reply| replies::check_code(&reply, "it"));
        let label = outcome.map_or_else(|failure| failure.label(), |()| "SUCCEEDED".into());
        assert_eq!(
            label,
            exchange["response"]["code"].as_str().unwrap_or("BAD_REPLY"),
            "{}",
            exchange["name"]
        );
    }
}

#[test]
fn zones_and_liveness_decode_as_recorded() {
    for (reply, exchange) in successes("listZones", |_| true) {
        let mut table = HostTable::default();
        replies::zones(&reply, &mut table).unwrap();
        let recorded = list(&exchange["response"]["zones"]).iter().flat_map(|zone| {
            let name = text(&zone["zone_name"]);
            list(&zone["nodes"]).iter().map(move |node| StorageHost {
                host: Some(host(node)),
                zone: Some(name.into()),
                own_zone: name.starts_with("default_zone_"),
                online: false,
            })
        });
        assert_eq!(table.hosts, recorded.collect::<Vec<_>>());
    }
    for (reply, exchange) in successes("listHosts", |e| e["request"]["type"] == "ALLOC") {
        let mut table = HostTable::default();
        let leaders = replies::liveness(&reply, &mut table).unwrap();
        let recorded = list(&exchange["response"]["hosts"]);
        assert_eq!(table.hosts.len(), recorded.len());
        for (index, item) in (0..).zip(recorded) {
            assert_eq!(at(&table, index), &host(&item["hostAddr"]));
            assert_eq!(table.hosts[index as usize].online, item["status"] == "ONLINE");
            for (space, led) in item["leader_parts"].as_object().unwrap() {
                let decoded = leaders[space].iter().filter(|(_, leader)| *leader == index);
                assert!(decoded.map(|(partition, _)| *partition).eq(list(led).iter().map(number)));
            }
        }
    }
}

#[test]
fn spaces_and_placement_decode_as_recorded() {
    for (reply, exchange) in successes("getSpace", |_| true) {
        let (space, item) = (replies::space(&reply).unwrap(), &exchange["response"]["item"]);
        let recorded = &item["properties"];
        assert_eq!(
            json!([space.id, space.name, space.replica_factor, space.zones]),
            json!([
                item["space_id"],
                recorded["space_name"],
                recorded["replica_factor"],
                recorded["zone_names"]
            ]),
        );
    }
    for (reply, exchange) in successes("getPartsAlloc", |_| true) {
        let mut table = HostTable::default();
        let partitions = replies::placement(&reply, &mut table).unwrap();
        let recorded = exchange["response"]["parts"].as_object().unwrap();
        assert_eq!(partitions.len(), recorded.len());
        for partition in partitions {
            let ours: Vec<_> =
                partition.hosts.iter().map(|index| at(&table, *index).clone()).collect();
            assert_eq!(
                ours,
                list(&recorded[&partition.id.to_string()]).iter().map(host).collect::<Vec<_>>()
            );
        }
    }
}

#[test]
fn moves_decode_as_recorded() {
    for (reply, exchange) in successes("runAdminJob", |e| e["balance_tasks"].is_array()) {
        let mut table = HostTable::default();
        let job = replies::job_with_moves(&reply, &mut table).unwrap();
        let description = &exchange["response"]["result"]["job_desc"][0];
        assert!(job.state().as_str_name().contains(text(&description["status"])));
        let moves = job.moves.iter().map(|one| {
            let result = ["IN_PROGRESS", "SUCCEEDED", "FAILED", "INVALID"][one.state as usize];
            let id = format!("{}, {}:{}", job.id, description["space_id"], one.partition);
            json!([id, format!("{}->{}", at(&table, one.source), at(&table, one.target)), result])
        });
        let recorded = list(&exchange["balance_tasks"])
            .iter()
            .map(|t| json!([t["id"], t["command"], t["result"]]));
        assert!(moves.eq(recorded), "{}", exchange["name"]);
    }
}

#[test]
fn a_host_that_would_abort_metad_is_never_sent() {
    for name in ["a:b", "", "a\"b", "::1"] {
        let refusal = requests::add_job(1, 10, &[Host::new(name, 9779)]).err().unwrap();
        assert_eq!(refusal.kind(), FailureKind::BadRequest);
    }
}

#[test]
fn every_truncated_reply_is_an_error() {
    for exchange in exchanges().iter().step_by(10) {
        let whole = message(exchange);
        for length in 0..whole.len() {
            assert!(parse(exchange, whole[..length].to_vec()).is_err());
        }
    }
}

#[test]
fn deep_nesting_and_huge_counts_are_errors() {
    let header = b"\x80\x01\x00\x02\x00\x00\x00\x01m\x00\x00\x00\x01";
    let bodies = [
        (b"\x0c\x00\x00".repeat(100_000), "nested too deeply"),
        (
            [b"\x0f\x00\x00".to_vec(), b"\x0f\x00\x00\x00\x01".repeat(100_000)].concat(),
            "nested too deeply",
        ),
        (b"\x0f\x00\x00\x0c\x7f\xff\xff\xff\x00".to_vec(), "past the end"),
        // A list of two 32-bit numbers, with the bytes of one.
        (b"\x0f\x00\x00\x08\x00\x00\x00\x02\x00\x00\x00\x07\x00".to_vec(), "cut short"),
        (b"\x0b\x00\x00\xff\xff\xff\xff\x00".to_vec(), "past the end"),
    ];
    for (body, cause) in bodies {
        let failure = Reply::parse([header, body.as_slice()].concat(), "m", 1).err().unwrap();
        assert!(failure.message.contains(cause), "{failure}");
    }
}

#[test]
fn damaged_replies_decode_or_fail_as_unreadable() {
    let exchanges = exchanges();
    let config = Config {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(which: prop::sample::Index, damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4))| {
        let exchange = which.get(&exchanges);
        let mut message = message(exchange);
        for (place, byte) in damage {
            *place.get_mut(&mut message) = byte;
        }
        for failure in super::decode_every_way(message, text(&exchange["method"]), number(&exchange["seqid"])) {
            prop_assert!(matches!(failure.kind(), FailureKind::BadReply | FailureKind::Refused));
        }
    });
}

#[test]
fn a_follower_tells_its_cluster_id_while_it_refuses_the_heartbeat() {
    let reply = reply_to("heartBeat/follower", &cluster_id::first_heartbeat());
    assert!(replies::check_code(&reply, "heartBeat").is_err());
    assert_eq!(cluster_id::in_reply(&reply).unwrap(), 1_506_283_163_052_538_691);
}
