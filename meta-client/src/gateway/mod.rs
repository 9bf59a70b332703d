//! Serves `MetaAdmin` from stock daemons, and keeps the wire's quirks to itself.

pub(crate) mod accounts;
mod cluster_id;
mod http;
mod leader;
mod members;
#[cfg(test)]
mod recorded;
mod rename;
mod replies;
mod requests;
mod routes;
mod text_search;
pub(crate) mod tls;
mod topology;

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use accounts::admitted;
use leader::{Leader, Meta};
use requests::{JOB_ACROSS_ZONES, JOB_LEADERS, JOB_WITHIN_ZONES};
pub use routes::Routes;
pub use tls::{Tls, TlsSettings};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status};

use crate::{
    failure::{SPACE_NOT_FOUND, ZONE_NOT_FOUND},
    proto::{meta_admin_server::MetaAdmin, *},
    thrift::Reply,
};

const ADMIN_PORT: i32 = -1;
const RAFT_PORT: i32 = 1;
const READ_DEADLINE: Duration = Duration::from_secs(3);
/// A storaged checks five times, five seconds apart, that another host took over.
const TRANSFER_DEADLINE: Duration = Duration::from_secs(30);
/// A checkpoint first writes the memtables to disk, which can be hundreds of megabytes.
const CHECKPOINT_DEADLINE: Duration = Duration::from_secs(50);

type Answer<T> = Result<Response<T>, Status>;

/// The `MetaAdmin` server for one cluster.
#[derive(Default)]
pub struct Gateway {
    routes: RwLock<Arc<Routes>>,
    leader: Mutex<Option<Leader>>,
}

impl Gateway {
    /// Says where the daemons are now. The connection to the meta leader is kept, unless the TLS
    /// settings differ.
    pub fn route(&self, routes: Routes) {
        *self.routes.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(routes);
    }

    fn routes(&self) -> Arc<Routes> {
        self.routes.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn ask_meta(&self, request: &requests::Request) -> Result<Reply, Failure> {
        Meta { routes: &self.routes(), kept: self.leader.lock().await }.call(request).await
    }

    async fn tell_meta(&self, request: &requests::Request) -> Answer<Empty> {
        self.ask_meta(request).await?;
        Ok(Response::new(Empty {}))
    }

    async fn add_job(&self, space: i32, kind: i32, removes: &[Host]) -> Answer<JobRef> {
        let reply = self.ask_meta(&requests::add_job(space, kind, removes)?).await?;
        Ok(Response::new(JobRef { space, job: replies::job_id(&reply)? }))
    }

    async fn ask_admin(
        &self,
        host: &Host,
        request: &requests::Request,
        deadline: Duration,
    ) -> Result<Reply, Failure> {
        let mut connection = self.routes_to(host).await?.thrift(host, ADMIN_PORT).await?;
        connection.call(request.method, &request.body, deadline).await
    }
}

fn required<T>(value: Option<T>, field: &str) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::bad_request(format_args!("`{field}` is required")))
}

#[tonic::async_trait]
impl MetaAdmin for Gateway {
    async fn get_topology(&self, _: Request<Empty>) -> Answer<Topology> {
        let routes = self.routes();
        let mut meta = Meta { routes: &routes, kept: self.leader.lock().await };
        Ok(Response::new(topology::read(&mut meta).await?))
    }

    async fn get_digests(&self, request: Request<DigestsRequest>) -> Answer<Digests> {
        let routes = self.routes();
        let mut meta = Meta { routes: &routes, kept: self.leader.lock().await };
        Ok(Response::new(topology::digests(&mut meta, &request.get_ref().spaces).await?))
    }

