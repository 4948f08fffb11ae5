//! Asks the API server what this client may do.

use serde_json::{Value, json};
use taintgate_cluster::{Client, Error, watch::Target};

/// `attributes` are those of a SelfSubjectAccessReview's resource.
pub async fn has(client: &Client, attributes: Value) -> Result<bool, Error> {
    let reviews = Target::all("authorization.k8s.io", "v1", "selfsubjectaccessreviews").path();
    let review: Value = client.create(&reviews, &json!({"spec": {"resourceAttributes": attributes}})).await?;
    Ok(review["status"]["allowed"] == true)
}
