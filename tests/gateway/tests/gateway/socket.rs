//! The gateway on a socket.

use std::{io, net::SocketAddr, time::Duration};

use futures::{FutureExt, stream};
use nebula_meta_client::{Client, FailureKind::*, MutualTls, Routes, Socket, proto::*, serve};
use nebula_stand_in::{Addr, Daemon, Role};
use tokio::{net::TcpSocket, sync::oneshot, task::JoinHandle, time::timeout};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::{
    assert_fails,
    authority::Authority,
    client, gateway, host, register,
    scripted::{Act, Metads, settle},
    storaged,
};

const SERVICE: &str = "nebula.operator.v1.MetaAdmin";

struct Served {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    task: JoinHandle<io::Result<()>>,
}

impl Served {
    async fn start(routes: Routes, tls: Option<&MutualTls>) -> Self {
        Self::on(Self::socket(tls), routes).await
    }

    fn socket(tls: Option<&MutualTls>) -> Socket {
        Socket::new(([127, 0, 0, 1], 0).into(), tls).unwrap()
    }

    async fn on(socket: Socket, routes: Routes) -> Self {
        let ((bound, address), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let listening = |address| bound.send(address).unwrap();
        let task = tokio::spawn(serve(gateway(routes), socket, listening, stopped.map(drop)));
        Self { address: address.await.unwrap(), stop, task }
    }

    fn client(&self, tls: Option<&MutualTls>) -> Client {
        let scheme = if tls.is_some() { "https" } else { "http" };
        Client::connect(&format!("{scheme}://{}", self.address), tls).unwrap()
    }

    fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address)).unwrap().connect_lazy()
    }
}

#[tokio::test]
async fn calls_and_typed_failures_cross_the_socket() {
    let metads = Metads::start(&["localhost"], None).await;
    let by_dns = Routes { metads: metads.routes().metads, use_dns: true, ..Routes::default() };
    let served = Served::start(by_dns, None).await;
    let client = served.client(None);
    register(&client, &storaged(0)).await.unwrap();
    assert_fails(register(&client, &storaged(0)).await, Refused, "E_EXISTED");
}

#[tokio::test]
async fn twenty_thousand_partitions_pass_in_process_and_on_the_socket() {
    let metads = Metads::one().await;
    metads.fill(&["large"], 20_000);
    let topology = client(metads.routes()).get_topology(Empty {}).await.unwrap();
    let partitions = &topology.spaces[0].partitions;
    assert!(partitions.iter().map(|partition| partition.id).eq(1..=20_000));
    assert!(partitions.iter().all(|partition| partition.hosts.len() == 3));

    let served = Served::start(metads.routes(), None).await;
    assert!(served.client(None).get_topology(Empty {}).await.unwrap() == topology);
}

#[tokio::test]
async fn mutual_tls_admits_only_clients_of_its_authority() {
    let (ca, other) = (Authority::new("ca"), Authority::new("other"));
    let metads = Metads::one().await;
    let served = Served::start(metads.routes(), Some(&ca.files("127.0.0.1", &ca))).await;
    for files in [None, Some(other.files("stranger", &ca))] {
        let outcome = served.client(files.as_ref()).get_topology(Empty {}).await;
        assert_fails(outcome, Unreachable, "gateway: ");
    }
    let outcome = served.client(Some(&ca.files("wary", &other))).get_topology(Empty {}).await;
    assert_fails(outcome, Unreachable, "UnknownIssuer");
    let anonymous = Endpoint::from_shared(format!("https://{}", served.address)).and_then(|to| {
        to.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca.pem())))
    });
    let mut anonymous = meta_admin_client::MetaAdminClient::new(anonymous.unwrap().connect_lazy());
    anonymous.get_topology(Empty {}).await.unwrap_err();
    assert_eq!(metads.world().connections, 0);

    served.client(Some(&ca.files("operator", &ca))).get_topology(Empty {}).await.unwrap();
}

#[tokio::test]
async fn accounts_are_served_only_when_asked_for_and_with_mutual_tls() {
    let (ca, metads) = (Authority::new("ca"), Metads::one().await);
    let (server, operator) = (ca.files("127.0.0.1", &ca), ca.files("operator", &ca));
    let root = || Credentials { user: "root".into(), password: "new".into() };
    let asked = || AccountsRequest { users: vec![root()], sessions_of: Vec::new() };
    assert_fails(Served::socket(None).with_accounts().map(drop), BadRequest, "mutual TLS");
    for (server, operator) in [(None, None), (Some(&server), Some(&operator))] {
        let served = Served::start(metads.routes(), server).await;
        let (client, grant) = (served.client(operator), Grant::default);
        for outcome in [
            client.get_accounts(asked()).await.map(|_| Empty {}),
            client.create_user(root()).await,
            client.set_password(root()).await,
            client.drop_user(UserRef::default()).await,
            client.grant_role(grant()).await,
            client.revoke_role(grant()).await,
            client.end_sessions(Sessions::default()).await,
        ] {
            assert_fails(outcome, BadRequest, "--serve-accounts");
        }
    }
    assert_eq!(metads.world().connections, 0);

    let socket = Served::socket(Some(&server)).with_accounts().unwrap();
    let served = Served::on(socket, metads.routes()).await;
    let client = served.client(Some(&operator));
    client.set_password(root()).await.unwrap();
    assert!(client.get_accounts(asked()).await.unwrap().users["root"].password_matches);
}

