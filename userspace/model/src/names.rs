//! Kernel names, and text from a traced process on its way to a terminal.

use cpp_demangle::{DemangleOptions, Symbol};

/// A few hundred mangled bytes can stand for gigabytes of text.
const MAX_DEMANGLED_BYTES: usize = 64 << 10;
const MAX_GROWTH: usize = 32;

struct Bounded(String, usize);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > self.1 { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangle_with(symbol: &str, options: &DemangleOptions) -> String {
    let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
    let mut text = Bounded(String::new(), MAX_DEMANGLED_BYTES.min(symbol.len() * MAX_GROWTH));
    // Without the prefix, a kernel called `f` or `i` would be read as the name of a type.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    match parsed.map(|parsed| parsed.structured_demangle(&mut text, options)) {
        Some(Ok(())) => text.0,
        _ => symbol.to_owned(),
    }
}

/// `void ns::gemm<float>(float*, int)`
pub fn demangled(symbol: &str) -> String {
    demangle_with(symbol, &DemangleOptions::new())
}

/// `gemm`
pub fn truncated(symbol: &str) -> String {
    let name = demangle_with(symbol, &DemangleOptions::new().no_params().no_return_type());
    let mut depth = 0usize;
    let outside_brackets: String = name
        .chars()
        .filter(|&c| {
            depth += usize::from(c == '<');
            let keep = depth == 0;
            depth -= usize::from(c == '>' && depth > 0);
            keep
        })
        .collect();
    outside_brackets.rsplit("::").next().unwrap_or_default().to_owned()
}

/// For a kernel of which nothing is known.
pub const UNKNOWN_KERNEL: &str = "(unknown kernel)";

/// For a kernel of which only the address is known.
pub fn kernel_at(address: u64) -> String {
    format!("(kernel at {address:#x})")
}

/// `text` with control and direction characters written as escapes, so that a terminal shows them.
pub fn printable(text: &str) -> String {
    let is_direction = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || is_direction(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_and_truncates() {
        let symbol = "_ZN5model4gemmIfLi128EEEv3job.kd";
        assert_eq!(demangled(symbol), "void model::gemm<float, 128>(job)");
        assert_eq!(truncated(symbol), "gemm");
        assert_eq!(demangled("f.kd"), "f");
        assert_eq!(truncated("__amd_rocclr_copyBuffer.kd"), "__amd_rocclr_copyBuffer");
        assert_eq!(demangled("_Znonsense"), "_Znonsense");
    }

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(printable("a\x1b[2J\né"), "a\\u{1b}[2J\\né");
    }
}
