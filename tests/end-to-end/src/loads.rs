//! Steps shaped like those of real models on an MI300X, for the `replay` workload.

use std::fmt::Write;

use crate::Stage;

/// What each call takes on the simulated device, with the cheap ones around it.
const CALL_NS: [(&str, u64); 5] =
    [("launch", 1700), ("launch_by_name", 1700), ("beside", 1700), ("copy", 2000), ("query", 100)];
/// Those of a diffusion model.
const DECILES_NS: [u64; 10] =
    [2400, 3800, 5100, 7200, 9900, 21_500, 25_600, 32_000, 48_000, 110_000];

#[derive(Default)]
pub struct Load {
    pub name: String,
    /// What a step takes on hardware.
    pub step_ns: u64,
    /// Of one step, without HIP's own that copy.
    pub kernels: u64,
    pub kernel_ns: u64,
    script: String,
    /// By the hardware's clock: how far the script has got.
    reached_ns: u64,
}

impl Load {
    pub fn new(name: &str, step_ns: u64) -> Self {
        Self { name: name.into(), step_ns, ..Self::default() }
    }

    /// Adds one of the workload's lines. On hardware it began so long into the step.
    pub fn add(&mut self, at_ns: u64, what: &str, kernel_ns: u64) {
        if at_ns > self.reached_ns {
            writeln!(self.script, "work {}", at_ns - self.reached_ns).unwrap();
        }
        writeln!(self.script, "{what} {kernel_ns}").unwrap();
        let call_ns = CALL_NS.iter().find(|(name, _)| *name == what).map_or(0, |(_, time)| *time);
        self.reached_ns = self.reached_ns.max(at_ns) + call_ns;
        self.kernels += u64::from(kernel_ns > 0);
        self.kernel_ns += kernel_ns;
    }

    /// On hardware the host then waited until `until_ns`, and the simulated device decides that here.
    pub fn wait(&mut self, at_ns: u64, until_ns: u64) {
        self.add(at_ns, "wait", 0);
        self.reached_ns = until_ns;
    }

    /// Eager PyTorch, whose host launches at an even pace. `percent` scales the kernels.
    fn eager(name: &str, kernels: u64, between_launches_ns: u64, percent: u64) -> Self {
        let mut load = Self::new(name, 0);
        let mut random = fastrand::Rng::with_seed(kernels);
        for at_ns in (0..kernels).map(|number| number * between_launches_ns) {
            let is_gemm = random.u32(..5) == 0;
            let kernel_ns = DECILES_NS[random.usize(..DECILES_NS.len())] * percent / 100;
            load.add(at_ns, if is_gemm { "launch_by_name" } else { "launch" }, kernel_ns);
            if is_gemm {
                (0..4).for_each(|_| load.add(at_ns, "query", 0));
            }
            load.step_ns = load.step_ns.max(at_ns) + kernel_ns;
        }
        load.wait(kernels * between_launches_ns, load.step_ns);
        load
    }

    /// Its GPU is 90% busy with 34,000 kernels a second.
    pub fn training() -> Self {
        Self::eager("eager, bound by the GPU", 1050, 28_000, 100)
    }

    /// Its GPU is 11% busy with 17,000 kernels a second.
    pub fn small_batches() -> Self {
        Self::eager("eager, bound by the host", 60, 58_000, 25)
    }

    /// One graph for each token, at 40,000 kernels a second.
    pub fn decoding() -> Self {
        let mut load = Self::new("decoding from a graph", 0);
        let mut random = fastrand::Rng::with_seed(1);
        (0..420).for_each(|_| load.add(0, "node", DECILES_NS[random.usize(..DECILES_NS.len())]));
        (0..9).for_each(|number| load.add(number * 20_000, "copy", 0));
        load.add(200_000, "graph", 0);
        load.step_ns = 200_000 + load.kernel_ns;
        load.wait(200_000, load.step_ns);
        load
    }

    /// Gives the workload's line.
    pub fn write(&self, stage: &Stage) -> &'static str {
        std::fs::write(stage.path("step"), &self.script).unwrap();
        "@replay step"
    }
}
