//! Compares what we read from real recordings with what perf and simpleperf report about them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use coretrail_analysis::profile::{Function, Profile};
use coretrail_code::symbols::demangle;
use coretrail_format::text::hex;
use coretrail_input::{Input, model::Metric};

use crate::support::*;

/// Opens the cases of the corpus that have a reference answer called `name`.
fn answered(corpus: &Path, name: &str) -> Vec<(String, Input, String)> {
    let open = |(case, details): (String, serde_json::Value)| {
        let answer = answer(corpus, &case, name)?;
        Some((case, open(&corpus.join(details["input"].as_str()?)), answer))
    };
    let cases: Vec<_> = cases(corpus, "perf").into_iter().filter_map(open).collect();
    assert!(!cases.is_empty(), "no case has {name}");
    cases
}

fn microseconds(time: u64) -> String {
    format!("{}.{:06}:", time / 1_000_000_000, time % 1_000_000_000 / 1000)
}

#[track_caller]
fn assert_same_lines(case: &str, mut ours: Vec<String>, mut theirs: Vec<String>) {
    ours.sort();
    theirs.sort();
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs, "{case}");
    }
    assert_eq!(ours.len(), theirs.len(), "{case}");
}

#[test]
fn every_sample_is_read_and_no_sound_file_is_called_damaged() {
    let Some(corpus) = corpus() else { return };
    for (case, details) in cases(&corpus, "perf") {
        let input = open(&corpus.join(details["input"].as_str().unwrap()));
        assert_eq!(input.samples.count(), details["samples"].as_u64().unwrap_or(0), "{case}");
        assert_eq!(input.trace.is_some(), details["group"] == "perf-trace", "{case}");
        let expected: &[&str] = match &*case {
            "sp-etm-missing-aux" => &["trace-data-missing"],
            "sp-etm" | "sp-trbe" => &["trace-filtered"],
            "q-intel-pt" | "q-pipe-intel-pt" => &["aux-unsupported"],
            _ => &[],
        };
        assert_eq!(codes(&input), expected, "{case}: {:?}", input.findings);
    }
}

#[test]
fn threads_times_addresses_and_images_are_perfs() {
    let Some(corpus) = corpus() else { return };
    for (case, input, script) in answered(&corpus, "perf-script.txt.zst") {
        // Each line has the form `COMM PID/TID TIME: ADDRESS SYMBOL (IMAGE)`.
        let mut theirs: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for line in script.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let time =
                words.iter().position(|word| word.ends_with(':') && word.contains('.')).unwrap();
            let image = line.split_once("] (").map_or("", |(_, image)| &image[..image.len() - 1]);
            theirs.entry(words[time - 1..time + 2].join(" ")).or_default().push(image);
        }
        for ((sample, recorded), stack) in samples(&input).iter().zip(stacks(&input)) {
            let address = recorded.frames[0];
            let key =
                format!("{}/{} {} {address:x}", sample.pid, sample.tid, microseconds(sample.time));
            let image =
                theirs.get_mut(&key).and_then(Vec::pop).unwrap_or_else(|| panic!("{case}: {key}"));
            // A sample can skid from the kernel to a user address, which perf does not look up.
            let skidded = image == "[unknown]" && recorded.kernel_frames == 1;
            assert!(
                skidded || same_image(&stack[0], image),
                "{case}: {key} is in {:?}, not {image}",
                stack[0]
            );
        }
        assert!(theirs.values().all(Vec::is_empty), "{case}");
    }
}

/// Compares the names of two images. It allows for perf renaming modules and anonymous memory, and
/// missing some of simpleperf's kernel mappings.
fn same_image(ours: &Function, theirs: &str) -> bool {
    let module =
        ours.image_name().strip_suffix(".ko").map(|name| format!("[{}]", name.replace('-', "_")));
    ours.image_path == theirs
        || module.as_deref() == Some(theirs)
        || theirs == "[unknown]" && ours.image_path.starts_with("[kernel")
        || theirs.starts_with("/tmp/perf-") && ours.image_path == "//anon"
}

