//! Answers, on standard output.

use std::io::{self, Write};

use rocprof_bpf_render::Detail;

/// A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

#[derive(clap::Args)]
pub struct AnswerForm {
    /// Answer in JSON
    #[arg(long)]
    pub json: bool,
}

impl AnswerForm {
    pub fn print<T: serde::Serialize>(
        &self,
        answer: &T,
        text: impl Fn(&T) -> String,
    ) -> io::Result<()> {
        print(&if self.json { json(answer)? } else { text(answer) })
    }
}

/// JSON allows some characters that a terminal would obey.
pub fn json(answer: &impl serde::Serialize) -> io::Result<String> {
    let mut safe = String::new();
    for character in serde_json::to_string(answer)?.chars() {
        match character.is_control() {
            true => safe += &format!("\\u{:04x}", u32::from(character)),
            false => safe.push(character),
        }
    }
    Ok(safe)
}

#[derive(clap::Args)]
pub struct DetailFlags {
    /// List every row, and not only the costliest
    #[arg(long)]
    all: bool,
    /// Give kernels their whole names
    #[arg(long)]
    whole_names: bool,
}

impl DetailFlags {
    pub fn detail(&self) -> Detail {
        Detail { has_all_rows: self.all, has_whole_names: self.whole_names }
    }
}
