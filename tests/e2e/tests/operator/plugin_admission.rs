//! What `kubectl ntp check` finds out about admission.

use taintgate_testbed::operator::Webhook;

use crate::*;

/// Waits until `check` has exactly one finding about admission, which starts so, or none.
async fn expect(world: &World, expected: Option<&str>) {
    let finding = async || {
        let (check, _) = ntp_json(world, &["check"]).await;
        assert_eq!(check["skipped"], json!([]));
        let all = items(&check["findings"])
            .iter()
            .map(|finding| format!("{}: {}", text(&finding["reason"]), text(&finding["message"])));
        let said = all
            .filter(|line| line.starts_with("NoAdmission") || line.starts_with("Webhook"))
            .collect::<Vec<_>>()
            .join("\n");
        (!said.is_empty()).then(|| said.chars().take(expected.map_or(usize::MAX, str::len)).collect::<String>())
    };
    eventually("the finding", expected.map(str::to_owned), finding).await;
}

#[tokio::test]
async fn it_proves_the_webhooks_path_with_or_without_a_policy_and_stores_no_node() {
    let mut world = World::idle(Options::api_only()).await;
    let webhook = Webhook::new(&world);
    world.start_operator(&[]).await;
    expect(&world, None).await;
    world.apply([webhook.configuration()]).await;
    expect(&world, Some("WebhookUnreachable: no replica")).await;
    world.enforce([health_policy("gate", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}))]).await;
    expect(&world, Some(&format!("WebhookUnreachable: in a dry run, a new node did not get {T}"))).await;
    let mut closed = webhook.configuration();
    closed["webhooks"][0]["failurePolicy"] = json!("Fail");
    world.apply([closed.clone()]).await;
    expect(&world, Some("WebhookUnreachable: no node can register")).await;

    world.start_operator(&webhook.flags()).await;
    expect(&world, None).await;
    world.api.create(&open_for_an_hour("o")).await;
    expect(&world, None).await;
    world.api.delete(&format!("{OVERRIDES}/o")).await;
    world.api.delete(&api::path_of(&closed)).await;
    expect(&world, Some(&format!("NoAdmission: no webhook or admission policy gives a new node {T}"))).await;
    assert_eq!(findings(&world).await.0, NONE);
    assert!(world.nodes.all().await.is_empty());
}

#[tokio::test]
async fn since_1_34_the_admission_policy_counts() {
    let world = World::with(Options::api_only()).await;
    let version = if taintgate_testbed::tools::kubernetes_minor() < 36 { "v1beta1" } else { "v1" };
    world.apply_file(&format!("deploy/admission/taint-new-nodes-{version}.yaml")).await;
    world.enforce([health_policy("network", json!({}))]).await;
    world.api.create(&node("n1").labelled(BYPASS, "true")).await;
    expect(&world, None).await;
}
