//! A model of NebulaGraph, and servers that speak for it.
