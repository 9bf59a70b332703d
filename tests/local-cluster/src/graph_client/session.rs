//! nGQL sessions, opened through graphd's Service.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use nebula_stand_in::wire::Value;
use serde::Deserialize;
use serde_json::Value as Json;

use super::GraphClient;
use super::meta::thrift_port;
use super::transport::{Connection, Tls};

/// graphd's Service, at its cluster IP. Only real nodes have a kube-proxy to make that answer.
#[derive(Clone)]
pub struct QueryService {
    name: String,
    address: SocketAddr,
    tls: Option<Tls>,
    root_password: String,
}

/// One session, which stays open until it is dropped.
pub struct Session {
    connection: Connection,
    id: Value,
}

/// The error with which graphd answered a statement.
#[derive(Debug, Deserialize)]
pub(super) struct Refusal {
    pub(super) code: i32,
    #[serde(default)]
    pub(super) message: String,
}

/// The rows of a result, or graphd's error.
pub(super) type Answer = Result<Vec<Vec<Json>>, Refusal>;

impl From<Refusal> for anyhow::Error {
    fn from(refusal: Refusal) -> Self {
        anyhow::anyhow!("graphd answered {}: {}", refusal.code, refusal.message)
    }
}

impl GraphClient {
    /// Looks up graphd's Service, and root's password if one was generated.
    pub async fn query_service(&self) -> Result<QueryService> {
        let name = format!("{}-graphd-svc", self.cluster);
        let spec = self.services.get(&name).await?.spec.unwrap_or_default();
        let ip = spec.cluster_ip.context("graphd's Service has no address")?.parse()?;
        let mut ports = spec.ports.into_iter().flatten();
        let port = ports.find(|port| port.name.as_deref() == Some("thrift"));
        let port = port.context("graphd's Service has no thrift port")?.port.try_into()?;
        let secret = self.secrets.get_opt(&format!("{}-root", self.cluster)).await?;
        let generated = secret.and_then(|secret| secret.data?.remove("password"));
        let root_password = generated.map_or(Ok("nebula".into()), |it| String::from_utf8(it.0))?;
        let (address, tls) = (SocketAddr::new(ip, port), self.tls.clone());
        Ok(QueryService { name, address, tls, root_password })
    }

    /// Like [`Self::query_service`], but straight to each graphd pod.
    pub async fn each_graphd(&self) -> Result<Vec<QueryService>> {
        let (service, mut each) = (self.query_service().await?, Vec::new());
        for pod in self.pods.list(&ListParams::default().labels(&self.selector("graphd"))).await? {
            let port = thrift_port(&pod).context("a graphd has no thrift port")?;
            let ip = pod.status.and_then(|it| it.pod_ip).context("a graphd has no address")?;
            let address = SocketAddr::new(ip.parse()?, port);
            each.push(QueryService { address, ..service.clone() });
        }
        Ok(each)
    }
}

impl QueryService {
    /// Runs nGQL in a new session, and returns the rows of the last statement.
    pub async fn execute(&self, statements: &str) -> Result<Vec<Vec<Json>>> {
        self.execute_as(self.root(), statements).await
    }

    /// Like [`Self::execute`], with that user's name and password.
    pub async fn execute_as(&self, user: (&str, &str), statements: &str) -> Result<Vec<Vec<Json>>> {
        let mut session = self.sign_in(user).await?;
        let answer = session.execute(statements).await?;
        // graphd allows a user only so many sessions.
        session.connection.send("signout", Value::of([(1, session.id)])).await?;
        Ok(answer?)
    }

    pub(super) fn root(&self) -> (&str, &str) {
        ("root", &self.root_password)
    }

    /// Opens a session with that user's name and password.
    pub async fn sign_in(&self, (name, password): (&str, &str)) -> Result<Session> {
        let mut connection = Connection::open(self.address, &self.name, self.tls.as_ref()).await?;
        let account = Value::of([(1, name.into()), (2, password.into())]);
        let reply = connection.call("authenticate", account).await?;
        ensure!(reply.field(1).int() == 0, "cannot sign in: {}", reply.field(2).text());
        Ok(Session { connection, id: reply.field(3).clone() })
    }
}

impl Session {
    /// Runs nGQL, and returns the rows of the last statement.
    pub async fn query(&mut self, statements: &str) -> Result<Vec<Vec<Json>>> {
        Ok(self.execute(statements).await??)
    }

    /// The outer error means that the connection failed, and that the session is of no more use.
    pub(super) async fn execute(&mut self, statements: &str) -> Result<Answer> {
        let arguments = Value::of([(1, self.id.clone()), (2, statements.into())]);
        let text = self.connection.call("executeJson", arguments).await?.text();
        let reply: Json = serde_json::from_str(&text)?;
        let outcome = Refusal::deserialize(&reply["errors"][0])?;
        if outcome.code != 0 {
            return Ok(Err(outcome));
        }
        let rows = reply["results"][0]["data"].as_array().into_iter().flatten();
        Ok(Ok(rows.map(|row| Vec::deserialize(&row["row"])).collect::<Result<_, _>>()?))
    }
}
