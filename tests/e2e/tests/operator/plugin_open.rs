//! `kubectl ntp open` and `close`.

use crate::*;

const OTHER: &str = "taintgate.dev/other";
const POOL: &str = "taintgate.dev/pool";

async fn open(cluster: &Cluster, args: &[&str]) -> Output {
    ntp(cluster, &[&["open", "--yes", "--for=1h", "--reason=a test"], args].concat()).await
}

/// The nodes a and b under the gates `gate` and `other`. a is in a dedicated pool.
async fn held() -> World {
    let world = World::with(Options::api_only()).await;
    let pool = policy("pool", &[]).spec(json!({"mode": "Always", "nodeSelector": {"matchLabels": {"pool": "a"}}}));
    world.enforce([health_policy("gate", json!({})), health_policy("other", json!({})), pool]).await;
    world.join(node("a").labelled("pool", "a")).await;
    world.join(node("b")).await;
    world.expect_taints("a", [T, OTHER, POOL]).await;
    world.expect_taints("b", [T, OTHER]).await;
    world
}

#[tokio::test]
async fn it_opens_what_it_is_asked_to_while_the_policies_are_applied_again_and_close_undoes_it() {
    let world = held().await;
    let said = open(&world, &["--policy", "gate", "-l", "pool=a"]).await.ok();
    assert_says(
        &said,
        &[&format!("{T}:NoSchedule will go from 1 node: a"), "Held by other policies: 1 node, by other."],
    );
    assert_eq!([world.taints("a").await, world.taints("b").await], [[OTHER, POOL], [T, OTHER]]);
    world.delete_policy("gate").await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.expect_taints("b", [T, OTHER]).await;
    assert_eq!(world.taints("a").await, [OTHER, POOL]);

    world.label("b", BYPASS, Some("true")).await;
    assert_says(
        &ntp(&world, &["why", "a"]).await.stdout,
        &["Overridden", "with pool=a until", "kubectl ntp close open-"],
    );
    let (names, all) = findings(&world).await;
    assert!(
        names.len() == 2 && names[0].starts_with("OverrideActive") && names[1] == "BypassLabel Node b",
        "{names:?}"
    );
    run_fix(&world, &all[1]).await;
    shell(&world, said.split("To undo it: ").nth(1).unwrap()).await.ok();
    world.expect_taints("a", [T, OTHER, POOL]).await;
    world.expect_taints("b", [T, OTHER]).await;

    world.api.create(&open_for_an_hour("past").spec(json!({"until": timestamp_in(-60)}))).await;
    let (opened, code) = ntp_json(&world, &["open", "--yes", "--all", "--for=1h", "--reason=r"]).await;
    assert_eq!((&opened["released"], code), (&json!(["a", "b"]), 0));
    assert_eq!(world.taints("a").await, [POOL]);
    ntp(&world, &["wait", "--timeout=0"]).await.ok();
    assert_eq!(ntp_json(&world, &["close", "--all"]).await.0["closed"][0]["name"], opened["override"]);
    world.expect_taints("b", [T, OTHER]).await;
    assert_eq!(ntp(&world, &["close", "--all"]).await.ok(), "No override is active.\n");
    let record = world.api.get(&format!("{OVERRIDES}/{}", text(&opened["override"]))).await;
    let me = world.kubectl(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await.ok();
    assert_eq!(
        record["metadata"]["annotations"],
        json!({"taintgate.dev/opened-by": me, "taintgate.dev/closed-by": me})
    );
    assert_eq!(record["spec"]["reason"], "r");
}

#[tokio::test]
async fn with_the_operator_down_it_removes_the_taints_and_an_expiry_meanwhile_counts_at_its_return() {
    let mut world = held().await;
    world.kill_operator();
    world.apply([health_policy("dry", json!({"dryRun": true})), frozen_policy("frozen", json!({}))]).await;
    let staying = ["example.com/theirs", "taintgate.dev/fencing", "taintgate.dev/orphan"];
    world.join(node("c").tainted(&[&staying[..], &[T, "taintgate.dev/dry", "taintgate.dev/frozen"]].concat())).await;

    assert_says(
        &open(&world, &["--all"]).await.ok(),
        &["no override lifts stays on 1 node: c", "Released 3 nodes", "No operator acted", "Frozen: frozen."],
    );
    assert_eq!([world.taints("a").await, world.taints("b").await].concat(), [POOL]);
    assert_eq!(world.taints("c").await, staying);

    let path = format!("{OVERRIDES}/{}", api::name(&world.api.list(OVERRIDES).await[0]));
    world.api.patch(&path, &json!({"spec": {"until": timestamp()}})).await;
    world.start_operator(&[]).await;
    world.expect_taints("b", [T, OTHER]).await;
    eventually("the state", "Expired", async || world.api.get(&path).await["status"]["state"].take()).await;
}

#[tokio::test]
async fn it_says_which_gate_keeps_a_shared_taint_and_stops_when_its_override_is_gone() {
    let mut world = held().await;
    world.enforce([health_policy("twin", json!({"taint": {"key": T}}))]).await;
    let said = open(&world, &["--policy=gate,other"]).await.ok();
    assert_says(
        &said,
        &["twin will go on holding 2 nodes", "Released 0 nodes", "Held by other policies: 2 nodes, by twin"],
    );

    world.kill_operator();
    let proxy = Proxy::before(world.api.clone()).await;
    proxy.inject(|call| if call.path.contains("nodetaintoverrides/open-") { Fault::Refuse(404) } else { Fault::None });
    assert_says(&open(&world, &["--all", "--server", &proxy.url]).await.err(), &["has been deleted"]);
    assert_eq!(world.taints("b").await, [T]);
}

#[tokio::test]
async fn a_mistake_gets_its_cause_and_creates_nothing() {
    let world = held().await;
    let config = world.scratch("config.yaml");
    std::fs::write(&config, "daemonsets: [{namespace: kube-system, name: agent}]").unwrap();
    let label = format!("kubectl label nodes -l 'pool in (a,b)' {BYPASS}=true");
    let cases: [(&[&str], &str); 11] = [
        (&[], "--all"),
        (&["--all", "--node=a"], "cannot be used with"),
        (&["--policy=gaet"], "no policy \"gaet\"; did you mean gate?"),
        (&["--policy=pool"], "mode Always"),
        (&["--node=a,absent"], "no node \"absent\""),
        (&["-l", "pool=z"], "pool=z matches no node"),
        (&["-l", ""], "pass --all"),
        (&["--all", "--for", "-5m"], "in the past"),
        (&["--all", "--for=0s"], "in the past"),
        (&["--all", "--reason= "], "say why"),
        (&["-l", "pool in (a, b)", "--config-file", config.to_str().unwrap()], &label),
    ];
    for (args, said) in cases {
        let output = open(&world, args).await;
        assert_eq!(output.code, Some(2), "{output:?}");
        assert_says(&output.stderr, &[said]);
    }
    assert_says(&ntp(&world, &["close", "absent"]).await.err(), &["no override \"absent\""]);
    assert_eq!(ntp(&world, &["close", "--all"]).await.ok(), "No override is active.\n");
    assert!(world.api.list(OVERRIDES).await.is_empty());
}

#[tokio::test]
async fn it_does_not_fight_an_operator_that_reads_no_override() {
    let mut world = held().await;
    world.proxy.inject(|call| if call.path.contains("nodetaintoverrides") { Fault::Refuse(404) } else { Fault::None });
    world.start_operator(&[]).await;
    let output = open(&world, &["--node=b"]).await;
    assert_eq!(output.code, Some(1));
    assert_says(
        &output.stdout,
        &["Still held: 1 node: b", "put the taints back", &format!("label nodes b {BYPASS}=true")],
    );
    let both = format!("{T},{OTHER}");
    assert_eq!(world.taint_history("b").await[1..], [&both, "", &both]);
}

#[tokio::test]
async fn the_on_call_role_opens_and_explains_and_touches_nothing_else() {
    let mut world = held().await;
    world.apply_file("deploy/base/on-call.yaml").await;
    world.kubectl(&["create", "serviceaccount", "paged"]).await.ok();
    let bind = async |world: &World, role| {
        let flags = [&format!("--clusterrole={role}"), "--serviceaccount=default:paged"];
        world.kubectl(&[&["create", "clusterrolebinding", role][..], &flags].concat()).await.ok()
    };
    bind(&world, "taintgate-on-call").await;
    let kubeconfig = world.write_kubeconfig(&world.url, &world.token("default", "paged").await, "default");
    let paged = async |world: &World, line: &str| {
        shell(world, &format!("kubectl {line} --kubeconfig {}", kubeconfig.display())).await
    };
    for line in
        ["ntp why", "ntp why a", "ntp timeline", "ntp open --yes --node a --for 1h --reason r", "ntp close --all"]
    {
        let output = paged(&world, line).await;
        assert!(output.code != Some(2) && output.stderr.is_empty(), "{line}: {output:?}");
    }
    for right in ["patch nodes", "patch ntp", "delete ntp", "create pods", "patch daemonsets", "get secrets"] {
        assert_eq!(paged(&world, &format!("auth can-i {right}")).await.stdout, "no\n", "{right}");
    }

    world.kill_operator();
    let output = paged(&world, "ntp open --yes --node b --for 1h --reason r").await;
    assert_says(&output.stdout.replace("\n  ", " "), &["Still held", "ClusterRole taintgate-patch-nodes"]);
    bind(&world, "taintgate-patch-nodes").await;
    paged(&world, "ntp open --yes --node b --for 1h --reason r").await.ok();
    assert_eq!(world.taints("b").await, NONE);
}

#[tokio::test]
async fn at_the_limit_it_first_says_which_nodes_may_be_tainted_instead_and_with_no_terminal_it_needs_a_yes() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"retaint": {"max": 1, "after": "0s"}}))]).await;
    for name in ["n0", "n1"] {
        let kubelet = world.join(healthy(node(name))).await;
        eventually("the record", true, async || {
            world.node(name).await["metadata"]["annotations"].to_string().contains("Released")
        })
        .await;
        kubelet.set_condition("Healthy", "False", "").await;
        world.expect_taints("n0", [T]).await;
    }
    world.expect_counts("gate", [2, 0, 1, 0]).await;
    let asked = ntp(&world, &["open", "--node=n0", "--for=1h", "--reason=r"]).await;
    assert_says(&asked.stdout, &["gate is at its retaint.max", "among 1 node: n1"]);
    assert_says(&asked.err(), &["nothing was changed", "--yes"]);
    assert!(world.api.list(OVERRIDES).await.is_empty());
    assert!(!open(&world, &["--all"]).await.ok().contains("retaint.max"));
}

#[tokio::test]
async fn it_shows_the_denial_that_kept_the_operator_from_removing_a_taint() {
    let world = held().await;
    world.proxy.inject(|call| {
        if call.method == "PATCH" && call.path.contains("/nodes/") { Fault::Refuse(422) } else { Fault::None }
    });
    let said = open(&world, &["--node=b"]).await.ok();
    assert_says(&said, &["The operator was not allowed to remove the taints", "a write to the node is denied"]);
    assert!(!said.contains("No operator acted"), "{said}");
}
