//! PostgreSQL on a volume, with one run of pgbench that lasts until it is told to end.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use keelstone_tests::{Cluster, PATIENCE, claim, eventually, pod};
use serde_json::{Value, json};

const NAME: &str = "postgres";
const IMAGE: &str = "keelstone.local/postgres:test";
const LOAD: &str = "until pg_isready; do busybox sleep 0.2; done
pgbench --initialize --quiet
exec pgbench --client=2 --rate=50 --time=3600 --progress=5";
const BOOKS: &str = "select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history";

async fn log(c: &Cluster) -> Result<String> {
    c.kubectl().run(&["logs", NAME, "--container=pgbench"]).await
}

pub async fn start(c: &Cluster) -> Result<()> {
    c.create(claim(NAME, "512Mi")).await?;
    let mut pod = pod(NAME).mount(NAME, "/data").on("node-2").fs_group(999).never_restart().0;
    let (spec, socket) = (&mut pod["spec"], json!({"name": "socket", "mountPath": "/tmp"}));
    spec["volumes"] = json!([spec["volumes"][0], {"name": "socket", "emptyDir": {}}]);
    spec["containers"] = json!([
        {"name": "main", "image": IMAGE, "volumeMounts": [spec["containers"][0]["volumeMounts"][0], socket]},
        {"name": "pgbench", "image": IMAGE, "volumeMounts": [socket], "command": ["sh", "-ec", LOAD]},
    ]);
    c.create(pod).await?;
    eventually("pgbench to run", PATIENCE, async || {
        let log = log(c).await?;
        ensure!(log.contains("progress:"), "its log is:\n{log}");
        Ok(())
    })
    .await
}

/// Ends the run. No transaction may have failed or gone missing, and no five seconds passed without one.
pub async fn finish(c: &Cluster) -> Result<()> {
    // pgbench takes this signal to mean that its time is up. The shell may be killed as the container ends.
    c.kubectl().output(&["exec", NAME, "--container=pgbench", "--", "sh", "-c", "kill -ALRM 1"]).await?;
    let exit_code = |pod: &Value| pod["status"]["containerStatuses"][1]["state"]["terminated"]["exitCode"].as_i64();
    let pod = c.wait_json::<Pod>(NAME, "to end its pgbench", |pod| exit_code(pod).is_some()).await?;
    let log = log(c).await?;
    let is_clean = log.contains("number of failed transactions: 0 ") && !log.contains(" 0.0 tps");
    ensure!(exit_code(&pod) == Some(0) && is_clean, "pgbench said:\n{log}");

    let count = log.lines().find_map(|line| line.strip_prefix("number of transactions actually processed: "));
    let count = count.with_context(|| format!("pgbench gave no count:\n{log}"))?;
    assert_eq!(c.in_pod(NAME).run(&["psql", "--no-align", "--tuples-only", "-c", BOOKS]).await?, format!("{count}|t"));
    println!("        pgbench committed {count} transactions");
    Ok(())
}
