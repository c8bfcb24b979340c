//! The first part of the text report: what the input holds, and where.

use std::io::{self, Write};

use coretrail_analysis::report::{CpuSummary, Decoded, Summary};
use coretrail_format::text::{Count, Nanoseconds, Plain, Size, counted};
use coretrail_input::Input;

use crate::render::{Cell, Table};

pub fn write(out: &mut impl Write, input: &Input, summary: &Summary<'_>) -> io::Result<()> {
    let origin = &summary.input;
    let mut about = vec![origin.kind.to_string()];
    about.extend(
        (origin.recordings != 1)
            .then(|| format!("from {}", counted(origin.recordings, "recording"))),
    );
    about
        .extend((!origin.command.is_empty()).then(|| format!("of `{}`", origin.command.join(" "))));
    about.extend(origin.device.map(|device| format!("from {device}")));
    about.extend(origin.kernel.map(|kernel| format!("(kernel {kernel})")));
    writeln!(out, "Input    {}", Plain(&about.join(" ")))?;

    if let Some(trace) = &summary.trace {
        let Decoded { bytes, packets, instructions, assumed_instructions, gaps } = trace.decoded;
        write!(out, "Trace    {}, {}, ", Size(bytes), counted(packets, "packet"))?;
        write!(out, "{}", counted(instructions, "instruction"))?;
        if assumed_instructions > 0 {
            write!(out, " ({} assumed)", Count(assumed_instructions))?;
        }
        write!(out, ", {}", counted(gaps, "gap"))?;
        let reasons =
            trace.gaps_by_reason.iter().map(|(reason, &n)| format!("{} {reason}", Count(n)));
        match reasons.collect::<Vec<_>>().join(", ").as_str() {
            "" => writeln!(out)?,
            reasons => writeln!(out, " ({reasons})")?,
        }
    }
    if let Some(window) = summary.window {
        writeln!(out, "Window   the profile counts only {window}")?;
    }
    if let Some((trace, timing)) =
        input.trace.as_ref().and_then(|it| Some((it, it.trigger_timing.as_ref()?)))
    {
        let code = Plain(trace.request.trigger.as_deref().unwrap_or(&timing.code));
        let [limit, longest] = [timing.limit, timing.longest].map(Nanoseconds);
        let calls = counted(timing.calls, "call");
        match &trace.trigger {
            Some(trigger) => writeln!(
                out,
                "Trigger  a call of {code} in thread {} took {longest}, over the limit of {limit}; `coretrail latency` says why",
                trigger.tid
            )?,
            None => writeln!(
                out,
                "Trigger  none of {calls} of {code} took over {limit}; the longest took {longest}"
            )?,
        }
    }
    for event in summary.events.iter().filter(|event| event.derived) {
        writeln!(out, "Time     {} of {}", Nanoseconds(event.period), Plain(event.name))?;
    }
    for event in summary.events.iter().filter(|event| !event.derived) {
        write!(out, "Samples  {} of {}", Count(event.samples), Plain(event.name))?;
        if event.lost > 0 {
            write!(out, ", {} lost", Count(event.lost))?;
        }
        if event.throttled > 0 {
            write!(out, ", throttled {}", counted(event.throttled, "time"))?;
        }
        writeln!(out)?;
    }
    if summary.trace.as_ref().is_some_and(|trace| !trace.sources.is_empty())
        || summary.cpus.iter().any(|cpu| cpu.samples > 0)
    {
        writeln!(out)?;
        by_cpu(summary).write_text(out)?;
    }
    Ok(())
}

/// Makes a table with a line for each CPU, and one for the sum of each cluster that has several
/// CPUs.
fn by_cpu(summary: &Summary<'_>) -> Table {
    let mut table = Table::new([
        "cluster",
        "cpu",
        "sink",
        "bytes",
        "packets",
        "instructions",
        "gaps",
        "samples",
        "lost to",
    ]);
    let mut push = |place: [Cell; 3], decoded: &Decoded, samples: u64, lost: Cell| {
        let traced = [decoded.bytes, decoded.packets, decoded.instructions, decoded.gaps];
        let traced = traced.map(|count| summary.trace.as_ref().map(|_| Cell::Count(count)).into());
        let samples = (summary.samples > 0).then_some(Cell::Count(samples)).into();
        table.push(place.into_iter().chain(traced).chain([samples, lost]));
    };
    let clusters = summary.clusters.iter().map(Some).chain([None]);
    for cluster in clusters {
        let name = cluster.map(|cluster| cluster.name);
        for cpu in summary.cpus.iter().filter(|cpu| cpu.cluster == name) {
            push(
                [name.into(), Cell::Id(cpu.cpu), cpu.sink.into()],
                &cpu.decoded,
                cpu.samples,
                lost(cpu),
            );
        }
        if let Some(cluster) =
            cluster.filter(|cluster| cluster.cpus.len() > 1 && summary.clusters.len() > 1)
        {
            push(
                [name.into(), "all".into(), Cell::Empty],
                &cluster.decoded,
                cluster.samples,
                Cell::Empty,
            );
        }
    }
    let sources = summary.trace.iter().flat_map(|trace| &trace.sources);
    for source in sources.filter(|source| source.cpu.is_none()) {
        push(
            [Cell::Empty, source.name.into(), source.sink.into()],
            &source.decoded,
            0,
            Cell::Empty,
        );
    }
    table
}

fn lost(cpu: &CpuSummary<'_>) -> Cell {
    let losses = cpu.losses.iter().map(|loss| format!("{} x{}", loss.reason, Count(loss.times)));
    if cpu.losses.is_empty() {
        Cell::Empty
    } else {
        Cell::Text(losses.collect::<Vec<_>>().join(", "))
    }
}
