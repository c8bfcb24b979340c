//! The stable names of findings. `docs/findings.md` says what each one means.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Defines the enum and its names from one list, so that they cannot disagree.
macro_rules! finding_codes {
    ($($variant:ident = $name:literal,)*) => {
        /// The kind of a [`Finding`](super::Finding).
        ///
        /// It is stored and printed as its name, which never changes once it has been released.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum FindingCode {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
            /// A code that another release wrote and this one does not know.
            Unknown(UnknownCode),
        }

        impl FindingCode {
            /// Every code that this release knows.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name. That of an unknown code is foreign text, and must be escaped for display.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Unknown(UnknownCode(name)) => name,
                }
            }
        }
    };
}

finding_codes! {
    // Any recording
    WorkloadKilled = "workload-killed",
    WorkloadFailed = "workload-failed",
    CaptureTruncated = "capture-truncated",
    CaptureDamaged = "capture-damaged",
    SidebandLost = "sideband-lost",
    ChildrenOutlived = "children-outlived",
    PinNarrowed = "pin-narrowed",
    ChildCrashed = "child-crashed",
    ExecPrivileged = "exec-privileged",
    ImageMissing = "image-missing",

    // Decoding trace
    NoInstructions = "no-instructions",
    TraceLost = "trace-lost",
    SnapshotWrapped = "snapshot-wrapped",
    TraceDataMissing = "trace-data-missing",
    TraceDamaged = "trace-damaged",
    TraceCut = "trace-cut",
    TraceUnsynced = "trace-unsynced",
    ContextAssumed = "context-assumed",
    CodeMismatch = "code-mismatch",
    MappingAmbiguous = "mapping-ambiguous",
    ThreadUnknown = "thread-unknown",
    PathUnknown = "path-unknown",
    ReturnStackEmpty = "return-stack-empty",
    TraceIdUnknown = "trace-id-unknown",
    SourceNotDecoded = "source-not-decoded",
    TraceUnitUnsupported = "trace-unit-unsupported",
    IsaUnsupported = "isa-unsupported",

    // Recording trace
    CpuNotTraced = "cpu-not-traced",
    OptionUnsupported = "option-unsupported",
    SysfsMode = "sysfs-mode",
    RingShrunk = "ring-shrunk",
    TraceFiltered = "trace-filtered",
    TraceStrobed = "trace-strobed",
    TraceStartFailed = "trace-start-failed",
    SinkUnreadable = "sink-unreadable",
    NoTrace = "no-trace",
    NoContextIds = "no-context-ids",
    CpuHotplug = "cpu-hotplug",
    TriggerNotReached = "trigger-not-reached",
    ThreadsMissed = "threads-missed",
    MapsUnreadable = "maps-unreadable",
    ImageNotEmbedded = "image-not-embedded",
    GeneratedCode = "generated-code",
    CodeModified = "code-modified",
    KernelCodeUnreadable = "kernel-code-unreadable",

    // Counting and sampling
    NoSamples = "no-samples",
    SamplesLost = "samples-lost",
    SamplesThrottled = "samples-throttled",
    SpeCollisions = "spe-collisions",
    SpeTruncated = "spe-truncated",
    SpeDamaged = "spe-damaged",
    BranchesFiltered = "branches-filtered",
    ThreadsTooShort = "threads-too-short",
    WaitStacksMissing = "wait-stacks-missing",
    StacksCut = "stacks-cut",
    StacksGuessed = "stacks-guessed",
    EventFallback = "event-fallback",
    RateLimited = "rate-limited",
    FeatureDropped = "feature-dropped",
    KernelExcluded = "kernel-excluded",
    KernelSymbolsHidden = "kernel-symbols-hidden",
    EventUnsupported = "event-unsupported",
    EventPartlySupported = "event-partly-supported",
    EventUnannounced = "event-unannounced",
    EventNeedsKernel = "event-needs-kernel",
    CountersMultiplexed = "counters-multiplexed",
    CounterUnavailable = "counter-unavailable",
    Interrupted = "interrupted",
    NoPmu = "no-pmu",
    TracepointsHidden = "tracepoints-hidden",
    EventsUntested = "events-untested",

    // Other tools' files, and symbols
    BuildIdMismatch = "build-id-mismatch",
    ImageUnverified = "image-unverified",
    PullFailed = "pull-failed",
    ModuleUnlinked = "module-unlinked",
    ImageUnreadable = "image-unreadable",
    SymbolsDropped = "symbols-dropped",
    SymbolsMissing = "symbols-missing",
    DwarfMissing = "dwarf-missing",
    DebuginfodFailed = "debuginfod-failed",
    SnapshotIncomplete = "snapshot-incomplete",
    AuxUnsupported = "aux-unsupported",
    ThreadsUntraced = "threads-untraced",
    PeriodUnknown = "period-unknown",
    GuestSamples = "guest-samples",

    // Reports and exports
    NoMatch = "no-match",
    EventsOmitted = "events-omitted",
    SourceMissing = "source-missing",
    NoBranches = "no-branches",
    CoveragePartial = "coverage-partial",
    CoverageOptimized = "coverage-optimized",
    DwarfUnsuitable = "dwarf-unsuitable",
    OptionUnused = "option-unused",
    StacksUnordered = "stacks-unordered",
    StacksTooDeep = "stacks-too-deep",
    NoStacks = "no-stacks",
    TimelineUnit = "timeline-unit",
    TimelineTooDeep = "timeline-too-deep",
    TimeEstimated = "time-estimated",
    TimeUnknown = "time-unknown",
    TimeDistorted = "time-distorted",
    WaitsUnknown = "waits-unknown",
    CallsCut = "calls-cut",
    NoCycles = "no-cycles",

    // Links, sweeps and comparisons
    NothingRecorded = "nothing-recorded",
    CacheDamaged = "cache-damaged",
    NoThermalZone = "no-thermal-zone",
    ShardMissing = "shard-missing",
    Regression = "regression",
    NotCompared = "not-compared",
    NotComparable = "not-comparable",
    InputsLeftOut = "inputs-left-out",
    BuildsMixed = "builds-mixed",

    // Runs of a sweep that ended with a status other than `ok`
    RunFailed = "run-failed",
    RunCrashed = "run-crashed",
    RunTimeout = "run-timeout",
    RunEmpty = "run-empty",
    RunError = "run-error",
    RunSetupFailed = "run-setup-failed",
    RunTooHot = "run-too-hot",
    RunUnreachable = "run-unreachable",
    RunLost = "run-lost",
    RunRebooted = "run-rebooted",
    RunNotRun = "run-not-run",
}

