//! One launched daemon, whose sockets follow its state in the model.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::{
    net::TcpStream,
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use super::{StandIn, http, port::Port, thrift};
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
    thrift: Port,
    http: Port,
}

impl StandIn {
    /// Starts a daemon that listens on `ip` once it serves. Needs a tokio runtime.
    ///
    /// Fails if a port is taken, or with a [`StartError`](crate::StartError) as the cause.
    pub fn launch(&self, daemon: Daemon, ip: IpAddr, http_port: u16) -> io::Result<Process> {
        let (addr, role) = (daemon.addr.clone(), daemon.role);
        let thrift = Port::reserve(SocketAddr::new(ip, addr.port))?;
        let http = Port::reserve(SocketAddr::new(ip, http_port))?;
        let started = self.with_model(|model| model.start(daemon).map(|()| model.pid(&addr)));
        let pid = started.map_err(io::Error::other)?;
        let instance = Arc::new(Instance { stand_in: self.clone(), addr, role, pid, thrift, http });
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
        self.thrift.close();
        self.http.close();
        self.while_alive(|model| model.stop(&self.addr));
    }

    async fn serve(self: &Arc<Self>) -> io::Result<()> {
        let mut lifecycle = self.stand_in.0.lifecycle.subscribe();
        let mut connections = JoinSet::new();
        let ports =
            |model: &mut Model| (model.is_serving(&self.addr), model.is_serving_http(&self.addr));
        while let Some((serving, serving_http)) = self.while_alive(ports) {
            if serving {
                self.thrift.open()?;
            }
            if serving_http {
                self.http.open()?;
            }
            let poll = if serving { POLL_WHILE_SERVING } else { POLL_WHILE_STARTING };
            tokio::select! {
                stream = self.thrift.accept() => {
                    connections.spawn(thrift::serve(self.clone(), stream?));
                }
                stream = self.http.accept() => {
                    connections.spawn(http::serve(self.clone(), stream?));
                }
                _ = lifecycle.changed() => {}
                () = tokio::time::sleep(poll) => {}
            }
            while connections.try_join_next().is_some() {}
        }
        Ok(())
    }
}

/// Keeps a connection open, saying nothing, until the client gives up.
pub(super) async fn ignore(mut stream: TcpStream) -> io::Result<()> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(|_| ())
}
