//! Lists and watches that shrink each object as it is decoded, and never stop.
//!
//! kube's watcher falls short in ways that would wedge a node: its list has no deadline, one undecodable object fails
//! a whole page, and a broken watch is not reported. Streaming lists are avoided because older etcd refuses them.

use std::{ops::Range, time::Duration};

use kube::core::Status;
use serde::{Deserialize, de::DeserializeOwned};
use taintgate_base::{Key, Text, store::Event, text::one_line};
use tokio::{sync::mpsc, time::Instant};

pub use crate::target::Target;
use crate::{
    Client, Error,
    page::{Misfit, Page},
    retry::Retry,
};

/// A page is held whole, in its slim form, until the engine has taken it in.
const PAGE: u32 = 250;
const LIST_DEADLINE: Duration = Duration::from_secs(15);
/// For a list that comes in one piece. It is the most that an API server allows.
const CACHED_DEADLINE: Duration = Duration::from_secs(60);
/// The server ends each watch after about this long. One that stays silent beyond it is dead.
pub const WATCH_SECONDS: Range<u32> = 15..20;
const WATCH_SLACK: Duration = Duration::from_secs(5);

/// The fields of an object that are worth decoding.
pub trait Slim: DeserializeOwned + Send {
    type Fact: Send;

    /// The object's name, and its resourceVersion.
    fn identity(&self) -> (Key, &str);
    fn shrink(self) -> Self::Fact;
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: Text,
    namespace: Text,
    resource_version: String,
    #[serde(rename = "continue")]
    next: String,
}

/// What can be read of any object, however odd the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    metadata: Meta,
}

#[derive(Deserialize)]
struct Line<'a, T> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: T,
}

fn put<W: Slim>(object: W) -> Event<W::Fact> {
    Event::Put(object.identity().0, object.shrink())
}

fn unreadable<T>(target: &Target, meta: Meta, error: &serde_json::Error) -> Event<T> {
    let name =
        if meta.namespace.is_empty() { meta.name.to_string() } else { format!("{}/{}", meta.namespace, meta.name) };
    tracing::warn!(
        "cannot decode {} {}: {}; skipping it",
        target.resource,
        one_line(&name, 320),
        one_line(&error.to_string(), 200)
    );
    Event::Unreadable(Key { namespace: meta.namespace, name: meta.name })
}

async fn page<W: Slim>(client: &Client, target: &Target, token: &str) -> Result<(Meta, Vec<Event<W::Fact>>), Error> {
    read::<W>(&client.with_deadline(LIST_DEADLINE), target, &target.page(Some(PAGE), token)?).await
}

async fn read<W: Slim>(client: &Client, target: &Target, url: &str) -> Result<(Meta, Vec<Event<W::Fact>>), Error> {
    let (mut page, mut events) = (Page::new(), Vec::new());
    let mut take = |item: Result<W, Misfit<'_>>| {
        events.push(item.map(put).unwrap_or_else(|Misfit { json, error }| {
            unreadable(target, serde_json::from_str::<Envelope>(json).unwrap_or_default().metadata, &error)
        }));
    };
    client.get_in_pieces(url, |bytes: &[u8]| Ok(page.feed(bytes, &mut take)?)).await?;
    Ok((page.finish(take)?, events))
}

/// Lists once, from `Listing` to `Listed`, with no retry.
pub async fn list<W: Slim>(client: &Client, target: &Target) -> Result<Vec<Event<W::Fact>>, Error> {
    let (mut events, mut token) = (vec![Event::Listing], String::new());
    loop {
        let (meta, more) = page::<W>(client, target, &token).await?;
        events.extend(more);
        token = meta.next;
        if token.is_empty() {
            events.push(Event::Listed);
            return Ok(events);
        }
    }
}

/// The same from the API server's cache, which is much faster and may be a moment behind.
pub async fn list_cached<W: Slim>(client: &Client, target: &Target) -> Result<(Vec<Event<W::Fact>>, String), Error> {
    let (meta, events) = read::<W>(&client.with_deadline(CACHED_DEADLINE), target, &target.cached()?).await?;
    Ok(([Event::Listing].into_iter().chain(events).chain([Event::Listed]).collect(), meta.resource_version))
}

