//! Starts and stops QEMU.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::layout::{Cluster, LINUX_MIB, Layout, RAM_MIB};
use crate::system::{Daemon, Folder, free_port, memory_file, run};
use crate::{AdbServer, Options, Quirk, Soc, device_tree, truth};

/// This allows for a very busy machine. On an idle one, a boot takes seconds.
const BOOT_LIMIT: Duration = Duration::from_secs(600);
/// What the guest's `init` prints once `adbd` listens.
const READY: &str = "board: ready";

/// A virtual board. It is switched off when this is dropped.
pub struct Board {
    running: Option<(Daemon, File)>,
    parts: PathBuf,
    options: Options,
    layout: Layout,
    port: u16,
    folder: Folder,
}

impl Board {
    /// Boots a board from `parts`, the folder that `scripts/board prepare` fills, and connects
    /// `adb` to it.
    pub fn boot(parts: &Path, options: Options, adb: &AdbServer) -> io::Result<Self> {
        let layout = Layout::new(options.soc, options.cpus)
            .ok_or_else(|| io::Error::other("a board has 1, 2, 4, 6 or 8 CPUs"))?;
        let (port, folder) = (free_port()?, Folder::new()?);
        let mut board =
            Self { running: None, parts: parts.to_owned(), options, layout, port, folder };
        board.write_device_tree()?;
        board.power_on(adb.port())?;
        Ok(board)
    }

