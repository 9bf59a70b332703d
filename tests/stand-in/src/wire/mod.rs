//! metad's Thrift interface: binary messages in, binary messages out.
//!
//! The codec is Apache's, so that it shares no mistake with the client under test.

mod jobs;
mod methods;
mod value;

use std::time::Duration;

pub use value::{Message, Value};

use crate::{Addr, CallError, Model};
pub(crate) use methods::GIT_SHA;
use methods::{Fault, Request};
use thrift::protocol::TMessageType;

/// What metad does with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It sends this message.
    Reply(Vec<u8>),
    /// It keeps the connection open and says nothing.
    Silence,
    /// It closes the connection.
    HangUp,
}

/// Puts one message, without its frame, to `metad`. `epoch` is the Unix time of the model's zero.
pub fn answer(model: &mut Model, metad: &Addr, request: &[u8], epoch: Duration) -> Answer {
    const UNKNOWN: i32 = 0;
    const UNKNOWN_METHOD: i32 = 1;

    if model.is_frozen(metad) {
        return Answer::Silence;
    }
    let Ok(call) = Message::decode(request) else { return Answer::HangUp };
    if call.kind != TMessageType::Call || !model.is_serving(metad) {
        return Answer::HangUp;
    }
    let exception = |text: &str, kind: i32| {
        (TMessageType::Exception, Value::of([(1, text.into()), (2, kind.into())]))
    };
    let request = Request { model, metad, fields: call.body.field(1), epoch };
    let (kind, body) = match request.serve(&call.method) {
        Ok(response) => (TMessageType::Reply, Value::of([(0, response)])),
        Err(Fault::Call(CallError::NoReply)) if model.is_running(metad) => return Answer::Silence,
        Err(Fault::Call(_)) => return Answer::HangUp,
        Err(Fault::Exception(text)) => exception(text, UNKNOWN),
        Err(Fault::UnknownMethod) => {
            exception(&format!("Method name {} not found", call.method), UNKNOWN_METHOD)
        }
    };
    Message { kind, body, ..call }.encode().map_or(Answer::HangUp, Answer::Reply)
}
