//! The commands that write, against an API server that answers from a script.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use anyhow::Result;
use keelstone_api::{LocalVolume, VolumeConfig, VolumeSet};
use kube::CustomResourceExt;
use serde_json::{Value, json};

/// The method and the path's last part, such as `GET localvolumes`.
fn read_request(client: &TcpStream) -> Result<String> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    let words: Vec<_> = head[0].split(' ').collect();
    let (path, query) = words[1].split_once('?').unwrap_or((words[1], ""));
    let dry = if query.contains("dryRun") { " dry" } else { "" };
    Ok(format!("{} {}{dry}", words[0], path.rsplit('/').next().unwrap_or_default()))
}

struct Run {
    code: Option<i32>,
    said: String,
    writes: Vec<String>,
}

/// A number from `answer` is a refusal with that code.
fn run(arguments: &str, input: &str, mut answer: impl FnMut(&str) -> Value + Send + 'static) -> Result<Run> {
    let (server, (requests, seen)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
    let (address, url) = (server.local_addr()?, format!("http://{}", server.local_addr()?));
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let Ok(request) = read_request(&client) else { continue };
            let body =
                if request.ends_with(VolumeSet::crd_name()) { json!(VolumeSet::crd()) } else { answer(&request) };
            let (code, body) = match body {
                Value::Number(code) => (code.clone(), json!({"status": "Failure", "code": code, "message": "no"})),
                Value::Array(items) => (200.into(), json!({"metadata": {}, "items": items})),
                object => (200.into(), object),
            };
            let _ = requests.send(request);
            let _ = write!(client, "HTTP/1.1 {code} X\r\nConnection: close\r\n\r\n{body}");
        }
    });
    let kubeconfig = format!("{}/kubeconfig-{}", env!("CARGO_TARGET_TMPDIR"), address.port());
    let (clusters, contexts) =
        (json!([{"name": "a", "cluster": {"server": url}}]), json!([{"name": "a", "context": {"cluster": "a"}}]));
    std::fs::write(
        &kubeconfig,
        json!({"current-context": "a", "clusters": clusters, "contexts": contexts}).to_string(),
    )?;
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(input.as_bytes())?;
    drop(writer);
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelstone"));
    command.args(arguments.split(' ')).env_clear().env("KUBECONFIG", &kubeconfig).stdin(Stdio::from(reader));
    let output = command.output()?;
    std::fs::remove_file(kubeconfig)?;
    let writes = seen.try_iter().filter(|request| !request.starts_with("GET")).collect();
    Ok(Run { code: output.status.code(), said: String::from_utf8([output.stdout, output.stderr].concat())?, writes })
}

impl Run {
    #[track_caller]
    fn is(&self, code: i32, words: &str, writes: &[&str]) {
        assert!(self.code == Some(code) && self.said.contains(words), "{:?}: {}", self.code, self.said);
        assert_eq!(self.writes, writes);
    }
}

/// The volume `v` on n1.
fn volume() -> Value {
    let mut config = json!(VolumeConfig::default());
    config["replicas"] = json!([{"id": 1, "hostname": "n1", "ip": "", "primary": true}]);
    let mut volume = json!(LocalVolume::new("v", Default::default()));
    volume["spec"]["config"] = config;
    volume
}

fn persistent(annotation: &str) -> Value {
    let spec = json!({
        "claimRef": {"namespace": "db", "name": "data", "uid": "1"},
        "csi": {"driver": keelstone_model::DRIVER, "volumeHandle": "v"},
    });
    json!({"metadata": {"name": "v", "annotations": {annotation: "true"}}, "spec": spec})
}

/// One request is refused once, and from then on the volume has this annotation.
fn undelete(refused: &'static str, code: u16, then: &'static str) -> Result<Run> {
    let mut was_refused = false;
    run("undelete pvc/data -n db", "", move |request| match request {
        _ if request == refused && !std::mem::replace(&mut was_refused, true) => json!(code),
        "GET persistentvolumes" => json!([persistent(if was_refused { then } else { "other" })]),
        "GET localvolumes" => json!([volume()]),
        "GET v" | "PATCH v" => persistent("other"),
        "GET data" => json!({"metadata": {}, "status": {"phase": "Bound"}}),
        _ if request.starts_with("POST") => json!({"metadata": {}}),
        _ => json!([]),
    })
}

#[test]
fn undelete_makes_the_claim_only_once_it_has_won_the_volume() -> Result<()> {
    let (dry, patch, create) = ("POST persistentvolumeclaims dry", "PATCH v", "POST persistentvolumeclaims");
    undelete(patch, 409, "other")?.is(0, "Claim db/data is bound to volume v.", &[dry, patch, dry, patch, create]);
    undelete(patch, 409, keelstone_api::EXPIRED_ANNOTATION)?.is(1, "has expired", &[dry, patch]);
    undelete(dry, 403, "other")?.is(2, "not allowed to create persistentvolumeclaims: no", &[dry]);
    undelete(create, 500, "other")?.is(2, "run this again to finish", &[dry, patch, create]);
    Ok(())
}

/// The node has each of these states in turn.
fn forget(options: &str, input: &str, states: &'static [&str]) -> Result<Run> {
    let mut states = states.iter();
    run(&format!("node forget n1{options}"), input, move |request| match request {
        "GET n1" => json!({"metadata": {}, "spec": {}, "status": {"state": states.next()}}),
        "GET localvolumes" => json!([volume()]),
        "PATCH v" => volume(),
        _ => json!([]),
    })
}

#[test]
fn forget_writes_only_after_a_yes_and_only_while_the_node_is_silent() -> Result<()> {
    forget("", "Yes\n", &["Offline", "Offline"])?.is(0, "Forgot 1 on node n1.", &["PATCH v"]);
    forget(" --yes", "", &["Offline"])?.is(0, "it stays as Lost", &["PATCH v"]);
    forget(" --yes --dry-run", "", &["Offline"])?.is(0, "Nothing was changed", &[]);
    for input in ["", "\n", "no\n"] {
        forget("", input, &["Offline"])?.is(1, "nothing was changed", &[]);
    }
    forget(" --yes", "", &["Ready"])?.is(1, "is online", &[]);
    forget("", "y\n", &["Offline", "Ready"])?.is(1, "is online", &[]);
    Ok(())
}
