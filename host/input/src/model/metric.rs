//! What a report measures.

use super::{EventId, Input};

/// The quantity that a profile, a call tree or an annotation counts. All but an event come from
/// trace.
///
/// The order is that of preference, when the user has not chosen one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Metric {
    /// Executed instructions.
    #[default]
    Instructions,
    /// Taken branches.
    Branches,
    /// Cycles, interpolated between the trace's cycle counts.
    Cycles,
    /// The time in traced code, interpolated between the trace's timestamps.
    Time,
    /// The time during which a thread had no CPU.
    OffCpu,
    /// All of a thread's time: in traced code, in other code such as the kernel's, and off the CPU.
    Wall,
    /// A sampled event. Each sample weighs as much as its period.
    Event(EventId),
}

impl Metric {
    /// The name of the event for waiting time, whether it comes from trace or from samples.
    pub const OFF_CPU: &str = "off-cpu";
    /// The name of the event for running and waiting time together.
    pub const WALL: &str = "wall";

    /// Returns the sampled event, if this metric is one.
    pub fn event(self) -> Option<EventId> {
        match self {
            Self::Event(event) => Some(event),
            _ => None,
        }
    }

    /// Returns whether the counts come from trace. If so, calls are counted too.
    pub fn is_traced(self) -> bool {
        self.event().is_none()
    }

    /// Returns whether the counts are spread over the instructions between two readings.
    pub fn is_interpolated(self) -> bool {
        matches!(self, Self::Cycles | Self::Time | Self::Wall)
    }

    /// Returns whether the counts are times.
    pub fn is_time(self, input: &Input) -> bool {
        match self {
            Self::Instructions | Self::Branches | Self::Cycles => false,
            Self::Time | Self::OffCpu | Self::Wall => true,
            Self::Event(event) => {
                let event = input.samples.event(event);
                event.is_clock() || [Self::OFF_CPU, Self::WALL].contains(&event.name.as_str())
            }
        }
    }

    /// Returns the name that flags and reports use.
    pub fn name(self, input: &Input) -> &str {
        match self {
            Self::Instructions => "instructions",
            Self::Branches => "branches",
            Self::Cycles => "cycles",
            Self::Time => "time",
            Self::OffCpu => Self::OFF_CPU,
            Self::Wall => Self::WALL,
            Self::Event(event) => &input.samples.event(event).name,
        }
    }
}
