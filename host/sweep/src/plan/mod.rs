//! Reads the plan of a sweep. `docs/sweeps.md` lists its keys.

mod fields;
mod job;
mod model;
mod read;
#[cfg(test)]
mod tests;

use std::{fs::File, io::Read, path::Path};

use coretrail_format::Failure;

pub(crate) use job::RunJob;
pub(crate) use model::{Cooldown, EventSet, PlanWorkload, Push, Stage, frequency_name};
pub use model::{MeasureMode, SweepPlan};

const MAX_PLAN_BYTES: u64 = 4 << 20;

impl SweepPlan {
    /// Reads and checks the plan at `path`, and the files that it pushes. It needs no device.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_PLAN_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| Failure::file("read", path, &error))?;
        if bytes.len() as u64 > MAX_PLAN_BYTES {
            let cause =
                format!("{} is larger than 4 MiB, which is too large for a plan", path.display());
            return Err(Failure::new(cause, "name the plan's TOML file"));
        }
        Self::parse(&bytes, path)
    }

    /// Parses and checks a plan. Messages refer to it as `path`, and relative paths in it start
    /// from the folder of `path`.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, Failure> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let plan = match is_malformed {
            true => Err(fields::Mistake {
                at: text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0),
                cause: "this is not UTF-8 text".into(),
                remedy: "save the plan as UTF-8".into(),
            }),
            false => read::plan(&text, path.parent().unwrap_or(path)),
        };
        plan.map_err(|mistake| {
            let before = &text.as_bytes()[..mistake.at.min(text.len())];
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            let cause = format!("{}, line {line}: {}", path.display(), mistake.cause);
            Failure::new(cause, mistake.remedy)
        })
    }
}
