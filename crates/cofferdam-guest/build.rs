//! Builds this crate a second time, as a static program, for the library to embed.
//!
//! The crate has no `[[bin]]` target, so that `cargo install --git` finds one program in the workspace.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const NESTED: &str = "COFFERDAM_BUILDING_GUEST";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed={NESTED}");
    let out = PathBuf::from(variable("OUT_DIR"));
    let (embedded, architecture) = (out.join("guest"), variable("CARGO_CFG_TARGET_ARCH"));
    let other = if architecture == "x86_64" { "aarch64" } else { "x86_64" };
    println!("cargo::rustc-env=COFFERDAM_OTHER_ARCHITECTURE={other}");
    let other = supplied(other).map_or(Ok(Vec::new()), fs::read).expect("the supplied guest is readable");
    fs::write(out.join("other-guest"), other).expect("OUT_DIR is writable");
    // Clippy and docs.rs never run what they compile.
    if [NESTED, "CLIPPY_ARGS", "DOCS_RS"].iter().any(|name| env::var_os(name).is_some()) {
        println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
        fs::write(embedded, []).expect("OUT_DIR is writable");
        return;
    }
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=../cofferdam-protocol/src");
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rerun-if-env-changed=COFFERDAM_GUEST_DIR");
    let program = supplied(&architecture).unwrap_or_else(|| build(&architecture, &out));
    fs::copy(program, embedded).expect("the guest was just built");
}

fn supplied(architecture: &str) -> Option<PathBuf> {
    let path =
        Path::new(&env::var_os("COFFERDAM_GUEST_DIR")?).join(format!("cofferdam-guest-{architecture}"));
    path.exists().then(|| println!("cargo::rerun-if-changed={}", path.display())).map(|()| path)
}

fn build(architecture: &str, out: &Path) -> PathBuf {
    let for_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    let target = if for_linux { variable("TARGET") } else { format!("{architecture}-unknown-linux-musl") };
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned(), "-Crelocation-model=static".to_owned()];
    // The guest aborts on a panic, so what serves unwinding is only bulk.
    flags.push("-Cforce-unwind-tables=no".into());
    flags.extend(for_linux.then(|| "-Clink-arg=-Wl,--no-eh-frame-hdr".into()));
    if for_linux {
        // The standard library and libc bring their own tables, which only a script can leave out.
        let script = out.join("no-unwinding.ld");
        let text = "SECTIONS { /DISCARD/ : { EXCLUDE_FILE(*crtbegin*.o *crtend*.o) *(.eh_frame) } } INSERT AFTER .text;";
        fs::write(&script, text).expect("OUT_DIR is writable");
        flags.push(format!("-Clink-arg=-T{}", script.display()));
    }
    match env::var("RUSTC_LINKER") {
        _ if !for_linux => flags.push("-Clinker=rust-lld".into()),
        Ok(linker) => flags.push(format!("-Clinker={linker}")),
        Err(_) => {}
    }
    if for_linux {
        flags.push(format!("-Clink-arg=-T{}", setting_aside(out).display()));
    }
    let optimized = variable("PROFILE") == "release";
    let profile: &[_] = if optimized {
        &[("OPT_LEVEL", "s"), ("LTO", "fat"), ("CODEGEN_UNITS", "1")]
    } else {
        &[("OPT_LEVEL", "1"), ("LTO", "off"), ("CODEGEN_UNITS", "64"), ("INCREMENTAL", "true")]
    };
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["rustc", "--lib", "--crate-type=bin", "--features=program", "--release", "--target", &target])
        .arg("--manifest-path")
        .arg(Path::new(&variable("CARGO_MANIFEST_DIR")).join("Cargo.toml"))
        // These see every byte of a transfer, a search, a terminal or a screenshot.
        .args(
            ["avt", "blake3", "crc32fast", "fdeflate", "memchr", "png", "regex-automata", "simd-adler32"]
                .map(|name| format!("--config=profile.release.package.{name}.opt-level=3")),
        )
        .arg("--target-dir")
        .arg(out.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", out.join("target"))
        .env(NESTED, "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    for (name, value) in profile.iter().chain(&[("PANIC", "abort"), ("STRIP", "true"), ("DEBUG", "false")]) {
        cargo.env(format!("CARGO_PROFILE_RELEASE_{name}"), value);
    }
    if !cargo.status().is_ok_and(|status| status.success()) {
        eprintln!(
            "\nCofferdam puts a small Linux program in each sandbox, and could not build it for {target}. Do one of these, \
             and install again:\n\n  1. Run `rustup target add {target}`.\n  2. If your Rust is not from rustup, download \
             cofferdam-guest-{architecture} from the release of version {}, and set COFFERDAM_GUEST_DIR to its folder.",
            variable("CARGO_PKG_VERSION")
        );
        std::process::exit(1);
    }
    out.join("target").join(target).join("release/cofferdam_guest")
}

/// A linker script. The kernel maps a program in runs of pages, so code that only workers run would count towards the
/// idle guest's memory if it lay among the rest.
fn setting_aside(out: &Path) -> PathBuf {
    // Parts of symbols, in which a name follows its length.
    let names = "8snapshot blake3 7desktop x11rb xkeysym 3png deflate flate2 miniz_oxide adler regex aho_corasick 6ignore globset encoding_rs 7network 6tunnel simple_dns nftables";
    let text = [".text", ".rodata"].map(|section| {
        let patterns: String = names.split(' ').map(|name| format!(" {section}.*{name}*")).collect();
        format!("SECTIONS {{ {section}.aside : {{ *({patterns} ) }} }} INSERT BEFORE {section};\n")
    });
    let script = out.join("aside.ld");
    fs::write(&script, text.concat()).expect("OUT_DIR is writable");
    script
}
