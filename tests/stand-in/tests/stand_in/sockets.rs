//! Launched daemons, seen through their sockets.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use nebula_stand_in::{wire::Message, *};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{interval, timeout},
};

use crate::{
    cluster::{metad, storaged},
    replay::recording,
};

const HTTP_PORT: u16 = 19779;
const PATIENCE: Duration = Duration::from_secs(60);

/// A loopback address that neither another pod here nor another run of these tests uses.
fn pod_ip(pod: u8) -> IpAddr {
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, 250 + pod, high, low).into()
}

fn launch(stand_in: &StandIn, role: Role, addr: Addr, ip: IpAddr) -> Process {
    let daemon =
        Daemon { heartbeat: Duration::from_secs(1), ..Daemon::new(role, addr, vec![metad(0)]) };
    stand_in.launch(daemon, ip, HTTP_PORT).unwrap()
}

async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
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

async fn get(ip: IpAddr, target: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect((ip, HTTP_PORT)).await?;
    stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: pod\r\n\r\n").as_bytes()).await?;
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
        assert_eq!(Message::decode(&reply).unwrap().body.field(0).field(1), &wire::Value::I32(0));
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
