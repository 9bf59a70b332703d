//! Writes and reads through storaged's key-value calls, which only real daemons serve.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use nebula_stand_in::Addr;
use nebula_stand_in::wire::Value;
use thrift::protocol::TType;
use tokio::time::sleep;

use super::keys::{Keys, Store, value_of};
use super::{GraphClient, addr, entries, texts};
use crate::control_plane::PATIENCE;
use crate::{lock, wait_for};

/// Enough to get past a stopped host and through a handover, but not to sit out an election.
const TRIES: usize = 5;
const PAUSE: Duration = Duration::from_millis(200);

/// A request follows leader hints, and fails after five tries that are 200 ms apart.
#[derive(Clone)]
pub(super) struct KeyValue {
    client: GraphClient,
    space: i32,
    parts: u64,
    routes: Arc<Mutex<Routes>>,
}

struct Routes {
    placement: BTreeMap<i32, Vec<Addr>>,
    leaders: HashMap<i32, Addr>,
}

impl GraphClient {
    /// Waits until every partition of a space has a leader that serves.
    pub async fn keys(&self, space: i32) -> Result<Keys> {
        let placement = wait_for("the placement", PATIENCE, || self.placement(space)).await?;
        let parts: Vec<_> = placement.keys().copied().collect();
        ensure!(!parts.is_empty(), "space {space} has no partition");
        let routes = Arc::new(Mutex::new(Routes { placement, leaders: HashMap::new() }));
        let keys = KeyValue { client: self.clone(), space, parts: parts.len().try_into()?, routes };
        wait_for("a leader for every partition", PATIENCE, || {
            try_join_all(parts.iter().map(|&part| keys.get(part, vec!["any"])))
        })
        .await?;
        Ok(Keys(Store::KeyValue(Box::new(keys))))
    }
}

impl KeyValue {
    pub(super) async fn write(&self, keys: &[String]) -> Result<()> {
        let puts = self.by_part(keys).into_iter().map(|(part, keys)| {
            let pair = |key: &str| Value::of([(1, key.into()), (2, (&value_of(key)).into())]);
            let pairs = Value::List(TType::Struct, keys.into_iter().map(pair).collect());
            self.send(part, "put", self.request(part, pairs, None))
        });
        try_join_all(puts).await.map(drop)
    }

    pub(super) async fn read(&self, keys: &[String]) -> Result<HashMap<String, String>> {
        let gets = self.by_part(keys).into_iter().map(|(part, keys)| self.get(part, keys));
        Ok(try_join_all(gets).await?.into_iter().flatten().collect())
    }

    async fn get(&self, part: i32, keys: Vec<&str>) -> Result<Vec<(String, String)>> {
        let skip_absent_keys = Some((3, Value::Bool(true)));
        let reply =
            self.send(part, "get", self.request(part, texts(keys), skip_absent_keys)).await?;
        Ok(entries(reply.field(2)).iter().map(|(key, value)| (key.text(), value.text())).collect())
    }

    fn by_part<'a>(&self, keys: &'a [String]) -> BTreeMap<i32, Vec<&'a str>> {
        let mut by_part = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            let mut hasher = DefaultHasher::new();
            key.hash(&mut hasher);
            by_part
                .entry((hasher.finish() % self.parts) as i32 + 1)
                .or_default()
                .push(key.as_str());
        }
        by_part
    }

    fn request(&self, part: i32, list: Value, extra: Option<(i16, Value)>) -> Value {
        let parts = Value::Map(TType::I32, TType::List, vec![(part.into(), list)]);
        Value::of([(1, self.space.into()), (2, parts)].into_iter().chain(extra))
    }

    async fn send(&self, part: i32, method: &str, request: Value) -> Result<Value> {
        let mut next = lock(&self.routes).leaders.get(&part).cloned();
        let (mut tried, mut failures) = (Vec::new(), Vec::new());
        for attempt in 0..TRIES {
            if attempt > 0 {
                sleep(PAUSE).await;
            }
            let host = match next.take() {
                Some(host) => host,
                None => self.least_tried_peer(part, &tried).await?,
            };
            match self.client.call(&host, method, request.clone()).await {
                Ok(reply) => {
                    let Some(failure) = reply.field(1).field(1).items().first() else {
                        lock(&self.routes).leaders.insert(part, host);
                        return Ok(reply);
                    };
                    failures.push(format!("{host} gave the code {}", failure.field(1).int()));
                    next = addr(failure.field(3));
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
            tried.push(host);
        }
        bail!("{method} to partition {part} failed: {failures:?}")
    }

    async fn least_tried_peer(&self, part: i32, tried: &[Addr]) -> Result<Addr> {
        // The partition may have moved. Without metad, the last placement is the best guess.
        if !tried.is_empty()
            && let Ok(placement) = self.client.placement(self.space).await
        {
            lock(&self.routes).placement = placement;
        }
        let routes = lock(&self.routes);
        let peers = routes.placement.get(&part).into_iter().flatten();
        match peers.min_by_key(|peer| tried.iter().filter(|it| it == peer).count()) {
            Some(peer) => Ok(peer.clone()),
            None => bail!("partition {part} has no host"),
        }
    }
}
