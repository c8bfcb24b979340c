//! Fuzzes the readers of code and symbols: ELF on the host and in the agent, APKs, dex files,
//! jitdump files, JIT maps and kallsyms.
//!
//! The first byte chooses one of `PATHS`. The first part is the file, and the second is symbol
//! text.

use std::io::Cursor;

use coretrail_agent::record::Elf;
use coretrail_code::{
    images::{Image, Images, KERNEL_IMAGE},
    tasks::Tasks,
};
use coretrail_format::records::{KERNEL_PID, Map, Sideband};
use coretrail_input::capture;

use super::capture::GOLDEN;
use crate::{
    Target,
    parts::{self, longs, take, words},
    program::{self, PID},
};

pub const TARGET: Target = Target { name: "images", run, seeds };

const PATHS: [(&str, u32); 6] = [
    ("/nonexistent/program", PID),
    ("/nonexistent/base.apk", PID),
    ("/nonexistent/jit-42.dump", PID),
    ("//anon", PID),
    (KERNEL_IMAGE, KERNEL_PID),
    ("[module]", KERNEL_PID),
];
const START: u64 = 0x1_0000;
/// The offset at which the APK seed stores its library.
const MEMBER: u64 = 64;

fn run(mut input: &[u8]) -> bool {
    let [kind] = take(&mut input);
    let (path, pid) = PATHS[usize::from(kind) % PATHS.len()];
    let [file, text] = parts::first(input);
    read_as_agent(file);

    let mut images = Images::default();
    let image = images.add(path.into(), Vec::new());
    images.embed(image, file.to_vec().into());
    images.add_symbol_text(pid, text);
    let file_offset = if path.ends_with(".apk") { MEMBER } else { 0 };
    let map = Map { time: 1, pid, start: START, len: 1 << 20, file_offset, image: image.0 };
    let mut sideband = Sideband { maps: vec![map], ..Sideband::default() };
    images.open_containers(&mut sideband);
    let mut tasks = Tasks::new(&sideband);
    tasks.ensure_thread(PID, PID);
    images.bind_symbol_text(&tasks);

    let named = images.iter().filter(|(_, image)| has_symbols(image)).count();
    images.findings();
    named > 0
}

fn has_symbols(image: &Image) -> bool {
    image.code();
    let symbols = image.symbols();
    assert!(symbols.iter().flat_map(|symbol| [symbol.start, symbol.end]).is_sorted());
    for symbol in symbols.iter().take(16) {
        symbol.demangled();
        image.elf_address(symbol.start).and_then(|address| image.file_offset(address));
        image.lines().map(|lines| lines.frames(symbol.start));
    }
    image.lines().map(|lines| lines.outline(1));
    !symbols.is_empty()
}

fn read_as_agent(file: &[u8]) {
    let source = Cursor::new(file.to_vec());
    let len = file.len() as u64;
    if let Some(elf) = Elf::around(&source, len / 2).or_else(|| Elf::at(&source, 0)) {
        assert!(elf.build_id().len() <= 64);
        let bounds = elf.needed(len).into_iter().flat_map(|part| [part.start, part.end]);
        assert!(bounds.chain([len]).is_sorted());
    }
}

fn apk(library: &[u8]) -> Vec<u8> {
    let len = library.len() as u32;
    let name = b"lib/libgame.so";
    let name_len = name.len() as u32;
    let padding = MEMBER as u32 - 30 - name_len;
    let mut zip =
        [b"PK\x03\x04", &[0; 14][..], &words(&[len, len, padding << 16 | name_len])].concat();
    zip.extend([name, &vec![0; padding as usize][..], library].concat());
    let directory = zip.len() as u32;
    zip.extend(
        [b"PK\x01\x02", &[0; 16][..], &words(&[len, len, name_len]), &[0; 14], name].concat(),
    );
    zip.extend([b"PK\x05\x06", &[0; 12][..], &words(&[directory]), &[0; 2]].concat());
    zip
}

