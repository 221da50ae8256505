//! The time added to a call. Each contender has a process and copies of the libraries to itself,
//! since probes on one file share their traps.

use std::{
    fs::{self, File},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use end_to_end::{Bursts, Rocm, Stage};
use rocprof_bpf_collector::kernel::uprobes::{self, Target};
use rocprof_bpf_symbols::{elf::Elf, exports::Exports};
use testbed::programs;

use crate::{samples::interleave, table::Table};

const ROUNDS: usize = 101;
const HIP: &str = "libamdhip64.so.6";

fn own_libraries(stage: &Stage, name: &str) -> PathBuf {
    let folder = stage.path(name);
    fs::create_dir(&folder).unwrap();
    let (rocm, stand_ins) = (stage.rocm.libraries(), programs::folder(stage.rocm));
    for (from, library) in
        [(&rocm, HIP), (&rocm, "libhsa-runtime64.so.1"), (&stand_ins, "librocdecode-0.so")]
    {
        fs::copy(from.join(library), folder.join(library)).unwrap();
    }
    folder
}

fn start(stage: &Stage, libraries: &Path, wrapper: &str) -> Bursts {
    let path = format!("{}:{}", libraries.display(), stage.rocm.libraries().display());
    Bursts::start(stage.workload(&format!("{wrapper} @bursts")).env("LD_LIBRARY_PATH", path))
}

pub fn empty_probes(library: &Path, function: &str, pid: u32) -> uprobes::Link {
    let elf = Elf::new(File::open(library).unwrap()).unwrap();
    let exports = Exports::of(&elf).unwrap();
    let sites = exports.sites(|name| name == function).unwrap();
    let exits = exports.returns(&sites).of(&sites[0]);
    let offsets = exits.iter().map(|exit| exit.offset).chain([sites[0].offset]);
    let target = Target {
        file: elf.file().as_fd(),
        probes: &Vec::from_iter(offsets.map(|offset| (offset, 0))),
        semaphore: None,
        process: Some(pid),
    };
    let program = uprobes::load_empty(uprobes::Attaching::InBulk).unwrap();
    uprobes::attach(&program, target).unwrap()
}

struct Bpftrace(Child);

impl Bpftrace {
    fn start(libraries: &Path, pid: u32, entry: &str, exit: &str) -> Self {
        let site = format!("{}:hipSetDevice", libraries.join(HIP).display());
        let script = format!("uprobe:{site} {{ {entry} }} uretprobe:{site} {{ {exit} }}");
        let mut command = Command::new("bpftrace");
        command
            .args(["-p", &pid.to_string(), "-e", &script])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self(command.spawn().unwrap())
    }
}

impl Drop for Bpftrace {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// On ROCm 6.3, since the other tracers cannot start a program that has a loader of its own.
pub fn run(_: &Stage, table: &mut Table) {
    let stage = &Stage::new(Rocm::V6_3);
    let launcher =
        |flags: &str| format!("{} {flags} -f rpb --", testbed::paths::product().display());
    let in_process = launcher("--hip-runtime-trace --hsa-core-trace --marker-trace -o own");
    let with_stacks = launcher("--hip-runtime-trace --stacks -o own-stacks");
    let names = [
        "untraced",
        "floor",
        "ours",
        "counting",
        "printing",
        "ltrace",
        "uftrace",
        "stacks",
        "narrow",
        "own",
        "own-stacks",
    ];
    let folders = names.map(|name| own_libraries(stage, name));
    let wrapper = |name| match name {
        "ltrace" => "ltrace -o /dev/null -e hipSetDevice@MAIN",
        "uftrace" => "uftrace record --force --no-event -F hipSetDevice -d uftrace.data",
        "own" => &in_process,
        "own-stacks" => &with_stacks,
        _ => "",
    };
    let mut workloads: Vec<_> = names
        .iter()
        .zip(&folders)
        .map(|(name, folder)| start(stage, folder, wrapper(*name)))
        .collect();
    // It shares the files of the one that is traced.
    workloads.push(start(stage, &folders[2], ""));
    let trace = |index: usize, flags: &str| {
        stage.start_tracing(&format!(
            "--pid {} {flags} -f rpb -o {}",
            workloads[index].pid(),
            names[index]
        ))
    };
    let tracers = [
        trace(2, "--hip-runtime-trace --hsa-core-trace --rocdecode-trace --marker-trace"),
        trace(7, "--hip-runtime-trace --stacks"),
        trace(8, "--kernel-trace"),
    ];
    let _floor = empty_probes(&folders[1].join(HIP), "hipSetDevice", workloads[1].pid());
    let _counting = Bpftrace::start(
        &folders[3],
        workloads[3].pid(),
        "@entries = count();",
        "@returns = count();",
    );
    let print = r#"printf("%d %d hipSetDevice %llu %llu %d %d\n", pid, tid, @start[tid], nsecs, @device[tid], retval);"#;
    let _printing = Bpftrace::start(
        &folders[4],
        workloads[4].pid(),
        "@start[tid] = nsecs; @device[tid] = arg0;",
        print,
    );
    for index in [3, 4] {
        let is_attached = |_| {
            std::thread::sleep(Duration::from_millis(500));
            workloads[index].nanoseconds("hip", 1000) > 5.0 * workloads[0].nanoseconds("hip", 1000)
        };
        assert!((0..60).filter(|it| *it > 0).any(is_attached), "bpftrace did not attach");
    }

    let cases = [
        (0, "hip"),
        (1, "hip"),
        (2, "hip"),
        (3, "hip"),
        (4, "hip"),
        (5, "hip"),
        (6, "hip"),
        (8, "hip"),
        (11, "hip"),
        (9, "hip"),
        (9, "stub"),
        (9, "range"),
        (10, "deep"),
        (0, "hsa"),
        (2, "hsa"),
        (0, "stub"),
        (2, "stub"),
        (8, "hsa"),
        (2, "push"),
        (2, "endbr"),
        (0, "error"),
        (2, "error"),
        (0, "range"),
        (2, "range"),
        (0, "deep"),
        (2, "deep"),
        (7, "deep"),
    ];
    let measured = interleave(ROUNDS, cases.len(), |case| {
        let (index, what) = cases[case];
        let count =
            [("ltrace", 100), ("printing", 2000)].iter().find(|it| names.get(index) == Some(&it.0));
        // So that no collector is still at work on the burst before.
        std::thread::sleep(Duration::from_millis(3));
        workloads[index]
            .nanoseconds(what, count.map_or(if what == "stub" { 2000 } else { 10_000 }, |it| it.1))
    });
    let time = |case| &measured[cases.iter().position(|it| *it == case).unwrap()];
    let added = |index, what| time((index, what)).minus(time((0, what)));
    table.row("`hipSetDevice`, untraced", "ns", time((0, "hip")).clone());
    let titles = [
        "the floor",
        "rocprof-bpf's uprobes",
        "bpftrace, counting",
        "bpftrace, printing",
        "ltrace",
        "uftrace, which must launch the program",
    ];
    for (index, title) in (1..).zip(titles) {
        table.row(&format!("added by {title}"), "ns", added(index, "hip"));
    }
    let own = added(9, "hip");
    table.row("added by rocprof-bpf in the process", "ns", own.clone()).at_most(100.0);
    table.row("that, over uftrace", "×", own.over(&added(6, "hip"))).at_most(1.0);
    table.row("added in the process to an HSA call", "ns", added(9, "stub")).at_most(100.0);
    table.row("added in the process to a push and pop of ROCTx", "ns", added(9, "range"));
    table.row("added in the process with `--stacks` at 30 frames", "ns", added(10, "deep"));
    let ours = added(2, "hip");
    table.row("traced HIP call, over the floor", "×", ours.over(&added(1, "hip"))).at_most(1.1);
    table.row("over bpftrace printing", "×", ours.over(&added(4, "hip"))).at_most(0.15);
    table
        .row("`endbr64` first, over `push` first", "×", time((2, "endbr")).over(time((2, "push"))))
        .at_most(1.02);
    table.row(
        "`hipGetLastError`, probed behind its stub, over `hipSetDevice`",
        "×",
        added(2, "error").over(&ours),
    );
    table.row("added to a push and pop of the real ROCTx", "ns", added(2, "range"));
    table.row("traced HSA call, over a HIP call", "×", added(2, "hsa").over(&ours)).at_most(2.0);
    table
        .row("the same, for one that must be probed at its stub", "×", added(2, "stub").over(&ours))
        .at_most(2.0);
    table
        .row("`--stacks` at 30 frames, over none", "×", added(7, "deep").over(&added(2, "deep")))
        .at_most(3.0);
    // A trap costs hundreds of nanoseconds, so less than ten is none.
    table.row("added to a function not selected", "ns", added(8, "hip")).at_most(10.0);
    table.row("added to a library not selected", "ns", added(8, "hsa")).at_most(10.0);
    table.row("added to a process not selected", "ns", added(11, "hip")).at_most(10.0);

    tracers.into_iter().for_each(|tracer| drop(tracer.interrupt()));
    drop(workloads);
    for trace in ["ours", "own"].map(|name| stage.recording(name)) {
        assert_eq!((trace.lost, trace.calls_to("hipSetDevice").len()), (0, (ROUNDS + 1) * 10_000));
    }
    let stacks = stage.recording("stacks");
    let stack = stacks.calls_to("hipFree").last().unwrap().stack.unwrap();
    assert!(stacks.definitions.stacks[&stack].frames.len() >= 30);
}