    async fn add_host(&self, request: Request<AddHostRequest>) -> Answer<Empty> {
        let AddHostRequest { host, zone } = request.into_inner();
        let host = required(host, "host")?;
        let Some(zone) = zone else {
            return self.tell_meta(&requests::add_host(&host)?).await;
        };
        // As a new zone first, "the zone exists" and "the host exists" would share one code.
        match self.ask_meta(&requests::add_host_into_zone(&host, &zone, false)?).await {
            Ok(_) => Ok(Response::new(Empty {})),
            Err(failure) if failure.code == ZONE_NOT_FOUND => {
                self.tell_meta(&requests::add_host_into_zone(&host, &zone, true)?).await
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn drop_host(&self, request: Request<Host>) -> Answer<Empty> {
        self.tell_meta(&requests::drop_host(request.get_ref())?).await
    }

    async fn add_zone_to_space(&self, request: Request<AddZoneToSpaceRequest>) -> Answer<Empty> {
        let AddZoneToSpaceRequest { space, zone } = request.into_inner();
        self.tell_meta(&requests::add_zone_to_space(&space, &zone)).await
    }

    async fn balance_data(&self, request: Request<BalanceDataRequest>) -> Answer<JobRef> {
        let BalanceDataRequest { space, across_zones, removes } = request.into_inner();
        let kind = if across_zones { JOB_ACROSS_ZONES } else { JOB_WITHIN_ZONES };
        self.add_job(space, kind, &removes).await
    }

    async fn balance_leaders(&self, request: Request<SpaceRef>) -> Answer<JobRef> {
        self.add_job(request.get_ref().space, JOB_LEADERS, &[]).await
    }

    async fn stop_job(&self, request: Request<JobRef>) -> Answer<Empty> {
        let JobRef { space, job } = request.into_inner();
        self.tell_meta(&requests::stop_job(space, job)).await
    }

    async fn recover_job(&self, request: Request<JobRef>) -> Answer<RecoverJobReply> {
        let JobRef { space, job } = request.into_inner();
        let reply = self.ask_meta(&requests::recover_job(space, job)).await?;
        Ok(Response::new(RecoverJobReply { recovered: replies::recovered(&reply)? }))
    }

    async fn get_space_size(&self, request: Request<SpaceSizeRequest>) -> Answer<SpaceSize> {
        let SpaceSizeRequest { daemon, space } = request.into_inner();
        let daemon = required(daemon, "daemon")?;
        let routes = self.routes_to_http(&daemon).await?;
        let bytes = http::space_size(&routes, &daemon, &space).await?;
        Ok(Response::new(SpaceSize { bytes }))
    }

    async fn get_replica_states(
        &self,
        request: Request<ReplicaStatesRequest>,
    ) -> Answer<ReplicaStates> {
        let ReplicaStatesRequest { host, partitions } = request.into_inner();
        let host = required(host, "host")?;
        let mut connection = self.routes_to(&host).await?.thrift(&host, RAFT_PORT).await?;
        let mut states = Vec::with_capacity(partitions.len());
        for request in partitions.into_iter().map(requests::get_state) {
            let reply = connection.call(request.method, &request.body, READ_DEADLINE).await?;
            states.push(replies::replica_state(&reply)?);
        }
        Ok(Response::new(ReplicaStates { states }))
    }

    async fn get_cluster_id(&self, request: Request<Host>) -> Answer<ClusterId> {
        Ok(Response::new(ClusterId { id: self.read_cluster_id(request.get_ref()).await? }))
    }

    async fn get_led_partitions(&self, request: Request<Host>) -> Answer<Partitions> {
        let question = requests::get_led_partitions();
        let reply = self.ask_admin(request.get_ref(), &question, READ_DEADLINE).await?;
        Ok(Response::new(replies::led_partitions(&reply)?))
    }

    async fn transfer_leader(&self, request: Request<TransferLeaderRequest>) -> Answer<Empty> {
        let TransferLeaderRequest { partition, from, to } = request.into_inner();
        let order =
            requests::transfer_leader(required(partition, "partition")?, &required(to, "to")?)?;
        let reply = self.ask_admin(&required(from, "from")?, &order, TRANSFER_DEADLINE).await?;
        replies::check_transfer(&reply)?;
        Ok(Response::new(Empty {}))
    }

    async fn get_flags(&self, request: Request<GetFlagsRequest>) -> Answer<Flags> {
        let GetFlagsRequest { daemon, names } = request.into_inner();
        let daemon = required(daemon, "daemon")?;
        let routes = self.routes_to_http(&daemon).await?;
        let values = http::get_flags(&routes, &daemon, &names).await?;
        Ok(Response::new(Flags { values }))
    }

    async fn set_flags(&self, request: Request<SetFlagsRequest>) -> Answer<SetFlagsReply> {
        let SetFlagsRequest { daemon, values } = request.into_inner();
        let daemon = required(daemon, "daemon")?;
        let routes = self.routes_to_http(&daemon).await?;
        let rejected = http::set_flags(&routes, &daemon, &values).await?;
        Ok(Response::new(SetFlagsReply { rejected }))
    }

    async fn set_writes_blocked(&self, request: Request<SetWritesBlockedRequest>) -> Answer<Empty> {
        let SetWritesBlockedRequest { host, spaces, blocked } = request.into_inner();
        let host = required(host, "host")?;
        let mut connection = self.routes_to(&host).await?.thrift(&host, ADMIN_PORT).await?;
        for request in spaces.into_iter().map(|space| requests::block_writes(space, blocked)) {
            let reply = connection.call(request.method, &request.body, READ_DEADLINE).await?;
            match replies::check_code(&reply, request.method) {
                Err(failure) if failure.code == SPACE_NOT_FOUND && !blocked => {}
                outcome => outcome?,
            }
        }
        Ok(Response::new(Empty {}))
    }

    async fn create_checkpoint(&self, request: Request<CreateCheckpointRequest>) -> Answer<Empty> {
        let CreateCheckpointRequest { host, space, name } = request.into_inner();
        let order = requests::create_checkpoint(space, &name)?;
        let reply = self.ask_admin(&required(host, "host")?, &order, CHECKPOINT_DEADLINE).await?;
        replies::check_checkpoint(&reply)?;
        Ok(Response::new(Empty {}))
    }

    async fn rename_host(&self, request: Request<RenameHostRequest>) -> Answer<Empty> {
        let RenameHostRequest { from, to, metad_http_port } = request.into_inner();
        let (from, to, routes) = (required(from, "from")?, required(to, "to")?, self.routes());
        let mut meta = Meta { routes: &routes, kept: self.leader.lock().await };
        rename::host(&mut meta, &from, &to, metad_http_port).await?;
        Ok(Response::new(Empty {}))
    }

    async fn rename_zone(&self, request: Request<RenameZoneRequest>) -> Answer<Empty> {
        let RenameZoneRequest { from, to } = request.into_inner();
        self.tell_meta(&requests::rename_zone(&from, &to)).await
    }

    async fn get_text_search(&self, _: Request<Empty>) -> Answer<TextSearch> {
        Ok(Response::new(self.read_text_search().await?))
    }

    async fn detach_text_search(&self, _: Request<Empty>) -> Answer<Empty> {
        self.detach_from_text_search().await?;
        Ok(Response::new(Empty {}))
    }

    async fn create_space(&self, request: Request<CreateSpaceRequest>) -> Answer<Empty> {
        self.tell_meta(&requests::create_space(request.get_ref())?).await
    }

    async fn get_accounts(&self, request: Request<AccountsRequest>) -> Answer<Accounts> {
        Ok(Response::new(self.read_accounts(&admitted(request)?).await?))
    }

    async fn create_user(&self, request: Request<Credentials>) -> Answer<Empty> {
        self.tell_meta(&accounts::create_user(&admitted(request)?)).await
    }

    async fn set_password(&self, request: Request<Credentials>) -> Answer<Empty> {
        self.tell_meta(&accounts::set_password(&admitted(request)?)).await
    }

    async fn drop_user(&self, request: Request<UserRef>) -> Answer<Empty> {
        self.tell_meta(&accounts::drop_user(&admitted(request)?.user)?).await
    }

    async fn grant_role(&self, request: Request<Grant>) -> Answer<Empty> {
        self.tell_meta(&accounts::change_role("grantRole", &admitted(request)?)?).await
    }

    async fn revoke_role(&self, request: Request<Grant>) -> Answer<Empty> {
        self.tell_meta(&accounts::change_role("revokeRole", &admitted(request)?)?).await
    }

    async fn end_sessions(&self, request: Request<Sessions>) -> Answer<Empty> {
        self.tell_meta(&accounts::end_sessions(&admitted(request)?.ids)).await
    }
}

/// Runs every decoder on `message` and returns their failures.
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), expect(unreachable_pub, reason = "exported only to the fuzzer"))]
pub fn decode_every_way(message: Vec<u8>, method: &str, sequence: i32) -> Vec<Failure> {
    let reply = match Reply::parse(message, method, sequence) {
        Ok(reply) => reply,
        Err(failure) => return vec![failure],
    };
    let table = &mut replies::HostTable::default();
    let failures = [
        replies::check_code(&reply, method).err(),
        replies::members(&reply).err(),
        replies::zones(&reply, table).err(),
        replies::liveness(&reply, table).err(),
        replies::space_names(&reply).err(),
        replies::space(&reply).err(),
        replies::placement(&reply, table).err(),
        replies::jobs(&reply).err(),
        replies::job_with_moves(&reply, table).err(),
        replies::job_id(&reply).err(),
        replies::recovered(&reply).err(),
        replies::replica_state(&reply).err(),
        cluster_id::in_reply(&reply).err(),
        replies::led_partitions(&reply).err(),
        replies::check_transfer(&reply).err(),
        replies::check_checkpoint(&reply).err(),
        replies::space_ids(&reply).err(),
        replies::has_listeners(&reply).err(),
        replies::has_text_service(&reply).err(),
        replies::text_indexes(&reply).err(),
        accounts::users(&reply, &[]).err(),
        accounts::roles(&reply).err(),
        accounts::sessions(&reply, &["app".into()]).err(),
    ];
    failures.into_iter().flatten().collect()
}
