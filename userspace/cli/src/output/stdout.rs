//! Answers, on standard output.

use std::io::{self, Write};

/// A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub fn json_flag() -> clap::Arg {
    clap::Arg::new("json").long("json").action(clap::ArgAction::SetTrue).help("Answer in JSON")
}

/// In the form that [`json_flag`] chose.
pub fn answer<T: serde::Serialize>(
    matches: &clap::ArgMatches,
    answer: &T,
    text: impl Fn(&T) -> String,
) -> io::Result<()> {
    print(&if matches.get_flag("json") { json(answer)? } else { text(answer) })
}

/// JSON allows some characters that a terminal would obey.
pub fn json(answer: &impl serde::Serialize) -> io::Result<String> {
    let mut safe = String::new();
    for it in serde_json::to_string(answer)?.chars() {
        match it.is_control() {
            true => safe += &format!("\\u{:04x}", u32::from(it)),
            false => safe.push(it),
        }
    }
    Ok(safe)
}
