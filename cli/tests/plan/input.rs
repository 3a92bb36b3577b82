//! Files as people write and save them, and the table.

use serde_json::json;

use crate::support::*;

const CLEAN: &str = "\
apiVersion: keelstone.io/v1alpha1
kind: LocalStorageNode
metadata: {name: n1}
status:
  pools:
    LocalStorage_PoolSSD: {freeCapacityBytes: 107374182400}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local}
provisioner: csi.keelstone.io
---
apiVersion: keelstone.io/v1alpha1
kind: VolumeSet
metadata: {name: db}
spec:
  layout: Rolling
  claims:
  - {name: data, storageClassName: local, size: 10Gi}
";

fn plan(text: impl AsRef<[u8]>) -> Plan {
    Plan::of(&run(&["-f", "-", "-o", "json"], text.as_ref()))
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, words: &str) {
    let output = run(&["-f", "-"], text.as_ref());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.starts_with("keelstone: standard input") && said.contains(words) && said.lines().count() == 1,
        "{said}"
    );
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}

#[test]
fn any_way_of_saving_or_typing_gives_the_same_plan() {
    let expected = plan(CLEAN);
    assert_eq!(expected.nodes(), "n1");
    for text in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("---\n# nothing\n---\n{}---\n\n---\n", CLEAN.replace("---", "---\n---")),
        CLEAN.replace("Rolling", "' rolling '").replace("10Gi", "10 gi").replace("kind: VolumeSet", "kind: volumeset"),
        CLEAN.replace("spec:\n", "spec:\n  template:\n  policies:\n"),
        CLEAN.replace("{name: data, ", "{<<: {name: data}, "),
        format!("{CLEAN}---\napiVersion: apps/v1\nkind: StatefulSet\nspec: {{anything: 1}}\n"),
        format!("{CLEAN}---\napiVersion: example.com/v1\nkind: Node\nmetadata: {{name: n1}}\nspec: {{disks: 1}}\n"),
    ] {
        assert_eq!(plan(&text), expected, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(plan(utf16), expected);

    let items = json!([pools("n1", &[("SSD", 100 * GIB)]), class("local", json!({})), set(1, 1, json!({}))]);
    let list = format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}));
    for text in [items.to_string(), list.replace("  ", "\t"), list] {
        assert_eq!(plan(text), expected);
    }
    assert_eq!(run(&["-f", "-"], b"---\n").stderr, b"keelstone: standard input has no objects\n");
}

#[test]
fn a_mistake_names_its_file_document_and_field() {
    for (old, new, words) in [
        ("size:", "sise:", "document 3 (VolumeSet db): spec.claims[0].sise: there is no such field"),
        ("  layout", "layout", "document 3"),
        ("layout: Rolling", "shards: two", "document 3 (VolumeSet db): spec.shards: invalid type"),
        ("layout: Rolling", "shards: 1\n  shards: 2", "document 3: duplicate"),
        ("kind: VolumeSet", "kind: VolumeSets", "document 3 (VolumeSets db): kind: there is no such kind"),
        ("kind: VolumeSet\n", "", "document 3: kind: it is missing"),
        ("v1alpha1", "v1", "document 1 (LocalStorageNode n1): apiVersion: write keelstone.io/v1alpha1"),
        ("freeCapacityBytes", "freeBytes", "status.pools.LocalStorage_PoolSSD.freeBytes: there is no such field"),
        ("LocalStorage_PoolSSD", "SSD", "document 1 (LocalStorageNode n1): status.pools: \"SSD\" is not accepted"),
        ("provisioner:", "provisoner:", "document 2 (StorageClass local): provisoner: there is no such field"),
        ("{name: db}", "{name: d b}", "metadata.name: \"d b\" is not a name"),
        ("{name: db}", "{name: db", "document 3: "),
    ] {
        assert_refused(CLEAN.replace(old, new), words);
    }
    let list = json!({"kind": "List", "items": [node("n1", json!({})), node("n2", json!({"gen": 2}))]});
    assert_refused(list.to_string(), "document 1, item 2 (Node n2): metadata.labels.gen: invalid type");

    let output = run(&["-f", "no-such-file.yaml"], b"");
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot read no-such-file.yaml"));
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_refused(vec![b'#'; (64 << 20) + 1], "larger than the limit of 64Mi");
    assert_refused("[".repeat(1 << 20), "document 1");
    let level = |at: usize| format!("k{}: &a{} [{}]\n", at + 1, at + 1, format!("*a{at},").repeat(10));
    assert_refused(format!("k0: &a0 x\n{}", (0..12).map(level).collect::<String>()), "document 1");
}

#[test]
fn the_table_explains_an_error_in_a_few_lines_however_many_nodes_there_are() {
    let cordoned = |number| with(node(&format!("n{number}"), json!({})), "/spec/unschedulable", json!(true));
    let large = with(claim("large", ""), "/spec/resources/requests/storage", json!("1Ti"));
    let cluster = Cluster::flat(1000).and((991..=1000).map(cordoned)).and([claim("small", ""), large]);
    let output = run(&["-f", "-", "-n", "shop"], json!(cluster.0).to_string().as_bytes());
    let expected = "\
Failure domain: host

NAMESPACE  CLAIM  POOL  COPIES  NODES
shop       small  SSD   1       n1
shop       large  SSD   1       none: Unplaceable

standard input, document 1, item 2013 (PersistentVolumeClaim large)
  Unplaceable: no node can give 1Ti in the SSD pool: 10 Cordoned (uncordon it), \
990 NoSpace (ask for less, delete volumes or add capacity)
  Copy 1, 1Ti in the SSD pool: none of 1000 nodes fits.
    10 Cordoned: n1000, n991, n992, n993, n994, n995, n996, n997 and 2 more (uncordon it)
    990 NoSpace: n1, n10, n100, n101, n102, n103, n104, n105 and 982 more \
(ask for less, delete volumes or add capacity)
";
    assert_eq!((String::from_utf8_lossy(&output.stdout).as_ref(), output.status.code()), (expected, Some(1)));
}
