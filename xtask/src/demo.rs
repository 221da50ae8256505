//! Traces a real job on the simulated device, and shows the report.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use testbed::{applications::LLAMA_ROCM, paths, playground};
use xshell::{Cmd, Shell, cmd};

use crate::{beside::beside, installer, pytorchs, setup};

const FOLDER: &str = "target/demo";
const JOB: [&str; 10] = ["-m", "model.gguf", "-t", "1", "-p", "0", "-n", "100", "-r", "5"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Job {
    /// llama.cpp generates text, and is traced host-wide
    Llama,
    /// A transformer trains under PyTorch
    Pytorch,
}

fn set_up(sh: &Shell) -> Result<()> {
    setup::rocm_runtime(sh, LLAMA_ROCM)?;
    setup::python(sh, "model.txt")
}

/// The debug build compiles in half the time, and the tests then use it too.
fn compile(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo build --quiet --locked --workspace --exclude xtask").run()?)
}

/// Runs `job` while a tracer, which knows nothing of it, watches the whole host.
fn trace_the_host(sh: &Shell, product: &Path, job: Cmd<'_>) -> Result<()> {
    // Libraries that are named beforehand are probed before the job starts, so no call is missed.
    let tracer = installer::as_root(sh, "env")
        .arg(format!("ROCPROF_BPF_CACHE_DIR={}", sh.var("ROCPROF_BPF_CACHE_DIR")?))
        .arg(product)
        .args(["--all-processes", "--max-overhead", "off", "-o", "demo", "--rocm-root"])
        .arg(LLAMA_ROCM.prefix());
    let mut tracer = Command::from(tracer).stderr(Stdio::piped()).spawn()?;
    let said = BufReader::new(tracer.stderr.take().context("the tracer has no stderr")?);
    let mut said = said.lines().map_while(Result::ok).inspect(|line| println!("{line}"));
    let has_started = said.any(|line| line.starts_with("tracing"));
    ensure!(has_started, "the tracer did not start; the walk-through's launches need no probes");
    let outcome = job.run();
    installer::as_root(sh, "sh")
        .args(["-c", &format!("kill -INT {}", tracer.id())])
        .quiet()
        .run()?;
    said.for_each(drop);
    ensure!(tracer.wait()?.success(), "the tracer failed");
    Ok(outcome?)
}

fn llama(sh: &Shell) -> Result<()> {
    println!(
        "This installs four Debian packages through sudo (libdrm-dev, libhsa-runtime-dev, patchelf \
         and python3-venv), unpacks ROCm 6.4 and llama.cpp into .tools, and builds rocprof-bpf. \
         The first run takes about five minutes on two cores."
    );
    beside(|| compile(sh), set_up)?;
    let product = paths::product_in("debug");
    let folder = paths::root().join(FOLDER);
    let on_device = playground::write(&folder, &product)?;

    let _inside = sh.push_dir(&folder);
    let _cache = sh.push_env("ROCPROF_BPF_CACHE_DIR", folder.join("shim"));
    let shim = cmd!(sh, "{product} shim-env").quiet().read()?;
    let shim = shim.lines().filter_map(|line| line.split_once('='));
    let job = sh.cmd(folder.join("bin/llama-bench")).args(JOB).envs(on_device).envs(shim);
    trace_the_host(sh, &product, job)?;

    cmd!(sh, "{product} report demo_results.rpb --html demo.html").quiet().run()?;
    println!(
        "\nThe same report as a page, with a timeline: file://{}/demo.html\n\
         docs/walk-through.md goes on from here, in {FOLDER}.",
        folder.display()
    );
    Ok(())
}

fn pytorch(sh: &Shell) -> Result<()> {
    println!(
        "This installs Debian's hipcc and four smaller packages through sudo, unpacks ROCm 6.4 and \
         PyTorch into .tools, and builds rocprof-bpf."
    );
    beside(|| compile(sh), pytorchs::set_up)?;
    let product = paths::product_in("debug");
    let folder = paths::root().join(FOLDER).join("pytorch");
    let on_device = playground::write_for_pytorch(&folder, &product)?;

    let _inside = sh.push_dir(&folder);
    let _cache = sh.push_env("ROCPROF_BPF_CACHE_DIR", folder.join("shim"));
    cmd!(sh, "{product} -f rpb -o train -- bin/python job.py train llama 30")
        .envs(on_device)
        .ignore_stdout()
        .run()?;
    cmd!(sh, "{product} report train_results.rpb --step 2.. --html train.html").quiet().run()?;
    println!(
        "\nThe same report as a page, with a timeline: file://{}/train.html\n\
         To run the job yourself, go to {FOLDER}/pytorch and source `activate`.",
        folder.display()
    );
    Ok(())
}

pub fn run(sh: &Shell, job: Job) -> Result<()> {
    match job {
        Job::Llama => llama(sh),
        Job::Pytorch => pytorch(sh),
    }
}
