//! Checks that files which are cut short or altered give a finding or an error, and never a panic.

use std::fs;

use coretrail_input::{Input, OpenOptions};

use crate::{support::*, writer::*};

/// Lists the lengths to cut a file to. Some fall in the headers, and the others are spread over the
/// rest.
fn cuts(len: usize) -> impl Iterator<Item = usize> {
    [0, 7, 8, 15, 17, 60, 103, 105, 250]
        .into_iter()
        .chain((1..24).map(move |step| (len * step / 24) | 1))
        .chain([len - 1])
}

#[test]
fn each_perf_data_file_can_be_cut_anywhere() {
    let Some(corpus) = corpus() else { return };
    for (case, details) in cases(&corpus, "perf") {
        let file = fs::read(corpus.join(details["input"].as_str().unwrap())).unwrap();
        let messages = file.windows(13).position(|text| text == b"[ perf record");
        let mut before = 0;
        for len in cuts(messages.unwrap_or(file.len())) {
            match open_bytes(&file[..len], &OpenOptions::default()) {
                Ok(input) => {
                    assert!(codes(&input).contains(&"capture-truncated".into()), "{case} at {len}");
                    assert!(input.samples.count() >= before, "{case} at {len}");
                    before = input.samples.count();
                    total(&input);
                }
                Err(failure) => {
                    assert!(before == 0 && !failure.remedy.is_empty(), "{case} at {len}")
                }
            }
        }
        assert!(before + 1 >= details["samples"].as_u64().unwrap_or(0), "{case}");
    }
}

#[test]
fn no_size_or_count_is_trusted() {
    let Some(corpus) = corpus() else { return };
    let mut state = 1_u64;
    let mut random = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize
    };
    let rounds = std::env::var("CORETRAIL_ROUNDS").map_or(30, |rounds| rounds.parse().unwrap());
    let mut read = 0;
    for (_, details) in cases(&corpus, "perf") {
        let file = fs::read(corpus.join(details["input"].as_str().unwrap())).unwrap();
        for _ in (0..rounds).filter(|_| file.len() < 33_000) {
            let mut file = file.clone();
            for _ in 0..1 + random() % 40 {
                let at = (random() % (file.len() - 8)) & !3;
                let value = [u64::MAX, u64::MAX >> 1, 0xffff_ffff, 0x7fff_fff8, 0, 1][random() % 6];
                file[at..at + 8].copy_from_slice(&value.to_le_bytes());
            }
            if let Ok(input) = open_bytes(&file, &OpenOptions::default()) {
                assert_eq!(stacks(&input).len() as u64, input.samples.count());
                total(&input);
                read += 1;
            }
        }
    }
    assert!(read > rounds * 5);
}

#[test]
fn each_file_of_a_snapshot_can_be_cut_anywhere() {
    let Some(corpus) = corpus() else { return };
    for (_, details) in cases(&corpus, "snapshot").into_iter().chain(cases(&corpus, "legacy")) {
        let folder = tempfile::tempdir().unwrap();
        let original = corpus.join(details["input"].as_str().unwrap());
        shell(folder.path(), &format!("cp -R '{}'/. . && chmod -R u+w .", original.display()));
        let expected = details["instructions"].as_u64().unwrap_or(0);
        let is_small = (1..2000).contains(&expected);
        for path in folder
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file())
        {
            let whole = fs::read(&path).unwrap();
            let is_ini = path.extension().is_some_and(|kind| kind == "ini");
            for len in [0, 1, 2].map(|step| whole.len() * step / 3) {
                fs::write(&path, &whole[..len]).unwrap();
                match Input::open(folder.path(), &OpenOptions::default()) {
                    Ok(input) if is_small && !is_ini => assert!(total(&input) <= expected),
                    Ok(_) => {}
                    Err(failure) => assert!(failure.cause.contains(".ini:"), "{failure}"),
                }
            }
            fs::write(&path, whole).unwrap();
        }
    }
}

#[test]
fn a_file_of_the_wrong_kind_is_named() {
    for (bytes, what) in [
        (&b""[..], "is empty"),
        (b"\x7fELF\x02\x01\x01\0\0", "ELF binary"),
        (b"\x1f\x8b\x08\0\0\0\0\0", "compressed"),
        (b"# perf script output\n", "is text"),
        (b"PERFILE2\x68\0\0\0\0\0\0\0\x90", "header is cut"),
        (&[0; 64], "is not a capture"),
    ] {
        let failure = open_bytes(bytes, &OpenOptions::default()).err().unwrap();
        assert!(failure.cause.contains(what), "{failure}");
    }
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Input::open(folder.path(), &OpenOptions::default())
            .err()
            .unwrap()
            .cause
            .contains("no snapshot.ini")
    );
}

/// Opening a FIFO that has no writer would block, and the test would never end.
#[test]
fn paths_in_a_file_stay_in_the_folder_and_open_only_regular_files() {
    if !have(&["gcc", "mkfifo"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    shell(
        folder.path(),
        "mkdir symfs; mkfifo fifo symfs/fifo symfs/jit-42.dump symfs/app.apk
        gcc -shared -fPIC -o outside.so $SOURCES/library.c",
    );
    let mut writer = Writer::new();
    let fifo = folder.path().join("fifo");
    let paths = [
        "/../outside.so",
        "../outside.so",
        "/fifo",
        "/jit-42.dump",
        "/app.apk",
        fifo.to_str().unwrap(),
    ];
    for (index, path) in (0..).zip(paths) {
        writer.map(USER, [index << 12, 0x1000, 0x1000], path).sample(USER, index << 12, &[]);
    }
    writer.build_id(paths[5], &[1; 20]);
    let input = open_bytes(&writer.file(), &with_symfs(&folder.path().join("symfs"))).unwrap();
    assert_eq!(
        input.images.iter().filter(|(_, image)| image.code().is_none()).count(),
        paths.len()
    );
    assert!(
        Input::open(&fifo, &OpenOptions::default())
            .err()
            .unwrap()
            .cause
            .contains("not a regular file")
    );
}
