//! Formats the history as lines of text.

use std::{
    collections::HashMap,
    io::{self, Write},
    rc::Rc,
};

use coretrail_analysis::profile::Function;
use coretrail_format::text::{Count, counted, plain};

use super::history::{EXITED, Entry, History, RowKey, Weight};
use crate::render::NameStyle;
use crate::render::padding;
use unicode_width::UnicodeWidthStr;

/// A cell that is wider than this shifts the rest of its own row, and does not widen the column.
const WIDEST_COLUMN: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    #[value(aliases = ["symbol", "sym"])]
    Function,
    #[value(alias = "dso")]
    Image,
    Comm,
    #[value(alias = "process")]
    Pid,
    Cpu,
    Cluster,
}

/// The user's choices.
#[derive(Clone, Debug)]
pub struct View {
    pub keys: Vec<Key>,
    pub per_cluster: bool,
    pub search: String,
    pub zero: bool,
    /// The index of the event to show, modulo the number of events.
    pub event: usize,
    pub names: NameStyle,
}

#[derive(Debug, Default)]
pub struct Screen {
    pub title: String,
    pub heading: String,
    pub rows: Vec<Row>,
    /// A line below the rows. If there are no rows, it says why.
    pub remark: Option<String>,
}

#[derive(Debug)]
pub struct Row {
    pub text: String,
    /// The row's percentage of the total.
    pub share: f64,
    /// The values of the keys. They identify the row when the order changes.
    pub cells: Vec<String>,
    /// The row's function, if the function is one of the keys.
    pub function: Option<Rc<Function>>,
}

#[derive(Default)]
struct Sum {
    weight: Weight,
    by_cluster: Vec<f64>,
    function: Option<Rc<Function>>,
}

impl Key {
    fn heading(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Image => "image",
            Self::Comm => "command",
            Self::Pid => "pid",
            Self::Cpu => "cpu",
            Self::Cluster => "cluster",
        }
    }

    fn cell(self, history: &History, place: &RowKey, entry: &Entry, names: NameStyle) -> String {
        let function = entry.function.as_deref();
        let number = |number: Option<u32>| number.map_or("-".into(), |number| number.to_string());
        match self {
            Self::Function => names.show(function.map_or(EXITED, |it| &it.name)).into(),
            Self::Image => function.map_or(EXITED, Function::image_name).into(),
            Self::Comm => place.comm.to_string(),
            Self::Pid => number(place.pid),
            Self::Cpu => number(place.cpu),
            Self::Cluster => {
                history.cluster_of(place.cpu).map_or("-", |at| &history.clusters[at].0).into()
            }
        }
    }
}

impl Sum {
    fn add(&mut self, weight: Weight, cluster: Option<usize>) {
        self.weight += weight;
        if let Some(cluster) = cluster {
            self.by_cluster.resize(self.by_cluster.len().max(cluster + 1), 0.0);
            self.by_cluster[cluster] += weight.period;
        }
    }

    fn in_cluster(&self, cluster: usize) -> f64 {
        self.by_cluster.get(cluster).copied().unwrap_or(0.0)
    }
}

