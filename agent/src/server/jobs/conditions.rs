//! The CPU frequency and the temperature under which a sweep measures.

use std::time::Duration;

use coretrail_format::Failure;
use coretrail_protocol::control::{Conditions, Frequency, HoldFrequency, Observe};

use crate::{
    counters::parse_scale,
    device::{CPU_DIR, Device},
    kernel::{Journal, Kernel},
};

const THERMAL_DIR: &str = "/sys/class/thermal";
/// Words in the types of the zones that lie near the CPUs.
const CPU_ZONES: [&str; 7] = ["cpu", "cluster", "little", "mid", "big", "tsens", "pkg"];

fn selected(device: &Device, cpus: Option<&str>) -> Result<Vec<u32>, Failure> {
    cpus.map_or_else(|| Ok(device.online()), |cpus| device.select("pin", cpus))
}

fn cpufreq(cpu: u32, file: &str) -> String {
    format!("{CPU_DIR}/cpu{cpu}/cpufreq/{file}")
}

pub fn observe(kernel: &dyn Kernel, job: &Observe) -> Result<Conditions, Failure> {
    let device = Device::discover(kernel);
    let cpus = selected(&device, job.cpus.as_deref())?;
    Ok(Conditions {
        kernel: kernel.system().release.clone(),
        boot_id: kernel.text("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
        is_root: kernel.system().uid == 0,
        khz: cpus.iter().filter_map(|&cpu| kernel.number(&cpufreq(cpu, "scaling_cur_freq"))).max(),
        millicelsius: temperature(kernel, job.zone.as_deref())
            .or_else(|| android_temperature(kernel, job.zone.as_deref())),
        model: device.model,
    })
}

fn temperature(kernel: &dyn Kernel, wanted: Option<&str>) -> Option<i64> {
    let zones = kernel.list(THERMAL_DIR);
    let warmest = |matches: &dyn Fn(&str) -> bool| {
        let read = |zone: &String| {
            let kind = kernel.text(&format!("{THERMAL_DIR}/{zone}/type"))?;
            matches(&kind.to_ascii_lowercase()).then_some(())?;
            // Some vendors' drivers count in degrees, or in tenths. An idle sensor gives nonsense.
            match kernel.signed(&format!("{THERMAL_DIR}/{zone}/temp"))? {
                degrees @ 1..150 => Some(degrees * 1000),
                tenths @ 150..1500 => Some(tenths * 100),
                thousandths @ 1500..150_000 => Some(thousandths),
                _ => None,
            }
        };
        zones.iter().filter_map(read).max()
    };
    match wanted {
        Some(wanted) => warmest(&|kind| kind.eq_ignore_ascii_case(wanted)),
        None => warmest(&|kind| CPU_ZONES.iter().any(|word| kind.contains(word)))
            .or_else(|| warmest(&|_| true)),
    }
}

/// Android's shell may not read the thermal zones, but may ask the thermal service.
fn android_temperature(kernel: &dyn Kernel, wanted: Option<&str>) -> Option<i64> {
    let dump =
        kernel.is_android().then(|| kernel.run(&["/system/bin/dumpsys", "thermalservice"]))?;
    temperature_in_dump(&dump.ok()?, wanted)
}

/// The values that the service lists first are cached, and can be hours old.
fn temperature_in_dump(dump: &str, wanted: Option<&str>) -> Option<i64> {
    const CPU: &str = "0";
    let lines = dump.split_once("Current temperatures from HAL:")?.1.lines().skip(1);
    let sensors = lines.map_while(|line| line.trim().strip_prefix("Temperature{"));
    let warmest = |key: &str, value: &str| {
        let read = |sensor: &str| {
            let field = |key| sensor.split(", ").find_map(|it| it.strip_prefix(key));
            field(key).filter(|it| value.is_empty() || it.eq_ignore_ascii_case(value))?;
            Some((parse_scale(field("mValue=")?)? * 1000.0 + 0.5) as i64)
        };
        sensors.clone().filter_map(read).max()
    };
    match wanted {
        Some(name) => warmest("mName=", name),
        None => warmest("mType=", CPU).or_else(|| warmest("mType=", "")),
    }
}

/// Undoes the previous job of this kind, and then applies this one. If that fails, nothing stays
/// changed.
pub fn hold_frequency(
    kernel: &dyn Kernel,
    journal: &mut Journal<'_>,
    job: &HoldFrequency,
) -> Result<(), Failure> {
    if let [setting, ..] = &journal.restore()[..] {
        return Err(Failure::new(format!("cannot restore {setting}"), "reboot the device"));
    }
    let Some(frequency) = job.frequency else { return Ok(()) };
    let mut held = Vec::new();
    for cpu in selected(&Device::discover(kernel), job.cpus.as_deref())? {
        // The CPUs of a policy share its files.
        let policy = kernel.text(&cpufreq(cpu, "related_cpus"));
        if policy.is_none() || !held.contains(&policy) {
            hold(kernel, journal, cpu, frequency).inspect_err(|_| drop(journal.restore()))?;
            held.push(policy);
        }
    }
    Ok(())
}

fn hold(
    kernel: &dyn Kernel,
    journal: &mut Journal<'_>,
    cpu: u32,
    frequency: Frequency,
) -> Result<(), Failure> {
    let text = |file| kernel.text(&cpufreq(cpu, file)).unwrap_or_default();
    let number = |file| {
        kernel.number(&cpufreq(cpu, file)).ok_or_else(|| {
            let cause = format!("CPU {cpu} has no cpufreq driver, so its frequency cannot be set");
            Failure::new(cause, "take `frequencies` out of the plan for this device")
        })
    };
    let (lowest, highest) = (number("cpuinfo_min_freq")?, number("cpuinfo_max_freq")?);
    let (old_min, old_max) = (number("scaling_min_freq")?, number("scaling_max_freq")?);
    let listed = text("scaling_available_frequencies");
    let steps: Vec<u64> = listed.split_whitespace().filter_map(|khz| khz.parse().ok()).collect();
    let khz = match frequency {
        Frequency::Lowest => lowest,
        // A boost frequency may be the hardware's highest and yet not be on offer.
        Frequency::Highest => steps.iter().copied().max().unwrap_or(highest),
        Frequency::Khz(khz) if steps.contains(&khz) => khz,
        Frequency::Khz(khz) if steps.is_empty() && (lowest..=highest).contains(&khz) => khz,
        Frequency::Khz(khz) => {
            let offer = if steps.is_empty() { format!("{lowest} to {highest}") } else { listed };
            let cause = format!("CPU {cpu} cannot run at {khz} kHz");
            return Err(Failure::new(cause, format!("choose from {offer} kHz")));
        }
    };

    let denied = |error| {
        let cause = format!("cannot set the frequency of CPU {cpu}: {error}");
        Failure::new(cause, "run the agent as root: --root, or `root = true` in the plan")
    };
    if text("scaling_available_governors").contains("performance") {
        journal.set(&cpufreq(cpu, "scaling_governor"), "performance").map_err(denied)?;
    }
    // In this order, and in reverse, the minimum never exceeds the maximum.
    let (min, max) = ("scaling_min_freq", "scaling_max_freq");
    for (file, new, old) in [(min, lowest, old_min), (max, khz, old_max), (min, khz, lowest)] {
        let new = new.to_string();
        let old = old.to_string();
        journal.set_with_undo(&cpufreq(cpu, file), &new, &old).map_err(denied)?;
    }
    // The limits take effect a little later, and other parts of the kernel have a say.
    for _ in 0..50 {
        if (number(min)?, number(max)?) == (khz, khz) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let cause = format!("CPU {cpu} stays at {} to {} kHz, not at {khz}", text(min), text(max));
    Err(Failure::new(cause, "let the device cool down, or choose a lower frequency"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::played::PlayedKernel;

    fn phone() -> PlayedKernel {
        let kernel = PlayedKernel::new(4);
        for cpu in 0..4 {
            let (related, top) = if cpu < 2 { ("0 1", 1_800_000) } else { ("2 3", 2_400_000) };
            let policy = format!("{CPU_DIR}/cpufreq/policy{}", cpu & 2);
            kernel.link(&format!("{CPU_DIR}/cpu{cpu}/cpufreq"), &policy);
            for (file, content) in [
                ("related_cpus", related.to_owned()),
                ("cpuinfo_min_freq", "300000".into()),
                ("cpuinfo_max_freq", top.to_string()),
                ("scaling_min_freq", "600000".into()),
                ("scaling_max_freq", top.to_string()),
                ("scaling_cur_freq", (top / 2).to_string()),
                ("scaling_available_frequencies", format!("300000 600000 {top}")),
                ("scaling_available_governors", "schedutil performance".into()),
                ("scaling_governor", "schedutil".into()),
            ] {
                kernel.file(&format!("{policy}/{file}"), content + "\n");
            }
        }
        kernel
    }

    fn limits(kernel: &dyn Kernel, cpu: u32) -> String {
        let files = ["scaling_governor", "scaling_min_freq", "scaling_max_freq"];
        files.map(|file| kernel.text(&cpufreq(cpu, file)).unwrap()).join(" ")
    }

    #[test]
    fn frequencies_are_held_and_restored() {
        let kernel = phone();
        let before = kernel.files();
        let mut journal = Journal::new(&kernel);
        let mut hold = |cpus: Option<&str>, frequency| {
            let job = HoldFrequency { cpus: cpus.map(String::from), frequency: Some(frequency) };
            hold_frequency(&kernel, &mut journal, &job)
        };
        hold(Some("big"), Frequency::Lowest).unwrap();
        assert_eq!(limits(&kernel, 3), "performance 300000 300000");
        assert_eq!(limits(&kernel, 0), "schedutil 600000 1800000");

        hold(Some("0"), Frequency::Highest).unwrap();
        assert_eq!(limits(&kernel, 3), "schedutil 600000 2400000");
        assert_eq!(limits(&kernel, 1), "performance 1800000 1800000");

        // The little cluster takes it and the big one does not, so nothing may stay changed.
        let failure = hold(None, Frequency::Khz(1_800_000)).unwrap_err();
        assert_eq!(failure.remedy, "choose from 300000 600000 2400000 kHz");
        assert_eq!(kernel.files(), before);

        hold(None, Frequency::Khz(600_000)).unwrap();
        drop(journal);
        assert_eq!(kernel.files(), before);
    }

    #[test]
    fn a_device_without_cpufreq_says_so() {
        let kernel = PlayedKernel::new(2);
        let job = HoldFrequency { cpus: None, frequency: Some(Frequency::Highest) };
        let failure = hold_frequency(&kernel, &mut Journal::new(&kernel), &job).unwrap_err();
        assert!(failure.cause.contains("no cpufreq driver"), "{failure}");
    }

    #[test]
    fn the_warmest_cpu_zone_and_the_pinned_frequency_are_reported() {
        let kernel = phone();
        let zones = [("battery", 70_000), ("cpu-0", 41_500), ("BIG", 43), ("cpu-1", -273_000)];
        for (i, (kind, temp)) in zones.into_iter().enumerate() {
            kernel.file(&format!("{THERMAL_DIR}/thermal_zone{i}/type"), kind);
            kernel.file(&format!("{THERMAL_DIR}/thermal_zone{i}/temp"), temp.to_string());
        }
        let seen = observe(&kernel, &Observe { cpus: Some("little".into()), zone: None }).unwrap();
        assert_eq!((seen.khz, seen.millicelsius), (Some(900_000), Some(43_000)));
        assert_eq!(temperature(&kernel, Some("Battery")), Some(70_000));
        assert_eq!(temperature(&kernel, Some("skin")), None);
    }

    #[test]
    fn the_thermal_service_gives_its_current_value_for_the_warmest_cpu() {
        let dump = "Cached temperatures:\n\tTemperature{mValue=71.0, mType=0, mName=BIG, mStatus=0}\n\
            Current temperatures from HAL:\n\tTemperature{mValue=40.5, mType=2, mName=battery, mStatus=0}\n\
            \tTemperature{mValue=36.25, mType=0, mName=BIG, mStatus=0}\n\
            \tTemperature{mValue=33.0, mType=0, mName=LITTLE, mStatus=0}\nCurrent cooling devices from HAL:";
        let read = [None, Some("battery"), Some("gpu")].map(|it| temperature_in_dump(dump, it));
        assert_eq!(read, [Some(36_250), Some(40_500), None]);
    }
}