fn jitdump() -> Vec<u8> {
    let code = program::code();
    let record =
        |kind, body: Vec<u8>| [words(&[kind, body.len() as u32 + 16, 1, 0]), body].concat();
    let load = [longs(&[0, 0, 0x1000, code.len() as u64, 7]), b"hot\0".into(), code].concat();
    let header = [words(&[0x4a69_5444, 1, 40, 183, 0, PID]), longs(&[1, 0])].concat();
    [header, record(0, load), record(1, longs(&[0, 0, 0x1000, 0x2000, 24, 7]))].concat()
}

/// Returns a stripped ELF file with a few instructions, and with one more section.
fn stripped(machine: u32, name: &str, content: &[u8]) -> Vec<u8> {
    const BODY: u64 = 64 + 56;
    let names = format!("\0.text\0{name}\0");
    let parts = [&program::code()[..], content, names.as_bytes()];
    let len = BODY + parts.concat().len() as u64;
    let header = [
        b"\x7fELF\x02\x01\x01\0".to_vec(),
        words(&[0, 0, machine << 16 | 3, 1]),
        longs(&[BODY, 64, len]),
        words(&[0, 56 << 16 | 64, 64 << 16 | 1, 3 << 16 | 4]),
        words(&[1, 5]),
        longs(&[0, 0, 0, len, len, 4]),
    ];
    let mut file = [header.concat(), parts.concat(), vec![0; 64]].concat();
    let mut at = BODY;
    for (part, (name, kind, flags)) in parts.iter().zip([(1, 1, 6), (7, 1, 2), (0, 3, 0)]) {
        file.extend(
            [words(&[name, kind]), longs(&[flags, at, at, part.len() as u64, 0, 1, 0])].concat(),
        );
        at += part.len() as u64;
    }
    file
}

/// Returns a function table of Go 1.20 with one function, at the start of the code.
fn go_table() -> Vec<u8> {
    let header = [words(&[0xffff_fff1, 0x0804_0000]), longs(&[1, 0, 120, 72, 0, 0, 0, 80])];
    [header.concat(), b"main.f\0\0".into(), words(&[0, 12, 8, 0, 0])].concat()
}

/// Returns a `.debug_frame` with one function, at the start of the code.
fn frame_table() -> Vec<u8> {
    [words(&[12, u32::MAX, 0x7804_0001, 30, 20, 0]), longs(&[120, 8])].concat()
}

/// Returns a dex file with one method, `A.f`, that has one instruction.
fn dex() -> Vec<u8> {
    let tables = words(&[2, 0x70, 1, 0x78, 0, 0, 0, 0, 1, 0x7c, 1, 0x84, 0, 0]);
    let entries = words(&[0xb8, 0xbd, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0xc0, 0]);
    let code = words(&[0, 0, 0, 1, 0x0e]);
    [
        b"dex\n035\0",
        &[0; 0x30][..],
        &tables,
        &entries,
        &code,
        b"\x03LA;\0\x01f\0",
        &[0, 0, 1, 0, 0, 0, 0xa4, 1],
    ]
    .concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let golden = capture::read(GOLDEN[0].to_vec().into(), Images::default()).unwrap();
    let images = golden.images.iter().filter(|(_, image)| !image.symbols().is_empty());
    let elf = images.filter_map(|(_, image)| image.code()).min_by_key(|elf| elf.len());
    let elf = elf.unwrap().to_vec();
    let seed = |kind: u8, file: &[u8], text: &str| {
        [vec![kind], parts::join([file, text.as_bytes()])].concat()
    };
    vec![
        seed(0, &elf, ""),
        seed(0, &stripped(183, ".gopclntab", &go_table()), ""),
        seed(0, &stripped(183, ".debug_frame", &frame_table()), ""),
        seed(0, &stripped(40, ".debug_sup", b"\x05\0\0common\0\x02ID"), ""),
        seed(0, &stripped(62, ".gnu_debugaltlink", b"common\0ID"), ""),
        seed(0, &dex(), ""),
        seed(1, &apk(&elf), ""),
        seed(2, &jitdump(), ""),
        seed(3, &[], "10000 40 LazyCompile:*f a.js\n0x10020 8 _ZN3art6Thread3RunEv\n"),
        seed(4, &[], "10000 T _stext\n10000 t $x\n10040 W _RNvCs1_4demo4main\t[demo]\n10080 d x\n"),
    ]
}
