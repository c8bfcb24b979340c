//! Reads a text file of any size in bounded memory.

use super::ReadableFile;

const LONGEST: usize = 64 << 10;

pub struct LineReader {
    source: Box<dyn ReadableFile>,
    buffer: Vec<u8>,
    used: usize,
    line: String,
}

impl LineReader {
    pub fn new(source: Box<dyn ReadableFile>) -> Self {
        Self { source, buffer: Vec::new(), used: 0, line: String::new() }
    }

    /// The next whole line, without its ending. After `None`, a file that grows gives more.
    pub fn next_line(&mut self) -> Option<&str> {
        loop {
            let rest = &self.buffer[self.used..];
            if let Some(len) = rest.iter().position(|&byte| byte == b'\n') {
                self.line.clear();
                self.line.push_str(&String::from_utf8_lossy(&rest[..len]));
                self.used += len + 1;
                return Some(&self.line);
            }
            self.buffer.drain(..std::mem::take(&mut self.used));
            self.buffer.truncate(LONGEST);
            let mut block = [0; 4096];
            let len = self.source.read(&mut block).ok().filter(|&len| len > 0)?;
            self.buffer.extend_from_slice(&block[..len]);
        }
    }
}
