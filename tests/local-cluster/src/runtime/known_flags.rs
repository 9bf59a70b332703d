//! The flags that the community daemons accept on a command line.
//!
//! These are the ones a deployment is likely to pass, out of several hundred. A flag of the
//! enterprise edition, such as `assigned_zone`, must stay out.

use nebula_stand_in::Role;

const EVERY_DAEMON: &str = "
    alsologtostderr ca_path cert_path cluster_id_path containerized daemonize enable_graph_ssl
    enable_meta_ssl enable_ssl heartbeat_interval_secs key_path local_config local_ip log_dir
    logbufsecs logtostderr meta_client_retry_interval_secs meta_client_retry_times
    meta_client_timeout_ms meta_server_addrs minloglevel num_worker_threads password_path pid_file
    port redirect_stdout reuse_port stderr_log_file stderrthreshold stdout_log_file
    system_memory_high_watermark_ratio timestamp_in_logfile_name timezone_name v vmodule
    ws_http_port ws_ip ws_threads";

const METAD_AND_STORAGED: &str = "
    auto_remove_invalid_space clean_wal_interval_secs data_path engine_type minimum_reserved_bytes
    num_io_threads raft_heartbeat_interval_secs raft_rpc_timeout_ms rocksdb_batch_size
    rocksdb_block_cache rocksdb_compression rocksdb_wal_sync snapshot_batch_size
    snapshot_part_rate_limit wal_ttl";

const METAD: &str = "
    agent_heartbeat_interval_secs default_parts_num default_replica_factor expired_time_factor
    ws_storage_http_port";

const STORAGED: &str = "
    enable_rocksdb_statistics listener_path max_concurrent_subtasks query_concurrently
    rebuild_index_batch_size wal_path";

const GRAPHD: &str = "
    accept_partial_success auth_type client_idle_timeout_secs enable_authorize
    enable_experimental_feature enable_optimizer listen_backlog listen_netdev
    max_allowed_query_size num_accept_threads num_netio_threads session_idle_timeout_secs
    storage_client_timeout_ms ws_meta_http_port";

pub(super) fn is_known(role: Role, flag: &str) -> bool {
    let lists: &[&str] = match role {
        Role::Meta => &[EVERY_DAEMON, METAD_AND_STORAGED, METAD],
        Role::Storage => &[EVERY_DAEMON, METAD_AND_STORAGED, STORAGED],
        Role::Graph => &[EVERY_DAEMON, GRAPHD],
    };
    lists.iter().flat_map(|list| list.split_whitespace()).any(|known| known == flag)
}
