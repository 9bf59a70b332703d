//! A Kubernetes operator for NebulaGraph.
