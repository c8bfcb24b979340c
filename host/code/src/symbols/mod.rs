//! Names and source lines for the offsets of an image.

pub(crate) mod dex;
mod elf;
mod go;
mod java;
mod lines;
mod name;
mod plt;
mod table;
mod text;
mod unnamed;
mod variables;

pub use elf::Definition;
pub(crate) use elf::{SymbolFiles, mini_debug_info};
pub use java::{JavaNames, JavaRole};
pub(crate) use lines::DwarfFiles;
pub use lines::{
    FunctionCopy, InlineChain, LineRange, LineTable, SourceFile, SourceFrame, SourceLine,
    SourceOutline, Statement,
};
pub use name::{SymbolKind, demangle, is_form_of, shortened};
pub use table::{CodeEncoding, Symbol, SymbolTable};
pub(crate) use text::SymbolText;
pub(crate) use unnamed::UnnamedCode;
pub use variables::{Variable, Variables};
