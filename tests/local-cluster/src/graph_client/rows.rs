//! Writes and reads keys as vertices, with nGQL, as an application would.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};
use tokio::time::sleep;

use super::keys::{Keys, Store, value_of};
use super::session::{QueryService, Session};
use super::transport::is_timeout;
use crate::control_plane::PATIENCE;
use crate::{lock, wait_for};

/// Enough to get through a handover of leaders, but not to sit out an election.
const TRIES: usize = 5;
const PAUSE: Duration = Duration::from_millis(200);
const ROWS_PER_QUERY: usize = 200;
/// graphd learns that a partition has a new leader by asking the old one. It remembers the new
/// one, but does not send the request again: it passes this on to the client.
const LEADER_MOVED: &str = "Storage Error: Not the leader of";

/// The two cases in which a query is sent again. Any other error fails it at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    /// Its graphd closed the connection, so the client signed in again through the Service.
    pub reconnects: usize,
    /// graphd answered "Not the leader of N. Please retry later."
    pub leader_moved: usize,
}

#[derive(Clone)]
pub(super) struct Rows {
    service: QueryService,
    space: String,
    /// Connections stay open between queries, as in an application's pool. They are used in turn,
    /// so one that graphd has closed is replaced at once, and not at some later moment.
    idle: Arc<Mutex<VecDeque<Session>>>,
    retries: Arc<Mutex<Retries>>,
}

impl QueryService {
    /// Creates a space and a tag for keys in it, and waits until graphd knows them.
    pub async fn create_keys(&self, space: &str, partitions: i32, copies: i32) -> Result<Keys> {
        let steps = [
            format!(
                "CREATE SPACE IF NOT EXISTS {space}(partition_num = {partitions}, \
                 replica_factor = {copies}, vid_type = FIXED_STRING(32))"
            ),
            format!("USE {space}; CREATE TAG IF NOT EXISTS entry(text string)"),
            format!("USE {space}; FETCH PROP ON entry \"any\" YIELD entry.text"),
        ];
        for step in &steps {
            wait_for(step, PATIENCE, || self.execute(step)).await?;
        }
        let (idle, retries) = (Arc::default(), Arc::default());
        Ok(Keys(Store::Rows(Rows { service: self.clone(), space: space.into(), idle, retries })))
    }
}

impl Rows {
    pub(super) async fn write(&self, keys: &[String]) -> Result<()> {
        for keys in keys.chunks(ROWS_PER_QUERY) {
            let values = list(keys, |key| format!("{}:({})", json!(key), json!(value_of(key))));
            self.query(&format!("INSERT VERTEX entry(text) VALUES {values}")).await?;
        }
        Ok(())
    }

    pub(super) async fn read(&self, keys: &[String]) -> Result<HashMap<String, String>> {
        let mut found = HashMap::new();
        for keys in keys.chunks(ROWS_PER_QUERY) {
            let ids = list(keys, |key| json!(key).to_string());
            let fetch = format!("FETCH PROP ON entry {ids} YIELD id(vertex), entry.text");
            for row in self.query(&fetch).await? {
                let (key, value) = serde_json::from_value(row.into())?;
                found.insert(key, value);
            }
        }
        Ok(found)
    }

    pub(super) fn take_retries(&self) -> Retries {
        mem::take(&mut lock(&self.retries))
    }

    async fn open_session(&self) -> Result<Session> {
        let mut session = self.service.sign_in(self.service.root()).await?;
        session.execute(&format!("USE {}", self.space)).await??;
        Ok(session)
    }

    async fn query(&self, statement: &str) -> Result<Vec<Vec<Json>>> {
        let mut last = String::new();
        let mut idle = lock(&self.idle).pop_front();
        for _ in 0..TRIES {
            let mut session = match idle.take() {
                Some(session) => session,
                // A Service that leads to no working graphd is a failure, and is not tried again.
                None => self.open_session().await.context("cannot open a session")?,
            };
            match session.execute(statement).await {
                Ok(Err(refusal)) if refusal.message.starts_with(LEADER_MOVED) => {
                    lock(&self.retries).leader_moved += 1;
                    (idle, last) = (Some(session), refusal.message);
                    sleep(PAUSE).await;
                }
                Ok(answer) => {
                    lock(&self.idle).push_back(session);
                    return Ok(answer?);
                }
                Err(error) if is_timeout(&error) => return Err(error),
                Err(error) => {
                    lock(&self.retries).reconnects += 1;
                    last = format!("{error:#}");
                }
            }
        }
        bail!("after {TRIES} tries: {last}")
    }
}

fn list(keys: &[String], item: impl Fn(&str) -> String) -> String {
    keys.iter().map(|key| item(key)).collect::<Vec<_>>().join(", ")
}
