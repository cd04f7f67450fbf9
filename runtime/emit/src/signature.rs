//! Checks an interface against a module and a target language.

use primula_ir::Module;
use primula_ir::loops::{Destination, Failure, Formulas, Home, Schedule};
use primula_ir::prelude::*;

use crate::interface::{Buffer, Interface};
use crate::keywords::Language;

/// The name of the flag that fallible WGSL sets.
pub(crate) const VALIDITY: &str = "is_valid";

/// An interface that has been checked against a module and a language.
pub(crate) struct Signature {
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The workspace, whose length is 0 until the temporaries have been laid out.
    pub workspace: Option<Port>,
    pub is_fallible: bool,
    /// The set of the [`names`](Self::names).
    pub taken: FxHashSet<String>,
}

pub(crate) struct Port {
    pub name: String,
    pub ty: Type,
    pub buffer: Option<Buffer>,
    /// Whether the port is both an input and an output, and so is updated in place.
    pub is_updated: bool,
    /// Whether the port is an output, an updated input or the workspace.
    pub is_written: bool,
}

impl Buffer {
    fn fixed_base(&self) -> Option<usize> {
        let Some(base) = &self.base else { return Some(0) };
        base.parse::<i32>().ok().filter(|number| number.to_string() == *base)?.try_into().ok()
    }
}

impl Port {
    /// How many numbers the port holds. A complex element counts as two.
    pub fn length(&self) -> usize {
        self.ty.size() * self.ty.dtype().parts()
    }

    pub fn is_scalar(&self) -> bool {
        self.ty.rank() == 0 && self.length() == 1
    }
}

impl Signature {
    pub fn new(interface: &Interface, module: &Module, language: Language) -> Result<Self> {
        let &Interface { ref name, ref buffers, is_fallible, .. } = interface;
        let port = |name: String, ty| {
            let buffer = buffers.iter().rfind(|(own, _)| *own == name).map(|(_, buffer)| buffer.clone());
            Port { name, ty, buffer, is_updated: false, is_written: false }
        };
        let ports = |noun: &str, prefix: char, names: &Option<Vec<String>>, types: Vec<Type>| {
            let names =
                names.clone().unwrap_or_else(|| (0..types.len()).map(|at| format!("{prefix}{at}")).collect());
            if names.len() != types.len() {
                let (given, wanted) = (count(names.len(), "name"), count(types.len(), noun));
                bail!("the graph has {wanted} ({}), but the interface gives {given}", list(types));
            }
            let mut seen = FxHashSet::default();
            if let Some(twice) = names.iter().find(|&name| !seen.insert(name.clone())) {
                bail!("two {noun}s are named {twice:?}");
            }
            Ok(Vec::from_iter(names.into_iter().zip(types).map(|(name, ty)| port(name, ty))))
        };
        let mut inputs = ports("input", 'x', &interface.inputs, module.input_types())?;
        let mut outputs = ports("output", 'y', &interface.outputs, module.output_types())?;
        for output in &mut outputs {
            output.is_written = true;
            if let Some(input) = inputs.iter_mut().find(|input| input.name == output.name) {
                let (name, old, new) = (&input.name, &input.ty, &output.ty);
                ensure!(interface.outputs.is_some(), "the input {name:?} has the default name of an output");
                ensure!(
                    old == new,
                    "the output {name:?} is {new}, so it cannot replace the input of that name, which is {old}"
                );
                (input.is_updated, input.is_written, output.is_updated) = (true, true, true);
            }
        }
        let workspace = interface.workspace.clone().map(|name| {
            let is_taken = inputs.iter().chain(&outputs).any(|port| port.name == name);
            ensure!(!is_taken, "the workspace {name:?} has the name of an input or an output");
            let own = port(name.clone(), Type::u32([0]));
            let buffer = own.buffer.or(Some(Buffer { array: name, base: None }));
            Ok(Port { buffer, is_written: true, ..own })
        });
        let (workspace, taken) = (workspace.transpose()?, FxHashSet::default());
        let mut signature = Self { name: name.clone(), inputs, outputs, workspace, is_fallible, taken };
        signature.taken = signature.names().map(String::from).collect();
        for (name, _) in buffers {
            let is_port = signature.every_port().any(|port| port.name == *name);
            ensure!(is_port, "the buffer {name:?} is neither an input nor an output");
        }
        signature.check_names(language)?;
        Ok(signature)
    }

