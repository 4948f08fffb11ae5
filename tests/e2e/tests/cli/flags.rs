//! What the binaries do before they talk to any cluster.

use crate::{NO_CLUSTER, NTP, run};

const TAINTGATE: &str = "taintgate";

#[test]
fn every_command_has_help() {
    for (program, lead) in [(TAINTGATE, "taintgate"), (NTP, "kubectl ntp")] {
        let (_, help, _) = run(program, &["-help"], b"");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let commands: Vec<&str> =
            listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
        assert!(commands.len() >= 3, "{help}");
        for command in commands {
            let (code, help, _) = run(program, &[command, "--help"], b"");
            assert!(code == Some(0) && help.contains(&format!("Usage: {lead} {command}")), "{command}: {help}");
        }
    }
    assert!(run(NTP, &["completion", "bash"], b"").1.contains("cleanup"));
}

#[test]
fn bad_flags_stop_the_operator_with_the_cause() {
    let cases: [(&[&str], &str); 8] = [
        (&["--leader-election", "--leader-lease", "Bad_Name"], "write a Lease's name"),
        (&["--leader-election", "--leader-namespace", "a.b"], "write a namespace's name"),
        (&["-leader-configmap=", "-leader-namespace="], "cannot use the kubeconfig"),
        (&[], "cannot use the kubeconfig /nonexistent/kubeconfig"),
        (&["-config-file=/nonexistent/config.json"], "cannot read /nonexistent/config.json"),
        (&["--metrics-addr", "8080"], "write :PORT"),
        (&["--webhook-addr", "127.0.0.1:0"], "--webhook-cert-dir"),
        (&["--transient-taint", "a b"], "is not a key"),
    ];
    for (args, cause) in cases {
        let (code, _, error) = run(TAINTGATE, &[args, &["-kubeconfig", NO_CLUSTER]].concat(), b"");
        assert!(code != Some(0) && error.contains(cause), "{args:?}: {error}");
    }
}

