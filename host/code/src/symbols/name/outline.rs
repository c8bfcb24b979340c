//! Reduces a mangled C++ name to simpler ones, for the names that the demangler cannot read.
//!
//! What it cannot read is nearly always an expression or a constraint, in the return type, the
//! parameters or a template argument. This module demangles nothing. It follows the Itanium grammar
//! just far enough to find where those parts begin and end, and then cuts them out.

use std::ops::Range;

/// Names that nest more deeply than this are refused, so that the stack cannot overflow.
const MAX_DEPTH: u32 = 200;

/// The operators of expressions, by their number of operands.
const UNARY: &str = "ps ng ad de co nt pp mm sz az te nx sp tw dl da aw sZ";
const BINARY: &str = "pl mi ml dv rm an or eo aS pL mI mL dV rM aN oR eO ls rs lS rS eq ne lt gt \
                      le ge ss aa oo cm pm ix ds dt pt";

/// Returns symbols for only the qualified name in `symbol`: first one with its template arguments,
/// and then one without them.
pub(super) fn simpler_symbols(symbol: &str) -> Vec<String> {
    let with_arguments = Outline::simplified(symbol, true);
    with_arguments.into_iter().chain(Outline::simplified(symbol, false)).collect()
}

struct Outline<'a> {
    symbol: &'a [u8],
    at: usize,
    depth: u32,
    keeps_arguments: bool,
    /// The parts to replace, in order, each with its replacement.
    edits: Vec<(Range<usize>, &'static str)>,
    /// Where the last substitution that is not within a replaced part begins.
    last_substitution: usize,
}

impl<'a> Outline<'a> {
    fn simplified(symbol: &'a str, keeps_arguments: bool) -> Option<String> {
        let mut outline = Self {
            symbol: symbol.as_bytes(),
            at: 0,
            depth: 0,
            keeps_arguments,
            edits: Vec::new(),
            last_substitution: 0,
        };
        outline.expect("_Z")?;
        outline.special_prefix()?;
        outline.name()?;
        // Substitutions refer to earlier parts by number, so they are wrong after a cut.
        if outline.edits.first().is_some_and(|(part, _)| part.start < outline.last_substitution) {
            return None;
        }
        let mut simple = String::new();
        let mut copied = 0;
        for (part, replacement) in outline.edits {
            simple.extend([symbol.get(copied..part.start)?, replacement]);
            copied = part.end;
        }
        Some(simple + symbol.get(copied..outline.at)?)
    }

