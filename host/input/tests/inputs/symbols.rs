//! Compares our symbols and lines with those of binutils, for files that real compilers and linkers
//! made.

use std::{fs, path::Path};

use coretrail_code::{
    elf::ElfAddress,
    images::Image,
    symbols::{CodeEncoding, SymbolKind},
};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::{Input, OpenOptions};
use tempfile::TempDir;

use crate::{support::*, writer::*};

const BUILD_ID: [u8; 8] = [0xab, 1, 2, 3, 4, 5, 6, 7];
const LIBRARY: &str =
    "-O1 -g -fPIC -shared -nostdlib -Wl,--build-id=0xab01020304050607 $SOURCES/library.c";
const BASE: u64 = 0x7000_0000;
const TEXT: u64 = 0xffff_8000_1000_0000;

/// Builds `full.so` for AArch64 and runs `script`, in which `$X` prefixes the cross tools.
fn built(script: &str) -> Option<TempDir> {
    have(&["aarch64-linux-gnu-gcc", "xz", "zip"]).then(|| {
        let folder = tempfile::tempdir().unwrap();
        shell(
            folder.path(),
            &format!("X=aarch64-linux-gnu-; mkdir symfs; ${{X}}gcc {LIBRARY} -o full.so\n{script}"),
        );
        folder
    })
}

fn address_of(folder: &Path, file: &str, symbol: &str) -> u64 {
    let listing = shell(folder, &format!("aarch64-linux-gnu-nm {file}"));
    let line = listing.lines().find(|line| line.ends_with(&format!(" {symbol}"))).unwrap();
    u64::from_str_radix(&line[..16], 16).unwrap()
}

fn line_of(source: &str, mark: &str) -> Option<u32> {
    shell(".".as_ref(), &format!("grep -n 'line: {mark}' $SOURCES/{source}"))
        .split(':')
        .next()?
        .parse()
        .ok()
}

fn start(image: &Image, name: &str) -> Option<FileOffset> {
    image.symbols().iter().find(|symbol| symbol.name == name).map(|symbol| symbol.start)
}

fn profile(folder: &TempDir, writer: &Writer) -> Input {
    open_bytes(&writer.file(), &with_symfs(&folder.path().join("symfs"))).unwrap()
}

#[test]
fn functions_labels_and_plt_stubs_are_where_objdump_has_them() {
    for (prefix, flags, encoding) in [
        ("aarch64-linux-gnu-", "", Some(CodeEncoding::A64)),
        (
            "aarch64-linux-gnu-",
            "-mbranch-protection=standard -Wl,-z,force-bti",
            Some(CodeEncoding::A64),
        ),
        ("arm-linux-gnueabihf-", "-marm", Some(CodeEncoding::A32)),
        ("arm-linux-gnueabihf-", "-mthumb", Some(CodeEncoding::T32)),
        #[cfg(target_arch = "x86_64")]
        ("", "", None),
        #[cfg(target_arch = "x86_64")]
        ("", "-fcf-protection -Wl,-z,ibtplt", None),
    ] {
        if !have(&[&format!("{prefix}gcc")]) {
            continue;
        }
        let folder = tempfile::tempdir().unwrap();
        let listing = shell(
            folder.path(),
            &format!("{prefix}gcc {flags} {LIBRARY} -o lib.so; {prefix}objdump -d lib.so"),
        );
        let images = images_in(folder.path(), "/system/lib.so", &BUILD_ID);
        let image = images.get(ImageId(0));
        // Of the three names of one function, this is the one that perf shows.
        assert!(start(image, "exported").is_some());
        for name in ["hidden", "bare_label", "imported@plt"] {
            let line = listing.lines().find(|line| line.ends_with(&format!(" <{name}>:"))).unwrap();
            let address =
                ElfAddress(u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap());
            assert_eq!(
                start(image, name),
                image.file_offset(address),
                "{name}, {prefix}gcc {flags}"
            );
        }
        let symbols = image.symbols();
        assert_eq!(
            symbols.at(start(image, "imported@plt").unwrap()).unwrap().kind,
            SymbolKind::Plt
        );
        assert_eq!(symbols.encoding_at(start(image, "hidden").unwrap()), encoding);
        assert!(symbols.iter().all(|symbol| !symbol.name.starts_with('$')));
        assert!(
            symbols.iter().zip(symbols.iter().skip(1)).all(|(low, high)| low.end <= high.start)
        );
    }
}

