//! A cgroup that limits its processes' time on the CPU, as a container's does.

use std::{
    fs,
    path::{Path, PathBuf},
};

const FIRST_VERSION: &str = "/sys/fs/cgroup/cpu";
const SECOND_VERSION: &str = "/sys/fs/cgroup";

pub struct CpuLimit(pub PathBuf);

impl CpuLimit {
    pub fn new(quota_us: u32, period_us: u32) -> Self {
        let is_first = Path::new(FIRST_VERSION).join("cpu.cfs_quota_us").exists();
        let parent = Path::new(if is_first { FIRST_VERSION } else { SECOND_VERSION });
        let limit = Self(parent.join(format!("rocprof-bpf-test-{}", std::process::id())));
        fs::create_dir(&limit.0).unwrap();
        let set = |file, value: String| fs::write(limit.0.join(file), value).unwrap();
        if is_first {
            set("cpu.cfs_period_us", period_us.to_string());
            set("cpu.cfs_quota_us", quota_us.to_string());
        } else {
            set("cpu.max", format!("{quota_us} {period_us}"));
        }
        limit
    }
}

impl Drop for CpuLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
