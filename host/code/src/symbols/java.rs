//! How reports show the methods of Android apps: without the runtime's frames, and under their
//! names from before R8 or ProGuard shortened them.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

/// The part that an image plays in running Java and Kotlin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JavaRole {
    /// It has nothing to do with them.
    None,
    /// It is the runtime, with the interpreter and the stubs between methods.
    Runtime,
    /// It holds methods, as bytecode or compiled.
    Methods,
}

impl JavaRole {
    /// Judges an image by its path.
    pub fn of(path: &str) -> Self {
        const ENDINGS: [&str; 6] = [".dex", ".vdex", ".odex", ".oat", ".jar", ".apk"];
        const PARTS: [&str; 5] =
            ["_jit_app_cache", "_jit_zygote_cache", "dalvik-", ".vdex!", "[JIT app cache]"];
        if path.ends_with("/libart.so") || path.ends_with("/libartd.so") {
            Self::Runtime
        } else if ENDINGS.iter().any(|it| path.ends_with(it))
            || PARTS.iter().any(|it| path.contains(it))
        {
            Self::Methods
        } else {
            Self::None
        }
    }
}

/// The choices that apply to Java and Kotlin frames. The default shows everything as it was recorded.
#[derive(Clone, Debug, Default)]
pub struct JavaNames {
    /// Whether to hide the runtime's frames next to methods, and to join the forms of each method.
    pub hides_runtime: bool,
    classes: FxHashMap<String, MappedClass>,
}

#[derive(Clone, Debug, Default)]
struct MappedClass {
    name: String,
    /// The original names behind each short one. Methods that differ in their parameters can share it.
    methods: FxHashMap<String, Vec<String>>,
}

impl JavaNames {
    /// Adds a mapping file of R8 or ProGuard. The error is the number of a line that is not part of one.
    pub fn add_mapping(&mut self, text: &str) -> Result<(), usize> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
        let is_content =
            |(_, line): &(usize, &str)| !line.trim().is_empty() && !line.trim().starts_with('#');
        let mut lines = lines.filter(is_content).peekable();
        let mut class = None;
        while let Some((number, line)) = lines.next() {
            let (original, short) = line.trim().split_once(" -> ").ok_or(number)?;
            if let Some(short) = short.strip_suffix(':') {
                let mapped = MappedClass { name: original.into(), ..MappedClass::default() };
                class = Some(self.classes.entry(short.into()).insert_entry(mapped).into_mut());
                continue;
            }
            let class = class.as_mut().ok_or(number)?;
            let Some((head, _parameters)) = original.split_once('(') else { continue };
            // A method that was inlined is followed by its caller, with the same range of lines.
            let is_inlined = line_range(line).is_some()
                && lines.peek().is_some_and(|(_, next)| {
                    line_range(next) == line_range(line)
                        && next.trim_end().rsplit(' ').next() == Some(short)
                });
            let name = head.rsplit(' ').next().unwrap_or(head);
            let known = class.methods.entry(short.into()).or_default();
            if !is_inlined && !known.iter().any(|it| it == name) {
                known.push(name.into());
            }
        }
        Ok(())
    }

    /// Returns the original name of a method such as `a.b.c`. If several methods have that short name,
    /// their names are joined by `|`.
    pub fn restored<'a>(&self, method: &'a str) -> Cow<'a, str> {
        let found = method
            .rsplit_once('.')
            .and_then(|(class, name)| Some((self.classes.get(class)?, name)));
        let Some((class, short)) = found else { return method.into() };
        match class.methods.get(short).map(Vec::as_slice) {
            // R8 can move a method to another class, and then gives its name in full.
            Some([moved]) if moved.contains('.') => moved.clone().into(),
            Some(names @ [_, ..]) => format!("{}.{}", class.name, names.join("|")).into(),
            _ => format!("{}.{short}", class.name).into(),
        }
    }
}

/// Returns the `FIRST:LAST` with which the line of a method can begin.
fn line_range(line: &str) -> Option<&str> {
    let (range, _) = line.trim_start().split(' ').next()?.rsplit_once(':')?;
    Some(range)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPPING: &str = "\u{feff}# compiler: R8\r\napp.Shop -> a.b:\r\n    int total -> c\r\n\
        1:4:int app.Cart.sum():10:13 -> c\r\n    1:4:void pay(int):20 -> c\r\n    5:6:void pay(int):21:22 -> c\r\n\
        # {\"id\":\"sourceFile\"}\r\n    void open() -> d\r\n    void close(int) -> d\r\n\r\n\
        7:7:void app.Till.ring():5:5 -> e\r\n";

    #[test]
    fn names_are_restored_without_guessing() {
        let mut names = JavaNames::default();
        names.add_mapping(MAPPING).unwrap();
        let restored = ["a.b.c", "a.b.d", "a.b.e", "a.b.run", "x.y.c"].map(|it| names.restored(it));
        assert_eq!(
            restored,
            ["app.Shop.pay", "app.Shop.open|close", "app.Till.ring", "app.Shop.run", "x.y.c"]
        );
    }

    #[test]
    fn another_kind_of_file_is_refused_at_its_first_line() {
        assert_eq!(JavaNames::default().add_mapping("\n-keep class app.Shop\n"), Err(2));
    }
}
