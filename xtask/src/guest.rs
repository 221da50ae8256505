//! Boots one of Debian's kernels under QEMU, and runs tests there on this machine's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use testbed::paths;
use xshell::{Shell, cmd};

use crate::{
    debian_suites::{self, DEBIAN_11},
    setup, test,
};

/// Each package depends on the current kernel of its series.
pub const SERIES: [(&str, &[&str], &str); 3] = [
    ("5.10", DEBIAN_11, "linux-image-amd64"),
    ("6.1", &[], "linux-image-amd64"),
    ("6.12", &[], "linux-image-6.12-amd64"),
];
const MODULES: [&str; 3] = ["virtio_pci", "9pnet_virtio", "9p"];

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

/// The command that runs one target's tests on the release build, which it makes.
pub fn test_command(sh: &Shell, target: &str) -> Result<String> {
    crate::build(sh)?;
    let program = test::program_of(sh, target)?;
    let product = paths::product_in("release");
    Ok(format!("TEST_PRODUCT={} {} --test-threads=1", product.display(), program.display()))
}

pub fn run(sh: &Shell, series: &str, tests: &str) -> Result<()> {
    let known = SERIES.into_iter().find(|known| known.0 == series);
    let (_, suites, newest) = known.context("--linux takes 5.10, 6.1 or 6.12")?;
    setup::debian(sh, &["busybox-static", "iproute2", "kmod", "qemu-system-x86"])?;
    // Unpacked and not installed, so that this machine boots as before.
    let kernel = paths::tools().join(format!("linux-{series}"));
    let release = debian_suites::unpack_kernel(sh, &kernel, suites, newest)?;
    cmd!(sh, "/sbin/depmod --basedir {kernel} {release}").quiet().run()?;
    let initramfs = make_initramfs(sh, &kernel, &release, tests)?;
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
    Ok(())
}
