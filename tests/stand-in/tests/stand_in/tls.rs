//! Which ports are encrypted, and whom they let in.

use std::{io, net::IpAddr, sync::Arc};

use nebula_stand_in::*;
use rcgen::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, pki_types::PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{
    cluster::{metad, storaged},
    sockets::{HTTP_PORT, call, daemon, eventually, get, pod_ip},
};

type Identity = CertifiedKey<rcgen::KeyPair>;

const THRIFT_PORTS: [(u8, u16, &str); 4] = [
    (0, 9559, "listZones"),
    (0, 9560, "getState"),
    (1, 9780, "getState"),
    (1, 9778, "getLeaderParts"),
];

fn identity() -> Identity {
    rcgen::generate_simple_self_signed(["nebula".to_owned()]).unwrap()
}

fn tls(server: &Identity, client: Option<&Identity>, scope: TlsScope) -> Tls {
    Tls {
        cert_pem: server.cert.pem(),
        key_pem: server.signing_key.serialize_pem(),
        ca_pem: client.map(|client| client.cert.pem()).unwrap_or_default(),
        require_client_cert: client.is_some(),
        scope,
    }
}

/// A metad and a storaged on two pods, both answering plain HTTP.
async fn launch(first_pod: u8, tls: Tls) -> [Process; 2] {
    let (stand_in, ips) = (StandIn::new(0), [first_pod, first_pod + 1].map(pod_ip));
    let start =
        |role, addr, ip| stand_in.launch_tls(daemon(role, addr), ip, HTTP_PORT, tls.clone());
    let meta = start(Role::Meta, metad(0), ips[0]).unwrap();
    eventually(async || get(ips[0], "/status").await.ok()).await;
    stand_in.with_model(|model| model.add_hosts(&metad(0), &[storaged(0)])).unwrap();
    let storage = start(Role::Storage, storaged(0), ips[1]).unwrap();
    eventually(async || get(ips[1], "/status").await.ok()).await;
    [meta, storage]
}

async fn call_encrypted(
    to: (IpAddr, u16),
    method: &str,
    server: &Identity,
    client: Option<&Identity>,
) -> io::Result<wire::Value> {
    let mut roots = RootCertStore::empty();
    roots.add(server.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "the workspace has only this provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider);
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match client {
        Some(client) => {
            let key = PrivateKeyDer::Pkcs8(client.signing_key.serialize_der().into());
            config.with_client_auth_cert(vec![client.cert.der().clone()], key).unwrap()
        }
        None => config.with_no_client_auth(),
    };
    let (name, stream) = ("nebula".try_into().unwrap(), TcpStream::connect(to).await?);
    call(TlsConnector::from(Arc::new(config)).connect(name, stream).await?, method, []).await
}

#[tokio::test]
async fn each_port_speaks_either_tls_or_plaintext() {
    let server = identity();
    for (first_pod, scope) in [(10, TlsScope::All), (12, TlsScope::Meta)] {
        let _daemons = launch(first_pod, tls(&server, None, scope)).await;
        for (pod, port, method) in THRIFT_PORTS {
            let to = (pod_ip(first_pod + pod), port);
            let plain = call(TcpStream::connect(to).await.unwrap(), method, []).await.is_ok();
            let encrypted = call_encrypted(to, method, &server, None).await.is_ok();
            let expected = scope == TlsScope::All || port == 9559;
            assert_eq!((encrypted, plain), (expected, !expected), "{scope:?} {port}");
        }
    }
}

#[tokio::test]
async fn a_required_client_certificate_must_come_from_the_authority() {
    let [server, client, stranger] = [(); 3].map(|()| identity());
    let _daemons = launch(14, tls(&server, Some(&client), TlsScope::All)).await;
    for (identity, admitted) in [(Some(&client), true), (Some(&stranger), false), (None, false)] {
        let reply = call_encrypted((pod_ip(14), 9559), "listZones", &server, identity).await;
        assert_eq!(reply.is_ok(), admitted, "{reply:?}");
    }
}

#[tokio::test]
async fn a_key_that_does_not_match_stops_the_start() {
    let tls = Tls {
        key_pem: identity().signing_key.serialize_pem(),
        ..tls(&identity(), None, TlsScope::All)
    };
    let stand_in = StandIn::new(0);
    assert!(stand_in.launch_tls(daemon(Role::Meta, metad(0)), pod_ip(16), HTTP_PORT, tls).is_err());
    assert!(!stand_in.with_model(|model| model.is_running(&metad(0))));
}
