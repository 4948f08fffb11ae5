//! Lists for a user who may read only part of the cluster, and the record of what was left out.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use futures::{StreamExt, stream};
use taintgate_base::{Text, store::Event};
use taintgate_cluster::{
    Client, Error,
    watch::{self, Slim, Target},
};
use taintgate_core::facts::index::Feed;

use super::list_failure;
use crate::render::some_of;

const PARALLEL: usize = 16;

#[derive(Default, PartialEq)]
pub struct Gaps {
    /// Where to look if a list over all namespaces is forbidden, besides those that can be listed.
    namespaces: BTreeSet<Text>,
    /// For each feed that was forbidden, why.
    feeds: RefCell<BTreeMap<Feed, String>>,
}

impl Gaps {
    pub fn looking_in(namespaces: impl IntoIterator<Item = Text>) -> Self {
        Self { namespaces: namespaces.into_iter().collect(), ..Self::default() }
    }

    pub fn note(&self, feed: &Feed, why: String) {
        self.feeds.borrow_mut().insert(feed.clone(), why);
    }

    pub fn has(&self, feed: &Feed) -> bool {
        self.feeds.borrow().contains_key(feed)
    }

    pub fn feeds(&self) -> Vec<Feed> {
        self.feeds.borrow().keys().cloned().collect()
    }

    /// Each with the RBAC rule that would close it.
    pub fn messages(&self) -> Vec<String> {
        self.feeds.borrow().values().cloned().collect()
    }

    /// Lists over all namespaces, or else in each where that is allowed. Then it also says what is missing.
    pub async fn list<W: Slim>(
        &self,
        client: &Client,
        target: &Target,
    ) -> Result<(Vec<Event<W::Fact>>, Option<String>), Error> {
        let refusal = match watch::list::<W>(client, target).await {
            Err(error) if error.code() == Some(403) => error,
            whole => return Ok((whole?, None)),
        };
        let mut namespaces = self.namespaces.clone();
        namespaces.extend(["kube-system", client.namespace()].map(Text::from));
        let all = taintgate_gate_client::feeds::list(client, &Feed::Namespaces).await.unwrap_or_default();
        namespaces.extend(
            all.into_iter().filter_map(|event| if let Event::Put(key, _) = event { Some(key.name) } else { None }),
        );
        let list =
            async |namespace: Text| (watch::list::<W>(client, &target.clone().within(&namespace)).await, namespace);
        let (mut lists, mut events, mut read) =
            (stream::iter(namespaces).map(list).buffered(PARALLEL), vec![Event::Listing], Vec::new());
        while let Some((listed, namespace)) = lists.next().await {
            match listed {
                Err(error) if error.code() == Some(403) => continue,
                listed => events.extend(listed?.into_iter().filter(|event| matches!(event, Event::Put(..)))),
            }
            read.push(namespace);
        }
        events.push(Event::Listed);
        let outside = if read.is_empty() { String::new() } else { format!("{target} outside {}: ", some_of(read)) };
        Ok((events, Some(format!("{outside}{}", list_failure(target, &refusal)))))
    }
}
