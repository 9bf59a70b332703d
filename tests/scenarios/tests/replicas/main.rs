//! The operator itself fails: it is killed, frozen or cut off, alone or as one of several replicas.

mod ending;
mod failover;
mod killed;
mod lease;
mod proxy;
mod refused;
mod replica;
mod shards;
mod shared;
