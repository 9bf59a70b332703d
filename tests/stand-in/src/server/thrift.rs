//! A connection to a daemon's Thrift port.

use std::{io, sync::Arc};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::process::{Instance, ignore};
use crate::{
    Role,
    wire::{self, Answer},
};

const MAX_FRAME: u32 = 16 << 20;

pub(super) async fn serve(daemon: Arc<Instance>, mut stream: TcpStream) -> io::Result<()> {
    if daemon.role != Role::Meta {
        return ignore(stream).await;
    }
    stream.set_nodelay(true)?;
    loop {
        let length = stream.read_u32().await?;
        if length > MAX_FRAME {
            return Ok(());
        }
        let mut request = vec![0; length as usize];
        stream.read_exact(&mut request).await?;
        match daemon
            .while_alive(|model| wire::answer(model, &daemon.addr, &request, daemon.epoch()))
        {
            Some(Answer::Reply(reply)) => {
                let length = u32::try_from(reply.len()).map_err(io::Error::other)?;
                stream.write_all(&[&length.to_be_bytes()[..], &reply].concat()).await?;
            }
            Some(Answer::Silence) => return ignore(stream).await,
            Some(Answer::HangUp) | None => return Ok(()),
        }
    }
}
