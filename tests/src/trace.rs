//! The spans that the `traces` receiver has stored, and the tree they form.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Context, Result, ensure};
use keelstone_api::TRACE_ANNOTATION;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{PATIENCE, eventually, target_path};

/// One line of the receiver's file. Ids are hexadecimal, and times are nanoseconds since the Unix epoch.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Span {
    pub service: String,
    pub name: String,
    pub trace_id: String,
    pub span_id: String,
    pub parent_id: Option<String>,
    pub start: u64,
    pub end: u64,
    pub attributes: BTreeMap<String, String>,
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Link {
    pub trace_id: String,
    pub span_id: String,
}

/// The id of the trace in which a volume was provisioned.
pub fn trace_id(volume: &impl ResourceExt) -> Result<String> {
    let header = volume.annotations().get(TRACE_ANNOTATION).context("the volume names no trace")?;
    Ok(header.split('-').nth(1).with_context(|| format!("{header} is not a traceparent"))?.into())
}

/// The spans in other traces that link to this one.
pub fn linked_to(id: &str) -> Result<Vec<Span>> {
    Ok(mentioning(id)?.into_iter().filter(|span| span.links.iter().any(|link| link.trace_id == id)).collect())
}

fn mentioning(id: &str) -> Result<Vec<Span>> {
    let path = target_path("dev/traces/spans.jsonl");
    let file = std::fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
    // A line without its newline is still being written.
    String::from_utf8_lossy(&file)
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n') && line.contains(id))
        .map(|line| Ok(serde_json::from_str(line)?))
        .collect()
}

/// The spans of one trace, by start time. Displays as a tree.
#[derive(Debug)]
pub struct Trace {
    pub spans: Vec<Span>,
}

impl Trace {
    /// What has arrived so far.
    pub fn read(id: &str) -> Result<Self> {
        let mut spans: Vec<_> = mentioning(id)?.into_iter().filter(|span| span.trace_id == id).collect();
        spans.sort_by_key(|span| span.start);
        Ok(Self { spans })
    }

    /// Waits until the spans form a single tree that includes both the controller and an agent.
    pub async fn complete(id: &str) -> Result<Self> {
        eventually(&format!("trace {id} to be complete"), PATIENCE, async || {
            let trace = Self::read(id)?;
            trace.root()?;
            let both = BTreeSet::from(["keelstone-agent", "keelstone-controller"]);
            ensure!(trace.services() == both, "it has spans from {:?} only:\n{trace}", trace.services());
            Ok(trace)
        })
        .await
    }

    /// The root, if every other span descends from it.
    pub fn root(&self) -> Result<&Span> {
        match self.tops()[..] {
            [root] if root.parent_id.is_none() => Ok(root),
            _ => anyhow::bail!("the spans do not form one tree:\n{self}"),
        }
    }

    pub fn services(&self) -> BTreeSet<&str> {
        self.spans.iter().map(|span| span.service.as_str()).collect()
    }

    pub fn find(&self, name: &str) -> Option<&Span> {
        self.spans.iter().find(|span| span.name == name)
    }

    pub fn parent(&self, span: &Span) -> Option<&Span> {
        self.spans.iter().find(|parent| span.parent_id.as_ref() == Some(&parent.span_id))
    }

    pub fn children(&self, span: &Span) -> Vec<&Span> {
        self.spans.iter().filter(|child| child.parent_id.as_ref() == Some(&span.span_id)).collect()
    }

    fn tops(&self) -> Vec<&Span> {
        self.spans.iter().filter(|span| self.parent(span).is_none()).collect()
    }

    fn draw(&self, out: &mut fmt::Formatter, span: &Span, branch: &str, indent: &str) -> fmt::Result {
        let origin = self.spans.iter().map(|span| span.start).min().unwrap_or_default();
        let [at, took] = [span.start - origin, span.end.saturating_sub(span.start)].map(|nanos| nanos as f64 / 1e6);
        writeln!(
            out,
            "{:<44} {:<21} at {at:>7.1} ms, took {took:>7.1} ms",
            format!("{branch}{}", span.name),
            span.service
        )?;
        let children = self.children(span);
        for (index, child) in children.iter().enumerate() {
            let (fork, stem) = if index + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            self.draw(out, child, &format!("{indent}{fork}"), &format!("{indent}{stem}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.tops().into_iter().try_for_each(|span| self.draw(out, span, "", ""))
    }
}

#[test]
fn a_span_whose_parent_is_missing_breaks_the_tree() {
    let span = |id: &str, parent: Option<&str>| Span {
        name: id.into(),
        span_id: id.into(),
        parent_id: parent.map(Into::into),
        ..Span::default()
    };
    let mut trace = Trace { spans: vec![span("a", None), span("c", Some("b"))] };
    assert!(trace.root().is_err());
    trace.spans.push(span("b", Some("a")));
    assert_eq!(trace.root().unwrap().name, "a");
    assert!(trace.to_string().contains("\n   └─ c "));
}
