//! How calls to metad fail, and the log of those that write.

use std::time::Duration;

use super::{JobId, JobKind, Model, SpaceId};
use crate::Addr;

/// What a call to metad returns.
pub type Reply<T> = Result<T, CallError>;

/// Why a call to metad did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Nothing listens at that address.
    #[error("connection refused")]
    Unreachable,
    /// The daemon took the request, and hung or died.
    #[error("no reply")]
    NoReply,
    /// Code -4. The hint may be missing, dead, or the very metad that was asked.
    #[error("not the leader")]
    LeaderChanged(Option<Addr>),
    /// The leader refused, and changed nothing.
    #[error("refused with {0:?}")]
    Code(ErrorCode),
}

impl From<ErrorCode> for CallError {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

/// metad's result codes; `as i32` gives the number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    /// Only seen as the code of a finished job.
    Succeeded = 0,
    /// No such space.
    SpaceNotFound = -5,
    /// The user has no role in that space.
    RoleNotFound = -11,
    /// No such zone.
    ZoneNotFound = -14,
    /// The space has no listener.
    ListenerNotFound = -15,
    /// No such partition, placement or plan.
    KeyNotFound = -17,
    /// No such user.
    UserNotFound = -18,
    /// A host is not registered, or not ONLINE.
    NoHosts = -2001,
    /// The host, zone or space is there already.
    Existed = -2002,
    /// The change does not fit a space's zones.
    Conflict = -2008,
    /// The request is malformed.
    InvalidParm = -2009,
    /// Fewer usable zones than replicas.
    ZoneNotEnough = -2011,
    /// The host holds partitions.
    RelatedSpaceExists = -2016,
    /// The user has another role in that space.
    ImproperRole = -2030,
    /// No plan could be made.
    BalancerFailure = -2047,
    /// No such job.
    JobNotInSpace = -2050,
    /// A failed data job is in the way.
    JobNeedRecover = -2051,
    /// The job has ended.
    JobAlreadyFinish = -2052,
    /// The code of a job from its submission on, and still after a move has failed.
    JobSubmitted = -2053,
    /// The job cannot be interrupted.
    JobNotStoppable = -2054,
    /// The address is a live graphd's.
    HostCanNotBeAdded = -2082,
    /// The host's default zone exists.
    KeyHasExists = -3002,
}

/// A request to change the catalogue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// `addHosts`.
    AddHosts(Vec<Addr>),
    /// `addHostsIntoZone`.
    AddHostsIntoZone {
        /// The hosts to register.
        hosts: Vec<Addr>,
        /// Their zone.
        zone: String,
        /// Whether the zone is to be made.
        is_new: bool,
    },
    /// `dropHosts`.
    DropHosts(Vec<Addr>),
    /// `createSpace`, by name.
    CreateSpace(String),
    /// `dropSpace`, by name.
    DropSpace(String),
    /// `alterSpace`.
    AlterSpace {
        /// The space's name.
        space: String,
        /// The zones to add.
        zones: Vec<String>,
    },
    /// `runAdminJob` with ADD.
    AddJob {
        /// The space it is filed under.
        space: SpaceId,
        /// The job's type.
        kind: JobKind,
        /// Its parameters, as sent.
        paras: Vec<String>,
    },
    /// `runAdminJob` with STOP.
    StopJob(SpaceId, JobId),
    /// `runAdminJob` with RECOVER; no id means every job.
    RecoverJobs(SpaceId, Vec<JobId>),
    /// `/replace`, from one name to another.
    ReplaceHost(Addr, Addr),
    /// `renameZone`, from one name to another.
    RenameZone(String, String),
    /// `removeListener` or `signOutService`.
    DetachTextSearch,
    /// Any change to users, roles or sessions.
    Accounts,
}

/// One write that was sent to a metad, whether or not it took effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// When it was sent.
    pub at: Duration,
    /// Who was asked.
    pub metad: Addr,
    /// What was asked.
    pub write: Write,
    /// The answer.
    pub result: Reply<()>,
}

impl Model {
    /// Every write call so far, oldest first.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    pub(super) fn write<T>(
        &mut self,
        metad: &Addr,
        write: Write,
        apply: impl FnOnce(&mut Self) -> Reply<T>,
    ) -> Reply<T> {
        let reply = self.admit_write(metad).and_then(|()| apply(self));
        let result = reply.as_ref().map(|_| ()).map_err(Clone::clone);
        self.calls.push(Call { at: self.now, metad: metad.clone(), write, result });
        if reply.is_ok() {
            self.expect_news();
        }
        reply
    }
}
