//! Turns SIGBUS into a message. Inputs are mapped into memory, so the kernel sends that signal if
//! a file shrinks, or its disk fails, while it is being read.
#![allow(unsafe_code)]

const MESSAGE: &str = "\
coretrail: an input file became shorter or unreadable while it was being read
  fix: wait until nothing writes to the file, or work on a copy of it, and run this again
";

extern "C" fn report(_: libc::c_int) {
    // SAFETY: both calls are async-signal-safe, and the pointer and the length describe `MESSAGE`.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(1);
    }
}

/// Makes SIGBUS end the program with a message and exit code 1.
pub fn explain_from_now_on() {
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::signal(libc::SIGBUS, report as extern "C" fn(libc::c_int) as usize) };
}
