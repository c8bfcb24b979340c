//! The jobs with which an agent in Android's shell opens the way to an app.
//!
//! Only the app's own user may observe it, and only the shell may change settings and launch it. So
//! a second agent runs as the app, while the first one holds the settings until its session ends.

use coretrail_format::capture::Record;
use serde::{Deserialize, Serialize};

/// An app as it is installed for one of Android's users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct App {
    pub package: String,
    pub user: u32,
}

/// Finds out how an app can be observed, and prepares that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrepareApp {
    pub package: String,
    pub user: Option<u32>,
    /// Whether to stop the app, so that its next start can be observed.
    pub restart: bool,
}

/// How an app can be observed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AppAccess {
    /// This agent is root, and can do it itself.
    Direct,
    /// The app is debuggable. `run-as` starts the agent that has been put in its folder under this name.
    RunAs(App, String),
    /// The app is only profileable, so Android lets nothing but its own simpleperf in.
    Simpleperf(App),
}

/// Starts an app's main activity, or brings it to the front.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchApp(pub App);

/// Records an app with `simpleperf record` and these arguments, until that ends or the job is stopped.
/// The result is the path of the file, which is removed at the end of the session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordWithSimpleperf {
    pub app: App,
    pub arguments: Vec<String>,
}

/// From an agent that runs as an app: it is ready, and the host must now have the app launched.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AwaitsApp;

impl Record for AwaitsApp {
    const KIND: u16 = 0x800b;
}
