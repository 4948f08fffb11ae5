//! A collection of objects on the API server, and typed reads of it.

use std::fmt;

use kube::core::{
    ApiResource, DynamicObject, GroupVersionKind, ListMeta, Request, Resource,
    params::{GetParams, ListParams},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Client, Error, retry::missing_rule};

/// What to read or watch.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    /// The plural name, as in RBAC.
    pub resource: &'static str,
    pub namespace: Option<String>,
    pub label_selector: String,
    pub field_selector: String,
}

impl Target {
    pub fn all(group: &'static str, version: &'static str, resource: &'static str) -> Self {
        Self { group, version, resource, ..Self::default() }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    /// The path of the collection, where objects are created.
    pub fn path(&self) -> String {
        let kind = GroupVersionKind::gvk(self.group, self.version, "");
        DynamicObject::url_path(&ApiResource::from_gvk_with_plural(&kind, self.resource), self.namespace.as_deref())
    }

    /// The path of one object.
    pub fn path_of(&self, name: &str) -> Result<String, Error> {
        uri(Request::new(self.path()).get(name, &GetParams::default()))
    }

    /// The path of one object's status.
    pub fn status_of(&self, name: &str) -> Result<String, Error> {
        self.subresource_of("status", name)
    }

    pub fn subresource_of(&self, subresource: &str, name: &str) -> Result<String, Error> {
        uri(Request::new(self.path()).get_subresource(subresource, name))
    }

    pub async fn get<T: DeserializeOwned>(&self, client: &Client, name: &str) -> Result<T, Error> {
        client.get(&self.path_of(name)?).await
    }

    /// The same, where only an object that does not exist is none.
    pub async fn find<T: DeserializeOwned>(&self, client: &Client, name: &str) -> Result<Option<T>, Error> {
        match self.get(client, name).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// All of a small collection, in one request. An object that cannot be decoded is an error.
    pub async fn items<T: DeserializeOwned>(&self, client: &Client) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        struct List<T> {
            /// An empty list of metadata has null.
            items: Option<Vec<T>>,
        }
        client.get::<List<T>>(&self.page(None, "")?).await.map(|list| list.items.unwrap_or_default())
    }

    /// The first so many objects, and whether there are more.
    pub async fn first<T: DeserializeOwned>(&self, client: &Client, most: u32) -> Result<(Vec<T>, bool), Error> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: ListMeta,
            items: Vec<T>,
        }
        let Page { metadata, items } = client.get(&self.page(Some(most), "")?).await?;
        Ok((items, metadata.continue_.is_some_and(|token| !token.is_empty())))
    }

    pub(crate) fn page(&self, limit: Option<u32>, token: &str) -> Result<String, Error> {
        let (label_selector, field_selector) = (given(&self.label_selector), given(&self.field_selector));
        let params =
            ListParams { label_selector, field_selector, limit, continue_token: given(token), ..Default::default() };
        uri(Request::new(self.path()).list(&params))
    }

    pub(crate) fn cached(&self) -> Result<String, Error> {
        let (label_selector, field_selector) = (given(&self.label_selector), given(&self.field_selector));
        uri(Request::new(self.path())
            .list(&ListParams { label_selector, field_selector, ..Default::default() }.match_any()))
    }

    pub(crate) fn watch(&self, version: &str, seconds: u32) -> Result<String, Error> {
        let (label_selector, field_selector) = (given(&self.label_selector), given(&self.field_selector));
        // kube's own form of a watch refuses to last five minutes.
        let params = ListParams { label_selector, field_selector, ..Default::default() }.at(version);
        let list = uri(Request::new(self.path()).list(&params))?;
        Ok(format!("{list}&watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}"))
    }

    /// What the user can do about a failed list or watch. It may be empty.
    pub fn fix(&self, error: &Error) -> String {
        match error.code() {
            Some(404) if self.group == "taintgate.dev" => {
                format!("the CRD is not installed; run: {}", crate::crds::APPLY)
            }
            _ => missing_rule(error, self.group, self.resource, &["list", "watch"]),
        }
    }
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn uri(request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Result<String, Error> {
    request.map(|request| request.uri().to_string()).map_err(|error| Error::Config(error.to_string()))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.resource)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}
