//! What a GPU can do at most.
//!
//! The figures are the peaks for dense matrices that the makers publish: AMD in the data sheet of
//! each Instinct accelerator and in the specifications of each Radeon, and NVIDIA in the data sheets
//! of the A100 and the H100. An MI250 or MI250X shows as two GPUs, and its row is of one.

use rocprof_bpf_model::Agent;

use crate::Precision;

struct Model {
    name: &'static str,
    /// What the name of such a product holds.
    product: &'static str,
    /// Only of those that can be partitioned, or that share a product's name.
    compute_units: Option<u64>,
    /// By [`Precision`]. Zero where it has no such instructions.
    teraflops: [f64; 4],
    terabytes_per_second: f64,
}

const fn instinct(
    name: &'static str,
    compute_units: u64,
    teraflops: [f64; 4],
    terabytes_per_second: f64,
) -> Model {
    Model {
        name,
        product: name,
        compute_units: Some(compute_units),
        teraflops,
        terabytes_per_second,
    }
}

const fn other(
    name: &'static str,
    product: &'static str,
    teraflops: [f64; 4],
    terabytes_per_second: f64,
) -> Model {
    Model { name, product, compute_units: None, teraflops, terabytes_per_second }
}

const MODELS: [Model; 14] = [
    instinct("MI210", 104, [45.3, 45.3, 181.0, 181.0], 1.638),
    instinct("MI250X", 110, [47.9, 47.9, 191.5, 191.5], 1.638),
    instinct("MI250", 104, [45.3, 45.3, 181.0, 181.0], 1.638),
    instinct("MI300A", 228, [122.6, 122.6, 980.6, 1961.2], 5.3),
    instinct("MI300X", 304, [163.4, 163.4, 1307.4, 2614.9], 5.3),
    instinct("MI325X", 304, [163.4, 163.4, 1307.4, 2614.9], 6.0),
    instinct("MI350X", 256, [72.1, 144.2, 2306.9, 4614.0], 8.0),
    instinct("MI355X", 256, [78.6, 157.3, 2516.6, 5033.2], 8.0),
    other("Radeon RX 7900 XTX", "7900 XTX", [0.0, 61.4, 123.0, 123.0], 0.96),
    other("Radeon PRO W7900", "W7900", [0.0, 61.3, 122.6, 122.6], 0.864),
    other("Radeon RX 9070 XT", "9070 XT", [0.0, 48.7, 195.0, 389.0], 0.64),
    other("Radeon AI PRO R9700", "R9700", [0.0, 47.8, 191.0, 383.0], 0.64),
    // PyTorch may multiply fp32 as TF32 on these two, so that is the peak of fp32.
    other("A100 SXM 80GB", "A100-SXM4-80GB", [19.5, 156.0, 312.0, 624.0], 2.039),
    other("H100 SXM", "H100 80GB HBM3", [67.0, 494.7, 989.4, 1978.9], 3.35),
];

/// In a container, a GPU often has no product name. These are told by their generation, their
/// compute units and their GiB of memory.
const NAMELESS: [([u64; 3], &str); 4] = [
    ([900, 110, 64], "MI250X"),
    ([900, 104, 64], "MI250"),
    ([904, 304, 192], "MI300X"),
    ([904, 304, 256], "MI325X"),
];

/// Gigabytes a second in one direction, of the link from one GPU to each of seven others in its host.
const LINKS: [(&str, f64); 4] =
    [("MI300X", 64.0), ("MI325X", 64.0), ("MI350X", 76.8), ("MI355X", 76.8)];
const MAX_LINKED_GPUS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peaks {
    pub name: &'static str,
    flops_per_second: [f64; 4],
    pub bytes_per_second: f64,
}

fn product_of_nameless(gpu: &Agent) -> Option<&'static str> {
    const GIB: f64 = (1u64 << 30) as f64;
    let generation = gpu.property("gfx_target_version")? / 100;
    let memory = (gpu.property("local_mem_size")? as f64 / GIB).round() as u64;
    let traits = [generation, gpu.compute_units()?, memory];
    NAMELESS.iter().find(|(known, _)| *known == traits).map(|(_, product)| *product)
}

impl Peaks {
    /// A partition has its share of them. `None` for a GPU that is not in the table.
    pub fn of(gpu: &Agent) -> Option<Self> {
        let named = |product: &str| {
            let mut fitting = MODELS.iter().filter(|model| product.contains(model.product));
            let exact = fitting.clone().find(|model| model.compute_units == gpu.compute_units());
            exact.or(fitting.next())
        };
        let model = named(&gpu.product).or_else(|| named(product_of_nameless(gpu)?))?;
        let units = gpu.compute_units().zip(model.compute_units);
        let share = units.map_or(1.0, |(own, whole)| (own as f64 / whole as f64).min(1.0));
        Some(Self {
            name: model.name,
            flops_per_second: model.teraflops.map(|peak| peak * 1e12 * share),
            bytes_per_second: model.terabytes_per_second * 1e12 * share,
        })
    }

    /// The most bus bandwidth that so many of these GPUs can have within one host.
    pub fn link_bytes_per_second(&self, gpus: u32) -> Option<f64> {
        let (_, gigabytes) = LINKS.iter().find(|(name, _)| *name == self.name)?;
        (2..=MAX_LINKED_GPUS).contains(&gpus).then(|| f64::from(gpus - 1) * gigabytes * 1e9)
    }

    pub fn flops_per_second(&self, precision: Precision) -> Option<f64> {
        Some(self.flops_per_second[precision as usize]).filter(|peak| *peak > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn half_teraflops(product: &str, units: u64, gib: u64) -> Option<(&'static str, f64)> {
        let properties =
            [("cu_count", units), ("gfx_target_version", 90402), ("local_mem_size", gib << 30)];
        let properties = properties.map(|(name, value)| (name.into(), value)).into();
        let peaks = Peaks::of(&Agent { product: product.into(), properties, ..Agent::default() })?;
        Some((peaks.name, (peaks.flops_per_second(Precision::Half)? / 1e12).round()))
    }

    #[test]
    fn a_gpu_is_known_by_its_name_or_its_size() {
        assert_eq!(half_teraflops("AMD Instinct MI300X VF", 304, 192), Some(("MI300X", 1307.0)));
        assert_eq!(half_teraflops("AMD Instinct MI300X", 38, 24), Some(("MI300X", 163.0)));
        assert_eq!(half_teraflops("AMD Instinct MI250X/MI250", 104, 64), Some(("MI250", 181.0)));
        assert_eq!(half_teraflops("", 304, 256), Some(("MI325X", 1307.0)));
        assert_eq!(half_teraflops("AMD Instinct MI308X", 80, 192), None);
    }
}
