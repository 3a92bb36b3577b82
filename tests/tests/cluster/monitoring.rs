//! The metrics, the dashboard and the alerts, through a real Prometheus.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use keelstone_api::LocalStorageNode;
use keelstone_tests::{Cluster, PATIENCE, claim, eventually, target_path};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::*;

const CHART_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart/files");
/// The agents and the controllers, as docker-compose.yml publishes them.
const PORTS: [u16; 5] = [19801, 19802, 19803, 19809, 19810];
/// Served only where there is a thin pool, or a disk that has a health log.
const NOT_ON_LOOP_DEVICES: [&str; 8] = [
    "keelstone_thin_pool_data_bytes",
    "keelstone_thin_pool_data_used_percent",
    "keelstone_thin_pool_metadata_used_percent",
    "keelstone_thin_pool_open",
    "keelstone_disk_healthy",
    "keelstone_disk_temperature_celsius",
    "keelstone_disk_worn_percent",
    "keelstone_disk_defects",
];

/// Each metric, with its labels.
type Catalogue = BTreeSet<(String, BTreeSet<String>)>;

struct Prometheus {
    address: String,
    _process: Child,
    _folder: TempDir,
}

impl Prometheus {
    fn start() -> Result<Self> {
        let (folder, address) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string());
        let targets = PORTS.map(|port| format!("127.0.0.1:{port}"));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{CHART_FILES}/alerts.yaml")],
            "scrape_configs": [{"job_name": "keelstone", "static_configs": [{"targets": targets}]}],
        });
        std::fs::write(folder.path().join("config.yaml"), config.to_string())?;
        let process = Command::new(target_path("dev/bin/prometheus"))
            .args(["--config.file=config.yaml", "--storage.tsdb.path=data", "--log.level=error"])
            .args(["--web.listen-address", &address])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("prometheus is missing: run deploy/dev/install")?;
        Ok(Self { address, _process: process, _folder: folder })
    }

    /// The series that a query gives now. None is an error.
    fn query(&self, query: &str) -> Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let response = minreq::get(format!("http://{}/api/v1/query?query={escaped}", self.address)).with_timeout(10);
        let answer: Value = serde_json::from_slice(response.send()?.as_bytes())?;
        let series = answer["data"]["result"].as_array().filter(|series| !series.is_empty());
        series.cloned().with_context(|| format!("{query} gives {answer}"))
    }

    fn value(&self, query: &str) -> Result<f64> {
        let series = self.query(query)?;
        ensure!(series.len() == 1, "{query} gives {series:?}");
        Ok(text(&series[0]["value"][1])?.parse()?)
    }

    /// Waits until the query gives something.
    async fn shows(&self, query: &str) -> Result<()> {
        eventually("Prometheus to have data", PATIENCE, async || self.query(query).map(drop)).await
    }

    async fn shows_value(&self, query: &str, wanted: impl Fn(f64) -> bool) -> Result<f64> {
        eventually(&format!("the right value of {query}"), PATIENCE, async || {
            let value = self.value(query)?;
            ensure!(wanted(value), "it is {value}");
            Ok(value)
        })
        .await
    }

    fn catalogue(&self) -> Result<Catalogue> {
        let mut all = BTreeMap::<String, BTreeSet<String>>::new();
        for series in self.query(r#"{__name__=~"keelstone_.*", __name__!~".*_seconds_(sum|count)"}"#)? {
            let name = text(&series["metric"]["__name__"])?.trim_end_matches("_bucket").to_owned();
            let labels = series["metric"].as_object().into_iter().flat_map(|labels| labels.keys());
            let own = labels.filter(|label| !["__name__", "job", "instance", "le"].contains(&label.as_str()));
            all.entry(name).or_default().extend(own.cloned());
        }
        Ok(all.into_iter().collect())
    }
}

/// From the manual's rows, which start with a name and its labels.
fn documented() -> Catalogue {
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<BTreeSet<_>>();
    let rows = include_str!("../../../docs/monitoring.md").lines().filter(|line| line.starts_with("| `keelstone_"));
    let metrics = rows.flat_map(|row| {
        let cells: Vec<_> = row.split('|').collect();
        quoted(cells[1]).into_iter().map(move |name| (name, quoted(cells[2])))
    });
    metrics.filter(|(name, _)| !NOT_ON_LOOP_DEVICES.contains(&name.as_str())).collect()
}

fn metrics_named_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("keelstone_")).map(|word| word.trim_end_matches("_bucket"))
}

