//! Runs the watch of NodeTaintOverrides.

use prometheus_client::metrics::counter::Counter;
use taintgate_cluster::{Client, now};
use taintgate_core::{
    engine::{Engine, Input},
    facts::{index::Event, overrides::Override},
};
use taintgate_gate_client::overrides;
use tokio::{sync::mpsc, task::AbortHandle};

use crate::event_loop::Message;

/// An event, and the number of the watch that sent it. Those of a stopped watch may still be in the channel.
pub struct Numbered(u64, Event<Override>);

#[derive(Default)]
pub struct OverrideWatch {
    running: Option<AbortHandle>,
    started: u64,
}

impl OverrideWatch {
    /// Lists them anew, and has the engine wait for that. In Nidhogg's place no custom resource is read.
    pub fn restart(&mut self, engine: &mut Engine, client: &Client, sender: &mpsc::Sender<Message>, failures: Counter) {
        self.stop();
        if engine.rules().settings.nidhogg.is_none() {
            engine.handle(Input::AwaitOverrides, now());
            let number = self.started;
            let wrap = move |event| Message::Override(Numbered(number, event).into());
            let following = overrides::follow(client.clone(), sender.clone(), wrap, move || _ = failures.inc());
            self.running = Some(tokio::spawn(following).abort_handle());
        }
    }

    pub fn stop(&mut self) {
        self.started += 1;
        self.running.take().inspect(|task| task.abort());
    }

    pub fn take(&self, engine: &mut Engine, Numbered(number, event): Numbered) {
        if number == self.started {
            engine.handle(Input::Override(event), now());
        }
    }
}