/// Neither constructor opens a socket, so nothing is bound or dialled here.
#[tokio::test]
async fn only_loopback_may_go_without_mutual_tls() {
    let ca = Authority::new("ca");
    let files = ca.files("gateway", &ca);
    for (address, loopback) in [
        ("127.0.0.2:1", true),
        ("[::1]:1", true),
        ("0.0.0.0:1", false),
        ("[::]:1", false),
        ("192.0.2.1:1", false),
    ] {
        let socket = |tls| Socket::new(address.parse().unwrap(), tls).map(drop);
        let client = |scheme, tls| Client::connect(&format!("{scheme}://{address}"), tls).map(drop);
        for outcome in [socket(None), client("http", None)] {
            if loopback {
                outcome.unwrap()
            } else {
                assert_fails(outcome, BadRequest, "mutual TLS")
            }
        }
        socket(Some(&files)).unwrap();
        client("https", Some(&files)).unwrap();
        assert_fails(client("https", None), BadRequest, "mutual TLS");
        assert_fails(client("http", Some(&files)), BadRequest, "https");
    }
}

#[tokio::test]
async fn a_gateway_that_is_down_fails_the_call_with_the_cause() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let client =
        Client::connect(&format!("http://{}", closed.local_addr().unwrap()), None).unwrap();
    assert_fails(client.get_topology(Empty {}).await, Unreachable, "refused");
}

#[tokio::test]
async fn only_hosts_that_metad_lists_are_dialled() {
    let (metads, target) = (Metads::one().await, Metads::one().await);
    let port = target.addrs[0].port;
    let mut routes = Routes { use_dns: true, ..metads.routes() };
    routes.addresses.extend(["storaged", "graphd"].map(|name| (name.to_owned(), target.ip)));
    let served = Served::start(routes, None).await;
    let client = served.client(None);
    // The target plays the admin port of one host, the raft port of another, and an HTTP port.
    let (admin, raft) = (Addr::new("storaged", port + 1), Host::new("storaged", port - 1));
    let states = ReplicaStatesRequest { host: Some(raft), partitions: Vec::new() };
    let daemon = Some(HttpEndpoint { name: "graphd".into(), port: port.into() });
    let flags = GetFlagsRequest { daemon: daemon.clone(), names: Vec::new() };
    let new_flags = SetFlagsRequest { daemon: daemon.clone(), ..Default::default() };
    let size = SpaceSizeRequest { daemon, ..Default::default() };

    assert_fails(client.get_led_partitions(host(&admin)).await, BadRequest, "does not list");
    register(&client, &admin).await.unwrap();
    assert_fails(client.get_replica_states(states).await, BadRequest, "does not list");
    assert_fails(client.get_flags(flags.clone()).await, BadRequest, "does not list");
    assert_fails(client.set_flags(new_flags).await, BadRequest, "does not list");
    assert_fails(client.get_space_size(size).await, BadRequest, "does not list");
    assert_eq!(target.world().connections, 0);

    target.once("getLeaderParts", Act::refuse(-3));
    assert_fails(client.get_led_partitions(host(&admin)).await, Refused, "E_RPC_FAILURE");
    let graphd = Daemon::new(Role::Graph, Addr::new("graphd", 9669), metads.addrs.clone());
    metads.world().model.start(graphd).unwrap();
    settle(&mut metads.world().model);
    assert_eq!(client.get_flags(flags).await.unwrap_err().kind(), Unreachable);
    assert_eq!(target.world().connections, 2);
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let served = Served::start(Routes::default(), None).await;
    let request = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let mut reflection = ServerReflectionClient::new(served.channel());
    let mut replies = reflection.server_reflection_info(stream::iter([request])).await.unwrap();
    let reply = replies.get_mut().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = reply else { panic!("{reply:?}") };
    for name in [SERVICE, "grpc.health.v1.Health"] {
        assert!(list.service.iter().any(|service| service.name == name), "{list:?}");
    }
}

#[tokio::test]
async fn shutdown_turns_health_off_and_lets_a_call_end() {
    let metads = Metads::one().await;
    let served = Served::start(metads.routes(), None).await;
    let request = HealthCheckRequest { service: SERVICE.into() };
    let mut health = HealthClient::new(served.channel()).watch(request).await.unwrap().into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);

    let client = served.client(None);
    let mut stop = Some(served.stop);
    metads.script(move |_, _, _| {
        drop(stop.take());
        Act::Answer
    });
    register(&client, &storaged(0)).await.unwrap();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    // Well inside the grace period, though the watch and the client are still open.
    timeout(Duration::from_secs(10), served.task).await.unwrap().unwrap().unwrap();
}
