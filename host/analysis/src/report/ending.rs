//! An ending with its names and source lines. These structs are also the JSON.

use coretrail_decode::{BranchKind, Target};
use coretrail_input::{Input, model::Scope};
use serde::Serialize;

use crate::{
    calls::{
        self, Ending, ExplainedWait, LastBranch, LastCall, LastFrame, Link, Spot, ThreadEnd,
        exception_name,
    },
    profile::{Function, FunctionId},
};

#[derive(Serialize)]
pub struct SpotSummary<'a> {
    pub name: &'a str,
    pub image: &'a str,
    /// The offset from the start of the function, or from the start of the image if there is no
    /// symbol. An inlined function has no start.
    pub offset: Option<u64>,
    /// The source position, as `FILE:LINE`.
    pub source: Option<String>,
    #[serde(skip)]
    pub function: &'a Function,
}

impl<'a> SpotSummary<'a> {
    fn new(
        input: &Input,
        ending: &'a Ending,
        function: FunctionId,
        spot: Option<Spot>,
        inlined_above: usize,
    ) -> Self {
        let spot = spot.filter(|spot| spot.function == function);
        let function = &ending.functions[function];
        let start = function.symbol.as_ref().map_or(0, |symbol| symbol.start.0);
        let offset = spot.filter(|_| !function.is_inlined()).map(|spot| spot.offset.0 - start);
        let source = spot.and_then(|spot| {
            let frame = input
                .images
                .get(spot.image)
                .lines()?
                .frames(spot.offset)
                .into_iter()
                .nth(inlined_above)?;
            Some(format!("{}:{}", frame.file?, frame.line?))
        });
        Self { name: &function.name, image: &function.image_path, offset, source, function }
    }
}

#[derive(Serialize)]
pub struct FrameSummary<'a> {
    #[serde(flatten)]
    pub location: SpotSummary<'a>,
    pub link: &'static str,
    pub inferred: bool,
    #[serde(skip)]
    pub linked_by: Link,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum CallSummary<'a> {
    Call {
        depth: usize,
        #[serde(flatten)]
        frame: FrameSummary<'a>,
    },
    Gap {
        gap: &'static str,
    },
}

#[derive(Serialize)]
pub struct BranchSummary<'a> {
    pub kind: &'static str,
    pub taken: bool,
    pub address: String,
    pub from: SpotSummary<'a>,
    pub to: Option<SpotSummary<'a>>,
    /// The address that the last branch led to, if no instruction could run there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The loop that begins with this branch. One round of it is listed.
    #[serde(rename = "loop", skip_serializing_if = "Option::is_none")]
    pub repetition: Option<LoopSummary>,
}

#[derive(Clone, Copy, Serialize)]
pub struct LoopSummary {
    pub branches: usize,
    pub rounds: usize,
    /// Whether the loop may have had more rounds before these.
    pub at_least: bool,
}

/// A thread that was still alive at the end.
#[derive(Serialize)]
pub struct ThreadSummary<'a> {
    pub tid: Option<u32>,
    /// This is `running`, `blocked` or `preempted`.
    pub state: &'static str,
    pub syscall: Option<&'static str>,
    /// The nanoseconds for which it had been waiting.
    pub waited: Option<u64>,
    pub stack: Vec<FrameSummary<'a>>,
    #[serde(skip)]
    pub scope: Scope,
    #[serde(skip)]
    pub wait: Option<&'a ExplainedWait>,
}

#[derive(Serialize)]
pub struct TriggerSummary<'a> {
    /// The trigger's code, as the user typed it.
    pub code: &'a str,
    /// Whether the ending shows the moment at which the trigger was reached.
    pub shown: bool,
}

