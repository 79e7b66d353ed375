//! Apple's systems have no affinity. They give a thread its kind of core by its quality of service.

use libc::qos_class_t::{self, QOS_CLASS_BACKGROUND, QOS_CLASS_USER_INITIATED, QOS_CLASS_UTILITY};

use crate::sysctl;

#[derive(Clone, PartialEq)]
pub struct Affinity {
    pub cpus: Vec<usize>,
    service: Service,
}

/// Qualities of service. All from the default upwards are one, so that their threads share a pool.
#[derive(Clone, Copy, PartialEq)]
enum Service {
    Background,
    Utility,
    Foreground,
}

unsafe extern "C" {
    /// It gives a `qos_class_t`, though perhaps a private one that the enumeration lacks.
    safe fn qos_class_self() -> u32;
}

impl Affinity {
    pub fn of_this_thread() -> Self {
        let service = match qos_class_self() {
            // The thread has opted out of classes.
            0 => Service::Foreground,
            class if class <= QOS_CLASS_BACKGROUND as u32 => Service::Background,
            class if class <= QOS_CLASS_UTILITY as u32 => Service::Utility,
            _ => Service::Foreground,
        };
        Self { cpus: (0..sysctl::number("hw.logicalcpu").unwrap_or(1).max(1)).collect(), service }
    }

    pub fn apply(&self, _: usize) {
        let class: qos_class_t = match self.service {
            Service::Background => QOS_CLASS_BACKGROUND,
            Service::Utility => QOS_CLASS_UTILITY,
            Service::Foreground => QOS_CLASS_USER_INITIATED,
        };
        // SAFETY: this call has no conditions.
        unsafe { libc::pthread_set_qos_class_self_np(class, 0) };
    }

    /// Work in the background gets only the efficiency cores, and other work is kept off them.
    pub fn usable_cores(&self) -> usize {
        let suits = |level: &usize| {
            let name = sysctl::text(&format!("hw.perflevel{level}.name"));
            name.is_some_and(|name| name == "Efficiency") == (self.service == Service::Background)
        };
        let levels = (0..sysctl::number("hw.nperflevels").unwrap_or(0)).filter(suits);
        match levels.filter_map(|level| sysctl::number(&format!("hw.perflevel{level}.physicalcpu"))).sum() {
            0 => sysctl::number("hw.physicalcpu").unwrap_or(1),
            cores => cores,
        }
    }
}

pub fn current() -> Option<usize> {
    None
}

pub fn move_to(_: impl Fn(usize) -> bool) -> bool {
    false
}

/// iOS may give only the model of the device.
pub fn processor_name() -> Option<String> {
    sysctl::text("machdep.cpu.brand_string").or_else(|| sysctl::text("hw.machine"))
}