    fn check_names(&self, language: Language) -> Result<()> {
        for (position, name) in self.names().enumerate() {
            language.check(name)?;
            ensure!(position == 0 || name != self.name, "{name:?} is already the name of the function");
            let is_flag = self.is_fallible && name == VALIDITY;
            ensure!(!is_flag, "{name:?} is the name of the flag that fallible code sets");
        }
        for Buffer { array, base } in self.every_port().filter_map(|port| port.buffer.as_ref()) {
            for field in base.iter().flat_map(|base| base.split('.').skip(1)) {
                language.check(field)?;
            }
            let mut written =
                self.outputs.iter().chain(self.every_port().filter(|port| port.buffer.is_some()));
            if let Some(Port { name, .. }) = written.find(|port| Some(&port.name) == base.as_ref()) {
                bail!(
                    "{name:?} is an output or a buffer, so it cannot be a base; give the base a name of its own"
                );
            }
            let is_hidden = self.ports().any(|port| port.name == *array && port.buffer.is_none());
            ensure!(!is_hidden, "{array:?} names both a host's array and a value that is not a buffer");
        }
        Ok(())
    }

    /// The inputs, and the outputs that do not replace an input.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.inputs.iter().chain(self.outputs.iter().filter(|output| !output.is_updated))
    }

    /// The [`ports`](Self::ports), and then the workspace.
    pub fn every_port(&self) -> impl Iterator<Item = &Port> {
        self.ports().chain(&self.workspace)
    }

    /// Every identifier that the user chose, starting with the function's name.
    fn names(&self) -> impl Iterator<Item = &str> {
        let buffers = self.every_port().filter_map(|port| port.buffer.as_ref());
        let hosts = buffers.flat_map(|buffer| {
            let variable = buffer.base.as_ref().filter(|_| buffer.fixed_base().is_none());
            variable.and_then(|base| base.split('.').next()).into_iter().chain([&*buffer.array])
        });
        [&*self.name].into_iter().chain(self.every_port().map(|port| &*port.name)).chain(hosts)
    }

    /// A name that does not clash with the user's.
    pub fn unique(&self, wanted: impl Into<String>) -> String {
        let mut name = wanted.into();
        while self.taken.contains(&name) {
            name.push('_');
        }
        name
    }

    /// The input or the output that an array is, if it is one.
    pub fn port(&self, home: &Home) -> Option<&Port> {
        match *home {
            Home::Input(index) => Some(&self.inputs[index]),
            Home::Output(index) => Some(&self.outputs[index]),
            Home::Constant(_) | Home::Local => None,
        }
    }

    /// Rejects a written buffer that overlaps another, as far as their bases show that before run time.
    pub fn check_overlaps(&self) -> Result<()> {
        let placed = Vec::from_iter(self.every_port().filter_map(|port| Some((port, port.buffer.as_ref()?))));
        for (index, &(b, second)) in placed.iter().enumerate() {
            for &(a, first) in &placed[..index] {
                let same_base = (first.base == second.base).then_some((0, 0));
                let bases = first.fixed_base().zip(second.fixed_base()).or(same_base);
                let meets = bases.is_some_and(|(x, y)| x.max(y) < (x + a.length()).min(y + b.length()));
                if meets && first.array == second.array && (a.is_written || b.is_written) {
                    let array = &first.array;
                    bail!("{:?} and {:?} overlap in {array:?}, and one of them is written", a.name, b.name);
                }
            }
        }
        Ok(())
    }

    /// Lowers the module for this signature. With `are_stored`, every output goes to the caller's memory.
    pub fn schedule(&self, module: &Module, formulas: Formulas, are_stored: bool) -> Result<Schedule> {
        let destinations = self.outputs.iter().map(|output| {
            match self.inputs.iter().position(|input| input.name == output.name) {
                Some(input) => Destination::Input(input),
                None if are_stored || output.buffer.is_some() => Destination::Memory,
                None => Destination::Value,
            }
        });
        let schedule = Schedule::new(module, &Vec::from_iter(destinations), Some(formulas))?;
        if let Some(check) = schedule.checks().next().filter(|_| !self.is_fallible) {
            match check.failure {
                Failure::Index { .. } => bail!(
                    "{}; `clamp` it, use `load`, or make the interface `fallible`",
                    check.error(|_| "an index may be")
                ),
                Failure::Unfinished(control) => bail!(
                    "a `bounded_while_loop` may reach its bound of {}; make the interface `fallible`, or use `while_loop`",
                    count(control.max_trips(), "step")
                ),
            }
        }
        Ok(schedule)
    }
}
