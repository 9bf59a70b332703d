//! One framed connection.

use std::{io, time::Duration};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Reply, Struct};
use crate::Failure;

/// Room for the placement of 200,000 partitions with three copies each.
const MAX_FRAME: u32 = 64 << 20;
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
        // The buffer grows with what arrives, not with what is announced.
        let mut message = Vec::with_capacity(length.min(1 << 16) as usize);
        (&mut self.stream).take(length.into()).read_to_end(&mut message).await.map_err(lost)?;
        if message.len() < length as usize {
            return Err(lost(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(message)
    }
}
