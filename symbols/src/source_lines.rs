//! The function, file and line of an address, and of the calls that were inlined there.
//!
//! blazesym maps the files that it reads, and their owners can truncate them. So this belongs in a
//! process that may die.

use std::path::Path;

use blazesym::symbolize::{
    CodeInfo, Input, Symbolizer,
    source::{Elf, Source},
};
use rocprof_bpf_model::Frame;

const MAX_INLINED: usize = 32;
const MAX_TEXT_BYTES: usize = 1024;

pub struct SourceLines(Symbolizer);

impl Default for SourceLines {
    fn default() -> Self {
        let no_folders = Some(Vec::<&Path>::new());
        Self(Symbolizer::builder().enable_auto_reload(false).set_debug_dirs(no_folders).build())
    }
}

fn frame(function: &str, place: Option<&CodeInfo<'_>>) -> Frame {
    let cut = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
    let file = place.map(|place| cut(&place.to_path().to_string_lossy())).unwrap_or_default();
    Frame { function: cut(function), file, line: place.and_then(|it| it.line).filter(|it| *it > 0) }
}

impl SourceLines {
    /// The innermost first. A frame's file is empty if it is not known.
    pub fn at(&self, file: &Path, address: u64) -> Vec<Frame> {
        let symbol = [true, false].into_iter().find_map(|debug_syms| {
            let source = Source::Elf(Elf { debug_syms, ..Elf::new(file) });
            self.0.symbolize_single(&source, Input::VirtOffset(address)).ok()
        });
        let Some(symbol) = symbol.and_then(|it| it.into_sym()) else { return Vec::new() };
        let inlined = symbol.inlined.iter().rev().take(MAX_INLINED);
        let inlined = inlined.map(|call| frame(&call.name, call.code_info.as_ref()));
        inlined.chain([frame(&symbol.name, symbol.code_info.as_deref())]).collect()
    }
}
