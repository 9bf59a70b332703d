//! A connection to one of a daemon's Thrift ports.

use std::{io, sync::Arc, time::Duration};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::process::{Instance, Service, ignore};
use crate::{
    Role,
    wire::{self, Answer, Progress},
};

const MAX_FRAME: u32 = 16 << 20;
const POLL_WHILE_WAITING: Duration = Duration::from_millis(20);

pub(super) async fn serve(
    daemon: Arc<Instance>,
    service: Service,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    if service == Service::Main && daemon.role != Role::Meta {
        return ignore(stream).await;
    }
    loop {
        let length = stream.read_u32().await?;
        if length > MAX_FRAME {
            return Ok(());
        }
        let mut request = vec![0; length as usize];
        stream.read_exact(&mut request).await?;
        match answer(&daemon, service, &request).await {
            Some(Answer::Reply(reply)) => {
                let length = u32::try_from(reply.len()).map_err(io::Error::other)?;
                stream.write_all(&[&length.to_be_bytes()[..], &reply].concat()).await?;
                stream.flush().await?;
            }
            Some(Answer::Silence) => return ignore(stream).await,
            Some(Answer::HangUp) | None => return Ok(()),
        }
    }
}

/// `None` if the daemon is dead.
async fn answer(daemon: &Instance, service: Service, request: &[u8]) -> Option<Answer> {
    let addr = &daemon.addr;
    let mut progress = daemon.while_alive(|model| match service {
        Service::Raft => Progress::Answered(wire::answer_raft(model, addr, request)),
        Service::Admin => wire::answer_admin(model, addr, request),
        _ => Progress::Answered(wire::answer(model, addr, request, daemon.epoch())),
    })?;
    loop {
        match progress {
            Progress::Answered(answer) => return Some(answer),
            Progress::Waiting(call) => {
                tokio::time::sleep(POLL_WHILE_WAITING).await;
                progress = daemon.while_alive(|model| call.resume(model))?;
            }
        }
    }
}
