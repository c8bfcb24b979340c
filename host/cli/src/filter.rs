//! The flags that narrow a report to some CPUs or threads, and that choose what it measures.

use coretrail_format::cpus::parse_cpu_list;
use coretrail_recording::{Filter, Metric, Selection};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only these CPUs, such as 0-3,6
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = cpus)]
    cpus: Option<Cpus>,
    /// Only these clusters
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cluster: Vec<String>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_name = "TID", value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only threads with these names
    #[arg(long, alias = "comms", value_name = "NAME", value_delimiter = ',')]
    comm: Vec<String>,
}

/// This alias makes clap parse the whole list as one value.
type Cpus = Vec<u32>;

fn cpus(text: &str) -> Result<Cpus, &'static str> {
    parse_cpu_list(text)
        .ok_or("expected a list of CPUs, such as 0-3,6; a cluster is named with --cluster")
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Weight {
    Instructions,
    Cycles,
    Time,
    Branches,
}

impl From<Weight> for Metric {
    fn from(weight: Weight) -> Self {
        match weight {
            Weight::Instructions => Self::Instructions,
            Weight::Cycles => Self::Cycles,
            Weight::Time => Self::Time,
            Weight::Branches => Self::Branches,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to measure")]
pub struct MeasureArgs {
    /// Measure this event, such as cycles, off-cpu or wall [default: the trace, else the first
    /// event with samples]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// What trace is measured in. Time is that in traced code, and branches are the taken ones
    /// [default: instructions]
    #[arg(long, value_enum, conflicts_with = "event")]
    weight: Option<Weight>,
}

impl FilterArgs {
    pub fn selection(&self, measure: &MeasureArgs) -> Selection {
        Selection {
            filter: self.filter(),
            event: measure.event.clone(),
            weight: measure.weight.map(Into::into),
        }
    }

    pub fn filter(&self) -> Filter {
        Filter {
            cpus: self.cpus.clone().unwrap_or_default(),
            clusters: self.cluster.clone(),
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            comms: self.comm.clone(),
        }
    }
}