#[test]
fn the_stubs_of_a_static_program_are_named_by_their_ifuncs() {
    const SOURCE: &str = r#"
        static int plain(void) { return 0; }
        static void *choose_one(void) { return plain; }
        static void *choose_two(void) { return plain; }
        int one(void) __attribute__((ifunc("choose_one")));
        int two(void) __attribute__((ifunc("choose_two")));
        int _start(void) { return one() + two(); }"#;
    for prefix in ["aarch64-linux-gnu-", "arm-linux-gnueabihf-"] {
        if !have(&[&format!("{prefix}gcc")]) {
            continue;
        }
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("main.c"), SOURCE).unwrap();
        let script = format!(
            "{prefix}gcc -static -nostdlib -Wl,--build-id=none main.c -o full; {prefix}strip full -o bare"
        );
        shell(folder.path(), &script);
        let stubs = |name| {
            let images = images_in(folder.path(), name, &[]);
            let symbols = images.get(ImageId(0)).symbols().iter();
            let stubs = symbols.filter(|symbol| symbol.kind == SymbolKind::Plt);
            let mut names: Vec<String> = stubs.map(|symbol| symbol.name.clone()).collect();
            names.sort();
            names
        };
        assert_eq!(stubs("/full"), ["one@plt", "two@plt"], "{prefix}gcc");
        assert_eq!(stubs("/bare"), [".plt"], "{prefix}gcc");
    }
}

#[test]
fn lines_show_inlined_calls() {
    for codec in ["zlib", "zlib-gnu", "zstd"] {
        let script =
            format!("${{X}}objcopy --compress-debug-sections={codec} full.so symfs/lib.so");
        let Some(folder) = built(&script) else { return };
        check_inlined_calls(&folder);
    }
}

#[test]
fn a_line_table_that_several_units_name_is_read_once() {
    let script = "echo 'struct s { int a; }; int get(struct s *s) { return s->a; }' >types.c
        ${X}gcc -shared -gdwarf-5 -fdebug-types-section -Wl,--build-id=none types.c -o symfs/lib.so";
    let Some(folder) = built(script) else { return };
    let images = images_in(&folder.path().join("symfs"), "/lib.so", &[]);
    let ranges = images.get(ImageId(0)).lines().unwrap().outline(1).ranges;
    assert!(ranges.len() > 1 && ranges.windows(2).all(|it| it[0].code.end <= it[1].code.start));
}

fn check_inlined_calls(folder: &TempDir) {
    let images = images_in(&folder.path().join("symfs"), "/lib.so", &BUILD_ID);
    let image = images.get(ImageId(0));
    let wanted = line_of("library.c", "inlined");
    let lines = image.lines().unwrap();
    let outline = lines.outline(2);
    let range = outline.ranges.iter().rfind(|it| Some(it.line.number) == wanted).unwrap();
    assert!(outline.paths[range.line.file.0].ends_with("library.c"));
    let frames: Vec<_> = lines
        .frames(range.code.start)
        .into_iter()
        .map(|frame| (frame.function.unwrap(), frame.line))
        .collect();
    assert_eq!(
        frames,
        [("inlined".into(), wanted), ("hidden".into(), line_of("library.c", "hidden"))]
    );
}

#[test]
fn a_stripped_file_gets_its_symbols_from_wherever_they_went() {
    let split = "${X}objcopy --only-keep-debug full.so debug; ${X}strip full.so -o symfs/lib.so\n";
    for (script, found) in [
        ("", false),
        ("mkdir -p symfs/.build-id/ab; mv debug symfs/.build-id/ab/01020304050607.debug", true),
        (
            "mkdir symfs/.debug; mv debug symfs/.debug/x; ${X}objcopy --add-gnu-debuglink=symfs/.debug/x symfs/lib.so",
            true,
        ),
        ("xz debug; ${X}objcopy --add-section .gnu_debugdata=debug.xz symfs/lib.so", true),
        ("mkdir -p symfs/obj/arm64; rm symfs/lib.so; mv full.so symfs/obj/arm64/lib.so", true),
    ] {
        let Some(folder) = built(&format!("{split}{script}")) else { return };
        let padded = [&BUILD_ID[..], &[0; 12]].concat();
        let images = images_in(&folder.path().join("symfs"), "/system/lib.so", &padded);
        let image = images.get(ImageId(0));
        assert!(image.code().is_some() && start(image, "exported").is_some());
        assert_eq!(start(image, "hidden").is_some(), found, "{script}");
    }
}

#[test]
fn a_file_of_another_build_is_refused_aloud() {
    let Some(folder) = built("cp full.so symfs/lib.so") else { return };
    let images = images_in(&folder.path().join("symfs"), "/lib.so", &[9; 20]);
    assert!(images.get(ImageId(0)).code().is_none() && images.get(ImageId(0)).symbols().is_empty());
    assert!(images.findings()[0].message.ends_with("symfs/lib.so has ab01020304050607"));

    // Without a build ID, nothing shows that the host's file is the device's.
    let path = folder.path().join("full.so");
    let on_host = |id| {
        images_in("/nowhere".as_ref(), path.to_str().unwrap(), id).get(ImageId(0)).code().is_some()
    };
    assert_eq!((on_host(&BUILD_ID), on_host(&[])), (true, false));
}

