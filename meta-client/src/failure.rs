//! Typed errors, and their passage through a gRPC status.

use std::{
    error::Error,
    fmt::{self, Display},
};

use prost::Message;
use tonic::{Code, Status};

use crate::{Failure, FailureKind, socket::root_cause};

pub(crate) const LEADER_CHANGED: i32 = -4;
pub(crate) const SPACE_NOT_FOUND: i32 = -5;
pub(crate) const ZONE_NOT_FOUND: i32 = -14;
pub(crate) const JOB_NOT_IN_SPACE: i32 = -2050;
pub(crate) const JOB_SUBMITTED: i32 = -2053;

/// NebulaGraph's name for an error code.
pub(crate) fn code_name(code: i32) -> String {
    let name = match code {
        -3 => "RPC_FAILURE",
        LEADER_CHANGED => "LEADER_CHANGED",
        SPACE_NOT_FOUND => "SPACE_NOT_FOUND",
        -11 => "ROLE_NOT_FOUND",
        ZONE_NOT_FOUND => "ZONE_NOT_FOUND",
        -15 => "LISTENER_NOT_FOUND",
        -16 => "PART_NOT_FOUND",
        -17 => "KEY_NOT_FOUND",
        -18 => "USER_NOT_FOUND",
        -2001 => "NO_HOSTS",
        -2002 => "EXISTED",
        -2008 => "CONFLICT",
        -2009 => "INVALID_PARM",
        -2011 => "ZONE_NOT_ENOUGH",
        -2016 => "RELATED_SPACE_EXISTS",
        -2021 => "STORE_FAILURE",
        -2030 => "IMPROPER_ROLE",
        -2044 => "ADD_JOB_FAILURE",
        -2047 => "BALANCER_FAILURE",
        JOB_NOT_IN_SPACE => "JOB_NOT_IN_SPACE",
        -2051 => "JOB_NEED_RECOVER",
        -2052 => "JOB_ALREADY_FINISH",
        -2054 => "JOB_NOT_STOPPABLE",
        -2082 => "HOST_CAN_NOT_BE_ADDED",
        -3002 => "KEY_HAS_EXISTS",
        -3035 => "RETRY_EXHAUSTED",
        -3036 => "TRANSFER_LEADER_FAILED",
        _ => return format!("error {code}"),
    };
    format!("E_{name}")
}

impl Failure {
    pub(crate) fn of(kind: FailureKind, message: impl Display) -> Self {
        Self { kind: kind.into(), code: 0, message: message.to_string() }
    }

    pub(crate) fn unreachable(message: impl Display) -> Self {
        Self::of(FailureKind::Unreachable, message)
    }

    pub(crate) fn bad_reply(message: impl Display) -> Self {
        Self::of(FailureKind::BadReply, format_args!("unreadable reply: {message}"))
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::of(FailureKind::BadRequest, message)
    }

    /// The daemon answered `method` with `code`.
    pub fn refused(method: &str, code: i32) -> Self {
        let message = format!("{method} was refused with {}", code_name(code));
        Self { kind: FailureKind::Refused.into(), code, message }
    }

    /// The outcome in one word, from a small set, for use as a metric label.
    pub fn label(&self) -> String {
        match self.kind() {
            FailureKind::Refused => code_name(self.code),
            kind => kind.as_str_name().trim_start_matches("FAILURE_KIND_").to_owned(),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Failure {}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let code = match failure.kind() {
            FailureKind::Unreachable | FailureKind::NoLeader => Code::Unavailable,
            FailureKind::WrongCluster | FailureKind::Refused => Code::FailedPrecondition,
            FailureKind::BadReply => Code::Internal,
            FailureKind::BadRequest => Code::InvalidArgument,
        };
        Self::with_details(code, &failure.message, failure.encode_to_vec().into())
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::decode(status.details())
            .ok()
            .filter(|failure| !failure.message.is_empty())
            .unwrap_or_else(|| {
                let cause = status.source().map(|source| root_cause(source).to_string());
                Self::unreachable(format_args!(
                    "gateway: {}",
                    cause.as_deref().unwrap_or(status.message())
                ))
            })
    }
}
