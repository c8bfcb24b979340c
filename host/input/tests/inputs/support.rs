use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    path::Path,
    process::Command,
};

use coretrail_analysis::profile::{Function, Resolver};
use coretrail_code::images::{ImageSearch, Images};
use coretrail_code::unwind::SampledStack;
use coretrail_format::Failure;
use coretrail_input::{
    Input, OpenOptions,
    model::{Filter, Sample},
};
pub use coretrail_skip::corpus;

pub fn have(programs: &[&str]) -> bool {
    programs.iter().copied().all(coretrail_skip::have)
}

/// Runs a script in `folder`, with `$SOURCES` set, and returns its output.
pub fn shell(folder: &Path, script: &str) -> String {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/workloads/symbols");
    let done = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .env("SOURCES", sources)
        .output()
        .unwrap();
    assert!(done.status.success(), "{script}\n{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

/// Lists the cases of the corpus in all groups whose names start with `group`.
pub fn cases(corpus: &Path, group: &str) -> Vec<(String, serde_json::Value)> {
    let all: BTreeMap<String, serde_json::Value> =
        serde_json::from_slice(&fs::read(corpus.join("cases.json")).unwrap()).unwrap();
    let cases: Vec<_> = all
        .into_iter()
        .filter(|(_, case)| case["group"].as_str().unwrap().starts_with(group))
        .collect();
    assert!(!cases.is_empty());
    cases
}

/// Returns the reference answer called `name`, if the case has it.
pub fn answer(corpus: &Path, case: &str, name: &str) -> Option<String> {
    let file = fs::File::open(corpus.join("expected").join(case).join(name)).ok()?;
    let mut reader: Box<dyn Read> = match name.ends_with(".zst") {
        true => Box::new(ruzstd::decoding::StreamingDecoder::new(file).unwrap()),
        false => Box::new(file),
    };
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    Some(text)
}

/// Returns a set with one image, whose files are looked for in `symfs`.
pub fn images_in(symfs: &Path, path: &str, build_id: &[u8]) -> Images {
    let mut images = Images::new(ImageSearch::new(vec![symfs.into()], None));
    images.add(path.into(), build_id.into());
    images
}

pub fn with_symfs(folder: &Path) -> OpenOptions {
    OpenOptions { symfs: vec![folder.into()], ..OpenOptions::default() }
}

#[track_caller]
/// Opens an input with every frame that it has, as perf shows it.
pub fn open(path: &Path) -> Input {
    Input::open(path, &OpenOptions { shows_art_frames: true, ..OpenOptions::default() }).unwrap()
}

pub fn open_bytes(bytes: &[u8], options: &OpenOptions) -> Result<Input, Failure> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Input::open(file.path(), options)
}

/// Returns the codes of the findings about the input as a file. Findings about how it was sampled
/// are left out.
pub fn codes(input: &Input) -> Vec<String> {
    input
        .findings
        .iter()
        .cloned()
        .chain(input.images.findings())
        .map(|finding| finding.code.to_string())
        .filter(|code| !code.starts_with("samples-"))
        .collect()
}

/// Returns each sample's functions, innermost first.
pub fn stacks(input: &Input) -> Vec<Vec<Function>> {
    let mut resolver = Resolver::new(input);
    let stack = |(sample, stack): &(Sample, SampledStack)| {
        let frames = resolver.frames(resolver.place(sample).1, stack).to_vec();
        frames.iter().map(|frame| resolver.functions[frame.function].clone()).collect()
    };
    samples(input).iter().map(stack).collect()
}

pub fn samples(input: &Input) -> Vec<(Sample, SampledStack)> {
    let mut all = Vec::new();
    for batch in input.sample_batches(&|_| {}) {
        all.extend(batch.list.iter().map(|it| (it.clone(), batch.stack(it.stack).clone())));
    }
    assert_eq!(all.len() as u64, input.samples.count());
    all
}

/// Returns each sample's function names, innermost first, joined by `<`.
pub fn named(input: &Input) -> Vec<String> {
    let names = |stack: Vec<Function>| {
        stack.into_iter().map(|function| function.name).collect::<Vec<_>>().join("<")
    };
    stacks(input).into_iter().map(names).collect()
}

/// Returns the number of traced instructions in each function.
pub fn instructions(input: &Input) -> BTreeMap<String, u64> {
    let profile =
        coretrail_analysis::report::Report::of(input, &Filter::default(), 1, &|_| {}).traced;
    let mut counts = BTreeMap::new();
    for row in &profile.rows {
        *counts.entry(profile.functions[row.function].name.clone()).or_default() += row.counts.own;
    }
    counts
}

pub fn total(input: &Input) -> u64 {
    instructions(input).values().sum()
}
