//! Holds the stand-in to what real NebulaGraph 3.8.0 daemons were seen to do.

mod catch_up;
mod cluster;
mod flags;
mod leadership;
mod metad;
mod moves;
mod planner;
mod recorded;
mod replay;
mod settings;
mod sockets;
mod tls;
mod volumes;
