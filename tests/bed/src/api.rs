//! The API server, spoken to in plain JSON.

use std::path::Path;

use http::{HeaderName, HeaderValue, Method, Request};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::{Value, json};

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/pods";
pub const POLICIES: &str = "/apis/taintgate.dev/v1alpha1/nodetaintpolicies";
pub const OVERRIDES: &str = "/apis/taintgate.dev/v1alpha1/nodetaintoverrides";
pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";

/// A request that failed. The code is 0 if the server did not answer.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    headers: Vec<(HeaderName, String)>,
}

impl Api {
    /// An anonymous client of the TLS server on loopback that has this certificate.
    pub fn new(url: &str, certificate: &Path) -> Self {
        let mut config = kube::Config::new(url.parse().expect("a URL"));
        let der: rustls::pki_types::CertificateDer<'_> =
            rustls::pki_types::pem::PemObject::from_pem_file(certificate).expect("a certificate");
        config.root_cert = Some(vec![der.to_vec()]);
        Self::of(config)
    }

    /// A client of a server on loopback that speaks no TLS.
    pub(crate) fn plain(url: &str) -> Self {
        let mut config = kube::Config::new(url.parse().expect("a URL"));
        config.root_cert = Some(Vec::new());
        Self::of(config)
    }

    fn of(mut config: kube::Config) -> Self {
        (config.default_retry, config.disable_compression) = (false, true);
        Self { client: config.try_into().expect("a client"), headers: Vec::new() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((HeaderName::from_static(name), value.to_owned()));
        api
    }

    /// The same client, as the kubelet of a node. NodeRestriction applies to it.
    pub fn as_kubelet(&self, node: &str) -> Self {
        self.with_header("impersonate-user", &format!("system:node:{node}"))
            .with_header("impersonate-group", "system:nodes")
    }

    /// Sends a request as it is, with this client's headers.
    pub async fn send(&self, mut request: Request<Body>) -> Result<http::Response<Body>, Refusal> {
        for (name, value) in &self.headers {
            request.headers_mut().append(name, HeaderValue::from_str(value).expect("a header value"));
        }
        self.client.send(request).await.map_err(|error| Refusal { code: 0, message: error.to_string() })
    }

    /// The body of a successful answer.
    pub async fn bytes(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<bytes::Bytes, Refusal> {
        let request =
            Request::builder().method(method).uri(path).header("content-type", content_type).body(body.into());
        let response = self.send(request.expect("a request")).await?;
        let status = response.status();
        let bytes =
            response.collect().await.map_err(|error| Refusal { code: 0, message: error.to_string() })?.to_bytes();
        if status.is_success() {
            return Ok(bytes);
        }
        let message = serde_json::from_slice::<Value>(&bytes)
            .ok()
            .and_then(|status| Some(status["message"].as_str()?.to_owned()));
        Err(Refusal {
            code: status.as_u16(),
            message: message.unwrap_or_else(|| String::from_utf8_lossy(&bytes).into_owned()),
        })
    }

    pub async fn request(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value, Refusal> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        Ok(serde_json::from_slice(&self.bytes(method, path, content_type, body).await?).unwrap_or_default())
    }

    pub async fn try_get(&self, path: &str) -> Result<Value, Refusal> {
        self.request(Method::GET, path, "application/json", &Value::Null).await
    }

    /// The object, or null if there is none.
    pub async fn get(&self, path: &str) -> Value {
        match self.try_get(path).await {
            Err(Refusal { code: 404, .. }) => Value::Null,
            other => expect(other, "get", path),
        }
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        items(&self.get(path).await["items"]).to_vec()
    }

    pub async fn try_create(&self, object: &Value) -> Result<Value, Refusal> {
        self.request(Method::POST, &collection(object), "application/json", object).await
    }

    /// The object as admission would store it. It shows when a new admission rule has taken effect.
    pub async fn dry_run(&self, object: &Value) -> Result<Value, Refusal> {
        self.request(Method::POST, &format!("{}?dryRun=All", collection(object)), "application/json", object).await
    }

    pub async fn create(&self, object: &Value) -> Value {
        expect(self.try_create(object).await, "create", &path_of(object))
    }

    /// Creates or updates the object, by server-side apply.
    pub async fn apply(&self, object: &Value) -> Value {
        let path = format!("{}?fieldManager=bed&force=true&fieldValidation=Strict", path_of(object));
        expect(self.request(Method::PATCH, &path, "application/apply-patch+yaml", object).await, "apply", &path)
    }

    /// Applies every document of a YAML stream.
    pub async fn apply_yaml(&self, yaml: &str) {
        for object in documents(yaml) {
            self.apply(&object).await;
        }
    }

    /// A JSON merge patch.
    pub async fn try_patch(&self, path: &str, patch: &Value) -> Result<Value, Refusal> {
        self.request(Method::PATCH, path, MERGE, patch).await
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Value {
        expect(self.try_patch(path, patch).await, "patch", path)
    }

    /// Deletes at once, with no grace period.
    pub async fn try_delete(&self, path: &str) -> Result<Value, Refusal> {
        self.request(Method::DELETE, path, "application/json", &json!({"gracePeriodSeconds": 0})).await
    }

    pub async fn delete(&self, path: &str) {
        expect(self.try_delete(path).await, "delete", path);
    }

    /// Changes a node's taints as a careful controller does: conditionally, and again after a conflict.
    pub async fn edit_taints(&self, node: &str, edit: impl Fn(&mut Vec<Value>)) -> Result<Value, Refusal> {
        let path = format!("{NODES}/{node}");
        loop {
            let node = self.try_get(&path).await?;
            let mut taints = items(&node["spec"]["taints"]).to_vec();
            edit(&mut taints);
            let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}});
            match self.try_patch(&path, &patch).await {
                Err(Refusal { code: 409, .. }) => {}
                other => return other,
            }
        }
    }
}

pub(crate) fn expect(result: Result<Value, Refusal>, action: &str, path: &str) -> Value {
    result.unwrap_or_else(|Refusal { code, message }| panic!("cannot {action} {path}: {message} ({code})"))
}

/// The elements of an array that may be absent.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A string that may be absent.
pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The objects of a YAML stream.
pub fn documents(yaml: &str) -> Vec<Value> {
    try_documents(yaml).expect("valid YAML")
}

pub fn try_documents(yaml: &str) -> anyhow::Result<Vec<Value>> {
    let parsed = serde_yaml::Deserializer::from_str(yaml).map(Value::deserialize);
    Ok(parsed.filter(|object| !matches!(object, Ok(Value::Null))).collect::<Result<_, _>>()?)
}

/// The path under which an object that states its `apiVersion` and `kind` is created.
pub fn collection(object: &Value) -> String {
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind == "endpoints" => kind,
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    let scope = object["metadata"]["namespace"].as_str().map(|namespace| format!("/namespaces/{namespace}"));
    format!("/{}/{version}{}/{plural}", if version == "v1" { "api" } else { "apis" }, scope.unwrap_or_default())
}

/// The path of an object that states its `apiVersion` and `kind`.
pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection(object), name(object))
}

/// The path of a pod, which a list shows without its kind.
pub fn pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), name(pod))
}
