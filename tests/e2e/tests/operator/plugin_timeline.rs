//! `kubectl ntp timeline`.

use crate::*;

/// Each requirement's state, with a star if it came last.
fn ends(timeline: &Value) -> Vec<String> {
    let end = |leg: &Value| {
        let step = items(&leg["steps"]).last().unwrap();
        format!(
            "{}{}",
            step["why"].as_str().unwrap_or(text(&step["state"])),
            if leg["last"] == true { "*" } else { "" }
        )
    };
    items(&timeline["requirements"]).iter().map(end).collect()
}

async fn seconds(count: usize) {
    for _ in 0..count {
        next_second().await;
    }
}

#[tokio::test]
async fn it_marks_what_came_last_and_what_it_cannot_know() {
    let world = World::start().await;
    let spec = json!({"mode": "Startup", "resources": ["cpu"]});
    let agents = ["quick", "slow"].map(|name| daemon_set(name).tolerating_all());
    world.enforce(agents.into_iter().chain([policy("gate", &["quick", "slow"]).spec(spec)])).await;
    let mut kubelets = Vec::new();
    for (name, clock) in [("n1", 0), ("n2", 0), ("behind", -300), ("held", 0)] {
        kubelets.push(
            world
                .join(node(name).tainted(&[T]).labelled("clock", &i32::abs(clock).to_string()))
                .await
                .with_clock(clock.into()),
        );
    }
    for kubelet in &kubelets {
        kubelet.start("quick").await;
    }
    seconds(2).await;
    for kubelet in &kubelets[..3] {
        kubelet.start("slow").await;
        world.expect_taints(&kubelet.name, NONE).await;
    }
    let untimed = "Kubernetes keeps no time for it";
    let timeline = async |node| ntp_json(&world, &["timeline", node]).await.0;
    let n1 = timeline("n1").await;
    assert_eq!(ends(&n1), ["Done", "Done*", untimed]);
    let ready = condition_of(&kubelets[0].pod("slow").await, "Ready")["lastTransitionTime"].clone();
    assert_eq!(
        (&n1["start"], &n1["requirements"][1]["steps"][2]["at"]),
        (&world.node("n1").await["metadata"]["creationTimestamp"], &ready)
    );
    assert_eq!(ends(&timeline("held").await), ["Done", "Waiting", untimed]);
    assert_eq!(ends(&timeline("behind").await)[0], "before the join, by the node's clock");

    let (fleet, code) = ntp_json(&world, &["timeline", "-l", "clock=0"]).await;
    let slow = &fleet["requirements"][0];
    assert_eq!(
        json!([slow["name"], slow["timed"], slow["last"], slow["waiting"], code]),
        json!(["DaemonSet kube-system/slow", 2, 2, 1, 0])
    );
    let times =
        [&n1, &timeline("n2").await].map(|timeline| timeline["requirements"][1]["steps"][2]["seconds"].as_u64());
    assert_eq!(
        [&slow["p50Seconds"], &slow["p95Seconds"]].map(Value::as_u64),
        [times[0].min(times[1]), times[0].max(times[1])]
    );

    for args in [&["timeline", "n1"][..], &["timeline", "held"], &["timeline", "behind"], &["timeline"]] {
        let plain = ntp(&world, args).await.ok();
        println!("{plain}");
        assert!(plain.lines().all(|line| line.chars().count() <= 80) && !plain.contains('\u{1b}'));
    }
    assert_says(&shell(&world, "CLICOLOR_FORCE=1 kubectl ntp timeline n1").await.ok(), &["\u{1b}[33m", "last"]);
    assert_says(&ntp(&world, &["timeline", "-l", "clock=1"]).await.err(), &["matches no node"]);

    seconds(4).await;
    kubelets[0].stop("quick").await;
    kubelets[0].start("quick").await;
    kubelets[1].start("quick").await;
    assert_eq!(ends(&timeline("n1").await), ["the pod has been replaced since", "Done", untimed]);
    assert_eq!(ends(&timeline("n2").await)[0], "changed since, or on a fast clock");
}
