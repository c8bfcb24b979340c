//! What is embedded. The maps are played; the files and the memory are real.

use std::{cell::Cell, os::unix::fs::MetadataExt, path::Path};

use coretrail_agent::kernel::{
    EventControl, Kernel,
    abi::{flag, record::MMAP2},
    played::{KernelCall, PlayedKernel},
};
use coretrail_format::records::{Image, ImageData, KERNEL_PID, SymbolText};
use object::{Object, ObjectSection};

use crate::{
    capture::{Capture, record},
    soc::*,
};

/// A map of this process: its address, length, file offset, inode and path.
type Mapping = (u64, u64, u64, u64, String);

fn of_file(path: &Path, offset: u64) -> Mapping {
    (0x10000, 0x1000, offset, path.metadata().unwrap().ino(), path.to_str().unwrap().into())
}

/// Records a run in which `mappings` appear. `then` runs just after, before the agent sees them.
fn record_maps(flags: &str, mappings: Vec<Mapping>, then: impl Fn() + 'static) -> Capture {
    let (kernel, done) = (big_little().boot(), Cell::new(false));
    kernel.on(move |kernel: &PlayedKernel, call| {
        if let KernelCall::Control(event, EventControl::Disable) = call
            && event.attr.has(flag::MMAP2)
            && !done.replace(true)
        {
            let ids = u64::from(std::process::id()) * (1 << 32 | 1);
            for (start, len, offset, inode, path) in &mappings {
                let mut body =
                    [ids, *start, *len, *offset, 0, *inode, 0, 0].map(u64::to_ne_bytes).concat();
                body.extend(path.as_bytes());
                body.resize((body.len() + 1).next_multiple_of(8), 0);
                body.extend([ids, kernel.now()].map(u64::to_ne_bytes).concat());
                assert!(event.push(MMAP2, 0, &body));
            }
            then();
        }
        Ok(())
    });
    record(&kernel, &format!("--etm {flags}-- true"))
}

const PROGRAM: &str = "/bin/sh";

#[test]
fn a_build_is_embedded_once_with_only_what_reports_need() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("copy");
    std::fs::copy(PROGRAM, &copy).unwrap();
    let original = std::fs::read(PROGRAM).unwrap();
    let file = object::File::parse(&*original).unwrap();
    let text = file.section_by_name(".text").unwrap().file_range().unwrap().0 & !0xfff;
    let mappings = [Path::new(PROGRAM), &copy, &copy].map(|path| of_file(path, text)).to_vec();

    let capture = record_maps("", mappings.clone(), || {});
    let images = capture.all::<Image>();
    assert_eq!((images.len(), capture.sideband().maps.len()), (2, 3));
    assert_eq!(images[1].build_id, file.build_id().unwrap().unwrap());
    assert_eq!(capture.bytes_of(&images[1]), None);
    let embedded = capture.bytes_of(&images[0]).unwrap();
    let embedded = object::File::parse(&*embedded).unwrap();
    let same = |name| {
        let [ours, theirs] =
            [&embedded, &file].map(|f| f.section_by_name(name).unwrap().data().unwrap());
        ours == theirs
    };
    assert!([".text", ".dynsym", ".dynstr", ".eh_frame", ".rela.dyn"].into_iter().all(same));
    assert!(!same(".rodata"));

    let capture = record_maps("--no-embed ", mappings, || {});
    assert_eq!((capture.all::<Image>(), capture.all::<ImageData>().len()), (images, 0));
}

#[test]
fn a_file_that_was_replaced_is_never_taken_for_the_one_that_ran() {
    let dir = tempfile::tempdir().unwrap();
    let [renamed, rewritten, other] =
        ["renamed", "rewritten", "other"].map(|name| dir.path().join(name));
    for path in [&renamed, &rewritten, &other] {
        std::fs::copy(PROGRAM, path).unwrap();
    }
    let capture = record_maps("", vec![of_file(&renamed, 0), of_file(&rewritten, 0)], move || {
        // File times move in ticks.
        std::thread::sleep(std::time::Duration::from_millis(30));
        std::fs::rename(&other, &renamed).unwrap();
        std::fs::write(&rewritten, "other code").unwrap();
    });
    assert!(capture.all::<ImageData>().is_empty());
    let message = capture.finding("image-not-embedded").unwrap();
    assert!(message.contains("/renamed") && message.contains("/rewritten"), "{message}");
}

