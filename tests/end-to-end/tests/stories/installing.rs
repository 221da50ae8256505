//! `install` and `uninstall`, under a scratch root.

use std::{fs, path::Path};

use end_to_end::{Container, Image, Rocm, Running, Stage};
use serde_json::{Value, json};
use testbed::python;

const SHIM: &str = "/usr/local/lib/rocprof-bpf/librocprof-bpf-shim.so";
const PROFILE: &str = "root/etc/profile.d/zz-rocprof-bpf.sh";

fn put(stage: &Stage, name: &str, text: &str) {
    fs::create_dir_all(stage.path(name).parent().unwrap()).unwrap();
    fs::write(stage.path(name), text).unwrap();
}

fn shell(stage: &Stage, script: &str) -> String {
    Running::start(stage.command("sh").args(["-c", script])).finish().succeeded().stdout
}

fn everything(stage: &Stage) -> String {
    shell(
        stage,
        "(find root -printf '%p %y %m %l\\n'; find root -type f -printf '%T@\\n' -exec cksum {} +) | sort",
    )
}

#[test]
fn install_keeps_other_tools_and_uninstall_restores_every_byte() {
    let stage = Stage::new(Rocm::main());
    put(&stage, PROFILE, "someone else's\r\n");
    put(
        &stage,
        "root/etc/systemd/system.conf",
        "\u{feff}[Manager]\r\nDefaultEnvironment=A=1 \\\r\n \"HSA_TOOLS_LIB=a.so b.so\"\r\n",
    );
    // Outside the root, this link would lead to the stage's own folder.
    let elsewhere = stage.path("root").join(stage.path("elsewhere").strip_prefix("/").unwrap());
    [&elsewhere, &stage.path("elsewhere")].iter().for_each(|it| fs::create_dir_all(it).unwrap());
    std::os::unix::fs::symlink(stage.path("elsewhere"), stage.path("root/etc/cdi")).unwrap();
    let before = everything(&stage);

    let planned = stage.run("install --root root --dry-run").succeeded().stdout;
    assert_eq!(everything(&stage), before);
    assert_eq!(stage.run("install --root root").succeeded().stdout, planned);
    assert!(planned.contains(&format!("replace  {PROFILE}")), "{planned}");
    assert!(stage.list("elsewhere").is_empty() && elsewhere.join("rocprof-bpf.json").exists());
    assert!(
        stage
            .run("install --root root")
            .succeeded()
            .stdout
            .lines()
            .all(|it| it.starts_with("keep"))
    );

    let twice = format!("HSA_TOOLS_LIB=a.so; . {PROFILE}; . {PROFILE}; printenv HSA_TOOLS_LIB");
    assert_eq!(shell(&stage, &twice), format!("{SHIM} a.so\n"));
    let generator =
        "/usr/lib/systemd/user-environment-generators/30-systemd-environment-d-generator";
    let generated =
        shell(&stage, &format!("HSA_TOOLS_LIB=a.so XDG_CONFIG_HOME=$PWD/root/etc {generator}"));
    assert!(generated.contains(&format!("HSA_TOOLS_LIB=\"{SHIM} a.so\"")), "{generated}");
    let services = stage.read("root/etc/systemd/system.conf.d/zz-rocprof-bpf.conf");
    assert!(services.contains(&format!("=\"HSA_TOOLS_LIB={SHIM} a.so b.so\" ")), "{services}");

    let ours = stage.read(PROFILE);
    put(&stage, PROFILE, "edited");
    stage.run("uninstall --root root").refused(1, "was edited");
    put(&stage, PROFILE, &ours);
    stage.run("uninstall --root root").succeeded();
    assert_eq!(everything(&stage), before);
    assert_eq!(stage.run("uninstall --root root").succeeded().stderr, "nothing is installed\n");
}

#[test]
fn a_read_only_usr_gets_its_hook_under_etc_and_no_hook_outlives_its_program() {
    let stage = Stage::new(Rocm::main());
    fs::create_dir_all(stage.path("root/usr/share")).unwrap();
    let install = format!("{} install --root root", testbed::paths::product().display());
    let said = shell(
        &stage,
        &format!("unshare -m sh -ec 'mount -o ro -t tmpfs none root/usr/share; {install}'"),
    );
    assert!(
        said.contains("etc/containers/oci/hooks.d/rocprof-bpf.json  Podman's containers, once"),
        "{said}"
    );
    stage.run("install --root root").succeeded();
    let removed = stage.run("uninstall --root root").succeeded().stdout;
    let places = ["share/containers/oci/hooks.d", "/oci-hook"].map(|it| removed.find(it).unwrap());
    assert!(places.is_sorted() && !removed.contains("etc/containers"), "{removed}");
}

#[test]
fn the_hook_gives_an_unchanged_image_gpu_times() {
    let stage = Stage::new(Rocm::main());
    fs::create_dir(stage.path("root")).unwrap();
    stage.run("install --root root").succeeded();
    let mut container =
        Container::new(&stage, "runc", "hooked", &Image::new(&stage, Rocm::main()), "@streams 1");
    container.config["process"]["env"]
        .as_array_mut()
        .unwrap()
        .retain(|it| !it.as_str().unwrap().starts_with("HSA_"));
    container.push("/process/env", "HSA_TOOLS_LIB=other.so".into());
    container
        .push("/mounts", json!({"destination": "/usr/local", "type": "tmpfs", "source": "tmpfs"}));
    put(&stage, "proposed.json", &container.config.to_string());
    let hook: Value =
        serde_json::from_str(&stage.read("root/usr/share/containers/oci/hooks.d/rocprof-bpf.json"))
            .unwrap();
    let [program, argument] =
        [&hook["hook"]["path"], &hook["hook"]["args"][1]].map(|it| it.as_str().unwrap());
    assert_eq!(shell(&stage, &format!("printf nonsense | root{program} {argument}")), "nonsense");
    container.config =
        serde_json::from_str(&shell(&stage, &format!("root{program} {argument} < proposed.json")))
            .unwrap();
    assert!(container.config.to_string().contains(&format!("HSA_TOOLS_LIB={SHIM} other.so")));

    let mut workload = container.start_paused();
    let tracer = stage.start_tracing(&format!("--container {} -o hooked -f rpb", container.id));
    workload.resume();
    workload.finish().succeeded();
    tracer.interrupt();
    let trace = stage.recording("hooked").complete();
    assert_eq!(trace.dispatches.iter().filter(|it| it.timing.caveat().is_none()).count(), 16);
}

#[test]
fn the_shim_loads_and_starts_its_threads_on_glibc_2_28() {
    let stage = Stage::new(Rocm::main());
    let variables = stage.run("shim-env").succeeded().stdout;
    let shim = Path::new(variables.lines().next().unwrap().split_once('=').unwrap().1);
    let old = python::old_glibc_prefix().join("x86_64-conda-linux-gnu/sysroot/lib64");
    let script = "import ctypes, os, sys; shim = ctypes.CDLL(sys.argv[1], os.RTLD_NOW); \
        threads = lambda: len(os.listdir('/proc/self/task')); \
        shim.OnLoad(ctypes.create_string_buffer(256)); during = threads(); shim.OnUnload(); \
        print(os.confstr('CS_GNU_LIBC_VERSION'), during)";
    let mut command = stage.command(old.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(format!(
        "{}:{}",
        old.display(),
        python::prefix("3.12").join("lib").display()
    ));
    command.arg(python::interpreter("3.12")).args(["-c", script]).arg(shim);
    assert_eq!(Running::start(&mut command).finish().succeeded().stdout, "glibc 2.28 3\n");
}
