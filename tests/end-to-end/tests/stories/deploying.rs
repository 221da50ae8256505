//! The files in `deploy`, each before its own validator.

use std::fs;

use end_to_end::{Rocm, Running, Stage, servers};
use testbed::paths;

#[test]
fn each_passes_and_a_spoiled_copy_does_not() {
    let (stage, python_tool) =
        (Stage::new(Rocm::main()), |name| paths::python().with_file_name(name));
    let checks: [(_, std::path::PathBuf, _, _); 4] = [
        (
            "rocprof-bpf.service",
            "systemd-analyze".into(),
            "verify",
            ("Restart=always", "Restart=ever"),
        ),
        ("Containerfile", python_tool("hadolint"), "--no-color", ("debian:12-slim", "debian")),
        (
            "daemonset.yml",
            python_tool("kubernetes-validate"),
            "--strict --quiet",
            ("hostPID", "hostPid"),
        ),
        ("alerts.yml", servers::program("bin/promtool"), "check rules", ("> 300", ">")),
    ];
    for (name, validator, words, (right, wrong)) in checks {
        let passes = |text: String| {
            let product = format!("={}", paths::product().display());
            fs::write(stage.path(name), text.replace("=/usr/bin/rocprof-bpf", &product)).unwrap();
            let mut command = stage.command(&validator);
            let said =
                Running::start(command.args(words.split(' ')).arg(stage.path(name))).finish();
            (said.status.success() && !said.stderr.contains(name), said)
        };
        let text = fs::read_to_string(paths::root().join("deploy").join(name)).unwrap();
        assert!(!passes(text.replace(right, wrong)).0, "{name}");
        let (is_valid, said) = passes(text);
        assert!(is_valid, "{said:?}");
    }
}
