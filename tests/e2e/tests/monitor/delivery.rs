//! The HTTP sink against an endpoint that is down, refuses, hangs and recovers.

use std::fs;

use taintgate_e2e::prelude::*;
use taintgate_testbed::tls::write_certificate;

use crate::{
    receiver::{Answer, Receiver},
    scene::{Scene, deliveries, logged, more, pending},
};

#[tokio::test]
async fn an_outage_folds_into_one_payload_a_node_and_neither_delays_nor_repeats_the_log() {
    let (scene, mut receiver) = (Scene::with_nodes(&["n1", "n2", "n3"]).await, Receiver::down());
    let monitor = scene.monitor(&["--endpoint", &receiver.address]).await;
    assert!(monitor.logs("cannot report node").await.contains("Connection refused"));

    scene.remove("n3").await;
    for round in 0..20 {
        scene.label("n1", "round", round.to_string()).await;
        eventually("the log to keep up", 5 + round, async || logged(&monitor).len()).await;
    }
    eventually("one pending difference a node", 2, async || pending(&monitor, "http").await).await;
    assert!(monitor.metric(r#"taintgate_monitor_lag_seconds{sink="http"}"#).await > Some(0.0));
    // A report that was on its way when the last change came has failed by then.
    more(&monitor, 3, "http", "failed").await;

    receiver.listen(None).await;
    scene.agrees(&monitor, &receiver).await;
    assert_eq!(receiver.events(0), ["sync n1", "sync n2"]);
    assert_eq!((logged(&monitor).len(), deliveries(&monitor, "http", "delivered").await), (24, 2));
    monitor.logs("again").await;
    assert_eq!(monitor.log().matches("Connection refused").count(), 1);
}

#[tokio::test]
async fn a_failed_delivery_is_retried_when_the_endpoint_allows_and_holds_up_no_other_node() {
    let (scene, receiver) = (Scene::with_nodes(&["n1", "n2"]).await, Receiver::start().await);
    let mut answers = [500, 302, 429].map(Answer::Refuse).into_iter();
    receiver.decide(move |report| if report["node"] == "n1" { answers.next() } else { None }.unwrap_or(Answer::Accept));
    let monitor = scene.monitor(&["--endpoint", &receiver.address, "--endpoint-timeout=5m"]).await;
    scene.agrees(&monitor, &receiver).await;
    let tries: Vec<_> = receiver.posts().into_iter().filter(|post| post.payload["node"] == "n1").collect();
    assert_eq!((tries.len(), deliveries(&monitor, "http", "failed").await), (4, 3));
    assert!(tries.iter().all(|post| post.payload == tries[0].payload));
    assert!(tries[3].at - tries[2].at >= Duration::from_secs(2), "Retry-After was not honoured");

    receiver
        .decide(|report| if text(&report["node"]).starts_with("bad") { Answer::Refuse(422) } else { Answer::Accept });
    for n in 0..30 {
        scene.api.create(&node(&format!("bad{n}"))).await;
    }
    let created = Instant::now();
    scene.label("n2", "b", "1").await;
    let passed = receiver.gets("n2's change", |post| post.payload["labelsAdded"]["b"] == "1").await;
    assert!(passed.at - created < Duration::from_secs(5), "the rejected nodes held n2 up");
    receiver.always(Answer::Accept);
    scene.agrees(&monitor, &receiver).await;

    let applied = receiver.applied().len();
    receiver.decide(|payload| if payload["node"] == "n1" { Answer::Hang } else { Answer::Accept });
    scene.label("n1", "a", "1").await;
    receiver.gets("n1's change", |post| post.answer == Answer::Hang).await;
    scene.label("n1", "a", "2").await;
    scene.label("n2", "a", "1").await;
    eventually("n2 to pass", ["changed n2"], async || receiver.events(applied)).await;
    let hanging = receiver.posts().iter().filter(|post| post.answer == Answer::Hang).count();
    assert_eq!(hanging, 1, "n1's second change must wait for its first");
    assert!(monitor.stop().await.success());
    monitor.logs("not yet reported").await;

    let (url, ca) = (format!("https://{}", receiver.address), scene.file("ca.crt"));
    fs::write(&ca, write_certificate(&scene.scratch("tls"))).unwrap();
    let mistaken = scene.monitor(&["--endpoint", &url, "--endpoint-ca-file", &ca]).await;
    assert!(mistaken.logs("cannot report node").await.contains("write http:// in --endpoint"));
}

#[tokio::test]
async fn https_takes_a_ca_and_a_token_that_both_rotate_and_no_secret_is_logged() {
    let (scene, mut receiver) = (Scene::with_nodes(&["n1"]).await, Receiver::down());
    let (served, ca, token) = (scene.scratch("tls"), scene.file("ca.crt"), scene.file("token"));
    let certificate = write_certificate(&served);
    fs::write(&ca, write_certificate(&scene.scratch("other"))).unwrap();
    fs::write(&token, "old-s3cret\n").unwrap();
    receiver.always(Answer::Refuse(401));
    receiver.listen(Some(&served)).await;
    let url = format!("https://{}/path-s3cret?key=s3cret", receiver.address);
    let monitor =
        scene.monitor(&["--endpoint", &url, "--endpoint-ca-file", &ca, "--endpoint-token-file", &token]).await;
    assert!(monitor.logs("invalid peer certificate").await.contains("--endpoint-ca-file"));
    assert_eq!(receiver.posts().len(), 0);

    fs::write(&ca, certificate).unwrap();
    receiver.gets("the token", |post| post.head.headers["authorization"] == "Bearer old-s3cret").await;
    monitor.logs("401 Unauthorized; check --endpoint-token-file").await;
    fs::write(&token, "new-s3cret\r\n").unwrap();
    receiver.always(Answer::Accept);
    scene.label("n1", "a", "1").await;
    receiver.gets("the new token", |post| post.head.headers["authorization"] == "Bearer new-s3cret").await;
    scene.agrees(&monitor, &receiver).await;

    let url = format!("https://me:s3cret@{}", receiver.address);
    let second = scene.monitor(&["--endpoint", &url, "--endpoint-ca-file", &ca]).await;
    receiver.gets("the URL's login", |post| post.head.headers["authorization"] == "Basic bWU6czNjcmV0").await;
    for monitor in [monitor, second] {
        let told = monitor.log() + &monitor.http("/metrics").await.1;
        assert!(!told.contains("s3cret") && !told.contains("bWU6"), "{told}");
    }
}
