//! The monitor as the chart deploys it: its arguments, volumes and RBAC.

use std::{fs, process::Command};

use taintgate_e2e::prelude::*;
use taintgate_testbed::{operator::binary, process::Output, repository, tls::write_certificate, tools::Kit};

use crate::{
    cronjob::{JOBS, cronjob},
    receiver::Receiver,
    scene::{Scene, deliveries, logged},
};

async fn template(values: Value) -> Output {
    let mut helm = Command::new(Kit::helm().program("helm"));
    helm.args(["template", "taintgate", "--namespace=watch", "--kube-version=1.34.0", "--values=-"]);
    helm.arg(repository("deploy/helm/taintgate")).env("KUBECONFIG", "/dev/null");
    let base = json!({"image": {"repository": "example.invalid/taintgate"}, "webhook": {"enabled": false}});
    Output::of(helm, &base.merged(values).to_string()).await
}

/// The monitor's objects.
async fn render(values: Value) -> Vec<Value> {
    let objects = api::documents(&template(values).await.ok());
    objects.into_iter().filter(|object| api::name(object).starts_with("taintgate-monitor")).collect()
}

/// Applies the monitor's objects, and runs its container as a kubelet of `node` would. `sources` are the keys of
/// Secrets and ConfigMaps, as `NAME/KEY`.
async fn deploy(scene: &Scene, monitor: Value, node: &str, sources: Value) -> Operator {
    let objects = render(json!({"monitor": monitor.merged(json!({"enabled": true}))})).await;
    for object in &objects {
        scene.api.apply(object).await;
    }
    let template =
        objects.iter().map(|object| &object["spec"]["template"]).find(|template| !template.is_null()).unwrap();
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    let admitted =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "watch"}, "spec": pod});
    scene.api.dry_run(&admitted).await.expect("the restricted profile to admit the pod");

    let mut args: Vec<String> = items(&container["args"]).iter().map(|arg| text(arg).replace("$$", "$")).collect();
    // The bed gives a loopback address instead.
    args.retain(|arg| !arg.starts_with("--metrics-addr"));
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let folder = scene.file("volume");
        fs::create_dir(&folder).unwrap();
        for (source, name) in [(&volume["secret"], "secretName"), (&volume["configMap"], "name")] {
            for item in items(&source["items"]) {
                let contents = &sources[format!("{}/{}", text(&source[name]), text(&item["key"]))];
                fs::write(format!("{folder}/{}", text(&item["path"])), text(contents)).unwrap();
            }
        }
        args.iter_mut().for_each(|arg| *arg = arg.replace(text(&mount["mountPath"]), &folder));
    }
    let own_node = items(&container["env"])
        .iter()
        .find(|variable| variable["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName");
    let (variable, program) = (format!("{}={node}", text(&own_node.unwrap()["name"])), binary("taintgate"));
    let command: Vec<&str> =
        [&*variable, program.to_str().unwrap()].into_iter().chain(args.iter().map(|arg| &**arg)).collect();
    let token = scene.token("watch", text(&pod["serviceAccountName"])).await;
    Operator::spawn_program(scene, "env".as_ref(), &scene.write_kubeconfig(&scene.url, &token, "watch"), &command)
        .ready()
        .await
}

