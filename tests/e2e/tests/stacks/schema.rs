//! Decodes Protocol Buffers with `protoc` and the schemas of their readers.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use coretrail_e2e::*;

/// A field in protoc's text format.
#[derive(Debug, Default)]
pub struct Field {
    name: String,
    pub value: String,
    fields: Vec<Field>,
}

impl Field {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(move |field| field.name == name)
    }

    pub fn get(&self, name: &str) -> Option<&Field> {
        self.all(name).next()
    }

    /// The value of a numeric field, or 0 if it is absent.
    pub fn number(&self, name: &str) -> u64 {
        self.get(name).map_or(0, |field| field.value.parse().unwrap())
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).map_or("", |field| &field.value)
    }
}

fn decode(root: &Path, schema: &str, message: &str, file: &Path) -> Field {
    let mut protoc = Command::new("protoc");
    protoc.arg("-I").arg(root).arg(root.join(schema)).args(["--decode", message]);
    let output = protoc.stdin(File::open(file).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut open = vec![Field::default()];
    for line in std::str::from_utf8(&output.stdout).unwrap().lines().map(str::trim) {
        assert!(!line.starts_with(|c: char| c.is_ascii_digit()), "not in the schema: {line}");
        let field = if let Some((name, value)) = line.split_once(": ") {
            let value = value.trim_matches('"').replace("\\\\", "\\");
            Field { name: name.into(), value, fields: Vec::new() }
        } else if let Some(name) = line.strip_suffix(" {") {
            open.push(Field { name: name.into(), ..Field::default() });
            continue;
        } else {
            open.pop().unwrap()
        };
        open.last_mut().unwrap().fields.push(field);
    }
    open.remove(0)
}

pub fn pprof(file: &Path) -> Option<Field> {
    let root = Path::new("/usr/share/gocode/src/github.com/google/pprof/proto");
    if !have("protoc") {
        return None;
    } else if !root.exists() {
        skip("pprof's schema is not installed");
        return None;
    }
    let unpacked =
        Command::new("gzip").arg("-dc").stdin(File::open(file).unwrap()).output().unwrap();
    assert!(unpacked.status.success());
    let plain = file.with_extension("unpacked");
    fs::write(&plain, unpacked.stdout).unwrap();
    Some(decode(root, "profile.proto", "perftools.profiles.Profile", &plain))
}

/// Perfetto's schema, from a crate that ships it. `cargo info` unpacks a crate without building it.
fn perfetto_schema() -> Option<PathBuf> {
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let sources = home.or_else(|| Some(std::env::home_dir()?.join(".cargo")))?.join("registry/src");
    let find = || {
        let registries = fs::read_dir(&sources).ok()?.flatten();
        registries.map(|it| it.path().join("perfetto_protos-0.51.1")).find(|path| path.exists())
    };
    find().or_else(|| {
        Command::new(env!("CARGO")).args(["info", "perfetto_protos@0.51.1"]).run();
        find()
    })
}

pub fn perfetto(file: &Path) -> Option<Field> {
    let Some(root) = perfetto_schema() else {
        skip("Perfetto's schema cannot be fetched");
        return None;
    };
    let schema = "protos/perfetto/trace/trace.proto";
    have("protoc").then(|| decode(&root, schema, "perfetto.protos.Trace", file))
}
