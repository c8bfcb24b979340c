//! Converts the function names in `--filter` and `--trigger` to offsets in a file, because the
//! agent does not read symbols.

use std::path::PathBuf;

use coretrail_code::{
    images::{ImageSearch, Images},
    symbols::{Symbol, SymbolKind, is_form_of},
};
use coretrail_format::{Failure, records::CodeRange};
use coretrail_protocol::{
    control::Locate,
    options::{record::RecordOptions, target::TargetOptions},
};

use crate::Agent;

impl Agent {
    /// Rewrites `options` so that they name code by file and offset. Each file is pulled from the
    /// device to read its symbols, and `symfs` is searched for more symbols.
    pub async fn resolve_code(
        &mut self,
        options: &mut RecordOptions,
        symfs: &[PathBuf],
    ) -> Result<(), Failure> {
        let RecordOptions { trace, target, .. } = options;
        let mut resolver = FunctionResolver { agent: self, target, symfs, images: None };
        trace.typed_filters = Some(trace.filters.clone()).filter(|filters| !filters.is_empty());
        trace.typed_trigger.clone_from(&trace.trigger);
        for code in std::mem::take(&mut trace.filters) {
            trace.filters.extend(resolver.resolve(&code, false).await?);
        }
        if let Some(code) = &trace.trigger {
            trace.trigger = resolver.resolve(code, true).await?.pop();
        }
        Ok(())
    }
}

struct FunctionResolver<'a> {
    agent: &'a mut Agent,
    target: &'a TargetOptions,
    symfs: &'a [PathBuf],
    /// The files that have been pulled.
    images: Option<Images>,
}

impl FunctionResolver<'_> {
    async fn resolve(&mut self, code: &str, is_trigger: bool) -> Result<Vec<String>, Failure> {
        if code.starts_with('/') || code.starts_with("./") || is_library(code) {
            return Ok(vec![self.locate(code).await?]);
        }
        let (function, image) = code.split_once('@').map_or((code, None), |(f, i)| (f, Some(i)));
        let image = match (image, self.pid(), self.target.command.first()) {
            (Some(CodeRange::KERNEL), ..) => return Ok(vec![code.into()]),
            (Some(image), ..) => self.locate(image).await?,
            (None, Some(pid), _) => self.locate(&format!("/proc/{pid}/exe")).await?,
            (None, None, Some(program)) => match &self.target.launch.cwd {
                Some(cwd) if program.contains('/') && !program.starts_with('/') => {
                    self.locate(&format!("{cwd}/{program}")).await?
                }
                _ => self.locate(program).await?,
            },
            (None, None, None) => {
                let cause = format!("there is no command to look for {function} in");
                return Err(Failure::usage(cause, format!("name its file: {function}@PATH")));
            }
        };
        if let Some(range) = CodeRange::parse(&format!("{function}@{image}")) {
            return Ok(vec![range.to_string()]);
        }
        let found = self.find(function, &image).await?;
        let range = |symbol: &Symbol| {
            let offset = symbol.start.0;
            let size = symbol.end.0 - symbol.start.0;
            CodeRange { image: image.clone(), offset, size: Some(size) }.to_string()
        };
        if is_trigger && found.len() > 1 {
            let choices: Vec<_> =
                found.iter().take(4).map(|s| format!("{} ({})", range(s), s.demangled())).collect();
            let cause = format!("{image} has {} functions named {function}", found.len());
            return Err(Failure::usage(cause, format!("choose one: {}", choices.join(", "))));
        }
        Ok(found.iter().map(range).collect())
    }

    fn pid(&self) -> Option<u32> {
        self.target.pids.first().or(self.target.tids.first()).copied()
    }

    async fn locate(&mut self, name: &str) -> Result<String, Failure> {
        Ok(self.agent.ask(&Locate { name: name.into(), pid: self.pid() }, &[]).await?.0)
    }

    /// Returns the symbols that `function` names in the device's file at `path`. It fails if there
    /// are none.
    async fn find(&mut self, function: &str, path: &str) -> Result<Vec<Symbol>, Failure> {
        let images = self.images.get_or_insert_with(|| {
            Images::new(ImageSearch::new(self.symfs.into(), self.agent.perf_cache_dir.clone()))
        });
        let known = images.iter().find(|(_, image)| image.path == path).map(|(id, _)| id);
        let id = match known {
            Some(id) => id,
            None => {
                let file = self.agent.pull(path).await?;
                let id = images.add(path.into(), Vec::new());
                images.adopt(id, file.into()).map_err(|why| {
                    let cause = format!("cannot look for {function} in {path}: {why}");
                    Failure::new(cause, format!("name the program that holds it: {function}@PATH"))
                })?;
                id
            }
        };
        let table = images.get(id).symbols();
        let definitions = images.get(id).definitions(function);
        let is_defined = |symbol: &Symbol| definitions.iter().any(|it| it.start == symbol.start);
        let is_function = |it: &&Symbol| it.kind == SymbolKind::Function || !it.kind.is_named();
        let symbols = || table.iter().filter(is_function);
        if definitions.iter().any(|definition| definition.indirect) {
            let cause =
                format!("{function} in {path} is an IFUNC: that code only chooses a variant");
            let remedy = format!(
                "name the variant, as in __{function}_generic; a recording without this flag \
                 shows which one runs, given --symfs for a stripped file"
            );
            return Err(Failure::new(cause, remedy));
        }
        let found = symbols().filter(|symbol| is_defined(symbol) || is_named(symbol, function));
        let found: Vec<_> = found.cloned().collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let wanted = function.to_lowercase();
        let near = symbols()
            .filter(|it| it.kind.is_named())
            .map(Symbol::demangled)
            .filter(|name| name.to_lowercase().contains(&wanted));
        let remedy = match near.take(5).collect::<Vec<_>>().join(", ") {
            near if near.is_empty() => format!(
                "for a library's function write {function}@LIBRARY; for a stripped file, give --symfs"
            ),
            near => format!("it has {near}"),
        };
        Err(Failure::new(format!("{path} has no function {function}"), remedy))
    }
}

fn is_library(code: &str) -> bool {
    !code.contains('@') && (code.ends_with(".so") || code.contains(".so."))
}

/// Returns whether `name` is the symbol's mangled name, or its demangled name in any of its forms.
fn is_named(symbol: &Symbol, name: &str) -> bool {
    symbol.name == name || is_form_of(name, &symbol.demangled())
}
