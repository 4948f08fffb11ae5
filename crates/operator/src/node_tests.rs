//! Carries out the requests that test new nodes and replace bad ones. Each ends in an input for the engine.

use taintgate_base::{
    Text,
    job::{is_over, version_of},
    text::one_line,
};
use taintgate_cluster::{Client, Error, jobs::Jobs, retry::Retry};
use taintgate_core::{
    decide::{JobOrder, NodeJob, TEMPLATE_VERSION},
    engine::{Input, Outcome, Replacement},
};
use taintgate_gate_client::{node_claims, workload_pods};

use crate::metrics::{Failure, Metrics};

const NO_JOBS: &str = "the operator may not run Jobs; set the chart's jobs.enabled";
const NO_REPLACEMENT: &str = "the operator may not get and delete NodeClaims; set the chart's replace.enabled";

pub struct Done {
    pub input: Input,
    kind: Failure,
    /// A failure that trying again may get past.
    error: Option<Error>,
}

impl Done {
    /// `result` holds the cause and the fix of a refusal that the request itself has found.
    fn of(kind: Failure, result: Result<Result<(), String>, Error>, input: impl FnOnce(Outcome) -> Input) -> Self {
        let refused = |why: &str| Outcome::Refused(one_line(why, 500).into());
        let (outcome, error) = match result {
            Ok(Ok(())) => (Outcome::Done, None),
            Ok(Err(why)) => (refused(&why), None),
            Err(error) if error.lacks_permission() => {
                (refused(if matches!(kind, Failure::Job) { NO_JOBS } else { NO_REPLACEMENT }), None)
            }
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => (refused(&error.to_string()), None),
            Err(error) => (Outcome::Unknown, Some(error)),
        };
        Self { input: input(outcome), kind, error }
    }
}

pub async fn order_job(client: Client, namespace: Option<Text>, node: Text, order: JobOrder) -> Done {
    let mut is_in_service = false;
    let carry_out = async {
        let Some(namespace) = &namespace else { return Ok(Err(NO_JOBS.to_owned())) };
        let jobs = Jobs { client: &client, namespace };
        match &order {
            JobOrder::Stop(name) => jobs.stop(name).await.map(Ok),
            JobOrder::Start(job) => {
                is_in_service =
                    workload_pods::list_all(&client, &node).await?.iter().any(|pod| job.is_preceded_by(pod));
                if is_in_service { Ok(Ok(())) } else { start(jobs, job).await }
            }
        }
    };
    let result = carry_out.await;
    Done::of(Failure::Job, result, |outcome| Input::JobOrdered { node, order, outcome, is_in_service })
}

/// It is asked only while the Job has no pod that runs or has a result.
async fn start(jobs: Jobs<'_>, job: &NodeJob) -> Result<Result<(), String>, Error> {
    let manifest = match jobs.template(&job.template).await?.and_then(|stored| job.manifest(&stored)) {
        Ok(manifest) => manifest,
        Err(why) => return Ok(Err(why)),
    };
    let version = |job: &serde_json::Value| job["spec"]["template"]["metadata"]["labels"][TEMPLATE_VERSION].clone();
    match jobs.find(&job.name).await? {
        None => {}
        // Its pod was interrupted, or its PodTemplate has been corrected.
        Some(stored) if is_over(&stored) || version(&stored) != version(&manifest) => jobs.stop(&job.name).await?,
        // This is shown only while there is no pod.
        Some(_) => {
            let look = format!("kubectl -n {} describe job {}", jobs.namespace, job.name);
            return Ok(Err(format!("its Job has made no pod, perhaps for a quota or pod security; see: {look}")));
        }
    }
    jobs.create(&manifest).await.map(Ok)
}

pub async fn check_template(client: Client, namespace: Option<Text>, template: Text) -> Done {
    let mut version = None;
    let check = async {
        let Some(namespace) = &namespace else { return Ok(Err(NO_JOBS.to_owned())) };
        let (jobs, any) = (Jobs { client: &client, namespace }, Text::from("taintgate-check"));
        let job = NodeJob {
            name: any.clone(),
            template: template.clone(),
            node: any.clone(),
            node_uid: any,
            tolerated: Vec::new(),
        };
        let stored = jobs.template(&template).await?;
        version = stored.as_ref().ok().and_then(version_of);
        match stored.and_then(|stored| job.manifest(&stored)) {
            Ok(manifest) => jobs.rehearse(&manifest).await.map(Ok),
            Err(why) => Ok(Err(why)),
        }
    };
    let result = check.await;
    Done::of(Failure::Job, result, |outcome| Input::PodTemplateChecked(template, outcome, version))
}

pub async fn inspect(client: Client, policy: Text, node: Text) -> Done {
    let (read, error) = match node_claims::inspect(&client, &node).await {
        Ok(read) => (Some(read), None),
        Err(error) => (None, Some(error).filter(|error| error.code() != Some(404))),
    };
    Done { input: Input::Inspected { policy, node, read }, kind: Failure::Replacement, error }
}

pub async fn replace(client: Client, replacement: Replacement) -> Done {
    let result = node_claims::delete(&client, &replacement.claim).await;
    Done::of(Failure::Replacement, result.map(Ok), |outcome| Input::Replaced(replacement, outcome))
}

pub async fn check_permission(client: Client) -> Done {
    let result = node_claims::may_delete(&client).await;
    let result = result.map(|is_allowed| is_allowed.then_some(()).ok_or_else(|| NO_REPLACEMENT.to_owned()));
    Done::of(Failure::Replacement, result, Input::ReplacePermissionChecked)
}

/// The engine sets the pace of the retries. This only keeps one problem to one log line.
pub struct Failures {
    jobs: Retry,
    replacements: Retry,
}

impl Failures {
    pub fn new() -> Self {
        Self { jobs: Retry::new("run the Jobs that test nodes"), replacements: Retry::new("replace a node") }
    }

    pub fn note(&mut self, done: &Done, metrics: &Metrics) {
        let retry = if matches!(done.kind, Failure::Job) { &mut self.jobs } else { &mut self.replacements };
        let Some(error) = &done.error else { return retry.succeeded() };
        metrics.failures(done.kind).inc();
        retry.failed(error, "");
    }
}
