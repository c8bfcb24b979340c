//! Finds debug information that real tools have moved out of a binary.

use std::{collections::BTreeSet, path::Path};

use coretrail_code::images::Images;
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::FindingCode;

use crate::support::*;

const BUILD_ID: [u8; 8] = [0xcd, 1, 2, 3, 4, 5, 6, 7];
const PROGRAM: &str = "-O2 -Wl,--build-id=0xcd01020304050607";

/// Returns every chain of inlined calls in `hot`, innermost first, and the images that gave them.
fn chains(symfs: &Path) -> (BTreeSet<String>, Images) {
    let images = images_in(symfs, "/bin/app", &BUILD_ID);
    let image = images.get(ImageId(0));
    let hot = image.symbols().iter().find(|symbol| symbol.name == "hot").unwrap();
    let chain = |offset| {
        let frames = image.lines().unwrap().frames(FileOffset(offset)).into_iter();
        frames.filter_map(|frame| frame.function).collect::<Vec<_>>().join("<")
    };
    ((hot.start.0..hot.end.0).map(chain).collect(), images)
}

/// Runs `script`, which must leave in the folder `symfs` everything that describes the program.
/// After `damage` has run too, a finding must name `lost`.
#[track_caller]
fn check(script: &str, damage: &str, lost: &str) {
    let folder = tempfile::tempdir().unwrap();
    let symfs = folder.path().join("symfs");
    shell(folder.path(), &format!("mkdir -p symfs/deep; cp $SOURCES/inlined.c a.c; {script}"));
    let (found, images) = chains(&symfs);
    assert_eq!(Vec::from_iter(found), ["hot", "inner<outer<hot", "outer<hot"], "{script}");
    assert_eq!(images.findings(), []);

    shell(folder.path(), damage);
    let (found, images) = chains(&symfs);
    assert!(!found.contains("inner<outer<hot"), "{damage}");
    let [finding] = &images.findings()[..] else { panic!("{:?}", images.findings()) };
    assert!(
        finding.code == FindingCode::DwarfMissing && finding.message.ends_with(lost),
        "{finding}"
    );
}

#[test]
fn the_names_that_dwz_moved_are_found() {
    if !have(&["gcc", "dwz"]) {
        return;
    }
    let build = format!("gcc -g {PROGRAM} a.c -o symfs/app; gcc -g -O2 a.c -o twin");
    for (flags, then) in [
        ("-m $PWD/common", ""),
        ("-m common -r", ""),
        ("-m common -M /usr/lib/debug/.dwz/common", "mv common symfs/deep/renamed"),
        ("-m common -M /usr/lib/debug/.dwz/common --dwarf-5", "mv common symfs/deep"),
    ] {
        let script = format!("{build}; dwz {flags} symfs/app twin; {then}");
        check(&script, "rm -f common symfs/deep/*", "common");
    }
}

#[test]
fn split_dwarf_is_found_in_dwo_and_dwp_files() {
    if !have(&["gcc", "dwp", "clang-19", "llvm-dwp-19"]) {
        return;
    }
    // llvm-dwp 19 never ends on what gcc writes for DWARF 5.
    for (compiler, packer) in [
        ("gcc -gdwarf-4", Some("dwp")),
        ("gcc -gdwarf-5", None),
        ("clang-19 -gdwarf-5", Some("llvm-dwp-19")),
    ] {
        let compile = format!("{compiler} -O2 -gsplit-dwarf -c a.c");
        let build = format!("{compile}; {compiler} {PROGRAM} a.o -o symfs/app");
        // A file that was compiled again from other source must not be used.
        check(&build, &format!("sed -i s/inner/other/ a.c; {compile}"), "a.dwo");
        check(&format!("{build}; mv a.dwo symfs/deep"), "rm symfs/deep/*", "a.dwo");
        let Some(packer) = packer else { continue };
        let script = format!("{build}; {packer} a.dwo -o symfs/app.dwp; rm a.dwo");
        check(&script, "rm symfs/app.dwp", "a.dwo");
    }
}

#[test]
fn symfs_finds_a_build_whatever_its_files_are_called() {
    if !have(&["gcc"]) {
        return;
    }
    for script in [
        "mv full symfs/deep/renamed",
        "strip full -o symfs/app; objcopy --only-keep-debug full symfs/deep/0001.dbg",
        "gcc $SOURCES/spin.c -Wl,--build-id -o symfs/app; mv full symfs/deep/renamed",
    ] {
        let folder = tempfile::tempdir().unwrap();
        let build = format!("mkdir -p symfs/deep; gcc -g {PROGRAM} $SOURCES/inlined.c -o full");
        shell(folder.path(), &format!("{build}; {script}"));
        let (found, images) = chains(&folder.path().join("symfs"));
        assert!(found.contains("outer<hot") && images.get(ImageId(0)).code().is_some(), "{script}");
        assert_eq!(images.findings(), []);
    }
}
