//! A folder in which to start workloads and the tracer.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use rocprof_bpf_collector::host::topology;
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tempfile::TempDir;
use testbed::{Gpus, Rocm, applications::Application, device, paths, programs, python};

use crate::{Finished, Recording, Running, kernel_log::KernelLog};

const NOBODY: u32 = 65534;
/// Shows the checkout, `$0`, to everyone, though it lies in a closed folder, `$1`.
const OPEN_CHECKOUT: &str = r#"here=$PWD; cd "$0"; mount -t tmpfs none "$1"; mkdir -p "$0"
    mount --no-canonicalize --rbind . "$0"; cd "$here"; shift; exec "$@""#;

pub struct Stage {
    pub rocm: Rocm,
    pub gpus: Gpus,
    habits: &'static str,
    logs: bool,
    has_state: bool,
    /// What each workload and tracer is run through.
    prefix: Vec<String>,
    folder: TempDir,
    kernel_log: KernelLog,
}

impl Drop for Stage {
    fn drop(&mut self) {
        let warnings = self.kernel_log.warnings_about_probes();
        assert!(warnings.is_empty() || std::thread::panicking(), "the kernel says: {warnings:?}");
    }
}

impl Stage {
    pub fn new(rocm: Rocm) -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "these tests need root: run cargo xtask test"
        );
        if rocm != Rocm::main() {
            device::needs("another release of ROCm");
        }
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(folder.path().join("device")).unwrap();
        Self {
            rocm,
            gpus: Gpus::Mi60(2),
            habits: "",
            logs: true,
            has_state: false,
            prefix: Vec::new(),
            folder,
            kernel_log: KernelLog::from_now(),
        }
    }

    /// Its device waits for doorbells, frees slots late, and reads the profiling bit only once.
    pub fn awkward(mut self) -> Self {
        self.habits = device::AWKWARD;
        self
    }

    /// Its device does not hold up `exit` until the runtime's threads are idle.
    pub fn hasty(mut self) -> Self {
        self.habits = "hasty";
        self
    }

    /// Writes to a ring in GPU memory arrive late on its device, which does not wait for doorbells.
    pub fn with_posted_writes(mut self) -> Self {
        self.habits = "posted";
        self
    }

    /// Its GPUs fault, tell of events, have 1 GiB for all processes, and have sysfs files.
    pub fn with_state(mut self) -> Self {
        device::needs("simulated faults, events or sysfs files");
        self.has_state = true;
        testbed::write_gpu_state(&self.path("state")).unwrap();
        self
    }

    /// Gives this thread and its children their own mounts, and a network with only a loopback: some
    /// systems would listen on every address.
    pub fn secluded(self) -> Self {
        // SAFETY: the table of descriptors stays shared with the other threads.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET) }.unwrap();
        let script = "mount --make-rprivate /; ip link set lo up";
        Running::start(self.command("sh").args(["-ec", script])).finish().succeeded();
        self
    }

    /// Its PCI address.
    pub fn first_gpu(&self) -> String {
        if device::Kind::chosen() != device::Kind::Real {
            return "0000:43:00.0".into();
        }
        topology::read().iter().find_map(|agent| agent.pci).expect("there is no GPU").to_string()
    }

    /// One of the first GPU's sysfs files.
    pub fn gpu_file(&self, name: &str) -> PathBuf {
        self.path("state/sys/bus/pci/devices").join(self.first_gpu()).join(name)
    }

    /// Workloads and the tracer run with mounts in which every user can reach the checkout.
    pub fn with_open_checkout(mut self) -> Self {
        let root = paths::root();
        let is_closed =
            |folder: &&Path| folder.metadata().unwrap().permissions().mode() & 0o001 == 0;
        if let Some(closed) = root.ancestors().filter(is_closed).last() {
            let words = ["unshare", "--mount", "sh", "-ec", OPEN_CHECKOUT].map(String::from);
            self.prefix.extend(words);
            self.prefix.extend([root, closed].map(|path| path.display().to_string()));
        }
        self
    }

    /// Workloads and the tracer run as nobody, with nothing on their path, and so with no sudo.
    pub fn unprivileged(self) -> Self {
        for folder in [".", "device"] {
            std::os::unix::fs::chown(self.path(folder), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // A real GPU can be opened only by the members of a group.
        let groups = match fs::metadata("/dev/kfd") {
            Ok(device) => format!("--groups {}", device.gid()),
            Err(_) => "--clear-groups".into(),
        };
        self.with_open_checkout().through(&format!(
            "setpriv --reuid {NOBODY} --regid {NOBODY} {groups} env PATH=/nowhere"
        ))
    }

    /// Workloads and the tracer run through this command, inside any earlier one.
    pub fn through(mut self, line: &str) -> Self {
        self.prefix.extend(self.words(line));
        self
    }

    /// Any program, run as workloads are, but with no device.
    pub fn prefixed(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let Some((first, rest)) = self.prefix.split_first() else { return self.command(program) };
        let mut command = self.command(first);
        command.args(rest).arg(program);
        command
    }

    /// Its device writes no log, which would take a share of the time that a benchmark measures.
    pub fn without_log(mut self) -> Self {
        self.logs = false;
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn program(&self, workload: &str) -> String {
        programs::workload(self.rocm, workload).unwrap().display().to_string()
    }

    /// A program that was not built for the tests, ready to use this stage's ROCm.
    pub fn adapted(&self, program: impl AsRef<Path>) -> String {
        programs::adapted(self.rocm, program.as_ref()).unwrap().display().to_string()
    }

    /// The command line of the Python workload.
    pub fn python_line(&self, interpreter: &Path) -> String {
        self.script_line(interpreter, "trains.py")
    }

    /// That of the Python workload with planted stalls, with these arguments.
    pub fn stalls_line(&self, version: &str, arguments: &str) -> String {
        format!("{} {arguments}", self.script_line(&python::interpreter(version), "stalls.py"))
    }

    fn script_line(&self, interpreter: &Path, script: &str) -> String {
        assert!(interpreter.exists(), "{}{}", device::CANNOT_RUN, interpreter.display());
        let script = programs::workload_sources().join(script);
        let kernels = programs::code_object().unwrap();
        format!("{} {} {}", self.adapted(interpreter), script.display(), kernels.display())
    }

    /// The GPUs' clock runs fast. There are none for a real GPU.
    pub fn device_variables(&self) -> Vec<(&'static str, String)> {
        if self.gpus == Gpus::PartitionedMi300x {
            device::needs("a simulated MI300X");
        }
        match device::Kind::chosen() {
            device::Kind::Real => return Vec::new(),
            device::Kind::Hidden => return device::environment(self.rocm, self.gpus).unwrap(),
            device::Kind::Simulated => {}
        }
        let state = ("SIM_DEVICE_STATE", self.path("state").display().to_string());
        let log = ("SIM_DEVICE_LOG", self.path("device").display().to_string());
        [
            device::environment(self.rocm, self.gpus).unwrap(),
            vec![("SIM_DEVICE_SKEW_PPM", "80".into()), ("SIM_DEVICE_HABITS", self.habits.into())],
            Vec::from_iter(self.logs.then_some(log)),
            Vec::from_iter(self.has_state.then_some(state)),
        ]
        .concat()
    }

    /// Runs in this folder, with nothing of the test's own environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.env("ROCPROF_BPF_CACHE_DIR", self.path("cache"));
        command.env("TMPDIR", std::env::temp_dir());
        // Root's folders in the checkout would keep its owner from removing it.
        command.env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    /// The words of `line`, with each `@name` replaced by that workload's path.
    pub fn words(&self, line: &str) -> Vec<String> {
        let word =
            |word: &str| word.strip_prefix('@').map_or(word.into(), |name| self.program(name));
        line.split_whitespace().map(word).collect()
    }

    /// A workload and its arguments, on the device, with no shim.
    pub fn workload(&self, line: &str) -> Command {
        let words = self.words(line);
        let mut command = self.prefixed(&words[0]);
        command.args(&words[1..]).envs(self.device_variables());
        command
    }

    pub fn workload_with_shim(&self, line: &str) -> Command {
        let mut command = self.workload(line);
        let variables = self.run("shim-env").succeeded().stdout;
        command.envs(variables.lines().map(|line| line.split_once('=').unwrap()));
        command
    }

    /// A real application with these further arguments, with the shim.
    pub fn application(&self, application: &Application, arguments: &str) -> Command {
        let mut command = self.workload_with_shim(&format!("{} {arguments}", application.line));
        command.envs(application.variables.clone());
        command
    }

    /// The program under test, with these flags, as it launches a real application.
    pub fn launcher(&self, flags: &str, application: &Application, arguments: &str) -> Command {
        let mut command = self.tracer(&format!("{flags} -- {} {arguments}", application.line));
        command.envs(application.variables.clone());
        command
    }

    fn rank(&self, rank: usize, rest: &str) -> Command {
        let link = self.path(format!("rank{rank}"));
        let _ = std::os::unix::fs::symlink(self.program("ranks"), &link);
        let mut command = self.workload_with_shim(&format!("{} {rank} {rest}", link.display()));
        command.env("SLURM_JOB_ID", "77").env("RANK", rank.to_string()).env("WORKLOAD_PAUSE", "1");
        command
    }

    /// The only rank of Slurm job 77, named `rank0`, at its first pause.
    pub fn start_rank(&self, steps: usize) -> Running {
        Running::paused_at(&mut self.rank(0, &format!("1 {steps}")), "ready")
    }

    /// Several, on the real RCCL and a GPU each. Each has its steps and further arguments, and its GPU's slowdown.
    pub fn start_ranks<const N: usize>(&mut self, ranks: [(&str, u32); N]) -> [Running; N] {
        device::needs("four GPUs that it can slow down");
        self.gpus = Gpus::Mi60(4);
        let mut all = std::array::from_fn(|rank| {
            let (rest, slowdown) = ranks[rank];
            let mut command = self.rank(rank, &format!("{N} {rest}"));
            Running::start(
                command
                    .envs(device::RCCL_VARIABLES)
                    .env("SIM_DEVICE_SLOWDOWN", slowdown.to_string()),
            )
        });
        all.iter_mut().for_each(|rank| rank.wait_for_stdout("ready"));
        all
    }

    /// The program under test. It gets the device when it launches, to pass on, or for its sysfs files.
    pub fn tracer(&self, line: &str) -> Command {
        let mut command = self.prefixed(paths::product());
        let words = self.words(line);
        if self.has_state || words.iter().any(|word| word == "--") {
            command.envs(self.device_variables());
        }
        command.args(words);
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        Running::start(&mut self.tracer(line)).finish()
    }

    /// What a command prints with `--json`.
    #[track_caller]
    pub fn answer(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).succeeded().stdout).unwrap()
    }

    /// The rows of a query, each as an array.
    #[track_caller]
    pub fn rows(&self, recording: &str, sql: &str) -> serde_json::Value {
        let mut query = self.tracer(&format!("query --csv {recording}"));
        let text = Running::start(query.arg(sql)).finish().succeeded().stdout;
        let cell = |text: &str| match text.parse::<serde_json::Number>() {
            Ok(number) => number.into(),
            Err(_) if text.is_empty() => serde_json::Value::Null,
            Err(_) => text.into(),
        };
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        reader
            .records()
            .map(|row| serde_json::Value::from_iter(row.unwrap().iter().map(cell)))
            .collect()
    }

    /// Returns once the probes are attached.
    pub fn start_tracing(&self, line: &str) -> Running {
        let mut tracer = Running::start(&mut self.tracer(line));
        tracer.wait_for_stderr("tracing");
        tracer
    }

    pub fn recording(&self, name: &str) -> Recording {
        Recording::read(&self.path(format!("{name}_results.rpb")))
    }
}
