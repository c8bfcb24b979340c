//! A link between two ports of loopback that can be slowed, silenced or cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

#[derive(Default)]
pub struct State {
    /// The bytes per second that pass towards the host.
    pub rate: Option<usize>,
    /// Nothing passes, and neither side is told, as when a cable is pulled.
    pub silent: bool,
    pub from_host: Vec<u8>,
    pub to_host: Vec<u8>,
    streams: Vec<TcpStream>,
}

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = Arc::downgrade(&relay.state);
        thread::spawn(move || {
            for host in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                let Ok(agent) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                for (from, to, to_host) in [(&host, &agent, false), (&agent, &host, true)] {
                    let [from, to, kept] =
                        [from, to, from].map(|stream| stream.try_clone().unwrap());
                    state.lock().unwrap().streams.push(kept);
                    let state = state.clone();
                    thread::spawn(move || pass(from, to, to_host, &state));
                }
            }
        });
        relay
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Closes every connection so far.
    pub fn cut(&self) {
        self.state().streams.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

fn pass(mut from: TcpStream, mut to: TcpStream, to_host: bool, state: &Mutex<State>) {
    let mut block = [0; 16 << 10];
    while let Ok(len @ 1..) = from.read(&mut block) {
        let mut state = state.lock().unwrap();
        if state.silent {
            continue;
        }
        let rate = state.rate.filter(|_| to_host);
        if to_host { &mut state.to_host } else { &mut state.from_host }
            .extend_from_slice(&block[..len]);
        drop(state);
        if to.write_all(&block[..len]).is_err() {
            break;
        }
        thread::sleep(
            rate.map_or(Duration::ZERO, |rate| Duration::from_secs(len as u64) / rate as u32),
        );
    }
    if !state.lock().unwrap().silent {
        let _ = to.shutdown(Shutdown::Write);
    }
}
