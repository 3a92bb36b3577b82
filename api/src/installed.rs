//! Whether the CRDs in a cluster can hold what this release writes.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

/// One sentence if a CRD is missing, or would drop or refuse something. A newer one that has more is fine.
pub fn crd_gap(wanted: &CustomResourceDefinition, installed: Option<&CustomResourceDefinition>) -> Option<String> {
    let gap = match installed {
        None => "is not installed".to_owned(),
        Some(installed) => wanted.spec.versions.iter().find_map(|version| {
            let served = installed.spec.versions.iter().find(|it| it.name == version.name && it.served);
            let Some(served) = served else { return Some(format!("does not serve {}", version.name)) };
            let [wanted, served] = [version, served].map(|it| json!(it.schema)["openAPIV3Schema"].take());
            Some(format!("is older than this release and lacks {}", missing(&wanted, &served)?.trim_matches('.')))
        })?,
    };
    let name = wanted.metadata.name.as_deref().unwrap_or_default();
    Some(format!(
        "the CRD {name} {gap}; upgrade the chart, or run `keelstone crds | kubectl apply --server-side --force-conflicts -f -`"
    ))
}

/// The path of the first field or enumerated value that `installed` lacks.
fn missing(wanted: &Value, installed: &Value) -> Option<String> {
    if installed.is_null() {
        return Some(String::new());
    }
    if let Some((wanted, installed)) = wanted["enum"].as_array().zip(installed["enum"].as_array()) {
        return wanted.iter().find(|value| !installed.contains(value)).map(|value| format!(": {value}"));
    }
    let mut fields = wanted["properties"].as_object().into_iter().flatten();
    let mut elements = ["items", "additionalProperties"].into_iter().filter(|key| wanted[key].is_object());
    fields
        .find_map(|(name, field)| Some(format!(".{name}{}", missing(field, &installed["properties"][name])?)))
        .or_else(|| elements.find_map(|key| missing(&wanted[key], &installed[key])))
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use super::*;
    use crate::LocalVolume;

    fn without(pointer: &str) -> CustomResourceDefinition {
        let (mut crd, (parent, last)) = (json!(LocalVolume::crd()), pointer.rsplit_once('/').unwrap());
        match crd.pointer_mut(&format!("/spec/versions/0/schema/openAPIV3Schema/properties/{parent}")).unwrap() {
            Value::Array(values) => values.remove(last.parse().unwrap()),
            fields => fields.as_object_mut().unwrap().remove(last).unwrap(),
        };
        serde_json::from_value(crd).unwrap()
    }

    #[test]
    fn up_2_an_older_crd_is_named_with_what_it_lacks_and_a_newer_one_passes() {
        let current = LocalVolume::crd();
        assert_eq!(crd_gap(&current, Some(&current)), None);
        assert!(crd_gap(&current, None).unwrap().starts_with("the CRD localvolumes.keelstone.io is not installed;"));
        for (pointer, lacks) in [
            ("spec/properties/config/properties/replicas/items/properties/copyID", "spec.config.replicas.copyID;"),
            ("status/properties/state/enum/0", "status.state: \""),
        ] {
            let older = without(pointer);
            let gap = crd_gap(&current, Some(&older)).unwrap();
            assert!(gap.contains(&format!("lacks {lacks}")), "{gap}");
            assert_eq!(crd_gap(&older, Some(&current)), None);
        }
    }
}
