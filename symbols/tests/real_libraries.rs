use std::{fs::File, os::unix::fs::FileExt};

use rocprof_bpf_symbols::{elf::Elf, exports::Exports, library::Library};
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
        let fast = sites.iter().filter(|site| site.is_fast).count();
        assert!(sites.len() > 300 && fast * 100 > sites.len() * 90, "{fast} of {}", sites.len());
        assert!(sites.iter().any(|site| site.function == "hipExtModuleLaunchKernel"));
    }
}

/// The file offset of the function that each stub really jumps to, once the library has loaded.
const ASK_THE_LIBRARY: &str = "
import ctypes, struct, sys
library = ctypes.CDLL(sys.argv[1])
code = [line.split() for line in open('/proc/self/maps') if 'libhsa' in line and 'r-xp' in line][0]
word = lambda address: struct.unpack('Q', ctypes.string_at(address, 8))[0]
for name in sys.argv[2:]:
    stub = ctypes.cast(library[name], ctypes.c_void_p).value
    load, form, entry = struct.unpack('<3xixBi', ctypes.string_at(stub, 13))
    function = word(word(stub + 7 + load) + (entry & 0xff if form == 0x60 else entry))
    print(function - int(code[0].split('-')[0], 16) + int(code[2], 16))
";

#[test]
fn most_hsa_functions_are_probed_where_their_stubs_really_lead() {
    for rocm in Rocm::ALL {
        let path = rocm.libraries().join("libhsa-runtime64.so");
        let elf = Elf::new(File::open(&path).unwrap()).unwrap();
        let mut sites = Exports::of(&elf).unwrap().sites(|name| name.starts_with("hsa_")).unwrap();
        let all = sites.len();

        sites.retain(|site| site.own_code.is_some());
        assert!(sites.len() * 2 > all, "{} of {all}", sites.len());
        let mut python = std::process::Command::new("/usr/bin/python3");
        let answer = python
            .args(["-c", ASK_THE_LIBRARY])
            .arg(path)
            .args(sites.iter().map(|it| &it.function))
            .output();
        let answer = String::from_utf8(answer.unwrap().stdout).unwrap();
        assert_eq!(answer.lines().count(), sites.len());
        for (site, function) in sites.iter().zip(answer.lines()) {
            assert!(
                site.offset.wrapping_sub(function.parse().unwrap()) < 16,
                "{site:?} is not at {function}"
            );
        }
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
        match Elf::new(file.try_clone().unwrap()).and_then(|it| {
            Exports::of(&it)?
                .sites(|name| name.starts_with(if place % 50 == 0 { "hsa_i" } else { "_" }))
        }) {
            Ok(sites) => assert!(sites.iter().all(|site| site.offset <= original.len() as u64)),
            Err(_) => refused += 1,
        }
        file.write_all_at(&original[place..=place], place as u64).unwrap();
    }
    assert!(refused > 0);
}
