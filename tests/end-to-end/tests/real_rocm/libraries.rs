//! Probe sites and unwinding rules in the real libraries, whole and damaged.

use std::{collections::BTreeSet, fs::File, os::unix::fs::FileExt, path::Path};

use rocprof_bpf_symbols::{
    catalogue,
    elf::Elf,
    exports::{Exports, Site},
    library::Library,
    returns::ExitSite,
};
use testbed::{Rocm, programs, python};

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

#[test]
fn every_hip_function_has_exits_and_those_of_the_busiest_are_fast() {
    for rocm in Rocm::ALL.into_iter().chain([Rocm::V6_4]) {
        let elf = Elf::new(File::open(rocm.libraries().join("libamdhip64.so")).unwrap()).unwrap();
        let exports = Exports::of(&elf).unwrap();
        let sites = exports.sites(|name| name.trim_start_matches('_').starts_with("hip")).unwrap();
        let mut returns = exports.returns(&sites);
        let busiest = ["LaunchKernel", "hipGraphLaunch", "hipMemcpyAsync", "hipEventRecord"];
        for site in &sites {
            let name = &site.function;
            let exits = returns.of(site);
            let is_never_filled_in = name.contains("ExternalSemaphores");
            assert!(!exits.is_empty() || is_never_filled_in, "{name} on {rocm}");
            // More would be those of functions that are in no table, and that other calls pass through.
            assert!(exits.iter().filter(|exit| !exit.is_own).count() < 20, "{name} on {rocm}");
            if busiest.iter().any(|ending| name.ends_with(ending)) {
                let is_fast = |exit: &ExitSite| exit.is_own && !exit.is_stepped;
                assert!(exits.iter().all(is_fast), "{name} on {rocm}: {exits:x?}");
            }
        }
    }
}

#[test]
fn no_export_lacks_a_row_in_the_catalogue() {
    let known: BTreeSet<_> = catalogue::function_names().collect();
    let rocm = Rocm::main();
    let files = ["libamdhip64.so", "libhsa-runtime64.so"].map(|name| rocm.libraries().join(name));
    for path in files.into_iter().chain([rocm.roctx()]) {
        let library = Library::of_file(path.as_os_str().as_encoded_bytes()).unwrap();
        let elf = Elf::new(File::open(&path).unwrap()).unwrap();
        let sites = Exports::of(&elf).unwrap().sites(|name| library.domain_of(name).is_some());
        let mut names: Vec<_> = sites.unwrap().into_iter().map(|site| site.function).collect();
        assert!(names.len() >= 5);
        names.retain(|name| !known.contains(name.trim_end_matches("R0000")));
        assert_eq!(names, [""; 0], "run cargo xtask catalogue for {}", path.display());
    }
}

/// The same for HIP. A call fills the table, whose address the stub then gets from its own callee.
const ASK_HIP: &str = r"
import ctypes, re, struct, sys
library = ctypes.CDLL(sys.argv[1])
code = [line.split() for line in open('/proc/self/maps') if 'libamdhip64' in line and 'r-xp' in line][0]
for name in sys.argv[2:]:
    stub = ctypes.cast(library[name], ctypes.c_void_p).value
    call = re.search(rb'\xe8(..[\xfe\xff\x00]{2}).*?\x48\x8b(?:\x40(.)|\x80(....))', ctypes.string_at(stub, 256), re.S)
    table = ctypes.CFUNCTYPE(ctypes.c_void_p)(stub + call.end(1) + struct.unpack('i', call[1])[0])()
    function = ctypes.c_void_p.from_address(table + int.from_bytes(call[2] or call[3], 'little')).value
    print(function - int(code[0].split('-')[0], 16) + int(code[2], 16))
";

#[test]
fn slow_hip_stubs_are_probed_where_they_really_lead() {
    let path = Rocm::V6_3.libraries().join("libamdhip64.so");
    let elf = Elf::new(File::open(&path).unwrap()).unwrap();
    let mut sites = Exports::of(&elf).unwrap().sites(|name| name.starts_with("hip")).unwrap();
    sites.retain(|site| site.is_behind_stub && !site.function.ends_with("ModuleLaunchKernel"));
    for name in ["hipGetLastError", "hipDeviceSynchronize"] {
        assert!(sites.iter().any(|site| site.function == name), "{name}");
    }
    assert_lead_there(Rocm::V6_3, ASK_HIP, &path, &sites);
}

#[test]
fn every_mark_and_range_of_the_real_roctx_has_a_fast_site() {
    let elf = Elf::new(File::open(Rocm::main().roctx()).unwrap()).unwrap();
    let is_wanted = |name: &str| name.starts_with("roctxRange") || name == "roctxMarkA";
    let sites = Exports::of(&elf).unwrap().sites(is_wanted).unwrap();
    assert!(sites.len() == 5 && sites.iter().all(|site| site.is_fast), "{sites:?}");
}