#[test]
fn a_file_of_the_wrong_kind_is_refused_aloud() {
    let Some(corpus) = corpus() else { return };
    let Some(folder) = built("cp full.so symfs/work; echo '0 T hidden' >kallsyms") else { return };
    let work = folder.path().join("symfs/work");
    let text = folder.path().join("kallsyms");
    let mut elf = fs::read(&work).unwrap();
    elf[18] = 62; // EM_X86_64
    fs::write(&work, elf).unwrap();

    // This recording has no build ID for /bin/work.
    let path = corpus.join("perfdata/board-per-thread/perf.data");
    let input = Input::open(&path, &with_symfs(work.parent().unwrap())).unwrap();
    let (_, image) = input.images.iter().find(|(_, image)| image.path == "/bin/work").unwrap();
    assert!(image.code().is_none());
    assert!(input.images.findings()[0].message.ends_with("symfs/work is for x86"));

    let refusal = |options| Input::open(&path, &options).err().unwrap().cause;
    let vmlinux = OpenOptions { vmlinux: Some(text.clone()), ..OpenOptions::default() };
    assert!(refusal(vmlinux).ends_with("is not an ELF file"));
    let kallsyms = OpenOptions { kallsyms: Some(text), ..OpenOptions::default() };
    assert!(refusal(kallsyms).ends_with("lists no symbol with an address"));
}

#[test]
fn an_unstripped_copy_may_have_its_code_at_other_offsets() {
    let script =
        format!("${{X}}gcc {LIBRARY} -Wl,-z,separate-code,-z,max-page-size=4096 -o symfs/lib.so");
    let Some(folder) = built(&script) else { return };
    let hidden = address_of(folder.path(), "symfs/lib.so", "hidden");
    let file = fs::read(folder.path().join("symfs/lib.so")).unwrap();
    for offset in [0, 0x1000, 0x5000] {
        let mut writer = Writer::new();
        writer.map(USER, [BASE, 0x1000, offset], "/lib.so").sample(
            USER,
            BASE + hidden % 0x1000,
            &[],
        );
        let input = profile(&folder, &writer);
        assert_eq!(named(&input), ["hidden"]);
        let code = input.images.get(ImageId(0)).code().unwrap();
        assert_eq!(
            code[(offset + hidden % 0x1000) as usize..][..16],
            file[hidden as usize..][..16]
        );
    }
}

#[test]
fn a_library_is_found_inside_its_apk() {
    let script = "mkdir lib; cp full.so lib/game.so; seq 999 > text; zip -q symfs/base.apk text; zip -q0 symfs/base.apk lib/game.so";
    let Some(folder) = built(script) else { return };
    let hidden = address_of(folder.path(), "full.so", "hidden");
    let apk = fs::read(folder.path().join("symfs/base.apk")).unwrap();
    let member = apk.windows(4).position(|magic| magic == b"\x7fELF").unwrap() as u64;
    // The first path is how the kernel names the mapping, and the second is how simpleperf does.
    for (path, offset) in [("/data/app/base.apk", member), ("/data/app/base.apk!/lib/game.so", 0)] {
        let input = profile(
            &folder,
            Writer::new().map(USER, [BASE, 0x1000, offset], path).sample(USER, BASE + hidden, &[]),
        );
        let function = &stacks(&input)[0][0];
        assert_eq!(
            (&*function.name, &*function.image_path),
            ("hidden", "/data/app/base.apk!/lib/game.so")
        );
    }
}

#[test]
fn jit_code_is_named_by_a_map_or_a_dump() {
    let folder = tempfile::tempdir().unwrap();
    let symfs = folder.path().join("symfs");
    fs::create_dir(&symfs).unwrap();
    fs::write(symfs.join("perf-42.map"), "70000000 20 old\n0x70000000 0x10 JS:* hot (a.js:1)\r\n")
        .unwrap();
    let mut writer = Writer { sample_type: IP_TID | TIME, ..Writer::new() };
    writer.map(USER, [BASE, 0x1000, 0], "//anon").sample(USER, BASE + 4, &[100]).sample(
        USER,
        BASE + 0x10,
        &[300],
    );
    assert_eq!(named(&profile(&folder, &writer)), ["JS:* hot (a.js:1)", "//anon+0x70000010"]);

    let load = |time: u64, name: &str| {
        let len = 56 + name.len() as u64 + 1 + 32;
        [
            &writer.words(&[len << 32, time, 0, BASE, BASE, 32, time])[..],
            name.as_bytes(),
            &[0],
            &[time as u8; 32],
        ]
        .concat()
    };
    let header = writer.words(&[0x1_4a69_5444, 183 << 32 | 40, 42 << 32, 1, 0]);
    fs::write(symfs.join("jit-42.dump"), [header, load(50, "first"), load(200, "second")].concat())
        .unwrap();
    let mut marked = Writer { records: Vec::new(), ..writer.clone() };
    marked.map(USER, [0x1000, 0x1000, 0], "/data/jit-42.dump").records.extend(writer.records);
    let input = profile(&folder, &marked);
    assert_eq!(named(&input), ["first", "second"]);
    assert_eq!(input.images.get(stacks(&input)[1][0].image.unwrap()).code(), Some(&[200; 32][..]));
}

