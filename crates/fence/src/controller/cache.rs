//! The watched Nodes and policies, and whether any NodeFence or NodeFenceRemediation exists.

use prometheus_client::metrics::counter::Counter;
use taintgate_base::store::{Event, Table};
use taintgate_cluster::{
    Client,
    watch::{self, Slim, Target},
};
use taintgate_fence_core::controller::Node;
use tokio::{sync::mpsc, time::Instant};

use super::remediation;
use crate::wire::{self, StoredPolicy};

enum Message {
    Node(Event<Node>),
    Policy(Event<StoredPolicy>),
    Fence(Event<()>),
    Request(Event<()>),
}

pub struct Cache {
    pub nodes: Table<Node>,
    pub policies: Table<StoredPolicy>,
    pub fences: Table<()>,
    /// Absent unless requests are served.
    pub requests: Option<Table<()>>,
    /// Set when the watch on Nodes breaks, until a pass takes note.
    pub lost_sight: bool,
    receiver: mpsc::Receiver<Message>,
}

impl Cache {
    /// Starts the watches. They end with the cache.
    pub fn start(client: &Client, failures: &Counter, with_requests: bool) -> Self {
        fn follow<W: Slim + 'static>(
            (client, sender, failures): (Client, mpsc::Sender<Message>, Counter),
            target: Target,
            wrap: fn(Event<W::Fact>) -> Message,
        ) {
            tokio::spawn(watch::watch::<W, _>(client, target, sender, wrap, move || _ = failures.inc()));
        }
        let (sender, receiver) = mpsc::channel(1024);
        let shared = || (client.clone(), sender.clone(), failures.clone());
        follow::<wire::Node>(shared(), wire::nodes(), Message::Node);
        follow::<wire::Policy>(shared(), wire::target("nodefencepolicies"), Message::Policy);
        follow::<wire::Fence>(shared(), wire::target("nodefences"), |event| Message::Fence(event.map(drop)));
        let requests = with_requests.then(|| {
            follow::<remediation::Stored>(shared(), remediation::all(), |event| Message::Request(event.map(drop)));
            Table::default()
        });
        let (nodes, policies, fences) = Default::default();
        Self { nodes, policies, fences, requests, lost_sight: false, receiver }
    }

    pub fn is_current(&self) -> bool {
        self.nodes.is_current() && self.policies.is_current() && self.fences.is_current()
    }

    /// Takes in events until the deadline, or until anything but a Node changes.
    pub async fn follow_until(&mut self, deadline: Instant) {
        while let Ok(Some(message)) = tokio::time::timeout_at(deadline, self.receiver.recv()).await {
            let urgent = !matches!(message, Message::Node(_));
            self.apply(message);
            if urgent || Instant::now() >= deadline {
                return;
            }
        }
    }

    /// Takes in the events that have arrived.
    pub fn catch_up(&mut self) {
        for _ in 0..self.receiver.len() {
            if let Ok(message) = self.receiver.try_recv() {
                self.apply(message);
            }
        }
    }

    fn apply(&mut self, message: Message) {
        match message {
            Message::Node(event) => {
                self.lost_sight |= matches!(event, Event::Interrupted);
                self.nodes.apply(event);
            }
            Message::Policy(event) => self.policies.apply(event),
            Message::Fence(event) => self.fences.apply(event),
            Message::Request(event) => self.requests.get_or_insert_default().apply(event),
        }
    }
}
