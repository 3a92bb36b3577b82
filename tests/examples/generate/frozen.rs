//! What users may rely on, a fact to a line. `make generate` adds lines to `tests/fixtures/frozen`, and never takes one away.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use keelstone_api::ClassParameters;
use protox::prost_reflect::DescriptorPool;
use serde_json::{Value, json};

pub type Facts = BTreeSet<String>;

/// Each file, with the facts that hold today.
pub fn current(root: &Path) -> Result<Vec<(PathBuf, Facts)>> {
    let values = serde_json::from_slice(&std::fs::read(root.join("deploy/chart/values.schema.json"))?)?;
    let programs = [
        keelstone::Options::command(),
        keelstone_controller::daemon::Options::command(),
        keelstone_agent::options::Options::command(),
    ];
    let all = [
        ("resources", keelstone_api::crds().iter().flat_map(|crd| resource(&json!(crd))).collect()),
        ("parameters", ClassParameters::described().map(|[name, ..]| name).collect()),
        ("values", schema("values", &values, &values)),
        ("commands", programs.iter().flat_map(|program| command(program.get_name(), program)).collect()),
        ("metrics", metrics(&std::fs::read_to_string(root.join("docs/monitoring.md"))?)),
        ("bus", bus(root)?),
        ("keys", keys(root)?),
    ];
    Ok(all.map(|(name, facts)| (root.join(format!("tests/fixtures/frozen/{name}.txt")), facts)).into())
}

pub fn stored(path: &Path) -> Result<Facts> {
    let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    Ok(text.lines().map(Into::into).collect())
}

/// A list's items, or the one value that stands for a list.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter(|it| !it.is_null())
}

fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn resource(crd: &Value) -> Facts {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let mut facts = Facts::new();
    for version in items(&spec["versions"]) {
        let kind = format!("{}/{}", word(&version["name"]), word(&names["kind"]));
        let called = items(&names["plural"]).chain(items(&names["shortNames"]));
        facts.extend(called.map(|name| format!("{kind} {} as {}", word(&spec["scope"]), word(name))));
        facts.extend(schema(&kind, &version["schema"]["openAPIV3Schema"], crd));
    }
    facts
}

/// Each object's required fields are one fact, so no more can be added to them.
fn schema(path: &str, parent: &Value, root: &Value) -> Facts {
    let shared = parent["$ref"].as_str().and_then(|target| root.pointer(target.trim_start_matches('#')));
    let parent = shared.unwrap_or(parent);
    let mut facts: Facts = items(&parent["enum"]).map(|choice| format!("{path} may be {}", word(choice))).collect();
    facts.extend(items(&parent["type"]).map(|kind| format!("{path} {}", word(kind))));
    let default = Some(&parent["default"]).filter(|it| !it.is_null() && !it.is_object());
    facts.extend(default.map(|default| format!("{path} defaults to {default}")));
    for (name, inner) in parent["properties"].as_object().into_iter().flatten() {
        facts.extend(schema(&format!("{path}.{name}"), inner, root));
    }
    if parent["properties"].is_object() && !path.contains(".status") {
        let required: Vec<_> = items(&parent["required"]).map(word).collect();
        facts.insert(format!("{path} requires [{}]", required.join(" ")));
    }
    for (suffix, inner) in [("[]", &parent["items"]), (".*", &parent["additionalProperties"])] {
        facts.extend(inner.is_object().then(|| schema(&format!("{path}{suffix}"), inner, root)).into_iter().flatten());
    }
    facts
}

fn command(path: &str, this: &Command) -> Facts {
    let mut facts = Facts::from([path.to_owned()]);
    for argument in this.get_arguments().filter(|it| !it.is_hide_set()) {
        let name = argument.get_long().map_or_else(|| format!("<{}>", argument.get_id()), |long| format!("--{long}"));
        let short = argument.get_short().map(|short| format!(" or -{short}"));
        let variable = argument.get_env().map(|name| format!(" or ${}", name.display()));
        let choices = argument.get_possible_values().into_iter().filter(|_| argument.get_action().takes_values());
        let more = short.into_iter().chain(variable).chain(choices.map(|it| format!(" may be {}", it.get_name())));
        facts.extend(more.chain([String::new()]).map(|more| format!("{path} {name}{more}")));
    }
    facts.extend(this.get_subcommands().flat_map(|inner| command(&format!("{path} {}", inner.get_name()), inner)));
    facts
}

/// The cluster tests check the manual's tables against what the programs export.
fn metrics(manual: &str) -> Facts {
    let cells = manual.lines().filter_map(|line| line.split('|').take(3).find(|cell| cell.starts_with(" `keelstone_")));
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.map(Into::into).collect()
}

/// Labels, annotations, finalizers and taints, which stay on users' objects. Each is a constant in some crate.
fn keys(root: &Path) -> Result<Facts> {
    let mut facts = Facts::new();
    for file in glob::glob(&format!("{}/*/src/**/*.rs", glob::Pattern::escape(&root.to_string_lossy())))? {
        let file = file?;
        let source = if file.starts_with(root.join("tests")) { String::new() } else { std::fs::read_to_string(file)? };
        let values = source.lines().filter_map(|line| line.split_once(": &str = \"")?.1.strip_suffix("\";"));
        facts.extend(values.filter(|value| value.contains("keelstone.io/")).map(Into::into));
    }
    Ok(facts)
}

fn bus(root: &Path) -> Result<Facts> {
    let pool = DescriptorPool::from_file_descriptor_set(protox::compile(["bus.proto"], [root.join("proto/proto")])?)?;
    let mut facts = Facts::new();
    for message in pool.all_messages() {
        facts.extend(message.fields().map(|field| {
            let raw = field.field_descriptor_proto();
            let kind = raw.type_name.as_deref().unwrap_or(raw.r#type().as_str_name());
            format!("{} = {} {:?} {kind}", field.full_name(), field.number(), field.cardinality())
        }));
    }
    for choice in pool.all_enums() {
        facts.extend(choice.values().map(|value| format!("{} = {}", value.full_name(), value.number())));
    }
    Ok(facts)
}
