fn main() {
    // With the unwinder linked in, libc is the only library needed.
    println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    // ROCr unloads its tools at `hsa_shut_down`, but the shim's exit and fork handlers remain.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
