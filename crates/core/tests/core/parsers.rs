//! The parsers of users' text: known forms, and a fuzz of each.

use proptest::prelude::*;
use serde_json::json;
use taintgate_base::{
    selector::{Labels, Selector},
    taint::{Taint, is_reserved, is_transient},
    text::one_line,
    yaml::{self, Booleans},
};
use taintgate_core::{
    facts::{DaemonSet, record::Stored},
    rules::{annotation, nidhogg::Config, policy::Policy},
};

use crate::{model, seeded};

/// A record of version 1, as released. It must always open.
const RECORD_V1: &str = r#"{"v":1,"uid":"u","boot":"b","rebooted":"2026-01-02T03:04:05.678Z","gates":[{"policy":"a","phase":"Held","since":"2026-01-02T03:04:06Z","taints":["example.com/a:NoSchedule"]},{"policy":"b","phase":"Released","since":"2026-01-02T03:04:07Z"}]}"#;

fn matches(selector: &str, labels: &[(&str, &str)]) -> bool {
    selector.parse::<Selector>().unwrap().matches(&labels.iter().copied().collect::<Labels>())
}

#[test]
fn selector_strings_mean_what_they_do_to_kubectl() {
    let labels = [("a", "1"), ("b", "x"), ("empty", "")];
    for selector in [
        "",
        "a",
        "!c",
        "a=1",
        "a == 1",
        "a!=2",
        "c!=2",
        "b in (x, y)",
        "b notin (y),a>0",
        "a<2",
        "empty=",
        "c notin (x)",
    ] {
        assert!(matches(selector, &labels), "{selector}");
    }
    for selector in ["c", "!a", "a=2", "a!=1", "b in (y)", "a,c", "a>1", "b>0", "c="] {
        assert!(!matches(selector, &labels), "{selector}");
    }
    for selector in ["a,", "a in x", "a in (x", "a = b = c", "a>x", "-a", "a b", "in (x)", "!a=b"] {
        assert!(selector.parse::<Selector>().is_err(), "{selector}");
    }
}

#[test]
fn a_record_of_version_1_opens_whole() {
    let stored = Stored::decode(RECORD_V1, &"u".into());
    let encoded: serde_json::Value = serde_json::from_str(&stored.valid().unwrap().encode()).unwrap();
    assert_eq!(encoded, serde_json::from_str::<serde_json::Value>(RECORD_V1).unwrap());
    assert!(matches!(Stored::decode(RECORD_V1, &"another".into()), Stored::Corrupt(_)));
}

#[test]
fn every_form_of_nidhoggs_node_selector_is_read() {
    let selector = |text: &str| Config::read(&format!("daemonsets: []\n{text}")).unwrap().0.selector.to_string();
    assert_eq!(selector("nodeSelector: [a, '!b', 'c in (x, y)', d=e]"), "a,!b,c in (x,y),d=e");
    assert_eq!(selector("nodeSelector: {a: b, c: '', d: null, e: true}"), "a=b,c=,d=,e=true");
    assert_eq!(selector("nodeSelector: a=b,!c"), "a=b,!c");
    assert_eq!(selector("nodeSelector: {a: 007, b: 1_000, c: no}"), "a=007,b=1_000,c=no");
    assert_eq!(selector("nodeSelector:"), "");
}

#[test]
fn a_nidhogg_config_may_name_no_daemon_set() {
    assert_eq!(Config::read("taintRemovalDelayInSeconds: 5").unwrap().0.daemon_sets, []);
}

#[test]
fn as_in_nidhogg_the_last_of_a_repeated_key_and_the_first_document_count() {
    let text = "taintEffect: NoExecute\ndaemonsets: [{name: a, namespace: b}]\ntaintEffect: NoSchedule\n---\nother: 1";
    let (config, warnings) = Config::read(text).unwrap();
    assert_eq!((config.effect.to_string().as_str(), config.daemon_sets.len()), ("NoSchedule", 1));
    assert_eq!(warnings, ["it holds several documents, and only the first is read; keep one"]);
}

#[test]
fn a_bad_nidhogg_config_is_refused_by_name() {
    let cases = [
        ("daemonsets: []\nnodeSelecter: []", "\"nodeSelecter\"; write nodeSelector"),
        ("daemonsets: [{name: a, namspace: b}]", "daemonsets[0] has the unknown key \"namspace\""),
        ("daemonsets: [{name: a}]", "daemonsets[0] has no namespace"),
        ("daemonsets: []\ntaintEffect: Never", "taintEffect"),
        ("daemonsets: []\ntaintRemovalDelayInSeconds: -1", "taintRemovalDelayInSeconds"),
        ("daemonsets: []\ntaintNamePrefix: node.kubernetes.io", "reserved"),
        ("daemonsets: []\nnodeSelector:\n- !b", "quotes"),
        ("daemonsets: []\nnodeSelector: !b", "quotes"),
        ("daemonsets: []\nnodeSelector: {version: 1.30}", "quotes"),
        ("{}", "daemonsets must be a list"),
        ("", "must be a mapping"),
    ];
    for (config, expected) in cases {
        let error = Config::read(config).unwrap_err();
        assert!(error.contains(expected), "{config}: {error}");
    }
}

