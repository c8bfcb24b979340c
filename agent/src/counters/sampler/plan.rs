//! Decides what is sampled, how often, and what each sample holds.

use coretrail_format::{
    Failure, Finding, FindingCode,
    records::SampledEvent,
    text::{Count, Size},
};
use coretrail_protocol::options::counting::{ANY_BRANCH, CallGraph, SamplingOptions};

use super::record::{UserRegisters, has_stacks};
use crate::{
    counters::{
        Compat,
        events::{EventCatalog, EventEncoding, EventOpener, SelectedEvent, pmu::Pmu},
    },
    device::access,
    kernel::abi::{flag, kind, read_format, sample},
};

const DEFAULT_FREQUENCY: u64 = 4000;
/// The kernel's timers fire no faster, but would still put the shorter period in the samples.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;
/// The operations between two SPE samples, unless the core needs more.
const DEFAULT_SPE_INTERVAL: u64 = 4096;
const SPE_JITTER: u64 = 1 << 16;

#[derive(Default)]
pub struct SamplingPlan {
    pub events: Vec<SelectedEvent>,
    pub ring_size: usize,
    /// The most memory that one event may lock on one CPU.
    pub share: u64,
    pub description: Vec<String>,
    pub findings: Vec<Finding>,
    compat: Compat,
}

impl SamplingPlan {
    pub fn new(opener: &EventOpener<'_>, options: &SamplingOptions) -> Result<Self, Failure> {
        let kernel = opener.kernel;
        let copies = matches!(options.stack_method(), Some(CallGraph::Dwarf(_)));
        if copies && UserRegisters::of(kernel).is_none() {
            let cause = format!("stacks of {} cannot be unwound", kernel.system().machine);
            return Err(Failure::usage(cause, "use -g, and build with -fno-omit-frame-pointer"));
        }
        let catalog = EventCatalog::new(kernel);
        let default = ["cycles".to_owned()];
        let lists = if options.events.is_empty() { &default[..] } else { &options.events };
        let mut plan = Self::default();
        for mut event in catalog.resolve(lists)? {
            plan.prepare(opener, options, &mut event)?;
            let wants_branches = options.branches().is_some() && !event.is_spe();
            if event.encodings.is_empty() && wants_branches {
                return Err(no_branch_stacks(&event.absence()));
            }
            if event.encodings.is_empty() && event.is_cycles() {
                let message = format!(
                    "this device cannot sample {}, so cpu-clock was sampled: periods are nanoseconds",
                    event.absence()
                );
                let fix =
                    "cpu-clock shows where time goes just as well; give -e cpu-clock to choose it";
                plan.findings.push(Finding::new(FindingCode::EventFallback, message, fix));
                event = event.as_clock();
                plan.prepare(opener, options, &mut event)?;
            }
            if event.encodings.is_empty() {
                let cause = format!("this device cannot sample {}", event.absence());
                return Err(Failure::new(cause, "coretrail list shows the events that it has"));
            }
            opener.describe(&event, &mut plan.description);
            plan.events.push(event);
        }
        plan.check_requests(options)?;
        plan.note_limits(opener);
        plan.size_rings(opener, copies);
        Ok(plan)
    }

    fn prepare(
        &mut self,
        opener: &EventOpener<'_>,
        options: &SamplingOptions,
        event: &mut SelectedEvent,
    ) -> Result<(), Failure> {
        let is_spe = event.is_spe();
        for encoding in &mut event.encodings {
            if is_spe {
                self.prepare_spe(opener, options, encoding)?;
                continue;
            }
            self.set_rate(opener, options, encoding);
            let branches = options.branches().filter(|_| encoding.is_hardware());
            let attr = &mut encoding.attr;
            opener.target.configure(attr);
            attr.read_format = read_format::TIME_RUNNING | read_format::LOST;
            attr.sample_type = sample::IP | sample::TID | sample::TIME;
            // With a fixed period, this field would make a software event sample every occurrence.
            if attr.has(flag::FREQ) {
                attr.sample_type |= sample::PERIOD;
            }
            if let Some(filter) = branches {
                attr.sample_type |= sample::BRANCH_STACK;
                attr.branch_sample_type = filter;
            }
            let Some(method) = options.stack_method() else { continue };
            attr.sample_type |= sample::CALLCHAIN;
            match (method, UserRegisters::of(opener.kernel)) {
                (CallGraph::Dwarf(bytes), Some(registers)) => {
                    attr.sample_type |= sample::REGS_USER | sample::STACK_USER;
                    attr.sample_regs_user = registers.mask(opener.kernel);
                    attr.sample_stack_user = bytes;
                    attr.set(flag::EXCLUDE_CALLCHAIN_USER, true);
                }
                // A leaf that has no frame record keeps its caller in the link register.
                (_, Some(UserRegisters::AArch64)) => {
                    attr.sample_type |= sample::REGS_USER;
                    attr.sample_regs_user = UserRegisters::LINK;
                }
                _ => {}
            }
        }
        opener.probe(event, &mut self.compat)
    }

