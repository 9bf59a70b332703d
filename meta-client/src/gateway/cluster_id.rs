//! Asks a metad for the id of its catalogue.
//!
//! A follower answers no read. But it puts the id into its reply to a listener's first heartbeat,
//! before it finds that it may not store that heartbeat. A leader would store it, so is not asked.

use super::{
    Gateway, RAFT_PORT, READ_DEADLINE, replies,
    requests::{self, Request, fields},
};
use crate::{Failure, Host, proto::PartitionRef, thrift::Reply};

const STORAGE_LISTENER: i32 = 3;

impl Gateway {
    /// `None` if that metad leads.
    pub(super) async fn read_cluster_id(&self, metad: &Host) -> Result<Option<i64>, Failure> {
        let routes = self.routes();
        if !routes.metads.contains(metad) {
            return Err(Failure::bad_request(format_args!("`{metad}` is not one of the metads")));
        }
        // Both connections come first, so that little time lies between the two questions.
        let (mut main, mut raft) =
            (routes.thrift(metad, 0).await?, routes.thrift(metad, RAFT_PORT).await?);
        let state = requests::get_state(PartitionRef::default());
        let state = raft.call(state.method, &state.body, READ_DEADLINE).await?;
        if replies::replica_state(&state)?.leader {
            return Ok(None);
        }
        let heartbeat = first_heartbeat();
        in_reply(&main.call(heartbeat.method, &heartbeat.body, READ_DEADLINE).await?).map(Some)
    }
}

pub(super) fn first_heartbeat() -> Request {
    let asker = fields().text(1, "nebula-operator").i32(2, 0);
    let body = fields().i32(1, STORAGE_LISTENER).nested(2, &asker).i64(3, 0).text(5, "");
    requests::write("heartBeat", body)
}

pub(super) fn in_reply(reply: &Reply) -> Result<i64, Failure> {
    let id = replies::payload(reply)?.i64()?;
    Some(id).filter(|id| *id != 0).ok_or_else(|| Failure::bad_reply("no cluster id in it"))
}
