//! Names and source lines for the offsets of an image.

mod dropped;
mod elf;
mod lines;
mod name;
mod plt;
mod table;
mod text;

pub use elf::Definition;
pub(crate) use elf::{definitions, mini_debug_info};
pub use lines::{LineRange, LineTable, SourceFrame};
pub use name::{SymbolKind, demangle};
pub use table::{CodeEncoding, Symbol, SymbolTable};
pub(crate) use text::SymbolText;
