//! Compiles the Rust of many graphs into a few programs, since starting `rustc` takes longer than a small function does.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use primula::Interface;
use primula::prelude::{Graph, Kind, Tensor, Type};
use rayon::prelude::*;
use tempfile::TempDir;

use super::{blank, check_types, from_bytes, to_bytes};

const DRIVER: &str = include_str!("driver.rs.in");

/// The status with which the driver passes on the error of a function.
const REFUSED: i32 = 2;

/// How many functions go into one program. Several programs compile at once.
const SHARE: usize = 128;

/// Programs that can run each of some graphs.
pub struct Compiled {
    folders: Vec<TempDir>,
    /// The number of each function, by its source.
    numbers: HashMap<String, usize>,
}

/// Compiles a crate of one file with warnings denied, and gives the folder of `out`, which is what that made.
pub fn rustc(source: &str, arguments: &[&str]) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("main.rs"), source)?;
    let compiler = std::env::var_os("RUSTC").map_or("rustc".into(), PathBuf::from);
    let mut command = Command::new(&compiler);
    command.args(["--edition=2024", "-Dwarnings", "-Cdebuginfo=0"]).args(arguments);
    command.arg(folder.path().join("main.rs")).arg("-o").arg(folder.path().join("out"));
    let output = command.output().with_context(|| format!("cannot run {}", compiler.display()))?;
    ensure!(output.status.success(), "rustc rejects the code:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(folder)
}

fn source(graph: &Graph) -> primula::Result<String> {
    graph.to_rust(Interface::new("function").fallible(true)).map(String::from)
}

/// A function that reads the graph's inputs, calls its code, and writes its outputs.
fn caller(graph: &Graph) -> String {
    let argument = |ty: &Type| {
        if ty.rank() == 0 && ty.dtype().kind() != Kind::Complex { "io.read()" } else { "&io.read()" }
    };
    let arguments = Vec::from_iter(graph.input_types().iter().map(argument)).join(", ");
    let names = Vec::from_iter((0..graph.output_types().len()).map(|index| format!("y{index}")));
    let pattern = if names.len() == 1 { names.concat() } else { format!("({})", names.join(", ")) };
    let writes = String::from_iter(names.iter().map(|name| format!(".write({name})")));
    format!(
        "pub fn call(io: &mut crate::Io) -> Result<(), &'static str> {{
            let {pattern} = function({arguments})?;
            io{writes}.finish()
        }}"
    )
}

impl Compiled {
    /// Leaves out the graphs that Primula refuses, so that running one gives that error.
    pub fn new<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> Result<Self> {
        let (mut numbers, mut modules) = (HashMap::new(), Vec::new());
        for graph in graphs {
            let (number, Ok(source)) = (numbers.len(), source(graph)) else { continue };
            numbers.entry(source).or_insert_with_key(|source| {
                modules.push(format!("mod m{} {{\n{source}{}\n}}\n", number % SHARE, caller(graph)));
                number
            });
        }
        let folders = modules.par_chunks(SHARE).map(|modules| {
            let calls = String::from_iter((0..modules.len()).map(|number| format!("m{number}::call, ")));
            rustc(&format!("{DRIVER}{}static CALLS: &[Call] = &[{calls}];", modules.concat()), &[])
        });
        Ok(Self { folders: folders.collect::<Result<_>>()?, numbers })
    }

    /// Runs one of the graphs that were compiled.
    pub fn run(&self, graph: &Graph, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let number = self.numbers.get(&source(graph)?).context("this graph was not compiled")?;
        check_types(inputs, &graph.input_types())?;
        let (folder, number) = (&self.folders[number / SHARE], number % SHARE);
        let file = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&file, inputs.iter().map(|input| to_bytes(input)).collect::<Result<Vec<_>>>()?.concat())?;
        let output = Command::new(folder.path().join("out"))
            .arg(number.to_string())
            .stdin(File::open(&file)?)
            .output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        if output.status.code() == Some(REFUSED) {
            return Err(primula::Error::new(complaint).into());
        }
        ensure!(output.status.success(), "the emitted code failed: {complaint}");
        let mut rest = &output.stdout[..];
        let read = |ty: &Type| {
            from_bytes(ty, rest.split_off(..blank(ty)?.len()).context("the output is cut short")?)
        };
        graph.output_types().iter().map(read).collect()
    }
}
