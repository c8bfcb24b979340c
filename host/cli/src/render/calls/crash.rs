//! The stack, the last calls and the last branches of a thread that crashed or reached a trigger.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{self, Ending, LastBranch, LastCall, LastFrame, Spot, exception_name},
    profile::FunctionId,
};
use coretrail_decode::{BranchKind, Target};
use coretrail_format::text::Plain;
use coretrail_input::Input;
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
struct Frame<'a> {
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
        frame: Frame<'a>,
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
    address: Option<String>,
    trigger: Option<Trigger<'a>>,
    /// The stack, with the innermost frame first.
    stack: Vec<Frame<'a>>,
    /// The last calls. Like the branches, they are listed oldest first.
    calls: Vec<Call<'a>>,
    branches: Vec<Branch<'a>>,
    #[serde(skip)]
    owner: String,
}

impl<'a> Crash<'a> {
    pub fn new(input: &'a Input, ending: &'a Ending, names: NameStyle) -> Self {
        let trigger = input.trace.as_ref().and_then(|trace| trace.trigger.as_ref());
        let typed = input.trace.as_ref().and_then(|trace| trace.request.trigger.as_deref());
        let frame = |call: calls::Call, spot, inlined_above| Frame {
            location: Location::new(input, ending, call.function, spot, inlined_above, names),
            link: call.link.name(),
            inferred: call.inferred,
            marks: marks(call.link, call.inferred),
        };
        let at = |spot: Spot| Location::new(input, ending, spot.function, Some(spot), 0, names);
        let stack = ending
            .stack
            .iter()
            .map(|&LastFrame { call, site, inlined_above }| frame(call, site, inlined_above));
        let calls = ending.calls.iter().map(|last| match *last {
            LastCall::Call { call, depth } => Call::Call { depth, frame: frame(call, None, 0) },
            LastCall::Gap(why) => Call::Gap { gap: why.name() },
        });
        let branches =
            ending.branches.iter().map(|&LastBranch { branch, taken, from, address, to }| {
                let kind = match (branch.kind, branch.target == Target::Indirect) {
                    (BranchKind::Call, false) => "call",
                    (BranchKind::Call, true) => "indirect call",
                    (BranchKind::Return | BranchKind::ExceptionReturn, _) => "return",
                    (_, true) => "indirect jump",
                    (BranchKind::Other, _) => "barrier",
                    _ if branch.conditional => "conditional",
                    _ => "jump",
                };
                Branch { kind, taken, address: address.to_string(), from: at(from), to: to.map(at) }
            });
        Self {
            tid: ending.scope.thread.map(|id| input.tasks.thread(id).tid),
            cpu: ending.scope.cpu,
            exception: ending.exception.map(|(number, _)| exception_name(number)),
            address: ending.exception.and_then(|(_, address)| Some(address?.to_string())),
            trigger: trigger
                .map(|it| Trigger { code: typed.unwrap_or(&it.code), shown: ending.at_trigger }),
            stack: stack.collect(),
            calls: calls.collect(),
            branches: branches.collect(),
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
            (Some(exception), Some(address)) => writeln!(out, ": {exception} at {address}"),
            (Some(exception), None) => writeln!(out, ": {exception}"),
            (None, _) => writeln!(out, " without an exception, so the thread may have run on"),
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_heading(out)?;
        let mut table = Table::new(["stack", "source", "image"]);
        for Frame { location, marks, .. } in self.stack.iter().take(FRAMES_SHOWN) {
            let Location { text, source, image, .. } = location;
            table.push([
                Cell::Text(format!("{text}{marks}")),
                source.as_deref().into(),
                (*image).into(),
            ]);
        }
        table.write_text(out)?;
        if self.stack.len() > FRAMES_SHOWN {
            writeln!(out, "  and {} more", self.stack.len() - FRAMES_SHOWN)?;
        }

        writeln!(out, "\nLast calls, oldest first")?;
        let depth =
            |call: &Call<'_>| if let Call::Call { depth, .. } = call { Some(*depth) } else { None };
        let least = self.calls.iter().filter_map(depth).min().unwrap_or(0);
        for call in &self.calls {
            match call {
                Call::Call { depth, frame: Frame { location, marks, .. } } => {
                    writeln!(out, "  {}{}{marks}", Indent(depth - least), Plain(&location.text))?;
                }
                Call::Gap { gap } => writeln!(out, "  [gap: {gap}]")?,
            }
        }

        writeln!(out, "\nLast branches, oldest first")?;
        let mut table = Table::new(["from", "branch", "to", "source"]);
        for Branch { kind, taken, from, to, .. } in &self.branches {
            let kind = if *taken { kind } else { "not taken" };
            let to = to.as_ref().map(|to| &*to.text);
            table.push([
                from.text.as_str().into(),
                kind.into(),
                to.into(),
                from.source.as_deref().into(),
            ]);
        }
        table.write_text(out)
    }
}
