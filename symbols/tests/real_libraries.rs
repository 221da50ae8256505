use std::{fs::File, os::unix::fs::FileExt};

use rocprof_bpf_symbols::{
    elf::Elf,
    exports::{Exports, FirstInstruction},
    library::Library,
};
use testbed::Rocm;

#[test]
fn nearly_every_hip_function_has_a_fast_site() {
    for rocm in Rocm::ALL {
        let file = File::open(rocm.libraries().join("libamdhip64.so")).unwrap();
        let hip = Library::of_file(b"libamdhip64.so").unwrap();
        let sites = Exports::of(&Elf::new(file).unwrap())
            .unwrap()
            .sites(|name| hip.domain_of(name).is_some());
        let sites = sites.unwrap();
        let fast = sites.iter().filter(|site| site.first == FirstInstruction::Emulated).count();
        assert!(sites.len() > 300 && fast * 100 > sites.len() * 90, "{fast} of {}", sites.len());
        assert!(sites.iter().any(|site| site.function == "hipExtModuleLaunchKernel"));
    }
}

#[test]
fn a_damaged_library_gives_an_error_or_sites_inside_the_file() {
    let original = std::fs::read(Rocm::V5_2.libraries().join("libhsa-runtime64.so")).unwrap();
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&original, 0).unwrap();
    // The file's own header, the segment table, the first symbols, and the section table.
    let places = (0..600).chain(5000..5200).chain(original.len() - 2000..original.len());
    let mut refused = 0;
    for place in places.step_by(3) {
        file.write_all_at(&[0xff], place as u64).unwrap();
        match Elf::new(file.try_clone().unwrap())
            .and_then(|it| Exports::of(&it)?.sites(|name| name.starts_with("hsa_i")))
        {
            Ok(sites) => assert!(sites.iter().all(|site| site.offset <= original.len() as u64)),
            Err(_) => refused += 1,
        }
        file.write_all_at(&original[place..=place], place as u64).unwrap();
    }
    assert!(refused > 0);
}
