//! Kernel names, and text from a traced process on its way to a terminal.

pub use rocprof_bpf_demangle::demangled;

/// The names of the kernels with which HIP copies and fills begin with this.
pub const RUNTIME_KERNELS: &str = "__amd_rocclr_";

/// `gemm`
pub fn truncated(symbol: &str) -> String {
    let name = rocprof_bpf_demangle::without_signature(symbol);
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
