//! Launched daemons, seen through their sockets.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use nebula_stand_in::{
    wire::{Message, Value},
    *,
};
use serde_json::json;
use thrift::protocol::TMessageType;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{interval, timeout},
};

use crate::{
    cluster::{metad, storaged},
    replay::recording,
};

pub(crate) const HTTP_PORT: u16 = 19779;
const PATIENCE: Duration = Duration::from_secs(60);

/// A loopback address that no other pod here, other run of these tests or local cluster uses.
pub(crate) fn pod_ip(pod: u8) -> IpAddr {
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, 100 + pod, high, low).into()
}

pub(crate) fn daemon(role: Role, addr: Addr) -> Daemon {
    Daemon { heartbeat: Duration::from_secs(1), ..Daemon::new(role, addr, vec![metad(0)]) }
}

fn launch(stand_in: &StandIn, role: Role, addr: Addr, ip: IpAddr) -> Process {
    stand_in.launch(daemon(role, addr), ip, HTTP_PORT).unwrap()
}

pub(crate) async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let mut ticks = interval(Duration::from_millis(10));
    let retries = async {
        loop {
            ticks.tick().await;
            if let Some(value) = attempt().await {
                return value;
            }
        }
    };
    timeout(PATIENCE, retries).await.unwrap()
}

/// The response to one Thrift call.
pub(crate) async fn call(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    method: &str,
    fields: impl IntoIterator<Item = (i16, Value)>,
) -> io::Result<Value> {
    let body = Value::of([(1, Value::of(fields))]);
    let request = Message { method: method.into(), kind: TMessageType::Call, sequence: 1, body };
    let request = request.encode().unwrap();
    stream.write_u32(request.len().try_into().unwrap()).await?;
    stream.write_all(&request).await?;
    let length = timeout(PATIENCE, stream.read_u32()).await.unwrap()?;
    let mut reply = Vec::new();
    stream.take(length.into()).read_to_end(&mut reply).await?;
    let reply = Message::decode(&reply).map_err(io::Error::other)?;
    assert_eq!(reply.kind, TMessageType::Reply);
    Ok(reply.body.field(0).clone())
}

pub(crate) async fn get(ip: IpAddr, target: &str) -> io::Result<String> {
    http(ip, "GET", target, "").await
}

