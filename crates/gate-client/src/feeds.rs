//! The watch behind each of the engine's feeds.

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
            RuntimeClasses: RuntimeClass, CsiNodes: CsiNode, Pods: Pod)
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

/// Follows a feed until the receiver is dropped. See [`watch::watch`].
pub async fn follow<M>(
    client: Client,
    feed: Feed,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event) -> M,
    failed: impl Fn(),
) {
    let target = target(&feed);
    with_wire_type!(feed, |Wire, object| {
        watch::watch::<Wire, M>(client, target, sender, |event| wrap(event.map(object)), failed).await
    })
}

/// Lists a feed once.
pub async fn list(client: &Client, feed: &Feed) -> Result<Vec<Event>, Error> {
    let target = target(feed);
    with_wire_type!(feed, |Wire, object| {
        Ok(watch::list::<Wire>(client, &target).await?.into_iter().map(|event| event.map(object)).collect())
    })
}

/// The same from the API server's cache, with the version from which [`follow_from`] goes on.
pub async fn list_cached(client: &Client, feed: &Feed) -> Result<(Vec<Event>, String), Error> {
    let target = target(feed);
    with_wire_type!(feed, |Wire, object| {
        let (events, version) = watch::list_cached::<Wire>(client, &target).await?;
        Ok((events.into_iter().map(|event| event.map(object)).collect(), version))
    })
}

/// Follows a feed that has been listed, until the task is ended.
pub async fn follow_from(client: Client, feed: Feed, version: String, sender: mpsc::Sender<Event>) {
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