/// Text made of a grammar's own pieces, with some noise, so that much of it gets past the first check.
fn soup(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    let piece = prop_oneof![12 => prop::sample::select(pieces).prop_map(str::to_owned), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

const TAINT: &[&str] = &[
    "a",
    "B9",
    "example.com/",
    "k8s.io/",
    "x.kubernetes.io/",
    "readiness.",
    "=",
    ":",
    ":NoSchedule",
    ":NoExecute",
    ".",
    "-",
    "/",
    " ",
];
const SELECTOR: &[&str] =
    &["a", "b", "7", "x.io/", "=", "==", "!=", "!", ",", " in (", " notin (", ")", "a)", ">", "<", " "];
const DURATION: &[&str] = &["1", "90", "999999999", ".", "5", "s", "m", "h", "ms", "µs", "-", "+", "e9"];
const RECORD: &[&str] = &[
    "\"",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "null",
    "2",
    "node.kubernetes.io/x:NoExecute",
    "node.kubernetes.io/",
    "Retainted",
    "9999",
    "-",
];

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_taint_that_parses_prints_back_and_is_not_reserved(text in soup(TAINT)) {
        if let Ok(taint) = text.parse::<Taint>() {
            prop_assert!(!is_reserved(&taint.key));
            prop_assert_eq!(taint.to_string().parse(), Ok(taint));
        }
    }

    #[test]
    fn a_selector_that_parses_prints_back(text in soup(SELECTOR)) {
        if let Ok(selector) = text.parse::<Selector>() {
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn annotations_give_a_valid_policy_or_a_warning(taint in prop_oneof![Just("k".to_owned()), soup(TAINT)], delay in soup(DURATION)) {
        let annotations = [("taintgate.dev/taint".to_owned(), taint), ("taintgate.dev/release-delay".to_owned(), delay)].into();
        let request = annotation::read(&DaemonSet { annotations, ..model::daemon_set("agent", &[]) }, true);
        match request.own {
            annotation::Own::Spec(spec) => prop_assert_eq!(Policy::read("ns.agent", &spec).1, []),
            _ => prop_assert_eq!(request.warnings.len(), 1),
        }
    }

    #[test]
    fn a_damaged_record_is_corrupt_or_sound(at in 0..RECORD_V1.len(), cut in 0..24_usize, inserted in soup(RECORD)) {
        let text = format!("{}{inserted}{}", &RECORD_V1[..at], &RECORD_V1[(at + cut).min(RECORD_V1.len())..]);
        if let Stored::Valid(record) = Stored::decode(&text, &"u".into()) {
            prop_assert!(record.gates.iter().flat_map(|entry| &entry.taints).all(|id| !is_reserved(&id.key)));
            prop_assert_eq!(Stored::decode(&record.encode(), &"u".into()), Stored::Valid(record));
        }
    }
}

#[test]
fn in_a_manifest_only_a_bare_word_is_a_boolean() {
    let text = "é: [yes, 'yes', \"no\", !!str on, yes sir, &a Off, *a] # no\nb: |-\n  yes\n---\nc: n\n";
    let first = json!({"é": [true, "yes", "no", "on", "yes sir", false, false], "b": "yes"});
    assert_eq!(yaml::documents(text, Booleans::Yaml11).unwrap(), [first, json!({"c": false})]);
}

#[test]
fn someone_elses_text_cannot_break_or_reorder_a_line() {
    assert_eq!(one_line("a\u{202e}b\u{2028}c\u{2029}d\u{2066}e\u{200f}f\u{1b}g\né", 99), "a b c d e f g é");
}

#[test]
fn a_key_passes_if_its_name_says_so() {
    for key in [
        "agent.datadoghq.com/not-ready",
        "a.io/NetworkNotReady",
        "ovn.org/un_ready",
        "smb.csi.k8s.io/not-ready",
        "node-uninitialized",
    ] {
        assert!(is_transient(key), "{key}");
    }
    for key in [
        "example.com/ready",
        "example.com/dry-run-ready",
        "not-ready.example.com/gpu",
        "dedicated",
        "node-role.kubernetes.io/control-plane",
    ] {
        assert!(!is_transient(key), "{key}");
    }
}
