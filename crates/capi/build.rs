//! Gives the shared library the name that it is installed under, whose number is that of its ABI.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libprecast.so.1");
    // Threads and destructors of the library's may outlast a `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
