//! The files in `deploy`, each before its own validator.

use std::fs;

use end_to_end::{Rocm, Running, Stage, servers};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::Value;
use testbed::paths;

/// Only this thread and its children see it there.
fn install_as_the_readme_says(stage: &Stage) {
    // SAFETY: the table of descriptors stays shared with the other threads.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
    let script =
        "mount --make-rprivate /; mount -t tmpfs none /usr/local/bin; ln -s $0 /usr/local/bin";
    Running::start(stage.command("sh").args(["-ec", script]).arg(paths::product()))
        .finish()
        .succeeded();
}

#[test]
fn each_passes_and_a_spoiled_copy_does_not() {
    let (stage, python_tool) =
        (Stage::new(Rocm::main()), |name| paths::python().with_file_name(name));
    install_as_the_readme_says(&stage);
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
            fs::write(stage.path(name), text).unwrap();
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

#[test]
fn an_agent_that_is_down_is_noticed_under_any_jobs_name() {
    let stage = Stage::new(Rocm::main());
    let mut promtool = stage.command(servers::program("bin/promtool"));
    promtool.args(["test", "rules"]).arg(paths::root().join("tests/readers/alerts_test.yml"));
    Running::start(&mut promtool).finish().succeeded();
}

#[test]
fn the_chart_is_the_daemonset_by_default_and_takes_each_value() {
    let stage = Stage::new(Rocm::main());
    let run = |program: &str, words: &str, path: &std::path::Path| {
        let mut command = stage.command(paths::tools().join(program));
        command.env("HOME", stage.path("")).args(words.split_whitespace()).arg(path);
        Running::start(&mut command).finish().succeeded().stdout
    };
    let objects = |text: &str| serde_saphyr::from_multiple::<Value>(text).unwrap();
    let deploy = paths::root().join("deploy");
    let helm = |words: &str| run("helm/bin/helm", words, &deploy.join("helm"));
    helm("lint --strict");

    let mut rendered = objects(&helm("template rocprof-bpf"));
    let annotations = &mut rendered[1]["spec"]["template"]["metadata"]["annotations"];
    annotations.as_object_mut().unwrap().remove("checksum/config").unwrap();
    assert_eq!(rendered, objects(&fs::read_to_string(deploy.join("daemonset.yml")).unwrap()));
    fs::write(stage.path("agent.toml"), rendered[0]["data"]["agent.toml"].as_str().unwrap())
        .unwrap();
    stage.run("agent --check --config agent.toml").succeeded();

    let values = "--set prometheusOperator.enabled=true,secretName=tokens,priorityClassName=high,\
        nodeSelector.gpu=amd,image.tag=v2,image.pullSecrets[0].name=pull";
    let [_, daemonset, _, rules] = &objects(&helm(&format!("template gpus {values}")))[..] else {
        panic!("it has other objects")
    };
    assert_eq!(rules["spec"], objects(&fs::read_to_string(deploy.join("alerts.yml")).unwrap())[0]);
    let text = daemonset.to_string();
    for value in ["\"tokens\"", "\"high\"", "\"amd\"", "rocprof-bpf:v2", "\"pull\""] {
        assert!(text.contains(value), "{value}");
    }
    fs::write(stage.path("rendered.yml"), text).unwrap();
    run("python/bin/kubernetes-validate", "--strict", &stage.path("rendered.yml"));
}
