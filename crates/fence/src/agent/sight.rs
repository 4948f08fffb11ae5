//! The agent's watches: its Node, its registration and the policies. No permit rests on them.

use taintgate_api::fence::agent::Standby;
use taintgate_base::store::{Event, Table};
use taintgate_cluster::watch::{self, Slim, Target};
use taintgate_fence_core::controller::{Node, standby};
use tokio::sync::mpsc;

use super::Shared;
use crate::wire::{self, Registration, StoredPolicy};

const WATCH_SECONDS: std::ops::Range<u32> = 600..840;

enum Message {
    Node(Event<Node>),
    /// Its resourceVersion.
    Registration(Event<String>),
    Policy(Event<StoredPolicy>),
}

pub struct Sight {
    node: Table<Node>,
    registration: Table<String>,
    policies: Table<StoredPolicy>,
    receiver: mpsc::Receiver<Message>,
}

impl Sight {
    pub fn start(shared: &Shared) -> Self {
        let (sender, receiver) = mpsc::channel(64);
        fn follow<W: Slim + 'static>(
            shared: &Shared,
            sender: &mpsc::Sender<Message>,
            target: Target,
            wrap: fn(Event<W::Fact>) -> Message,
        ) {
            let failures = shared.registration_failures.clone();
            tokio::spawn(watch::watch_for::<W, _>(
                WATCH_SECONDS,
                shared.client.clone(),
                target,
                sender.clone(),
                wrap,
                move || _ = failures.inc(),
            ));
        }
        let own = |all| Target { field_selector: format!("metadata.name={}", shared.settings.node), ..all };
        follow::<wire::Node>(shared, &sender, own(wire::nodes()), Message::Node);
        follow::<Registration>(shared, &sender, own(wire::target("nodefenceagents")), |event| {
            Message::Registration(event.map(|registration| registration.metadata.resource_version))
        });
        follow::<wire::Policy>(shared, &sender, wire::target("nodefencepolicies"), Message::Policy);
        let (node, registration, policies) = Default::default();
        Self { node, registration, policies, receiver }
    }

    /// Waits for events, and takes in all that have come.
    pub async fn changed(&mut self) {
        let mut messages = Vec::new();
        self.receiver.recv_many(&mut messages, 64).await;
        for message in messages {
            match message {
                Message::Node(event) => self.node.apply(event),
                Message::Registration(event) => self.registration.apply(event),
                Message::Policy(event) => self.policies.apply(event),
            }
        }
    }

    /// The resourceVersions of the Node and the registration. A watch that is not current shows nothing, and one that
    /// shows no object an empty version.
    pub fn versions(&self) -> [Option<String>; 2] {
        let node = self.node.values().next().map(|node| node.version.to_string());
        let registration = self.registration.values().next().cloned();
        [(self.node.is_current(), node), (self.registration.is_current(), registration)]
            .map(|(is_current, version)| is_current.then(|| version.unwrap_or_default()))
    }

    pub fn node(&self) -> Option<&Node> {
        self.node.values().next()
    }

    /// Whether the node should stand by, if the policies are known.
    pub fn standby(&self, node: &Node) -> Option<Option<Standby>> {
        let policies: Vec<_> =
            wire::oldest_first(self.policies.values()).iter().map(|stored| stored.policy.clone()).collect();
        self.policies.is_current().then(|| standby(&policies, &node.labels))
    }
}
