//! Each export is read back, and must contain the stacks and the weights that `analyze` reports.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use coretrail_e2e::*;
use serde_json::Value;

use crate::schema::{self, Field};

/// Weights by stack, whose frames are joined with `;`.
type Stacks = BTreeMap<String, u64>;

fn export(input: &Path, format: &str) -> PathBuf {
    let output = input.with_extension(format);
    coretrail().arg("export").arg(input).args(["--to", format, "-o"]).arg(&output).run().ok();
    output
}

fn add(stacks: &mut Stacks, frames: &[&str], weight: u64) {
    if weight > 0 {
        *stacks.entry(frames.join(";")).or_default() += weight;
    }
}

fn folded(input: &Path) -> Stacks {
    let mut stacks = Stacks::new();
    for line in fs::read_to_string(export(input, "folded")).unwrap().lines() {
        let (stack, weight) = line.rsplit_once(' ').unwrap();
        add(&mut stacks, &[stack], weight.parse().unwrap());
    }
    stacks
}

/// The stacks by the column of this name.
fn pprof(input: &Path, column: &str) -> Option<Stacks> {
    let profile = schema::pprof(&export(input, "pprof"))?;
    let strings: Vec<&str> = profile.all("string_table").map(|it| it.value.as_str()).collect();
    assert_eq!(strings[0], "");
    let by_id =
        |table| profile.all(table).map(|it| (it.number("id"), it)).collect::<HashMap<_, _>>();
    let (functions, locations) = (by_id("function"), by_id("location"));
    let column =
        profile.all("sample_type").position(|it| strings[it.number("type") as usize] == column);
    let mut stacks = Stacks::new();
    for sample in profile.all("sample") {
        let name = |id: &Field| {
            let line = locations[&id.value.parse().unwrap()].get("line").unwrap();
            strings[functions[&line.number("function_id")].number("name") as usize]
        };
        let mut frames: Vec<&str> = sample.all("location_id").map(name).collect();
        frames.reverse();
        add(
            &mut stacks,
            &frames,
            sample.all("value").nth(column.unwrap()).unwrap().value.parse().unwrap(),
        );
    }
    Some(stacks)
}

fn firefox(input: &Path) -> Stacks {
    let profile: Value =
        serde_json::from_slice(&fs::read(export(input, "firefox")).unwrap()).unwrap();
    let mut stacks = Stacks::new();
    for thread in profile["threads"].as_array().unwrap() {
        let cell =
            |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        for sample in 0..thread["samples"]["length"].as_u64().unwrap() {
            let outward = std::iter::successors(cell("samples", "stack", sample), |&stack| {
                cell("stackTable", "prefix", stack)
            });
            let name = |stack| {
                let function = cell("frameTable", "func", cell("stackTable", "frame", stack)?)?;
                thread["stringArray"][cell("funcTable", "name", function)? as usize].as_str()
            };
            let mut frames: Vec<&str> = outward.map(|stack| name(stack).unwrap()).collect();
            frames.reverse();
            add(&mut stacks, &frames, cell("samples", "weight", sample).unwrap());
        }
    }
    stacks
}

fn interned<'a>(trace: &'a Field, table: &'a str) -> HashMap<u64, &'a Field> {
    let entries = trace.all("packet").filter_map(|it| it.get("interned_data")?.get(table));
    entries.map(|entry| (entry.number("iid"), entry)).collect()
}

