//! The flame graph, as nested boxes with the callers on top.

use maud::{Markup, html};
use rocprof_bpf_analysis::report::Flame;

use crate::words::{duration, percent, share, shortened};

const MAX_BOXES: usize = 3000;

fn boxes_over(flame: &Flame, least: u64) -> usize {
    flame
        .callees
        .values()
        .filter(|it| it.nanoseconds > least)
        .map(|callee| 1 + boxes_over(callee, least))
        .sum()
}

fn callees(flame: &Flame, whole: u64, least: u64) -> Markup {
    html! {
        div.callees {
            @for (name, it) in flame.callees.iter().filter(|it| it.1.nanoseconds > least) {
                div.frame style={ "width:" (format!("{:.2}", share(it.nanoseconds, flame.nanoseconds) * 100.0)) "%" } {
                    p.leaf[it.callees.is_empty()] data-time={ (duration(it.nanoseconds)) ", " (percent(share(it.nanoseconds, whole))) } {
                        (shortened(name, 120))
                    }
                    (callees(it, whole, least))
                }
            }
        }
    }
}

pub fn graph(root: &Flame, has_stacks: bool) -> Markup {
    let mut least = root.nanoseconds / 2000;
    while boxes_over(root, least) > MAX_BOXES {
        least = least * 2 + 1;
    }
    html! {
        p.quiet { "Click a box to zoom." @if !has_stacks { " Trace with " code { "--stacks" } " to see the lines that launched them." } }
        div #flames { (callees(root, root.nanoseconds, least)) }
    }
}
