//! Readiness probes, really sent, but at a pace that suits tests.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use k8s_openapi::api::core::v1::{Container, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const QUICK_PERIOD: Duration = Duration::from_millis(200);
const SETTLED_PERIOD: Duration = Duration::from_secs(1);
/// Between any two probes of this process, or those of a large fleet would take a whole core.
const LEAST_GAP: Duration = Duration::from_millis(3);

static NEXT_TURN: LazyLock<Mutex<Instant>> = LazyLock::new(|| Mutex::new(Instant::now()));

fn take_turn() -> Instant {
    let mut next = crate::lock(&NEXT_TURN);
    let turn = Instant::now().max(*next);
    *next = turn + LEAST_GAP;
    turn
}

/// Yields a container's readiness whenever it changes, and never ends. It starts unready.
pub(super) fn readiness(container: &Container, ip: Ipv4Addr) -> Result<BoxStream<'static, bool>> {
    let Some(probe) = &container.readiness_probe else {
        return Ok(always_ready());
    };
    let prober = Prober::new(probe, container, ip)?;
    let changes = stream::unfold((prober, false), |(prober, ready)| async move {
        if ready {
            prober.until_unready().await
        } else {
            prober.until_ready().await
        }
        Some((!ready, (prober, !ready)))
    });
    Ok(changes.boxed())
}

pub(super) fn always_ready() -> BoxStream<'static, bool> {
    stream::iter([true]).chain(stream::pending()).boxed()
}

struct Prober {
    address: SocketAddr,
    /// Without one, a connection is proof enough.
    http_path: Option<String>,
    timeout: Duration,
    failure_threshold: i32,
}

impl Prober {
    fn new(probe: &Probe, container: &Container, ip: Ipv4Addr) -> Result<Self> {
        let (port, http_path) = match (&probe.http_get, &probe.tcp_socket) {
            (Some(http), _) => (&http.port, Some(http.path.clone().unwrap_or_default())),
            (_, Some(tcp)) => (&tcp.port, None),
            _ => bail!("only httpGet and tcpSocket probes are simulated"),
        };
        let port = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let mut ports = container.ports.iter().flatten();
                let port = ports.find(|port| port.name.as_ref() == Some(name));
                port.with_context(|| format!("the probe's port {name} is unknown"))?.container_port
            }
        };
        Ok(Self {
            address: SocketAddr::from((ip, u16::try_from(port)?)),
            http_path,
            timeout: Duration::from_secs(probe.timeout_seconds.unwrap_or(1).try_into()?),
            failure_threshold: probe.failure_threshold.unwrap_or(3),
        })
    }

    async fn until_ready(&self) {
        while !self.passes().await {
            sleep(QUICK_PERIOD).await;
        }
    }

    async fn until_unready(&self) {
        let mut failures = 0;
        while failures < self.failure_threshold {
            sleep(if failures == 0 { SETTLED_PERIOD } else { QUICK_PERIOD }).await;
            failures = if self.passes().await { 0 } else { failures + 1 };
        }
    }

    async fn passes(&self) -> bool {
        sleep_until(take_turn()).await;
        matches!(timeout(self.timeout, self.send()).await, Ok(Ok(())))
    }

    async fn send(&self) -> Result<()> {
        let mut connection = TcpStream::connect(self.address).await?;
        let Some(path) = &self.http_path else { return Ok(()) };
        let (path, host) = (path.trim_start_matches('/'), self.address);
        let request = format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        connection.write_all(request.as_bytes()).await?;
        let mut status_line = String::new();
        BufReader::new(connection).read_line(&mut status_line).await?;
        let code: u16 = status_line.split_whitespace().nth(1).unwrap_or_default().parse()?;
        ensure!((200..400).contains(&code), "{status_line}");
        Ok(())
    }
}