#[test]
fn call_chains_are_perfs() {
    let Some(corpus) = corpus() else { return };
    for (case, input, script) in answered(&corpus, "perf-callchains.txt.zst") {
        let mut theirs: BTreeMap<String, Vec<Vec<&str>>> = BTreeMap::new();
        for block in script.split("\n\n").filter(|block| !block.trim().is_empty()) {
            let (head, frames) = block.trim().split_once('\n').unwrap_or((block, ""));
            let frames = frames.lines().map(str::trim).filter(|frame| !frame.starts_with("0 "));
            let images =
                frames.map(|frame| frame.split_once("] (").unwrap().1.strip_suffix(')').unwrap());
            theirs
                .entry(head.split_whitespace().collect::<Vec<_>>().join(" "))
                .or_default()
                .push(images.collect());
        }
        for ((sample, _), stack) in samples(&input).iter().zip(stacks(&input)) {
            let key = format!("{} {}", sample.tid, microseconds(sample.time));
            // perf misses some of simpleperf's mappings, stops at 127 frames, and cannot unwind a
            // copied stack without its binaries.
            let agrees = |images: &Vec<&str>| {
                let same = |(ours, &theirs): (_, &&str)| {
                    same_image(ours, theirs) || theirs == "[unknown]" && case.starts_with("sp-")
                };
                (images.len() == stack.len()
                    || images.is_empty()
                    || images.len() == 127
                    || case == "sp-no-unwind")
                    && stack.iter().zip(images).all(same)
            };
            let ours: Vec<_> = stack.iter().map(|function| &function.image_path).collect();
            assert!(
                theirs[&key].iter().any(agrees),
                "{case}: {key}: {ours:?} is not in {:?}",
                theirs[&key]
            );
        }
    }
}

#[test]
fn build_ids_are_quippers() {
    let Some(corpus) = corpus() else { return };
    for (case, input, list) in answered(&corpus, "upstream.buildids") {
        for (id, path) in list.lines().filter_map(|line| line.split_once(' ')) {
            for (_, image) in input.images.iter().filter(|(_, image)| image.path == path) {
                assert_eq!(
                    format!("{:0<40}", hex(&image.build_id)),
                    format!("{id:0<40}"),
                    "{case}: {path}"
                );
            }
        }
    }
}

/// Returns a name without its types, which each demangler spells in its own way.
fn bare(name: &str) -> String {
    if name.contains(" thunk") {
        return "thunk".into();
    }
    let name = name.split(" (.llvm").next().unwrap().split(" [clone").next().unwrap();
    let name = if name.starts_with("_Z") { demangle(name) } else { name.into() };
    let mut depth = 0_u32;
    let mut outside = name.replace("(anonymous namespace)", "_");
    outside.retain(|c| {
        let before = depth;
        depth = (depth + u32::from("<({".contains(c))).saturating_sub(u32::from(">)}".contains(c)));
        before == 0 && depth == 0
    });
    outside.split_whitespace().rfind(|word| *word != "const").unwrap_or_default().into()
}

/// simpleperf's scripts hide most of ART's own frames, so both sides are compared without them.
struct Shown(BTreeSet<String>);

impl Shown {
    fn of(stacks: &[Vec<Function>]) -> Self {
        let is_art = |function: &&Function| {
            function.is_in("libart.so") || function.name == "art_jni_trampoline"
        };
        Self(stacks.iter().flatten().filter(is_art).map(|function| bare(&function.name)).collect())
    }

    /// Reduces a stack to the form of the folded answer. That answer leaves out the innermost frame
    /// that is shown. It also lists a method only once where its compiled code took over from the
    /// interpreter.
    fn callers<'a>(&self, stack: &'a [Function]) -> Vec<&'a Function> {
        let is_art = |function: &&Function| self.0.contains(&bare(&function.name));
        let is_compiled = |function: &Function| function.image_path.contains("jit_app_cache");
        let in_native_method =
            stack.iter().take_while(is_art).any(|function| function.name == "art_jni_trampoline");
        let mut rest: Vec<&Function> = stack.iter().filter(|function| !is_art(function)).collect();
        rest.dedup_by(|outer, inner| {
            outer.name == inner.name && is_compiled(inner) && !is_compiled(outer)
        });
        rest.split_off(usize::from(!in_native_method))
    }

    fn line<'a>(&self, frames: impl Iterator<Item = &'a str>) -> String {
        let plain = |frame: &'a str| {
            let name = frame.strip_suffix("_[j]").or(frame.strip_suffix("_[k]")).unwrap_or(frame);
            if name.contains("[+") || name.contains("+0x") || name.starts_with("0x") {
                "unknown"
            } else {
                name
            }
        };
        frames
            .map(plain)
            .map(bare)
            .filter(|name| !self.0.contains(name))
            .collect::<Vec<_>>()
            .join(";")
    }
}

