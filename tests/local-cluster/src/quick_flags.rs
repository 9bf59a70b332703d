//! Settings under which a dozen real daemons fit on a small machine and react in seconds.

use std::collections::BTreeMap;

use nebula_stand_in::Role;

const EVERY_DAEMON: &str = "heartbeat_interval_secs=1 num_worker_threads=4 ws_threads=1";
const WITH_RAFT: &str = "
    raft_heartbeat_interval_secs=2 raft_rpc_timeout_ms=2000 num_io_threads=2 num_workers=2
    snapshot_worker_threads=2 snapshot_io_threads=1 rocksdb_block_cache=8 wal_buffer_size=262144";
/// A host turns OFFLINE after ten seconds, which a busy machine does not cause by itself.
const METAD: &str = "expired_time_factor=10 rocksdb_wal_sync=false";
const STORAGED: &str = "reader_handlers=2 max_concurrent_subtasks=2";
const GRAPHD: &str = "num_netio_threads=2";

/// Flags for a component's `config` that make real daemons quick and light.
pub fn quick_flags(role: Role) -> BTreeMap<&'static str, &'static str> {
    let lists: &[&str] = match role {
        Role::Meta => &[EVERY_DAEMON, WITH_RAFT, METAD],
        Role::Storage => &[EVERY_DAEMON, WITH_RAFT, STORAGED],
        Role::Graph => &[EVERY_DAEMON, GRAPHD],
    };
    let settings = lists.iter().flat_map(|list| list.split_whitespace());
    settings.filter_map(|setting| setting.split_once('=')).collect()
}
