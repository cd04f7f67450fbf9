//! The names of a module's inputs and outputs, and how each is split over the devices.

use itertools::Itertools;
use primula_ir::Module;
use primula_ir::prelude::*;

use super::StableHlo;
use super::syntax::{quoted, tensor_type};
use crate::Interface;

/// Which inputs and outputs are split over the devices, and along which axis. An output with the name and the type of an input is split as
/// that is. Every device holds all of any other array.
///
/// A name is that of a leaf, such as `layers[0].weight`, or of a structure, such as `layers`, which stands for all its leaves. The
/// members of a tuple are `0`, `1` and so on, and the empty name is the whole. If several names cover a leaf, the last one counts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Split {
    inputs: Vec<(String, usize)>,
    outputs: Vec<(String, usize)>,
}

impl Split {
    /// Nothing is split.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each device an equal part of this input, along an axis.
    pub fn input(mut self, name: impl Into<String>, axis: usize) -> Self {
        self.inputs.push((name.into(), axis));
        self
    }

    /// Leaves an equal part of this output on each device, along an axis.
    pub fn output(mut self, name: impl Into<String>, axis: usize) -> Self {
        self.outputs.push((name.into(), axis));
        self
    }
}

/// An input or an output of an exported module.
pub struct Port {
    /// Any text.
    pub name: String,
    /// The type of the whole array.
    pub ty: Type,
    /// The axis that is split over the devices.
    pub axis: Option<usize>,
}

impl Port {
    /// Names the array in an error. `noun` is "input", for one.
    pub fn subject(&self, noun: &str) -> String {
        if self.name.is_empty() { format!("the {noun}") } else { format!("the {noun} `{}`", self.name) }
    }

    /// The type of the part that one device holds.
    pub fn shard(&self, noun: &str, devices: usize) -> Result<Type> {
        let (ty, Some(axis)) = (&self.ty, self.axis) else { return Ok(self.ty.clone()) };
        ensure!(axis < ty.rank(), "{} is {ty}, which has no axis {axis} to split", self.subject(noun));
        let extent = ty.shape()[axis];
        ensure!(
            extent.is_multiple_of(devices),
            "{} is {ty}, and the {extent} of its axis {axis} do not divide among {devices} devices",
            self.subject(noun)
        );
        Ok(ty.with_shape(ty.shape().with_extent(axis, extent / devices)?))
    }

    pub(super) fn declaration(&self, devices: usize) -> String {
        let axes =
            (0..self.ty.rank()).map(|axis| if self.axis == Some(axis) { "{\"devices\"}" } else { "{}" });
        let sharding = if devices > 1 {
            format!(", sdy.sharding = #sdy.sharding<@mesh, [{}]>", list(axes))
        } else {
            String::new()
        };
        let axis = self.axis.map(|axis| format!(", primula.axis = {axis} : i64")).unwrap_or_default();
        format!("{} {{primula.name = {}{axis}{sharding}}}", tensor_type(&self.ty), quoted(&self.name))
    }
}

/// The inputs and the outputs.
pub(super) fn ports(module: &Module, interface: &Interface) -> Result<[Vec<Port>; 2]> {
    let Interface { inputs, outputs, devices, split, .. } = interface;
    ensure!((1..=i32::MAX as usize).contains(devices), "a module cannot run on {devices} devices");
    let inputs = side("input", 'x', inputs.as_deref(), module.input_types(), &split.inputs, *devices)?;
    let mut outputs =
        side("output", 'y', outputs.as_deref(), module.output_types(), &split.outputs, *devices)?;
    let by_name = FxHashMap::from_iter(inputs.iter().map(|input| ((&input.name, &input.ty), input.axis)));
    for output in &mut outputs {
        output.axis = output.axis.or(by_name.get(&(&output.name, &output.ty)).copied().flatten());
    }
    Ok([inputs, outputs])
}

impl StableHlo {
    /// Checks that a caller can tell the arrays apart by their names, and pass an output back as the input of its name.
    pub fn check_names(&self) -> Result<()> {
        for (noun, ports) in [("inputs", &self.inputs), ("outputs", &self.outputs)] {
            if let Some(name) = ports.iter().map(|port| &port.name).duplicates().next() {
                bail!("two {noun} have the name `{name}`");
            }
        }
        let inputs = FxHashMap::from_iter(self.inputs.iter().map(|input| (&input.name, input)));
        for (input, output) in
            self.outputs.iter().filter_map(|output| Some((inputs.get(&output.name)?, output)))
        {
            let subject = output.subject("output");
            ensure!(
                input.ty == output.ty,
                "{subject} replaces the input of that name, so it must be {}, not {}",
                input.ty,
                output.ty
            );
            ensure!(
                input.axis == output.axis,
                "{subject} replaces the input of that name, so both must be split alike"
            );
        }
        Ok(())
    }
}

fn side(
    noun: &str,
    letter: char,
    names: Option<&[String]>,
    types: Vec<Type>,
    splits: &[(String, usize)],
    devices: usize,
) -> Result<Vec<Port>> {
    let numbered = || (0..types.len()).map(|position| format!("{letter}{position}")).collect();
    let names: Vec<_> = names.map_or_else(numbered, <[_]>::to_vec);
    ensure!(
        names.len() == types.len(),
        "the interface names {}, but the graph has {}",
        count(names.len(), noun),
        types.len()
    );
    let mut ports =
        Vec::from_iter(names.into_iter().zip(types).map(|(name, ty)| Port { name, ty, axis: None }));
    for (name, axis) in splits {
        let is_covered = |port: &Port| {
            port.name
                .strip_prefix(name)
                .is_some_and(|rest| name.is_empty() || rest.is_empty() || rest.starts_with(['.', '[']))
        };
        ensure!(
            ports.iter().any(is_covered),
            "there is no {noun} `{name}` to split; the {noun}s are {}",
            list(ports.iter().map(|port| format!("{:?}", port.name)))
        );
        ports.iter_mut().filter(|port| is_covered(port)).for_each(|port| port.axis = Some(*axis));
    }
    ports.iter().try_for_each(|port| port.shard(noun, devices).map(drop))?;
    Ok(ports)
}
