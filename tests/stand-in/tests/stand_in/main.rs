//! Holds the stand-in to what real NebulaGraph 3.8.0 daemons were seen to do.

mod cluster;
mod flags;
mod metad;
mod moves;
mod planner;
mod recorded;
mod replay;
mod sockets;
mod volumes;
