//! The NebulaCluster resource.
