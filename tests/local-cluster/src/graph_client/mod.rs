//! A NebulaGraph client for tests. It shares no code with the operator's, so as to check it.

mod key_value;
mod keys;
mod meta;
mod rows;
mod session;
mod traffic;
mod transport;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use kube::{Api, Client};
use nebula_stand_in::Addr;
use nebula_stand_in::wire::Value;
use thrift::protocol::TType;

use transport::{Connection, Tls};

pub use keys::Keys;
pub use meta::{HostRow, JobRow};
pub use rows::Retries;
pub use session::{QueryService, Session};
pub use traffic::{Traffic, TrafficReport};

const LEADER_CHANGED: i32 = -4;

/// Talks to the daemons of one NebulaGraph cluster, at the addresses of their pods.
#[derive(Clone)]
pub struct GraphClient {
    pods: Api<Pod>,
    services: Api<Service>,
    secrets: Api<Secret>,
    tls: Option<Tls>,
    cluster: String,
}

impl GraphClient {
    pub(crate) fn new(client: Client, namespace: &str, cluster: &str) -> Self {
        Self {
            pods: Api::namespaced(client.clone(), namespace),
            services: Api::namespaced(client.clone(), namespace),
            secrets: Api::namespaced(client, namespace),
            tls: None,
            cluster: cluster.into(),
        }
    }

    /// Speaks TLS to every daemon, and trusts only the authorities in this PEM text.
    pub fn with_tls(self, authorities: &str) -> Result<Self> {
        Ok(Self { tls: Some(Tls::trusting(authorities)?), ..self })
    }

    fn selector(&self, component: &str) -> String {
        format!(
            "app.kubernetes.io/cluster={},app.kubernetes.io/component={component}",
            self.cluster
        )
    }

    /// Sends one request to the daemon at `to`, whose host must start with its pod's name.
    pub async fn call(&self, to: &Addr, method: &str, request: Value) -> Result<Value> {
        let pod = self.pods.get(pod_of(to)).await?;
        let ip = pod.status.and_then(|status| status.pod_ip);
        let ip = ip.with_context(|| format!("{} has no address", pod_of(to)))?.parse()?;
        let exchange = async {
            let address = SocketAddr::new(ip, to.port);
            let mut connection = Connection::open(address, &to.host, self.tls.as_ref()).await?;
            connection.call(method, Value::of([(1, request)])).await
        };
        exchange.await.with_context(|| format!("{method} to {to}"))
    }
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
