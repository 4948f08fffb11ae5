//! The watch behind each of the engine's feeds.

use std::time::Duration;

use taintgate_api::keys;
use taintgate_base::Key;
use taintgate_cluster::{
    Client, Error,
    watch::{self, Target},
};
use taintgate_core::facts::index::{Event, Feed, Object};
use tokio::sync::mpsc;

use crate::slim;

/// Where NodeTaintPolicies are.
pub const POLICIES: &str = "/apis/taintgate.dev/v1alpha1/nodetaintpolicies";

pub fn target(feed: &Feed) -> Target {
    match feed {
        Feed::Nodes => Target::all("", "v1", "nodes"),
        Feed::Policies => Target::all("taintgate.dev", "v1alpha1", "nodetaintpolicies"),
        Feed::DaemonSets => Target::all("apps", "v1", "daemonsets"),
        Feed::Namespaces => Target::all("", "v1", "namespaces"),
        Feed::RuntimeClasses => Target::all("node.k8s.io", "v1", "runtimeclasses"),
        Feed::CsiNodes => Target::all("storage.k8s.io", "v1", "csinodes"),
        Feed::Slices(driver) => Target {
            field_selector: driver.as_ref().map(|driver| format!("spec.driver={driver}")).unwrap_or_default(),
            ..Target::all("resource.k8s.io", "v1", "resourceslices")
        },
        Feed::JobPods(namespace) => {
            Target { label_selector: keys::NODE_JOB.to_owned(), ..Target::all("", "v1", "pods").within(namespace) }
        }
        Feed::Pods { namespace, selector } => Target {
            namespace: Some(namespace.to_string()),
            label_selector: selector.to_string(),
            ..Target::all("", "v1", "pods")
        },
    }
}

/// Evaluates `$body` with `$wire` as the feed's slim type and `$object` as the way from its fact to an [`Object`].
macro_rules! with_wire_type {
    ($feed:expr, |$wire:ident, $object:ident| $body:expr) => {
        with_wire_type!(@each $feed, $wire, $object, $body;
            Nodes: Node, Policies: Policy, DaemonSets: DaemonSet, Namespaces: Namespace,
            RuntimeClasses: RuntimeClass, CsiNodes: CsiNode, Pods: Pod, Slices: Slice, JobPods: JobPod)
    };
    (@each $feed:expr, $wire:ident, $object:ident, $body:expr; $($variant:ident: $kind:ident),*) => {
        match $feed {
            $(Feed::$variant { .. } => {
                type $wire = slim::$kind;
                let $object = |fact: <$wire as watch::Slim>::Fact| Object::$kind(fact.into());
                $body
            })*
        }
    };
}

/// How often to ask whether a cluster that lacked ResourceSlices has been upgraded.
const UNSERVED_RECHECK: Duration = Duration::from_secs(60);

/// What stands for the list of a feed, if this error says that the cluster lacks its kind.
fn unserved(feed: &Feed, error: Error) -> Result<Vec<Event>, Error> {
    let list = || vec![Event::Listing, Event::Put(Key::default(), Object::Unserved), Event::Listed];
    if matches!(feed, Feed::Slices(_)) && error.code() == Some(404) { Ok(list()) } else { Err(error) }
}

/// Returns once the cluster serves the feed's kind. Until then the feed is empty, which is no failure.
async fn await_kind<M>(client: &Client, feed: &Feed, sender: &mpsc::Sender<M>, wrap: impl Fn(Event) -> M) {
    let mut is_told = false;
    while let Err(error) = target(feed).first::<serde::de::IgnoredAny>(client, 1).await {
        match unserved(feed, error) {
            Ok(events) if !std::mem::replace(&mut is_told, true) => {
                for event in events {
                    let message = wrap(event);
                    _ = sender.send(message).await;
                }
            }
            Err(error) if !is_told && error.code() == Some(403) => return,
            Err(_) if !is_told => {
                let message = wrap(Event::Interrupted);
                _ = sender.send(message).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            _ => {}
        }
        tokio::time::sleep(UNSERVED_RECHECK).await;
    }
}

/// Follows a feed until the receiver is dropped. See [`watch::watch`].
pub async fn follow<M>(
    client: Client,
    feed: Feed,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event) -> M,
    failed: impl Fn(),
) {
    if matches!(feed, Feed::Slices(_)) {
        await_kind(&client, &feed, &sender, &wrap).await;
    }
    let target = target(&feed);
    with_wire_type!(feed, |Wire, object| {
        watch::watch::<Wire, M>(client, target, sender, |event| wrap(event.map(object)), failed).await
    })
}

/// Lists a feed once.
pub async fn list(client: &Client, feed: &Feed) -> Result<Vec<Event>, Error> {
    let target = target(feed);
    with_wire_type!(feed, |Wire, object| {
        match watch::list::<Wire>(client, &target).await {
            Ok(events) => Ok(events.into_iter().map(|event| event.map(object)).collect()),
            Err(error) => unserved(feed, error),
        }
    })
}

/// The same from the API server's cache, with the version from which [`follow_from`] goes on.
pub async fn list_cached(client: &Client, feed: &Feed) -> Result<(Vec<Event>, String), Error> {
    let target = target(feed);
    with_wire_type!(feed, |Wire, object| {
        match watch::list_cached::<Wire>(client, &target).await {
            Ok((events, version)) => Ok((events.into_iter().map(|event| event.map(object)).collect(), version)),
            Err(error) => Ok((unserved(feed, error)?, String::new())),
        }
    })
}

/// Follows a feed that has been listed, until the task is ended.
pub async fn follow_from(client: Client, feed: Feed, version: String, sender: mpsc::Sender<Event>) {
    if version.is_empty() {
        return follow(client, feed, sender, |event| event, || ()).await;
    }
    with_wire_type!(feed, |Wire, object| {
        watch::resume::<Wire, _>(
            client.clone(),
            target(&feed),
            version,
            sender.clone(),
            |event| event.map(object),
            || (),
        )
        .await
    });
    follow(client, feed, sender, |event| event, || ()).await
}
