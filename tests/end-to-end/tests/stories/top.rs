//! `top`, for scripts and in a terminal.

use end_to_end::{Rocm, Running, Stage, servers};
use serde_json::{Value, json};
use testbed::paths;

/// Ends its server when it is dropped.
struct Tmux<'a>(&'a Stage);

impl Tmux<'_> {
    fn run(&self, words: &[&str]) -> String {
        let mut command = self.0.command("tmux");
        Running::start(command.args(["-u", "-f", "/dev/null", "-S", "tmux.sock"]).args(words))
            .finish()
            .stdout
    }

    #[track_caller]
    fn press(&self, keys: &[&str], is_so: impl Fn(&str) -> bool) -> String {
        keys.iter().for_each(|key| drop(self.run(&["send-keys", key])));
        servers::eventually(|| {
            let screen = self.run(&["capture-pane", "-p"]);
            if is_so(&screen) { Ok(screen) } else { Err(screen) }
        })
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

/// One that keeps the first GPU busy with one kernel, and one with no shim and a hostile name.
fn start_jobs(stage: &Stage) -> [Running; 2] {
    let hostile = stage.path("a\x1b[2J\x1b]0;x\x07");
    std::os::unix::fs::symlink(stage.program("steady"), &hostile).unwrap();
    [stage.workload_with_shim("@hangs"), stage.workload(&hostile.display().to_string())]
        .map(|mut it| Running::start(it.env("WORKLOAD_PAUSE", "1")))
}

#[test]
fn gives_a_script_each_gpus_and_processs_numbers() {
    let stage = Stage::new(Rocm::main());
    let mut jobs =
        [stage.workload_with_shim("@hangs"), stage.workload_with_shim("@streams 100000 1 500000")]
            .map(|mut it| Running::paused_at(&mut it, "ready"));
    let mut top = Running::start(&mut stage.tracer("top --json"));
    top.wait_for_stdout("{");
    jobs.iter_mut().for_each(Running::resume);
    let of = |snapshot: &Value, job: &Running| {
        snapshot["processes"].as_array()?.iter().find(|it| it["pids"][0] == job.pid()).cloned()
    };
    let snapshot = servers::eventually(|| {
        let text = top.stdout();
        let mut all = text.lines().filter_map(|it| serde_json::from_str::<Value>(it).ok());
        let is_full = |it: &Value| {
            of(it, &jobs[0]).is_some_and(|it| it["busy"] == 1.0 && it["blocked"] == 1.0)
        };
        all.find(|it| {
            is_full(it)
                && of(it, &jobs[1]).is_some_and(|it| it["launches_per_second"].as_f64() > Some(0.0))
        })
        .ok_or(text)
    });
    top.interrupt();
    testbed::promises::keep(
        "top",
        end_to_end::readers::fields(&snapshot).into_iter().filter(|it| !it.contains("notes[]")),
    );
    let [hung, busy] = jobs.each_ref().map(|it| of(&snapshot, it).unwrap());
    assert_eq!(
        [&hung["kernels"][0]["name"], &hung["calls"][0]["name"]],
        ["void model::gemm<double, 64>(job)", "hipDeviceSynchronize"]
    );
    // It allocated before the trace began.
    assert!(
        busy["memory_bytes"].as_u64() >= Some(16 << 20)
            && busy["copy_bytes_per_second"].as_f64() > Some(0.0),
        "{busy:#}"
    );
    let gpus = snapshot["gpus"].as_array().unwrap().iter().map(|it| [&it["pids"], &it["busy"]]);
    assert_eq!(
        json!(gpus.collect::<Vec<_>>()),
        json!([[[jobs[0].pid()], 1.0], [[jobs[1].pid()], busy["busy"]]])
    );
    let [of_both, of_one] =
        [&snapshot["containers"][0], &busy].map(|it| it["busy"].as_f64().unwrap());
    assert!((of_both - of_one - 1.0).abs() < 1e-9, "{snapshot:#}");

    let text = stage.run(&format!("top --once --pid {}", jobs[1].pid())).succeeded().stdout;
    assert!(text.contains("gemm") && !text.contains("hangs"), "{text}");
    stage.run("top").refused(2, "needs a terminal");
}

#[test]
fn a_launchers_pid_shows_its_workers() {
    let stage = Stage::new(Rocm::main());
    let mut launcher = stage.workload_with_shim("sh -c");
    launcher.arg(format!("{}; exit", stage.program("streams")));
    let launcher = Running::paused_at(&mut launcher, "ready");
    let snapshot = stage.answer(&format!("top --once --pid {}", launcher.pid()));
    assert_eq!(snapshot["processes"][0]["name"], "streams", "{snapshot:#}");
    launcher.finish().succeeded();

    let stranger = Running::start(stage.command("cat").arg("-"));
    let said = stage.run(&format!("top --once --pid {}", stranger.pid())).succeeded().stderr;
    assert!(said.contains("neither it nor a child of it has loaded ROCm yet"), "{said}");
}

#[test]
fn ends_when_its_terminal_goes_away() {
    let stage = Stage::new(Rocm::main());
    let (tmux, line) = (Tmux(&stage), format!("exec {} top", paths::product().display()));
    let pid = tmux.run(&["new-session", "-d", "-P", "-F", "#{pane_pid}", &line]);
    tmux.press(&[], |it| it.contains("LAUNCH/s"));
    drop(tmux);
    let program = || std::fs::read_link(format!("/proc/{}/exe", pid.trim()));
    servers::eventually(|| program().err().ok_or("it is still running"));
}

#[test]
fn sorts_filters_drills_down_and_saves_at_80_by_24() {
    let stage = Stage::new(Rocm::main());
    let (mut jobs, tmux) = (start_jobs(&stage), Tmux(&stage));
    jobs[0].wait_for_stdout("ready");
    let line = format!(
        "{} top -f rpb -o saved; echo ended with $?; sleep 600",
        paths::product().display()
    );
    tmux.run(&["new-session", "-d", "-x", "80", "-y", "24", &line]);
    tmux.press(&[], |it| it.contains("LAUNCH/s"));
    jobs[0].resume();
    let selected = |screen: &str, name: &str| {
        screen.lines().any(|it| it.starts_with("> ") && it.contains(name))
    };
    let screen = tmux.press(&[], |it| {
        selected(it, "hangs") && it.contains("  gemm ") && it.contains("a\\u{1b}[2J")
    });
    assert!(screen.contains("q quit"), "{screen}");
    assert!(
        !tmux.run(&["capture-pane", "-p", "-e"]).replace("\x1b[39m", "").contains("\x1b[3"),
        "it has colour"
    );

    tmux.press(&["s"], |it| {
        it.contains("▾LAUNCH/s") && selected(it, "[2J") && it.contains("! no GPU times")
    });
    tmux.press(&["/", "HANG", "Enter"], |it| selected(it, "hangs") && !it.contains("[2J"));
    tmux.press(&["2"], |it| selected(it, "(host)"));
    let gpu = stage.first_gpu();
    tmux.press(&["1", "/", &gpu[4..7], "Enter", "Enter"], |it| {
        it.contains(&format!("PROCESS of {}", &gpu[..7])) && it.contains("hangs")
    });
    tmux.press(&["w"], |it| it.contains("Saved the last seconds as saved_"));
    let screen = tmux.press(&["q"], |it| it.contains("ended with 0"));
    assert!(screen.contains("wrote saved_results.rpb"), "{screen}");
    let saved = stage.recording("saved");
    assert!(
        saved.dispatches.iter().any(|it| it.origin.flow.is_some())
            && !saved.calls_to("hipStreamSynchronize").is_empty()
    );
    assert!(
        stage
            .run("hang saved_results.rpb")
            .succeeded()
            .stdout
            .contains("gemm<double, 64>(job) has not finished")
    );
}
