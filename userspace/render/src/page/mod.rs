//! A report as one HTML file, which needs no network and stays under 5 MiB.
//!
//! - `sections`: its tables and findings. `plots`: its SVG. `flames`: its flame graph.

mod flames;
mod plots;
mod sections;

use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, PreEscaped, html};
use rocprof_bpf_analysis::report::Report;

use crate::words;

const MAX_BYTES: usize = 5_000_000;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// `trace` is Perfetto's, in gzip. It is carried if there is room.
pub fn write(report: &Report, title: &str, trace: Option<&[u8]>) -> String {
    let body = sections::all(report);
    let title = words::shortened(title, 200);
    let trace = trace
        .filter(|trace| body.0.len() + trace.len() / 3 * 4 < MAX_BYTES)
        .map(|it| BASE64_STANDARD.encode(it));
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
                header {
                    div { h1 { (title) } p.quiet { (words::heading(report)) } }
                    div.open {
                        button #perfetto data-trace=[&trace] { "Open in Perfetto" }
                        @if trace.is_none() {
                            input #file type="file" hidden;
                            p.quiet { "The trace is too large to carry: choose the .pftrace that " code { "rocprof-bpf convert" } " makes." }
                        }
                        p #said .quiet {}
                    }
                }
                (body)
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}
