//! What `top` is told of a running trace.

use rocprof_bpf_analysis::live::{Live, Snapshot};
use rocprof_bpf_model::{Ending, GapReason, OperatorId, OperatorWork, label};
use stream_builder::{MS, SECOND, Stream, operator};

fn snapshot(live: &mut Live, stream: &mut Stream, now: u64) -> Snapshot {
    let (events, status) = stream.until(now);
    events.iter().for_each(|event| live.observe(event));
    live.status(&status)
}

#[test]
fn a_gpu_that_two_processes_use_at_once_is_busy_only_once() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    stream.gpu();
    let first = stream.process("first", 1, &[(label::CONTAINER, "web")]);
    let second = stream.process("second", 2, &[(label::CONTAINER, "web")]);
    stream.kernel(first, gpu, "gemm", 0..500 * MS);
    stream.kernel(second, gpu, "softmax", 250 * MS..750 * MS);
    let seen = snapshot(&mut Live::default(), &mut stream, 1500 * MS);

    let busy = |rows: &[rocprof_bpf_analysis::live::Row]| -> Vec<_> {
        rows.iter().map(|row| row.busy.unwrap()).collect()
    };
    assert_eq!(busy(&seen.processes), [0.5, 0.5]);
    assert_eq!(busy(&seen.containers), [0.75]);
    assert_eq!(busy(&seen.gpus), [0.75, 0.0]);
    assert_eq!(seen.gpus[0].pids, [1, 2]);
}

#[test]
fn a_kernel_that_never_ends_keeps_its_gpu_busy_and_its_thread_blocked() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    let mut live = Live::default();
    for now in [2 * SECOND, 3 * SECOND] {
        stream.stuck_kernel(job, gpu, "hipLaunchKernel", "spin", 0..now);
        stream.call(job, "hipStreamSynchronize", 0..now).ending = Ending::Unfinished;
        let row = snapshot(&mut live, &mut stream, now).processes.remove(0);
        assert_eq!((row.busy, row.blocked), (Some(1.0), 1.0));
        assert_eq!((&row.kernels[0].name.whole[..], row.launches_per_second), ("spin", 0.0));
    }
}

#[test]
fn counts_and_notes_are_of_the_last_second_alone() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    let mut live = Live::default();
    stream.upload(job, gpu, 4096, 0..MS);
    stream.kernel(job, gpu, "gemm", MS..2 * MS);
    stream.gap(job, GapReason::Paused, 2 * MS..3 * MS);

    let row = snapshot(&mut live, &mut stream, SECOND).processes.remove(0);
    assert_eq!((row.copy_bytes_per_second, row.launches_per_second), (Some(4096.0), 1.0));
    assert_eq!(Vec::from_iter(row.notes), ["paused through ROCTx"]);

    let row = snapshot(&mut live, &mut stream, 2 * SECOND).processes.remove(0);
    assert_eq!((row.copy_bytes_per_second, row.launches_per_second), (Some(0.0), 0.0));
    assert!(row.notes.is_empty());
}

#[test]
fn a_long_kernel_is_seen_though_another_stream_finishes_a_short_one() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    stream.stuck_kernel(job, gpu, "hipLaunchKernel", "long", 0..2 * SECOND);
    stream.kernel(job, gpu, "short", SECOND..SECOND + MS).queue = 2;
    assert_eq!(snapshot(&mut Live::default(), &mut stream, 2 * SECOND).gpus[0].busy, Some(1.0));
}

#[test]
fn a_kernel_at_the_end_of_a_long_queue_has_not_run_since_it_was_submitted() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    stream.stuck_kernel(job, gpu, "hipLaunchKernel", "last", 0..1500 * MS);
    stream.kernel(job, gpu, "first", 0..100 * MS);
    stream.kernel(job, gpu, "second", 700 * MS..800 * MS);
    assert_eq!(snapshot(&mut Live::default(), &mut stream, 1500 * MS).gpus[0].busy, Some(0.4));
}

#[test]
fn a_window_of_operators_gives_the_flops_of_later_kernels_too() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu_of("AMD Instinct MI300X");
    let job = stream.process("job", 1, &[]);
    let product = operator("aten::mm", "head", &[&[1000, 1000], &[1000, 1000]]);
    stream.operates(job, gpu, &product, "gemm", 0, 0..MS);
    let mut live = Live::default();
    let mut after_window = |stream: &mut Stream, now, unexplained_ns| {
        let (events, mut status) = stream.until(now);
        events.iter().for_each(|event| live.observe(event));
        let calls = [(OperatorId(0), 100)].into_iter().collect();
        status.operator_work.push(OperatorWork {
            longest_pass: 0,
            process: job.process,
            gpu,
            kernel_ns: MS,
            unexplained_ns,
            calls,
        });
        live.status(&status).processes.remove(0)
    };
    after_window(&mut stream, SECOND, 0);

    // A millisecond of kernels is 200 GFLOP, and this GPU's peak is 1307.4 TFLOP/s.
    stream.kernel(job, gpu, "gemm", SECOND..1500 * MS);
    let row = after_window(&mut stream, 2 * SECOND, 0);
    assert_eq!((row.model_flops_per_second.unwrap() / 1e12).round(), 100.0);
    assert_eq!((row.model_flops_utilization.unwrap() * 1e4).round(), 765.0);

    stream.kernel(job, gpu, "gemm", 2 * SECOND..2500 * MS);
    assert_eq!(after_window(&mut stream, 3 * SECOND, MS).model_flops_per_second, None);
}
