//! Tests under the schedulers, container tools and frameworks with which the product is deployed.

use anyhow::Result;
use testbed::paths;
use xshell::Shell;

use crate::{
    debian_suites::{self, NEWEST, Packages},
    installer::{as_root, install},
    setup, test,
};

fn frameworks(sh: &Shell) -> Result<()> {
    setup::rocm_libraries(sh)?;
    let packages = [
        "jax==0.10.2",
        "jax-rocm7-pjrt==0.10.2",
        "jax-rocm7-plugin==0.10.2",
        "openmm==8.6.1",
        "openmm-hip-7==8.6.1",
        "triton==3.9.0",
    ];
    setup::python_packages(sh, &paths::tools().join("frameworks/site-packages"), &packages)
}

fn slurm(sh: &Shell) -> Result<()> {
    let packages = Packages {
        suites: &NEWEST[..1],
        with_dependencies: &["munge", "slurm-client", "slurmctld", "slurmd"],
        ..Packages::default()
    };
    debian_suites::unpack(sh, &paths::tools().join("slurm"), &packages)
}

fn kubernetes(sh: &Shell) -> Result<()> {
    let parts =
        ["kubernetes-node=1.34", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"];
    setup::conda(sh, &paths::tools().join("kubernetes"), &parts)?;
    let containerd = Packages {
        suites: debian_suites::DEBIAN_14,
        alone: &["containerd"],
        ..Packages::default()
    };
    debian_suites::unpack(sh, &paths::tools().join("containerd"), &containerd)?;
    setup::python_packages(sh, &paths::tools().join("grpc"), &["grpcio==1.76.0"])?;
    setup::debian(sh, &["buildah", "containernetworking-plugins"])
}

/// The root of the images that stand in for those of a registry.
fn smallest_debian(sh: &Shell) -> Result<()> {
    let archive = paths::tools().join("debian-12.tar");
    if archive.exists() {
        return Ok(());
    }
    setup::debian(sh, &["mmdebstrap"])?;
    let partial = archive.with_extension("partial.tar");
    let bootstrap = as_root(sh, "mmdebstrap").args(["--quiet", "--variant=minbase", "bookworm"]);
    install(bootstrap.arg(&partial).arg(debian_suites::mirror(sh)?))?;
    Ok(std::fs::rename(partial, archive)?)
}

pub fn run(sh: &Shell, names: &[String]) -> Result<()> {
    frameworks(sh)?;
    slurm(sh)?;
    kubernetes(sh)?;
    smallest_debian(sh)?;
    // With conda-forge's libfuse 3.18, even `stat` never returns from a file in an image.
    setup::conda(sh, &paths::tools().join("apptainer"), &["apptainer=1.4", "libfuse=3.10"])?;
    setup::debian(sh, &["curl", "libpython3.11-dev", "openmpi-bin"])?;
    test::make_ready(sh)?;
    test::of_target(sh, "deployments", names)
}
