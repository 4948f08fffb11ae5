//! The one task that changes the engine. It never waits for the API server: all I/O runs in other tasks.

use std::{sync::Arc, time::Duration};

use taintgate_cluster::{Client, Error, client::Lane, lease::Leadership, now, retry::Retry};
use taintgate_core::{
    engine::{Answer, Capacity, Engine, Input, News, Notice, Output},
    rules::Rules,
};
use taintgate_gate_client::{
    rival,
    watches::{Numbered, Watches},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{
    Shared,
    evictor_requests::{self, EvictorRequests},
    metrics::{Failure, Metrics},
    node_tests,
    override_watch::{self, OverrideWatch},
    policy_writes,
    reboot_events::{self, RebootEventLookup},
    report::Reporter,
    writer,
};

const CHANNEL: usize = 64;
/// The least time between two batches of status writes.
const POLICY_SPACING: Duration = Duration::from_secs(1);
/// The longest sleep. It bounds the harm of a step in the wall clock, which the engine's deadlines follow.
const TICK: Duration = Duration::from_secs(1);
/// How long a stop waits for the writes under way.
const DRAIN: Duration = Duration::from_secs(11);

pub enum Message {
    Event(Numbered),
    Override(Box<override_watch::Numbered>),
    Written(Box<writer::Done>),
    PoliciesWritten(policy_writes::Done),
    RebootEvents(reboot_events::Done),
    EvictorRequest(Box<evictor_requests::Done>),
    NodeTest(Box<node_tests::Done>),
    /// A contested taint, and who contests it.
    Rival(Box<(Notice, String)>),
}

impl From<Numbered> for Message {
    fn from(event: Numbered) -> Self {
        Self::Event(event)
    }
}

pub struct EventLoop<'a> {
    engine: Shared,
    client: Client,
    evictor_client: Client,
    leadership: Leadership,
    reporter: Reporter<'a>,
    metrics: Metrics,
    is_synced: bool,
    /// The rules that the running watches serve.
    followed: Option<Arc<Rules>>,
    watches: Watches<Message>,
    overrides: OverrideWatch,
    sender: mpsc::Sender<Message>,
    receiver: mpsc::Receiver<Message>,
    parallel: usize,
    writing: usize,
    writes_paused_until: Instant,
    write_retry: Retry,
    /// When the next batch of policy writes may start. Absent while one runs.
    policies_at: Option<Instant>,
    policy_retry: Retry,
    reboot_events: RebootEventLookup,
    evictor_requests: EvictorRequests,
    test_failures: node_tests::Failures,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        engine: Shared,
        client: Client,
        leadership: Leadership,
        reporter: Reporter<'a>,
        metrics: Metrics,
        parallel: usize,
    ) -> Result<Self, Error> {
        let (sender, receiver) = mpsc::channel(CHANNEL);
        Ok(Self {
            engine,
            watches: Watches::new(client.with_own_connections()?, sender.clone(), metrics.failures(Failure::Watch)),
            client: client.guarded_by(leadership.clone()),
            evictor_client: client.with_own_connections()?.guarded_by(leadership.clone()).in_lane(Lane::Background),
            leadership,
            reporter,
            evictor_requests: EvictorRequests::new(metrics.clone()),
            metrics,
            is_synced: false,
            overrides: OverrideWatch::default(),
            followed: None,
            sender,
            receiver,
            parallel,
            writing: 0,
            writes_paused_until: Instant::now(),
            write_retry: Retry::new("write nodes"),
            policies_at: Some(Instant::now()),
            policy_retry: Retry::new("write NodeTaintPolicies"),
            reboot_events: RebootEventLookup::new(),
            test_failures: node_tests::Failures::new(),
        })
    }

    pub async fn run(mut self) {
        let engine = self.engine.clone();
        let mut inbox = Vec::new();
        for term in self.leadership.terms() {
            engine.lock().handle(Input::Leading(term.is_leader()), now());
            if term.is_leader() {
                self.watches.follow(&[]);
                self.followed = None;
            }
            while !term.is_over() {
                let wake = self.step(&mut engine.lock(), &mut inbox);
                tokio::select! {
                    _ = self.receiver.recv_many(&mut inbox, CHANNEL) => {}
                    () = sleep_until(wake) => {}
                    () = term.ended() => {}
                }
            }
        }
        self.watches.follow(&[]);
        self.overrides.stop();
        let deadline = Instant::now() + DRAIN;
        loop {
            self.wind_down(&mut engine.lock(), &mut inbox);
            if self.writing == 0
                || tokio::time::timeout_at(deadline, self.receiver.recv_many(&mut inbox, CHANNEL)).await.is_err()
            {
                break;
            }
        }
    }

    /// Takes the last answers and tells of them, and starts no write.
    fn wind_down(&mut self, engine: &mut Engine, inbox: &mut Vec<Message>) {
        inbox.drain(..).for_each(|message| self.take(engine, message));
        while let Some(output) = engine.next_output(Capacity { notices: true, ..Capacity::default() }, now()) {
            self.carry_out(output, engine);
        }
    }

    /// Does all that can be done now, and returns when there will be more.
    fn step(&mut self, engine: &mut Engine, inbox: &mut Vec<Message>) -> Instant {
        inbox.drain(..).for_each(|message| self.take(engine, message));
        let settled = engine.catch_up(now());
        self.track_rules(engine);
        while let Some(output) = engine.next_output(self.capacity(), now()) {
            self.carry_out(output, engine);
        }
        self.reporter.review(engine);

        let moment = Instant::now();
        let sleep = engine.next_deadline(now()).map_or(TICK, |deadline| deadline.since(now()).min(TICK));
        let waits = [Some(self.writes_paused_until), self.policies_at].into_iter().flatten().filter(|at| *at > moment);
        waits.fold(if settled { moment + sleep } else { moment }, Instant::min)
    }

    fn track_rules(&mut self, engine: &mut Engine) {
        if self.followed.is_none() {
            self.overrides.restart(engine, &self.client, &self.sender, self.metrics.failures(Failure::Watch));
        }
        let rules = engine.rules();
        if !self.followed.as_ref().is_some_and(|known| Arc::ptr_eq(known, rules)) {
            self.watches.follow(&engine.index().feeds().collect::<Vec<_>>());
            self.followed = Some(Arc::clone(rules));
            self.metrics.forget_all_but(rules);
        }
        if engine.is_synced() && !std::mem::replace(&mut self.is_synced, true) {
            tracing::info!(nodes = engine.index().nodes().count(), policies = rules.gates.len(), "synced");
        }
    }

    fn take(&mut self, engine: &mut Engine, message: Message) {
        match message {
            Message::Event((watch, event)) => {
                if let Some(feed) = self.watches.feed(watch) {
                    engine.handle(Input::Watched(feed.clone(), event), now());
                }
            }
            Message::Override(event) => self.overrides.take(engine, *event),
            Message::Written(done) => {
                self.writing -= 1;
                self.writes_paused_until =
                    self.writes_paused_until.max(Instant::now() + done.pause().unwrap_or_default());
                match &done.error {
                    Some(error) => {
                        self.metrics.failures(Failure::NodeWrite).inc();
                        self.write_retry.failed(error, "");
                    }
                    None => self.write_retry.succeeded(),
                }
                if matches!(done.answer, Answer::Denied(_) | Answer::NoRoom(_)) {
                    self.metrics.failures(Failure::NodeWrite).inc();
                }
                engine.handle(Input::NodeWritten(done.write, done.answer), now());
            }
            Message::PoliciesWritten(done) => self.finish_policy_writes(engine, done),
            Message::RebootEvents(done) => self.reboot_events.finish(engine, done),
            Message::EvictorRequest(done) => self.evictor_requests.finish(engine, *done),
            Message::NodeTest(done) => {
                self.test_failures.note(&done, &self.metrics);
                engine.handle(done.input, now());
            }
            Message::Rival(named) => self.reporter.notice(named.0, Some(&named.1), engine),
        }
    }

    fn capacity(&self) -> Capacity {
        let moment = Instant::now();
        let taints = self.writing < self.parallel && self.writes_paused_until <= moment;
        Capacity {
            taints,
            records: taints && self.writing < writer::UNHURRIED,
            policies: self.policies_at.is_some_and(|at| at <= moment),
            boots: self.reboot_events.is_due(),
            pods: true,
            tests: true,
            notices: true,
        }
    }

    fn carry_out(&mut self, output: Output, engine: &Engine) {
        let (client, background) = (|| self.client.clone(), || self.client.in_lane(Lane::Background));
        let evictor = |done: evictor_requests::Done| Message::EvictorRequest(done.into());
        let test = |done: node_tests::Done| Message::NodeTest(done.into());
        let jobs_namespace = || engine.rules().settings.jobs_namespace.clone();
        match output {
            Output::WriteNode(write) => {
                self.writing += 1;
                self.spawn(writer::write(client(), write), |done| Message::Written(done.into()));
            }
            Output::WritePolicies(writes) => {
                self.policies_at = None;
                self.spawn(policy_writes::run(background(), writes), Message::PoliciesWritten);
            }
            Output::DateBoots(boots) => {
                let list = self.reboot_events.start(boots, client());
                self.spawn(list, Message::RebootEvents);
            }
            Output::ReadPods(node) => {
                self.spawn(evictor_requests::read_pods(self.evictor_client.clone(), node), evictor)
            }
            Output::Evict(eviction) => {
                self.spawn(evictor_requests::evict(self.evictor_client.clone(), eviction), evictor)
            }
            Output::CheckEvictionPermission => {
                self.spawn(evictor_requests::check_permission(self.evictor_client.clone()), evictor)
            }
            Output::OrderJob(node, order) => {
                self.spawn(node_tests::order_job(client(), jobs_namespace(), node, order), test)
            }
            Output::CheckPodTemplate(name) => {
                self.spawn(node_tests::check_template(background(), jobs_namespace(), name), test)
            }
            Output::Inspect { policy, node } => {
                self.spawn(node_tests::inspect(self.evictor_client.clone(), policy, node), test)
            }
            // What was inspected must not grow old behind --kube-api-qps.
            Output::Replace(replacement) => {
                self.spawn(node_tests::replace(self.client.in_lane(Lane::Unlimited), replacement), test)
            }
            Output::CheckReplacePermission => self.spawn(node_tests::check_permission(background()), test),
            Output::Notify(notice @ Notice { news: News::Contested { .. }, .. }) => {
                let (client, node) = (background(), notice.node.clone());
                self.spawn(async move { rival::of(&client, &node).await }, |rival| {
                    let rival =
                        rival.unwrap_or_else(|error| format!("a controller whose name cannot be read ({error})"));
                    Message::Rival(Box::new((notice, rival)))
                });
            }
            Output::Notify(notice) => self.reporter.notice(notice, None, engine),
        }
    }

    /// Runs a request in a task of its own, and has its answer come back as a message.
    fn spawn<T>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
        wrap: impl FnOnce(T) -> Message + Send + 'static,
    ) {
        let sender = self.sender.clone();
        tokio::spawn(async move {
            let message = wrap(request.await);
            sender.send(message).await
        });
    }

    fn finish_policy_writes(&mut self, engine: &mut Engine, done: policy_writes::Done) {
        done.written.into_iter().for_each(|policy| engine.handle(Input::StatusWritten(policy.into()), now()));
        done.overrides.iter().for_each(|write| self.reporter.override_written(write, engine.rules()));
        done.unwritten.into_iter().for_each(|policy| engine.handle(Input::StatusFailed(policy), now()));
        done.errors.iter().for_each(|(kind, _)| _ = self.metrics.failures(*kind).inc());
        let backoff = done.errors.last().map(|(_, error)| self.policy_retry.failed(error, ""));
        if backoff.is_none() {
            self.policy_retry.succeeded();
        }
        self.policies_at = Some(Instant::now() + backoff.unwrap_or_default().max(POLICY_SPACING));
    }
}