    fn rest(&self) -> &'a [u8] {
        self.symbol.get(self.at..).unwrap_or_default()
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text.as_bytes());
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    fn eat_any(&mut self, words: &str) -> bool {
        words.split(' ').any(|word| self.eat(word))
    }

    fn skip(&mut self, len: usize) -> Option<()> {
        (len <= self.rest().len()).then(|| self.at += len)
    }

    fn skip_while(&mut self, is_part: impl Fn(&u8) -> bool) {
        self.at += self.rest().iter().take_while(|byte| is_part(byte)).count();
    }

    /// Skips an optional number, and the `_` that ends it.
    fn index(&mut self) -> Option<()> {
        self.skip_while(|byte| byte.is_ascii_alphanumeric());
        self.expect("_")
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.depth += 1;
        let done = (self.depth < MAX_DEPTH).then(|| read(self))?;
        self.depth -= 1;
        done
    }

    /// Calls `read` until the `E` that ends a list.
    fn list(&mut self, read: fn(&mut Self) -> Option<()>) -> Option<()> {
        while !self.eat("E") {
            read(self)?;
        }
        Some(())
    }

    /// Replaces what `read` reads.
    fn replace(
        &mut self,
        replacement: &'static str,
        read: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let start = self.at;
        let edits = self.edits.len();
        let last_substitution = self.last_substitution;
        read(self)?;
        self.edits.truncate(edits);
        self.edits.push((start..self.at, replacement));
        self.last_substitution = last_substitution;
        Some(())
    }

    /// Skips the offsets of a thunk, or the mark of a thread-local variable's helper.
    fn special_prefix(&mut self) -> Option<()> {
        let numbers = match self.rest() {
            [b'T', b'h', ..] => 1,
            [b'T', b'v', ..] => 2,
            _ => {
                self.eat_any("TH TW GV GTt");
                0
            }
        };
        (0..numbers).try_for_each(|_| self.index())
    }

    fn name(&mut self) -> Option<()> {
        self.nested(|this| {
            if this.eat("N") {
                this.skip_while(|byte| b"rVKRO".contains(byte));
                if this.rest().starts_with(b"H") {
                    this.replace("", |this| this.expect("H"))?;
                }
                this.list(Self::component)
            } else if this.eat("Z") {
                this.local_name()
            } else {
                this.eat("St");
                this.component()?;
                this.optional_arguments()
            }
        })
    }

    /// Reads the name of something that is declared within a function.
    fn local_name(&mut self) -> Option<()> {
        self.name()?;
        if !self.rest().starts_with(b"E") {
            self.replace("", Self::signature)?;
        }
        self.expect("E")?;
        if self.eat("d") {
            self.index()?;
        }
        if !self.eat("s") {
            self.name()?;
        }
        match self.rest() {
            [b'_', b'0'..=b'9', ..] => self.at += 2,
            [b'_', b'_', b'0'..=b'9', ..] => {
                self.at += 2;
                self.index()?;
            }
            _ => {}
        }
        Some(())
    }

    /// Reads the types and the constraints of a function, up to the `E` that follows them.
    fn signature(&mut self) -> Option<()> {
        while !self.rest().starts_with(b"E") {
            match self.rest() {
                [b'Q', ..] => self.constraint()?,
                [b'T', b'y' | b'k' | b'n' | b't' | b'p', ..] => self.parameter_declaration()?,
                [b'R' | b'O', b'E', ..] => self.at += 1,
                _ => self.any_type()?,
            }
        }
        Some(())
    }

    /// Reads one part of a qualified name.
    fn component(&mut self) -> Option<()> {
        match *self.rest() {
            [b'0'..=b'9', ..] => self.identifier(),
            [b'I', ..] => self.optional_arguments(),
            [b'S', ..] => self.substitution(),
            [b'T', ..] | [b'D', b't' | b'T', ..] => self.any_type(),
            [b'L' | b'M', ..] => self.skip(1),
            // The mark of a constrained friend, and the name of a module.
            [b'F', ..] => self.replace("", |this| this.expect("F")),
            [b'W', ..] => self.replace("", |this| {
                this.eat_any("WP W");
                this.identifier()
            }),
            [b'B', ..] => self.after(1).identifier(),
            [b'C', b'I', ..] => self.replace("C2", |this| this.after(3).any_type()),
            [b'C' | b'D', b'0'..=b'9', ..] => self.skip(2),
            [b'D', b'C', ..] => self.after(2).list(Self::identifier),
            [b'U', b't', ..] => self.index(),
            [b'U', b'l', ..] => {
                self.after(2).replace("z", Self::signature)?;
                self.expect("E")?;
                self.index()
            }
            [b'c', b'v', ..] if self.keeps_arguments => self.after(2).any_type(),
            [b'c', b'v', ..] => self.after(2).replace("Da", Self::any_type),
            [b'l', b'i', ..] | [b'v', b'0'..=b'9', ..] => self.after(2).identifier(),
            [b'a'..=b'z', _, ..] => self.skip(2),
            _ => None,
        }
    }

    fn after(&mut self, len: usize) -> &mut Self {
        self.at += len;
        self
    }

    fn identifier(&mut self) -> Option<()> {
        let start = self.at;
        self.skip_while(u8::is_ascii_digit);
        let len: usize = str::from_utf8(self.symbol.get(start..self.at)?).ok()?.parse().ok()?;
        self.skip(len)
    }

    fn substitution(&mut self) -> Option<()> {
        if self.rest().get(1)?.is_ascii_lowercase() {
            return self.skip(2);
        }
        self.last_substitution = self.at;
        self.index()
    }

    fn optional_arguments(&mut self) -> Option<()> {
        let read = |this: &mut Self| this.after(1).list(Self::argument);
        match self.rest().first() {
            Some(b'I') if self.keeps_arguments => read(self),
            // The demangler prints an argument of this type as `...`.
            Some(b'I') => self.replace("IzE", read),
            _ => Some(()),
        }
    }

    fn argument(&mut self) -> Option<()> {
        self.nested(|this| match this.rest() {
            [b'X', ..] => this.after(1).list(Self::expression),
            [b'J' | b'I', ..] => this.after(1).list(Self::argument),
            [b'L', ..] => this.literal(),
            [b'Q', ..] => this.replace("", Self::constraint),
            [b'T', b'y' | b'k' | b'n' | b't' | b'p', ..] => {
                this.replace("", Self::parameter_declaration)
            }
            _ => this.any_type(),
        })
    }

    fn constraint(&mut self) -> Option<()> {
        self.after(1).expression()
    }

    fn parameter_declaration(&mut self) -> Option<()> {
        self.nested(|this| match this.rest() {
            [b'T', b'y', ..] => this.skip(2),
            [b'T', b'k', ..] => this.after(2).name(),
            [b'T', b'n', ..] => this.after(2).any_type(),
            [b'T', b't', ..] => this.after(2).list(Self::parameter_declaration),
            [b'T', b'p', ..] => this.after(2).parameter_declaration(),
            [b'Q', ..] => this.constraint(),
            _ => None,
        })
    }

    fn any_type(&mut self) -> Option<()> {
        self.nested(|this| match *this.rest() {
            [b'r' | b'V' | b'K' | b'P' | b'R' | b'O' | b'C' | b'G', ..] => this.after(1).any_type(),
            [b'u', ..] => this.after(1).simple_name(),
            [b'a'..=b'z', ..] => this.skip(1),
            [b'U', b'0'..=b'9', ..] => {
                this.after(1).simple_name()?;
                this.any_type()
            }
            [b'F', ..] => {
                this.after(1).eat("Y");
                this.signature()?;
                this.expect("E")
            }
            [b'A', ..] => this.after(1).dimension(),
            [b'D', b'v', ..] => this.after(2).dimension(),
            [b'M', ..] => {
                this.after(1).any_type()?;
                this.any_type()
            }
            [b'T', b's' | b'u' | b'e', ..] | [b'D', b'k' | b'K', ..] => this.after(2).name(),
            [b'T', ..] => {
                this.template_parameter()?;
                this.optional_arguments()
            }
            [b'D', b'p' | b'o' | b'x', ..] => this.after(2).any_type(),
            [b'D', b't' | b'T', ..] => this.after(2).list(Self::expression),
            [b'D', b'O', ..] => {
                this.after(2).list(Self::expression)?;
                this.any_type()
            }
            [b'D', b'F' | b'B' | b'U', ..] => {
                this.after(2).skip_while(u8::is_ascii_digit);
                this.skip(1)
            }
            [b'D', _, ..] => this.skip(2),
            _ => this.name(),
        })
    }

    /// Reads the size and the element type of an array or a vector.
    fn dimension(&mut self) -> Option<()> {
        self.skip_while(u8::is_ascii_digit);
        if !self.eat("_") {
            self.expression()?;
            self.expect("_")?;
        }
        self.any_type()
    }

    fn template_parameter(&mut self) -> Option<()> {
        if self.rest().starts_with(b"TL") {
            self.index()?;
        }
        self.index()
    }

    fn simple_name(&mut self) -> Option<()> {
        self.identifier()?;
        self.optional_arguments()
    }

    fn literal(&mut self) -> Option<()> {
        if self.after(1).eat_any("_Z Z") {
            self.name()?;
            self.signature()?;
        } else {
            self.any_type()?;
            self.skip_while(|&byte| byte != b'E');
        }
        self.expect("E")
    }

    fn expression(&mut self) -> Option<()> {
        self.nested(|this| {
            this.eat("gs");
            if this.eat_any("pp_ mm_") || this.eat_any(UNARY) {
                this.expression()
            } else if this.eat_any(BINARY) {
                this.operands(2)
            } else if this.eat_any("dc sc cc rc") {
                this.any_type()?;
                this.expression()
            } else if this.eat_any("st at ti") {
                this.any_type()
            } else if this.eat_any("cl cp il") {
                this.list(Self::expression)
            } else {
                this.other_expression()
            }
        })
    }

    fn operands(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.expression())
    }

    fn other_expression(&mut self) -> Option<()> {
        match *self.rest() {
            [b'L', ..] => self.literal(),
            [b'T', ..] => self.any_type(),
            [b'0'..=b'9', ..] => self.simple_name(),
            [b'q', b'u', ..] | [b'd', b'X', ..] => self.after(2).operands(3),
            [b'd', b'i' | b'x', ..] => self.after(2).operands(2),
            [b't', b'r', ..] => self.skip(2),
            [b'f', b'p', b'T', ..] => self.skip(3),
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => self.index(),
            [b'f', b'l' | b'r', ..] => self.after(4).operands(1),
            [b'f', b'L' | b'R', ..] => self.after(4).operands(2),
            [b's', b'P', ..] => self.after(2).list(Self::argument),
            [b's', b'r', ..] => self.after(2).scoped_name(),
            [b'd', b'n', ..] => self.after(2).any_type(),
            [b'o', b'n', ..] => {
                self.after(2).component()?;
                self.optional_arguments()
            }
            [b'c', b'v', ..] => {
                self.after(2).any_type()?;
                if self.eat("_") { self.list(Self::expression) } else { self.expression() }
            }
            [b't', b'l', ..] => {
                self.after(2).any_type()?;
                self.list(Self::expression)
            }
            [b'n', b'w' | b'a', ..] => self.after(2).allocation(),
            [b'r', b'q', ..] => self.after(2).list(Self::requirement),
            [b'r', b'Q', ..] => {
                self.at += 2;
                while !self.eat("_") {
                    self.any_type()?;
                }
                self.list(Self::requirement)
            }
            [b'u', ..] => {
                self.after(1).identifier()?;
                self.list(Self::argument)
            }
            _ => None,
        }
    }

    /// Reads a name such as `T::value`, which depends on a template's arguments.
    fn scoped_name(&mut self) -> Option<()> {
        if !self.rest().first()?.is_ascii_digit() {
            self.any_type()?;
            return self.expression();
        }
        // An `E` ends the scopes, and the member follows it. Older compilers write one scope, and
        // then the member without that `E`.
        self.simple_name()?;
        while self.rest().first()?.is_ascii_digit() {
            self.simple_name()?;
        }
        match self.rest() {
            [b'E', b'0'..=b'9', ..] | [b'E', b'o' | b'd', b'n', ..] => self.after(1).expression(),
            _ => Some(()),
        }
    }

    /// Reads the placement, the type and the initializer of a `new` expression.
    fn allocation(&mut self) -> Option<()> {
        while !self.eat("_") {
            self.expression()?;
        }
        self.any_type()?;
        if self.rest().starts_with(b"il") {
            return self.expression();
        }
        self.eat("pi");
        self.list(Self::expression)
    }

    fn requirement(&mut self) -> Option<()> {
        match self.rest().first()? {
            b'T' => self.after(1).any_type(),
            b'Q' => self.constraint(),
            b'X' => {
                self.after(1).expression()?;
                self.eat("N");
                if self.eat("R") { self.name() } else { Some(()) }
            }
            _ => None,
        }
    }
}
