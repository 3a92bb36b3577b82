//! Log lines, on standard error.

use std::io::IsTerminal;

use serde_json::Value;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{JsonFields, Writer, format};
use tracing_subscriber::fmt::{self, FmtContext, FormatEvent};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

const DEFAULT_LEVELS: &str = "warn,keelstone=info";
/// Silent unless `RUST_LOG` names them: at each retry they would repeat what readiness says once.
const CLIENTS: &str = "async_nats=off,kube_client=off,kube_runtime=off";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(format: LogFormat) -> Box<dyn Layer<S> + Send + Sync> {
    let asked = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|levels| !levels.trim().is_empty());
    let levels = EnvFilter::new(format!("{CLIENTS},{}", asked.as_deref().unwrap_or(DEFAULT_LEVELS).trim()));
    let logs = fmt::layer().with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).with_filter(levels).boxed(),
        LogFormat::Json => logs.fmt_fields(JsonFields::new()).event_format(Flat).with_filter(levels).boxed(),
    }
}

/// JSON with the fields of the enclosing spans at the top level, where log stores look for `trace_id`.
struct Flat;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for Flat {
    fn format_event(&self, context: &FmtContext<S, JsonFields>, mut out: Writer, event: &Event) -> std::fmt::Result {
        let (nested, mut text) = (format().json().flatten_event(true).with_current_span(false), String::new());
        nested.with_target(false).format_event(context, Writer::new(&mut text), event)?;
        let mut line: serde_json::Map<_, _> = serde_json::from_str(&text).map_err(|_| std::fmt::Error)?;
        let Some(Value::Array(spans)) = line.remove("spans") else { return out.write_str(&text) };
        for (key, value) in spans.iter().rev().filter_map(Value::as_object).flatten() {
            if key != "name" && !key.starts_with("otel.") {
                line.entry(key).or_insert_with(|| value.clone());
            }
        }
        writeln!(out, "{}", Value::Object(line))
    }
}
