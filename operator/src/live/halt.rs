//! Why a pass could not go on.

use super::api::ApiError;
use crate::plan::Reason;

#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the cluster is gone")]
    Gone,
    #[error("the cluster changed during the pass")]
    Overtaken,
    #[error("{0}")]
    Unusable(Reason),
    #[error("the API server: {0}")]
    Api(#[from] ApiError),
}
