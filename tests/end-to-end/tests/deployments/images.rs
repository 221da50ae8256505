//! Builds the product's image, on stand-ins for the two that would be pulled from a registry.

use testbed::paths;

use crate::machine::Machine;

pub const DEBIAN: &str = "localhost/debian:12-slim";
/// It has no tag, so that the chart's own is used.
pub const PRODUCT: &str = "localhost/rocprof-bpf";
const BUILDAH: &str = "buildah --root $PWD/images --storage-driver overlay";

/// Debian 12's smallest system, as `debian:12-slim` is.
pub fn debian() -> String {
    paths::tools().join("debian-12.tar").display().to_string()
}

/// The one for Rust borrows this machine's compilers and crates, and keeps what they build.
fn make_stand_ins(machine: &Machine) {
    machine.shell(&format!(
        "{BUILDAH} from --name base scratch
        {BUILDAH} add --quiet base {}
        {BUILDAH} config --env PATH=/usr/sbin:/usr/bin --cmd 'sleep infinity' base
        {BUILDAH} commit --quiet base {DEBIAN}
        {BUILDAH} copy --quiet base /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
        {BUILDAH} config --env PATH={}:/usr/bin --env CARGO_HOME={} --env CARGO_NET_OFFLINE=true \\
            --env CARGO_BUILD_BUILD_DIR=/built base
        {BUILDAH} commit --quiet base rust:1.95-bookworm",
        debian(),
        toolchain().join("bin").display(),
        cargo_home().display(),
    ));
}

fn toolchain() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO")).ancestors().nth(2).unwrap()
}

fn cargo_home() -> &'static std::path::Path {
    env!("CARGO_HOME").as_ref()
}

/// Gives containerd both [`DEBIAN`] and [`PRODUCT`].
pub fn build_and_import(machine: &Machine) {
    make_stand_ins(machine);
    let product = format!("{PRODUCT}:{}", env!("CARGO_PKG_VERSION"));
    let borrowed = ["/usr".as_ref(), "/etc/alternatives".as_ref(), toolchain(), cargo_home()];
    let volumes = borrowed.map(|path| format!("--volume {0}:{0}:ro", path.display())).join(" ");
    machine.shell(&format!(
        "mkdir -p {built}
        {BUILDAH} build --isolation chroot --pull-never {volumes} --volume {built}:/built \\
            -f {root}/deploy/Containerfile -t {product} {root}
        chown -R --reference {root} {built}
        for image in {DEBIAN} {product}; do
            {BUILDAH} push --quiet $image docker-archive:image.tar:$image
            ctr --namespace k8s.io images import --local image.tar
            rm image.tar
        done",
        built = paths::tools().join("image-build").display(),
        root = paths::root().display(),
    ));
}