    fn prepare_spe(
        &mut self,
        opener: &EventOpener<'_>,
        options: &SamplingOptions,
        EventEncoding { pmu, attr, mean_jitter, .. }: &mut EventEncoding,
    ) -> Result<(), Failure> {
        if attr.has(flag::FREQ) || attr.sample_period == 0 && options.frequency.is_some() {
            return Err(Failure::usage(
                "SPE samples one in every so many operations, so it takes no frequency",
                "give -c PERIOD, or the term period= in the event",
            ));
        }
        let asked = Some(attr.sample_period).filter(|&period| period > 0).or(options.period);
        let shortest = Pmu::capability(opener.kernel, pmu, "min_interval").unwrap_or(256);
        // The driver would round the period in the same way, but in silence.
        attr.sample_period =
            asked.unwrap_or(DEFAULT_SPE_INTERVAL).max(shortest).min(u32::MAX.into()) & !0xff;
        let fix = format!("ask for a multiple of 256 that is at least {shortest}");
        self.note_rate("period", asked.unwrap_or(attr.sample_period), attr.sample_period, &fix);
        // Jitter adds from 0 to 255, unless the core makes up for it in the next interval.
        let compensates = Pmu::capability(opener.kernel, pmu, "ernd") == Some(1);
        *mean_jitter = if attr.config & SPE_JITTER != 0 && !compensates { 128 } else { 0 };
        opener.target.configure(attr);
        attr.sample_type = sample::TIME;
        attr.set(flag::SAMPLE_ID_ALL, true);
        Ok(())
    }

    /// Refuses `-g` or `-b` if no event can give what it asks for.
    fn check_requests(&mut self, options: &SamplingOptions) -> Result<(), Failure> {
        let encodings = || self.events.iter().flat_map(|event| &event.encodings);
        let gives = |field: u64| encodings().any(|it| it.attr.sample_type & field != 0);
        if options.stack_method().is_some() && !gives(sample::CALLCHAIN) {
            let remedy = "drop -g, or add an event that has stacks, as in -e cycles";
            return Err(Failure::usage("SPE records have no call stacks", remedy));
        }
        let Some(filter) = options.branches() else { return Ok(()) };
        if !gives(sample::BRANCH_STACK) {
            let remedy = "sample cycles, or another event of the core's PMU";
            return Err(Failure::usage("software events and SPE have no branch stacks", remedy));
        }
        if filter & ANY_BRANCH == 0 {
            self.findings.push(Finding::branches_filtered());
        }
        Ok(())
    }