#[tokio::test]
async fn both_forms_work_with_the_charts_own_arguments_and_rights() {
    let (scene, mut receiver) = (Scene::with_nodes(&["n1", "n2"]).await, Receiver::down());
    scene.api.create(&namespace("watch").labelled("pod-security.kubernetes.io/enforce", "restricted")).await;
    scene.api.create(&cronjob("sweep").spec(json!({"concurrencyPolicy": "Replace"}))).await;
    let tls = scene.scratch("tls");
    let client = scene.scratch("client");
    let (certificate, key) = (write_certificate(&client), fs::read_to_string(client.join("tls.key")).unwrap());
    let sources = json!({"trust/ca.crt": write_certificate(&tls), "login/bearer": "t0k", "me/tls.crt": certificate, "me/tls.key": key});
    receiver.trusted = Some(client);
    receiver.listen(Some(&tls)).await;
    let values = json!({
        "selector": "kubernetes.io/os in (linux, windows)", "includeKeys": ["*"], "excludeKeys": ["noise.io/*"],
        "endpoint": {
            "url": format!("https://{}/$$(NODE_NAME)", receiver.address),
            "token": {"secretName": "login", "key": "bearer"}, "ca": {"configMapName": "trust"},
            "clientCertificate": {"secretName": "me"},
        },
        "replicas": 2, "reportReady": true, "env": [{"name": "NO_PROXY", "value": "*"}],
        "cronJob": {"name": "sweep", "namespace": "default", "debounce": "100ms", "allowReplace": true},
        "state": {"existingClaim": "monitor"},
    });
    let monitor = deploy(&scene, values, "n1", sources).await;
    eventually("a Job", 1, async || deliveries(&monitor, "cronjob", "delivered").await).await;
    scene.label("n2", "a", "1").await;
    eventually("another", 2, async || deliveries(&monitor, "cronjob", "delivered").await).await;
    assert_eq!(scene.api.list(JOBS).await.len(), 1);
    scene.agrees(&monitor, &receiver).await;
    eventually("the log", 3, async || logged(&monitor).len()).await;
    let head = &receiver.posts()[0].head;
    assert_eq!((head.uri.path(), head.headers["authorization"].to_str().unwrap()), ("/$$(NODE_NAME)", "Bearer t0k"));
    assert!(monitor.stop().await.success());

    let account = "--as=system:serviceaccount:watch:taintgate-monitor";
    for denied in
        ["patch nodes", "get cronjobs/other", "create jobs --namespace=watch", "list secrets --namespace=watch"]
    {
        let args: Vec<&str> = ["auth", "can-i", account].into_iter().chain(denied.split(' ')).collect();
        assert_eq!(scene.kubectl(&args).await.stdout.trim(), "no", "{denied}");
    }

    let monitor = deploy(&scene, json!({"kind": "DaemonSet", "skipReplay": true}), "n2", json!({})).await;
    for name in ["n1", "n2"] {
        scene.label(name, "b", "1").await;
    }
    let first = found("a report", async || logged(&monitor).into_iter().next()).await;
    assert_eq!((text(&first["node"]), text(&first["event"])), ("n2", "changed"));
}

#[tokio::test]
async fn it_is_off_by_default_and_gets_no_right_that_its_sinks_do_not_need() {
    assert_eq!(render(json!({})).await, [] as [Value; 0]);
    let rules = async |monitor: Value| -> Value {
        let objects = render(json!({"monitor": monitor, "metrics": {"serviceMonitor": {"enabled": true}}})).await;
        assert!(objects.iter().any(|object| object["kind"] == "ServiceMonitor"));
        objects
            .iter()
            .flat_map(|object| items(&object["rules"]))
            .map(|rule| json!([rule["resources"][0], rule["verbs"]]))
            .collect()
    };
    assert_eq!(rules(json!({"enabled": true})).await, json!([["nodes", ["list", "watch"]]]));
    let with_jobs = json!([["nodes", ["list", "watch"]], ["cronjobs", ["get"]], ["jobs", ["create", "list"]]]);
    assert_eq!(rules(json!({"enabled": true, "cronJob": {"name": "sweep"}})).await, with_jobs);
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_when_the_chart_is_rendered() {
    let cases = [
        (json!({"logging": false}), "nowhere to report to"),
        (json!({"endpoint": {"token": {"secretName": "a"}}}), "needs monitor.endpoint.url"),
        (json!({"endpoint": {"url": "inventory", "ca": {"secretName": "a"}}}), "starts with https://"),
        (json!({"kind": "DaemonSet", "state": {"existingClaim": "a"}}), "cannot share"),
        (json!({"includeKeys": ["^pool$"]}), "includeKeys"),
    ];
    for (monitor, message) in cases {
        let error = template(json!({"monitor": monitor.merged(json!({"enabled": true}))})).await.err();
        assert!(error.contains(message), "{error}");
    }
}
