//! Gives the shared library the name that `install.sh` installs it under, whose number is that of its ABI.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let [os, vendor] =
        ["OS", "VENDOR"].map(|key| env::var(format!("CARGO_CFG_TARGET_{key}")).expect("cargo sets it"));
    // Threads and destructors of the library's may outlast a `dlclose`, so it is never unloaded.
    // Apple's loader does that by itself for a library that has thread-local variables.
    let flags: &[&str] = match (os.as_str(), vendor.as_str()) {
        ("windows", _) => &[],
        (_, "apple") => &["-install_name,@rpath/libprecast.1.dylib"],
        // An Android app can only hold libraries whose names end in `.so`.
        ("android", _) => &["-soname,libprecast.so", "-z,nodelete"],
        _ => &["-soname,libprecast.so.1", "-z,nodelete"],
    };
    for flag in flags {
        println!("cargo::rustc-link-arg-cdylib=-Wl,{flag}");
    }
}