/// Lists, then watches, until the receiver is dropped. `failed` is called for each failure, all of which are retried.
pub async fn watch<W: Slim, M>(
    client: Client,
    target: Target,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event<W::Fact>) -> M,
    failed: impl Fn(),
) {
    Watcher::new(client, target, sender, wrap, failed).run::<W>().await;
}

/// The same for a watch that every node holds. Each request lasts so many seconds, and one that dies silently goes
/// unnoticed for as long.
pub async fn watch_for<W: Slim, M>(
    seconds: Range<u32>,
    client: Client,
    target: Target,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event<W::Fact>) -> M,
    failed: impl Fn(),
) {
    Watcher { seconds, ..Watcher::new(client, target, sender, wrap, failed) }.run::<W>().await;
}

/// Watches from a version, and returns when only a new list can go on.
pub async fn resume<W: Slim, M>(
    client: Client,
    target: Target,
    version: String,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event<W::Fact>) -> M,
    failed: impl Fn(),
) {
    Watcher { version, ..Watcher::new(client, target, sender, wrap, failed) }.follow::<W>().await;
}

struct Watcher<M, Wrap, Failed> {
    client: Client,
    target: Target,
    sender: mpsc::Sender<M>,
    wrap: Wrap,
    failed: Failed,
    retry: Retry,
    version: String,
    seconds: Range<u32>,
}

impl<M, Wrap, Failed: Fn()> Watcher<M, Wrap, Failed> {
    fn new(client: Client, target: Target, sender: mpsc::Sender<M>, wrap: Wrap, failed: Failed) -> Self {
        let retry = Retry::new(format!("watch {target}"));
        Self { client, target, sender, wrap, failed, retry, version: String::new(), seconds: WATCH_SECONDS }
    }

    async fn run<W: Slim>(mut self)
    where
        Wrap: Fn(Event<W::Fact>) -> M,
    {
        let sender = self.sender.clone();
        let following = async {
            loop {
                self.relist::<W>().await;
                self.follow::<W>().await;
            }
        };
        tokio::select! {
            () = sender.closed() => {}
            () = following => {}
        }
    }

    async fn emit<T>(&mut self, event: Event<T>)
    where
        Wrap: Fn(Event<T>) -> M,
    {
        _ = self.sender.send((self.wrap)(event)).await;
    }

    async fn pause(&mut self, error: &Error) {
        (self.failed)();
        tokio::time::sleep(self.retry.failed(error, &self.target.fix(error))).await;
    }

    async fn relist<W: Slim>(&mut self)
    where
        Wrap: Fn(Event<W::Fact>) -> M,
    {
        let mut token = String::new();
        loop {
            if token.is_empty() {
                self.emit(Event::Listing).await;
            }
            match page::<W>(&self.client, &self.target, &token).await {
                Ok((meta, events)) => {
                    for event in events {
                        self.emit(event).await;
                    }
                    (token, self.version) = (meta.next, meta.resource_version);
                    if token.is_empty() {
                        return self.emit(Event::Listed).await;
                    }
                }
                Err(error) => {
                    // Any other failure leaves the pages so far good.
                    if matches!(error.code(), Some(400 | 410)) {
                        token.clear();
                    }
                    self.emit(Event::Interrupted).await;
                    self.pause(&error).await;
                }
            }
        }
    }

    /// Watches from the last version seen, and returns when only a new list can go on.
    async fn follow<W: Slim>(&mut self)
    where
        Wrap: Fn(Event<W::Fact>) -> M,
    {
        let (mut interrupted, mut unbroken) = (false, true);
        loop {
            let started = Instant::now();
            let ended = self.connection::<W>(interrupted, unbroken).await;
            unbroken = ended.is_ok() && started.elapsed() >= Duration::from_secs(self.seconds.start.into());
            let Err(error) = ended else {
                interrupted = false;
                continue;
            };
            interrupted = true;
            self.emit(Event::Interrupted).await;
            self.pause(&error).await;
            // 404: the CRD was removed. 410: the version is gone. 504: it is too new.
            if matches!(error.code(), Some(404 | 410 | 504)) {
                return;
            }
        }
    }

