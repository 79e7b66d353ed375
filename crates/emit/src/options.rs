//! How a library is built.

/// How a library is built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BuildOptions {
    /// Keeps symbols and line numbers, for debuggers and profilers. On Hexagon it also checks the
    /// alignment of each access that relies on it.
    pub debug: bool,
    /// Builds for this machine's baseline, whatever the target, with each operation in plain C.
    /// The results have the bits that the target would give.
    pub portable: bool,
    /// Checks every access with AddressSanitizer, and arithmetic with UBSan. Such a library loads
    /// only into a process that has AddressSanitizer's runtime.
    pub sanitise: bool,
}
