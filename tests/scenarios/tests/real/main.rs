//! The operator with NebulaGraph's real daemons. docs/real-nebulagraph.md says how to run these.

mod day_two;
mod flags;
mod probe;
mod rig;
mod scaling;
mod zones;