#[derive(Serialize)]
pub struct EndingSummary<'a> {
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    /// The exception that ended the thread. It is `None` if the trace stops before any exception.
    pub exception: Option<&'static str>,
    /// The program counter at that exception. Trace does not hold the address of any data.
    pub address: Option<String>,
    /// The signal handler that ran after the fault, if the program never went on.
    pub handler: Option<&'a str>,
    pub trigger: Option<TriggerSummary<'a>>,
    /// The stack, with the innermost frame first.
    pub stack: Vec<FrameSummary<'a>>,
    /// The last calls. Like the branches, they are listed oldest first.
    pub calls: Vec<CallSummary<'a>>,
    pub branches: Vec<BranchSummary<'a>>,
    pub threads: Vec<ThreadSummary<'a>>,
    #[serde(skip)]
    pub scope: Scope,
}

impl<'a> EndingSummary<'a> {
    /// Looks up the names and source lines of an ending.
    pub fn of(input: &'a Input, ending: &'a Ending) -> Self {
        let trigger = input.trace.as_ref().and_then(|trace| trace.trigger.as_ref());
        let typed = input.trace.as_ref().and_then(|trace| trace.request.trigger.as_deref());
        let frame = |call: calls::Call, spot, inlined_above| FrameSummary {
            location: SpotSummary::new(input, ending, call.function, spot, inlined_above),
            link: call.link.name(),
            inferred: call.inferred,
            linked_by: call.link,
        };
        let at = |spot: Spot| SpotSummary::new(input, ending, spot.function, Some(spot), 0);
        let stack = |frames: &[LastFrame]| -> Vec<_> {
            frames
                .iter()
                .map(|&LastFrame { call, site, inlined_above }| frame(call, site, inlined_above))
                .collect()
        };
        let tid = |scope: Scope| scope.thread.map(|id| input.tasks.thread(id).tid);
        let threads =
            ending.threads.iter().map(|ThreadEnd { scope, stack: frames, wait }| ThreadSummary {
                tid: tid(*scope),
                state: wait.as_ref().map_or("running", |wait| wait.kind.name()),
                syscall: wait.as_ref().and_then(|wait| wait.system_call),
                waited: wait.as_ref().map(|wait| wait.duration()),
                stack: stack(frames),
                scope: *scope,
                wait: wait.as_ref(),
            });
        let calls = ending.calls.iter().map(|last| match *last {
            LastCall::Call { call, depth } => {
                CallSummary::Call { depth, frame: frame(call, None, 0) }
            }
            LastCall::Gap(why) => CallSummary::Gap { gap: why.name() },
        });
        let branches = ending.branches.iter().map(
            |&LastBranch { branch, taken, from, address, to, repetition }| {
                let kind = match (branch.kind, branch.target == Target::Indirect) {
                    (BranchKind::Call, false) => "call",
                    (BranchKind::Call, true) => "indirect call",
                    (BranchKind::Return | BranchKind::ExceptionReturn, _) => "return",
                    (_, true) => "indirect jump",
                    (BranchKind::Other, _) => "barrier",
                    _ if branch.conditional => "conditional",
                    _ => "jump",
                };
                let repetition = repetition.map(|it| LoopSummary {
                    branches: it.branches,
                    rounds: it.times,
                    at_least: it.is_open,
                });
                BranchSummary {
                    kind,
                    taken,
                    address: address.to_string(),
                    from: at(from),
                    to: to.map(at),
                    target: None,
                    repetition,
                }
            },
        );
        let address = ending.exception.and_then(|(_, address)| Some(address?.to_string()));
        let mut branches: Vec<_> = branches.collect();
        if let Some(last) =
            branches.last_mut().filter(|last| ending.stopped_at_target && last.to.is_none())
        {
            last.target.clone_from(&address);
        }
        Self {
            tid: tid(ending.scope),
            cpu: ending.scope.cpu,
            exception: ending.exception.map(|(number, _)| exception_name(number)),
            address,
            handler: ending.handler.map(|id| ending.functions[id].name.as_str()),
            trigger: trigger
                .filter(|_| input.trace.as_ref().is_some_and(|it| it.trigger_timing.is_none()))
                .map(|it| TriggerSummary {
                    code: typed.unwrap_or(&it.code),
                    shown: ending.at_trigger,
                }),
            stack: stack(&ending.stack),
            calls: calls.collect(),
            branches,
            threads: threads.collect(),
            scope: ending.scope,
        }
    }
}
