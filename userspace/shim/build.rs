fn main() {
    // ROCr unloads its tools at `hsa_shut_down`, but the shim's exit and fork handlers remain.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
