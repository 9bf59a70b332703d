//! The one method of the raft port that is not for other members.

use thrift::protocol::TType;

use super::{
    Value,
    methods::{Fault, Response},
};
use crate::{Addr, Model, RaftRole};

const UNKNOWN_PART: i32 = -3500;

pub(super) fn serve(model: &Model, host: &Addr, method: &str, fields: &Value) -> Response {
    if method != "getState" {
        return Err(Fault::UnknownMethod);
    }
    let (space, part) = (fields.field(1).int(), fields.field(2).int());
    let state = model.get_state(host, space, part).map_err(Fault::Call)?;
    let state = state.as_ref();
    let peers = state.map(|_| model.raft_peers(host, space, part)).unwrap_or_default();
    let raft_address =
        |peer: &Addr| Value::from(&format!("\"{}\":{}", peer.host, u32::from(peer.port) + 1));
    Ok(Value::of([
        (1, state.map_or(UNKNOWN_PART, |_| 0).into()),
        (2, state.map_or(0, |state| state.role as i32).into()),
        (3, Value::I64(state.map_or(-1, |state| state.term))),
        (4, Value::Bool(state.is_some_and(|state| state.role == RaftRole::Leader))),
        (5, Value::I64(state.map_or(0, |state| state.committed_log_id))),
        (6, Value::I64(state.map_or(0, |state| state.last_log_id))),
        (7, Value::I64(state.filter(|state| state.last_log_id > 0).map_or(0, |state| state.term))),
        (8, state.map_or(0, |state| state.status as i32).into()),
        (9, Value::list(TType::String, peers.into_iter().map(raft_address))),
    ]))
}
