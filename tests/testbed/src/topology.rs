//! The sysfs tree through which the KFD driver describes one CPU node and some GPUs.

use std::{fmt::Write as _, fs, io, os::unix::fs::PermissionsExt, path::Path};

/// `FIRST_GPU_ID` in the device's `device.h`.
const FIRST_GPU_ID: u64 = 1000;
const DOORBELL_TYPE_2: u64 = 2 << 12;
const FIRMWARE_FOR_DEBUGGING: u64 = 1 << 29;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gpus {
    /// So many MI60s, which are gfx906.
    Mi60(u64),
    /// One MI300X, which is gfx942, split into eight partitions that share its PCI address.
    PartitionedMi300x,
}

impl Gpus {
    /// As the driver and the runtime count them.
    pub fn count(self) -> u64 {
        match self {
            Self::Mi60(count) => count,
            Self::PartitionedMi300x => 8,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mi60(_) => "vega20",
            Self::PartitionedMi300x => "aqua_vanjaram",
        }
    }

    fn properties(self, gpu: u64) -> [(&'static str, u64); 9] {
        match self {
            Self::Mi60(_) => [
                ("simd_count", 240),
                ("max_waves_per_simd", 10),
                ("cu_per_simd_array", 16),
                ("gfx_target_version", 90006),
                ("device_id", 0x66a1),
                ("location_id", (0x43 + gpu) << 8),
                ("max_engine_clk_fcompute", 1725),
                ("fw_version", 472),
                ("unique_id", 0x5100 + gpu),
            ],
            Self::PartitionedMi300x => [
                ("simd_count", 152),
                ("max_waves_per_simd", 8),
                ("cu_per_simd_array", 10),
                ("gfx_target_version", 90402),
                ("device_id", 0x74a1),
                // The driver puts the partition where a PCI function would be.
                ("location_id", 0x43 << 8 | gpu),
                ("max_engine_clk_fcompute", 2100),
                ("fw_version", 177),
                ("unique_id", 0x5100),
            ],
        }
    }
}

pub fn write(root: &Path, gpus: Gpus) -> io::Result<()> {
    let topology = root.join("sys/devices/virtual/kfd/kfd/topology");
    write_file(&root.join("sys/module/amdgpu/initstate"), "live\n")?;
    write_file(&topology.join("generation_id"), "1\n")?;
    let class = root.join("sys/class/kfd");
    if !class.join("kfd").exists() {
        fs::create_dir_all(&class)?;
        std::os::unix::fs::symlink("../../devices/virtual/kfd/kfd", class.join("kfd"))?;
    }
    let platform = [("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)];
    write_properties(&topology.join("system_properties"), &platform)?;
    write_cpu(&topology.join("nodes/0"), gpus.count())?;
    for gpu in 0..gpus.count() {
        write_gpu(&topology.join(format!("nodes/{}", gpu + 1)), gpus, gpu)?;
    }
    Ok(())
}

/// amdgpu's files for the first two MI60s, and the folder in which the driver lists its processes.
pub fn write_gpu_state(root: &Path) -> io::Result<()> {
    let files = [
        ("mem_info_vram_total", "1073741824\n"),
        ("mem_info_vram_used", "10485760\n"),
        ("hwmon/hwmon3/freq1_input", "1725000000\n"),
        ("hwmon/hwmon3/freq2_input", "1000000000\n"),
        ("hwmon/hwmon3/power1_average", "225000000\n"),
        ("hwmon/hwmon3/temp2_input", "71000\n"),
        ("ras/umc_err_count", "ue: 0\nce: 2\n"),
        ("ras/gfx_err_count", "ue: 0\nce: 1\n"),
    ];
    for bus in ["43", "44", "45", "46"] {
        let folder = root.join(format!("sys/bus/pci/devices/0000:{bus}:00.0"));
        files.iter().try_for_each(|(name, text)| write_file(&folder.join(name), text))?;
    }
    let processes = root.join("sys/class/kfd/kfd/proc");
    fs::create_dir_all(&processes)?;
    fs::set_permissions(processes, fs::Permissions::from_mode(0o777))
}

fn write_cpu(node: &Path, gpus: u64) -> io::Result<()> {
    write_file(&node.join("gpu_id"), "0\n")?;
    let properties = [
        ("cpu_cores_count", 1),
        ("simd_count", 0),
        ("mem_banks_count", 1),
        ("caches_count", 0),
        ("io_links_count", gpus),
        ("cpu_core_id_base", 0),
        ("max_engine_clk_ccompute", 3000),
    ];
    write_properties(&node.join("properties"), &properties)?;
    write_memory(node, 0)?;
    (0..gpus).try_for_each(|gpu| write_link(node, gpu, 0, gpu + 1))
}

fn write_gpu(node: &Path, gpus: Gpus, gpu: u64) -> io::Result<()> {
    let first_simd = 0x8000_0000 + gpu * 0x1000;
    write_file(&node.join("gpu_id"), &format!("{}\n", FIRST_GPU_ID + gpu))?;
    write_file(&node.join("name"), &format!("{}\n", gpus.name()))?;
    let properties = [
        ("cpu_cores_count", 0),
        ("mem_banks_count", 1),
        ("caches_count", 1),
        ("io_links_count", 1),
        ("simd_id_base", first_simd),
        ("lds_size_in_kb", 64),
        ("num_gws", 64),
        ("wave_front_size", 64),
        ("array_count", 4),
        ("simd_arrays_per_engine", 1),
        ("simd_per_cu", 4),
        ("max_slots_scratch_cu", 32),
        ("vendor_id", 0x1002),
        ("domain", 0),
        ("drm_render_minor", 128 + gpu),
        ("num_sdma_engines", 2),
        ("num_sdma_queues_per_engine", 8),
        ("num_cp_queues", 24),
        ("capability", DOORBELL_TYPE_2 | FIRMWARE_FOR_DEBUGGING),
        ("sdma_fw_version", 145),
        ("num_xcc", 1),
    ];
    write_properties(&node.join("properties"), &[&properties[..], &gpus.properties(gpu)].concat())?;
    let cache = [
        ("processor_id_low", first_simd),
        ("level", 1),
        ("size", 16),
        ("cache_line_size", 64),
        ("type", 9),
    ];
    write_properties(&node.join("caches/0/properties"), &cache)?;
    write_memory(node, 2)?;
    write_link(node, 0, gpu + 1, 0)
}

/// Heap type 0 is system memory; 2 is device memory that the CPU cannot see.
fn write_memory(node: &Path, heap_type: u64) -> io::Result<()> {
    let bank = [
        ("heap_type", heap_type),
        ("size_in_bytes", 16 << 30),
        ("width", 4096),
        ("mem_clk_max", 1000),
    ];
    write_properties(&node.join("mem_banks/0/properties"), &bank)
}

fn write_link(node: &Path, index: u64, from: u64, to: u64) -> io::Result<()> {
    let pcie = [
        ("type", 2),
        ("node_from", from),
        ("node_to", to),
        ("weight", 20),
        ("max_bandwidth", 32000),
        ("flags", 1),
    ];
    write_properties(&node.join(format!("io_links/{index}/properties")), &pcie)
}

fn write_properties(path: &Path, properties: &[(&str, u64)]) -> io::Result<()> {
    let mut text = String::new();
    for (name, value) in properties {
        let _ = writeln!(text, "{name} {value}");
    }
    write_file(path, &text)
}

/// Leaves a file that is already right alone: a running workload may be reading it.
fn write_file(path: &Path, text: &str) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, text)
}
