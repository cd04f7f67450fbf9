//! Validates WGSL with Tint, which is Chrome's compiler and is stricter than naga.

use std::io::ErrorKind;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Fails if Tint rejects a shader. It passes if `tint` is not on the `PATH`.
pub fn check_with_tint(source: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("shader.wgsl");
    std::fs::write(&path, source)?;
    let output = match Command::new("tint").arg(&path).args(["--format", "wgsl"]).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        outcome => outcome.context("cannot run tint")?,
    };
    ensure!(output.status.success(), "Tint rejects the code:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
