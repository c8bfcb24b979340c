//! Recognizes the functions that need special rules.

use coretrail_code::symbols::{Symbol, SymbolKind};

/// Says how a function departs from the rules of call and return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// The leg has no instructions. It only says that the next real leg is in an inlined function.
    Inlined,
    /// All the code of an image that has no symbol. Any jump into it may be an entry.
    Unnamed,
    /// A PLT stub or a veneer.
    Stub,
    /// The stub that leads to the lazy binder.
    BinderStub,
    /// The lazy binder, which ends by jumping to the function that was called.
    Binder,
    SetJump,
    LongJump,
    /// An unwinder for exceptions, which leaves by a return instruction to a landing pad.
    Unwinder,
    /// An unwinder that is called after a cleanup, so the frame that called it has ended.
    Resumer,
    /// A function that switches to another stack.
    Switcher,
    /// The code into which a signal handler returned.
    Trampoline,
    /// The kernel's vectors that guard against speculation. They use a call and a return as jumps.
    HardenedVectors,
}

impl Role {
    #[inline]
    pub fn is_stub(self) -> bool {
        matches!(self, Self::Stub | Self::BinderStub)
    }

    /// Returns whether a frame with this role ends as most do.
    #[inline]
    pub fn is_ordinary(self) -> bool {
        matches!(self, Self::Plain | Self::Inlined | Self::Unnamed | Self::Stub)
    }

    pub(super) fn of(symbol: Option<&Symbol>) -> Self {
        let Some(symbol) = symbol.filter(|it| it.kind.is_named()) else { return Self::Unnamed };
        if matches!(symbol.kind, SymbolKind::Plt | SymbolKind::Veneer) {
            return if symbol.name == ".plt" { Self::BinderStub } else { Self::Stub };
        }
        match symbol.name.trim_start_matches('_').split('@').next().unwrap_or_default() {
            name if name.starts_with("dl_runtime_resolve") => Self::Binder,
            "setjmp" | "sigsetjmp" => Self::SetJump,
            "longjmp" | "siglongjmp" | "longjmp_chk" => Self::LongJump,
            "Unwind_RaiseException" | "Unwind_Resume_or_Rethrow" | "Unwind_ForcedUnwind" => {
                Self::Unwinder
            }
            "Unwind_Resume" => Self::Resumer,
            "swapcontext" | "setcontext" | "jump_fcontext" | "ontop_fcontext" => Self::Switcher,
            "tramp_vectors" | "bp_harden_el1_vectors" => Self::HardenedVectors,
            _ => Self::Plain,
        }
    }
}
