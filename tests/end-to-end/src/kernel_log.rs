//! The kernel's own complaints. It makes one when a probe is misused, and otherwise carries on.

use std::{
    fs::File,
    io::{ErrorKind, Read, Seek, SeekFrom},
};

use rustix::fs::{Mode, OFlags};

/// Syslog's level for warnings. Lower ones are worse.
const WARNING: u32 = 4;

/// Sees what the kernel logs after it was made.
pub struct KernelLog(File);

/// A record is its facility and level, some more numbers, a semicolon, and the message.
fn is_warning_about_probes(record: &str) -> bool {
    let Some((numbers, message)) = record.split_once(';') else { return false };
    let priority = numbers.split(',').next().and_then(|number| number.parse::<u32>().ok());
    // The product's own name, as that of a program which ran out of memory, says nothing of probes.
    let message = message.to_lowercase().replace("rocprof-bpf", "");
    let is_about_probes = ["uprobe", "uretprobe", "bpf", "ref_ctr"].map(|it| message.contains(it));
    priority.is_some_and(|priority| priority % 8 <= WARNING) && is_about_probes.contains(&true)
}

impl KernelLog {
    pub fn from_now() -> Self {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut log = File::from(rustix::fs::open("/dev/kmsg", flags, Mode::empty()).unwrap());
        log.seek(SeekFrom::End(0)).unwrap();
        Self(log)
    }

    pub fn warnings_about_probes(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut record = [0; 8192];
        loop {
            match self.0.read(&mut record) {
                Ok(length) => {
                    warnings.push(String::from_utf8_lossy(&record[..length]).into_owned())
                }
                // Some records have been overwritten, and the next read gives the oldest left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(_) => break,
            }
        }
        warnings.retain(|record| is_warning_about_probes(record));
        warnings
    }
}

#[test]
fn only_warnings_about_probes_count() {
    for (record, counts) in [
        ("4,901,5,-;ref_ctr going negative. vaddr: 0x7f, curr val: 0, delta: -1", true),
        ("4,902,5,-;WARNING: CPU: 1 PID: 7 at kernel/events/uprobes.c:1100", true),
        ("4,903,5,-;uprobe: rocprof-bpf:812 failed to unregister, leaking uprobe", true),
        ("3,904,5,-;BUG: sleeping function called from bpf_prog_run", true),
        ("6,905,5,-;LSM support for eBPF active", false),
        ("4,906,5,-;rocprof-bpf invoked oom-killer", false),
    ] {
        assert_eq!(is_warning_about_probes(record), counts, "{record}");
    }
}
