//! The daemons' Thrift interfaces: binary messages in, binary messages out.
//!
//! The codec is Apache's, so that it shares no mistake with the client under test.

mod accounts;
mod admin;
mod jobs;
mod methods;
mod raft;
mod value;

use std::time::Duration;

pub use value::{Message, Value};

use crate::{Addr, CallError, Model, PendingTransfer};
pub(crate) use methods::GIT_SHA;
use methods::{Fault, Request, Response};
use thrift::protocol::TMessageType;

/// What a daemon does with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It sends this message.
    Reply(Vec<u8>),
    /// It keeps the connection open and says nothing.
    Silence,
    /// It closes the connection.
    HangUp,
}

/// How far a storaged has got with a request to its admin port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is done with it.
    Answered(Answer),
    /// It will answer once time has passed.
    Waiting(WaitingCall),
}

/// A `transLeader` call that waits for an election.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitingCall {
    call: Message,
    transfer: PendingTransfer,
}

impl WaitingCall {
    /// Looks again, at the model's present time.
    pub fn resume(self, model: &Model) -> Progress {
        let part = self.call.body.field(1).field(2).int();
        progress(self.call, admin::transferred(model.poll_transfer(&self.transfer), part))
    }
}

/// Puts one message, without its frame, to `metad`. `epoch` is the Unix time of the model's zero.
pub fn answer(model: &mut Model, metad: &Addr, request: &[u8], epoch: Duration) -> Answer {
    if model.is_frozen(metad) {
        return Answer::Silence;
    }
    let Some(call) = decode_call(request).filter(|_| model.is_serving(metad)) else {
        return Answer::HangUp;
    };
    match (Request { model, metad, fields: call.body.field(1), epoch }).serve(&call.method) {
        Err(Fault::Call(CallError::NoReply)) if model.is_running(metad) => Answer::Silence,
        response => reply(call, response),
    }
}

/// Like [`answer`], for the raft port of a metad or storaged.
pub fn answer_raft(model: &Model, host: &Addr, request: &[u8]) -> Answer {
    if model.is_frozen(host) {
        return Answer::Silence;
    }
    let Some(call) = decode_call(request) else { return Answer::HangUp };
    let response = raft::serve(model, host, &call.method, call.body.field(1));
    reply(call, response)
}

/// Like [`answer`], for the admin port of a storaged.
pub fn answer_admin(model: &mut Model, host: &Addr, request: &[u8]) -> Progress {
    let Some(call) = decode_call(request) else { return Progress::Answered(Answer::HangUp) };
    match admin::serve(model, host, &call.method, call.body.field(1)) {
        Err(Fault::Call(CallError::NoReply)) => Progress::Answered(Answer::Silence),
        response => progress(call, response),
    }
}

fn decode_call(request: &[u8]) -> Option<Message> {
    Message::decode(request).ok().filter(|call| call.kind == TMessageType::Call)
}

fn progress(call: Message, response: Response) -> Progress {
    match response {
        Err(Fault::Waiting(transfer)) => Progress::Waiting(WaitingCall { call, transfer }),
        response => Progress::Answered(reply(call, response)),
    }
}

fn reply(call: Message, response: Response) -> Answer {
    const UNKNOWN: i32 = 0;
    const UNKNOWN_METHOD: i32 = 1;

    let exception = |text: &str, kind: i32| {
        (TMessageType::Exception, Value::of([(1, text.into()), (2, kind.into())]))
    };
    let (kind, body) = match response {
        Ok(response) => (TMessageType::Reply, Value::of([(0, response)])),
        Err(Fault::Waiting(_)) => return Answer::Silence,
        Err(Fault::Call(_)) => return Answer::HangUp,
        Err(Fault::Exception(text)) => exception(text, UNKNOWN),
        Err(Fault::UnknownMethod) => {
            exception(&format!("Method name {} not found", call.method), UNKNOWN_METHOD)
        }
    };
    Message { kind, body, ..call }.encode().map_or(Answer::HangUp, Answer::Reply)
}
