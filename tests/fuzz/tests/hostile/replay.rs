//! Runs each target on its seeds, and on the inputs that once showed a fault.

use std::{fs, path::Path};

use coretrail_fuzz::{TARGETS, Target};

/// If a seed were refused, the fuzzer would never get past the first checks of the parser.
#[test]
fn every_seed_gives_a_result() {
    for target in &TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        for (index, seed) in seeds.iter().enumerate() {
            assert!((target.run)(seed), "seed {index} of {}", target.name);
        }
    }
}

/// The inputs are stored as `kept/TARGET/NAME`.
#[test]
fn no_kept_input_shows_its_fault_again() {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut replayed = 0;
    for folder in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("kept")) {
        let target = Target::named(folder.file_name().unwrap().to_str().unwrap()).unwrap();
        for file in entries(&folder) {
            println!("{}", file.display());
            (target.run)(&fs::read(file).unwrap());
            replayed += 1;
        }
    }
    assert!(replayed > 0);
}
