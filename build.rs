//! Compiles the C++ bridge against the DuckDB source that ships inside `libduckdb-sys`.

use std::error::Error;
use std::fs::{self, File};
use std::path::PathBuf;
use std::{env, result};

use cargo_metadata::MetadataCommand;

type Result<T> = result::Result<T, Box<dyn Error>>;

const INCLUDES: [&str; 10] = [
    "src",
    "src/include",
    "third_party/concurrentqueue",
    "third_party/fast_float",
    "third_party/fmt/include",
    "third_party/jaro_winkler",
    "third_party/pcg",
    "third_party/re2",
    "third_party/yyjson/include",
    "third_party/utf8proc/include",
];

fn duckdb_version() -> Result<String> {
    let config = fs::read_to_string("extension_config.cmake")?;
    let line = config
        .lines()
        .find_map(|line| line.strip_prefix("set(DUCKDB_VERSION "))
        .ok_or("extension_config.cmake does not set DUCKDB_VERSION")?;
    Ok(line.trim_end().trim_end_matches(')').to_owned())
}

/// Unpacks DuckDB's source, once, and checks that it is of `version`.
fn duckdb_source(version: &str) -> Result<PathBuf> {
    let metadata = MetadataCommand::new()
        .other_options(["--filter-platform".into(), env::var("TARGET")?])
        .exec()?;
    let mut packages = metadata.packages.iter();
    let sys = packages
        .find(|package| package.name == "libduckdb-sys")
        .ok_or("libduckdb-sys is not a dependency")?;
    // The crate's minor version spells DuckDB's: 20001 is 2.0.1.
    let n = sys.version.minor;
    let shipped = format!("v{}.{}.{}", n / 10_000, n / 100 % 100, n % 100);
    if shipped != version {
        return Err(format!("libduckdb-sys holds DuckDB {shipped}, not {version}").into());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let source = out.join(version);
    if !source.exists() {
        let archive = File::open(sys.manifest_path.with_file_name("duckdb.tar.gz"))?;
        tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(&out)?;
        fs::rename(out.join("duckdb"), &source)?;
    }
    Ok(source)
}

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed=extension_config.cmake");
    println!("cargo:rerun-if-changed=src/host/bridge");
    let version = duckdb_version()?;
    println!("cargo:rustc-env=DUCKDB_VERSION={version}");
    let source = duckdb_source(&version)?;
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .file("src/host/bridge/bridge.cpp")
        .includes(INCLUDES.map(|folder| source.join(folder)))
        // As in DuckDB's released builds, whose classes the bridge must lay out alike.
        .define("NDEBUG", None)
        .define("DUCKDB_STATIC_BUILD", None)
        .flag("-fno-strict-aliasing")
        .flag("-fno-access-control")
        .flag("-fvisibility=hidden")
        // A virtual call must reach DuckDB's copy of the function.
        .flag_if_supported("-fno-devirtualize")
        .debug(false)
        .warnings(false)
        .try_compile("bridge")?;
    // A function of DuckDB's that the bridge lacks must fail the build, not the LOAD.
    // The linkers of other systems refuse undefined symbols unasked.
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        println!("cargo:rustc-link-arg-cdylib=-Wl,--no-undefined");
    }
    Ok(())
}
