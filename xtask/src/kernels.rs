//! Boots Debian's kernels under QEMU, and runs end-to-end tests there on this machine's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use testbed::paths;
use xshell::{Shell, cmd};

use crate::{
    debian_suites::{self, DEBIAN_11},
    setup, test,
};

/// Each package depends on the current kernel of its series.
const SERIES: [(&str, &[&str], &str); 3] = [
    ("5.10", DEBIAN_11, "linux-image-amd64"),
    ("6.1", &[], "linux-image-amd64"),
    ("6.12", &[], "linux-image-6.12-amd64"),
];
const MODULES: [&str; 3] = ["virtio_pci", "9pnet_virtio", "9p"];
const TESTS: [&str; 4] = [
    "older_kernels",
    "only_the_chosen_process_is_traced::main_rocm",
    "kernels_can_be_named_after_their_range",
    "a_user_without_root_gets_native_and_python_stacks",
];
/// It cannot be undone, so it comes last.
const LOCK_DOWN: &str = "mount -t securityfs none /sys/kernel/security && echo confidentiality > /sys/kernel/security/lockdown";
const UNDER_LOCKDOWN: &str = "probes_are_refused_in_one_line_only_under_lockdown";

fn first_program(modules: &[String], tests: &str) -> String {
    let load: String =
        modules.iter().map(|module| format!("/busybox insmod /{module}\n")).collect();
    format!(
        "#!/busybox sh\n{load}/busybox mkdir /host\n\
         /busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host\n\
         for it in proc:proc sysfs:sys devtmpfs:dev tmpfs:run cgroup2:sys/fs/cgroup; do\n\
         /busybox mount -t ${{it%:*}} none /host/${{it#*:}}; done\n\
         exec /busybox switch_root /host /bin/sh -c 'export PATH=/usr/sbin:/usr/bin TMPDIR=/run; ip link set lo up\n\
         {tests}; echo \"tests ended with $?\"; echo o > /proc/sysrq-trigger; read never'\n"
    )
}

fn make_initramfs(sh: &Shell, kernel: &Path, release: &str, tests: &str) -> Result<PathBuf> {
    let folder = paths::built().join("initramfs");
    let archive = paths::built().join("initramfs.cpio");
    sh.remove_path(&folder)?;
    let _inside = sh.push_dir(sh.create_dir(folder)?);
    let needed = cmd!(sh, "/sbin/modprobe --dirname {kernel} --set-version {release} --show-depends --all {MODULES...}").quiet().read()?;
    let mut modules = Vec::new();
    for path in needed
        .lines()
        .filter_map(|it| it.strip_prefix("insmod "))
        .map(|path| Path::new(path.trim()))
    {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !modules.contains(&name) {
            sh.copy_file(path, &name)?;
            modules.push(name);
        }
    }
    sh.copy_file("/bin/busybox", "busybox")?;
    sh.write_file("init", first_program(&modules, tests))?;
    cmd!(sh, "chmod +x init").quiet().run()?;
    let names = modules
        .iter()
        .map(|module| &module[..])
        .chain(["busybox", "init"])
        .collect::<Vec<_>>()
        .join("\n");
    sh.write_file(
        &archive,
        cmd!(sh, "./busybox cpio -o -H newc").stdin(names).quiet().output()?.stdout,
    )?;
    Ok(archive)
}

pub fn run(sh: &Shell, only: Option<&str>, names: &[String]) -> Result<()> {
    setup::debian(sh, &["busybox-static", "iproute2", "kmod", "qemu-system-x86"])?;
    test::make_ready(sh)?;
    crate::build(sh)?;
    let built = cmd!(sh, "cargo test --locked --workspace --test stories --no-run")
        .quiet()
        .read_stderr()?;
    let stories =
        built.rsplit_once('(').context("cargo named no test program")?.1.trim_end_matches(')');
    let names = if names.is_empty() { TESTS.join(" ") } else { names.join(" ") };
    let product = paths::product_in("release");
    let stories = paths::root().join(stories);
    let run = format!("TEST_PRODUCT={} {} --test-threads=1", product.display(), stories.display());
    let tests = format!("{run} {names} && {LOCK_DOWN} && {run} {UNDER_LOCKDOWN}");
    let chosen: Vec<_> =
        SERIES.into_iter().filter(|series| only.is_none_or(|only| only == series.0)).collect();
    ensure!(!chosen.is_empty(), "--linux takes 5.10, 6.1 or 6.12");
    for (series, suites, newest) in chosen {
        // Unpacked and not installed, so that this machine boots as before.
        let kernel = paths::tools().join(format!("linux-{series}"));
        let release = debian_suites::unpack_kernel(sh, &kernel, suites, newest)?;
        cmd!(sh, "/sbin/depmod --basedir {kernel} {release}").quiet().run()?;
        let initramfs = make_initramfs(sh, &kernel, &release, &tests)?;
        let log = paths::built().join(format!("linux-{series}.log"));
        let console = format!("stdio,id=console,logfile={}", log.display());
        // With a thread for each core, QEMU can run a breakpoint that the kernel has patched out.
        cmd!(sh, "timeout --foreground 3600 qemu-system-x86_64 -accel tcg,thread=single -cpu Nehalem -smp 2 -m 4G -nodefaults -display none -no-reboot")
            .args(["-chardev", &console, "-serial", "chardev:console"])
            .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
            .arg("-kernel")
            .arg(kernel.join(format!("boot/vmlinuz-{release}")))
            .arg("-initrd")
            .arg(initramfs)
            .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable"])
            .run()?;
        let said = String::from_utf8_lossy(&sh.read_binary_file(log)?).into_owned();
        ensure!(
            said.contains("tests ended with 0") && !said.contains("ok. 0 passed"),
            "the tests failed on Linux {release}"
        );
    }
    Ok(())
}
