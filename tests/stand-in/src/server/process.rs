//! One launched daemon, whose sockets follow its state in the model.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use rustls::ServerConfig;
use tokio::{
    io::AsyncRead,
    net::TcpStream,
    sync::watch,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

use super::{StandIn, Tls, TlsScope, http, port::Port, thrift};
use crate::{Addr, Daemon, Model, Role};

/// The model moves only when someone looks at it, so each daemon looks now and then.
const POLL_WHILE_STARTING: Duration = Duration::from_millis(50);
const POLL_WHILE_SERVING: Duration = Duration::from_millis(500);

/// A running daemon. Dropping it kills the daemon and closes its sockets.
#[derive(Debug)]
pub struct Process {
    instance: Arc<Instance>,
    supervisor: JoinHandle<()>,
    /// Nothing is ever sent: the sender is dropped when the daemon exits.
    alive: watch::Receiver<()>,
}

#[derive(Debug)]
pub(super) struct Instance {
    stand_in: StandIn,
    pub addr: Addr,
    pub role: Role,
    pid: Option<u64>,
    ports: Vec<(Service, Port)>,
    tls: Option<(TlsScope, Arc<ServerConfig>)>,
}

/// What a port is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    Main,
    Raft,
    Admin,
    Http,
}

impl Service {
    /// In the order in which they open, so that HTTP answers only once the rest listen.
    fn of(role: Role) -> &'static [Self] {
        match role {
            Role::Meta => &[Self::Raft, Self::Main, Self::Http],
            Role::Storage => &[Self::Raft, Self::Admin, Self::Main, Self::Http],
            Role::Graph => &[Self::Main, Self::Http],
        }
    }

    fn port(self, main: u16, http: u16) -> io::Result<u16> {
        let port = match self {
            Self::Main => Some(main),
            Self::Raft => main.checked_add(1),
            Self::Admin => main.checked_sub(1),
            Self::Http => Some(http),
        };
        port.ok_or_else(|| io::Error::other(format!("port {main} leaves no room for {self:?}")))
    }

    fn is_open(self, model: &Model, addr: &Addr) -> bool {
        match self {
            Self::Main | Self::Admin => model.is_serving(addr),
            Self::Raft => model.is_serving_raft(addr),
            Self::Http => model.is_serving_http(addr),
        }
    }
}

impl StandIn {
    /// Starts a daemon that listens on `ip` once it serves. Needs a tokio runtime.
    ///
    /// Fails if a port is taken, or with a [`StartError`](crate::StartError) as the cause.
    pub fn launch(&self, daemon: Daemon, ip: IpAddr, http_port: u16) -> io::Result<Process> {
        self.spawn(daemon, ip, Some(http_port), None)
    }

    /// Like [`Self::launch`], for one of thousands. It has no HTTP port, and once it serves it costs
    /// no time until the model is visited.
    pub fn launch_light(&self, daemon: Daemon, ip: IpAddr) -> io::Result<Process> {
        self.spawn(daemon, ip, None, None)
    }

    /// Like [`Self::launch`], with TLS. Also fails if a certificate or the key is unusable.
    pub fn launch_tls(
        &self,
        daemon: Daemon,
        ip: IpAddr,
        http_port: u16,
        tls: Tls,
    ) -> io::Result<Process> {
        let config = tls.server_config().map_err(io::Error::other)?;
        self.spawn(daemon, ip, Some(http_port), Some((tls.scope, Arc::new(config))))
    }

    fn spawn(
        &self,
        daemon: Daemon,
        ip: IpAddr,
        http_port: Option<u16>,
        tls: Option<(TlsScope, Arc<ServerConfig>)>,
    ) -> io::Result<Process> {
        let (addr, role) = (daemon.addr.clone(), daemon.role);
        let mut ports = Vec::new();
        for &service in Service::of(role) {
            if service != Service::Http || http_port.is_some() {
                let port = service.port(addr.port, http_port.unwrap_or_default())?;
                ports.push((service, Port::reserve(SocketAddr::new(ip, port))?));
            }
        }
        let started = self.with_model(|model| model.start(daemon).map(|()| model.pid(&addr)));
        let pid = started.map_err(io::Error::other)?;
        let instance = Arc::new(Instance { stand_in: self.clone(), addr, role, pid, ports, tls });
        let (alive_sender, alive) = watch::channel(());
        let supervised = instance.clone();
        let supervisor = tokio::spawn(async move {
            // A daemon that cannot listen exits like any other.
            supervised.serve().await.ok();
            supervised.kill();
            drop(alive_sender);
        });
        Ok(Process { instance, supervisor, alive })
    }
}

impl Process {
    /// Resolves once the daemon has crashed, given up, or been stopped through the model.
    pub async fn exited(&self) {
        self.alive.clone().changed().await.ok();
    }

    /// The daemon's identity.
    pub fn addr(&self) -> &Addr {
        &self.instance.addr
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.supervisor.abort();
        self.instance.kill();
    }
}

impl Instance {
    /// Lends out the model unless this process is dead, even if a successor has its address.
    pub(super) fn while_alive<T>(&self, visit: impl FnOnce(&mut Model) -> T) -> Option<T> {
        self.stand_in.with_model(|model| (model.pid(&self.addr) == self.pid).then(|| visit(model)))
    }

    pub(super) fn epoch(&self) -> Duration {
        self.stand_in.0.epoch
    }

    fn kill(&self) {
        self.ports.iter().for_each(|(_, port)| port.close());
        self.while_alive(|model| model.stop(&self.addr));
    }

    async fn serve(self: &Arc<Self>) -> io::Result<()> {
        let mut lifecycle = self.stand_in.0.lifecycle.subscribe();
        let mut connections = JoinSet::new();
        let is_light = self.ports.iter().all(|(service, _)| *service != Service::Http);
        while let Some(serving) = self.while_alive(|model| self.open_ports(model)) {
            let serving = serving?;
            let poll = if serving { POLL_WHILE_SERVING } else { POLL_WHILE_STARTING };
            tokio::select! {
                (service, stream) = self.accept() => {
                    connections.spawn(self.clone().converse(service, stream?));
                }
                _ = lifecycle.changed() => {}
                () = tokio::time::sleep(poll), if !(serving && is_light) => {}
            }
            while connections.try_join_next().is_some() {}
        }
        Ok(())
    }

    /// Tells whether all are open now.
    fn open_ports(&self, model: &Model) -> io::Result<bool> {
        let mut due = self.ports.iter().filter(|(service, _)| service.is_open(model, &self.addr));
        due.try_for_each(|(_, port)| port.open())?;
        Ok(model.is_serving(&self.addr))
    }

    async fn accept(&self) -> (Service, io::Result<TcpStream>) {
        poll_fn(|context| {
            let mut polls = (self.ports.iter())
                .map(|(service, port)| port.poll_accept(context).map(|stream| (*service, stream)));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await
    }

    async fn converse(self: Arc<Self>, service: Service, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        match &self.tls {
            Some((scope, config)) if scope.covers(self.role, service) => {
                let stream = TlsAcceptor::from(config.clone()).accept(stream).await?;
                thrift::serve(self, service, stream).await
            }
            _ if service == Service::Http => http::serve(self, stream).await,
            _ => thrift::serve(self, service, stream).await,
        }
    }
}

/// Keeps a connection open, saying nothing, until the client gives up.
pub(super) async fn ignore(mut stream: impl AsyncRead + Unpin) -> io::Result<()> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(|_| ())
}
