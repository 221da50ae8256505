//! Each command of the walk-through runs, and prints what the page says that it prints.

use end_to_end::{Running, Stage};
use testbed::{applications::LLAMA_ROCM, paths, playground};

const UNITS: [&str; 9] = ["ns", "µs", "ms", "s", "B", "KiB", "MiB", "GiB", "same"];

/// The words of a line, without the numbers and their units, which differ from run to run.
fn shape(line: &str) -> Vec<&str> {
    let is_steady = |word: &&str| {
        !word.contains(|letter: char| letter.is_ascii_digit())
            && !UNITS.contains(&word.trim_end_matches([',', ';', ':']))
    };
    line.split_whitespace().filter(is_steady).collect()
}

/// A line that ends in an ellipsis need only begin so.
fn is_printed(shown: &str, output: &str) -> bool {
    match shown.strip_suffix('…') {
        Some(start) => output.lines().any(|line| shape(line).starts_with(&shape(start))),
        None => output.lines().any(|line| shape(line) == shape(shown)),
    }
}

fn run(stage: &Stage, command: &str) -> String {
    let serves = command.starts_with("rocprof-bpf open");
    let script = format!(". ./activate; {}{command}", if serves { "exec " } else { "" });
    let mut running = Running::start(stage.command("bash").args(["-c", &script]));
    let finished = if serves {
        running.wait_for_stdout("https://");
        running.interrupt()
    } else {
        running.finish()
    };
    let status = finished.status.code().unwrap();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let said = finished.stderr.replace(&format!("9001 {host}\n"), "9001 node-1\n");
    format!("{}{said}exit status {status}", finished.stdout)
}

#[test]
fn each_command_prints_what_the_page_shows() {
    let stage = Stage::new(LLAMA_ROCM);
    playground::write(&stage.path(""), &paths::product()).unwrap();
    let page = std::fs::read_to_string(paths::root().join("docs/walk-through.md")).unwrap();
    let blocks = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let examples: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(examples.len() >= 8, "{examples:?}");
    for example in examples {
        let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
        let output = run(&stage, command);
        let status = shown.lines().find_map(|line| line.strip_prefix("# exit status "));
        assert!(output.ends_with(&format!(" {}", status.unwrap_or("0"))), "{command}\n{output}");
        for line in shown.lines().filter(|line| !line.starts_with('#') && !line.is_empty()) {
            assert!(is_printed(line, &output), "{command}\ndid not print\n{line}\nbut\n{output}");
        }
    }
}

#[test]
fn only_numbers_may_differ() {
    assert!(is_printed("  83.2 ms   15%  busy", "x\n 1.2 s 7% busy\n"));
    assert!(is_printed("It waited in …", "It waited in main"));
    assert!(!is_printed("  83.2 ms   15%  busy", " 83.2 ms 15% idle"));
}
