//! The CronJob sink.

use taintgate_e2e::prelude::*;

use crate::scene::{Scene, deliveries, logged, more, pending};

pub const JOBS: &str = "/apis/batch/v1/jobs";

pub fn cronjob(name: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.invalid/v1"}]});
    json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name, "namespace": "default"},
        "spec": {"schedule": "0 0 1 1 *", "jobTemplate": {
            "metadata": {"labels": {"app": "x"}, "annotations": {"note": "y"}}, "spec": {"template": {"spec": pod}},
        }},
    })
}

async fn job_names(scene: &Scene) -> Vec<String> {
    scene.api.list(JOBS).await.iter().map(|job| api::name(job).to_owned()).collect()
}

/// Waits until the monitor has started this many Jobs and owes no other.
async fn has_started(monitor: &Operator, jobs: u64) {
    let state = async || (deliveries(monitor, "cronjob", "delivered").await, pending(monitor, "cronjob").await);
    eventually("Jobs started, and nodes pending", (jobs, 0), state).await;
}

#[tokio::test]
async fn a_burst_starts_one_job_from_the_cronjob_as_it_is_then() {
    let scene = Scene::with_nodes(&["n1", "n2", "n3"]).await;
    let (proxy, name) = (Proxy::start(&scene).await, "a".repeat(52));
    let args = ["monitor", "-cronjob", &name, "--cronjob-debounce=1s"];
    let monitor = Operator::spawn(&scene, &scene.kubeconfig_for(&proxy), &args).ready().await;
    monitor.logs(&format!("CronJob default/{name}: it does not exist")).await;
    assert!(deliveries(&monitor, "cronjob", "failed").await > 0);
    eventually("the log to go on", 3, async || logged(&monitor).len()).await;

    // The answer to the first Job is lost, so the monitor asks for it twice.
    let mut first = true;
    proxy
        .inject(move |call| if call.is_write() && std::mem::take(&mut first) { Fault::LoseReply } else { Fault::None });
    let owner = scene.api.apply(&cronjob(&name)).await;
    has_started(&monitor, 1).await;
    let jobs = scene.api.list(JOBS).await;
    assert_eq!((jobs.len(), proxy.count(|call| call.is_write())), (1, 2));
    let metadata = &jobs[0]["metadata"];
    let uid = &owner["metadata"]["uid"];
    let owners = json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": uid, "controller": true}]);
    assert_eq!(metadata["ownerReferences"], owners);
    assert_eq!((text(&metadata["labels"]["app"]), text(&metadata["annotations"]["note"])), ("x", "y"));

    // The monitor is stopped meanwhile, so that these are one burst however slowly they are made.
    scene.api.apply(&cronjob(&name).spec(json!({"jobTemplate": {"spec": {"backoffLimit": 42}}}))).await;
    monitor.signal(taintgate_testbed::process::Signal::STOP);
    for round in 0..12 {
        scene.label(&format!("n{}", round % 3 + 1), "round", round.to_string()).await;
    }
    monitor.signal(taintgate_testbed::process::Signal::CONT);
    has_started(&monitor, 2).await;
    stays("the Jobs", 2, QUIET, async || scene.api.list(JOBS).await.len()).await;
    assert!(scene.api.list(JOBS).await.iter().any(|job| job["spec"]["backoffLimit"] == 42));
}

#[tokio::test]
async fn suspend_and_forbid_put_the_job_off_and_replace_ends_the_one_that_runs() {
    let scene = Scene::with_nodes(&["n1"]).await;
    let set = async |spec: Value| scene.api.apply(&cronjob("sweep").in_namespace("kube-public").spec(spec)).await;
    let template = set(json!({"suspend": true})).await["spec"]["jobTemplate"]["spec"].clone();
    let metadata = json!({"name": "unrelated", "namespace": "kube-public"});
    scene.api.create(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template})).await;
    let monitor = scene.monitor(&["--cronjob", "kube-public/sweep", "--cronjob-debounce=0s"]).await;
    monitor.logs("it is suspended").await;
    more(&monitor, 1, "cronjob", "held").await;
    assert_eq!(job_names(&scene).await, ["unrelated"]);

    set(json!({"suspend": false, "concurrencyPolicy": "Forbid"})).await;
    has_started(&monitor, 1).await;
    let first = job_names(&scene).await.remove(0);
    scene.label("n1", "a", "1").await;
    monitor.logs(&format!("Job {first} still runs")).await;
    assert_eq!(job_names(&scene).await, [&first, "unrelated"]);

    let ends = [condition("FailureTarget", "True", ""), condition("Failed", "True", "")];
    let status = json!({"status": {"startTime": timestamp(), "conditions": ends}});
    scene.api.patch(&format!("/apis/batch/v1/namespaces/kube-public/jobs/{first}/status"), &status).await;
    has_started(&monitor, 2).await;
    let second = job_names(&scene).await.into_iter().find(|name| *name != first).unwrap();

    set(json!({"concurrencyPolicy": "Replace"})).await;
    scene.label("n1", "a", "2").await;
    has_started(&monitor, 3).await;
    let left = job_names(&scene).await;
    assert!(left.len() == 3 && left.contains(&first) && !left.contains(&second) && left[2] == "unrelated", "{left:?}");
    assert_eq!(deliveries(&monitor, "cronjob", "failed").await, 0);
}