    /// Fails if the server is behind the last version seen, as after a restore of etcd, which ends every watch. The
    /// server would accept a watch from that version, and send nothing.
    async fn check_version(&mut self) -> Result<(), Error> {
        let Envelope { metadata } = self.client.get(&self.target.page(Some(1), "")?).await?;
        match (metadata.resource_version.parse::<u64>(), self.version.parse::<u64>()) {
            (Ok(current), Ok(seen)) if current < seen => {
                let message = format!("the API server has gone back from version {seen} to {current}");
                Err(Status::failure(&message, "Expired").with_code(410).into())
            }
            _ => Ok(()),
        }
    }

    /// One watch request, from its start to its end. Unless it `is_sound`, the version to start from is checked.
    async fn connection<W: Slim>(&mut self, interrupted: bool, mut is_sound: bool) -> Result<(), Error>
    where
        Wrap: Fn(Event<W::Fact>) -> M,
    {
        let seconds = fastrand::u32(self.seconds.clone());
        let (url, length) = (self.target.watch(&self.version, seconds)?, Duration::from_secs(seconds.into()));
        let client = self.client.clone();
        let mut body = client.stream(&url).await?;
        let started = Instant::now();
        let mut catching_up = interrupted;
        let mut pending: Vec<u8> = Vec::new();
        loop {
            let patience = length.saturating_sub(started.elapsed()) + WATCH_SLACK;
            let next = client.next_frame(&mut body, patience);
            tokio::pin!(next);
            // The server sends what was missed, or its refusal, at once. Until then the facts are still behind.
            let proven = started + Duration::from_millis(250);
            let frame = tokio::select! {
                biased;
                () = tokio::time::sleep_until(proven), if catching_up || !is_sound || self.retry.is_failing() => {
                    if !std::mem::replace(&mut is_sound, true) {
                        self.check_version().await?;
                    }
                    self.retry.succeeded();
                    if std::mem::take(&mut catching_up) {
                        self.emit(Event::Resumed).await;
                    }
                    continue;
                }
                frame = &mut next => frame?,
            };
            let Some(frame) = frame else {
                let early = std::io::Error::other("it closed the watch at once");
                return if started.elapsed() < Duration::from_secs(1) { Err(client.transport(&early)) } else { Ok(()) };
            };
            let data = frame.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                pending.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let event = self.decode::<W>(&pending)?;
                    pending.clear();
                    if let Some(event) = event {
                        self.emit(event).await;
                    }
                }
            }
        }
    }

    fn decode<W: Slim>(&mut self, line: &[u8]) -> Result<Option<Event<W::Fact>>, Error> {
        let problem = match serde_json::from_slice::<Line<'_, W>>(line) {
            Ok(Line { kind: "ADDED" | "MODIFIED", object }) => {
                object.identity().1.clone_into(&mut self.version);
                return Ok(Some(put(object)));
            }
            other => other.err(),
        };
        let Line { kind, object: Envelope { mut metadata } } = serde_json::from_slice(line)?;
        if kind == "ERROR" {
            let status =
                serde_json::from_slice(line).map_or_else(|_| Status::default(), |line: Line<'_, _>| line.object);
            let code = if status.code == 0 { 410 } else { status.code };
            return Err(Status { code, message: one_line(&status.message, 400), ..status }.into());
        }
        self.version = std::mem::take(&mut metadata.resource_version);
        Ok(match (kind, problem) {
            ("DELETED", _) => Some(Event::Delete(Key { namespace: metadata.namespace, name: metadata.name })),
            ("ADDED" | "MODIFIED", Some(problem)) => Some(unreadable(&self.target, metadata, &problem)),
            _ => None,
        })
    }
}
