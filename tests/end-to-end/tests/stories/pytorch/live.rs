//! A model's step time and FLOP/s, in `top` and from the agent.

use end_to_end::{Agent, Running, pytorch, servers};
use serde_json::Value;

#[test]
fn top_and_the_agent_estimate_the_flops_that_a_full_trace_counts() {
    let stage = pytorch::stage();
    let mut job = Running::start(&mut pytorch::job(&stage, "train plain 0"));
    job.wait_for_stdout("0x");
    let pid = job.pid();

    let top = Running::start(
        &mut stage.tracer(&format!("top --json --cpu off --max-overhead off --pid {pid}")),
    );
    servers::eventually(|| {
        let text = top.stdout();
        let mut all = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let fields = ["step_ns", "model_flops_per_second"];
        let has_both =
            all.any(|it| fields.iter().all(|field| it["processes"][0][field].as_f64() > Some(0.0)));
        has_both.then_some(()).ok_or(text)
    });
    top.interrupt();

    let mut agent = Agent::start(&stage, "node", "");
    agent.wait_for("estimated_model_flops_total", |flops| flops > 0.0);
    let both = |page: String| {
        ["estimated_model_flops_total", "kernel_seconds_total"].map(|name| {
            let line = page.lines().find(|line| line.starts_with(&format!("rocprof_bpf_{name}")));
            line.unwrap().rsplit(' ').next().unwrap().parse::<f64>().unwrap()
        })
    };
    let [flops_before, seconds_before] = both(agent.page());
    agent.wait_for("estimated_model_flops_total", |flops| flops > flops_before);
    let [flops, seconds] = both(agent.page());
    testbed::promises::keep(
        "model-metrics",
        agent.series().into_iter().filter(|it| it.contains("_model_")),
    );
    // The optimizer waits for each parameter, whose few kernels must not pass for a step.
    agent.wait_for("steps_total", |steps| steps > 20.0);
    let kernels_in_step = agent.metric("kernels_total") / agent.metric("steps_total");
    assert!(kernels_in_step > 200.0, "{kernels_in_step}");
    agent.stop();

    let tracer = stage.start_tracing(&format!("--pid {pid} -f rpb -o whole"));
    let before = job.stdout().lines().count();
    job.wait_until("twenty more steps", |it| it.stdout().lines().count() > before + 20);
    tracer.interrupt();
    let counted = "SELECT 1e9 * (SELECT sum(flops) FROM operators WHERE gpu_ns > 0) / (SELECT sum(duration) FROM kernels)";
    let counted = stage.rows("whole_results.rpb", counted)[0][0].as_f64().unwrap();
    let estimated = (flops - flops_before) / (seconds - seconds_before);
    assert!((0.8..1.25).contains(&(estimated / counted)), "{estimated} against {counted}");
}