/// The file offset of the function that each stub really jumps to, once the library has loaded.
const ASK_HSA: &str = "
import ctypes, struct, sys
library = ctypes.CDLL(sys.argv[1])
code = [line.split() for line in open('/proc/self/maps') if 'libhsa-runtime' in line and 'r-xp' in line][0]
word = lambda address: struct.unpack('Q', ctypes.string_at(address, 8))[0]
for name in sys.argv[2:]:
    stub = ctypes.cast(library[name], ctypes.c_void_p).value
    stub += 4 * (ctypes.string_at(stub, 4).hex() == 'f30f1efa')
    code_bytes = ctypes.string_at(stub, 32)
    load, = struct.unpack_from('<i', code_bytes, 3)
    jump = min(code_bytes.find(bytes([0xff, form]), 7) % 99 for form in (0x60, 0xa0))
    form, entry = struct.unpack_from('<xBi', code_bytes, jump)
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

        sites.retain(|site| site.is_behind_stub);
        assert!(sites.len() * 2 > all, "{} of {all}", sites.len());
        assert_lead_there(rocm, ASK_HSA, &path, &sites);
    }
}

fn assert_lead_there(rocm: Rocm, script: &str, library: &Path, sites: &[Site]) {
    let python = programs::adapted(rocm, &python::interpreter("3.11")).unwrap();
    let mut python = std::process::Command::new(python);
    if rocm.own_loader().is_none() {
        python.env("LD_LIBRARY_PATH", rocm.libraries());
    }
    let names = sites.iter().map(|it| &it.function);
    let answer = python.args(["-c", script]).arg(library).args(names).output().unwrap();
    let functions = String::from_utf8_lossy(&answer.stdout);
    assert_eq!(
        functions.lines().count(),
        sites.len(),
        "{}",
        String::from_utf8_lossy(&answer.stderr)
    );
    for (site, function) in sites.iter().zip(functions.lines()) {
        assert!(
            site.offset.wrapping_sub(function.parse().unwrap()) < 16,
            "{site:?} is not at {function}"
        );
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
        match Elf::new(file.try_clone().unwrap()).and_then(|elf| {
            Exports::of(&elf)?
                .sites(|name| name.starts_with(if place % 50 == 0 { "hsa_i" } else { "_" }))
        }) {
            Ok(sites) => assert!(sites.iter().all(|site| site.offset <= original.len() as u64)),
            Err(_) => refused += 1,
        }
        file.write_all_at(&original[place..=place], place as u64).unwrap();
    }
    assert!(refused > 0);
}

#[test]
fn a_damaged_code_object_names_a_kernel_or_nothing() {
    use rocprof_bpf_symbols::kernel_handles::in_code_object;
    let original = std::fs::read(testbed::programs::bare_code_object().unwrap()).unwrap();
    let is_add =
        |address: &u64| in_code_object(&original, *address).is_some_and(|it| it == "addD.kd");
    let address = (0..1 << 16).step_by(64).find(is_add).unwrap();
    testbed::fuzz::rounds(5000, |random| {
        let mut bytes = original.clone();
        let part =
            [0..64, 0..4096, original.len() - 2048..original.len()][random.usize(..3)].clone();
        testbed::fuzz::damage(&mut bytes[part], random);
        assert!(in_code_object(&bytes, address).is_none_or(|it| it.ends_with(".kd")));
    });
}

#[test]
fn a_library_damaged_anywhere_gives_rules_and_sites_or_nothing() {
    let original = std::fs::read(Rocm::main().roctx()).unwrap();
    let file = tempfile::tempfile().unwrap();
    let mut rules = 0;
    testbed::fuzz::rounds(300, |random| {
        let mut bytes = original.clone();
        (0..20)
            .for_each(|_| testbed::fuzz::damage(&mut bytes[..original.len().min(20_000)], random));
        file.write_all_at(&bytes, 0).unwrap();
        let Ok(elf) = Elf::new(file.try_clone().unwrap()) else { return };
        let Ok(exports) = Exports::of(&elf) else { return };
        let sites = exports.sites(|_| true).unwrap_or_default();
        let mut returns = exports.returns(&sites);
        for site in &sites {
            assert!(site.offset <= bytes.len() as u64);
            assert!(returns.of(site).iter().all(|exit| exit.offset <= bytes.len() as u64));
            rules += usize::from(
                rocprof_bpf_symbols::x86_64::unwind::rule_at(&elf, site.offset).is_some(),
            );
        }
    });
    assert!(rules > 0);
}

#[test]
fn a_segment_past_the_end_of_its_file_holds_no_function() {
    let original = std::fs::read(Rocm::V5_2.libraries().join("libhsa-runtime64.so")).unwrap();
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&original, 0).unwrap();
    let whole = Elf::new(file.try_clone().unwrap()).unwrap();
    let offset = Exports::of(&whole).unwrap().offset_of("hsa_init").unwrap();
    // The first code segment now begins where the file ends.
    let is_code = |at: &usize| original[*at..*at + 8] == [1, 0, 0, 0, 5, 0, 0, 0];
    let segment = (64..4096).step_by(56).find(is_code).unwrap() as u64;
    file.write_all_at(&(original.len() as u64).to_le_bytes(), segment + 8).unwrap();
    let cut = Elf::new(file).unwrap();
    assert!(offset < original.len() as u64);
    assert_eq!(Exports::of(&cut).unwrap().offset_of("hsa_init"), None);
}
