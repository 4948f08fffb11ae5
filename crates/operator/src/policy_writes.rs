//! Writes to taintgate's own resources: their statuses, and the mirrors of annotations. One batch runs at a time.

use serde::de::IgnoredAny;
use serde_json::json;
use taintgate_api::{NodeTaintPolicy, keys};
use taintgate_base::Text;
use taintgate_cluster::{Client, Error, client::Patch, watch::Slim};
use taintgate_core::{
    engine::{OverrideWrite, PolicyWrites, StatusWrite},
    facts::{StoredPolicy, index::Feed},
    rules::MirrorChange,
};
use taintgate_gate_client::{feeds, overrides, slim};

use crate::metrics::Failure;

#[derive(Default)]
pub struct Done {
    /// The policies as the status writes left them.
    pub written: Vec<StoredPolicy>,
    pub unwritten: Vec<Text>,
    /// Those of the overrides' statuses that were written.
    pub overrides: Vec<OverrideWrite>,
    pub errors: Vec<(Failure, Error)>,
}

impl Done {
    /// A policy that has changed or gone meanwhile is no failure: its watch event brings the next try.
    fn note(&mut self, kind: Failure, error: Error) {
        if !matches!(error.code(), Some(404 | 409)) {
            self.errors.push((kind, error));
        }
    }

    fn throttled(&self) -> bool {
        self.errors.iter().any(|(_, error)| error.code().is_none_or(|code| code == 429))
    }
}

pub async fn run(client: Client, PolicyWrites { mirrors, statuses, overrides }: PolicyWrites) -> Done {
    let client = &client;
    let (policies, mut done) = (feeds::target(&Feed::Policies), Done::default());
    for change in mirrors {
        if !done.throttled()
            && let Err(error) = mirror(client, change).await
        {
            done.note(Failure::Mirror, error);
        }
    }
    for StatusWrite { policy, uid, version, status } in statuses {
        if done.throttled() {
            done.unwritten.push(policy);
            continue;
        }
        let version =
            version.map(|version| json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        let steps = [
            json!({"op": "test", "path": "/metadata/uid", "value": uid}),
            json!({"op": "add", "path": "/status", "value": status}),
        ];
        let patch = steps.into_iter().chain(version).collect();
        let write = async { client.patch::<slim::Policy>(&policies.status_of(&policy)?, Patch::Json, &patch).await };
        match write.await {
            Ok(stored) => done.written.push(stored.shrink()),
            Err(error) => {
                done.unwritten.push(policy);
                done.note(Failure::Status, error);
            }
        }
    }
    for write in overrides {
        if !done.throttled() {
            match override_status(client, &write).await {
                Ok(()) => done.overrides.push(write),
                Err(error) => done.note(Failure::Status, error),
            }
        }
    }
    done
}

/// The version is a precondition, so that each change of state is written, and told, once.
async fn override_status(client: &Client, OverrideWrite { subject, status }: &OverrideWrite) -> Result<(), Error> {
    let patch = json!({"metadata": {"resourceVersion": subject.version}, "status": status});
    client.patch::<IgnoredAny>(&overrides::target().status_of(&subject.name)?, Patch::Merge, &patch).await.map(drop)
}

async fn mirror(client: &Client, change: MirrorChange) -> Result<(), Error> {
    let policies = feeds::target(&Feed::Policies);
    match change {
        MirrorChange::Create { name, spec } => {
            let mut policy = json!(NodeTaintPolicy::new(&name, spec));
            policy["metadata"]["labels"] = json!({keys::SOURCE: keys::SOURCE_ANNOTATION});
            client.create::<slim::Policy>(&policies.path(), &policy).await.map(drop)
        }
        MirrorChange::Update { name, version, spec } => {
            let patch = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
                {"op": "add", "path": "/spec", "value": spec},
            ]);
            client.patch::<slim::Policy>(&policies.path_of(&name)?, Patch::Json, &patch).await.map(drop)
        }
        MirrorChange::Delete { name, version } => {
            client.delete(&policies.path_of(&name)?, &json!({"preconditions": {"resourceVersion": version}})).await
        }
    }
}
