//! The stack, the last calls and the last branches of a thread that crashed or reached a trigger,
//! and the stacks of the threads that were left.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{self, Ending, LastBranch, LastCall, LastFrame, Spot, ThreadEnd, exception_name},
    profile::FunctionId,
};
use coretrail_decode::{BranchKind, Target};
use coretrail_format::text::{Count, Nanoseconds, Plain};
use coretrail_input::{Input, model::Scope};
use serde::Serialize;

use super::{Indent, marks, owner};
use crate::render::{Cell, NameStyle, Table};

/// The text report shows at most this many frames of a stack.
const FRAMES_SHOWN: usize = 40;

#[derive(Serialize)]
struct Location<'a> {
    name: &'a str,
    image: &'a str,
    /// The offset from the start of the function, or from the start of the image if there is no
    /// symbol. An inlined function has no start.
    offset: Option<u64>,
    /// The source position, as `FILE:LINE`.
    source: Option<String>,
    #[serde(skip)]
    text: String,
}

impl<'a> Location<'a> {
    fn new(
        input: &Input,
        ending: &'a Ending,
        function: FunctionId,
        spot: Option<Spot>,
        inlined_above: usize,
        names: NameStyle,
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
        let label = calls::label(function);
        let label = names.show(&label);
        let text = offset.map_or(label.to_string(), |offset| format!("{label}+{offset:#x}"));
        Self { name: &function.name, image: &function.image_path, offset, source, text }
    }
}

#[derive(Serialize)]
struct ShownFrame<'a> {
    #[serde(flatten)]
    location: Location<'a>,
    link: &'static str,
    inferred: bool,
    #[serde(skip)]
    marks: &'static str,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Call<'a> {
    Call {
        depth: usize,
        #[serde(flatten)]
        frame: ShownFrame<'a>,
    },
    Gap {
        gap: &'static str,
    },
}

#[derive(Serialize)]
struct Branch<'a> {
    kind: &'static str,
    taken: bool,
    address: String,
    from: Location<'a>,
    to: Option<Location<'a>>,
    /// The address that the last branch led to, if no instruction could run there.
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    /// The loop that begins with this branch. One round of it is listed.
    #[serde(rename = "loop", skip_serializing_if = "Option::is_none")]
    repetition: Option<Loop>,
}

#[derive(Clone, Copy, Serialize)]
struct Loop {
    branches: usize,
    rounds: usize,
    /// Whether the loop may have had more rounds before these.
    at_least: bool,
}

/// A thread that was still alive at the end.
#[derive(Serialize)]
struct LiveThread<'a> {
    tid: Option<u32>,
    /// This is `running`, `blocked` or `preempted`.
    state: &'static str,
    syscall: Option<&'static str>,
    /// The nanoseconds for which it had been waiting.
    waited: Option<u64>,
    stack: Vec<ShownFrame<'a>>,
    #[serde(skip)]
    heading: String,
}

#[derive(Serialize)]
struct Trigger<'a> {
    /// The trigger's code, as the user typed it.
    code: &'a str,
    /// Whether the ending shows the moment at which the trigger was reached.
    shown: bool,
}

#[derive(Serialize)]
pub struct Crash<'a> {
    tid: Option<u32>,
    cpu: Option<u32>,
    /// The exception that ended the thread. It is `None` if the trace stops before any exception.
    exception: Option<&'static str>,
    /// The program counter at that exception. Trace does not hold the address of any data.
    address: Option<String>,
    /// The signal handler that ran after the fault, if the program never went on.
    handler: Option<&'a str>,
    trigger: Option<Trigger<'a>>,
    /// The stack, with the innermost frame first.
    stack: Vec<ShownFrame<'a>>,
    /// The last calls. Like the branches, they are listed oldest first.
    calls: Vec<Call<'a>>,
    branches: Vec<Branch<'a>>,
    threads: Vec<LiveThread<'a>>,
    #[serde(skip)]
    owner: String,
}

