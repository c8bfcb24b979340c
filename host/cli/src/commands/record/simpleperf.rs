//! Records a profileable app, which Android lets only its own simpleperf observe.

use std::{fs, io::Write, ops::ControlFlow, path::Path};

use coretrail_format::{
    Failure,
    text::{Size, counted},
};
use coretrail_protocol::{
    Outcome,
    control::{App, RecordWithSimpleperf},
    options::{counting::CallGraph, record::RecordOptions},
};
use coretrail_recording::{NO_PROGRESS, OpenOptions, Recording};

use crate::{
    output,
    remote::{Remote, Stdout, tell},
    render,
};

/// Returns simpleperf's flags for these options. Every version since Android 10 has them.
fn arguments(app: &App, options: &RecordOptions) -> Result<Vec<String>, Failure> {
    let RecordOptions { sampling, target, off_cpu, trace, .. } = &options.with_implied_flags();
    let refuse = |what: &str, remedy: &str| {
        Err(Failure::new(format!("{} is only profileable, so {what}", app.package), remedy))
    };
    if trace.etm {
        return refuse("it cannot be traced", "remove --etm, or add --root on a rooted device");
    } else if !target.command.is_empty() {
        return refuse("a command cannot set how long it is recorded", "use --duration, or Ctrl-C");
    }
    let events = sampling.events.iter().flat_map(|list| list.split(','));
    let events: Vec<String> = events
        .map(|name| {
            name.strip_prefix("cycles").map_or(name.into(), |rest| format!("cpu-cycles{rest}"))
        })
        .collect();
    // Recent versions of Android refuse to let an app's samples show the kernel.
    let events = if events.is_empty() { "cpu-clock:u".into() } else { events.join(",") };
    let mut words = vec!["-e".into(), events];
    let mut add = |flag: &str, value: Option<String>| {
        words.extend(value.into_iter().flat_map(|it| [flag.into(), it]))
    };
    add("-f", sampling.frequency.map(|rate| rate.min(100_000).to_string()));
    add("-c", sampling.period.map(|period| period.to_string()));
    add("--duration", target.duration.map(|time| time.as_secs_f64().to_string()));
    // simpleperf unwinds on the device, so it can afford its own default, the largest copy.
    add(
        "--call-graph",
        sampling
            .stack_method()
            .map(|it| if it == CallGraph::FramePointer { "fp" } else { "dwarf" }.into()),
    );
    words.extend(off_cpu.then(|| "--trace-offcpu".into()));
    Ok(words)
}

pub fn record(
    remote: &mut Remote,
    app: App,
    options: &RecordOptions,
    to: &Path,
) -> anyhow::Result<Outcome> {
    let arguments = arguments(&app, options)?;
    let stop = if options.target.duration.is_none() { "; Ctrl-C stops" } else { "" };
    tell(&format!(
        "Recording on {} with Android's simpleperf, because {} is profileable but not debuggable{stop}",
        remote.name(),
        app.package
    ));
    let path = remote.stream(&RecordWithSimpleperf { app, arguments }, |event| {
        Stdout::Reserved.relay(&event);
        Ok(ControlFlow::Continue(()))
    })?;
    let bytes = remote.pull(&path)?;
    let name = to.display().to_string();
    let recording = Recording::read(&name, &bytes[..], &OpenOptions::default(), NO_PROGRESS)?;
    if to.is_file() {
        fs::rename(to, format!("{name}.old"))
            .map_err(|error| Failure::file("rename", to, &error))?;
    }
    output::write(to, |out| out.write_all(&bytes))?;
    let input = recording.input();
    let samples = input.samples.count();
    tell(&format!(
        "Recorded {} with simpleperf in {name} ({})",
        counted(samples, "sample"),
        Size(bytes.len() as u64)
    ));
    render::warn(&input.findings);
    if samples == 0 {
        tell(
            "coretrail: the app did not run during the recording; use it meanwhile, or add --restart",
        );
    }
    Ok(if samples == 0 { Outcome::Empty } else { Outcome::Done })
}
