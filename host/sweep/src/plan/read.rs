//! Converts the text of a plan into a [`SweepPlan`].

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::Path,
    time::Duration,
};

use coretrail_device::DeviceAddress;
use coretrail_format::{Failure, cpus::parse_cpu_list};
use coretrail_protocol::control::Frequency;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Cooldown, EventSet, MeasureMode, PlanWorkload, Push, RunJob, Stage, SweepPlan,
    fields::{BACKSLASHES, Checked, Field, Mistake, PlanTable},
};

/// A workload takes these keys from the top of the plan, unless it sets them itself.
const INHERITED: [&str; 12] = [
    "cwd",
    "env",
    "events",
    "event_sets",
    "flags",
    "frequencies",
    "mode",
    "pins",
    "repeats",
    "stdin",
    "timeout",
    "warmup",
];
const STAGE: [&str; 3] = ["push", "setup", "teardown"];
const PLAN: [&str; 6] = ["devices", "workload", "cooldown", "reconnect", "retries", "root"];

/// The most runs that a plan may ask of one device.
const MAX_RUNS: u64 = 1_000_000;
const MAX_PUSHED_FILES: usize = 100_000;

pub fn plan(text: &str, folder: &Path) -> Checked<SweepPlan> {
    let document = DeTable::parse(text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        let line = text.split('\n').nth(text.bytes().take(at).filter(|&b| b == b'\n').count());
        let is_odd_space = |c: char| c.is_whitespace() && !c.is_ascii();
        let remedy = if error.message().contains("escape") || error.message().contains("unicode") {
            BACKSLASHES
        } else if line.is_some_and(|line| line.contains(is_odd_space)) {
            "the line holds a no-break space, as copied from a page; type its spaces again"
        } else {
            "a plan is TOML: key = value on each line, with text in straight quotes"
        };
        Mistake { at, cause: error.message().into(), remedy: remedy.into() }
    })?;
    let document = Spanned::new(0..0, DeValue::Table(document.into_inner()));
    let top =
        Field { key: "plan", value: &document }.table(&[&PLAN[..], &STAGE, &INHERITED].concat())?;

    let devices = top.need("devices", r#"devices = ["adb:*"]"#)?.distinct(device)?;
    let mut workloads = Vec::<PlanWorkload>::new();
    let mut runs = 0u64;
    let listed = top.need("workload", "[[workload]], with a name and a command below it")?;
    let stage = stage(&top, &top, folder)?;
    let common: HashMap<_, _> = stage.push.iter().map(|file| (&file.to, file.checksum)).collect();
    for field in listed.items() {
        let new = workload(field, &top, folder, &mut runs)?;
        if workloads.iter().any(|earlier| earlier.name == new.name) {
            return Err(
                field.mistake(format!("two workloads are named {}", new.name), "rename one")
            );
        }
        let replaces = |own: &&Push| common.get(&own.to).is_some_and(|&sum| sum != own.checksum);
        if let Some(Push { to, .. }) = new.stage.push.iter().find(replaces) {
            let cause = format!("{} replaces the plan's {to}, for later workloads too", new.name);
            return Err(
                field.mistake(cause, "push to another path, or let each workload push its own")
            );
        }
        workloads.push(new);
    }
    if workloads.is_empty() {
        return Err(listed.mistake("the plan has no workload", "add a [[workload]]"));
    }
    Ok(SweepPlan {
        devices,
        root: top.read("root", Field::flag)?.unwrap_or(false),
        retries: top.read("retries", |field| field.count(0..=100))?.unwrap_or(2),
        reconnect: top.read("reconnect", Field::duration)?.unwrap_or(Duration::from_secs(60)),
        cooldown: top.read("cooldown", cooldown)?,
        stage,
        workloads,
    })
}

fn device(field: Field<'_>) -> Checked<DeviceAddress> {
    let name = field.name()?;
    name.parse().map_err(|remedy: String| {
        field.mistake(format!("'{name}' is not a device address"), remedy)
    })
}

