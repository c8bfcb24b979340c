//! Finds the functions that a user means by a name. Every request that takes a name uses this, so
//! that they all accept whatever a report prints.

use std::{borrow::Cow, cell::RefCell, collections::HashMap};

use coretrail_analysis::{calls::label, profile::Function};
use coretrail_code::symbols::{Definition, demangle, is_form_of};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::Input;

/// A name that a user gave for a function.
pub(crate) struct FunctionName<'a> {
    input: &'a Input,
    text: &'a str,
    demangled: Cow<'a, str>,
    /// The symbols of this name in each image that has been searched.
    definitions: RefCell<HashMap<ImageId, Vec<Definition>>>,
}

impl<'a> FunctionName<'a> {
    pub fn new(input: &'a Input, text: &'a str) -> Self {
        let text = text.strip_suffix(" (inlined)").unwrap_or(text);
        Self { input, text, demangled: demangle(text), definitions: RefCell::default() }
    }

    /// Returns the items whose function has this name. If there is none, it returns those whose
    /// function has a name that contains it.
    pub fn select<'f, T: Copy>(&self, all: &[T], function: impl Fn(T) -> &'f Function) -> Vec<T> {
        let those = |test: fn(&Self, &Function) -> bool| -> Vec<T> {
            all.iter().copied().filter(|&item| test(self, function(item))).collect()
        };
        let whole = those(Self::names);
        if whole.is_empty() { those(Self::is_part_of) } else { whole }
    }

    /// Returns whether this is the whole name of `function`: in full, mangled, shortened, as an
    /// alias, or as a place within it.
    pub fn names(&self, function: &Function) -> bool {
        let is_spelling = |text: &str| text == label(function) || is_form_of(text, &function.name);
        self.demangled == function.name
            || is_spelling(self.text)
            || self.is_alias(function)
            || self.is_rest_of_image(function)
            || self.place().is_some_and(|(base, offset)| match &function.symbol {
                Some(extent) if base == function.image_name() && extent.contains(&offset) => true,
                Some(extent) => is_spelling(base) && offset.0 < extent.end.0 - extent.start.0,
                None => is_spelling(base),
            })
    }

    /// Returns whether this is the whole name of the function that DWARF calls `symbol`.
    pub fn names_inlined(&self, symbol: &str) -> bool {
        symbol == self.text || is_form_of(self.text, &demangle(symbol))
    }

    /// Returns whether the name of `function` contains this one.
    pub fn is_part_of(&self, function: &Function) -> bool {
        function.name.contains(self.text)
    }

    /// Splits a name of the form `IMAGE+0xOFFSET` or `FUNCTION+0xOFFSET`.
    fn place(&self) -> Option<(&str, FileOffset)> {
        let (base, offset) = self.text.rsplit_once("+0x")?;
        Some((base, FileOffset(u64::from_str_radix(offset, 16).ok()?)))
    }

    /// A comparison has one line, `[unknown] in IMAGE`, for all of an image's code without names.
    fn is_rest_of_image(&self, function: &Function) -> bool {
        let image = self.text.strip_prefix("[unknown] in ");
        !function.is_named() && image == Some(function.image_name())
    }

    fn is_alias(&self, function: &Function) -> bool {
        let (Some(image), Some(extent)) = (function.image, &function.symbol) else { return false };
        let mut known = self.definitions.borrow_mut();
        let look_up = || self.input.images.get(image).definitions(self.text);
        known.entry(image).or_insert_with(look_up).iter().any(|it| it.start == extent.start)
    }
}
