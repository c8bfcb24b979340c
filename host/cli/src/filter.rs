//! The flags that narrow a report to some CPUs, some threads or one event.

use coretrail_format::cpus::parse_cpu_list;
use coretrail_recording::{Filter, Selection};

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

#[derive(clap::Args)]
pub struct EventArg {
    /// Use the samples of this event [default: the trace, else the first event with samples]
    #[arg(short, long, value_name = "NAME", help_heading = "Filters")]
    event: Option<String>,
}

impl FilterArgs {
    pub fn selection(&self, event: &EventArg) -> Selection {
        Selection { filter: self.filter(), event: event.event.clone() }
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
