//! Finds the meta leader and keeps a connection to it.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::MutexGuard;

use super::{
    Routes, Tls,
    replies::{self, check_code},
    requests::{self, Request},
};
use crate::{
    Failure, FailureKind, Host,
    failure::LEADER_CHANGED,
    thrift::{Connection, Reply},
};

/// A leader without a quorum never answers, so the first question gets little time.
const GREETING_DEADLINE: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// A connection to a metad that has answered as this cluster's leader.
pub(super) struct Leader {
    pub(super) host: Host,
    pub(super) version: String,
    connection: Connection,
    tls: Option<Tls>,
}

/// The use of the kept connection for one gRPC call.
pub(super) struct Meta<'a> {
    pub(super) routes: &'a Routes,
    pub(super) kept: MutexGuard<'a, Option<Leader>>,
}

impl Meta<'_> {
    /// Sends `request` to the leader. Any code but success is an error.
    pub(super) async fn call(&mut self, request: &Request) -> Result<Reply, Failure> {
        let was_kept = self.kept.is_some();
        match self.call_once(request).await {
            Err(failure) if was_kept && may_repeat(request, &failure) => {
                self.call_once(request).await
            }
            outcome => outcome,
        }
    }

    async fn call_once(&mut self, request: &Request) -> Result<Reply, Failure> {
        // Taken out for the call, so that a failure or a cancellation discards the connection.
        let mut leader = match self.kept.take().filter(|kept| kept.tls == self.routes.tls) {
            Some(leader) => leader,
            None => find(self.routes).await?,
        };
        let reply = leader.connection.call(request.method, &request.body, CALL_DEADLINE).await?;
        let outcome = check_code(&reply, request.method);
        if outcome.as_ref().is_err_and(|failure| failure.code == LEADER_CHANGED) {
            return Err(no_leader());
        }
        *self.kept = Some(leader);
        outcome.map(|()| reply)
    }
}

/// A write that got no answer may have been applied, so only the caller may decide to repeat it.
fn may_repeat(request: &Request, failure: &Failure) -> bool {
    match failure.kind() {
        FailureKind::NoLeader => true,
        FailureKind::Unreachable => !request.writes,
        _ => false,
    }
}

fn no_leader() -> Failure {
    Failure::of(FailureKind::NoLeader, "metad has no leader")
}

/// Asks every metad at once. That needs no leader hint, which may be empty, name its sender or
/// name a dead leader, and no metad that hangs can delay the answer of the one that leads.
async fn find(routes: &Routes) -> Result<Leader, Failure> {
    let mut greetings: FuturesUnordered<_> = routes
        .metads
        .iter()
        .map(|metad| async move { (metad, greet(routes, metad).await) })
        .collect();
    let mut failures = Vec::new();
    while let Some((metad, greeting)) = greetings.next().await {
        match greeting {
            Ok(leader) => return Ok(leader),
            Err(failure) => failures.push((metad, failure)),
        }
    }
    // The most telling failure, and the same one each time.
    let (metad, mut failure) = failures
        .into_iter()
        .min_by_key(|(metad, failure)| (-failure.kind, &metad.name))
        .ok_or_else(|| Failure::bad_request("no metad is configured"))?;
    if failure.kind() != FailureKind::NoLeader {
        failure.message = format!("{metad}: {}", failure.message);
    }
    Err(failure)
}

async fn greet(routes: &Routes, metad: &Host) -> Result<Leader, Failure> {
    let mut connection = routes.thrift(metad, 0).await?;
    let request = requests::list_metads();
    let reply = connection.call(request.method, &request.body, GREETING_DEADLINE).await?;
    check_code(&reply, request.method)
        .map_err(|failure| if failure.code == LEADER_CHANGED { no_leader() } else { failure })?;

    // Pod addresses are reused: the metad at this one may be another cluster's by now. While the
    // number of metads changes, one of the two lists is part of the other.
    let (members, version) = replies::members(&reply)?;
    let names = |hosts: &[Host]| hosts.iter().map(Host::to_string).collect::<BTreeSet<_>>();
    let (theirs, ours) = (names(&members), names(&routes.metads));
    if !members.contains(metad) || !(theirs.is_subset(&ours) || ours.is_subset(&theirs)) {
        let members = Vec::from_iter(theirs).join(", ");
        let message = format!("it belongs to another cluster, whose metads are {members:.300}");
        return Err(Failure::of(FailureKind::WrongCluster, message));
    }
    Ok(Leader { host: metad.clone(), version, connection, tls: routes.tls.clone() })
}
