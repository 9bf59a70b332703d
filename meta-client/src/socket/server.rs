//! The gateway's end of the socket.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::FutureExt;
use tonic::{
    service::interceptor::InterceptedService,
    transport::{Server, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::ServingStatus;

use super::{MutualTls, is_loopback, root_cause};
use crate::{
    Failure, Gateway,
    gateway::accounts::NoAccounts,
    proto::meta_admin_server::{MetaAdminServer, SERVICE_NAME},
};

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// Less than the 30 seconds that Kubernetes gives a pod.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);

/// An address that is safe to serve on: loopback, or any other behind mutual TLS.
pub struct Socket {
    address: SocketAddr,
    server: Server,
    has_tls: bool,
    serves_accounts: bool,
}

impl Socket {
    /// Checks the address and reads the files. Nothing is bound yet.
    pub fn new(address: SocketAddr, tls: Option<&MutualTls>) -> Result<Self, Failure> {
        let server = Server::builder().http2_keepalive_interval(Some(PING_INTERVAL));
        let server = match tls {
            Some(tls) => {
                let (identity, ca) = tls.load()?;
                let config = ServerTlsConfig::new().identity(identity).client_ca_root(ca);
                server
                    .tls_config(config.timeout(HANDSHAKE_DEADLINE))
                    .map_err(|error| Failure::bad_request(root_cause(&error)))?
            }
            None if is_loopback(address.ip()) => server,
            None => {
                return Err(Failure::bad_request(format_args!(
                    "{address} is not loopback, so it needs mutual TLS: \
                     whoever reaches the gateway can drop hosts"
                )));
            }
        };
        Ok(Self { address, server, has_tls: tls.is_some(), serves_accounts: false })
    }

    /// Also serves the calls about accounts. Any client can then set root's password, so this needs
    /// mutual TLS even on loopback.
    pub fn with_accounts(self) -> Result<Self, Failure> {
        if !self.has_tls {
            return Err(Failure::bad_request("accounts are served only with mutual TLS"));
        }
        Ok(Self { serves_accounts: true, ..self })
    }
}

/// Serves `MetaAdmin`, health and reflection, and tells `listening` the address that it bound.
///
/// After `shutdown` it takes no new call, and gives those under way 20 seconds.
pub async fn serve(
    gateway: Arc<Gateway>,
    socket: Socket,
    listening: impl FnOnce(SocketAddr),
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    let Socket { address, mut server, serves_accounts, .. } = socket;
    let mark = move |mut request: tonic::Request<()>| {
        if !serves_accounts {
            request.extensions_mut().insert(NoAccounts);
        }
        Ok(request)
    };
    let (mut reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let router = server
        .add_service(InterceptedService::new(MetaAdminServer::from_arc(gateway), mark))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(io::Error::other)?)
        // Many tools still know only this version.
        .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);

    let incoming = TcpIncoming::bind(address)?.with_nodelay(Some(true));
    listening(incoming.local_addr()?);

    let stopping = async move {
        shutdown.await;
        // Clearing a status ends its watches, which would otherwise hold the shutdown up.
        for service in ["", SERVICE_NAME] {
            reporter.set_service_status(service, ServingStatus::NotServing).await;
            reporter.clear_service_status(service).await;
        }
    }
    .shared();
    tokio::select! {
        served = router.serve_with_incoming_shutdown(incoming, stopping.clone()) => {
            served.map_err(io::Error::other)
        }
        () = stopping.then(|()| tokio::time::sleep(SHUTDOWN_GRACE)) => Ok(()),
    }
}
