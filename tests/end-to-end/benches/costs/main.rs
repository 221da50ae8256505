//! `cargo xtask bench`. `docs/performance.md` has the method, and a part's file has its details.

mod calls;
mod collector;
mod cpu;
mod dispatches;
mod export;
mod faults;
mod fleet;
mod import;
mod lifetime;
mod llama;
mod loads;
mod operators;
mod planted;
mod resources;
mod sample_loads;
mod samples;
mod scale;
mod table;

use end_to_end::{Rocm, Stage};
use table::Table;

type Part = fn(&Stage, &mut Table);

const PARTS: [(&str, Part); 21] = [
    ("loads", loads::run),
    ("calls", calls::run),
    ("launches", dispatches::launches),
    ("operators", operators::run),
    ("llama", llama::run),
    ("cpu", cpu::run),
    ("dispatches", dispatches::run),
    ("replay", collector::replays),
    ("collector", collector::run),
    ("lifetime", lifetime::run),
    ("transports", lifetime::transports),
    ("export", export::run),
    ("report", export::report),
    ("import", import::run),
    ("findings", planted::findings),
    ("gate", planted::gate),
    ("fleet", fleet::run),
    ("faults", faults::run),
    ("scale", scale::run),
    ("soak", lifetime::soak),
    ("agent-soak", fleet::soak),
];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|word| PARTS.iter().all(|(name, _)| name != word)) {
        eprintln!("there is no part {unknown}: choose from {}", PARTS.map(|it| it.0).join(", "));
        std::process::exit(2);
    }
    let mut table = Table::default();
    for (name, part) in PARTS {
        let is_by_default = !name.ends_with("soak") && name != "import";
        if chosen.iter().any(|it| it == name) || (chosen.is_empty() && is_by_default) {
            eprintln!("measuring {name}");
            part(&Stage::new(Rocm::main()).without_log(), &mut table);
        }
    }
    table.print();
}
