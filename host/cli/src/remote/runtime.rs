//! Runs the tokio runtime, and handles Ctrl-C.

use std::{
    future::pending,
    sync::{
        LazyLock, Once,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::{runtime::Handle, sync::watch};

/// The runtime has its own thread, so that heartbeats continue while a command computes or prints.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("a fresh process has the descriptors for a runtime");
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(pending::<()>()));
    handle
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

static CAUGHT: AtomicBool = AtomicBool::new(false);
static COUNT: LazyLock<watch::Sender<u32>> = LazyLock::new(|| watch::Sender::new(0));

/// While this value exists, Ctrl-C, SIGTERM and SIGHUP are events. At other times they end the
/// program.
pub struct Interrupts(watch::Receiver<u32>);

impl Interrupts {
    /// Starts to catch the signals. It must be called inside [`block_on`].
    pub fn catch() -> Self {
        static LISTEN: Once = Once::new();
        COUNT.send_replace(0);
        let interrupts = Self(COUNT.subscribe());
        CAUGHT.store(true, Ordering::SeqCst);
        LISTEN.call_once(listen);
        interrupts
    }

    /// Waits for the next interrupt, and returns how many there have been.
    pub async fn next(&mut self) -> u32 {
        let _ = self.0.changed().await;
        *self.0.borrow_and_update()
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        CAUGHT.store(false, Ordering::SeqCst);
    }
}

/// Whether the program runs under `nohup`, where a run must go on after SIGHUP.
#[cfg(unix)]
#[allow(unsafe_code)]
fn ignores_hangup() -> bool {
    // SAFETY: the call only stores the current action in `action`, which is plain data.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn listen() {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        let hangup = (!ignores_hangup()).then(|| (signal(SignalKind::hangup()), 129));
        [(signal(SignalKind::interrupt()), 130), (signal(SignalKind::terminate()), 143)]
            .into_iter()
            .chain(hangup)
    };
    #[cfg(windows)]
    let signals = [(tokio::signal::windows::ctrl_c(), 130)];
    for (signal, status) in signals {
        let Ok(mut signal) = signal else { continue };
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                // tokio cannot restore a signal's default action, so this imitates it.
                if !CAUGHT.load(Ordering::SeqCst) {
                    std::process::exit(status);
                }
                COUNT.send_modify(|count| *count += 1);
                // `timeout` signals both its child and the process group. Signals that arrive so
                // close together count as one.
                let pause = tokio::time::sleep(std::time::Duration::from_millis(200));
                tokio::select! {
                    () = pause => {}
                    () = async { while signal.recv().await.is_some() {} } => {}
                }
            }
        });
    }
}
