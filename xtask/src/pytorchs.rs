//! Installs PyTorch, and runs its stories on each release.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use testbed::pytorch::{self, MAIN_RELEASE};
use xshell::{Shell, cmd};

use crate::{installer::install, setup, test};

const TRANSFORMERS: &str = "transformers==5.27.1";
/// Those that `torch.optim` and `torch.compile` import.
const MODULES: &str = "torch._dynamo, torch.profiler";

#[derive(Clone, Copy)]
enum Source {
    Conda,
    /// A build for CUDA, of some gigabytes, which runs on the CPU. Up to 2.6 it has C++'s old strings.
    Wheel,
}

/// Each with its Python. The first is one that must be left alone.
const OTHER_RELEASES: [(&str, &str, Source); 13] = [
    ("2.3", "3.11", Source::Conda),
    ("2.4", "3.10", Source::Conda),
    ("2.5", "3.11", Source::Wheel),
    ("2.6", "3.12", Source::Conda),
    ("2.7", "3.10", Source::Conda),
    ("2.8", "3.11", Source::Conda),
    ("2.9", "3.12", Source::Conda),
    ("2.10", "3.14", Source::Conda),
    ("2.11", "3.12", Source::Wheel),
    ("2.12", "3.11", Source::Conda),
    ("2.13", "3.12", Source::Conda),
    ("2.15", "3.13", Source::Wheel),
    ("2.16", "3.12", Source::Wheel),
];

fn pip(sh: &Shell, prefix: &Path, package: &str) -> Result<()> {
    let done = prefix.join(format!("{package}.installed"));
    if !done.exists() {
        let python = pytorch::python(prefix);
        install(cmd!(
            sh,
            "{python} -m pip install --quiet --no-compile --no-cache-dir --root-user-action ignore {package} numpy"
        ))?;
        sh.write_file(done, "")?;
    }
    Ok(())
}

fn set_up_release(sh: &Shell, release: &str, python: &str, source: Source) -> Result<PathBuf> {
    let prefix = pytorch::prefix_of(release);
    let python = format!("python={python}");
    match source {
        Source::Conda => {
            setup::conda(sh, &prefix, &[&format!("pytorch-cpu={release}"), &python, "pip"])?
        }
        Source::Wheel => {
            setup::conda(sh, &prefix, &[&python, "pip"])?;
            pip(sh, &prefix, &format!("torch=={release}.*"))?;
        }
    }
    Ok(prefix)
}

/// The main release, with Hugging Face's transformers.
pub fn set_up(sh: &Shell) -> Result<()> {
    setup::rocm(sh, pytorch::PYTORCH_ROCM)?;
    let prefix = set_up_release(sh, MAIN_RELEASE, "3.13", Source::Conda)?;
    pip(sh, &prefix, TRANSFORMERS)?;
    pytorch::prepare(
        &prefix,
        &format!("{MODULES}, torch.distributed.run, transformers.models.llama.modeling_llama"),
    )
}

/// With no `chosen` releases, all. Each is removed once it has passed.
pub fn run(sh: &Shell, chosen: &[String]) -> Result<()> {
    test::make_ready(sh)?;
    let releases = OTHER_RELEASES
        .iter()
        .filter(|(it, ..)| chosen.is_empty() || chosen.iter().any(|own| own == it));
    let mut failed = Vec::new();
    for &(release, python, source) in releases {
        eprintln!("PyTorch {release}, on Python {python}");
        let prefix = set_up_release(sh, release, python, source)?;
        pytorch::prepare(&prefix, MODULES)?;
        let _chosen = sh.push_env("TEST_PYTORCH", release);
        let outcome = match release == OTHER_RELEASES[0].0 {
            true => test::of_target(sh, "surroundings", &["pytorch::too_old".into()]),
            false => test::of_target(sh, "stories", &["pytorch::any_release".into()]),
        };
        match outcome {
            Ok(()) => sh.remove_path(prefix)?,
            Err(_) => failed.push(release),
        }
    }
    ensure!(failed.is_empty(), "these releases failed: {}", failed.join(", "));
    Ok(())
}
