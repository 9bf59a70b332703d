//! The gateway against launched stand-in daemons, and against metads that follow a script.

mod authority;
mod launched;
mod leader;
mod replies;
mod scripted;
mod socket;
mod tls;

use std::sync::Arc;

use nebula_meta_client::{Client, Failure, FailureKind, Gateway, Host, Routes, proto::*};
use nebula_stand_in::Addr;

fn gateway(routes: Routes) -> Arc<Gateway> {
    let gateway = Arc::new(Gateway::default());
    gateway.route(routes);
    gateway
}

fn client(routes: Routes) -> Client {
    Client::in_process(gateway(routes))
}

fn host(addr: &Addr) -> Host {
    Host::new(&*addr.host, addr.port)
}

fn storaged(n: u16) -> Addr {
    Addr::new(format!("storaged-{n}"), 9779)
}

async fn register(client: &Client, addr: &Addr) -> Result<Empty, Failure> {
    client.add_host(AddHostRequest { host: Some(host(addr)), zone: None }).await
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Failure>, kind: FailureKind, text: &str) {
    let failure = outcome.unwrap_err();
    assert!(failure.kind() == kind && failure.message.contains(text), "{failure:?}");
}
