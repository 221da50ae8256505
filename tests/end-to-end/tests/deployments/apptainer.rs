//! Apptainer and Open MPI, for a user without root.

use std::collections::BTreeMap;

use rocprof_bpf_model::label;
use testbed::paths;

use crate::{images, machine::Machine};

const MPIRUN: &str = "mpirun --mca plm isolated --oversubscribe -n 3";

/// The user alice has `image.sif` in her home. The site's configuration gives each container the
/// checkout with its ROCm, and the simulated device, as it would give a real one.
fn machine() -> Machine {
    let machine = Machine::boot(None);
    machine.add_user("alice");
    let variables =
        machine.stage.device_variables().into_iter().filter(|it| it.0 != "SIM_DEVICE_LOG");
    let exports: String =
        variables.map(|(name, value)| format!("export {name}={value}\n")).collect();
    std::fs::write(machine.stage.path("device.sh"), exports).unwrap();
    machine.shell(&format!(
        "printf '#!/bin/sh\\nPATH={0}/bin:$PATH APPTAINER_BINDPATH={1}:{1}:ro exec apptainer \"$@\"' > /usr/bin/apptainer
        chmod +x /usr/bin/apptainer
        mkdir -p root/.singularity.d/env root{1}
        tar -C root -xf {2}
        cp device.sh root/.singularity.d/env/80-device.sh
        HOME=$PWD apptainer build --mksquashfs-args '-noI -noD -noF' alice/image.sif root",
        paths::tools().join("apptainer").display(),
        paths::root().display(),
        images::debian()
    ));
    machine
}

/// How many timed kernels each rank has. A process with no rank is under "".
fn kernels_by_rank(machine: &Machine, name: &str) -> BTreeMap<String, usize> {
    let trace = machine.stage.recording(&format!("alice/{name}")).complete();
    let definitions = &trace.definitions;
    let timed = trace.dispatches.iter().filter(|kernel| kernel.timing.caveat().is_none());
    let owners =
        timed.map(|it| &definitions.processes[&definitions.threads[&it.origin.thread].process]);
    end_to_end::counts(owners.map(|owner| owner.label(label::RANK).unwrap_or_default().to_owned()))
}

fn each(ranks: &[&str]) -> BTreeMap<String, usize> {
    ranks.iter().map(|rank| (rank.to_string(), 33)).collect()
}

#[test]
fn a_launch_around_a_container_sees_all_of_it_however_it_is_contained() {
    let machine = machine();
    for flag in ["", "--cleanenv", "--containall"] {
        let line = format!(
            "rocprof-bpf -f rpb -o around{flag} -- apptainer exec {flag} image.sif @streams 2"
        );
        machine.as_user("alice", &line);
        assert_eq!(kernels_by_rank(&machine, &format!("around{flag}")), each(&[""]), "{flag}");
    }
}

#[test]
fn a_launch_inside_a_container_needs_only_the_one_program() {
    let machine = machine();
    for flag in ["", "--containall"] {
        let line = format!(
            "apptainer exec {flag} --bind $PWD:/traces --bind /usr/bin/rocprof-bpf image.sif \
             rocprof-bpf -f rpb -d /traces -o inside{flag} -- @streams 2"
        );
        machine.as_user("alice", &line);
        assert_eq!(kernels_by_rank(&machine, &format!("inside{flag}")), each(&[""]), "{flag}");
    }
}

#[test]
fn mpirun_goes_around_a_launch_or_inside_one_with_containers_or_without() {
    let machine = machine();
    for (name, container) in [("bare", ""), ("contained", "apptainer exec image.sif")] {
        machine.as_user(
            "alice",
            &format!("{MPIRUN} rocprof-bpf -f rpb -o {name}%rank% -- {container} @streams 2"),
        );
        for rank in ["0", "1", "2"] {
            assert_eq!(kernels_by_rank(&machine, &format!("{name}{rank}")), each(&[rank]));
        }
        machine.as_user(
            "alice",
            &format!("rocprof-bpf -f rpb -o {name} -- {MPIRUN} {container} @streams 2"),
        );
        assert_eq!(kernels_by_rank(&machine, name), each(&["0", "1", "2"]));
    }
}
