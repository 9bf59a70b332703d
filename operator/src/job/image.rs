//! Finds the image that Jobs run: the operator's own.

use k8s_openapi::api::core::v1::{Pod, PodSpec};

use crate::live::api::{Api, ApiError};

pub enum ImageSource {
    Given(String),
    OwnPod { namespace: String, name: String },
}

impl ImageSource {
    pub async fn image(&self, api: &Api) -> Result<String, ApiError> {
        let path = match self {
            Self::Given(image) => return Ok(image.clone()),
            Self::OwnPod { namespace, name } => {
                format!("/api/v1/namespaces/{namespace}/pods/{name}")
            }
        };
        let unknown = |cause: &dyn std::fmt::Display| ApiError {
            code: 422,
            message: format!("the operator's image is not known ({cause}); set --backup-image"),
        };
        let pod: Pod = match api.get(&path).await {
            Err(error) if !error.is_transient() => return Err(unknown(&error)),
            answer => answer?.parse()?,
        };
        operator_image(pod.spec.as_ref())
            .ok_or_else(|| unknown(&"its pod has no container `operator`"))
    }
}

/// The image of the operator's own pod.
pub fn operator_image(pod: Option<&PodSpec>) -> Option<String> {
    pod?.containers.iter().find(|container| container.name == "operator")?.image.clone()
}