/// Returns how long each stack of slices was the innermost one, and the instant events.
fn slices(trace: &Field) -> (Stacks, Vec<&str>) {
    let names = interned(trace, "event_names");
    let (mut stacks, mut instants, mut tracks) = (Stacks::new(), Vec::new(), HashMap::new());
    for packet in trace.all("packet") {
        if let Some(track) = packet.get("track_descriptor") {
            assert!(tracks.insert(track.number("uuid"), (0, Vec::new())).is_none());
        }
        let Some(event) = packet.get("track_event") else { continue };
        let (since, open) = tracks.get_mut(&event.number("track_uuid")).unwrap();
        let time = packet.number("timestamp");
        let elapsed = time.checked_sub(std::mem::replace(since, time)).expect("time ran backwards");
        add(&mut stacks, open, if open.is_empty() { 0 } else { elapsed });
        let name = names.get(&event.number("name_iid")).copied().unwrap_or(event).text("name");
        match event.text("type") {
            "TYPE_SLICE_BEGIN" => open.push(name),
            "TYPE_SLICE_END" => _ = open.pop().unwrap(),
            _ => instants.push(name),
        }
    }
    assert!(tracks.values().all(|(_, open)| open.is_empty()));
    (stacks, instants)
}

fn by_leaf(stacks: &Stacks) -> Stacks {
    let mut leaves = Stacks::new();
    for (stack, &weight) in stacks {
        add(&mut leaves, &[stack.rsplit(';').next().unwrap()], weight);
    }
    leaves
}

fn record(board: &Board, source: &str, flags: &[&str], mode: &str) -> PathBuf {
    let program = board.push(&workload(source, &["-O2", "-g", "-pthread"]));
    board.coretrail().arg("record").args(flags).args(["--", &program, mode]).run().ok();
    board.path("capture.trail")
}

#[test]
fn every_format_holds_the_exact_stacks_of_trace_with_hostile_names_as_text() {
    let Some(board) = Board::shared() else { return };
    let flags = ["--etm", "--stall", "--pin", "0", "--no-timestamps"];
    let capture = record(&board, "reports/names.c", &flags, "");
    let stacks = folded(&capture);
    assert_eq!(analyze(&capture)["trace"]["instructions"], stacks.values().sum::<u64>());
    let hostile = ["</script><b>", "=cmd()", "\\u{1b}[2Jwipe"];
    for name in hostile {
        let (stack, weight) = stacks.iter().find(|(stack, _)| stack.ends_with(name)).unwrap();
        assert!(stack.ends_with(&format!(";main;{name}")) && *weight == 15_000, "{stack} {weight}");
    }
    for view in [
        ["dump", "--calls"],
        ["analyze", "--tree"],
        ["analyze", "--callers=main"],
        ["analyze", "--ending"],
    ] {
        let text = coretrail().args(view).arg(&capture).run().ok().stdout;
        assert!(text.contains(hostile[2]) && !text.contains('\x1b'), "{view:?}");
    }
    assert!(firefox(&capture) == stacks);
    if let Some(instructions) = pprof(&capture, "instructions") {
        assert!(instructions == stacks);
        assert_eq!(by_leaf(&pprof(&capture, "calls").unwrap())["=cmd()"], 5000);
    }
    if let Some(trace) = schema::perfetto(&export(&capture, "perfetto")) {
        // A stub has no slice, so its instructions are its caller's.
        let mut expected = Stacks::new();
        for (stack, &weight) in &stacks {
            let shown = stack.split(';').filter(|name| !name.ends_with("@plt") && *name != ".plt");
            add(&mut expected, &shown.collect::<Vec<_>>(), weight);
        }
        assert!(slices(&trace).0 == expected);
    }
}

#[test]
fn a_timeline_has_a_track_for_each_thread_and_marks_its_gaps() {
    let Some(board) = Board::shared() else { return };
    let flags = ["--etm", "--strobe", "5000:4", "--sink", "tmc_etr0"];
    let capture = record(&board, "stacks/flow.c", &flags, "threads");
    let stacks = folded(&capture);
    assert!(stacks.keys().any(|stack| stack.starts_with("[unknown caller];")));
    assert!(firefox(&capture) == stacks);
    let Some(trace) = schema::perfetto(&export(&capture, "perfetto")) else { return };
    let threads = trace.all("packet").filter_map(|it| it.get("track_descriptor")?.get("thread"));
    assert_eq!(threads.map(|it| it.text("thread_name")).collect::<Vec<_>>(), ["flow", "flow"]);
    let (_, instants) = slices(&trace);
    assert!(instants.contains(&"[gap: not-traced]"));
}