impl Screen {
    pub fn of(history: &History, view: &View, most_rows: usize) -> Self {
        let event = view.event % history.events.len().max(1);
        let Some(state) = history.events.get(event) else {
            return Self { title: "coretrail top: waiting for data".into(), ..Self::default() };
        };
        let (total, mut sums) = sum_up(history, view, event);
        let noun = if state.name.is_some() { "sample" } else { "instruction" };
        let mut title =
            format!("coretrail top: {}", counted(total.weight.count.round() as u64, noun));
        title += &state.name.as_ref().map_or(" traced".into(), |name| format!(" of {name}"));
        title += &format!(" in {}", history.subject);
        title += if history.zeroed { ", this interval only" } else { ", decaying" };
        if state.lost > 0 {
            title += &format!(", {} lost", Count(state.lost));
        }
        if state.throttled > 0 {
            title += &format!(", throttled {}", counted(state.throttled, "time"));
        }

        let all = sums.len();
        let wanted = view.search.to_lowercase();
        sums.retain(|(cells, _)| cells.iter().any(|cell| cell.to_lowercase().contains(&wanted)));
        let rest = sums.split_off(sums.len().min(most_rows));
        let share = |part: f64, whole: f64| if whole > 0.0 { part * 100.0 / whole } else { 0.0 };
        let remark = if all == 0 {
            let or = if state.name.is_some() { "the event is rare" } else { "its trace is late" };
            Some(format!("no {noun}s: the target was idle, or {or}"))
        } else if sums.is_empty() && rest.is_empty() {
            Some(format!(
                "none of the {} holds `{}`",
                counted(all as u64, "row"),
                plain(&view.search)
            ))
        } else {
            let left =
                share(rest.iter().map(|(_, sum)| sum.weight.period).sum(), total.weight.period);
            let rows = counted(rest.len() as u64, "more row");
            (!rest.is_empty()).then(|| format!("{left:>6.2}%  in {rows}"))
        };

        let headings: Vec<String> = view.keys.iter().map(|key| key.heading().into()).collect();
        let width = |column: usize| {
            let cells = sums.iter().map(|(cells, _)| cells).chain([&headings]);
            cells.map(|cells| cells[column].width()).max().unwrap_or(0).min(WIDEST_COLUMN)
        };
        let widths: Vec<usize> = (0..headings.len()).map(width).collect();
        let line = |share: &str, count: &str, clusters: Vec<String>, cells: &[String]| {
            let mut line = format!("{share:>7}  {count:>13}");
            line.extend(clusters.iter().map(|cell| format!("  {cell:>7}")));
            line.extend(
                cells
                    .iter()
                    .zip(&widths)
                    .map(|(cell, width)| format!("  {cell}{}", padding(cell, *width))),
            );
            line.trim_end().to_owned()
        };
        let clusters = if view.per_cluster { &history.clusters[..] } else { &[] };
        let names = clusters.iter().map(|(name, _)| plain(name).into()).collect();
        let row = |(cells, sum): (Vec<String>, Sum)| {
            let within = |at| format!("{:.2}%", share(sum.in_cluster(at), total.in_cluster(at)));
            let within = (0..clusters.len()).map(within).collect();
            let share = share(sum.weight.period, total.weight.period);
            let count = Count(sum.weight.count.round().max(1.0) as u64).to_string();
            let text = line(&format!("{share:.2}%"), &count, within, &cells);
            Row { text, share, cells, function: sum.function }
        };
        Self {
            title: plain(&title).into(),
            heading: line("share", &format!("{noun}s"), names, &headings),
            rows: sums.into_iter().map(row).collect(),
            remark,
        }
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}\n{}", self.title, self.heading)?;
        for line in self.rows.iter().map(|row| &row.text).chain(&self.remark) {
            writeln!(out, "{line}")?;
        }
        writeln!(out)
    }
}

/// Returns the total, and the cells and the sum of each row. The heaviest row comes first.
fn sum_up(history: &History, view: &View, event: usize) -> (Sum, Vec<(Vec<String>, Sum)>) {
    let mut total = Sum::default();
    let mut sums = HashMap::<_, Sum>::new();
    for (place, entry) in history.entries.iter().filter(|(place, _)| place.event == event) {
        let cell = |key: &Key| plain(&key.cell(history, place, entry, view.names)).into_owned();
        let cells: Vec<String> = view.keys.iter().map(cell).collect();
        let function = entry.function.clone().filter(|_| view.keys.contains(&Key::Function));
        // Two functions that have the same name get separate rows.
        let identity = function.as_ref().map(|function| (function.image, function.symbol.clone()));
        let sum = sums.entry((cells, identity)).or_default();
        sum.function = function;
        for sum in [sum, &mut total] {
            sum.add(entry.weight, history.cluster_of(place.cpu));
        }
    }
    let mut sums: Vec<_> = sums.into_iter().map(|((cells, _), sum)| (cells, sum)).collect();
    sums.sort_by(|a, b| {
        b.1.weight.period.total_cmp(&a.1.weight.period).then_with(|| a.0.cmp(&b.0))
    });
    (total, sums)
}

#[cfg(test)]
mod tests {
    use coretrail_decode::Address;

    use super::{
        super::history::{EventState, Site},
        *,
    };

    #[test]
    fn clusters_get_columns_and_foreign_names_stay_text() {
        let mut history = History {
            subject: "CPUs 0-1 of phone".into(),
            clusters: vec![("little".into(), vec![0]), ("big".into(), vec![1])],
            events: vec![EventState { name: Some("cycles".into()), lost: 7, throttled: 0 }],
            ..History::default()
        };
        let hit = |cpu, comm: &str, count: f64| {
            let site = Some(Site::Unmapped(Address(1), false));
            let place = RowKey { event: 0, cpu: Some(cpu), pid: Some(1), comm: comm.into(), site };
            (place, Weight { period: count * 10.0, count })
        };
        let hits =
            vec![hit(0, "a", 10.0), hit(1, "a", 45.0), hit(0, "\x1b[2J", 30.0), hit(1, "c", 15.0)];
        history.advance(hits, &[1].into(), true);
        let keys = vec![Key::Comm];
        let search = String::new();
        let view =
            View { keys, per_cluster: true, search, zero: true, event: 0, names: NameStyle::FULL };
        let mut text = Vec::new();
        Screen::of(&history, &view, 2).print(&mut text).unwrap();
        let expected = r"coretrail top: 100 samples of cycles in CPUs 0-1 of phone, this interval only, 7 lost
  share        samples   little      big  command
 55.00%             55   25.00%   75.00%  a
 30.00%             30   75.00%    0.00%  \u{1b}[2J
 15.00%  in 1 more row

";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
        let nothing = Screen::of(&history, &View { search: "x".into(), ..view }, 2);
        assert_eq!(nothing.remark.unwrap(), "none of the 3 rows holds `x`");
    }
}
