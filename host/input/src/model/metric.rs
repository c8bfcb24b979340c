//! What a report measures.

use super::{EventId, Input};

/// The quantity that a profile, a call tree or an annotation counts.
///
/// The order is that of preference, when the user has not chosen one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Metric {
    /// Executed instructions, counted exactly from trace.
    #[default]
    Instructions,
    /// A sampled event. Each sample weighs as much as its period.
    Event(EventId),
}

impl Metric {
    /// Returns the sampled event, if this metric is one.
    pub fn event(self) -> Option<EventId> {
        match self {
            Self::Instructions => None,
            Self::Event(event) => Some(event),
        }
    }

    /// Returns whether the counts come from trace. If so, they are exact, and calls are counted
    /// too.
    pub fn is_traced(self) -> bool {
        self == Self::Instructions
    }

    /// Returns `instructions`, or the name of the event in `input`.
    pub fn name(self, input: &Input) -> &str {
        match self {
            Self::Instructions => "instructions",
            Self::Event(event) => &input.samples.event(event).name,
        }
    }
}
