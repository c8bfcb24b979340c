//! Writes small perf.data files in forms that the corpus lacks.

pub const IP_TID: u64 = 0b11;
pub const TIME: u64 = 1 << 2;
pub const READ: u64 = 1 << 4;
pub const CALLCHAIN: u64 = 1 << 5;
pub const ID: u64 = 1 << 6;
pub const BRANCH_STACK: u64 = 1 << 11;
pub const REGS_USER: u64 = 1 << 12;
pub const STACK_USER: u64 = 1 << 13;

pub const KERNEL: u16 = 1;
pub const USER: u16 = 2;
pub const PID: u32 = 42;

/// A recording has one event for each ID. Records other than samples have no `sample_id` fields, as
/// before Linux 2.6.38.
#[derive(Clone)]
pub struct Writer {
    pub big_endian: bool,
    pub attr_len: usize,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub ids: Vec<u64>,
    pub records: Vec<u8>,
}

impl Writer {
    pub fn new() -> Self {
        Self {
            big_endian: false,
            attr_len: 128,
            sample_type: IP_TID,
            read_format: 0,
            branch_sample_type: 0,
            user_registers: 0,
            ids: vec![1],
            records: Vec::new(),
        }
    }

    fn number(&self, value: u64, len: usize) -> Vec<u8> {
        let mut bytes = value.to_le_bytes()[..len].to_vec();
        if self.big_endian {
            bytes.reverse();
        }
        bytes
    }

    pub fn words(&self, words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.number(word, 8)).collect()
    }

    fn thread(&self, pid: u32) -> Vec<u8> {
        self.number(pid.into(), 4).repeat(2)
    }

    pub fn record(&mut self, kind: u32, misc: u16, parts: &[&[u8]]) -> &mut Self {
        let mut body = parts.concat();
        body.resize(body.len().next_multiple_of(8), 0);
        let header = [
            self.number(kind.into(), 4),
            self.number(misc.into(), 2),
            self.number(body.len() as u64 + 8, 2),
        ];
        self.records.extend(header.concat().iter().chain(&body));
        self
    }

    pub fn map(&mut self, mode: u16, [start, len, offset]: [u64; 3], path: &str) -> &mut Self {
        let thread = self.thread(if mode == KERNEL { u32::MAX } else { PID });
        self.record(1, mode, &[&thread, &self.words(&[start, len, offset]), path.as_bytes(), &[0]])
    }

    pub fn exec(&mut self, name: &str) -> &mut Self {
        self.record(3, 1 << 13, &[&self.thread(PID), name.as_bytes(), &[0]])
    }

    pub fn build_id(&mut self, path: &str, id: &[u8]) -> &mut Self {
        let mut padded = id.to_vec();
        padded.resize(24, 0);
        self.record(67, USER, &[&[0; 4], &padded, path.as_bytes(), &[0]])
    }

    /// Writes a sample record. `rest` holds the fields that follow the thread ID.
    pub fn sample(&mut self, mode: u16, ip: u64, rest: &[u64]) -> &mut Self {
        self.record(9, mode, &[&self.words(&[ip]), &self.thread(PID), &self.words(rest)])
    }

    fn attr(&self, index: usize) -> Vec<u8> {
        let fields = self.words(&[index as u64, 1000, self.sample_type, self.read_format]);
        let mut attr = [self.number(0, 4), self.number(self.attr_len as u64, 4), fields].concat();
        attr.resize(72, 0);
        attr.extend(self.words(&[self.branch_sample_type, self.user_registers]));
        attr.resize(self.attr_len, 0);
        attr
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut head = Self { records: Vec::new(), ..self.clone() };
        for (index, &id) in self.ids.iter().enumerate() {
            head.record(64, 0, &[&self.attr(index), &self.words(&[id])]);
        }
        [self.words(&[u64::from_le_bytes(*b"PERFILE2"), 16]), head.records, self.records.clone()]
            .concat()
    }

    pub fn file(&self) -> Vec<u8> {
        let count = self.ids.len() as u64;
        let entry = self.attr_len as u64 + 16;
        let attrs = 104 + count * 8;
        let len = self.records.len() as u64;
        let magic = u64::from_le_bytes(*b"PERFILE2");
        let mut file =
            self.words(&[magic, 104, entry, attrs, count * entry, attrs + count * entry, len]);
        file.resize(104, 0);
        file.extend(self.words(&self.ids));
        for index in 0..self.ids.len() {
            file.extend([self.attr(index), self.words(&[104 + index as u64 * 8, 8])].concat());
        }
        [file, self.records.clone()].concat()
    }
}
