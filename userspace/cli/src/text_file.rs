//! Reads a file that a person wrote.

use std::{fs::File, io::Read, path::Path};

use crate::usage::UsageError;

pub fn read(path: &Path, max_mebibytes: u64) -> Result<String, UsageError> {
    let name = path.display();
    let limit = max_mebibytes << 20;
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(limit + 1).read_to_string(&mut text)) {
        Ok(bytes) if bytes as u64 > limit => {
            Err(format!("{name} is over {max_mebibytes} MiB, the limit for such a file"))
        }
        Ok(_) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            Err(format!("{name} is not UTF-8 text: save it as UTF-8"))
        }
        Err(error) => Err(format!("cannot read {name}: {error}")),
    }
    .map_err(UsageError)
}
