//! The methods of a storaged's admin port: leadership and checkpoints.

use thrift::protocol::TType;

use super::{
    Value,
    methods::{Fault, LEADER_CHANGED, Response},
};
use crate::{Addr, CallError, ErrorCode, Model, PartId, Reply, Transfer};

const PART_NOT_FOUND: i32 = -16;
const RETRY_EXHAUSTED: i32 = -3035;
const TRANSFER_LEADER_FAILED: i32 = -3036;

pub(super) fn serve(model: &mut Model, host: &Addr, method: &str, fields: &Value) -> Response {
    match method {
        "getLeaderParts" => {
            let led = model.get_leader_parts(host).map_err(Fault::Call)?.into_iter();
            let led = led.map(|(space, parts)| (space.into(), Value::list(TType::I32, parts)));
            Ok(Value::of([(1, 0.into()), (2, Value::Map(TType::I32, TType::List, led.collect()))]))
        }
        "transLeader" => {
            let (space, part, to) = (fields.field(1).int(), fields.field(2).int(), fields.field(3));
            // A port out of range is just one more target that does not exist.
            let target = Addr::new(to.field(1).text(), to.field(2).int().try_into().unwrap_or(0));
            transferred(model.trans_leader(host, space, part, &target), part)
        }
        "blockingWrites" => {
            let (mut spaces, blocked) =
                (fields.field(1).items().iter(), fields.field(2).int() == 1);
            match spaces.try_for_each(|space| model.block_writes(host, space.int(), blocked)) {
                Ok(()) => Ok(Value::of([(1, 0.into())])),
                Err(CallError::Code(code)) => Ok(Value::of([(1, (code as i32).into())])),
                Err(error) => Err(Fault::Call(error)),
            }
        }
        "createCheckpoint" => {
            let mut made = Vec::new();
            for space in fields.field(1).items() {
                match model.create_checkpoint(host, space.int(), &fields.field(2).text()) {
                    Ok(()) => made.push(Value::of([(1, space.clone())])),
                    // A space that it lacks is passed over in silence.
                    Err(CallError::Code(_)) => {}
                    Err(error) => return Err(Fault::Call(error)),
                }
            }
            Ok(Value::of([(1, 0.into()), (2, Value::List(TType::Struct, made))]))
        }
        _ => Err(Fault::UnknownMethod),
    }
}

pub(super) fn transferred(transfer: Reply<Transfer>, part: PartId) -> Response {
    let failure = |code: i32| Value::of([(1, code.into()), (2, part.into())]);
    let failed = match transfer.map_err(Fault::Call)? {
        Transfer::Waiting(pending) => return Err(Fault::Waiting(pending)),
        Transfer::Done => None,
        Transfer::SpaceNotFound => Some(failure(ErrorCode::SpaceNotFound as i32)),
        Transfer::PartNotFound => Some(failure(PART_NOT_FOUND)),
        Transfer::NotLeader(leader) => {
            let leader = leader.unwrap_or_else(|| Addr::new("", 0));
            Some(failure(LEADER_CHANGED).with(3, Some(&leader)))
        }
        Transfer::Reelected => Some(failure(TRANSFER_LEADER_FAILED)),
        Transfer::NoSuccessor => Some(failure(RETRY_EXHAUSTED)),
    };
    let result = Value::of([(1, Value::list(TType::Struct, failed)), (2, Value::I64(0))]);
    Ok(Value::of([(1, result)]))
}
