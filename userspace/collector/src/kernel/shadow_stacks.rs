//! Linux 6.6 to 6.10 replace a return address on a thread's stack and not on its shadow stack. The
//! processor then kills the process as it returns.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use crate::host::{environment::Environment, process};

/// The kernel's function that puts that right, wherever the fix has been backported to.
const FIX: &str = "shstk_update_last_frame";

fn words_of(path: &str) -> impl Iterator<Item = String> {
    let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).lines());
    lines
        .map_while(Result::ok)
        .flat_map(|line| Vec::from_iter(line.split_whitespace().map(String::from)))
}

pub fn are_mishandled() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().ok());
    let is_older = (numbers.next().flatten(), numbers.next().flatten()) < (Some(6), Some(11));
    is_older
        && words_of("/proc/cpuinfo").any(|flag| flag == "user_shstk")
        && !words_of("/proc/kallsyms").any(|symbol| symbol == FIX)
}

/// The loader turns one on only after it has mapped the libraries, and only if it is asked to.
fn has_or_asks_for_one(status: &str, environment: &str) -> bool {
    let features = status.lines().find_map(|line| line.strip_prefix("x86_Thread_features:"));
    let tunables =
        environment.split('\0').find_map(|variable| variable.strip_prefix("GLIBC_TUNABLES="));
    let asks = |tunables: &str| {
        tunables.contains("x86_shstk=on")
            || (tunables.contains("SHSTK") && !tunables.contains("-SHSTK"))
    };
    features.is_some_and(|features| features.contains("shstk")) || tunables.is_some_and(asks)
}

pub fn is_used_by(pid: u32) -> bool {
    has_or_asks_for_one(&process::read(pid, "status", 64 << 10), &Environment::of(pid).0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_one_by_its_status_or_is_about_to_by_its_tunables() {
        let without = "x86_Thread_features:\t\nx86_Thread_features_locked:\tshstk wrss \n";
        assert!(has_or_asks_for_one("Name:\ta\nx86_Thread_features:\tshstk \n", ""));
        assert!(has_or_asks_for_one(without, "A=1\0GLIBC_TUNABLES=glibc.cpu.hwcaps=SHSTK\0"));
        assert!(!has_or_asks_for_one(without, "GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK\0B=SHSTK\0"));
    }
}
