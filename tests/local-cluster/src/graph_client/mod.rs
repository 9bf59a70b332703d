//! A NebulaGraph client for tests. It shares no code with the operator's, so as to check it.

mod keys;
mod meta;
mod traffic;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use nebula_stand_in::Addr;
use nebula_stand_in::wire::{Message, Value};
use thrift::protocol::{TMessageType, TType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use keys::Keys;
pub use meta::{HostRow, JobRow};
pub use traffic::{Traffic, TrafficReport};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_REPLY: u32 = 64 << 20;
const LEADER_CHANGED: i32 = -4;

/// Talks to the daemons of one NebulaGraph cluster, at the addresses of their pods.
#[derive(Clone)]
pub struct GraphClient {
    pods: Api<Pod>,
    cluster: String,
}

impl GraphClient {
    pub(crate) fn new(client: Client, namespace: &str, cluster: &str) -> Self {
        Self { pods: Api::namespaced(client, namespace), cluster: cluster.into() }
    }

    /// Sends one request to the daemon at `to`, whose host must start with its pod's name.
    pub async fn call(&self, to: &Addr, method: &str, request: Value) -> Result<Value> {
        let pod = self.pods.get(pod_of(to)).await?;
        let ip = pod.status.and_then(|status| status.pod_ip);
        let ip = ip.with_context(|| format!("{} has no address", pod_of(to)))?.parse()?;
        let reply = timeout(CALL_TIMEOUT, exchange(ip, to.port, method, request)).await;
        reply.unwrap_or_else(|late| Err(late.into())).with_context(|| format!("{method} to {to}"))
    }
}

async fn exchange(ip: IpAddr, port: u16, method: &str, request: Value) -> Result<Value> {
    let body = Value::of([(1, request)]);
    let call =
        Message { method: method.into(), kind: TMessageType::Call, sequence: 1, body }.encode()?;
    let mut stream = TcpStream::connect((ip, port)).await?;
    stream.write_all(&[&u32::try_from(call.len())?.to_be_bytes(), &call[..]].concat()).await?;

    let length = stream.read_u32().await?;
    ensure!(length <= LARGEST_REPLY, "the reply claims {length} bytes");
    let mut frame = vec![0; length.try_into()?];
    stream.read_exact(&mut frame).await?;
    let reply = Message::decode(&frame)?;
    ensure!(reply.kind == TMessageType::Reply, "exception: {}", reply.body.field(1).text());
    Ok(reply.body.field(0).clone())
}

fn pod_of(addr: &Addr) -> &str {
    addr.host.split('.').next().unwrap_or_default()
}

/// `None` for the blank address that stands for "no leader".
fn addr(value: &Value) -> Option<Addr> {
    let port = u16::try_from(value.field(2).int()).ok().filter(|port| *port != 0)?;
    Some(Addr::new(value.field(1).text(), port))
}

fn entries(value: &Value) -> &[(Value, Value)] {
    if let Value::Map(_, _, entries) = value { entries } else { &[] }
}

fn texts<'a>(items: impl IntoIterator<Item = &'a str>) -> Value {
    Value::List(TType::String, items.into_iter().map(Value::from).collect())
}
