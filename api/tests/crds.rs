//! The generated CRDs have the shape that HwameiStor's users expect.

use serde_json::{Value, json};

fn generated() -> Vec<Value> {
    keelstone_api::crds().iter().map(|crd| json!(crd)).collect()
}

fn crd(kind: &str) -> Value {
    generated().into_iter().find(|crd| crd["spec"]["names"]["kind"] == kind).expect("the kind has a CRD")
}

/// The schema of a dotted path, looking through lists.
fn field<'a>(crd: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], |schema, name| {
        &schema.get("items").unwrap_or(schema)["properties"][name]
    })
}

fn assert_fields(crd: &Value, paths: &str) {
    for path in paths.split_whitespace() {
        assert!(field(crd, path).is_object(), "{path} is missing");
    }
}

fn columns(crd: &Value) -> String {
    let name = |column: &Value| {
        let wide = if column["priority"] == 1 { "(w)" } else { "" };
        format!("{}{wide}", column["name"].as_str().unwrap_or_default())
    };
    let columns = crd["spec"]["versions"][0]["additionalPrinterColumns"].as_array().expect("it has columns");
    columns.iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn all_kinds_have_their_short_names_and_only_sets_have_a_namespace() {
    let names: Vec<_> = generated().iter().map(|crd| crd["spec"]["names"]["shortNames"][0].clone()).collect();
    assert_eq!(
        names[..11],
        ["lv", "ldv", "ld", "ldc", "lsn", "scfg", "vpol", "vset", "lvs", "lvsrestore", "lvmigrate"]
    );
    for crd in generated() {
        assert_eq!(crd["spec"]["scope"] == "Namespaced", crd["spec"]["names"]["kind"] == "VolumeSet");
    }
}

#[test]
fn local_volume_has_every_field_default_limit_and_column() {
    let crd = crd("LocalVolume");
    assert_fields(
        &crd,
        "spec.poolName spec.accessibility.nodes spec.pvcNamespace spec.pvcName spec.volumegroup
         spec.volumeQoS.throughput spec.volumeQoS.iops spec.volumeEncrypt.secret spec.thin spec.thinOrigin.originType
         spec.thinOrigin.originId spec.hostMount.fsType spec.hostMount.options status.state status.replicas
         status.allocatedCapacityBytes status.usedCapacityBytes status.totalInode status.usedInode
         status.publishedNode status.fsType",
    );
    for path in ["spec.convertible", "spec.delete", "spec.volumeEncrypt.enable", "status.rawblock"] {
        assert_eq!(field(&crd, path)["default"], false, "{path}");
    }
    for path in ["spec.accessibility.zones", "spec.accessibility.regions"] {
        assert_eq!(field(&crd, path)["default"], json!(["default"]), "{path}");
    }
    assert_eq!(field(&crd, "spec.volumeEncrypt.type")["default"], "LUKS");
    assert_eq!(field(&crd, "spec.volumeEncrypt.type")["enum"], json!(["LUKS"]));
    assert_eq!(field(&crd, "spec.requiredCapacityBytes")["minimum"], 4_194_304.0);
    assert_eq!(field(&crd, "spec.replicaNumber")["minimum"], 1.0);
    assert_eq!(field(&crd, "spec.replicaNumber")["maximum"], 4.0);
    assert_eq!(
        field(&crd, "spec.config")["required"],
        json!([
            "convertible",
            "initialized",
            "readyToInitialize",
            "replicas",
            "requiredCapacityBytes",
            "resourceID",
            "version",
            "volumeName"
        ])
    );
    assert_eq!(field(&crd, "spec.config.replicas")["items"]["required"], json!(["hostname", "id", "ip", "primary"]));
    assert_eq!(field(&crd, "status")["required"], json!(["rawblock"]));
    assert_eq!(columns(&crd), "pool replicas capacity used inodes state resource(w) published fstype(w) group(w) age");
}

#[test]
fn local_disk_volume_has_every_field_and_column() {
    let crd = crd("LocalDiskVolume");
    assert_fields(
        &crd,
        "spec.requiredCapacityBytes spec.accessibility.nodes spec.persistentVolumeClaimName spec.canWipe spec.delete
         spec.hostMount status.localDiskName status.devLinks status.volumePath status.allocatedCapacityBytes
         status.usedCapacityBytes status.mountPoints.targetPath status.mountPoints.fsTye
         status.mountPoints.mountOptions status.mountPoints.volumeCap.accessMode
         status.mountPoints.volumeCap.accessType status.mountPoints.phase status.state",
    );
    assert_eq!(field(&crd, "spec")["required"], json!(["diskType"]));
    assert_eq!(field(&crd, "status")["required"], json!(["devPath"]));
    assert_eq!(columns(&crd), "Node Disk AllocatedCap Type Status Age");
}
