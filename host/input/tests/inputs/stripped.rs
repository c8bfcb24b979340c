//! Compares the functions that we find in stripped files with the symbols that were stripped.

use std::{collections::BTreeSet, fs, path::Path};

use coretrail_code::symbols::{Symbol, SymbolKind};
use coretrail_decode::ImageId;
use coretrail_input::OpenOptions;

use crate::{support::*, writer::*};

fn symbols(folder: &Path, file: &str) -> Vec<Symbol> {
    let images = images_in(folder, file, &[]);
    images.get(ImageId(0)).symbols().iter().cloned().collect()
}

/// Builds `full` and its stripped copy `bare`, and returns the symbols of both.
fn built(prefix: &str, flags: &str, script: &str) -> Option<[Vec<Symbol>; 2]> {
    have(&[&format!("{prefix}gcc")]).then(|| {
        let folder = tempfile::tempdir().unwrap();
        let build =
            format!("{prefix}gcc -O1 {flags} $SOURCES/pointers.c -Wl,--build-id=none -o full");
        shell(folder.path(), &format!("X={prefix}; {build}; {prefix}strip full -o bare; {script}"));
        ["full", "bare"].map(|file| symbols(folder.path(), file))
    })
}

#[track_caller]
fn counterpart<'a>([full, bare]: &'a [Vec<Symbol>; 2], name: &str) -> [&'a Symbol; 2] {
    let real = full.iter().find(|symbol| symbol.name == name).unwrap();
    let found = bare.iter().find(|symbol| symbol.start == real.start);
    [real, found.unwrap_or_else(|| panic!("no function begins where {name} does"))]
}

#[test]
fn unwind_tables_give_the_exact_bounds() {
    const NO_SECTIONS: &str = "dd if=/dev/zero of=bare bs=1 seek=40 count=8 conv=notrunc; \
                               dd if=/dev/zero of=bare bs=1 seek=60 count=4 conv=notrunc";
    const DEBUG_FRAME: &str = "${X}strip full --keep-section=.debug_frame -o bare";
    for (prefix, flags, script) in [
        ("aarch64-linux-gnu-", "", ""),
        ("aarch64-linux-gnu-", "-no-pie", NO_SECTIONS),
        ("arm-linux-gnueabihf-", "-g -mthumb", DEBUG_FRAME),
        ("", "", ""),
    ] {
        let Some(both) = built(prefix, flags, script) else { continue };
        for name in ["leaf", "first_by_pointer", "second_by_pointer", "middle", "main"] {
            let [real, found] = counterpart(&both, name);
            let wanted = (real.end, format!("bare+{:#x}", real.start.0), SymbolKind::Unnamed);
            assert_eq!((found.end, found.name.clone(), found.kind), wanted, "{prefix}gcc {flags}");
        }
    }
}

#[test]
fn code_without_tables_is_divided_at_the_targets_of_calls() {
    const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
    for (prefix, flags) in [
        ("aarch64-linux-gnu-", NO_TABLES),
        ("arm-linux-gnueabihf-", "-mthumb"),
        ("arm-linux-gnueabihf-", "-marm"),
        ("arm-linux-gnueabihf-", "-funwind-tables"),
        ("", NO_TABLES),
    ] {
        let Some(both) = built(prefix, flags, "") else { continue };
        for name in ["leaf", "middle"] {
            assert_eq!(counterpart(&both, name)[1].kind, SymbolKind::Estimated, "{prefix}gcc");
        }
    }
}

#[test]
fn nearly_every_function_found_in_the_c_library_is_a_real_one() {
    for prefix in ["aarch64-linux-gnu-", "arm-linux-gnueabihf-", ""] {
        let Some([full, bare]) = built(prefix, "-static", "") else { continue };
        let real: BTreeSet<_> = full.iter().map(|symbol| symbol.start).collect();
        let right = bare.iter().filter(|symbol| real.contains(&symbol.start)).count();
        let summary = format!("{prefix}gcc: {right} of {} are among {}", bare.len(), real.len());
        assert!(right * 100 >= bare.len() * 98 && right * 100 >= real.len() * 60, "{summary}");
        println!("{summary}");
    }
}

#[test]
fn a_stripped_go_program_has_the_names_of_its_runtime() {
    if !have(&["go", "gcc"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    // The C linker puts its own code before that of Go.
    for linker in ["internal", "external"] {
        let build = format!("go build -ldflags=-linkmode={linker} -o full $SOURCES/hello.go");
        let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go");
        shell(folder.path(), &format!("GOCACHE={cache} GOPROXY=off {build}; strip full -o bare"));
        let both = ["full", "bare"].map(|file| symbols(folder.path(), file));
        for name in ["main.main", "main.(*counter).add", "runtime.mallocgc"] {
            assert_eq!(counterpart(&both, name)[1].name, name, "{linker}");
        }
    }
}

#[test]
fn the_samples_of_one_stripped_function_share_its_name() {
    if !have(&["aarch64-linux-gnu-gcc"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let script = "aarch64-linux-gnu-gcc -O1 -Wl,--build-id=none $SOURCES/pointers.c -o full";
    shell(folder.path(), &format!("{script}; aarch64-linux-gnu-strip full -o bare"));
    let middle = symbols(folder.path(), "full").into_iter().find(|it| it.name == "middle").unwrap();
    fs::remove_file(folder.path().join("full")).unwrap();
    let mut writer = Writer::new();
    writer.map(USER, [0x10_0000, 0x1000, 0], "/bin/bare");
    writer.sample(USER, 0x10_0000 + middle.start.0, &[]);
    writer.sample(USER, 0x10_0000 + middle.end.0 - 4, &[]);
    let name = format!("bare+{:#x}", middle.start.0);

    let input = open_bytes(&writer.file(), &with_symfs(folder.path())).unwrap();
    assert_eq!(named(&input), [&*name; 2]);
    // Without the file, nothing says where functions begin.
    assert_ne!(named(&open_bytes(&writer.file(), &OpenOptions::default()).unwrap())[1], name);
}