    /// The board's adb serial. It stays the same after a power cycle.
    pub fn serial(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The folder that contains `console.log` and the ground truth.
    pub fn folder(&self) -> &Path {
        &self.folder.0
    }

    /// Cuts the power. The guest's files are lost.
    pub fn power_off(&mut self) {
        self.running = None;
    }

    /// Boots the board from the start, and connects the adb server on `adb_port` to it.
    pub fn power_on(&mut self, adb_port: u16) -> io::Result<()> {
        self.power_off();
        let _ = fs::remove_file(self.folder().join(truth::SOCKET));
        let ram = memory_file(RAM_MIB << 20)?;
        let log = self.folder().join("console.log");
        let mut qemu = Daemon::spawn(self.boot_command(&ram), &log)?;
        let console = || String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        qemu.wait_until(BOOT_LIMIT, || console().contains(READY)).map_err(|error| {
            io::Error::other(format!("the board did not boot: {error}\n{}", console()))
        })?;
        // That thread fires the guest's timers. On a host with few cores it could otherwise wait for
        // milliseconds, while the guest's CPUs run on.
        qemu.favour_first_thread();
        self.running = Some((qemu, ram));
        self.connect(adb_port)
    }

    /// Connects the adb server on `adb_port` to the board. Several servers may be connected.
    pub fn connect(&mut self, adb_port: u16) -> io::Result<()> {
        let serial = self.serial();
        let adb = |arguments: &[&str]| run(AdbServer::client(adb_port).args(arguments));
        let (qemu, _) =
            self.running.as_mut().ok_or_else(|| io::Error::other("the board is off"))?;
        // After a power cycle, the server still holds the dead connection.
        let _ = adb(&["disconnect", &serial]);
        let online = || {
            let _ = adb(&["connect", &serial]);
            adb(&["-s", &serial, "get-state"]).is_ok_and(|state| state.trim() == "device")
        };
        qemu.wait_until(BOOT_LIMIT, online)
            .map_err(|error| io::Error::other(format!("adb cannot reach the board: {error}")))
    }

    /// A QEMU command with the options that determine the machine's device tree.
    fn qemu(&self) -> Command {
        let folder = self.parts.join(self.options.soc.qemu_folder());
        let (cpus, clusters) = (self.layout.cpus(), self.layout.clusters().len());
        let mut command = Command::new(folder.join("qemu-system-aarch64"));
        command.env("LD_LIBRARY_PATH", folder.join("lib")).env("QEMU_MODULE_DIR", &folder);
        command.current_dir(self.folder());
        command.args(["-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"]);
        let (machine, cpu) = match self.options.soc {
            Soc::Armv8 => ("virt", "cortex-a53"),
            // The architected algorithm for pointer authentication is very slow to emulate.
            Soc::Armv9 => ("virt,virtualization=on", "neoverse-n2,pauth-impdef=on"),
        };
        command.args(["-machine", machine, "-cpu", cpu, "-m", &format!("{RAM_MIB}M")]);
        command.args([
            "-smp",
            &format!("{cpus},sockets=1,clusters={clusters},cores={}", cpus / clusters),
        ]);
        command
    }

    fn write_device_tree(&self) -> io::Result<()> {
        let dtc = |arguments: &[&str]| {
            run(Command::new("dtc").current_dir(self.folder()).arg("-q").args(arguments))
        };
        run(self.qemu().args(["-machine", "dumpdtb=virt.dtb"]))?;
        let source = dtc(&["-I", "dtb", "-O", "dts", "virt.dtb"])?
            + &device_tree::additions(self.layout, self.has(Quirk::ScatterGather));
        fs::write(self.folder().join("board.dts"), source)?;
        dtc(&["-O", "dtb", "-o", "board.dtb", "board.dts"]).map(drop)
    }

    fn boot_command(&self, ram: &File) -> Command {
        let Options { soc, kernel, cpus, icount, android, .. } = self.options;
        let images = self.parts.join(format!("linux-{}", kernel.version()));
        let ram = format!("/proc/{}/fd/{}", std::process::id(), ram.as_raw_fd());
        // In QEMU's option lists, a comma is written twice.
        let model = self.parts.join("model.so").to_string_lossy().replace(',', ",,");
        // With KASLR, the drivers can be anywhere, so the model has to watch all of the kernel.
        let modules_end = if self.has(Quirk::Kaslr) { u64::MAX } else { kernel.modules_end() };
        let (soc, slow_bus) = (soc.name(), self.has(Quirk::SlowBus));

        let mut command = self.qemu();
        command.args(["-serial", "stdio", "-dtb", "board.dtb", "-machine", "memory-backend=ram"]);
        command.args([
            "-object",
            &format!("memory-backend-file,id=ram,size={RAM_MIB}M,mem-path={ram},share=on"),
        ]);
        command.args([
            "-plugin",
            &format!(
                "{model},ram={ram},folder=.,soc={soc},cpus={cpus},modules-end={modules_end:x},\
                 slow-bus={slow_bus}"
            ),
        ]);
        // adbd gives anyone a root shell. So the guest gets no access to the network, and its port
        // is open only on loopback.
        command.args([
            "-netdev",
            &format!("user,id=net,restrict=on,hostfwd=tcp:{}-:5555", self.serial()),
        ]);
        command.args(["-device", "virtio-net-device,netdev=net"]);
        let initrd = if android { "initrd-android" } else { "initrd" };
        command.arg("-kernel").arg(images.join("Image")).arg("-initrd").arg(images.join(initrd));
        command.args(["-append", &self.kernel_arguments()]);
        if icount {
            command.args(["-icount", "shift=0"]);
        }
        command
    }

    fn kernel_arguments(&self) -> String {
        // The model keeps its registers above Linux's RAM.
        let mut arguments = format!("console=ttyAMA0 quiet panic=-1 mem={LINUX_MIB}M");
        // A busy host can stall the guest for seconds, which must not look like a lock-up.
        arguments += " nowatchdog rcupdate.rcu_cpu_stall_suppress=1";
        // These only save time.
        arguments += " cryptomgr.notests init_on_alloc=0 lsm=capability audit=0 kvm-arm.mode=none";
        if !self.has(Quirk::Kaslr) {
            arguments += " nokaslr";
        }
        if self.has(Quirk::MixedCores) {
            // The kernel passes this to `init` as a variable.
            let big = (0..self.layout.cpus())
                .filter(|&cpu| self.layout.cluster_of(cpu) == Cluster::Big)
                .map(|cpu| cpu.to_string());
            arguments += &format!(" big_cpus={}", big.collect::<Vec<_>>().join(","));
        }
        arguments
    }

    fn has(&self, quirk: Quirk) -> bool {
        self.options.quirks.contains(&quirk)
    }
}
