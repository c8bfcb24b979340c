//! Runs the target that `CORETRAIL_FUZZ_TARGET` names: under libFuzzer if `scripts/fuzz` built it,
//! and otherwise once on each file that is given.
#![cfg_attr(fuzzing, no_main)]

use std::{env, fs, path::Path, process, sync::LazyLock};

use coretrail_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("CORETRAIL_FUZZ_TARGET").unwrap_or_default();
    let Some(target) = Target::named(&name) else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(if name.is_empty() { 0 } else { 2 });
    };
    if let Some(folder) = env::var_os("CORETRAIL_FUZZ_SEEDS") {
        for (index, seed) in (target.seeds)().iter().enumerate() {
            fs::write(Path::new(&folder).join(format!("seed-{index}")), seed).unwrap();
        }
    }
    target
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| {
    (TARGET.run)(input);
});

#[cfg(not(fuzzing))]
fn main() {
    let run = TARGET.run;
    for path in env::args().skip(1) {
        println!("{path}: {}", if run(&fs::read(&path).unwrap()) { "read" } else { "refused" });
    }
}