#[test]
fn a_library_inside_an_apk_becomes_an_image_of_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let (apk, library) = (dir.path().join("base.apk"), std::fs::read(PROGRAM).unwrap());
    std::fs::write(&apk, [&b"PK\x03\x04"[..], &[9; 0x2ffc], &library, &[9; 999]].concat()).unwrap();
    let capture = record_maps("", vec![of_file(&apk, 0x7000)], || {});
    let image = &capture.all::<Image>()[0];
    assert!(image.path.ends_with("base.apk!0x3000") && !image.build_id.is_empty());
    assert_eq!(
        (image.size, capture.sideband().maps[0].file_offset),
        (library.len() as u64, 0x4000)
    );
    assert_eq!(capture.bytes_of(image).unwrap()[0x4000..0x5000], library[0x4000..0x5000]);
}

#[test]
fn generated_code_its_names_and_the_vdso_come_from_memory() {
    let mut code = vec![0u8; 3 << 16];
    code[(1 << 16) + 8] = 0xd5;
    let start = code.as_ptr() as u64;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let vdso = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let [from, to] =
        [0, 1].map(|n| u64::from_str_radix(vdso.split(['-', ' ']).nth(n).unwrap(), 16).unwrap());
    let names = format!("/tmp/perf-{}.map", std::process::id());
    std::fs::write(&names, "10 8 hot loop\nroot:secret\n").unwrap();
    let mappings =
        vec![(start, 3 << 16, 0, 0, "//anon".into()), (1 << 40, to - from, 0, 0, "[vdso]".into())];
    let capture = record_maps("", mappings, || {});
    std::fs::remove_file(names).unwrap();

    let (images, maps) = (capture.all::<Image>(), capture.sideband().maps);
    assert!(capture.bytes_of(&images[1]).unwrap().starts_with(b"\x7fELF"));
    assert_eq!((maps.len(), maps[2].start, maps[2].time), (3, start + (1 << 16), maps[0].time + 1));
    assert_eq!(capture.bytes_of(&images[maps[2].image as usize]).unwrap(), code[1 << 16..2 << 16]);
    assert_eq!(capture.with_data::<SymbolText>()[0].1, b"10 8 hot loop\n");
    assert!(capture.finding("generated-code").is_some());
}

#[test]
fn the_kernels_text_is_read_while_the_events_that_patch_it_are_open() {
    let kernel = big_little().boot();
    kernel.file("/proc/kallsyms", "ffff800080010000 T _stext\nffff800080020000 D _etext\n");
    let open = std::rc::Rc::new(Cell::new([false; 2]));
    let seen = open.clone();
    kernel.on(move |kernel, call| {
        if let KernelCall::OpenFile("/proc/kcore") = call {
            let mut events = kernel.events();
            events.retain(|event| !event.closed.get());
            let has = |flag| events.iter().any(|event| event.attr.has(flag));
            seen.set([flag::CONTEXT_SWITCH, flag::FREQ].map(has));
        }
        Ok(())
    });
    record(&kernel, "--etm --kernel -e cpu-clock -F 100 -- true");
    assert_eq!(open.get(), [true; 2]);
}

#[test]
fn kernel_trace_without_kcore_keeps_the_symbols_and_says_what_is_missing() {
    let kernel = big_little().boot();
    let symbols = "ffff800080010000 T _stext\nffff800080020000 D _etext\n";
    kernel.file("/proc/kallsyms", format!("{symbols}ffff800081000000 D jiffies\n"));
    kernel.file(
        "/proc/modules",
        "a 65536 0 - Live 0xffff80007b000000\nb 4096 0 - Live 0xffff80007b002000\n",
    );
    kernel.file("/proc/sys/kernel/kptr_restrict", "2\n");
    let capture = record(&kernel, "--etm --kernel -- true");
    let maps: Vec<_> = capture.sideband().maps.iter().map(|map| (map.pid, map.len)).collect();
    assert_eq!(maps, [0x10000, 0x2000, 0x1000].map(|len| (KERNEL_PID, len)));
    assert_eq!(capture.with_data::<SymbolText>()[0].1, symbols.as_bytes());
    assert!(capture.finding("kernel-code-unreadable").unwrap().contains("kcore"));
    assert_eq!(kernel.files()["/proc/sys/kernel/kptr_restrict"], b"2\n");
}
