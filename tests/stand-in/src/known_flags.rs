//! Which daemon has which flag, of what type, with what compiled-in default.
//!
//! The real daemons have several hundred. To the stand-in, any flag not listed here is unknown.

use std::fmt;

use crate::Role::{self, Graph, Meta, Storage};
use Kind::{Bool, Double, Int32, Int64, Text, Timeout, Uint32};

/// The value of a flag. It displays as plain `GET /flags` prints it.
#[derive(Clone, Debug, PartialEq)]
pub enum FlagValue {
    /// A boolean, printed as `1` or `0`.
    Bool(bool),
    /// An integer of any width.
    Integer(i64),
    /// A floating-point number.
    Double(f64),
    /// A string, printed in quotes.
    Text(String),
}

impl fmt::Display for FlagValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => u8::from(*value).fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Double(value) => value.fmt(f),
            Self::Text(value) => write!(f, "\"{value}\""),
        }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Int32,
    Uint32,
    Int64,
    /// Seconds, from one to a week.
    Timeout,
    Double,
    Text,
}

pub(crate) struct Flag {
    pub name: &'static str,
    kind: Kind,
    pub default: &'static str,
    roles: &'static [Role],
}

const EVERY: &[Role] = &[Meta, Storage, Graph];
/// metad keeps its catalogue in the same store that storaged uses.
const STORES: &[Role] = &[Meta, Storage];

const fn flag(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    roles: &'static [Role],
) -> Flag {
    Flag { name, kind, default, roles }
}

/// Sorted by name, for the search. A default that differs by daemon takes a row each.
const FLAGS: &[Flag] = &[
    flag("accept_partial_success", Bool, "false", &[Graph]),
    flag("alsologtostderr", Bool, "false", EVERY),
    flag("auto_remove_invalid_space", Bool, "true", STORES),
    flag("ca_path", Text, "", EVERY),
    flag("cert_path", Text, "", EVERY),
    flag("client_idle_timeout_secs", Timeout, "28800", &[Graph]),
    flag("containerized", Bool, "false", EVERY),
    flag("daemonize", Bool, "true", EVERY),
    flag("data_path", Text, "", STORES),
    flag("default_parts_num", Int32, "100", &[Meta]),
    flag("default_replica_factor", Int32, "1", &[Meta]),
    flag("enable_authorize", Bool, "false", &[Graph]),
    flag("enable_graph_ssl", Bool, "false", EVERY),
    flag("enable_meta_ssl", Bool, "false", EVERY),
    flag("enable_optimizer", Bool, "false", &[Graph]),
    flag("enable_ssl", Bool, "false", EVERY),
    flag("expired_time_factor", Uint32, "5", EVERY),
    flag("heartbeat_interval_secs", Int32, "10", EVERY),
    flag("key_path", Text, "", EVERY),
    flag("local_config", Bool, "true", &[Storage, Graph]),
    flag("local_ip", Text, "", EVERY),
    flag("log_dir", Text, "", EVERY),
    flag("logbufsecs", Int32, "30", EVERY),
    flag("logtostderr", Bool, "false", EVERY),
    flag("max_allowed_query_size", Uint32, "4194304", &[Graph]),
    flag("max_sessions_per_ip_per_user", Int32, "300", &[Graph]),
    flag("memory_purge_enabled", Bool, "true", EVERY),
    flag("memory_purge_interval_seconds", Int32, "10", EVERY),
    flag("memory_tracker_detail_log", Bool, "false", EVERY),
    flag("memory_tracker_detail_log_interval_ms", Int32, "60000", EVERY),
    flag("memory_tracker_limit_ratio", Double, "0.8", EVERY),
    flag("memory_tracker_untracked_reserved_memory_mb", Double, "50", EVERY),
    flag("meta_client_retry_times", Int32, "3", EVERY),
    flag("meta_server_addrs", Text, "", EVERY),
    flag("minloglevel", Int32, "0", EVERY),
    flag("num_io_threads", Int32, "16", STORES),
    flag("num_netio_threads", Int32, "0", &[Graph]),
    flag("num_worker_threads", Int32, "32", STORES),
    flag("num_worker_threads", Int32, "0", &[Graph]),
    flag("port", Int32, "45500", &[Meta]),
    flag("port", Int32, "44500", &[Storage]),
    flag("port", Int32, "3699", &[Graph]),
    flag("query_concurrently", Bool, "false", &[Storage]),
    flag("raft_heartbeat_interval_secs", Uint32, "5", STORES),
    flag("raft_rpc_timeout_ms", Int32, "1000", STORES),
    flag("rebuild_index_part_rate_limit", Uint32, "524288", &[Storage]),
    flag("redirect_stdout", Bool, "true", EVERY),
    flag("rocksdb_block_cache", Int64, "1024", STORES),
    flag("rocksdb_compression", Text, "snappy", STORES),
    flag("rocksdb_wal_sync", Bool, "false", STORES),
    flag("session_idle_timeout_secs", Timeout, "28800", &[Graph]),
    flag("snapshot_batch_size", Uint32, "524288", STORES),
    flag("snapshot_part_rate_limit", Uint32, "10485760", STORES),
    flag("stderrthreshold", Int32, "2", EVERY),
    flag("system_memory_high_watermark_ratio", Double, "0.8", EVERY),
    flag("timestamp_in_logfile_name", Bool, "true", EVERY),
    flag("v", Int32, "0", EVERY),
    flag("wal_ttl", Int32, "14400", STORES),
    flag("ws_http_port", Int32, "11000", EVERY),
    flag("ws_threads", Int32, "4", EVERY),
];

pub(crate) fn of(role: Role) -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().filter(move |flag| flag.roles.contains(&role))
}

pub(crate) fn find(role: Role, name: &str) -> Option<&'static Flag> {
    let rows = FLAGS[FLAGS.partition_point(|flag| flag.name < name)..].iter();
    rows.take_while(|flag| flag.name == name).find(|flag| flag.roles.contains(&role))
}

impl Flag {
    pub(crate) fn parse(&self, text: &str) -> Option<FlagValue> {
        let integer = |least: i64, most: i64| {
            let number = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
                Some(digits) => i64::from_str_radix(digits, 16),
                None => text.trim_start().parse(),
            };
            number.ok().filter(|number| (least..=most).contains(number)).map(FlagValue::Integer)
        };
        match self.kind {
            Bool => boolean(text).map(FlagValue::Bool),
            Int32 => integer(i32::MIN.into(), i32::MAX.into()),
            Uint32 => integer(0, u32::MAX.into()),
            Int64 => integer(i64::MIN, i64::MAX),
            Timeout => integer(1, 7 * 24 * 3600),
            Double => text.trim_start().parse().ok().map(FlagValue::Double),
            Text => Some(FlagValue::Text(text.to_owned())),
        }
    }
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "y" | "yes" => Some(true),
        "0" | "f" | "false" | "n" | "no" => Some(false),
        _ => None,
    }
}
