//! Slurm's real controller and node, with the agent on the node.

use std::{collections::BTreeSet, fs};

use end_to_end::Recording;
use rocprof_bpf_model::{Event, label};
use testbed::paths;

use crate::machine::Machine;

const CONFIG: &str = "\
ClusterName=test
SlurmctldHost=node
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
NodeName=node CPUs=8
PartitionName=gpu Nodes=node Default=YES
";

/// It has the users alice and bob.
fn cluster(more_config: &str) -> Machine {
    let prefix = paths::tools().join("slurm");
    let machine = Machine::boot(Some(&prefix));
    fs::write(machine.stage.path("slurm.conf"), [CONFIG, more_config].concat()).unwrap();
    machine.shell(&format!(
        "for it in munge sbatch scancel scontrol sinfo squeue srun; do cp {0}/bin/$it /usr/bin; done
        for it in slurmctld slurmd slurmstepd; do cp {0}/sbin/$it-wlm /usr/sbin/$it; done
        mkdir -p /etc/slurm /etc/munge /run/munge /var/lib/munge /var/log/munge /var/spool/slurmd
        cp slurm.conf /etc/slurm
        printf 'IgnoreSystemd=yes\\nConstrainDevices=no\\n' > /etc/slurm/cgroup.conf
        {0}/sbin/mungekey --force
        {0}/sbin/munged --force",
        prefix.display()
    ));
    machine.add_user("alice");
    machine.add_user("bob");
    machine.start_daemon("slurmctld", "slurmctld -D");
    machine.start_daemon("slurmd", "slurmd -D");
    machine.wait_until("sinfo --version; sinfo | grep idle");
    machine
}

fn start_agent(machine: &Machine) {
    machine.shell("rocprof-bpf install");
    let rocm = machine.stage.rocm.prefix();
    machine.start_daemon("agent", &format!("env ROCM_PATH={} rocprof-bpf agent", rocm.display()));
    machine.wait_until("grep tracing agent.log");
}

/// Returns its number.
fn submit(machine: &Machine, user: &str, flags: &str, script: &str) -> String {
    let line = format!("sbatch --parsable {flags} <<'END'\n#!/bin/bash\n{script}\nEND");
    machine.as_user(user, &line).trim().into()
}

