//! Every revision of a kind of object, for showing what never happened.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http::Request;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::{
    Api,
    api::{self, text},
    eventually,
};

/// Background work that ends when this is dropped.
pub struct Task(tokio::task::AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Calls `each` with the type and object of every watch event after `version`. After "0" that starts with what exists.
/// If the server no longer has the version, `each` gets `ERROR`, and the watch starts again from what exists.
pub fn follow(api: &Api, collection: &str, version: &str, mut each: impl FnMut(&str, Value) + Send + 'static) -> Task {
    let (api, mut version) = (api.clone(), version.to_owned());
    let collection = format!("{collection}{}", if collection.contains('?') { '&' } else { '?' });
    Task::spawn(async move {
        loop {
            let request =
                Request::get(format!("{collection}watch=true&resourceVersion={version}")).body(Vec::new().into());
            if let Some(response) =
                api.send(request.expect("a request")).await.ok().filter(|response| response.status().is_success())
            {
                let (mut body, mut line) = (response.into_body(), Vec::new());
                while let Some(Ok(frame)) = body.frame().await {
                    for piece in frame.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                        line.extend_from_slice(piece);
                        if piece.ends_with(b"\n") {
                            let mut event: Value =
                                serde_json::from_slice(&std::mem::take(&mut line)).expect("a watch event");
                            let object = event["object"].take();
                            object["metadata"]["resourceVersion"].as_str().unwrap_or("0").clone_into(&mut version);
                            each(text(&event["type"]), object);
                        }
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
}

#[derive(Clone, Debug)]
pub struct Revision {
    /// ADDED, MODIFIED or DELETED.
    pub kind: String,
    pub object: Value,
    /// When the watch delivered it.
    pub at: Instant,
}

/// An object's resourceVersion. With one etcd behind them, these order the changes to all kinds of object.
pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or_default()
}

pub struct History {
    api: Api,
    collection: String,
    start: u64,
    revisions: Arc<Mutex<Vec<Revision>>>,
    _watch: Task,
}

impl History {
    /// Records every change to the collection from now on.
    pub async fn record(api: &Api, collection: &str) -> Self {
        let start = version(&api.get(&format!("{collection}?limit=1")).await);
        let revisions = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&revisions);
        let watch = follow(api, collection, &start.to_string(), move |kind, object| {
            record.lock().expect("lock").push(Revision { kind: kind.to_owned(), object, at: Instant::now() });
        });
        Self { api: api.clone(), collection: collection.to_owned(), start, revisions, _watch: watch }
    }

    /// Every revision so far, once the watch has caught up with the objects that exist.
    pub async fn all(&self) -> Vec<Revision> {
        let newest = self.api.list(&self.collection).await.iter().map(version).max().unwrap_or_default();
        let reached =
            || self.revisions.lock().expect("lock").last().map_or(self.start, |revision| version(&revision.object));
        eventually("the watch to catch up", true, async || reached() >= newest).await;
        let revisions = self.revisions.lock().expect("lock").clone();
        assert!(revisions.iter().all(|revision| revision.kind != "ERROR"), "the history has a gap");
        revisions
    }

    /// The revisions of the objects of one name.
    pub async fn of(&self, name: &str) -> Vec<Value> {
        self.all()
            .await
            .into_iter()
            .map(|revision| revision.object)
            .filter(|object| api::name(object) == name)
            .collect()
    }
}
