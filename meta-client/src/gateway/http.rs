//! The daemons' HTTP endpoints: sizes, flags and the renaming of hosts.

use std::{collections::BTreeMap, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, body::Bytes, header};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use super::{Routes, requests::checked};
use crate::{Failure, FailureKind, Host, proto::HttpEndpoint};

const DEADLINE: Duration = Duration::from_secs(3);
const MAX_BODY: usize = 1 << 20;

type Flags = BTreeMap<String, String>;

pub(super) async fn space_size(
    routes: &Routes,
    daemon: &HttpEndpoint,
    space: &str,
) -> Result<u64, Failure> {
    // storaged does not decode its query, so the name goes as it is. These would end the parameter,
    // and the HTTP library refuses the other characters that a request line cannot hold.
    if space.contains(['&', '#']) {
        return Err(Failure::bad_request("storaged cannot be asked about a name with & or #"));
    }
    let path = format!("/rocksdb_property?space={space}&property=rocksdb.total-sst-files-size");
    let reply = exchange(routes, daemon, Method::GET, &path, String::new()).await?;
    // One object for the one property, with an entry for each data path.
    let size = reply[0].as_object().and_then(|engines| {
        engines.values().try_fold(0u64, |sum, size| sum.checked_add(text(size).parse().ok()?))
    });
    size.ok_or_else(|| Failure::bad_reply("no size in it"))
}

pub(super) async fn get_flags(
    routes: &Routes,
    daemon: &HttpEndpoint,
    names: &[String],
) -> Result<Flags, Failure> {
    let list: Vec<_> = names.iter().map(|name| escape(name)).collect();
    let path = format!("/flags?format=json&flags={}", list.join(","));
    let reply = exchange(routes, daemon, Method::GET, &path, String::new()).await?;
    let flags = reply["flags"].as_array().ok_or_else(|| Failure::bad_reply("no flags in it"))?;
    let known = flags.iter().filter(|flag| !flag["value"].is_null());
    Ok(known.map(|flag| (text(&flag["name"]), text(&flag["value"]))).collect())
}

/// Returns the rejected flags: the daemon answers 200 for those too.
pub(super) async fn set_flags(
    routes: &Routes,
    daemon: &HttpEndpoint,
    values: &Flags,
) -> Result<Vec<String>, Failure> {
    let reply = exchange(routes, daemon, Method::PUT, "/flags", json!(values).to_string()).await?;
    match reply["failedOptions"].as_array() {
        Some(rejected) => Ok(rejected.iter().map(text).collect()),
        None if reply["errCode"] == 0 => Ok(Vec::new()),
        None => Err(Failure::bad_reply("neither success nor failedOptions")),
    }
}

/// Has the meta leader write `to` in place of `from`, first in the placement and then in the zones.
pub(super) async fn replace_host(
    routes: &Routes,
    leader: &HttpEndpoint,
    from: &Host,
    to: &Host,
) -> Result<(), Failure> {
    let path =
        format!("/replace?from={}:{}&to={}:{}", from.name, checked(from)?, to.name, checked(to)?);
    exchange_bytes(routes, leader, Method::GET, &path, String::new()).await.map(drop)
}

async fn exchange(
    routes: &Routes,
    daemon: &HttpEndpoint,
    method: Method,
    path: &str,
    body: String,
) -> Result<Value, Failure> {
    let body = exchange_bytes(routes, daemon, method, path, body).await?;
    serde_json::from_slice(&body).map_err(Failure::bad_reply)
}

async fn exchange_bytes(
    routes: &Routes,
    daemon: &HttpEndpoint,
    method: Method,
    path: &str,
    body: String,
) -> Result<Bytes, Failure> {
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(header::HOST, &daemon.name)
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)
        .map_err(Failure::bad_request)?;
    let stream = TokioIo::new(routes.tcp(&daemon.name, daemon.port).await?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(Failure::unreachable)?;
    let answer = async move {
        let response = sender.send_request(request).await.map_err(Failure::unreachable)?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_BODY).collect().await;
        let body = body.map_err(Failure::bad_reply)?.to_bytes();
        if !status.is_success() {
            let message = format!("HTTP {status}: {:.200}", String::from_utf8_lossy(&body));
            return Err(Failure {
                code: status.as_u16().into(),
                ..Failure::of(FailureKind::Refused, message)
            });
        }
        Ok(body)
    };
    // The connection ends when the sender is dropped, and its errors reach the sender.
    let (answer, _) = tokio::time::timeout(DEADLINE, async { tokio::join!(answer, connection) })
        .await
        .map_err(|_| Failure::unreachable(format_args!("no answer in {DEADLINE:?}")))?;
    answer
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
