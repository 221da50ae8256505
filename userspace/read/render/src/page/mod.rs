//! A report or a diff as one HTML file, which needs no network. A report stays under 5 MiB.
//!
//! - `sections`: a report's findings and accounts. `tables`: those that sort and filter.
//! - `plots`: its SVG. `flames`: its flame graphs. `busy`: its module tree and its roofline.
//! - `ranks`: its late ranks, and their map.

mod busy;
mod flames;
mod plots;
mod ranks;
mod sections;
mod tables;

use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rocprof_bpf_analysis::{diff::Diff, report::Report};

use crate::{
    Detail,
    words::{self, changes},
};

const MAX_BYTES: usize = 5_000_000;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// `beside` goes to the right of the heading.
fn page(title: &str, subtitle: &str, beside: Markup, body: Markup) -> String {
    let title = words::shortened(title, 200);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { div { h1 { (title) } p.quiet { (subtitle) } } (beside) }
                (body)
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}

/// `trace` is Perfetto's, in gzip. It is carried if there is room.
pub fn write(report: &Report, title: &str, trace: Option<&[u8]>, detail: Detail) -> String {
    let body = sections::all(report, detail);
    let trace = trace
        .filter(|trace| body.0.len() + trace.len() / 3 * 4 < MAX_BYTES)
        .map(|trace| BASE64_STANDARD.encode(trace));
    let button = html! {
        div.open {
            button #perfetto data-trace=[&trace] { "Open in Perfetto" }
            @if trace.is_none() {
                input #file type="file" hidden;
                p.quiet { "The trace is too large to carry: choose its .pftrace, or run " code { "rocprof-bpf open" } "." }
            }
            p #said .quiet {}
        }
    };
    page(title, &words::heading(report), button, body)
}

pub fn of_diff(diff: &Diff, title: &str, detail: Detail) -> String {
    let body = html! {
        @for text in changes::caveats(diff) { p.caveat { (text) } }
        section { h2 { "Totals" } (tables::totals(&diff.totals)) }
        @for (what, parts) in [("Operator", &diff.by_part.operators), ("Module", &diff.by_part.modules)] {
            @if !parts.is_empty() { section { h2 { (what) "s" } (tables::parts(changes::part_headings(what, diff), parts, detail)) } }
        }
        section {
            h2 { "Kernels, calls and ranges" }
            @if diff.by_name.changes.is_empty() { p { (changes::NO_CHANGES) } }
            @else { (tables::changes(&diff.by_name.changes, detail)) }
        }
    };
    page(title, &changes::how_many(diff), html! {}, body)
}
