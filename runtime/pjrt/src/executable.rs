//! Compiles a module for all the devices of a client, and runs it.

use std::sync::Arc;

use primula_ir::prelude::*;
use prost::Message;

use crate::abi::{self, ExecuteOptions, Handle, List, Program, Versioned};
use crate::{Buffer, Client};

/// The fields of XLA's `CompileOptionsProto` that are set here.
#[derive(Message)]
struct CompileOptions {
    #[prost(message, tag = "3")]
    build: Option<BuildOptions>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    num_replicas: i64,
    #[prost(int64, tag = "5")]
    num_partitions: i64,
    #[prost(bool, tag = "6")]
    use_spmd_partitioning: bool,
    #[prost(bool, tag = "19")]
    use_shardy_partitioner: bool,
}

/// A compiled module, with one partition on each device of its client.
pub struct Executable {
    client: Arc<Client>,
    handle: Handle,
    outputs: usize,
}

impl Executable {
    /// Compiles the text of a StableHLO module.
    pub fn compile(client: &Arc<Client>, module: &str) -> Result<Self> {
        let (plugin, is_split) = (client.plugin, client.devices() > 1);
        let build = BuildOptions {
            device_ordinal: -1,
            num_replicas: 1,
            num_partitions: client.devices() as i64,
            use_spmd_partitioning: is_split,
            use_shardy_partitioner: is_split,
        };
        let options = CompileOptions { build: Some(build) }.encode_to_vec();
        let program =
            Versioned::new(Program { code: List::of(module.as_bytes()), format: List::of(b"mlir") });
        let arguments = abi::ClientCompile {
            client: client.handle,
            program: &raw const program,
            options: List::of(&options),
            loaded: Handle::default(),
        };
        // SAFETY: the program and the options outlive the call. The other calls take what it made, which `compiled` owns.
        unsafe {
            let loaded = plugin.call(arguments).map_err(|error| refusal(error, module))?.loaded;
            let mut compiled = Self { client: client.clone(), handle: loaded, outputs: 0 };
            let devices = plugin.call(abi::LoadedDevices { loaded, ..Default::default() })?.devices;
            ensure!(devices.items() == client.devices, ErrorKind::Xla => "XLA has placed the module on other devices than the client's");
            let executable = plugin.call(abi::LoadedExecutable { loaded, ..Default::default() })?.executable;
            let outputs = plugin.call(abi::ExecutableOutputs { executable, count: 0 });
            plugin.call(abi::ExecutableDestroy { executable })?;
            compiled.outputs = outputs?.count;
            Ok(compiled)
        }
    }

    /// Runs the module to its end. Each input and each output has a buffer for each device.
    pub fn run(&self, inputs: &[&[Buffer]]) -> Result<Vec<Vec<Buffer>>> {
        let (plugin, devices) = (self.client.plugin, self.client.devices());
        assert!(inputs.iter().copied().flatten().all(|buffer| Arc::ptr_eq(&buffer.client, &self.client)));
        let arguments = Vec::from_iter(
            (0..devices).map(|device| Vec::from_iter(inputs.iter().map(|input| input[device].handle))),
        );
        let (mut results, mut events) =
            (vec![vec![Handle::default(); self.outputs]; devices], vec![Handle::default(); devices]);
        let argument_lists = Vec::from_iter(arguments.iter().map(Vec::as_ptr));
        let (result_lists, options) = (
            Vec::from_iter(results.iter_mut().map(Vec::as_mut_ptr)),
            Versioned::new(ExecuteOptions::default()),
        );
        let call = abi::LoadedExecute {
            loaded: self.handle,
            options: &raw const options,
            arguments: List::of(&argument_lists),
            argument_count: inputs.len(),
            outputs: result_lists.as_ptr(),
            done: events.as_mut_ptr(),
            device: Handle::default(),
        };
        // SAFETY: the inputs are live buffers of this client, and there is room for each device's outputs and event.
        unsafe { plugin.call(call) }?;
        let output = |at: usize| {
            Vec::from_iter(results.iter().map(|own| Buffer { client: self.client.clone(), handle: own[at] }))
        };
        let outputs = Vec::from_iter((0..self.outputs).map(output));
        // SAFETY: the call has given us these events. Each is awaited, even after another has failed.
        let outcomes = Vec::from_iter(events.into_iter().map(|event| unsafe { plugin.wait(event) }));
        outcomes.into_iter().collect::<Result<()>>().map(|()| outputs)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: this owns the handle, and every run has ended.
        _ = unsafe { self.client.plugin.call(abi::LoadedDestroy { loaded: self.handle }) };
    }
}

/// XLA's parser names a line of the module, as in `-:9:33: error`. That line has the op and the user's own line.
fn refusal(error: Error, module: &str) -> Error {
    const SHOWN: usize = 400;
    let number =
        error.to_string().split("-:").nth(1).and_then(|rest| rest.split(':').next()?.parse::<usize>().ok());
    let line = number.and_then(|number| module.lines().nth(number.checked_sub(1)?));
    let error = error.within("XLA refuses the module");
    line.into_iter()
        .fold(error, |error, line| error.with("line", String::from_iter(line.trim().chars().take(SHOWN))))
}