#[test]
fn import_reads_a_config_however_an_editor_saved_it() {
    let config = "daemonsets:\n  - name: kiam\n    namespace: kube-system\nnodeSelector: [\"role=node\"]\ntaintRemovalDelayInSeconds: 10\n";
    let (code, expected, _) = run(NTP, &["import", "-"], config.as_bytes());
    assert_eq!(code, Some(0));
    for part in [
        "name: kube-system.kiam",
        "key: nidhogg.uswitch.com/kube-system.kiam",
        "role: node",
        "releaseDelay: 10s",
        "max: 100%",
    ] {
        assert!(expected.contains(part), "{part} is not in:\n{expected}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{config}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = "{\n\t\"daemonSets\": [{\"name\": \"kiam\", \"namespace\": \"kube-system\"}],\n\t\"nodeSelector\": {\"role\": \"node\"},\n\t\"taintRemovalDelayInSeconds\": 10\n}";
    let indented = |by: &str| config.lines().map(|line| format!("{by}{line}\n")).collect::<String>();
    let kept = [
        format!("apiVersion: v1\nkind: ConfigMap\ndata:\n  notes: hello\n  config.json: |\n{}", indented("    ")),
        format!("replicaCount: 2\nconfiguration:\n{}", indented("  ")),
    ];
    for form in kept {
        assert_eq!(run(NTP, &["import", "-"], form.as_bytes()), (Some(0), expected.clone(), String::new()), "{form}");
    }
    let [crlf, marked] = [format!("\u{feff}{}", config.replace('\n', "\r\n")), format!("---\n---\n{config}---\n")];
    for saved in [crlf.into_bytes(), marked.into_bytes(), utf16, json.into()] {
        assert_eq!(run(NTP, &["import", "-"], &saved).1, expected);
    }
}

#[test]
fn an_oversized_or_misspelt_file_is_refused_by_name() {
    let huge = vec![b'#'; 1024 * 1024 + 1];
    let policy =
        b"apiVersion: taintgate.dev/v1alpha1\nkind: NodeTaintPolicy\nmetadata: {name: a}\nspec: {daemonsets: []}\n";
    let cases: [(&[&str], &[u8], &str); 5] = [
        (&["import", "-"], &huge, "is larger than 1 MiB"),
        (&["import", "-"], b"daemonset: []", "unknown key \"daemonset\"; write daemonsets"),
        (&["plan", "-f", "-"], &huge, "is larger than 1 MiB"),
        (&["plan", "-f", "-"], policy, "unknown field spec.daemonsets"),
        (&["plan", "-f", "-"], b"kind: NodeTaintPolcy", "write NodeTaintPolicy"),
    ];
    for (args, input, cause) in cases {
        let (code, output, error) = run(NTP, args, input);
        assert!(code == Some(2) && output.is_empty() && error.contains(cause), "{args:?}: {error}");
    }
}

#[test]
fn plan_refuses_what_kubectl_apply_would_and_names_the_fix() {
    let policy = |rest: &str| format!("---\napiVersion: taintgate.dev/v1alpha1\nkind: NodeTaintPolicy\n{rest}\n");
    let spec = |spec: &str| policy(&format!("metadata: {{name: a}}\nspec: {spec}"));
    let cases: [(String, &[&str]); 9] = [
        (policy("metadata: {name: a, lables: {}}"), &["unknown field metadata.lables; write labels"]),
        (policy("metadata: {name: a, labels: {b: 1}}"), &["metadata.labels.b:", "put it in quotes"]),
        (policy("spec: {}"), &["add metadata.name"]),
        (
            spec("{nodeSelector: {matchLabels: {gpu: yes}}}"),
            &["spec.nodeSelector.matchLabels.gpu:", "put it in quotes"],
        ),
        (spec("{conditions: [{type: A, status: False}]}"), &["spec.conditions[0].status:", "put it in quotes"]),
        (spec("{relaseDelay: 1s}"), &["unknown field spec.relaseDelay; write releaseDelay"]),
        (spec("{conditions: [{type: A, staus: 'True'}]}"), &["write status"]),
        (spec("{}").repeat(2), &["NodeTaintPolicy \"a\" is given twice"]),
        // A sound file gets as far as the cluster.
        (spec("{dryRun: yes, nodeSelector: {matchLabels: {gpu: 'yes'}}}"), &["cannot use the kubeconfig"]),
    ];
    for (input, parts) in cases {
        let (code, _, error) = run(NTP, &["plan", "-f", "-", "--kubeconfig", NO_CLUSTER], input.as_bytes());
        assert!(code == Some(2) && parts.iter().all(|part| error.contains(part)), "{input}: {error}");
    }

    let folder = format!("{}/plan-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::create_dir_all(format!("{folder}/nested.yaml")).unwrap();
    let plan = || run(NTP, &["plan", "-f", &folder, "--kubeconfig", NO_CLUSTER], b"").2;
    std::fs::write(format!("{folder}/README.md"), "[").unwrap();
    assert!(plan().contains("holds no .json, .yaml or .yml file"), "{}", plan());
    std::fs::write(format!("{folder}/a.yaml"), spec("{}")).unwrap();
    assert!(plan().contains("cannot use the kubeconfig"), "{}", plan());
    std::fs::write(format!("{folder}/b.yml"), spec("{}")).unwrap();
    assert!(plan().contains("b.yml: NodeTaintPolicy \"a\" is given twice"), "{}", plan());
    std::fs::remove_dir_all(&folder).unwrap();
}

#[test]
fn plan_reads_joined_files_and_the_items_of_any_list() {
    let plan = |input: &str| run(NTP, &["plan", "-f", "-", "--kubeconfig", NO_CLUSTER], input.as_bytes()).2;
    let policy = "apiVersion: taintgate.dev/v1alpha1\nkind: NodeTaintPolicy\nmetadata: {name: a}\n";
    for joined in [format!("\u{feff}---\n{policy}").repeat(2), format!("\u{feff}{policy}---\n").repeat(2)] {
        assert!(plan(&joined).contains("is given twice"), "{}", plan(&joined));
    }
    for kind in ["", "kind: DaemonSet, "] {
        let list =
            format!("{policy}---\napiVersion: apps/v1\nkind: DaemonSetList\nitems: [{{{kind}metadata: {{name: B}}}}]");
        assert!(plan(&list).contains("DaemonSet \"B\": metadata.name must be"), "{}", plan(&list));
    }
}

#[test]
fn yaml_that_expands_or_nests_without_measure_is_refused() {
    let aliases = format!("a: &a [{}]\nb: [{}]", "x,".repeat(10_000), "*a,".repeat(10_000));
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
    let anchors = format!(
        "{}{}{}",
        (0..90).map(|number| format!("&a{number} [")).collect::<String>(),
        "x,".repeat(200_000),
        "]".repeat(90)
    );
    let json = format!("[{}0]", r#"{"":0},"#.repeat(140_000));
    for input in [aliases, long, anchors, json, "a: {".repeat(100_000), "[".repeat(100_000), "- ".repeat(100_000)] {
        for args in [&["plan", "-f", "-"][..], &["import", "-"]] {
            let (code, _, error) = run(NTP, args, input.as_bytes());
            let has_a_fix = ["simplify it", "leave it out"].iter().any(|fix| error.contains(fix));
            assert!(code == Some(2) && has_a_fix, "{args:?} on {}: {error}", &input[..9]);
        }
    }
}
