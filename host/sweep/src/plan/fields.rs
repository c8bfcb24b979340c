//! Reads TOML values, and says on which line one is wrong.

use std::{ops::RangeInclusive, time::Duration};

use coretrail_protocol::options::target::parse_duration;
use toml::{Spanned, de::DeValue};

/// A mistake in the plan, with the byte offset at which it is.
#[derive(Debug)]
pub struct Mistake {
    pub at: usize,
    pub cause: String,
    pub remedy: String,
}

pub type Checked<T> = Result<T, Mistake>;

/// A TOML value, with the key that it belongs to.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a str,
    pub value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    pub fn mistake(self, cause: impl Into<String>, remedy: impl Into<String>) -> Mistake {
        Mistake { at: self.value.span().start, cause: cause.into(), remedy: remedy.into() }
    }

    pub fn expected(self, what: &str, example: &str) -> Mistake {
        let key = self.key;
        self.mistake(format!("`{key}` must be {what}"), format!("write, for example, {example}"))
    }

    pub fn as_str(self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    /// Reads a string, or a number in the form in which it is written.
    pub fn text(self) -> Checked<String> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            other => {
                let cause = format!("`{}` takes text here, not {}", self.key, other.type_str());
                Err(self.mistake(cause, "put it in quotes"))
            }
        }
    }

    /// Reads text that names something, which must not be empty or contain control characters.
    pub fn name(self) -> Checked<String> {
        let text = self.text()?;
        if text.trim().is_empty() {
            return Err(self.mistake(format!("`{}` holds an empty name", self.key), "fill it in"));
        }
        if text.contains(char::is_control) {
            let cause = format!("`{}` holds a control character: {text}", self.key);
            return Err(self.mistake(cause, BACKSLASHES));
        }
        Ok(text.trim().into())
    }

    pub fn count(self, range: RangeInclusive<u32>) -> Checked<u32> {
        let count = self.text().ok().and_then(|text| text.trim().parse().ok());
        count.filter(|count| range.contains(count)).ok_or_else(|| {
            let what = format!("a whole number from {} to {}", range.start(), range.end());
            self.expected(&what, &format!("{} = 5", self.key))
        })
    }

    pub fn flag(self) -> Checked<bool> {
        let example = format!("{} = true", self.key);
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false", &example))
    }

    pub fn duration(self) -> Checked<Duration> {
        let text = self.text().unwrap_or_default().replace(' ', "");
        parse_duration(&text)
            .map_err(|_| self.expected("a time above zero", &format!("{} = \"90s\"", self.key)))
    }

    /// Returns the items of a list. A single value counts as a list of one.
    pub fn items(self) -> Vec<Field<'a>> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Field { value, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// Reads a list that must not be empty or contain the same item twice.
    pub fn distinct<T: PartialEq>(self, read: impl Fn(Self) -> Checked<T>) -> Checked<Vec<T>> {
        let mut values = Vec::new();
        let items = self.items();
        if !(1..=MAX_ITEMS).contains(&items.len()) {
            let cause = format!("`{}` has {} items", self.key, items.len());
            return Err(self.mistake(cause, format!("give it from 1 to {MAX_ITEMS}")));
        }
        for item in items {
            let value = read(item)?;
            if values.contains(&value) {
                let cause = format!("`{}` lists the same item twice", self.key);
                return Err(item.mistake(cause, "remove one of the two"));
            }
            values.push(value);
        }
        Ok(values)
    }

    /// Returns the entries of a table in file order, with their keys as they are written.
    pub fn entries(self) -> Option<Vec<Field<'a>>> {
        let table = self.value.get_ref().as_table()?;
        let mut entries: Vec<_> =
            table.iter().map(|(key, value)| Field { key: key.get_ref(), value }).collect();
        entries.sort_by_key(|field| field.value.span().start);
        Some(entries)
    }

    /// Reads a table that may have only the `known` keys, in any letter case.
    pub fn table(self, known: &[&'static str]) -> Checked<PlanTable<'a>> {
        let example = format!("[[{}]] on a line of its own, and its keys below", self.key);
        let mut fields = Vec::<Field<'_>>::new();
        for field in self.entries().ok_or_else(|| self.expected("a table", &example))? {
            let folded = field.key.trim().to_lowercase().replace('-', "_");
            let Some(&key) = known.iter().find(|&&key| key == folded) else {
                let likeness = |key: &&str| strsim::jaro(key, &folded);
                let nearest =
                    known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
                let remedy = match nearest.filter(|key| likeness(key) > 0.8) {
                    Some(key) => format!("did you mean `{key}`?"),
                    None => format!(
                        "its keys are {}; a key of the whole plan goes above the first [table]",
                        known.join(", ")
                    ),
                };
                let cause = format!("`{}` is not a key of the {}", field.key, self.key);
                return Err(field.mistake(cause, remedy));
            };
            if fields.iter().any(|earlier| earlier.key == key) {
                let remedy = "give it once, or spell it the same way each time";
                return Err(field.mistake(format!("`{key}` is given in two spellings"), remedy));
            }
            fields.push(Field { key, ..field });
        }
        Ok(PlanTable { whole: self, fields })
    }
}

const MAX_ITEMS: usize = 10_000;
pub const BACKSLASHES: &str = r"write a path with / or in single quotes, as in 'bin\test'";

pub struct PlanTable<'a> {
    pub whole: Field<'a>,
    fields: Vec<Field<'a>>,
}

impl<'a> PlanTable<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.fields.iter().find(|field| field.key == key).copied()
    }

    pub fn need(&self, key: &str, example: &str) -> Checked<Field<'a>> {
        self.get(key).ok_or_else(|| {
            let cause = format!("the {} has no `{key}`", self.whole.key);
            self.whole.mistake(cause, format!("add, for example, {example}"))
        })
    }

    pub fn read<T>(&self, key: &str, read: impl Fn(Field<'a>) -> Checked<T>) -> Checked<Option<T>> {
        self.get(key).map(read).transpose()
    }
}
