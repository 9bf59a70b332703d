//! TLS to the daemons.

use nebula_meta_client::{FailureKind::*, Routes, Tls, TlsSettings, proto::*};
use rustls::version::{TLS12, TLS13};

use crate::{
    assert_fails,
    authority::Authority,
    client, gateway,
    scripted::{Act, Metads},
};

async fn metad_of(ca: &Authority) -> Metads {
    Metads::start(&["metad-0"], Some(ca.acceptor("metad-0", &TLS12, None))).await
}

fn trusting(ca: &Authority) -> TlsSettings {
    TlsSettings { ca_pem: ca.pem(), ..TlsSettings::default() }
}

fn routes(metads: &Metads, settings: TlsSettings) -> Routes {
    Routes { tls: Some(Tls::new(settings).unwrap()), ..metads.routes() }
}

async fn read(metads: &Metads, settings: TlsSettings) -> Result<Topology, Failure> {
    client(routes(metads, settings)).get_topology(Empty {}).await
}

#[tokio::test]
async fn only_an_authority_in_the_bundle_is_trusted() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let both = TlsSettings { ca_pem: [old.pem(), new.pem()].concat(), ..TlsSettings::default() };
    for (signer, other) in [(&old, &new), (&new, &old)] {
        let metads = metad_of(signer).await;
        assert_fails(read(&metads, trusting(other)).await, Unreachable, "UnknownIssuer");
        assert_eq!(metads.calls_of("listHosts"), 0);
        read(&metads, trusting(signer)).await.unwrap();
        read(&metads, both.clone()).await.unwrap();
    }
}

#[tokio::test]
async fn the_name_must_match_unless_verification_is_off() {
    let ca = Authority::new("ca");
    for version in [&TLS12, &TLS13] {
        let metads = Metads::start(&["metad-0"], Some(ca.acceptor("nebula", version, None))).await;
        let named = |name: &str| TlsSettings { server_name: Some(name.into()), ..trusting(&ca) };
        assert_fails(read(&metads, trusting(&ca)).await, Unreachable, "not valid for name");
        assert_fails(read(&metads, named("other")).await, Unreachable, "not valid for name");
        read(&metads, named("nebula")).await.unwrap();
        let unverified = TlsSettings { insecure_skip_verify: true, ..TlsSettings::default() };
        read(&metads, unverified).await.unwrap();
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let ca = Authority::new("ca");
    for version in [&TLS12, &TLS13] {
        let metads =
            Metads::start(&["metad-0"], Some(ca.acceptor("metad-0", version, Some(&ca)))).await;
        assert_eq!(read(&metads, trusting(&ca)).await.unwrap_err().kind(), Unreachable);
        assert_eq!(metads.calls_of("listHosts"), 0);
        let settings = TlsSettings { client_pem: Some(ca.issue("operator")), ..trusting(&ca) };
        read(&metads, settings).await.unwrap();
    }
}

#[tokio::test]
async fn a_mismatch_with_plaintext_is_named_both_ways() {
    let ca = Authority::new("ca");
    let (plain, encrypted) = (Metads::one().await, metad_of(&ca).await);
    assert_fails(read(&plain, trusting(&ca)).await, Unreachable, "may speak plaintext");
    let outcome = client(encrypted.routes()).get_topology(Empty {}).await;
    assert_fails(outcome, Unreachable, "we speak plaintext");

    // A TLS server may also hang up without an alert.
    plain.once("listHosts", Act::Send(Vec::new()));
    assert_fails(client(plain.routes()).get_topology(Empty {}).await, Unreachable, "expect TLS");
}

#[tokio::test]
async fn other_ports_have_tls_only_with_all_ports() {
    let ca = Authority::new("ca");
    for (server, all_ports) in [(Metads::one().await, false), (metad_of(&ca).await, true)] {
        server.once("getLeaderParts", Act::refuse(-3));
        // The server plays the admin port, which lies one below the main one.
        let host = Host::new("metad-0", server.addrs[0].port + 1);
        let client = client(routes(&server, TlsSettings { all_ports, ..trusting(&ca) }));
        assert_fails(client.get_led_partitions(host).await, Refused, "E_RPC_FAILURE");
    }
}

#[tokio::test]
async fn the_connection_is_kept_until_the_settings_change() {
    let ca = Authority::new("ca");
    let metads = metad_of(&ca).await;
    let gateway = gateway(Routes::default());
    let client = nebula_meta_client::Client::in_process(gateway.clone());
    for _ in 0..2 {
        gateway.route(routes(&metads, trusting(&ca)));
        client.get_topology(Empty {}).await.unwrap();
    }
    assert_eq!(metads.world().connections, 1);

    gateway.route(routes(&metads, trusting(&Authority::new("other"))));
    assert_fails(client.get_topology(Empty {}).await, Unreachable, "UnknownIssuer");
}

#[test]
fn bad_settings_are_refused_without_quoting_them() {
    let ca = Authority::new("ca");
    let (cert, key) = ca.issue("operator");
    let damaged = b"-----BEGIN SECRET\nSECRET\n".to_vec();
    let bundle = |ca_pem| TlsSettings { ca_pem, ..TlsSettings::default() };
    let identity = |cert: &[u8], key: &[u8]| TlsSettings {
        client_pem: Some((cert.into(), key.into())),
        ..trusting(&ca)
    };
    for (settings, message) in [
        (bundle(Vec::new()), "the CA bundle is not a PEM certificate"),
        (bundle([ca.pem(), damaged.clone()].concat()), "the CA bundle is not a PEM certificate"),
        (identity(&key, &key), "the certificate is not a PEM certificate"),
        (
            identity(&cert, &damaged),
            "the key is not an unencrypted RSA, ECDSA or Ed25519 key in PEM",
        ),
        (identity(&cert, &ca.issue("other").1), "the key does not belong to the certificate"),
    ] {
        assert_eq!(Tls::new(settings).unwrap_err().message, message);
    }
    assert_eq!(
        format!("{:?}", Tls::new(identity(&cert, &key)).unwrap()),
        "Tls { server_name: None, insecure_skip_verify: false, all_ports: false, .. }"
    );
}