/// The queries of the panels and of the variables, as Grafana would send them with this choice of variables.
fn dashboard_queries(node: &str, namespace: &str) -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_slice(&std::fs::read(format!("{CHART_FILES}/dashboard.json"))?)?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut queries = Vec::new();
    for panel in items(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row") {
        ensure!(panel["targets"][0].is_object(), "{} has no query", panel["title"]);
        for target in items(&panel["targets"]) {
            let query = text(&target["expr"])?.replace("$__rate_interval", "1m");
            queries.push(query.replace("$node", node).replace("$namespace", namespace));
        }
    }
    for variable in items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
        let call = text(&variable["query"])?;
        let arguments = call.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')')?.split_once(", "));
        let (metric, label) = arguments.with_context(|| format!("cannot read {call}"))?;
        queries.push(format!("{metric}{{{label}!=''}}"));
    }
    ensure!(!queries.is_empty(), "the dashboard is empty");
    Ok(queries)
}

#[tokio::test]
async fn prometheus_sees_what_a_pod_does_and_every_query_has_data() -> Result<()> {
    let c = Cluster::shared().await?;
    let prometheus = Prometheus::start()?;
    c.create(claim("data", "64Mi")).await?;
    start_pod(&c, "data", "node-3").await?;
    let labels = format!("node='node-3', volume='{}', claim_namespace='{}'", c.bound("data").await?, c.namespace);
    let metric = |name: &str| format!("keelstone_volume_{name}{{{labels}, claim='data'}}");
    let written = prometheus.shows_value(&metric("written_bytes_total"), |_| true).await?;
    let read = prometheus.shows_value(&metric("read_bytes_total"), |_| true).await?;

    let work = r#"cd /data
        touch empty-{1..500}
        mib=$(($(df -B1M --output=avail . | tail -n1) - 2))
        dd if=/dev/zero of=large bs=1M count="$mib" oflag=direct status=none
        dd if=large of=/dev/null bs=1M count=16 iflag=direct status=none
        sync -f .
        echo $((mib << 20)) $(df -B1 --output=used,avail,itotal,iused . | tail -n1)"#;
    let counts = c.in_pod("data").sh(work, &[]).await?;
    let counts: Vec<f64> = counts.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let mib = MIB as f64;
    for (name, count) in ["used_bytes", "available_bytes", "inodes", "inodes_used"].iter().zip(&counts[1..]) {
        prometheus.shows_value(&metric(name), |value| value == *count).await?;
    }
    // The filesystem adds its journal and its tables.
    for (name, least) in [("written_bytes_total", written + counts[0]), ("read_bytes_total", read + 16.0 * mib)] {
        prometheus.shows_value(&metric(name), |value| (least..least + 12.0 * mib).contains(&value)).await?;
    }
    prometheus.shows_value(&metric("capacity_bytes"), |value| value == 64.0 * mib).await?;
    prometheus.shows_value(&metric("healthy"), |value| value == 1.0).await?;
    eventually("the agent's account of the pool to match the controller's", PATIENCE, async || {
        let pool = &c.json::<LocalStorageNode>("node-3").await?["status"]["pools"]["LocalStorage_PoolFile"];
        for (name, field) in [("allocated", "usedCapacityBytes"), ("capacity", "totalCapacityBytes")] {
            let value = prometheus.value(&format!("keelstone_pool_{name}_bytes{{node='node-3', pool='File'}}"))?;
            ensure!(value >= 64.0 * mib && pool[field].as_f64() == Some(value), "{name} is {value}, and not {pool}");
        }
        Ok(())
    })
    .await?;

    prometheus.shows(&format!("count(up == 1) == {} and sum(keelstone_controller_leader) == 1", PORTS.len())).await?;
    prometheus.shows(&format!("ALERTS{{alertname='KeelstoneVolumeFillingUp', {labels}}}")).await?;
    let queries = dashboard_queries("node-3", &c.namespace)?;
    for query in &queries {
        prometheus.shows(query).await?;
    }
    // One slow scrape hides a program's series for a moment.
    let served = eventually("the metrics to be those in docs/monitoring.md", PATIENCE, async || {
        let (served, documented) = (prometheus.catalogue()?, documented());
        let differences: Vec<_> = served.symmetric_difference(&documented).collect();
        ensure!(differences.is_empty(), "only one of the two has {differences:?}");
        Ok(served)
    })
    .await?;
    let alerts = std::fs::read_to_string(format!("{CHART_FILES}/alerts.yaml"))?;
    for name in queries.iter().chain([&alerts]).flat_map(|text| metrics_named_in(text)) {
        assert!(
            served.iter().any(|(known, _)| known == name) || NOT_ON_LOOP_DEVICES.contains(&name),
            "{name} is not served"
        );
    }
    drop(prometheus);
    c.finish().await
}
