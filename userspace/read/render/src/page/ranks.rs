//! A job's late ranks, and its map of ranks against steps.

use maud::{Markup, html};
use rocprof_bpf_analysis::report::ranks::Job;

use crate::words::ranks;

/// With more ranks, each row shows the latest of several.
const MAX_ROWS: usize = 128;
const MAX_LABELS: usize = 8;
/// A cell has the shade of the last of these that the rank's lateness reaches, as a share of the step.
const SHADES: [f32; 4] = [0.02, 0.05, 0.1, 0.2];

fn map(job: &Job) -> Markup {
    let ranks_per_row = job.map.len().div_ceil(MAX_ROWS);
    let rows = job.map.len().div_ceil(ranks_per_row);
    let columns = job.map[0].len();
    let mut paths = SHADES.map(|_| String::new());
    for (row, ranks) in job.map.chunks(ranks_per_row).enumerate() {
        for column in 0..columns {
            let latest = ranks.iter().map(|shares| shares[column]).fold(0.0, f32::max);
            if let Some(shade) = SHADES.iter().rposition(|least| latest >= *least) {
                paths[shade] += &format!("M{column} {row}h1v1h-1z");
            }
        }
    }
    let labelled = job.ranks.iter().step_by(job.ranks.len().div_ceil(MAX_LABELS));
    html! {
        div.map style={ "height:" ((rows * 20).clamp(40, 384)) "px" } {
            div.quiet { @for rank in labelled { span { (ranks::name(rank)) } } }
            svg viewBox={ "0 0 " (columns) " " (rows) } preserveAspectRatio="none" role="img" aria-label="Lateness by rank and step" {
                @for (shade, path) in (1u8..).zip(&paths) { path d=(path) opacity=(f32::from(shade) / 4.0) {} }
            }
        }
        p.quiet { "Steps run to the right. The four shades begin where a rank is late by 2%, 5%, 10% and 20% of a step." }
    }
}

pub fn job(job: &Job) -> Markup {
    html! {
        p.label { (ranks::heading(job)) }
        @for late in &job.late {
            @let (sentence, lines) = ranks::late(late, job);
            article.finding { p { (sentence) } @for line in lines { p.quiet { (line) } } }
        }
        p { (ranks::conclusion(job)) }
        @for text in &job.caveats { p.caveat { (crate::words::shortened(text, 300)) } }
        @if !job.map[0].is_empty() { (map(job)) }
    }
}
