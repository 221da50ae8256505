//! The project's chores, a file each.

mod beside;
mod catalogue;
mod debian_suites;
mod demo;
mod deployments;
mod guest;
mod hardware;
mod installed;
mod installer;
mod kernels;
mod lint;
mod package;
mod probes;
mod pytorchs;
mod rocms;
mod setup;
mod surroundings;
mod test;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use testbed::{Rocm, device, paths, programs};
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Build target/release/rocprof-bpf
    Build,
    /// Trace a job on the simulated device, print the report, and set up the walk-through
    Demo {
        #[arg(default_value = "llama")]
        job: demo::Job,
    },
    /// Run every lint and test
    Test {
        /// Skip the lints, and run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run the stories on this machine's AMD GPU and ROCm, and write one file to send back
    TestHardware {
        /// Rehearse on the simulated device, whose log and switches are then hidden
        #[arg(long)]
        simulated: bool,
        /// Only the stories whose names contain one of these
        names: Vec<String>,
    },
    #[command(hide = true)]
    BuildWorkloads,
    /// Boot Debian's Linux 5.10, 6.1 and 6.12 under QEMU, and run the main job on each
    TestKernels {
        /// Only this one
        #[arg(long, value_name = "SERIES")]
        linux: Option<String>,
        /// Run the end-to-end tests whose names contain one of these instead
        names: Vec<String>,
    },
    /// Test with Podman, Docker, a ClickHouse cluster, torchrun, mpirun and the first release
    TestSurroundings {
        /// Only the tests whose names contain one of these
        names: Vec<String>,
    },
    /// Test under a kubelet, Slurm and Apptainer, and with OpenMM, Triton and JAX
    TestDeployments {
        /// Only the tests whose names contain one of these
        names: Vec<String>,
    },
    /// Run the main stories on the older ROCms, and 1,800 seeded programs
    TestRocms,
    /// Run the main stories of PyTorch on each of its releases that CI does not
    TestPytorchs {
        /// Only these, such as 2.9
        releases: Vec<String>,
    },
    /// Install from each package and from git, and run the main job with each
    TestPackages,
    /// Hold import and `report` to traces from hardware, and to TraceLens's results for them
    TestSamples { folder: PathBuf },
    /// Give each parser damaged inputs
    Fuzz {
        /// For each
        #[arg(default_value_t = 60)]
        seconds: u64,
    },
    /// Make a .deb, an .rpm and a tarball in target/package
    Package,
    /// Measure what tracing costs, beside other tracers
    Bench {
        /// Only these: loads, calls, launches, llama, cpu, dispatches, replay, collector, lifetime, transports, export, fleet, report, import, findings, gate, operators, faults, scale, soak, agent-soak [default: all but the soaks and import]
        parts: Vec<String>,
        /// Another tool's HSA_TOOLS_LIB library, to measure beside the shim
        #[arg(long, value_name = "PATH")]
        peer_shim: Option<PathBuf>,
        /// For `loads`: a folder of traces from hardware, to replay in place of the generated loads
        #[arg(long, value_name = "FOLDER")]
        samples: Option<PathBuf>,
        /// For `import`: a trace of PyTorch's profiler
        #[arg(long, value_name = "FILE")]
        trace: Option<PathBuf>,
        /// For `import`: TraceLens_generate_perf_report_pytorch, to measure beside `report`
        #[arg(long, value_name = "PROGRAM")]
        tracelens: Option<PathBuf>,
    },
    /// Run every lint
    Lint,
    /// Print the KEY=VALUE lines that put a program on the simulated device
    SimEnv {
        #[arg(long, default_value = "7.2")]
        rocm: Rocm,
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=16))]
        gpus: u64,
    },
    /// Compile a HIP program for the simulated device
    Hipcc {
        #[arg(long, default_value = "7.2")]
        rocm: Rocm,
        source: PathBuf,
        #[arg(short)]
        output: PathBuf,
    },
    /// Regenerate symbols/catalogue.tsv from ROCm's headers
    Catalogue {
        /// Include folders to read before that of ROCm 7.2, newest first
        include: Vec<PathBuf>,
    },
}

fn build(sh: &Shell) -> Result<()> {
    probes::refresh(sh)?;
    Ok(cmd!(sh, "cargo build --release --locked --workspace --exclude xtask").run()?)
}

/// Some build scripts watch these, and would run again after each plain `cargo build`.
fn forget_own_package() {
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
}

fn main() -> Result<()> {
    forget_own_package();
    let sh = Shell::new()?;
    sh.change_dir(paths::root());
    match Chore::parse() {
        Chore::Build => build(&sh),
        Chore::Demo { job } => demo::run(&sh, job),
        Chore::Test { filter } => test::run(&sh, filter.as_deref()),
        Chore::TestHardware { simulated, names } => hardware::run(&sh, simulated, &names),
        Chore::BuildWorkloads => hardware::build_workloads(),
        Chore::TestKernels { linux, names } => kernels::run(&sh, linux.as_deref(), &names),
        Chore::TestSurroundings { names } => surroundings::run(&sh, &names),
        Chore::TestDeployments { names } => deployments::run(&sh, &names),
        Chore::TestRocms => rocms::run(&sh),
        Chore::TestPytorchs { releases } => pytorchs::run(&sh, &releases),
        Chore::TestPackages => installed::run(&sh),
        Chore::TestSamples { folder } => test::samples(&sh, &folder),
        Chore::Fuzz { seconds } => test::fuzz(&sh, seconds),
        Chore::Package => package::run(&sh).map(drop),
        Chore::Bench { parts, peer_shim, samples, trace, tracelens } => {
            let given = [
                ("BENCH_PEER_SHIM", peer_shim),
                ("BENCH_SAMPLES", samples),
                ("BENCH_TRACE", trace),
                ("BENCH_TRACELENS", tracelens),
            ];
            test::bench(&sh, &parts, given)
        }
        Chore::Lint => lint::run(&sh),
        Chore::SimEnv { rocm, gpus } => {
            setup::rocm(&sh, rocm)?;
            for (key, value) in device::environment(rocm, testbed::Gpus::Mi60(gpus))? {
                println!("{key}={value}");
            }
            Ok(())
        }
        Chore::Hipcc { rocm, source, output } => {
            setup::rocm(&sh, rocm)?;
            programs::build(rocm, &source, &output)
        }
        Chore::Catalogue { include } => catalogue::run(&sh, &include),
    }
}
