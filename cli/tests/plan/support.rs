//! Manifests as JSON, and what the program makes of them.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

pub const GIB: u64 = 1 << 30;
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const RACK: &str = "keelstone.io/rack";

pub fn run(arguments: &[&str], input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelstone"));
    command.args(["plan", "--offline"]).args(arguments).env_clear().current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("it starts");
    // It may refuse before it has read all.
    child.stdin.take().map(|mut pipe| pipe.write_all(input));
    child.wait_with_output().expect("it ends")
}

pub fn ours(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "keelstone.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn node(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
}

pub fn pools(name: &str, free: &[(&str, u64)]) -> Value {
    let pool = |(class, free): &(&str, u64)| (format!("LocalStorage_Pool{class}"), json!({"freeCapacityBytes": free}));
    with(ours("LocalStorageNode", name, json!({})), "/status/pools", free.iter().map(pool).collect())
}

pub fn class(name: &str, parameters: Value) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": "csi.keelstone.io", "parameters": parameters,
    })
}

pub fn config(spec: Value) -> Value {
    ours("StorageConfig", "default", spec)
}

pub fn policy(name: &str, template: Value) -> Value {
    ours("VolumePolicy", name, json!({"template": template}))
}

/// 10Gi of the class `local`.
pub fn claim(name: &str, policies: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "annotations": {"keelstone.io/policies": policies}},
        "spec": {"storageClassName": "local", "resources": {"requests": {"storage": "10Gi"}}},
    })
}

/// The set `db`, with one such claim unless `more` has others.
pub fn set(shards: i64, members: i64, more: Value) -> Value {
    let claims = json!([{"name": "data", "storageClassName": "local", "size": "10Gi"}]);
    let spec = json!({"shards": shards, "members": members, "claims": claims});
    let fields = [spec, more].into_iter().flat_map(|it| it.as_object().cloned().unwrap_or_default());
    ours("VolumeSet", "db", fields.collect())
}

pub fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('/').skip(1).fold(&mut object, |inner, key| &mut inner[key.replace('~', "/")]) = value;
    object
}

#[derive(Clone)]
pub struct Cluster(pub Vec<Value>);

impl Cluster {
    /// A node for each, with 100Gi free.
    pub fn labelled(labels: impl IntoIterator<Item = Value>) -> Self {
        let names = (1..).map(|number| format!("n{number}"));
        let nodes = names.zip(labels).flat_map(|(name, it)| [node(&name, it), pools(&name, &[("SSD", 100 * GIB)])]);
        Self(nodes.chain([class("local", json!({}))]).collect())
    }

    pub fn flat(nodes: usize) -> Self {
        Self::labelled(vec![json!({}); nodes])
    }

    pub fn in_zones(zones: &str) -> Self {
        Self::labelled(zones.chars().map(|zone| json!({ZONE: zone})))
    }

    pub fn zoned() -> Self {
        Self::in_zones("aabbcc")
    }

    pub fn stretch() -> Self {
        let arbiter = config(json!({"arbiter": {"nodes": {"matchLabels": {"site": "witness"}}}}));
        let witness = node("x1", json!({ZONE: "c", "site": "witness"}));
        Self::in_zones("aabb").and([witness, pools("x1", &[("SSD", 100 * GIB)]), arbiter])
    }

    pub fn and(&self, more: impl IntoIterator<Item = Value>) -> Self {
        Self(self.0.iter().cloned().chain(more).collect())
    }

    pub fn plan(&self, more: impl IntoIterator<Item = Value>) -> Plan {
        let text: String = self.and(more).0.iter().map(|document| format!("---\n{document}\n")).collect();
        Plan::of(&run(&["-f", "-", "-o", "json"], text.as_bytes()))
    }

    /// One claim, with a policy that has this template.
    pub fn place(&self, template: Value) -> Plan {
        self.plan([policy("p", template), claim("data", "p")])
    }
}

#[derive(Debug, PartialEq)]
pub struct Plan(pub Value);

impl Plan {
    pub fn of(output: &Output) -> Self {
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let plan: Value = serde_json::from_slice(&output.stdout).expect("it prints JSON");
        assert_eq!(output.status.code(), Some(plan.get("problems").is_some().into()));
        Self(plan)
    }

    pub fn claims(&self) -> &[Value] {
        self.0["claims"].as_array().expect("claims is a list")
    }

    /// Such as `n1+n2 n3`: a claim with two copies, then one with one. A claim with an error gives that.
    pub fn nodes(&self) -> String {
        let of = |claim: &Value| {
            let nodes = claim["nodes"].as_array().into_iter().flatten().chain([&claim["error"]]);
            nodes.filter_map(Value::as_str).collect::<Vec<_>>().join("+")
        };
        self.claims().iter().map(of).collect::<Vec<_>>().join(" ")
    }

    pub fn rejected(&self) -> &Value {
        &self.claims().last().expect("there is a claim")["rejected"]
    }

    /// Of the first set, or nothing.
    pub fn error(&self) -> &str {
        self.0["sets"][0].get("error").expect("there is a set").as_str().unwrap_or_default()
    }

    pub fn message(&self) -> &str {
        self.0["problems"][0]["message"].as_str().unwrap_or_default()
    }
}
