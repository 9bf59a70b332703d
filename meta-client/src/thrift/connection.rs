//! One framed connection.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Semaphore, SemaphorePermit},
};

use super::{Reply, Struct};
use crate::Failure;

/// Room for the placement of 200,000 partitions with three copies each.
const MAX_FRAME: u32 = 64 << 20;
/// Replies up to this size never wait for room, so a daemon that announces a large one and then
/// stalls delays no ordinary call.
const SMALL_FRAME: u32 = 64 << 10;
/// The bytes that all larger replies in this process may take together. One process serves every
/// cluster, so a few large replies at once must not exhaust its memory.
static ROOM: Semaphore = Semaphore::const_new(MAX_FRAME as usize);
/// A TLS server that is sent plaintext answers with these bytes, or just hangs up.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];
const MAY_WANT_TLS: &str = "; we speak plaintext, and the daemon may expect TLS on this port";

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// After a failed or cancelled call it must be dropped: the late reply could still arrive.
pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    sequence: i32,
    /// We speak plaintext, and the daemon has not yet shown that it does too.
    may_want_tls: bool,
}

impl Connection {
    pub(crate) fn plaintext(stream: impl Stream + 'static) -> Self {
        Self { may_want_tls: true, ..Self::encrypted(stream) }
    }

    pub(crate) fn encrypted(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), sequence: 0, may_want_tls: false }
    }

    pub(crate) async fn call(
        &mut self,
        method: &str,
        request: &Struct,
        deadline: Duration,
    ) -> Result<Reply, Failure> {
        // A daemon on the same machine can answer before we look. Dozens of calls would then be made
        // and decoded in a row, while the process's other tasks wait.
        tokio::task::yield_now().await;
        self.sequence = self.sequence.wrapping_add(1);
        let frame = request.call(method, self.sequence);
        let (message, room) = tokio::time::timeout(deadline, self.exchange(&frame))
            .await
            .map_err(|_| Failure::unreachable(format_args!("no answer in {deadline:?}")))??;
        Ok(Reply::parse(message, method, self.sequence)?.holding(room))
    }

    async fn exchange(
        &mut self,
        frame: &[u8],
    ) -> Result<(Vec<u8>, Option<SemaphorePermit<'static>>), Failure> {
        let lost =
            |error: io::Error| Failure::unreachable(format_args!("connection lost: {error}"));
        self.stream.write_all(frame).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)?;
        let hint = if self.may_want_tls { MAY_WANT_TLS } else { "" };
        let length = self
            .stream
            .read_u32()
            .await
            .map_err(|error| Failure::unreachable(format_args!("{}{hint}", lost(error))))?;
        if std::mem::take(&mut self.may_want_tls) && length.to_be_bytes().starts_with(&TLS_ALERT) {
            return Err(Failure::unreachable(
                "the daemon speaks TLS, but we speak plaintext; configure TLS",
            ));
        }
        if length > MAX_FRAME {
            return Err(Failure::bad_reply("the frame is too large; check the port"));
        }
        let room = if length > SMALL_FRAME { ROOM.acquire_many(length).await.ok() } else { None };
        let mut message = vec![0; length as usize];
        self.stream.read_exact(&mut message).await.map_err(lost)?;
        Ok((message, room))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{DuplexStream, duplex};

    use super::*;
    use crate::thrift::{REPLY, STOP, VERSION};

    /// A connection whose daemon has announced a reply of `length` bytes, and sent `sent` of them.
    async fn answering(length: u32, sent: u32) -> (Connection, DuplexStream) {
        let (ours, mut theirs) = duplex(1 << 20);
        theirs.write_u32(length).await.unwrap();
        theirs.write_all(&vec![0; sent as usize]).await.unwrap();
        (Connection::encrypted(ours), theirs)
    }

    #[tokio::test]
    async fn other_tasks_run_during_a_call_that_is_answered_at_once() {
        let reply = [&VERSION[..], &[REPLY], b"\0\0\0\x04ping\0\0\0\x01", &[STOP]].concat();
        let (mut connection, mut daemon) = answering(reply.len() as u32, 0).await;
        daemon.write_all(&reply).await.unwrap();

        let other = tokio::spawn(async {});
        connection.call("ping", &Struct::default(), Duration::from_secs(5)).await.unwrap();
        assert!(other.is_finished());
    }

    #[tokio::test]
    async fn large_replies_wait_for_room_and_small_ones_do_not() {
        let (mut huge, _daemon) = answering(MAX_FRAME, 0).await;
        let (mut large, _daemon) = answering(SMALL_FRAME + 1, SMALL_FRAME + 1).await;
        let (mut small, _daemon) = answering(SMALL_FRAME, SMALL_FRAME).await;

        let mut stalled = Box::pin(huge.exchange(&[]));
        assert!(stalled.as_mut().now_or_never().is_none());
        let mut waiting = Box::pin(large.exchange(&[]));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(small.exchange(&[]).await.is_ok());

        drop(stalled);
        assert!(waiting.await.is_ok());
    }
}
