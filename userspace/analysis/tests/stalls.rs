//! What `hang` finds at the ends of recordings.

use rocprof_bpf_analysis::stalls::{Finder, Stalls};
use rocprof_bpf_model::{Ending, label};
use stream_builder::{MS, SECOND, Stream};

const END: u64 = 10 * SECOND;

fn stalls_of(streams: impl IntoIterator<Item = Stream>) -> Stalls {
    let mut finder = Finder::default();
    for event in streams.into_iter().flat_map(|stream| stream.ended_at(END)) {
        finder.observe(&event);
    }
    finder.finish()
}

#[test]
fn the_oldest_kernel_of_a_queue_is_named_with_the_thread_that_waits() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 7, &[]);
    stream.stuck_kernel(job, gpu, "hipLaunchKernel", "next", 3 * SECOND..END);
    stream.stuck_kernel(job, gpu, "hipLaunchKernel", "spin", 2 * SECOND..END);
    stream.call(job, "hipStreamSynchronize", 4 * SECOND..END).ending = Ending::Unfinished;

    let stuck = stalls_of([stream]).processes.remove(0);
    let queue = &stuck.queues[0];
    assert_eq!((&queue.unfinished[..], queue.behind, queue.for_ns), ("spin", 1, Some(8 * SECOND)));
    assert_eq!(stuck.threads[0].call.as_deref(), Some("hipStreamSynchronize"));
}

#[test]
fn work_that_was_merely_under_way_is_not_stuck() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 7, &[]);
    stream.stuck_kernel(job, gpu, "hipLaunchKernel", "gemm", END - 100 * MS..END);
    assert!(stalls_of([stream]).processes.is_empty());
}

#[test]
fn the_rank_that_has_not_reached_a_collective_is_named_across_hosts() {
    let hosts = ["0", "1", "2"].map(|rank| {
        let mut stream = Stream::on(&format!("node{rank}"));
        let gpu = stream.gpu();
        let job = stream.process("train", 7, &[(label::RANK, rank), (label::SLURM_JOB, "41")]);
        if rank != "1" {
            stream.stuck_kernel(job, gpu, "ncclAllReduce", "reduce", SECOND..END);
        }
        stream
    });
    let collective = stalls_of(hosts).collectives.remove(0);
    assert_eq!(collective.job, "41");
    let states: Vec<_> = collective.reached.iter().map(|rank| &rank.state).collect();
    assert_eq!(states, ["in ncclAllReduce"; 2]);
    let missing: Vec<_> = collective.missing.iter().map(|rank| &rank.name).collect();
    assert_eq!(missing, ["node1/train rank 1"]);
}
