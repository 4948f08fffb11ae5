//! docs/tutorial.md, followed to the letter on the demo's cluster.

use std::fs;

use taintgate_testbed::{eventually, process::Output, repository};

use super::Demo;

/// Each command, with the output that the page shows for it.
fn steps(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```console").skip(1).filter_map(|block| block.split("\n```").next());
    let steps = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    let end = |step: &str| step.find("\nEOF").map(|at| at + 4).or(step.find('\n')).unwrap_or(step.len());
    steps.map(|step| step.split_at(end(step))).collect()
}

#[tokio::test]
async fn every_command_prints_what_the_page_shows() {
    let mut demo = Demo::play().await;
    let path = demo.go_on();
    let page = fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    assert!(steps(&page).len() > 10);
    for (line, shown) in steps(&page) {
        let run = async || {
            let mut shell = demo.cluster.command("bash");
            shell.args(["-c", &format!("export PATH='{path}':\"$PATH\"\n{line}")]).current_dir(repository(""));
            let output = Output::of(shell, "").await;
            println!("$ {line}\n{}{}", output.stderr, output.stdout);
            assert!(output.code == Some(0) || line.starts_with("kubectl ntp why"), "{line} failed");
            // Times, and the names that Kubernetes makes up, differ from run to run.
            let is_fixed =
                |word: &&str| *word != "..." && (word.len() == 1 || !word.contains(|c: char| c.is_ascii_digit()));
            let printed = [output.stderr, output.stdout].concat();
            let mut words = printed.split_whitespace();
            shown.split_whitespace().filter(is_fixed).find(|word| !words.any(|printed| printed == *word))
        };
        // A reader takes longer to type than the operator takes to write a status.
        match ["kubectl get", "kubectl ntp why"].iter().any(|command| line.starts_with(command)) {
            true => eventually(line, None, run).await,
            false => assert_eq!(run().await, None, "{line} did not print that word"),
        }
    }
}