async fn http(ip: IpAddr, method: &str, target: &str, body: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect((ip, HTTP_PORT)).await?;
    let head = format!("{method} {target} HTTP/1.1\r\nHost: pod\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    Ok(response)
}

#[tokio::test]
async fn metad_answers_framed_thrift_until_it_is_dropped() {
    let (stand_in, ip) = (StandIn::new(0), pod_ip(0));
    let process = launch(&stand_in, Role::Meta, metad(0), ip);
    let mut stream = eventually(async || TcpStream::connect((ip, 9559)).await.ok()).await;
    for exchange in recording("hosts").iter().take(3) {
        stream.write_u32(exchange.request.len().try_into().unwrap()).await.unwrap();
        stream.write_all(&exchange.request).await.unwrap();
        let mut reply = vec![0; stream.read_u32().await.unwrap() as usize];
        stream.read_exact(&mut reply).await.unwrap();
        assert_eq!(Message::decode(&reply).unwrap().body.field(0).field(1), &Value::I32(0));
    }

    drop(process);
    assert!(!stand_in.with_model(|model| model.is_running(&metad(0))));
    let successor = launch(&stand_in, Role::Meta, metad(0), ip);
    assert!(timeout(PATIENCE, stream.read_u8()).await.unwrap().is_err());
    stand_in.with_model(|model| model.stop(&metad(0)));
    timeout(PATIENCE, successor.exited()).await.unwrap();
}

#[tokio::test]
async fn storaged_opens_its_ports_once_registered_and_reports_sizes() {
    let (stand_in, ip) = (StandIn::new(0), pod_ip(1));
    let _metad = launch(&stand_in, Role::Meta, metad(0), pod_ip(2));
    let _storaged = launch(&stand_in, Role::Storage, storaged(0), ip);
    eventually(async || get(pod_ip(2), "/status").await.ok()).await;
    assert_eq!(get(ip, "/status").await.unwrap_err().kind(), ErrorKind::ConnectionRefused);

    stand_in.with_model(|model| model.add_hosts(&metad(0), &[storaged(0)])).unwrap();
    let status = eventually(async || get(ip, "/status").await.ok()).await;
    assert!(status.starts_with("HTTP/1.1 200") && status.ends_with(r#""status":"running"}"#));

    let size = "/rocksdb_property?space=demo&property=rocksdb.total-sst-files-size";
    assert!(get(ip, size).await.unwrap().starts_with("HTTP/1.1 400"));
    stand_in.with_model(|model| {
        let space = model.create_space(&metad(0), SpaceSpec::new("demo", 3, 1)).unwrap();
        model.set_partition_bytes(space, 1000);
    });
    let is_ok = |response: &String| response.starts_with("HTTP/1.1 200");
    let response = eventually(async || get(ip, size).await.ok().filter(is_ok)).await;
    let (_, body) = response.split_once("\r\n\r\n").unwrap();
    let sizes: serde_json::Value = serde_json::from_str(body).unwrap();
    assert_eq!(sizes, serde_json::json!([{ "Engine 0": "3000" }]));
}

#[tokio::test]
async fn the_raft_and_admin_ports_show_and_move_leadership() {
    let (stand_in, ips) = (StandIn::new(0), [3, 4].map(pod_ip));
    let _metad = launch(&stand_in, Role::Meta, metad(0), pod_ip(5));
    eventually(async || get(pod_ip(5), "/status").await.ok()).await;
    stand_in.with_model(|model| model.add_hosts(&metad(0), &[storaged(0), storaged(1)])).unwrap();
    let _hosts = [0, 1].map(|n| launch(&stand_in, Role::Storage, storaged(n), ips[usize::from(n)]));
    for ip in ips {
        eventually(async || get(ip, "/status").await.ok()).await;
    }
    stand_in.with_model(|model| model.create_space(&metad(0), SpaceSpec::new("a", 1, 2))).unwrap();
    let elected = |model: &mut Model| model.space(1)?.partitions[0].leader.clone();
    let leader = eventually(async || stand_in.with_model(elected)).await;
    let (old, new) = if leader == storaged(0) { (0, 1) } else { (1, 0) };
    let ask = async |n: u16, offset, method, part: i32, target: Addr| {
        let to = (ips[usize::from(n)], storaged(n).port.wrapping_add_signed(offset));
        let fields = [(1, 1.into()), (2, part.into()), (3, (&target).into())];
        call(TcpStream::connect(to).await.unwrap(), method, fields).await.unwrap()
    };
    let failures = async |from, target| {
        let reply = ask(from, -1, "transLeader", 1, target).await;
        reply.field(1).field(1).items().iter().map(|part| part.field(1).int()).collect::<Vec<_>>()
    };

    assert_eq!(failures(old, storaged(new)).await, [0; 0]);
    assert_eq!(failures(old, storaged(new)).await, [-4]);
    let led = ask(new, -1, "getLeaderParts", 0, storaged(9)).await;
    assert!(matches!(led.field(2), Value::Map(_, _, spaces) if spaces[0].1.items() == [1.into()]));
    let state = ask(new, 1, "getState", 1, storaged(9)).await;
    assert_eq!(
        [3, 4, 8].map(|id| state.field(id)),
        [&Value::I64(2), &Value::Bool(true), &1.into()]
    );
    let peer = format!("\"storaged-{old}\":{}", storaged(old).port + 1);
    assert_eq!(state.field(9).items(), [(&peer).into()]);
    assert_eq!(ask(new, 1, "getState", 2, storaged(9)).await.field(1).int(), -3500);

    stand_in.with_model(|model| {
        model.timing.part_election = PATIENCE;
        model.timing.transfer_patience = Duration::from_millis(50);
    });
    assert_eq!(failures(new, storaged(9)).await, [-3035]);
}

#[tokio::test]
async fn flags_are_read_and_set_over_http() {
    let (stand_in, ip) = (StandIn::new(0), pod_ip(6));
    let flags = [("log_dir".into(), "logs".into())].into();
    let daemon = Daemon { flags, ..daemon(Role::Graph, Addr::new("graphd-0", 9669)) };
    let _graphd = stand_in.launch(daemon, ip, HTTP_PORT).unwrap();
    eventually(async || get(ip, "/status").await.ok()).await;
    let put = async |body| http(ip, "PUT", "/flags", body).await.unwrap();
    let body = |response: String| response.split_once("\r\n\r\n").unwrap().1.to_owned();
    let parsed = |response| body(response).parse::<serde_json::Value>().unwrap();

    for bad in ["", "{}", "{", r#"{"v":[1]}"#] {
        assert!(put(bad).await.starts_with("HTTP/1.1 400"), "{bad}");
    }
    assert_eq!(parsed(put(r#"{"accept_partial_success":true}"#).await), json!({ "errCode": 0 }));
    let partly = put(r#"{"memory_tracker_limit_ratio":"0.5","nope":"1","v":"loud"}"#).await;
    assert_eq!(parsed(partly), json!({ "failedOptions": ["nope", "v"] }));

    let target = "/flags?flags=accept_partial_success,memory_tracker_limit_ratio,v,log_dir,nope";
    assert_eq!(
        body(get(ip, target).await.unwrap()),
        "accept_partial_success=1\nmemory_tracker_limit_ratio=0.5\nv=0\nlog_dir=\"logs\"\nnope=nullptr\n"
    );
    let typed = parsed(get(ip, &format!("{target}&format=json")).await.unwrap());
    let values: Vec<_> = typed["flags"].as_array().unwrap().iter().map(|f| &f["value"]).collect();
    assert_eq!(json!(values), json!([true, 0.5, 0, "logs", null]));
    assert_eq!(typed["flags"][4], json!({ "name": "nope", "value": null }));
}