#[test]
fn the_kernel_is_named_wherever_kaslr_put_it() {
    let script = "${X}gcc -O1 -static -nostdlib -Wl,--build-id=none,-Ttext=0xffff000008080000,--defsym=_stext=0xffff000008080000,--defsym=imported=exported,-e,exported \
        $SOURCES/library.c -o vmlinux; LC_ALL=C ${X}nm -n vmlinux | grep -v imported > kallsyms";
    let Some(folder) = built(script) else { return };
    let [stext, exported] =
        ["_stext", "exported"].map(|name| address_of(folder.path(), "vmlinux", name));
    let mut writer = Writer::new();
    writer.map(KERNEL, [TEXT, 0x1000, TEXT], "[kernel.kallsyms]_stext").sample(
        KERNEL,
        TEXT + (exported - stext),
        &[],
    );
    let path = |name| Some(folder.path().join(name));
    for options in [
        OpenOptions { vmlinux: path("vmlinux"), ..OpenOptions::default() },
        OpenOptions { kallsyms: path("kallsyms"), ..OpenOptions::default() },
    ] {
        let input = open_bytes(&writer.file(), &options).unwrap();
        assert!(["exported", "imported"].contains(&&*named(&input)[0]));
        let symbol = stacks(&input)[0][0].symbol.clone().unwrap();
        assert_eq!(symbol.start.0, exported - stext);
        assert_eq!(input.images.get(ImageId(0)).code().is_some(), options.vmlinux.is_some());
    }
}

#[test]
fn an_address_with_several_names_in_kallsyms_gets_the_last_one() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["T __memset", "t __pi_memset", "W memset"];
    let kallsyms = folder.path().join("kallsyms");
    fs::write(&kallsyms, names.map(|name| format!("{TEXT:x} {name}\n")).concat()).unwrap();
    let mut writer = Writer::new();
    writer.map(KERNEL, [TEXT, 0x1000, TEXT], "[kernel.kallsyms]_stext").sample(KERNEL, TEXT, &[]);

    let options = OpenOptions { kallsyms: Some(kallsyms), ..OpenOptions::default() };
    assert_eq!(named(&open_bytes(&writer.file(), &options).unwrap()), ["memset"]);
}

#[test]
fn a_module_is_linked_as_the_linker_would() {
    let script = "${X}gcc -O1 -g -fno-pic -c $SOURCES/module.c -o demo.ko; ${X}objcopy --rename-section .text.unlikely=.rare demo.ko; xz -c demo.ko > symfs/demo.ko.xz
        ${X}ld demo.ko -e entry -Ttext=0x1000 --section-start=.rare=0x1100 \
            --section-start=.init.text=0x9000 --defsym=kernel_function=0x101000 -o linked
        ${X}objcopy -O binary -j .text linked text";
    let Some(folder) = built(script) else { return };
    let module = TEXT - 0x10_0000;
    let kallsyms = format!("{TEXT:x} T kernel_function\n{:x} t rare\t[demo]\n", module + 0x100);
    fs::write(folder.path().join("kallsyms"), kallsyms).unwrap();
    let mut writer = Writer::new();
    writer.map(KERNEL, [module, 0x1000, 0], "/lib/modules/demo.ko.xz").sample(
        KERNEL,
        module + 4,
        &[],
    );

    let options = OpenOptions {
        kallsyms: Some(folder.path().join("kallsyms")),
        ..with_symfs(&folder.path().join("symfs"))
    };
    let input = open_bytes(&writer.file(), &options).unwrap();
    assert_eq!(named(&input), ["entry"]);
    let image = input.images.get(stacks(&input)[0][0].image.unwrap());
    assert!(image.code().unwrap().starts_with(&fs::read(folder.path().join("text")).unwrap()));
    assert_eq!(
        image.lines().unwrap().frames(FileOffset(0x100))[0].line,
        line_of("module.c", "rare")
    );
    assert!(codes(&input).is_empty());

    let input = profile(&folder, &writer);
    assert!(input.images.iter().any(|(_, image)| image.code().is_some()));
    assert_eq!(
        (named(&input), codes(&input)),
        (vec!["entry".into()], vec!["module-unlinked".into()])
    );
}
