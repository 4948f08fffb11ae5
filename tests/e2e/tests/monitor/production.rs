//! Two replicas, a proxy, a client certificate, and the report that a node's gates have opened.

use std::fs;

use taintgate_e2e::{assert_says, prelude::*};
use taintgate_testbed::{
    history::Task,
    operator::binary,
    process::Signal,
    tls::{write_certificate, write_certificate_with},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::{
    receiver::{Answer, Receiver},
    scene::{Scene, deliveries, logged, pending},
};

async fn expect_leading(monitor: &Operator, leads: bool) {
    eventually("the leader", Some(f64::from(leads)), async || monitor.metric("taintgate_monitor_leader").await).await;
}

#[tokio::test]
async fn one_replica_reports_and_the_other_takes_over_what_it_left_undone() {
    let (scene, receiver) = (Scene::with_nodes(&["n1", "n2", "n3"]).await, Receiver::start().await);
    let files = [scene.file("a.json"), scene.file("b.json")];
    let start = async |file: &str| {
        scene
            .monitor(&[
                "--endpoint",
                &receiver.address,
                "--leader-election",
                "--leader-namespace=default",
                "--state-file",
                file,
            ])
            .await
    };
    let first = start(&files[0]).await;
    scene.agrees(&first, &receiver).await;
    let second = start(&files[1]).await;
    scene.label("n1", "a", "1").await;
    scene.agrees(&first, &receiver).await;
    assert_eq!((receiver.applied().len(), logged(&second).len()), (4, 0));
    assert_eq!(deliveries(&second, "http", "failed").await, 0, "a rate needs the series before its first failure");

    // The leader freezes with a deletion undelivered.
    receiver.always(Answer::Refuse(503));
    scene.remove("n2").await;
    first.signal(Signal::STOP);
    receiver.always(Answer::Accept);
    expect_leading(&second, true).await;
    scene.label("n1", "b", "1").await;
    scene.agrees(&second, &receiver).await;
    first.signal(Signal::CONT);
    expect_leading(&first, false).await;
    eventually("its new list", 200, async || first.http("/readyz").await.0).await;

    // The first one's file knows nothing of this label, so going by it would leave the label at the receiver.
    receiver.always(Answer::Refuse(503));
    scene.label("n1", "b", Value::Null).await;
    assert!(second.stop().await.success());
    receiver.always(Answer::Accept);
    expect_leading(&first, true).await;
    scene.agrees(&first, &receiver).await;
}

#[tokio::test]
async fn a_new_leader_that_skips_the_replay_still_reports_what_changed_lately() {
    let (scene, receiver) = (Scene::with_nodes(&["n1", "n2", "n3"]).await, Receiver::start().await);
    let args = ["--endpoint", &receiver.address, "--leader-election", "--leader-namespace=default", "--skip-replay"];
    let first = scene.monitor(&args).await;
    expect_leading(&first, true).await;
    let second = scene.monitor(&args).await;
    receiver.always(Answer::Refuse(503));
    scene.label("n1", "a", "1").await;
    scene.remove("n2").await;
    eventually("the standby to see it", Some(2.0), async || second.metric("taintgate_monitor_nodes").await).await;
    assert!(first.stop().await.success());
    receiver.always(Answer::Accept);
    eventually("the reports", ["sync n1", "deleted n2"], async || receiver.events(0)).await;
}

#[tokio::test]
async fn a_leader_that_wins_its_lease_back_forgets_nothing() {
    let (scene, receiver) = (Scene::with_nodes(&["n1", "n2", "n3"]).await, Receiver::start().await);
    let args = ["--endpoint", &receiver.address, "--leader-election", "--leader-namespace=default", "--skip-replay"];
    let monitor = scene.monitor(&args).await;
    expect_leading(&monitor, true).await;
    receiver.always(Answer::Refuse(503));
    scene.label("n1", "a", "1").await;
    scene.remove("n2").await;
    eventually("the backlog", 2, async || pending(&monitor, "http").await).await;
    monitor.signal(Signal::STOP);
    tokio::time::sleep(Duration::from_secs(11)).await;
    monitor.signal(Signal::CONT);
    eventually("a second term", 2, async || monitor.log().matches("reporting to").count()).await;
    receiver.always(Answer::Accept);
    eventually("the reports", ["sync n1", "deleted n2"], async || receiver.events(0)).await;
}

#[tokio::test]
async fn a_shared_state_file_spares_the_replay_and_a_hung_leaders_lock_stops_no_one() {
    let (scene, receiver) = (Scene::with_nodes(&["n1"]).await, Receiver::start().await);
    let file = scene.file("shared.json");
    let args =
        ["--endpoint", &receiver.address, "--leader-election", "--leader-namespace=default", "--state-file", &file];
    let first = scene.monitor(&args).await;
    scene.agrees(&first, &receiver).await;
    let second = scene.monitor(&args).await;
    assert!(first.stop().await.success());
    expect_leading(&second, true).await;
    scene.label("n1", "a", "1").await;
    eventually("the reports", ["sync n1", "changed n1"], async || receiver.events(0)).await;

    let third = scene.monitor(&args).await;
    second.signal(Signal::STOP);
    scene.label("n1", "a", "2").await;
    third.logs("reporting without it").await;
    scene.agrees(&third, &receiver).await;
}

/// Opens a tunnel to the receiver for whoever asks for `inventory.invalid:443`.
async fn tunnel(listener: TcpListener, receiver: String) {
    while let Ok((stream, _)) = listener.accept().await {
        let receiver = receiver.clone();
        tokio::spawn(async move {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await? > 2 {}
            assert!(head.starts_with("CONNECT inventory.invalid:443 "), "{head}");
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut stream, &mut TcpStream::connect(receiver).await?).await
        });
    }
}

