//! A connection to a daemon's HTTP port, good for one request.

use std::{io, sync::Arc};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{
    flags,
    process::{Instance, ignore},
};
use crate::{Addr, Model, Role, wire::GIT_SHA};

const MAX_REQUEST: u64 = 1 << 20;
const SIZE_PROPERTIES: [&str; 3] = [
    "rocksdb.estimate-live-data-size",
    "rocksdb.live-sst-files-size",
    "rocksdb.total-sst-files-size",
];

pub(super) async fn serve(daemon: Arc<Instance>, mut stream: TcpStream) -> io::Result<()> {
    let mut head = BufReader::new((&mut stream).take(MAX_REQUEST)).lines();
    let Some(request_line) = head.next_line().await? else { return Ok(()) };
    let mut length = 0;
    while let Some(header) = head.next_line().await?.filter(|header| !header.is_empty()) {
        if let Some((name, value)) = header.split_once(':')
            && name.eq_ignore_ascii_case("content-length")
        {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    let mut body = Vec::new();
    head.into_inner().take(length).read_to_end(&mut body).await?;

    let response = daemon.while_alive(|model| {
        (!model.is_frozen(&daemon.addr)).then(|| route(model, &daemon, &request_line, &body))
    });
    match response {
        Some(Some((status, body))) => {
            let length = body.len();
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close");
            stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
        }
        Some(None) => ignore(stream).await,
        None => Ok(()),
    }
}

fn route(
    model: &mut Model,
    daemon: &Instance,
    request_line: &str,
    body: &[u8],
) -> (&'static str, String) {
    let mut words = request_line.split(' ');
    let (method, target) = (words.next(), words.next().unwrap_or_default());
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let sets_flags = (method, path) == (Some("PUT"), "/flags");
    let body = match path {
        "/flags" if sets_flags => flags::put(model, &daemon.addr, body),
        "/flags" => {
            let as_json = parameter(query, "format").is_some_and(|format| format == "json");
            flags::get(model, &daemon.addr, parameter(query, "flags").unwrap_or_default(), as_json)
        }
        "/" | "/status" => Ok(json!({ "git_info_sha": GIT_SHA, "status": "running" }).to_string()),
        "/rocksdb_property" if daemon.role == Role::Storage => {
            properties(model, &daemon.addr, query)
        }
        "/replace" if daemon.role == Role::Meta => replace(model, &daemon.addr, query),
        _ => return ("404 Not Found", String::new()),
    };
    match body {
        _ if method != Some("GET") && !sets_flags => ("405 Method Not Allowed", String::new()),
        Ok(body) => ("200 OK", body),
        Err(complaint) => ("400 Bad Request", complaint),
    }
}

/// The real daemons do not decode percent escapes.
fn parameter<'a>(query: &'a str, name: &str) -> Option<&'a str> {
    query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// One object per property, in which each data path's value is a string.
fn properties(model: &Model, host: &Addr, query: &str) -> Result<String, String> {
    let required =
        |name| parameter(query, name).ok_or_else(|| format!("The {name} parameter is missing"));
    let name = required("space")?;
    let space =
        model.space_known_to(host, name).ok_or_else(|| format!("Space not found: {name}"))?;
    // A storaged opens a space's database only once it has been given one of its partitions.
    let has_database = model.has_opened(host, space);
    let mut values = Vec::new();
    for property in required("property")?.split(',').filter(|property| !property.is_empty()) {
        if !has_database || space.hides_size || !SIZE_PROPERTIES.contains(&property) {
            return Err(format!("Property not found: {property}"));
        }
        values.push(json!({ "Engine 0": model.stored_bytes(host, space).to_string() }));
    }
    Ok(format!("{:#}", json!(values)))
}

fn replace(model: &mut Model, metad: &Addr, query: &str) -> Result<String, String> {
    let host = |name| {
        let (host, port) = parameter(query, name)?.split_once(':')?;
        Some(Addr::new(host, port.parse().ok()?))
    };
    let (from, to) = host("from").zip(host("to")).ok_or("Bad Request")?;
    model.replace_host(metad, &from, &to).map_err(|error| error.to_string())?;
    Ok("Replace Host in partition and zone successfully".into())
}
