//! Parses and prints the addresses of devices.

use std::{fmt, str::FromStr};

/// Names a device and the way to reach it, as `--device` does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceAddress {
    /// `adb[:SERIAL][@HOST:PORT]` is a device that adb reaches.
    Adb {
        /// The device's serial. Without one, the device is chosen as adb would choose it.
        serial: Option<String>,
        /// The adb server that has the device, if that is not the default one.
        server: Option<AdbServer>,
    },
    /// `tcp:HOST:PORT` is a device on which `coretrail-agent serve` listens.
    Tcp {
        /// The device's host name or IP address.
        host: String,
        /// The port on which the agent listens.
        port: u16,
    },
    /// `ssh:[USER@]HOST[:PORT]` is a device that ssh reaches. `HOST` may be a name from the user's
    /// ssh configuration.
    Ssh(String),
    /// `local[:LABEL]` is this machine. A label lets a plan name it more than once.
    Local(Option<String>),
}

/// The network address of an adb server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AdbServer {
    /// The server's host name or IP address.
    pub host: String,
    /// The port on which it listens.
    pub port: u16,
}

impl AdbServer {
    /// Reads `HOST:PORT` or `[IPV6]:PORT`.
    pub fn parse(text: &str) -> Option<Self> {
        host_and_port(text).map(|(host, port)| Self { host, port })
    }
}

/// adb's server listens here unless it is told otherwise.
impl Default for AdbServer {
    fn default() -> Self {
        Self { host: "127.0.0.1".into(), port: 5037 }
    }
}

const FORMS: &str = "adb, adb:SERIAL, tcp:HOST:PORT, ssh:HOST or local";

/// Splits `HOST:PORT` or `[IPV6]:PORT`.
pub(crate) fn host_and_port(text: &str) -> Option<(String, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?,
        None if host.contains(':') => return None,
        None => host,
    };
    let port = port.parse().ok().filter(|&port| port != 0)?;
    (!host.is_empty()).then(|| (host.into(), port))
}

impl FromStr for DeviceAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_at(text.find([':', '@']).unwrap_or(text.len()));
        let name = rest.strip_prefix("://").or(rest.strip_prefix(':')).unwrap_or(rest);
        // ssh or adb would read a name that starts with `-` as an option.
        if name.starts_with('-') || name.contains(char::is_control) {
            return Err("a device's name cannot begin with '-' or hold control characters".into());
        }
        let given = |name: &str| (!name.is_empty()).then(|| name.to_owned());
        match scheme.to_ascii_lowercase().as_str() {
            _ if name.is_empty() && !rest.is_empty() => Err(format!("a name must follow '{text}'")),
            "adb" => match name.rsplit_once('@') {
                Some((serial, server)) => {
                    let server = AdbServer::parse(server)
                        .ok_or("expected adb:SERIAL@HOST:PORT, such as adb:1A2B@rack:5037")?;
                    Ok(Self::Adb { serial: given(serial), server: Some(server) })
                }
                None => Ok(Self::Adb { serial: given(name), server: None }),
            },
            "tcp" => {
                let (host, port) = host_and_port(name).ok_or("expected tcp:HOST:PORT")?;
                Ok(Self::Tcp { host, port })
            }
            "ssh" => given(name).map(Self::Ssh).ok_or_else(|| "expected ssh:HOST".into()),
            "local" => Ok(Self::Local(given(name))),
            _ if text.is_empty() => Err(format!("expected {FORMS}")),
            _ if rest.starts_with('@') => Err(format!("for ssh, write ssh:{text}")),
            _ => Err(format!("expected {FORMS}; if that is adb's serial, write adb:{text}")),
        }
    }
}

impl fmt::Display for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoint = |host: &str, port| match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        match self {
            Self::Adb { serial, server } => {
                f.write_str("adb")?;
                serial.iter().try_for_each(|serial| write!(f, ":{serial}"))?;
                server.iter().try_for_each(|at| write!(f, "@{}", endpoint(&at.host, at.port)))
            }
            Self::Tcp { host, port } => write!(f, "tcp:{}", endpoint(host, *port)),
            Self::Ssh(destination) => write!(f, "ssh:{destination}"),
            Self::Local(Some(label)) => write!(f, "local:{label}"),
            Self::Local(None) => f.write_str("local"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        let names = "adb adb:1A2B adb:127.0.0.1:5555 adb:*@rack:5037 adb@[::1]:5037 tcp:pi:7411 \
            tcp:[::1]:9 ssh:me@pi:22 local local:2";
        for name in names.split_whitespace() {
            assert_eq!(name.parse::<DeviceAddress>().unwrap().to_string(), name);
        }
        assert_eq!(" ADB:aB ".parse::<DeviceAddress>().unwrap().to_string(), "adb:aB");
        assert_eq!("ssh://me@pi:22".parse::<DeviceAddress>().unwrap().to_string(), "ssh:me@pi:22");
    }

    #[test]
    fn malformed_names_are_refused() {
        for name in ["", "usb", "adb:", "tcp:pi", "tcp:pi:0", "tcp::1", "ssh", "ssh:-oX", "adb:a@b"]
        {
            assert!(name.parse::<DeviceAddress>().is_err(), "{name}");
        }
        assert!("1A2B".parse::<DeviceAddress>().unwrap_err().ends_with("write adb:1A2B"));
        assert!("me@pi".parse::<DeviceAddress>().unwrap_err().ends_with("write ssh:me@pi"));
    }
}
