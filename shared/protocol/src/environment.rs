//! Settings from the environment.

use std::{env, path::PathBuf};

/// The path in a variable. An empty one counts as unset.
pub fn path_in_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
