//! The state file: kills, restarts and damage.

use std::fs;

use taintgate_e2e::prelude::*;

use crate::{
    receiver::{Answer, Receiver},
    scene::{Scene, logged},
};

#[tokio::test]
async fn the_payloads_add_up_to_the_truth_through_failures_hangs_and_kills() {
    let (scene, receiver) = (Scene::with_nodes(&["n0", "n1", "n2"]).await, Receiver::start().await);
    let args = ["--endpoint", &receiver.address, "--endpoint-timeout=2s", "--state-file", &scene.file("state.json")];
    let (mut changes, mut monitor) = (fastrand::Rng::with_seed(7), scene.monitor(&args).await);
    let faults = [Answer::ApplyAndFail, Answer::Hang, Answer::ApplyAndClose, Answer::Refuse(503), Answer::ApplyAndHang];
    for (round, fault) in faults.into_iter().enumerate() {
        let mut luck = fastrand::Rng::with_seed(round as u64);
        let mut first = true;
        receiver.decide(move |_| if std::mem::take(&mut first) || luck.bool() { fault } else { Answer::Accept });
        for _ in 0..30 {
            scene.churn(&mut changes).await;
        }
        receiver.gets("the fault to strike", |post| post.answer == fault).await;
        if round % 2 == 0 {
            monitor.kill();
            for _ in 0..15 {
                scene.churn(&mut changes).await;
            }
            monitor = scene.monitor(&args).await;
        } else if fault == Answer::Hang {
            monitor.logs("no answer within 2s").await;
        }
    }
    receiver.always(Answer::Accept);
    scene.agrees(&monitor, &receiver).await;
    assert!(receiver.inventory().len() > 5);
    assert!(!monitor.log().contains("damaged"));
}

#[tokio::test]
async fn a_restart_reports_what_was_missed_or_left_in_doubt_and_nothing_else() {
    let scene = Scene::with_nodes(&["changed", "deleted", "remade", "same", "undone"]).await;
    let receiver = Receiver::start().await;
    let args = ["--endpoint", &receiver.address, "--endpoint-timeout=5m", "--state-file", &scene.file("state.json")];
    let monitor = scene.monitor(&args).await;
    scene.agrees(&monitor, &receiver).await;
    let second = Operator::spawn(&scene, &scene.kubeconfig, &[&["monitor"], &args[..]].concat());
    assert_eq!(second.exit().await.code(), Some(1));
    second.logs("another monitor is using").await;

    // The receiver takes a change, and the monitor dies before it learns so.
    receiver.always(Answer::ApplyAndHang);
    scene.label("undone", "a", "1").await;
    receiver.gets("the change", |post| post.answer == Answer::ApplyAndHang).await;
    monitor.kill();
    receiver.always(Answer::Accept);
    scene.label("undone", "a", Value::Null).await;
    scene.label("changed", "a", "1").await;
    for name in ["deleted", "remade"] {
        scene.remove(name).await;
    }
    for name in ["added", "remade"] {
        scene.api.create(&node(name)).await;
    }

    let monitor = scene.monitor(&args).await;
    scene.agrees(&monitor, &receiver).await;
    let missed =
        ["added added", "changed changed", "deleted deleted", "deleted remade", "added remade", "changed undone"];
    assert_eq!(receiver.events(6), missed);

    assert!(monitor.stop().await.success());
    let monitor = scene.monitor(&args).await;
    scene.label("same", "a", "1").await;
    scene.agrees(&monitor, &receiver).await;
    assert_eq!(receiver.events(12), ["changed same"]);
}

#[tokio::test]
async fn a_damaged_state_file_is_set_aside_for_a_replay_and_an_unwritable_one_silences_nothing() {
    let scene = Scene::with_nodes(&["n1"]).await;
    let path = scene.file("state.json");
    let args = ["--state-file", &path, "--skip-replay"];
    let monitor = scene.monitor(&args).await;
    assert!(monitor.stop().await.success());
    assert_eq!(logged(&monitor).len(), 0);
    let good = fs::read_to_string(&path).unwrap();

    let damages = [
        (good[..good.len() / 2].to_owned(), "ends early"),
        (String::new(), "ends early"),
        ("token: s3cret".to_owned(), "cannot be decoded at line 1"),
        (r#"{"version":2,"layout":"new"}"#.to_owned(), "version 2"),
        (good.replace("linux", "linuy"), "checksum"),
    ];
    for (contents, cause) in damages {
        fs::write(&path, &contents).unwrap();
        let monitor = scene.monitor(&args).await;
        let line = monitor.logs(&format!("the state file {path} is damaged")).await;
        assert!(line.contains(cause) && !line.contains("s3cret"), "{line}");
        let aside = line.split_once("moved it to ").unwrap().1.split_once(',').unwrap().0;
        assert_eq!(fs::read_to_string(aside).unwrap(), contents);
        assert_eq!(found("the replay", async || logged(&monitor).pop()).await["event"], "sync");
        assert!(monitor.stop().await.success());
        assert_eq!(fs::read_to_string(&path).unwrap(), good);
    }

    let monitor = scene.monitor(&args).await;
    let draft = format!("{path}.tmp");
    found("to block the next write", async || fs::create_dir(&draft).ok()).await;
    scene.label("n1", "a", "1").await;
    monitor.logs("cannot write the state file").await;
    eventually("the report", 1, async || logged(&monitor).len()).await;
    assert!(monitor.metric(r#"taintgate_monitor_errors_total{operation="state"}"#).await > Some(0.0));
    assert_eq!(fs::read_to_string(&path).unwrap(), good);
    fs::remove_dir(&draft).unwrap();
    monitor.logs("can write the state file").await;
    assert!(fs::read_to_string(&path).unwrap().contains(r#""a":"1""#));
}
