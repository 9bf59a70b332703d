//! One framed connection.

use std::{io, time::Duration};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Reply, Struct};
use crate::Failure;

/// Room for the placement of 200,000 partitions with three copies each.
const MAX_FRAME: u32 = 64 << 20;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// After a failed or cancelled call it must be dropped: the late reply could still arrive.
pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    sequence: i32,
}

impl Connection {
    pub(crate) fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), sequence: 0 }
    }

    pub(crate) async fn call(
        &mut self,
        method: &str,
        request: &Struct,
        deadline: Duration,
    ) -> Result<Reply, Failure> {
        self.sequence = self.sequence.wrapping_add(1);
        let frame = request.call(method, self.sequence);
        let message = tokio::time::timeout(deadline, self.exchange(&frame))
            .await
            .map_err(|_| Failure::unreachable(format_args!("no answer in {deadline:?}")))??;
        Reply::parse(message, method, self.sequence)
    }

    async fn exchange(&mut self, frame: &[u8]) -> Result<Vec<u8>, Failure> {
        let lost =
            |error: io::Error| Failure::unreachable(format_args!("connection lost: {error}"));
        self.stream.write_all(frame).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)?;
        let length = self.stream.read_u32().await.map_err(lost)?;
        if length > MAX_FRAME {
            return Err(Failure::bad_reply(
                "the frame is too large; check the port and the TLS flags",
            ));
        }
        // The buffer grows with what arrives, not with what is announced.
        let mut message = Vec::with_capacity(length.min(1 << 16) as usize);
        (&mut self.stream).take(length.into()).read_to_end(&mut message).await.map_err(lost)?;
        if message.len() < length as usize {
            return Err(lost(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(message)
    }
}
