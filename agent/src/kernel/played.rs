//! A scripted kernel, for tests of devices that cannot be booted. No program links it.
//!
//! `/sys`, `/dev`, `/system` and `/proc` hold only what the test puts there. Other files, and the
//! `/proc/PID` of processes that the test does not play, are the real ones: the measured command
//! really runs.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    os::fd::RawFd,
    rc::{Rc, Weak},
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Instant,
};

use coretrail_format::records::TraceClock;
use memmap2::{MmapOptions, MmapRaw};

use super::{
    Attr, AuxRing, EventControl, Kernel, PerfEvent, ReadableFile, Recipient, RecordRing, System,
    abi::{flag, page},
    linux,
    ring::SharedMemory,
};

const PAGE: usize = 4096;

/// What the agent is about to do. A hook that returns an error makes the call fail with it.
#[derive(Clone, Copy)]
pub enum KernelCall<'a> {
    Open(&'a Rc<PlayedEvent>),
    /// Comes before [`PlayedEvent::enabled`] changes.
    Control(&'a Rc<PlayedEvent>, EventControl),
    /// The read then returns [`PlayedEvent::words`].
    Read(&'a Rc<PlayedEvent>),
    Map(&'a Rc<PlayedEvent>, usize),
    MapAux(&'a Rc<PlayedEvent>, usize),
    Filter(&'a Rc<PlayedEvent>, &'a str),
    /// With the path's links resolved.
    OpenFile(&'a str),
    Write(&'a str, &'a str),
    Run(&'a [&'a str]),
}

type Hook = Rc<dyn Fn(&PlayedKernel, KernelCall<'_>) -> io::Result<()>>;

pub fn errno<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

/// Clones share one kernel.
#[derive(Clone)]
pub struct PlayedKernel {
    pub system: System,
    state: Rc<PlayedState>,
}

struct PlayedState {
    files: RefCell<BTreeMap<String, Vec<u8>>>,
    links: RefCell<BTreeMap<String, String>>,
    properties: RefCell<BTreeMap<String, String>>,
    claims: RefCell<BTreeMap<String, Weak<()>>>,
    events: RefCell<Vec<Rc<PlayedEvent>>>,
    hooks: RefCell<Vec<Hook>>,
    booted: Instant,
    state_dir: String,
}

impl Drop for PlayedState {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.state_dir);
    }
}

impl PlayedKernel {
    /// An AArch64 device with `cpus` CPUs online, seen by root, on which every event opens.
    pub fn new(cpus: u32) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name =
            format!("coretrail-played-{}-{}", std::process::id(), COUNT.fetch_add(1, SeqCst));
        let state = PlayedState {
            files: RefCell::default(),
            links: RefCell::default(),
            properties: RefCell::default(),
            claims: RefCell::default(),
            events: RefCell::default(),
            hooks: RefCell::default(),
            booted: Instant::now(),
            state_dir: std::env::temp_dir().join(name).to_string_lossy().into(),
        };
        let system = System {
            release: "6.12.0".into(),
            machine: "aarch64".into(),
            host_name: "played".into(),
            page_size: PAGE,
            uid: 0,
            memlock: None,
        };
        let played = Self { system, state: Rc::new(state) };
        for list in ["online", "present"] {
            played.file(&format!("/sys/devices/system/cpu/{list}"), format!("0-{}\n", cpus - 1));
        }
        played.file("/proc/sys/kernel/perf_event_paranoid", "2\n");
        played.file("/proc/sys/kernel/perf_event_mlock_kb", "516\n");
        played.link("/proc/self/ns/pid", "pid:[4026531836]");
        played
    }

    /// Creates or replaces a file. Its folders exist through it.
    pub fn file(&self, path: &str, content: impl Into<Vec<u8>>) {
        let path = self.resolve(path);
        self.state.files.borrow_mut().insert(path, content.into());
    }

    /// Creates a symbolic link to the absolute path `target`.
    pub fn link(&self, path: &str, target: &str) {
        let path = self.resolve_parent(path);
        self.state.links.borrow_mut().insert(path, target.into());
    }

    /// Removes a file, a link or a whole folder.
    pub fn remove(&self, path: &str) {
        let path = self.resolve_parent(path);
        let keep = |other: &str| other != path && !other.starts_with(&format!("{path}/"));
        self.state.files.borrow_mut().retain(|other, _| keep(other));
        self.state.links.borrow_mut().retain(|other, _| keep(other));
    }

    /// Sets an Android property, which also makes this an Android device.
    pub fn set_property(&self, name: &str, value: &str) {
        self.file("/system/bin/getprop", "");
        self.state.properties.borrow_mut().insert(name.into(), value.into());
    }

    /// Adds a hook. Hooks run in the order in which they were added, until one fails.
    pub fn on(&self, hook: impl Fn(&PlayedKernel, KernelCall<'_>) -> io::Result<()> + 'static) {
        self.state.hooks.borrow_mut().push(Rc::new(hook));
    }

    /// Every event that was opened, in order, closed ones too.
    pub fn events(&self) -> Vec<Rc<PlayedEvent>> {
        self.state.events.borrow().clone()
    }

    /// Every file, to compare the device before and after.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        self.state.files.borrow().clone()
    }

    fn call(&self, call: KernelCall<'_>) -> io::Result<()> {
        let hooks = self.state.hooks.borrow().clone();
        hooks.iter().try_for_each(|hook| hook(self, call))
    }

    fn resolve(&self, path: &str) -> String {
        path.split('/').filter(|part| !part.is_empty()).fold(String::new(), |so_far, part| {
            if part == ".." {
                return so_far.rsplit_once('/').unwrap_or_default().0.into();
            }
            let next = format!("{so_far}/{part}");
            let target = self.state.links.borrow().get(&next).cloned();
            target.map_or(next, |target| self.resolve(&target))
        })
    }

    fn resolve_parent(&self, path: &str) -> String {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        format!("{}/{name}", self.resolve(parent))
    }

    fn children(&self, resolved: &str) -> Vec<String> {
        let prefix = format!("{resolved}/");
        let files = self.state.files.borrow();
        let links = self.state.links.borrow();
        let child = |path: &String| Some(path.strip_prefix(&prefix)?.split('/').next()?.to_owned());
        let mut names: Vec<_> =
            files.range(prefix.clone()..).map_while(|(path, _)| child(path)).collect();
        names.extend(links.range(prefix.clone()..).map_while(|(path, _)| child(path)));
        names.sort();
        names.dedup();
        names
    }

    fn is_real(&self, path: &str) -> bool {
        let mut parts = path.split('/').skip(1);
        match (parts.next(), parts.next()) {
            (Some("proc"), Some(pid)) if pid == "self" || pid.parse::<u32>().is_ok() => {
                self.children(&format!("/proc/{pid}")).is_empty()
            }
            (top, _) => !matches!(top, Some("sys" | "proc" | "dev" | "system")),
        }
    }

    fn event_behind(&self, event: &dyn PerfEvent) -> Rc<PlayedEvent> {
        self.state.events.borrow()[(-2 - event.fd()) as usize].clone()
    }
}

impl Kernel for PlayedKernel {
    fn system(&self) -> &System {
        &self.system
    }

    fn now(&self) -> u64 {
        1_000_000_000 + self.state.booted.elapsed().as_nanos() as u64
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn ReadableFile>> {
        let path = self.resolve(path);
        self.call(KernelCall::OpenFile(&path))?;
        match self.state.files.borrow().get(&path) {
            Some(bytes) => Ok(Box::new(io::Cursor::new(bytes.clone()))),
            None if self.is_real(&path) => linux::open(&path),
            None => errno(libc::ENOENT),
        }
    }

    fn write(&self, path: &str, value: &str) -> io::Result<()> {
        let path = self.resolve(path);
        if !self.state.files.borrow().contains_key(&path) {
            return errno(libc::ENOENT);
        }
        self.call(KernelCall::Write(&path, value))?;
        self.file(&path, format!("{value}\n"));
        Ok(())
    }

    fn write_and_hold(&self, path: &str, value: &[u8]) -> io::Result<Box<dyn Any>> {
        self.call(KernelCall::Write(&self.resolve(path), &String::from_utf8_lossy(value)))?;
        self.claim(path).map_err(|_| io::ErrorKind::ResourceBusy.into())
    }

    fn list(&self, path: &str) -> Vec<String> {
        let path = self.resolve(path);
        let names = self.children(&path);
        if names.is_empty() && self.is_real(&path) { linux::list(&path) } else { names }
    }

    fn read_link(&self, path: &str) -> Option<String> {
        let path = self.resolve_parent(path);
        let real = || Some(std::fs::read_link(&path).ok()?.to_string_lossy().into());
        let played = self.state.links.borrow().get(&path).cloned();
        played.or_else(|| self.is_real(&path).then(real)?)
    }

    fn exists(&self, path: &str) -> bool {
        let path = self.resolve(path);
        self.state.files.borrow().contains_key(&path)
            || !self.children(&path).is_empty()
            || self.is_real(&path) && std::fs::metadata(&path).is_ok()
    }

    fn claim(&self, path: &str) -> Result<Box<dyn Any>, u32> {
        let mut claims = self.state.claims.borrow_mut();
        let slot = claims.entry(self.resolve(path)).or_default();
        if slot.strong_count() > 0 {
            return Err(std::process::id());
        }
        let claim = Rc::new(());
        *slot = Rc::downgrade(&claim);
        Ok(Box::new(claim))
    }

    fn state_dir(&self) -> io::Result<String> {
        std::fs::create_dir_all(&self.state.state_dir)?;
        Ok(self.state.state_dir.clone())
    }

    fn run(&self, command: &[&str]) -> io::Result<String> {
        self.call(KernelCall::Run(command))?;
        let mut output = None;
        match *command {
            ["/system/bin/getprop", name] => {
                output = self.state.properties.borrow().get(name).cloned();
            }
            ["/system/bin/setprop", name, value] => self.set_property(name, value),
            _ => {}
        }
        Ok(output.unwrap_or_default())
    }

    fn open_event(
        &self,
        attr: &Attr,
        pid: i32,
        cpu: i32,
        leader: Option<&dyn PerfEvent>,
    ) -> io::Result<Box<dyn PerfEvent>> {
        let event = Rc::new(PlayedEvent {
            id: self.state.events.borrow().len() as u64 + 1,
            attr: *attr,
            pid,
            cpu,
            leader: leader.map(|leader| self.event_behind(leader)),
            enabled: Cell::new(!attr.has(flag::DISABLED)),
            ..PlayedEvent::default()
        });
        self.call(KernelCall::Open(&event))?;
        self.state.events.borrow_mut().push(event.clone());
        Ok(Box::new(Handle { kernel: self.clone(), event }))
    }
}

/// The kernel's side of an event.
#[derive(Default)]
pub struct PlayedEvent {
    pub id: u64,
    pub attr: Attr,
    pub pid: i32,
    pub cpu: i32,
    pub leader: Option<Rc<PlayedEvent>>,
    pub enabled: Cell<bool>,
    pub closed: Cell<bool>,
    /// What a read returns. A buffer that is too short gets ENOSPC.
    pub words: RefCell<Vec<u64>>,
    ring: RefCell<Option<SharedMemory>>,
    aux: RefCell<Option<(SharedMemory, bool)>>,
}

impl PlayedEvent {
    /// Appends a record, padded to whole words. False if there is no ring, or no room.
    pub fn push(&self, kind: u32, misc: u16, body: &[u8]) -> bool {
        let Some(ring) = &*self.ring.borrow() else { return false };
        let size = 8 + body.len().next_multiple_of(8);
        let mut record = [&kind.to_ne_bytes()[..], &misc.to_ne_bytes()].concat();
        record.extend((size as u16).to_ne_bytes().iter().chain(body));
        record.resize(size, 0);
        let head = ring.word(page::DATA_HEAD).load(SeqCst);
        let used = (head - ring.word(page::DATA_TAIL).load(SeqCst)) as usize;
        let fits = used + size <= ring.0.len() - PAGE;
        if fits {
            ring.store(PAGE, head, &record);
            ring.word(page::DATA_HEAD).store(head + size as u64, SeqCst);
        }
        fits
    }

    /// Appends the newest bytes of `data` that fit to the AUX ring; returns where, and how many.
    pub fn push_aux(&self, data: &[u8]) -> Option<(u64, u64)> {
        let (ring, (aux, overwrite)) = (self.ring.borrow().clone()?, self.aux.borrow().clone()?);
        let head = ring.word(page::AUX_HEAD).load(SeqCst);
        let used = if overwrite { 0 } else { head - ring.word(page::AUX_TAIL).load(SeqCst) };
        let kept = &data[data.len().saturating_sub(aux.0.len() - used as usize)..];
        aux.store(0, head, kept);
        ring.word(page::AUX_HEAD).store(head + kept.len() as u64, SeqCst);
        Some((head, kept.len() as u64))
    }

    pub fn overwrites_aux(&self) -> bool {
        self.aux.borrow().as_ref().is_some_and(|aux| aux.1)
    }

    /// Publishes a clock conversion in the control page.
    pub fn set_clock(&self, clock: TraceClock) {
        let Some(ring) = &*self.ring.borrow() else { return };
        for (offset, value) in [
            (page::CAPABILITIES, page::CAP_USER_TIME_ZERO | page::CAP_USER_TIME_SHORT),
            (
                page::TIME_SCALE,
                u64::from(clock.time_mult) << 32 | u64::from(clock.time_shift) << 16,
            ),
            (page::TIME_ZERO, clock.time_zero),
            (page::TIME_CYCLES, clock.time_cycles),
            (page::TIME_MASK, clock.time_mask),
        ] {
            ring.word(offset).store(value, SeqCst);
        }
    }
}

/// The agent's side of an event.
struct Handle {
    kernel: PlayedKernel,
    event: Rc<PlayedEvent>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.event.closed.set(true);
        self.event.enabled.set(false);
    }
}

fn memory(bytes: usize) -> io::Result<MmapRaw> {
    Ok(MmapOptions::new().len(bytes).map_anon()?.into())
}

impl PerfEvent for Handle {
    fn fd(&self) -> RawFd {
        -1 - self.event.id as RawFd
    }

    fn control(&self, control: EventControl, group: bool) -> io::Result<()> {
        self.kernel.call(KernelCall::Control(&self.event, control))?;
        if control != EventControl::Reset {
            self.event.enabled.set(control == EventControl::Enable);
            for member in if group { self.kernel.events() } else { Vec::new() } {
                if member.leader.as_ref().is_some_and(|leader| leader.id == self.event.id) {
                    member.enabled.set(control == EventControl::Enable);
                }
            }
        }
        Ok(())
    }

    fn id(&self) -> io::Result<u64> {
        Ok(self.event.id)
    }

    fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        self.kernel.call(KernelCall::Read(&self.event))?;
        let answer = self.event.words.borrow();
        let Some(words) = words.get_mut(..answer.len()) else { return errno(libc::ENOSPC) };
        words.copy_from_slice(&answer);
        Ok(answer.len())
    }

    fn set_filter(&self, filter: &str) -> io::Result<()> {
        self.kernel.call(KernelCall::Filter(&self.event, filter))
    }

    fn set_output(&self, owner: &dyn PerfEvent) -> io::Result<()> {
        let owner = self.kernel.event_behind(owner);
        self.event.ring.replace(owner.ring.borrow().clone());
        self.event.aux.replace(owner.aux.borrow().clone());
        Ok(())
    }

    fn signal_on_sample(&self, _: Recipient, _: i32) -> io::Result<()> {
        Ok(())
    }

    fn map(&self, bytes: usize) -> io::Result<RecordRing> {
        if !bytes.is_power_of_two() || bytes < PAGE {
            return errno(libc::EINVAL);
        }
        self.kernel.call(KernelCall::Map(&self.event, bytes))?;
        let ring = RecordRing::new(memory(PAGE + bytes)?, PAGE);
        self.event.ring.replace(Some(ring.memory.clone()));
        Ok(ring)
    }

    fn map_aux(&self, ring: &RecordRing, bytes: usize, overwrite: bool) -> io::Result<AuxRing> {
        if !bytes.is_power_of_two() || bytes < PAGE {
            return errno(libc::EINVAL);
        }
        self.kernel.call(KernelCall::MapAux(&self.event, bytes))?;
        let aux = AuxRing::new(memory(bytes)?, ring);
        self.event.aux.replace(Some((aux.memory.clone(), overwrite)));
        Ok(aux)
    }
}
