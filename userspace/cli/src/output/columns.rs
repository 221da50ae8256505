//! Tables and quantities for a terminal.

use std::io::{self, Write};

use rocprof_bpf_model::names::printable;

pub fn time(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    match units.into_iter().find(|(size, _)| nanoseconds.abs() >= *size) {
        Some((size, unit)) => format!("{:.2} {unit}", nanoseconds / size),
        None => format!("{nanoseconds:.0} ns"),
    }
}

/// Safe to show, and at most so many characters.
pub fn shortened(text: &str, width: usize) -> String {
    let text = printable(text);
    match text.char_indices().nth(width).and(text.char_indices().nth(width.saturating_sub(1))) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// The last column is a name, and is set to the left.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = [headings.map(String::from)].into_iter().chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| shortened(&cell, 100))).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..N - 1).map(width).collect();
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}  "));
        cells.chain([format!("{}\n", row[N - 1])]).collect::<String>()
    };
    rows.iter().map(line).collect()
}

/// A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