#[test]
fn symbols_and_stacks_are_simpleperfs() {
    let Some(corpus) = corpus() else { return };
    for (case, input, folded) in answered(&corpus, "upstream.folded_with_kernel") {
        let stacks = stacks(&input);
        let mut ours = BTreeMap::new();
        let mut theirs = BTreeMap::new();
        let shown = Shown::of(&stacks);
        for ((sample, _), stack) in samples(&input).iter().zip(&stacks) {
            let names = shown.callers(stack).into_iter().rev().map(|function| &*function.name);
            *ours.entry(shown.line(names)).or_insert(0) += sample.period;
        }
        for (stack, period) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
            *theirs.entry(shown.line(stack.split(';').skip(1))).or_insert(0) +=
                period.parse::<u64>().unwrap();
        }
        let lines =
            |sums: BTreeMap<String, u64>| sums.iter().map(|line| format!("{line:?}")).collect();
        assert_same_lines(&case, lines(ours), lines(theirs));
    }
    for (case, input, script) in answered(&corpus, "upstream.perf-script.zst") {
        let stacks = stacks(&input);
        let shown = Shown::of(&stacks);
        let theirs =
            script.split("\n\n").filter(|block| !block.trim().is_empty()).map(|block| {
                // Each frame has the form `ADDRESS SYMBOL (IMAGE)`.
                let frames = block.trim().lines().skip(1);
                shown.line(frames.map(|line| {
                    line.trim().split_once(' ').unwrap().1.rsplit_once(" (").unwrap().0
                }))
            });
        let ours =
            stacks.iter().map(|stack| shown.line(stack.iter().map(|function| &*function.name)));
        assert_same_lines(&case, ours.collect(), theirs.collect());
    }
}

#[test]
fn perfs_trace_gives_the_known_counts() {
    let Some(corpus) = corpus() else { return };
    for (case, details) in cases(&corpus, "perf-trace") {
        let Some(symfs) = details["symfs"].as_str() else { continue };
        let path = corpus.join(details["input"].as_str().unwrap());
        let counts = instructions(&Input::open(&path, &with_symfs(&corpus.join(symfs))).unwrap());
        for (function, count) in details["functions"].as_object().unwrap() {
            assert_eq!(counts.get(function).copied(), count.as_u64(), "{case}: {function}");
        }
    }
}

#[test]
fn a_trace_id_can_be_given_to_a_cpu() {
    let Some(corpus) = corpus() else { return };
    let case = corpus.join("perfdata/board-per-thread");
    let mut file = std::fs::read(case.join("perf.data")).unwrap();
    // The HW_ID record now names an ID that the trace does not use.
    let record = file.windows(8).position(|bytes| bytes == [21, 0, 0, 0, 0, 0, 40, 0]).unwrap();
    let id = std::mem::replace(&mut file[record + 8], 0x33);
    let mut options = with_symfs(&case.join("symfs"));
    assert_eq!(total(&open_bytes(&file, &options).unwrap()), 0);
    options.trace_ids = vec![(id, 3)];
    assert_eq!(instructions(&open_bytes(&file, &options).unwrap())["leaf"], 6000);
    options.trace_ids = vec![(id, 9)];
    assert!(open_bytes(&file, &options).err().unwrap().remedy.contains("[0, 1, 2, 3]"));
}

/// simpleperf's own test of this file expects 38.76% for the function that sleeps.
#[test]
fn a_recording_of_waits_by_simpleperf_is_weighed_by_time() {
    let Some(corpus) = corpus() else { return };
    let input = open(&corpus.join("perfdata/sp-offcpu/perf.data"));
    let wall = Metric::Event(input.samples.event_named("wall").unwrap());
    let profile = Profile::of_samples(&input, &|_| {});
    let mut functions = profile.by_function(wall).into_iter();
    let (_, sleep) = functions
        .find(|(id, _)| profile.functions[*id].name == "SleepFunction(unsigned long long)")
        .unwrap();
    let share = 100.0 * sleep.total as f64 / profile.sum(wall).own as f64;
    assert!((share - 38.76).abs() < 0.02, "{share}");
}