impl<'a> Crash<'a> {
    pub fn new(input: &'a Input, ending: &'a Ending, names: NameStyle) -> Self {
        let trigger = input.trace.as_ref().and_then(|trace| trace.trigger.as_ref());
        let typed = input.trace.as_ref().and_then(|trace| trace.request.trigger.as_deref());
        let frame = |call: calls::Call, spot, inlined_above| ShownFrame {
            location: Location::new(input, ending, call.function, spot, inlined_above, names),
            link: call.link.name(),
            inferred: call.inferred,
            marks: marks(call.link, call.inferred),
        };
        let at = |spot: Spot| Location::new(input, ending, spot.function, Some(spot), 0, names);
        let stack = |frames: &[LastFrame]| -> Vec<_> {
            frames
                .iter()
                .map(|&LastFrame { call, site, inlined_above }| frame(call, site, inlined_above))
                .collect()
        };
        let tid = |scope: Scope| scope.thread.map(|id| input.tasks.thread(id).tid);
        let threads = ending.threads.iter().map(|ThreadEnd { scope, stack: frames, wait }| {
            let state = wait.as_ref().map_or("is running".into(), |wait| {
                format!("has been {} for {}", wait.label(), Nanoseconds(wait.duration()))
            });
            LiveThread {
                tid: tid(*scope),
                state: wait.as_ref().map_or("running", |wait| wait.kind.name()),
                syscall: wait.as_ref().and_then(|wait| wait.system_call),
                waited: wait.as_ref().map(|wait| wait.duration()),
                stack: stack(frames),
                heading: format!("{} {state}", owner(input, *scope)),
            }
        });
        let calls = ending.calls.iter().map(|last| match *last {
            LastCall::Call { call, depth } => Call::Call { depth, frame: frame(call, None, 0) },
            LastCall::Gap(why) => Call::Gap { gap: why.name() },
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
                let repetition = repetition.map(|it| Loop {
                    branches: it.branches,
                    rounds: it.times,
                    at_least: it.is_open,
                });
                Branch {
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
                .map(|it| Trigger { code: typed.unwrap_or(&it.code), shown: ending.at_trigger }),
            stack: stack(&ending.stack),
            calls: calls.collect(),
            branches,
            threads: threads.collect(),
            owner: owner(input, ending.scope),
        }
    }

    fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let owner = Plain(&self.owner);
        match self.trigger {
            Some(Trigger { code, shown: true }) => {
                return writeln!(out, "\nThe trigger {} is reached by {owner}", Plain(code));
            }
            Some(Trigger { code, shown: false }) => write!(
                out,
                "\nThe trigger {} was reached, but this trace does not hold that moment.",
                Plain(code)
            )?,
            None => {}
        }
        write!(out, "\nThe trace of {owner} ends")?;
        match (self.exception, &self.address) {
            (Some(exception), Some(address)) => {
                writeln!(out, ": {exception} with the PC at {address}")?
            }
            (Some(exception), None) => writeln!(out, ": {exception}")?,
            (None, _) => writeln!(out, " without an exception, so the thread may have run on")?,
        }
        match (self.exception, self.branches.last()) {
            (Some("instruction fault"), Some(Branch { kind, from, target: Some(target), .. })) => {
                writeln!(
                    out,
                    "The {kind} at {} went to {target}, where no code can run.",
                    Plain(&from.text)
                )?;
            }
            (Some("data fault"), _) => {
                writeln!(
                    out,
                    "That is the load or store which failed. Trace does not hold the address that it used."
                )?;
            }
            _ => {}
        }
        match self.handler {
            Some(handler) => writeln!(
                out,
                "The signal handler {} ran after that, and is left out.",
                Plain(handler)
            ),
            None => Ok(()),
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let waits_at_the_end =
            |thread: &LiveThread<'_>| thread.tid == self.tid && thread.waited.is_some();
        // The last steps of a thread that merely waits would only push the stacks off the screen.
        if self.trigger.is_some()
            || self.handler.is_some()
            || !self.threads.iter().any(waits_at_the_end)
        {
            self.write_heading(out)?;
            write_stack(out, &self.stack)?;
            self.write_last_steps(out)?;
        }
        for LiveThread { heading, stack, .. } in &self.threads {
            writeln!(out, "\nAt the end, {}", Plain(heading))?;
            match stack.is_empty() {
                true => writeln!(
                    out,
                    "  The trace holds nothing of this thread, so its stack is unknown."
                )?,
                false => write_stack(out, stack)?,
            }
        }
        Ok(())
    }

    fn write_last_steps(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nLast calls, oldest first")?;
        let depth =
            |call: &Call<'_>| if let Call::Call { depth, .. } = call { Some(*depth) } else { None };
        let least = self.calls.iter().filter_map(depth).min().unwrap_or(0);
        for call in &self.calls {
            match call {
                Call::Call { depth, frame: ShownFrame { location, marks, .. } } => {
                    writeln!(out, "  {}{}{marks}", Indent(depth - least), Plain(&location.text))?;
                }
                Call::Gap { gap } => writeln!(out, "  [gap: {gap}]")?,
            }
        }

        writeln!(out, "\nLast branches, oldest first")?;
        let mut table = Table::new(["loop", "from", "branch", "to", "source"]);
        let mut left_in_loop = 0;
        for Branch { kind, taken, from, to, target, repetition, .. } in &self.branches {
            let mark = match *repetition {
                Some(Loop { branches, rounds, at_least }) => {
                    left_in_loop = branches;
                    format!("{}{} x", Count(rounds as u64), if at_least { "+" } else { "" })
                }
                None => if left_in_loop > 0 { "|" } else { "" }.into(),
            };
            left_in_loop = left_in_loop.saturating_sub(1);
            let has_loops = self.branches.iter().any(|branch| branch.repetition.is_some());
            table.push([
                has_loops.then_some(Cell::Figure(mark)).into(),
                from.text.as_str().into(),
                if *taken { kind } else { "not taken" }.into(),
                to.as_ref().map(|to| &*to.text).or(target.as_deref()).into(),
                from.source.as_deref().into(),
            ]);
        }
        table.write_text(out)
    }
}

fn write_stack(out: &mut impl Write, stack: &[ShownFrame<'_>]) -> io::Result<()> {
    let mut table = Table::new(["stack", "source", "image"]);
    for ShownFrame { location, marks, .. } in stack.iter().take(FRAMES_SHOWN) {
        let Location { text, source, image, .. } = location;
        table.push([
            Cell::Text(format!("{text}{marks}")),
            source.as_deref().into(),
            (*image).into(),
        ]);
    }
    table.write_text(out)?;
    match stack.len().saturating_sub(FRAMES_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more"),
    }
}