fn wait_for_all_jobs(machine: &Machine) {
    machine.wait_until(r#"test -z "$(squeue --noheader)""#);
}

fn timed_kernels(trace: &Recording) -> usize {
    trace.dispatches.iter().filter(|kernel| kernel.timing.caveat().is_none()).count()
}

#[test]
fn the_recipe_traces_each_rank_without_root() {
    let machine = cluster("");
    let recipe = "srun rocprof-bpf -d traces -o rank%rank% -- @streams 2
        rocprof-bpf merge traces/rank*_results.rpb -o job
        rocprof-bpf report job_results.rpb";
    let job = submit(&machine, "alice", "--ntasks 3", recipe);
    wait_for_all_jobs(&machine);
    assert!(machine.shell(&format!("cat alice/slurm-{job}.out")).contains("== Findings"));
    for rank in ["0", "1", "2"] {
        let trace = machine.stage.recording(&format!("alice/traces/rank{rank}")).complete();
        let process = trace.definitions.processes.values().next().unwrap();
        let keys = [label::SLURM_JOB, label::SLURM_STEP, label::USER, label::RANK];
        assert_eq!(keys.map(|key| process.label(key)), [&job, "0", "alice", rank].map(Some));
        assert_eq!(timed_kernels(&trace), 33);
    }
}

#[test]
fn the_agent_names_job_step_user_and_rank_also_in_an_array() {
    let machine = cluster("");
    start_agent(&machine);
    // A job may clear its environment, or lie in it. Its cgroup knows better.
    let steps = "srun @streams 2\nsrun env SLURM_JOB_ID=999 SLURM_STEP_ID=7 @streams 2";
    let plain = submit(&machine, "alice", "--ntasks 2", steps);
    wait_for_all_jobs(&machine);
    let array = submit(&machine, "bob", "--array 4-5", "srun @streams 2");
    wait_for_all_jobs(&machine);
    machine.wait_until(&format!(
        "curl -s localhost:9464/metrics | grep '_kernels_total.*workload=.{plain}.'"
    ));

    let who = |job: &str| {
        machine.shell(&format!("rocprof-bpf dump --last 10m --job {job} -f rpb -o {job}"));
        let trace = machine.stage.recording(job);
        assert!(timed_kernels(&trace) >= 33);
        let keys = [label::USER, label::SLURM_STEP, label::RANK, label::SLURM_ARRAY_TASK];
        let labels = trace
            .definitions
            .processes
            .values()
            .map(|process| keys.map(|key| process.label(key).unwrap_or("-")).join(" "));
        Vec::from_iter(BTreeSet::from_iter(labels))
    };
    assert_eq!(who(&plain), ["alice 0 0 -", "alice 0 1 -", "alice 1 0 -", "alice 1 1 -"]);
    for task in [4, 5].map(|task| format!("{array}_{task}")) {
        assert_eq!(who(&task), [format!("bob 0 0 {task}")]);
    }
}

#[test]
fn scancel_and_a_time_limit_leave_whole_recordings() {
    let machine = cluster("");
    let ways = [("cancelled", "srun"), ("timed-out", "srun"), ("batch", "exec")];
    let [cancelled, timed_out, batch] = ways.map(|(name, srun)| {
        // Each of its hundred kernels takes three seconds.
        let script = format!("{srun} rocprof-bpf -f rpb pftrace -o {name} -- @paced 3000000");
        submit(&machine, "alice", &format!("--time 10 --output {name}.out"), &script)
    });
    machine.wait_until("test $(grep -l gemm device/* | wc -l) = 3");
    machine.as_user("alice", &format!("scancel {cancelled} {batch}"));
    machine.shell(&format!("scontrol update job {timed_out} EndTime=now+1"));
    wait_for_all_jobs(&machine);
    assert!(machine.shell("cat alice/*.out").contains("DUE TO TIME LIMIT"));
    for (name, _) in ways {
        let trace = machine.stage.recording(&format!("alice/{name}"));
        assert!(matches!(trace.others.last(), Some(Event::End(_))), "{name}");
        assert!(timed_kernels(&trace) > 0 && trace.lost == 0, "{name}");
        assert!(machine.stage.path(format!("alice/{name}_results.pftrace")).exists(), "{name}");
    }
}

#[test]
fn the_epilog_leaves_each_user_a_report_of_their_own_job_alone() {
    let machine = cluster("Epilog=/etc/slurm/rocprof-bpf-epilog\n");
    let epilog = paths::root().join("deploy/slurm-epilog.sh");
    machine.shell(&format!("install -m 755 {} /etc/slurm/rocprof-bpf-epilog", epilog.display()));
    submit(&machine, "alice", "", "@streams 2");
    wait_for_all_jobs(&machine);
    start_agent(&machine);

    let of_alice = submit(&machine, "alice", "", "srun @streams 20");
    let of_bob = submit(&machine, "bob", "", "srun @paced");
    let without_gpu = submit(&machine, "bob", "", "true");
    wait_for_all_jobs(&machine);
    for (user, other, job, own, foreign) in [
        ("alice", "bob", &of_alice, "streams", "paced"),
        ("bob", "alice", &of_bob, "paced", "streams"),
    ] {
        let folder = machine.stage.path(format!("{user}/rocprof-bpf-{job}-node"));
        let report = machine.as_user(user, &format!("cat {}/report.txt", folder.display()));
        assert!(report.contains(own) && !report.contains(foreign), "{report}");
        machine.as_user(
            user,
            &format!(
                "cd {}; ls -l; rocprof-bpf report job_results.rpb > /dev/null",
                folder.display()
            ),
        );
        let refusal = machine.try_as(other, &format!("cat {}/report.txt", folder.display())).stderr;
        assert!(refusal.contains("Permission denied"), "{refusal}");
    }
    assert!(!machine.stage.path(format!("bob/rocprof-bpf-{without_gpu}-node")).exists());
    // An epilog that fails would drain the node, as the first one had cause to with no agent.
    machine.shell("sinfo | grep idle");
}
