//! The MetaAdmin gRPC service and its gateway to metad.