#[tokio::test]
async fn it_goes_through_https_proxy_with_a_client_certificate_that_rotates() {
    let (scene, mut receiver) = (Scene::with_nodes(&["n1"]).await, Receiver::down());
    let [served, trusted, shown] = ["served", "trusted", "shown"].map(|name| scene.scratch(name));
    write_certificate_with(&served, &["inventory.invalid"]);
    write_certificate(&trusted);
    write_certificate(&shown);
    receiver.trusted = Some(trusted.clone());
    receiver.listen(Some(&served)).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let variable = format!("HTTPS_PROXY=http://{}", proxy.local_addr().unwrap());
    let _proxy = Task::spawn(tunnel(proxy, receiver.address.clone()));
    let start = |key: &std::path::Path| {
        let files = [("ca", served.join("tls.crt")), ("cert", shown.join("tls.crt")), ("key", key.join("tls.key"))];
        let (flags, program) =
            (files.map(|(flag, path)| format!("--endpoint-{flag}-file={}", path.display())), binary("taintgate"));
        let command = [
            &variable,
            "NO_PROXY=127.0.0.1",
            program.to_str().unwrap(),
            "monitor",
            "--endpoint=https://inventory.invalid",
        ];
        let args: Vec<&str> = command.into_iter().chain(flags.iter().map(String::as_str)).collect();
        Operator::spawn_program(&scene, "env".as_ref(), &scene.kubeconfig, &args)
    };
    let mismatched = start(&trusted);
    assert!(!mismatched.exit().await.success());
    assert_says(&mismatched.log(), &["are no pair"]);

    let monitor = start(&shown).ready().await;
    monitor.logs("check --endpoint-cert-file").await;
    assert_eq!(receiver.posts().len(), 0);
    for file in ["tls.crt", "tls.key"] {
        fs::copy(trusted.join(file), shown.join(file)).unwrap();
    }
    scene.agrees(&monitor, &receiver).await;
}

#[tokio::test]
async fn it_reports_by_opt_in_when_all_of_a_nodes_gates_have_opened() {
    let world = World::start().await;
    world
        .enforce(["cni", "csi"].into_iter().flat_map(|name| [daemon_set(name).tolerating_all(), policy(name, &[name])]))
        .await;
    let start = |flag| Operator::spawn(&world, &world.kubeconfig, &["monitor", "--exclude-keys=*", flag]).ready();
    let (asked, plain) = (start("--report-ready").await, start("--report-ready=false").await);
    let told = |monitor| -> Vec<Value> {
        logged(monitor).iter().map(|report| json!([report["event"], report["gatesOpened"]])).collect()
    };
    let kubelet = world.join(node("n1")).await;
    kubelet.start("cni").await;
    world.expect_taints("n1", ["taintgate.dev/csi"]).await;
    stays("the reports", [json!(["added", false])], QUIET, async || told(&asked)).await;

    kubelet.start("csi").await;
    eventually("the reports", [json!(["added", false]), json!(["changed", true])], async || told(&asked)).await;
    assert_eq!(told(&plain), [json!(["added", null])]);
    // One that starts just afterwards, as a new leader does, cannot know that this was reported.
    let late = start("--report-ready").await;
    eventually("the replay", [json!(["sync", true])], async || told(&late)).await;
}
