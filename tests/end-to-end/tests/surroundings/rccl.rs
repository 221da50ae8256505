//! The real RCCL, of ROCm 7.2. Between ranks it would need shader code to run.

use end_to_end::{Rocm, Running};
use testbed::paths;

#[test]
fn a_collective_has_its_operation_bytes_and_communicator_and_its_gpu_work() {
    let stage = crate::secluded_stage(Rocm::V7_2);
    // RCCL reads the topology through calls that the device does not redirect. Only this test's
    // own mounts are changed.
    let script = "mount -t tmpfs none /sys/class; ln -s $SIM_DEVICE_ROOT/sys/class/kfd /sys/class";
    let mut shell = stage.command("sh");
    Running::start(shell.args(["-ec", script]).envs(stage.device_variables())).finish().succeeded();
    let libraries = paths::tools().join("rccl/lib");
    // The workload is linked to the stand-in, which has this name.
    std::os::unix::fs::symlink(libraries.join("librccl.so.1"), stage.path("librccl.so")).unwrap();
    // Its own search path leads to the stand-in too. The empty name means the program itself.
    let loader = format!(
        "{0}/ld-linux-x86-64.so.2 --inhibit-rpath : --library-path .:{0}",
        libraries.display()
    );
    let mut tracer = stage.tracer(&format!("--runtime-trace -f rpb -o real -- {loader} @one_rank"));
    let run =
        Running::start(tracer.envs([("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_DEBUG", "VERSION")]))
            .finish()
            .succeeded();
    assert!(run.stdout.contains("RCCL version"), "{}", run.stdout);

    let trace = stage.recording("real").complete();
    let [reduce] = trace.calls_to("ncclAllReduce")[..] else { panic!("not one call") };
    assert_eq!(
        ["op", "bytes", "comm"].map(|it| trace.argument(reduce, it)),
        ["ncclSum", "4000", run.stdout.lines().last().unwrap()]
    );
    let origins = trace
        .dispatches
        .iter()
        .map(|it| &it.origin)
        .chain(trace.copies.iter().map(|it| &it.origin));
    let caused =
        origins.filter(|it| it.root_cause.is_some_and(|it| it.correlation == reduce.correlation));
    assert_eq!(caused.count(), 1);
}
