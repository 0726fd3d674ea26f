//! Making a gateway's disk or its signer slow, each with a small C library.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::server::run_to_end;

/// What `slow_signer.c` adds to a signature.
pub(crate) const SIGNER_DELAY: Duration = Duration::from_millis(50);
const SOFTHSM_FOLDERS: [&str; 3] = ["/usr/lib/softhsm", "/usr/lib64/pkcs11", "/usr/local/lib/softhsm"];
const PIN: &str = "a PIN for the benchmark";
/// More than there are payers, so that no signature waits for a session.
const HSM_SESSIONS: u8 = 64;

pub(crate) async fn slow_disk(serve: &mut Command, directory: &Path) -> Result<()> {
    serve.env("LD_PRELOAD", compile("slow_flush", &[], directory).await?);
    Ok(())
}

/// Replaces the deployment's keys with new ones in a SoftHSM token of its own.
pub(crate) async fn slow_signer(serve: &mut Command, directory: &Path) -> Result<()> {
    let modules = SOFTHSM_FOLDERS.map(|folder| format!("{folder}/libsofthsm2.so"));
    let softhsm = modules.iter().find(|path| Path::new(path).exists()).context("SoftHSM is not installed")?;
    let module = compile("slow_signer", &[&format!("-DMODULE={softhsm:?}"), "-ldl"], directory).await?;

    let settings = directory.join("softhsm.conf");
    std::fs::write(&settings, "directories.tokendir = tokens\n")?;
    std::fs::write(directory.join("pin"), PIN)?;
    std::fs::create_dir(directory.join("tokens"))?;
    std::fs::remove_dir_all(directory.join("keys"))?;
    let config = directory.join("procura.toml");
    let table = format!(
        "\n[hsm]\nmodule = {module:?}\ntoken = \"bank\"\npin = {{ file = \"pin\" }}\nsessions = {HSM_SESSIONS}\n"
    );
    std::fs::write(&config, std::fs::read_to_string(&config)? + &table)?;

    let mut make_token = Command::new("softhsm2-util");
    make_token.args(["--init-token", "--free", "--label", "bank", "--pin", PIN, "--so-pin", PIN]);
    let mut make_keys = Command::new(serve.get_program());
    make_keys.args(["keys", "create"]);
    for mut command in [make_token, make_keys] {
        run_to_end(command.current_dir(directory).env("SOFTHSM2_CONF", &settings)).await?;
    }
    serve.env("SOFTHSM2_CONF", settings);
    Ok(())
}

async fn compile(name: &str, options: &[&str], directory: &Path) -> Result<PathBuf> {
    let source = format!("{}/programs/gateways/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let library = directory.join(format!("{name}.so"));
    let mut command = Command::new("cc");
    command.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", &source]).args(options);
    run_to_end(command.arg("-o").arg(&library)).await?;
    Ok(library)
}