/// The name of a [`FindingCode::Unknown`]. It is never the name of a known code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UnknownCode(String);

impl FindingCode {
    /// The code that has this name, whether or not this release knows it.
    pub fn from_name(name: &str) -> Self {
        let known = Self::ALL.iter().find(|code| code.as_str() == name).cloned();
        known.unwrap_or_else(|| Self::Unknown(UnknownCode(name.into())))
    }

    /// Whether code ran that the recording lacks, with no gap in the decoded flow to show it.
    ///
    /// Lost or damaged trace is not included, because the decoder counts that as gaps.
    pub fn omits_execution(&self) -> bool {
        matches!(
            self,
            Self::TraceFiltered
                | Self::TraceStrobed
                | Self::ThreadsUntraced
                | Self::CaptureTruncated
                | Self::ChildrenOutlived
                | Self::ExecPrivileged
        )
    }

    /// Whether some trace is known to be lost, or could not be decoded.
    pub fn loses_trace(&self) -> bool {
        matches!(
            self,
            Self::TraceLost
                | Self::SnapshotWrapped
                | Self::TraceDataMissing
                | Self::TraceDamaged
                | Self::TraceCut
                | Self::TraceUnsynced
                | Self::TraceStartFailed
                | Self::SinkUnreadable
                | Self::ImageMissing
                | Self::MappingAmbiguous
                | Self::PathUnknown
                | Self::ReturnStackEmpty
                | Self::IsaUnsupported
        )
    }

    /// Whether instructions may be missing or wrongly decoded, although that is not certain.
    pub fn doubts_trace(&self) -> bool {
        matches!(
            self,
            Self::CaptureDamaged
                | Self::SidebandLost
                | Self::ContextAssumed
                | Self::CodeMismatch
                | Self::TraceIdUnknown
                | Self::TraceUnitUnsupported
                | Self::ThreadsMissed
                | Self::GeneratedCode
                | Self::CodeModified
                | Self::ImageUnverified
                | Self::ModuleUnlinked
                | Self::Unknown(_)
        )
    }

    /// Whether the sum of an event's samples or counts is known to be too low.
    pub fn omits_samples(&self) -> bool {
        matches!(
            self,
            Self::SamplesLost
                | Self::SamplesThrottled
                | Self::SpeTruncated
                | Self::SpeDamaged
                | Self::ThreadsTooShort
                | Self::ThreadsMissed
                | Self::CaptureTruncated
                | Self::CaptureDamaged
                | Self::ChildrenOutlived
                | Self::ExecPrivileged
        )
    }

    /// Whether the measured command exited with an error or was killed, in any run of the input.
    pub fn is_failed_run(&self) -> bool {
        matches!(self, Self::WorkloadFailed | Self::WorkloadKilled | Self::InputsLeftOut)
    }

    /// Whether this reports the status of a sweep's runs, rather than a doubt about their values.
    pub fn is_run_status(&self) -> bool {
        matches!(
            self,
            Self::RunFailed
                | Self::RunCrashed
                | Self::RunTimeout
                | Self::RunEmpty
                | Self::RunError
                | Self::RunSetupFailed
                | Self::RunTooHot
                | Self::RunUnreachable
                | Self::RunLost
                | Self::RunRebooted
                | Self::RunNotRun
        )
    }
}

/// Codes sort by name, as reports list them.
impl Ord for FindingCode {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for FindingCode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The name, safe to print on a terminal.
impl fmt::Display for FindingCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::text::Plain(self.as_str()).fmt(f)
    }
}

impl Serialize for FindingCode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for FindingCode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|name| Self::from_name(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_and_unknown_codes_are_stored_as_their_names() {
        let unknown = FindingCode::from_name("from-a-later-release");
        assert_eq!(unknown.to_string(), "from-a-later-release");
        for code in FindingCode::ALL.iter().chain([&unknown]) {
            let stored = postcard::to_allocvec(code).unwrap();
            assert_eq!(stored, postcard::to_allocvec(code.as_str()).unwrap());
            assert_eq!(postcard::from_bytes(&stored).as_ref(), Ok(code));

            let json = serde_json::to_value(code).unwrap();
            assert_eq!(json, code.as_str());
            assert_eq!(&FindingCode::deserialize(json).unwrap(), code);
        }
    }
}
