//! Strangers: a hostile process, a damaged recording, a planted link, and few capabilities.

use std::{fs, os::unix::fs as unix};

use end_to_end::{Rocm, Running, Stage};
use rocprof_bpf_model::{Event, GapReason};
use testbed::{fuzz, paths};

#[test]
fn a_hostile_neighbour_costs_little_memory_and_changes_nothing_of_another() {
    let stage = Stage::new(Rocm::main());
    let real = fs::read(stage.rocm.libraries().join("libamdhip64.so")).unwrap();
    let fakes = ["libamdhip64-1.so", "libamdhip64-2.so", "libamdhip64-3.so"];
    for (name, bytes) in fakes.into_iter().zip([&[0x55; 8192], &real[..8192], &real[..8192]]) {
        fs::write(stage.path(name), bytes).unwrap();
    }
    fs::File::options().write(true).open(stage.path(fakes[2])).unwrap().set_len(1 << 40).unwrap();
    let shim = stage.run("shim-env").succeeded().stdout;
    let shim = shim.lines().find_map(|it| it.strip_prefix("HSA_TOOLS_LIB=")).unwrap();

    let mut honest = Running::paused_at(&mut stage.workload_with_shim("@streams 20"), "ready");
    let tracer = stage.start_tracing("--all-processes -r -f rpb -o shared");
    let mut hostile = Running::paused_at(
        &mut stage.workload(&format!("@hostile {shim} {}", fakes.join(" "))),
        "ready",
    );
    hostile.resume();
    honest.resume();
    let [_, honest] = [hostile, honest].map(|it| it.finish().succeeded().pid);
    let status = fs::read_to_string(format!("/proc/{}/status", tracer.pid())).unwrap();
    let own = status
        .lines()
        .find_map(|it| it.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"))
        .unwrap();
    assert!(own.parse::<u32>().unwrap() < 200 << 10, "{status}");
    tracer.interrupt();

    let trace = stage.recording("shared");
    assert_eq!(
        trace.gaps.iter().filter(|it| matches!(it, GapReason::UnprobedLibrary { .. })).count(),
        fakes.len(),
        "{:?}",
        trace.gaps
    );
    let names = trace.definitions.kernels.values().map(|it| it.symbol.len()).sum::<usize>();
    assert!((20 << 20..48 << 20).contains(&names), "{names}");
    let process = trace.definitions.processes.values().find(|it| it.pid.host == honest).unwrap().id;
    let lost = trace
        .losses
        .iter()
        .filter(|it| it.process == Some(process))
        .map(|it| it.activities + it.calls)
        .sum::<u64>();
    let own = trace.dispatches.iter().filter(|it| trace.pid(it.origin.thread) == honest);
    let right = own
        .filter(|it| it.timing.caveat().is_none() && trace.kernel_name(it).contains("model::"))
        .count();
    assert!(right == 320 || lost > 0, "{right} kernels are right, and {lost} records were lost");
    for line in [
        "convert shared_results.rpb -f csv json pftrace otf2 rocpd",
        "report shared_results.rpb --html page.html",
    ] {
        stage.run(line).succeeded();
    }
}

#[test]
fn more_libraries_than_are_looked_for_are_a_gap() {
    let stage = Stage::new(Rocm::main());
    fs::write(stage.path("libamdhip64.so"), [0; 4096]).unwrap();
    let shim = stage.run("shim-env").succeeded().stdout;
    let shim = shim.lines().find_map(|it| it.strip_prefix("HSA_TOOLS_LIB=")).unwrap();
    let line = format!("@hostile {shim}{}", " libamdhip64.so".repeat(70));
    let job = Running::paused_at(&mut stage.workload(&line), "ready");
    stage.run(&format!("--pid {} --duration 10ms -f rpb -o many", job.pid())).succeeded();
    let gaps: Vec<_> = stage.recording("many").gaps.iter().map(|it| it.to_string()).collect();
    assert!(gaps.iter().any(|it| it.contains("any further ROCm library")), "{gaps:?}");
}

#[test]
fn a_damaged_recording_gives_answers_or_one_complaint() {
    let stage = Stage::new(Rocm::main());
    stage.run("-s --stacks -f rpb -o seed -- @transpose").succeeded();
    fuzz::rounds(12, |random| {
        let rarity = [2, 20, 200][random.usize(..3)];
        stage.rewrite("seed_results.rpb", "damaged.rpb", |event: &mut Event| {
            let mut bytes = postcard::to_stdvec(event).unwrap();
            if random.u32(..rarity) == 0 {
                fuzz::damage(&mut bytes, random);
                bytes.extend([1; 64]);
                *event = postcard::from_bytes(&bytes).unwrap_or(event.clone());
            }
        });
        for line in [
            "convert damaged.rpb -d out -o it --stats -f csv json pftrace otf2 rocpd folded pprof",
            "report damaged.rpb --html out.html",
            "diff seed_results.rpb damaged.rpb",
            "hang damaged.rpb",
            "merge damaged.rpb -d out",
        ] {
            let said = stage.run(line);
            assert!(matches!(said.status.code(), Some(0 | 1)), "{line}: {}", said.stderr);
        }
    });
}

#[test]
fn root_follows_its_own_link_to_a_folder_and_not_a_strangers() {
    let stage = Stage::new(Rocm::main());
    fs::create_dir(stage.path("precious")).unwrap();
    unix::symlink("precious", stage.path("planted")).unwrap();
    unix::symlink(stage.path("planted"), stage.path("own")).unwrap();
    stage.run("--all-processes --duration 10ms -f rpb rocpd -d own/new -o it").succeeded();
    fs::remove_dir_all(stage.path("precious/new")).unwrap();
    unix::lchown(stage.path("planted"), Some(65534), None).unwrap();
    for place in ["-d planted", "-d own/new", "-o planted/it"] {
        stage
            .run(&format!("--all-processes --duration 10ms {place}"))
            .refused(1, "root does not follow");
    }
    assert_eq!(stage.list("precious"), [""; 0]);
}

#[test]
fn five_capabilities_are_enough_to_trace_another_users_job_with_stacks() {
    let stage = Stage::new(Rocm::main());
    fs::copy(paths::product(), stage.path("copy")).unwrap();
    unix::chown(stage.path("."), Some(65534), None).unwrap();
    let mut job = Running::paused_at(&mut stage.workload_with_shim("@streams 2"), "ready");
    let paranoia: i32 =
        fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap();
    let kept = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+checkpoint_restore".to_owned()
        + if paranoia > 2 { ",+sys_admin" } else { "" };
    let line = format!(
        "--reuid 65534 --regid 65534 --clear-groups --inh-caps {kept} --ambient-caps {kept} ./copy --all-processes --stacks -r -f rpb -o few"
    );
    let mut tracer = Running::start(stage.command("setpriv").args(line.split(' ')));
    tracer.wait_for_stderr("tracing");
    job.resume();
    job.finish().succeeded();
    tracer.interrupt();
    let trace = stage.recording("few").complete();
    assert_eq!(trace.dispatches.len(), 32);
    assert!(trace.definitions.stacks.values().any(|it| it.to_string().contains("streams.cpp")));
}
