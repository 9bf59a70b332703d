//! A proxy in front of the S3 server that stops passing bytes after a while, so that a test can act
//! in the middle of an upload.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use nebula_scenarios::Bucket;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
};

pub(crate) struct Throttle {
    /// A `config` that goes through it.
    pub(crate) store: Value,
    allowance: Arc<Semaphore>,
    _server: JoinSet<Result<()>>,
}

impl Throttle {
    /// Passes that many bytes toward the server, until it is opened.
    pub(crate) async fn after(bucket: &Bucket, bytes: usize) -> Result<Self> {
        let server: SocketAddr = bucket.endpoint.trim_start_matches("http://").parse()?;
        let (listener, allowance) =
            (TcpListener::bind((server.ip(), 0)).await?, Arc::new(Semaphore::new(bytes)));
        let mut store = bucket.store("");
        store["s3"]["endpoint"] = json!(format!("http://{}", listener.local_addr()?));
        let (mut task, shared) = (JoinSet::new(), allowance.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                connections.spawn(relay(listener.accept().await?.0, server, shared.clone()));
            }
        });
        Ok(Self { store, allowance, _server: task })
    }

    pub(crate) fn is_shut(&self) -> bool {
        self.allowance.available_permits() == 0
    }

    pub(crate) fn open(&self) {
        self.allowance.close();
    }
}

async fn relay(client: TcpStream, server: SocketAddr, allowance: Arc<Semaphore>) -> Result<()> {
    let (mut requests, mut to_client) = client.into_split();
    let (mut answers, mut to_server) = TcpStream::connect(server).await?.into_split();
    let forward = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let count = requests.read(&mut buffer).await?;
            if count == 0 {
                return anyhow::Ok(());
            }
            // This fails once it has been opened.
            allowance.acquire_many(count.try_into()?).await.map(|permits| permits.forget()).ok();
            to_server.write_all(&buffer[..count]).await?;
        }
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut answers, &mut to_client) => Ok(ended.map(drop)?),
    }
}
