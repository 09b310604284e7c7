fn main() {
    // The Karmada tests need its binaries, and without them are reported as ignored.
    println!("cargo::rustc-check-cfg=cfg(karmada_binaries)");
    println!("cargo::rerun-if-env-changed=CTL_TEST_KARMADA_DIR");
    if std::env::var_os("CTL_TEST_KARMADA_DIR").is_some() {
        println!("cargo::rustc-cfg=karmada_binaries");
    }
    // The templates are compiled into the binary.
    println!("cargo::rerun-if-changed=templates");
}