#[test]
fn a_timeline_in_time_says_that_it_is_interpolated_and_shows_system_calls() {
    let Some(board) = Board::shared() else { return };
    let capture = record(&board, "stacks/flow.c", &["--etm", "--stall", "--timestamps"], "threads");
    assert!(firefox(&capture) == folded(&capture));
    let Some(trace) = schema::perfetto(&export(&capture, "perfetto")) else { return };
    let (stacks, instants) = slices(&trace);
    assert!(instants[0].contains("interpolated"));
    assert!(stacks.keys().any(|it| it.contains(";move_to;") && it.ends_with(";[system call]")));
}

#[test]
fn every_format_holds_every_sample() {
    let Some(board) = Board::shared() else { return };
    let mut record = board.coretrail();
    record.args(["record", "-g", "-e", "cpu-clock", "-c", "500000", "--", "sh", "-c"]);
    let uptime = || board.shell("cut -d' ' -f1 /proc/uptime").stdout.trim().parse::<f64>().unwrap();
    let before = uptime();
    record.arg("i=0; while [ $i -lt 3000 ]; do i=$((i + 1)); done").run().ok();
    let after = uptime();
    let capture = board.path("capture.trail");
    let (stacks, samples) = (folded(&capture), analyze(&capture)["samples"].as_u64().unwrap());
    assert_eq!(stacks.values().sum::<u64>(), samples * 500_000);
    assert!(stacks.keys().any(|stack| stack.contains(';')));
    let counts: Stacks =
        stacks.iter().map(|(stack, weight)| (stack.clone(), weight / 500_000)).collect();
    assert_eq!(firefox(&capture), counts);
    assert!(pprof(&capture, "cpu-clock").is_none_or(|periods| periods == stacks));

    let Some(trace) = schema::perfetto(&export(&capture, "perfetto")) else { return };
    // /proc/uptime is on the clock of a system trace, in hundredths of a second.
    let times = trace.all("packet").filter(|it| it.get("perf_sample").is_some());
    assert!(
        times
            .map(|it| it.number("timestamp") as f64 / 1e9)
            .all(|time| before < time && time < after + 0.01)
    );
    let [callstacks, frames, names] =
        ["callstacks", "frames", "function_names"].map(|it| interned(&trace, it));
    let mut found = Stacks::new();
    for sample in trace.all("packet").filter_map(|packet| packet.get("perf_sample")) {
        let ids = callstacks[&sample.number("callstack_iid")].all("frame_ids");
        let name = |id: &Field| {
            names[&frames[&id.value.parse().unwrap()].number("function_name_id")].text("str")
        };
        add(&mut found, &ids.map(name).collect::<Vec<_>>(), 1);
    }
    assert_eq!(found, counts);
}

/// Real silicon: kernel and user code, exceptions, gaps, several sources and every protocol.
#[test]
fn the_trees_of_real_traces_have_every_instruction_of_their_profiles() {
    let Some(corpus) = corpus() else { return };
    let mut compared = 0;
    for snapshot in fs::read_dir(corpus.join("snapshots")).unwrap().map(|it| it.unwrap().path()) {
        let run =
            coretrail().arg("analyze").arg(&snapshot).args(["--tree", "--format", "json"]).run();
        assert!(!run.stderr.contains("panicked"), "{}: {}", snapshot.display(), run.stderr);
        let Ok(report) = serde_json::from_str::<Value>(&run.stdout) else { continue };
        if let Some(total) = report["call_tree"].get("total") {
            assert_eq!(*total, report["trace"]["instructions"], "{}", snapshot.display());
            compared += 1;
        }
    }
    assert!(compared > 10);
}
