//! Checks the names that are shown: demangled ones, aliases, and those that recordings imply.

use coretrail_code::symbols::{demangle, is_form_of, shortened};
use coretrail_decode::ImageId;
use coretrail_input::OpenOptions;

use crate::{support::*, writer::*};

#[test]
fn what_llvm_demangles_has_at_least_its_qualified_name() {
    if !have(&["g++", "clang++-19", "llvm-cxxfilt-19"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let script = "g++ -std=c++20 -c $SOURCES/templates.cpp -o gnu.o
        clang++-19 -std=c++20 -c $SOURCES/templates.cpp -o llvm.o
        nm gnu.o llvm.o $(g++ -print-file-name=libstdc++.a) |
            awk '$2 ~ /^[TtW]$/ && $3 ~ /^_Z/ { print $3 }' | sort -u > mangled
        llvm-cxxfilt-19 < mangled | paste mangled -";
    let listing = shell(folder.path(), script);
    let mut ours = Vec::new();
    for (mangled, theirs) in listing.lines().filter_map(|line| line.split_once('\t')) {
        let name = demangle(mangled);
        assert!(name != mangled || theirs == mangled, "{mangled} is {theirs}");
        let short = shortened(&name);
        assert!(short == name || is_form_of(&short, &name), "{short} is not accepted for {name}");
        ours.push(name);
    }
    for start in ["std::swap<int>", "constrained<int>", "required<int>", "Box<int>::clear"] {
        assert!(ours.iter().any(|name| name.starts_with(start)), "{start}");
    }
}

#[test]
fn the_c_library_has_the_names_that_programs_call() {
    if !have(&["aarch64-linux-gnu-gcc"]) {
        return;
    }
    let path = shell(".".as_ref(), "aarch64-linux-gnu-gcc -print-file-name=libc.so.6");
    let images = images_in(path.trim().as_ref(), "/lib/libc.so.6", &[]);
    let image = images.get(ImageId(0));
    for (alias, known) in [
        ("cfree", "free"),
        ("__libc_malloc", "malloc"),
        ("__write", "write"),
        ("mmap64", "mmap"),
        ("_IO_puts", "puts"),
        ("bcmp", "memcmp"),
        ("strtoumax", "strtoul"),
    ] {
        let start = image.definitions(alias)[0].start;
        assert_eq!(image.symbols().at(start).unwrap().name, known);
    }
}

#[test]
fn simpleperf_brings_the_symbol_map_of_a_process() {
    const DSO: u32 = 32770;
    const SYMBOL: u32 = 32771;
    const SYMBOL_MAP: u64 = 4;
    for is_mapped in [false, true] {
        let mut writer = Writer::new();
        writer.exec("app");
        if is_mapped {
            writer.map(USER, [0x7000_0000, 0x1000, 0], "//anon");
        }
        let file = writer.words(&[SYMBOL_MAP, 7, 0]);
        let symbol = writer.words(&[0x7000_0100, 0x20, 7]);
        writer.record(DSO, 0, &[&file, b"perf-42.map\0"]);
        writer.record(SYMBOL, 0, &[&symbol, b"generated code\0"]).sample(USER, 0x7000_0110, &[]);
        let input = open_bytes(&writer.file(), &OpenOptions::default()).unwrap();
        assert_eq!(named(&input), ["generated code"]);
    }
}

#[test]
fn the_idle_thread_is_the_swapper() {
    let mut writer = Writer::new();
    let address = writer.words(&[0xffff_8000_1000_0000]);
    writer.record(9, KERNEL, &[&address, &[0; 8]]);
    let input = open_bytes(&writer.file(), &OpenOptions::default()).unwrap();
    assert_eq!(input.tasks.thread(input.tasks.thread_at(0, 0).unwrap()).name, "swapper");
}
