//! Carrying a trace between processes as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEADER: &str = "traceparent";

fn context_of(traceparent: &str) -> Context {
    let carrier = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

/// The text that makes another span a child of this one. It is empty when nothing is traced.
pub fn traceparent(span: &Span) -> String {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove(HEADER).unwrap_or_default()
}

/// Makes a new span a child of `traceparent`, or a root if that is empty.
pub fn adopt(span: Span, traceparent: &str) -> Span {
    // This fails only when the span is not being recorded.
    span.set_parent(context_of(traceparent)).ok();
    show_trace_id(span)
}

/// Notes that a span follows from another trace.
pub fn link(span: &Span, traceparent: &str) {
    span.add_link(context_of(traceparent).span().span_context().clone());
}

/// Fills the span's `trace_id` field, if it has one, so that log lines within it carry the id.
pub fn show_trace_id(span: Span) -> Span {
    let id = span.context().span().span_context().trace_id();
    span.record("trace_id", tracing::field::display(id));
    span
}