fn workload(
    field: Field<'_>,
    top: &PlanTable<'_>,
    folder: &Path,
    runs: &mut u64,
) -> Checked<PlanWorkload> {
    let own = field.table(&[&["name", "command"][..], &STAGE, &INHERITED].concat())?;
    let get = |key| own.get(key).or(top.get(key));
    let count = |key, range| get(key).map(|field| field.count(range)).transpose();
    let has_events = own.get("events").or(own.get("event_sets")).is_some();
    let mode = get("mode").map_or(Ok(MeasureMode::Stat), mode)?;
    let workload = PlanWorkload {
        name: own.need("name", r#"name = "uname""#)?.name()?,
        command: command(own.need("command", r#"command = ["uname", "-a"]"#)?)?,
        mode,
        flags: [get("flags").map_or(Ok(Vec::new()), flags)?, launch_flags(top, &own)?].concat(),
        pins: get("pins").map_or(Ok(vec![None]), |field| field.distinct(pin))?,
        frequencies: get("frequencies")
            .map_or(Ok(vec![None]), |field| field.distinct(frequency))?,
        event_sets: match mode {
            _ if has_events => event_sets(&own)?,
            // A traced workload does not inherit the plan's events, because they would make it take
            // samples as well.
            MeasureMode::Trace => vec![EventSet::default()],
            _ => event_sets(top)?,
        },
        repeats: count("repeats", 1..=100_000)?.unwrap_or(1),
        warmup: count("warmup", 0..=1000)?.unwrap_or(0),
        stage: stage(&own, top, folder)?,
    };
    let settings = workload.pins.len() as u64 * workload.frequencies.len() as u64;
    *runs += (settings * workload.event_sets.len() as u64).min(MAX_RUNS + 1)
        * u64::from(workload.repeats);
    if *runs > MAX_RUNS {
        let cause = "this makes more than a million runs for each device";
        return Err(field.mistake(cause, "split the plan"));
    }
    for events in &workload.event_sets {
        // Every pin has been checked by now, so it is enough to build the job for one of them.
        let pin = workload.pins.iter().flatten().next();
        RunJob::new(&workload, pin.map(String::as_str), events).map_err(|failure| {
            get("flags").unwrap_or(field).mistake(failure.cause, failure.remedy)
        })?;
    }
    Ok(workload)
}

fn mode(field: Field<'_>) -> Checked<MeasureMode> {
    let name = field.name()?;
    let modes = [MeasureMode::Stat, MeasureMode::Sample, MeasureMode::Trace];
    let mode = modes.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(&name));
    mode.ok_or_else(|| field.expected("stat, sample or trace", r#"mode = "trace""#))
}

/// Reads a command. A list of words is run without a shell, and a single string is run by `sh`.
fn command(field: Field<'_>) -> Checked<Vec<String>> {
    let words = match field.as_str() {
        Some(line) if !line.trim().is_empty() => {
            vec!["sh".into(), "-c".into(), line.replace("\r\n", "\n")]
        }
        _ if field.value.get_ref().is_array() => {
            field.items().into_iter().map(Field::text).collect::<Checked<_>>()?
        }
        _ => Vec::new(),
    };
    if words.first().is_none_or(String::is_empty) || words.iter().any(|word| word.contains('\0')) {
        let example = format!(r#"{} = ["uname", "-a"]"#, field.key);
        return Err(field.expected("a program and its arguments", &example));
    }
    Ok(words)
}

fn flags(field: Field<'_>) -> Checked<Vec<String>> {
    match field.as_str() {
        Some(line) => Ok(line.split_whitespace().map(String::from).collect()),
        None => field.items().into_iter().map(Field::text).collect(),
    }
}

/// Returns the flags that `env`, `cwd` and `stdin` stand for. A workload's variables are added to
/// those of the plan.
fn launch_flags(top: &PlanTable<'_>, own: &PlanTable<'_>) -> Checked<Vec<String>> {
    let mut variables = BTreeMap::new();
    for env in [top, own].into_iter().filter_map(|table| table.get("env")) {
        let expected = || env.expected("a table of variables", r#"env = { LANG = "C" }"#);
        for variable in env.entries().ok_or_else(expected)? {
            if variable.key.is_empty() || variable.key.contains('=') {
                return Err(expected());
            }
            variables.insert(variable.key, variable.text()?);
        }
    }
    let mut flags: Vec<_> =
        variables.iter().map(|(name, value)| format!("--env={name}={value}")).collect();
    for key in ["cwd", "stdin"] {
        if let Some(path) = own.get(key).or(top.get(key)) {
            flags.push(format!("--{key}={}", path.name()?));
        }
    }
    Ok(flags)
}

fn pin(field: Field<'_>) -> Checked<Option<String>> {
    let pin = field.name()?.to_lowercase().replace(' ', "");
    let is_cluster = |part: &str| {
        ["little", "mid", "big", "all"].contains(&part.trim_end_matches(char::is_numeric))
    };
    match pin.as_str() {
        "any" => Ok(None),
        _ if pin.split(',').all(|part| is_cluster(part) || parse_cpu_list(part).is_some()) => {
            Ok(Some(pin))
        }
        _ => Err(field.expected("clusters or lists of CPUs", r#"pins = ["little", "2-3", "any"]"#)),
    }
}

fn frequency(field: Field<'_>) -> Checked<Option<Frequency>> {
    let text = field.name()?.to_lowercase().replace(' ', "");
    let in_unit =
        |(unit, khz): (&str, f64)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * khz);
    let khz = [("khz", 1.0), ("mhz", 1e3), ("ghz", 1e6)].into_iter().find_map(in_unit);
    match (text.as_str(), khz) {
        ("any", _) => Ok(None),
        ("min", _) => Ok(Some(Frequency::Lowest)),
        ("max", _) => Ok(Some(Frequency::Highest)),
        (_, Some(khz @ 1e3..1e8)) => Ok(Some(Frequency::Khz(khz.round() as u64))),
        _ => {
            let example = r#"frequencies = ["min", "1804.8MHz", "max"]"#;
            Err(field.expected("min, max, any, or numbers with their unit", example))
        }
    }
}

fn event_sets(table: &PlanTable<'_>) -> Checked<Vec<EventSet>> {
    let list = |field: Field<'_>| {
        let list = field.name()?;
        let parsed = coretrail_protocol::options::events::parse(std::slice::from_ref(&list));
        parsed.map_err(|why| field.mistake(why.cause, why.remedy))?;
        Ok(list)
    };
    let events = |field: Field<'_>| field.distinct(list);
    match (table.get("events"), table.get("event_sets")) {
        (None, None) => Ok(vec![EventSet::default()]),
        (Some(field), None) => Ok(vec![EventSet { name: String::new(), events: events(field)? }]),
        (Some(_), Some(sets)) => {
            Err(sets.mistake("both `events` and `event_sets` are given", "keep one of them"))
        }
        (None, Some(sets)) => {
            let example = r#"event_sets = { basic = ["cycles"], cache = ["cache-misses"] }"#;
            let entries = sets.entries().filter(|entries| !entries.is_empty());
            let set =
                |field: Field<'_>| Ok(EventSet { name: field.key.into(), events: events(field)? });
            entries
                .ok_or_else(|| sets.expected("named lists", example))?
                .into_iter()
                .map(set)
                .collect()
        }
    }
}

fn cooldown(field: Field<'_>) -> Checked<Cooldown> {
    let table = field.table(&["celsius", "timeout", "zone"])?;
    let celsius = table.need("celsius", "celsius = 40")?;
    let Ok(degrees @ 1.0..150.0) = celsius.text()?.parse::<f64>() else {
        return Err(celsius.expected("a temperature from 1 to 150", "celsius = 40"));
    };
    Ok(Cooldown {
        millicelsius: (degrees * 1000.0).round() as i64,
        zone: table.read("zone", Field::name)?,
        timeout: table.read("timeout", Field::duration)?.unwrap_or(Duration::from_secs(600)),
    })
}

fn stage(own: &PlanTable<'_>, top: &PlanTable<'_>, folder: &Path) -> Checked<Stage> {
    let mut push = Vec::new();
    let mut empty_folders = Vec::new();
    for field in own.get("push").into_iter().flat_map(Field::items) {
        let table = field.table(&["from", "to"])?;
        let from = table.need("from", r#"from = "build/bench""#)?;
        let to = table.need("to", r#"to = "/data/local/tmp/bench""#)?;
        let source = folder.join(from.name()?.replace('\\', "/"));
        let mut target = to.name()?.replace('\\', "/");
        if !target.starts_with('/') {
            return Err(to.expected("an absolute path on the device", r#"to = "/data/local/tmp/""#));
        }
        if target.ends_with('/') {
            target += &source.file_name().unwrap_or_default().to_string_lossy();
        }
        gather(&source, target, &mut push, &mut empty_folders)
            .map_err(|f| from.mistake(f.cause, f.remedy))?;
    }
    let timeout = own.get("timeout").or(top.get("timeout"));
    Ok(Stage {
        push,
        empty_folders,
        setup: own.read("setup", command)?,
        teardown: own.read("teardown", command)?,
        timeout: timeout.map_or(Ok(Duration::from_secs(3600)), Field::duration)?,
    })
}

/// Lists the file `from`, or all the files and empty folders under that folder.
fn gather(
    from: &Path,
    to: String,
    files: &mut Vec<Push>,
    empty_folders: &mut Vec<String>,
) -> Result<(), Failure> {
    let failed = |error| Failure::file("read", from, &error);
    let metadata = fs::metadata(from).map_err(failed)?;
    if metadata.is_dir() {
        let names = fs::read_dir(from).map_err(failed)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        names.sort();
        empty_folders.extend(names.is_empty().then(|| to.clone()));
        return names.iter().try_for_each(|name| {
            gather(
                &from.join(name),
                format!("{to}/{}", name.to_string_lossy()),
                files,
                empty_folders,
            )
        });
    }
    if !metadata.is_file() {
        let cause = format!("{} is not a regular file", from.display());
        return Err(Failure::new(cause, "push only files and folders"));
    }
    if files.len() >= MAX_PUSHED_FILES {
        let cause = format!("there are more than {MAX_PUSHED_FILES} files to push");
        return Err(Failure::new(cause, "push an archive, and unpack it in `setup`"));
    }
    let (checksum, _) = coretrail_device::checksum(from).map_err(failed)?;
    files.push(Push { from: from.into(), to, checksum });
    Ok(())
}
