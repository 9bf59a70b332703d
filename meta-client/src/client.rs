//! The gRPC client, with a deadline on every call.

use std::{sync::Arc, time::Duration};

use crate::{
    Failure, Gateway, MutualTls,
    proto::{meta_admin_client::MetaAdminClient, meta_admin_server::MetaAdminServer, *},
    socket,
    transport::Transport,
};

/// The gateway bounds each exchange with a daemon; this bounds a call made of many.
const DEADLINE: Duration = Duration::from_secs(60);
const MAX_MESSAGE: usize = 64 << 20;

type Observer = dyn Fn(&'static str, Option<&Failure>) + Send + Sync;

/// A client of `MetaAdmin`.
#[derive(Clone)]
pub struct Client {
    grpc: MetaAdminClient<Transport>,
    observer: Arc<Observer>,
}

macro_rules! calls {
    ($($method:ident($request:ty) -> $reply:ty;)*) => {$(
        #[doc = concat!("Calls `", stringify!($method), "`.")]
        pub async fn $method(&self, request: $request) -> Result<$reply, Failure> {
            let mut grpc = self.grpc.clone();
            // In process, tonic ignores its own timeouts.
            let reply = match tokio::time::timeout(DEADLINE, grpc.$method(request)).await {
                Ok(reply) => reply.map(tonic::Response::into_inner).map_err(Failure::from),
                Err(_) => Err(Failure::unreachable(format_args!("no answer in {DEADLINE:?}"))),
            };
            (self.observer)(stringify!($method), reply.as_ref().err());
            reply
        }
    )*};
}

impl Client {
    /// A client that calls `gateway` in this process, with no socket between them.
    pub fn in_process(gateway: Arc<Gateway>) -> Self {
        Self::over(Transport::InProcess(MetaAdminServer::from_arc(gateway)))
    }

    /// A client of the gateway at `url`: `https` with mutual TLS, or `http` on loopback.
    ///
    /// It needs a tokio runtime, and dials at the first call and again after a lost connection.
    pub fn connect(url: &str, tls: Option<&MutualTls>) -> Result<Self, Failure> {
        Ok(Self::over(Transport::Socket(socket::channel(url, tls)?)))
    }

    fn over(transport: Transport) -> Self {
        let grpc = MetaAdminClient::new(transport);
        Self { grpc: grpc.max_decoding_message_size(MAX_MESSAGE), observer: Arc::new(|_, _| ()) }
    }

    /// Tells `observer` the method and the failure, if any, of each call.
    pub fn observed_by(
        self,
        observer: impl Fn(&'static str, Option<&Failure>) + Send + Sync + 'static,
    ) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    calls! {
        get_topology(Empty) -> Topology;
        get_digests(DigestsRequest) -> Digests;
        add_host(AddHostRequest) -> Empty;
        drop_host(Host) -> Empty;
        add_zone_to_space(AddZoneToSpaceRequest) -> Empty;
        balance_data(BalanceDataRequest) -> JobRef;
        balance_leaders(SpaceRef) -> JobRef;
        stop_job(JobRef) -> Empty;
        recover_job(JobRef) -> RecoverJobReply;
        get_space_size(SpaceSizeRequest) -> SpaceSize;
        get_replica_states(ReplicaStatesRequest) -> ReplicaStates;
        get_cluster_id(Host) -> ClusterId;
        get_led_partitions(Host) -> Partitions;
        transfer_leader(TransferLeaderRequest) -> Empty;
        get_flags(GetFlagsRequest) -> Flags;
        set_flags(SetFlagsRequest) -> SetFlagsReply;
        set_writes_blocked(SetWritesBlockedRequest) -> Empty;
        create_checkpoint(CreateCheckpointRequest) -> Empty;
        rename_host(RenameHostRequest) -> Empty;
        rename_zone(RenameZoneRequest) -> Empty;
        get_text_search(Empty) -> TextSearch;
        detach_text_search(Empty) -> Empty;
        create_space(CreateSpaceRequest) -> Empty;
        get_accounts(AccountsRequest) -> Accounts;
        create_user(Credentials) -> Empty;
        set_password(Credentials) -> Empty;
        drop_user(UserRef) -> Empty;
        grant_role(Grant) -> Empty;
        revoke_role(Grant) -> Empty;
        end_sessions(Sessions) -> Empty;
    }
}