    fn note_rate(&mut self, what: &str, asked: u64, used: u64, fix: &str) {
        let message = format!(
            "the kernel does not allow a {what} of {}, so {} was used",
            Count(asked),
            Count(used)
        );
        let finding = Finding::new(FindingCode::RateLimited, message, fix);
        if asked != used && !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    fn set_rate(
        &mut self,
        opener: &EventOpener<'_>,
        options: &SamplingOptions,
        encoding: &mut EventEncoding,
    ) {
        let is_clock = encoding.is_clock();
        let attr = &mut encoding.attr;
        let mut chosen = true;
        if attr.sample_period == 0 {
            let every = (attr.kind == kind::TRACEPOINT && options.frequency.is_none()).then_some(1);
            let period = options.period.or(every);
            attr.set(flag::FREQ, period.is_none());
            attr.sample_period = period.or(options.frequency).unwrap_or(DEFAULT_FREQUENCY);
            chosen = period.or(options.frequency).is_some_and(|rate| rate != u64::MAX);
        }
        let asked = attr.sample_period;
        let (what, fix) = if attr.has(flag::FREQ) {
            let timer = if is_clock { 1_000_000_000 / SHORTEST_CLOCK_PERIOD } else { u64::MAX };
            attr.sample_period =
                asked.min(opener.kernel.number(access::MAX_RATE).unwrap_or(100_000).min(timer));
            let fix = "ask for less, or raise kernel.perf_event_max_sample_rate";
            ("frequency", if opener.kernel.is_android() { "ask for less" } else { fix })
        } else {
            attr.sample_period = asked.max(if is_clock { SHORTEST_CLOCK_PERIOD } else { 1 });
            ("period", "a clock's period is in nanoseconds; ask for 10000 or more")
        };
        if chosen {
            self.note_rate(what, asked, attr.sample_period, fix);
        }
    }

    fn note_limits(&mut self, opener: &EventOpener<'_>) {
        let level = access::paranoid(opener.kernel);
        if self.events.iter().any(|event| event.demoted) {
            let message = format!(
                "this user may not observe the kernel (perf_event_paranoid is {level}), so only \
                 user code was sampled"
            );
            let fix = access::change_or_root(opener.kernel, "set kernel.perf_event_paranoid to 1");
            self.findings.push(Finding::new(FindingCode::KernelExcluded, message, fix));
        }
        for event in &self.events {
            let mut cpus =
                opener.target.pinned.clone().unwrap_or_else(|| opener.target.cpus.clone());
            cpus.retain(|&cpu| !event.encodings.iter().any(|encoding| encoding.covers(cpu)));
            if !cpus.is_empty() {
                let cpus = coretrail_format::cpus::named_cpus(&cpus);
                let mut covered = opener.target.cpus.clone();
                covered.retain(|&cpu| event.encodings.iter().any(|encoding| encoding.covers(cpu)));
                let message = format!("{} is not sampled on {cpus}", event.name());
                let fix = format!("{}, or sample cpu-clock", opener.target.advise_cpus(&covered));
                self.findings.push(Finding::new(FindingCode::EventPartlySupported, message, fix));
            }
        }
        self.findings.extend(self.compat.finding());
        self.description.extend(self.compat.losses().iter().map(|loss| format!("without {loss}")));
    }

    /// The kernel wakes the reader when a ring is half full.
    fn size_rings(&mut self, opener: &EventOpener<'_>, copies: bool) {
        const ALL_RINGS: u64 = 64 << 20;
        // The rest of the budget is for side-band and trace.
        let budget = access::lock_budget(opener.kernel).map_or(ALL_RINGS, |bytes| bytes / 2);
        let share =
            budget.min(ALL_RINGS) / (self.events.len() * opener.target.cpus.len()).max(1) as u64;
        self.share = share;
        let wanted = if copies { 8 << 20 } else { 1 << 20 };
        let least = opener.kernel.system().page_size.max(if copies { 128 << 10 } else { 16 << 10 });
        self.ring_size = (1usize << share.clamp(1, wanted).ilog2()).max(least);
        self.description.push(format!("sample rings of {}", Size(self.ring_size as u64)));
    }

    pub fn records(&self) -> Vec<SampledEvent> {
        let record = |(event, id): (&SelectedEvent, u32)| {
            let attr = &event.encodings[0].attr;
            let rate = attr.sample_period + event.encodings[0].mean_jitter;
            let by_frequency = attr.has(flag::FREQ);
            SampledEvent {
                id,
                name: event.name(),
                unit: if event.encodings[0].is_clock() { "ns" } else { "" }.into(),
                frequency: if by_frequency { rate } else { 0 },
                period: if by_frequency { 0 } else { rate },
                stacks: has_stacks(attr),
            }
        };
        self.events.iter().zip(0..).map(record).collect()
    }
}

fn no_branch_stacks(event: &str) -> Failure {
    Failure::new(
        format!(
            "this device cannot record branch stacks with {event}: that needs Arm's BRBE and Linux \
             6.17 or later, or LBR on x86, outside a virtual machine"
        ),
        "drop -b or -j; if the device can trace, record --etm gives the same exports with exact counts",
    )
}
