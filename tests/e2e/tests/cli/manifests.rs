//! `kubectl ntp validate` and `import`, which read manifests and need no cluster.

use crate::{NTP, run};

fn policy(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: taintgate.dev/v1alpha1\nkind: NodeTaintPolicy\nmetadata: {{name: {name}}}\nspec: {spec}\n"
    )
}

/// A policy whose agent has to bring its own tolerations.
fn awaiting(name: &str, agent: &str, more: &str) -> String {
    let agent = format!("{{namespace: kube-system, name: {agent}}}");
    policy(name, &format!("{{daemonSets: [{agent}], injectTolerations: false, {more}}}"))
}

fn workload(kind: &str, name: &str, tolerated: &[&str]) -> String {
    let tolerations: Vec<String> =
        tolerated.iter().map(|key| format!("{{key: taintgate.dev/{key}, operator: Exists}}")).collect();
    let spec = format!("{{template: {{spec: {{tolerations: [{}]}}}}}}", tolerations.join(", "));
    format!("---\napiVersion: apps/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

/// Its findings, each as its reason and object, and all that it printed.
fn validate(input: &str) -> (Vec<String>, String) {
    let (code, output, error) = run(NTP, &["validate", "-n", "kube-system", "-f", "-"], input.as_bytes());
    let is_finding = |line: &&str| {
        [" NodeTaintPolicy ", " DaemonSet ", " Deployment "]
            .iter()
            .any(|kind| line.split_once(kind).is_some_and(|(reason, _)| !reason.contains([' ', ':'])))
    };
    let findings: Vec<String> = output.lines().filter(is_finding).map(str::to_owned).collect();
    assert_eq!(code, Some(i32::from(!findings.is_empty())), "{output}{error}");
    (findings, output)
}

#[test]
fn validate_finds_invalid_policies_missing_tolerations_and_cycles() {
    let agent = |name, tolerated: &[&str]| workload("DaemonSet", name, tolerated);
    let (a, b) = (awaiting("a", "cilium", ""), awaiting("b", "logs", "nodeSelector: {matchLabels: {pool: x}}"));
    let not_control =
        "nodeSelector: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]}";
    let on_control = |kind, name, key| {
        workload(kind, name, &[key, "cp"]).replace("taintgate.dev/cp", "node-role.kubernetes.io/control-plane")
    };
    let as_cni = |set: String| {
        set.replace("{tolerations", "{volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}], tolerations")
    };
    let cilium = as_cni(on_control("DaemonSet", "cilium", "a")) + &on_control("Deployment", "cilium-operator", "other");
    let cases: [(Vec<String>, &[&str]); 10] = [
        (vec![a.clone(), agent("cilium", &["a"])], &[]),
        (vec![a.clone(), agent("cilium", &[])], &["TolerationMissing DaemonSet kube-system/cilium"]),
        (vec![a.replace("injectTolerations: false,", ""), agent("cilium", &[])], &[]),
        (
            vec![a.clone(), b.clone(), agent("cilium", &["a"]), agent("logs", &["b"])],
            &["TolerationMissing DaemonSet kube-system/logs"],
        ),
        (vec![a.clone(), b, agent("cilium", &["a", "b"]), agent("logs", &["b"])], &[]),
        (vec![a.clone(), cilium.clone()], &["NeedKeptOut Deployment kube-system/cilium-operator"]),
        (vec![awaiting("a", "cilium", not_control), cilium], &[]),
        (
            vec![policy("x", "{mode: Sometimes}"), policy("z", "{relaseDelay: 1s}")],
            &["Invalid NodeTaintPolicy x", "Invalid NodeTaintPolicy z"],
        ),
        (
            vec![a.clone(), awaiting("c", "logs", "taint: {key: taintgate.dev/a, value: v}")],
            &["Conflict NodeTaintPolicy c"],
        ),
        (
            vec![agent("logs", &[]).replace("{name: logs}", "{name: logs, annotations: {taintgate.dev/taimt: k}}")],
            &["AnnotationIgnored DaemonSet kube-system/logs"],
        ),
    ];
    for (documents, expected) in cases {
        assert_eq!(validate(&documents.concat()).0, expected, "{}", documents.concat());
    }

    let joining = agent("logs", &[])
        .replace("{name: logs}", "{name: logs, namespace: own, annotations: {taintgate.dev/policy: far}}");
    let (findings, said) = validate(&format!("{a}{joining}"));
    assert!(
        findings.is_empty()
            && said.contains("not in the files: kube-system/cilium")
            && said.contains("not in the files: far"),
        "{said}"
    );
    let said = validate(&format!("{a}{}", agent("cilium", &[]))).1;
    assert!(said.contains(r#"- {key: "taintgate.dev/a", operator: Exists, effect: NoSchedule}"#), "{said}");
}

#[test]
fn validate_reads_more_than_plan_and_refuses_what_is_past_its_own_limit() {
    let other = format!("---\nkind: ConfigMap\ndata: {{list: [{}]}}\n", "x,".repeat(1000));
    let large = format!("{}{}{}", other.repeat(600), awaiting("a", "cilium", ""), workload("DaemonSet", "cilium", &[]));
    assert_eq!(validate(&large).0.len(), 1);
    let bomb = format!("a: &a [{}]\nb: [{}]", "x,".repeat(10_000), "*a,".repeat(10_000));
    for (input, cause) in [
        (vec![b'#'; (64 << 20) + 1], "larger than 64 MiB"),
        (bomb.into(), "-: an object has over 200000 values"),
        (Vec::new(), "holds no NodeTaintPolicy"),
    ] {
        let (code, _, error) = run(NTP, &["validate", "-f", "-"], &input);
        assert!(code == Some(2) && error.contains(cause), "{error}");
    }
}

#[test]
fn import_converts_a_readiness_rule_and_names_what_has_no_equivalent() {
    let rule = |spec: &str| {
        let rest = "taint: {key: readiness.k8s.io/a, effect: NoSchedule}, enforcementMode: continuous";
        format!(
            "{{apiVersion: readiness.node.x-k8s.io/v1alpha1, kind: NodeReadinessRule, metadata: {{name: a}}, spec: {{{rest}, {spec}}}}}"
        )
    };
    let import = |input: &str| run(NTP, &["import", "-"], input.as_bytes());
    let conditions =
        "conditions: [{type: A, requiredStatus: Unknown}, {type: B, requiredStatus: 'True', defaultStatus: 'False'}]";
    let whole = rule(&format!(
        "{conditions}, conditionPolicy: anyOf, dryRun: true, nodeSelector: {{matchLabels: {{a: 'on'}}}}, grace: 5s"
    ));
    let (code, file, warning) = import(&whole);
    assert!(code == Some(0) && warning.contains("spec.grace has no equivalent"), "{warning}");
    let spec = "spec:\n  taint:\n    key: readiness.k8s.io/a\n  nodeSelector:\n    matchLabels:\n      a: \"on\"\n  conditions:\n  - type: A\n    \
                status: Unknown\n    ifAbsent: Pass\n  - type: B\n    status: \"True\"\n  conditionPolicy: AnyOf\n  mode: Continuous\n  \
                retaint:\n    after: 0s\n    max: 100%\n  dryRun: true\n";
    assert!(file.ends_with(spec) && file.contains("# spec.grace has no") && file.contains("--replicas=0"), "{file}");
    assert_eq!(import(&format!("kind: Namespace\n---\n{{kind: List, items: [{whole}]}}")).1, file);

    let cases = [
        (
            rule(&format!("{conditions}, nodeSelector: {{matchLabel: {{a: b}}}}")),
            "unknown field spec.nodeSelector.matchLabel",
        ),
        (rule("conditions: [{type: A, requiredStatus: True}], nodeSelector: {}"), "put it in quotes"),
        (
            rule("conditions: [{type: 'a b', requiredStatus: 'True'}], nodeSelector: {}"),
            "it has no equivalent: spec.conditions[0].type",
        ),
        (rule(conditions), "missing field `nodeSelector`"),
        (format!("{whole}\n---\n{whole}"), "is given twice"),
        ("kind: ConfigMap".to_owned(), "no Nidhogg config or ConfigMap of one"),
    ];
    for (input, cause) in cases {
        let (code, output, error) = import(&input);
        assert!(code == Some(2) && output.is_empty() && error.contains(cause), "{input}: {error}");
    }
}
