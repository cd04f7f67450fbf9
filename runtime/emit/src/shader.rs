//! Wraps the statements of WGSL in a function, a bare block or a compute kernel.

use primula_ir::Module;
use primula_ir::loops::{Array, ArrayId, Formulas, Home, LONGEST, Outcome, Schedule};
use primula_ir::prelude::*;

use crate::Source;
use crate::expression::{Expression, Precedence};
use crate::interface::{Buffer, Interface};
use crate::keywords::Language;
use crate::printer::Printer;
use crate::signature::{Port, Signature, VALIDITY};
use crate::wgsl::{self, Binding, Wgsl};

/// How many invocations a kernel has in a workgroup.
const WORKGROUP: usize = 64;

/// The limits that WebGPU guarantees.
const PARAMETERS: usize = 255;
const FIELDS: usize = 1023;
const CONSTRUCTOR_ELEMENTS: usize = 2047;
const STORAGE_BUFFERS: usize = 8;

/// What surrounds the statements.
#[derive(Clone, Copy, PartialEq)]
pub enum WgslForm {
    /// A function to paste into a shader.
    Function,
    /// A block to paste into a function.
    Body,
    /// A whole compute shader.
    Kernel,
}

/// The WGSL source of a module, in one of three forms.
pub fn to_wgsl(module: &Module, interface: &Interface, formulas: Formulas, form: WgslForm) -> Result<Source> {
    let mut signature = Signature::new(interface, module, Language::Wgsl)?;
    let schedule = &signature.schedule(module, formulas, form == WgslForm::Kernel)?;
    wgsl::check_types(schedule)?;
    check_constants(schedule)?;
    let offsets = signature.workspace.as_mut().map(|port| lay_out(schedule, port)).transpose()?;
    let signature = &signature;
    signature.check_overlaps()?;
    for Port { name, ty, .. } in signature.ports() {
        let dtype = ty.dtype().real();
        ensure!(
            !matches!(dtype, DType::F64 | DType::I64),
            ErrorKind::UnsupportedType => "{name:?} is {ty}, and WGSL has no {dtype}; `convert` it"
        );
    }
    if form == WgslForm::Kernel {
        check_kernel(signature)?;
    }

    let instance = Expression::atom(signature.unique("n"));
    let bindings = schedule.arrays.iter().map(|(id, array)| match signature.port(&array.home) {
        Some(port) => Some(bind(port, 0, form, &instance)),
        None => Some(bind(signature.workspace.as_ref()?, offsets.as_ref()?[id]?, form, &instance)),
    });
    let flag = if form == WgslForm::Kernel { signature.unique("is_inside") } else { VALIDITY.into() };
    let validity = signature.is_fallible.then_some(flag);
    let is_rolled = form == WgslForm::Kernel && signature.workspace.is_some();
    let first = if is_rolled { signature.unique("first") } else { "0".into() };
    let zero = signature.unique("zero_bits");
    let dialect = &Wgsl { schedule, signature, bindings: bindings.collect(), first, zero, validity };

    let mut printer = Printer::new(schedule, signature, dialect, "table");
    let mut storage_buffers = 0;
    match form {
        WgslForm::Function => dialect.function(&mut printer)?,
        WgslForm::Body => dialect.block(&mut printer),
        WgslForm::Kernel => storage_buffers = dialect.kernel(&mut printer, &instance),
    }
    let workspace_words = signature.workspace.as_ref().map_or(0, Port::length);
    Ok(Source { text: printer.text, workspace_words, storage_buffers })
}

/// How the code reaches a port from `offset` on. In a kernel, each `instance` has its own part of every port, except
/// for the inputs that are buffers.
fn bind(port: &Port, offset: usize, form: WgslForm, instance: &Expression) -> Binding {
    let (array, base) = match &port.buffer {
        _ if form == WgslForm::Kernel && (port.is_written || port.buffer.is_none()) => {
            let stride = (port.length() > 1).then(|| Expression::atom(port.length().to_string()));
            (&port.name, Some(stride.map_or(instance.clone(), |stride| stride.infix("*", instance))))
        }
        Some(Buffer { array, base }) => (array, base.as_ref().map(|base| Expression::call("i32", [base]))),
        None => {
            let name = Expression::atom(&port.name);
            let whole = if form == WgslForm::Function && port.is_updated { name.prefixed('*') } else { name };
            return Binding::Value { whole, is_scalar: port.is_scalar() };
        }
    };
    let offset = (offset > 0).then(|| Expression::atom(offset.to_string()));
    Binding::Host { array: array.clone(), base: wgsl::sum(base, offset) }
}

/// Lays the local arrays end to end, except for those that are returned whole. Returns their offsets, and gives the
/// workspace the total size.
fn lay_out(schedule: &Schedule, workspace: &mut Port) -> Result<IdVec<ArrayId, Option<usize>>> {
    let (mut offsets, mut words) = (schedule.arrays.table(None), 0);
    for (id, array) in schedule.touched().filter(|(_, array)| matches!(array.home, Home::Local)) {
        if schedule.outcomes.iter().all(|outcome| outcome.array() != Some(id)) {
            offsets[id] = Some(words);
            words += array.length;
        }
    }
    ensure!(words <= LONGEST, ErrorKind::TooLarge => "the workspace would have more than {LONGEST} words");
    workspace.ty = Type::u32([words]);
    Ok(offsets)
}

fn check_constants(schedule: &Schedule) -> Result<()> {
    for (_, Array { length, home, .. }) in schedule.touched() {
        ensure!(
            !matches!(home, Home::Constant(_)) || *length <= CONSTRUCTOR_ELEMENTS,
            ErrorKind::TooLarge => "a constant has {length} numbers, and WebGPU guarantees only {CONSTRUCTOR_ELEMENTS} in a constructor; make it an input, and that a `buffer`"
        );
    }
    Ok(())
}

fn check_kernel(signature: &Signature) -> Result<()> {
    for Port { name, buffer, .. } in signature.every_port() {
        let is_placed = buffer.as_ref().is_some_and(|buffer| buffer.base.is_some());
        ensure!(!is_placed, "a kernel declares its own bindings, so {name:?} cannot lie in a host's array");
    }
    if let Some(Port { name, .. }) = signature.outputs.iter().find(|output| output.buffer.is_some()) {
        bail!("all invocations would write the buffer {name:?} at once; only an input can be shared");
    }
    Ok(())
}

fn type_of(port: &Port) -> String {
    match (port.ty.dtype().real(), port.length()) {
        (dtype, _) if port.is_scalar() => dtype.to_string(),
        (dtype, length @ 2..=4) if port.ty.rank() <= 1 => format!("vec{length}<{dtype}>"),
        (dtype, length) => format!("array<{dtype}, {length}>"),
    }
}

/// The element type of a host's array or a binding.
fn stored_type(port: &Port) -> DType {
    if port.ty.dtype() == DType::Bool { DType::U32 } else { port.ty.dtype().real() }
}

impl Wgsl<'_> {
    /// The outputs that are returned by value. WGSL has no empty arrays, so empty ports are left out everywhere.
    fn returned(&self) -> impl Iterator<Item = (&Port, &Outcome)> {
        let outputs = self.signature.outputs.iter().zip(&self.schedule.outcomes);
        outputs.filter(|(port, outcome)| port.length() > 0 && !matches!(outcome, Outcome::Delivered))
    }

    fn value(printer: &Printer<'_>, port: &Port, outcome: &Outcome) -> Expression {
        printer.value(port, outcome, &|elements| format!("{}({elements})", type_of(port)))
    }

    fn statements(&self, printer: &mut Printer<'_>, declaration: &str) {
        if let Some(flag) = &self.validity {
            printer.line(format!("{declaration}{flag} = true;"));
        }
        if self.needs_zero() {
            printer.line(format!("var {} = 0u;", self.zero));
        }
        printer.body();
    }

    /// Emits a static type check of each host array. Literals adapt to their context, so the code might otherwise
    /// compile against an array of the wrong type.
    fn assert_host_types(&self, printer: &mut Printer<'_>) {
        let ports = self.signature.every_port().filter(|port| port.length() > 0);
        let arrays = ports.filter_map(|port| Some((&port.buffer.as_ref()?.array, stored_type(port).name())));
        let mut arrays = Vec::from_iter(arrays);
        arrays.sort_unstable();
        arrays.dedup();
        for (array, dtype) in arrays {
            printer
                .line(format!("_ = vec2<{dtype}>({array}[0], 0); // `{array}` must be an array of {dtype}."));
        }
    }

    fn function(&self, printer: &mut Printer<'_>) -> Result<()> {
        let (Signature { name, inputs, .. }, flag) = (self.signature, &self.validity);
        let fields = self.returned().map(|(port, _)| (&port.name, type_of(port)));
        let fields = Vec::from_iter(fields.chain(flag.iter().map(|flag| (flag, "bool".into()))));
        let passed = || inputs.iter().filter(|port| port.length() > 0 && port.buffer.is_none());
        for (noun, count, most) in
            [("parameters", passed().count(), PARAMETERS), ("results", fields.len(), FIELDS)]
        {
            ensure!(
                count <= most,
                ErrorKind::TooLarge => "the function has {count} {noun}, and WebGPU guarantees only {most}; join some in an array, or make them `buffer`s"
            );
        }
        let record = self.signature.unique(format!("{name}_outputs"));
        let result = match &fields[..] {
            [] => String::new(),
            [(_, ty)] => format!(" -> {ty}"),
            _ => {
                let fields = String::from_iter(fields.iter().map(|(name, ty)| format!("{name}: {ty},\n")));
                printer.line(format!("struct {record} {{\n{fields}}}\n"));
                format!(" -> {record}")
            }
        };
        let parameters = passed().map(|port| {
            let ty =
                if port.is_updated { format!("ptr<function, {}>", type_of(port)) } else { type_of(port) };
            format!("{}: {ty}", port.name)
        });
        printer.line(format!("fn {name}({}){result} {{", list(parameters)));
        self.assert_host_types(printer);
        self.statements(printer, "var ");
        let values = self.returned().map(|(port, outcome)| Self::value(printer, port, outcome));
        match &Vec::from_iter(values.chain(flag.iter().map(Expression::atom)))[..] {
            [] => {}
            [value] => printer.line(format!("return {value};")),
            // Without parentheses, `a < b, c >> d` would read as the arguments of a template.
            values => {
                let arguments = list(values.iter().map(|value| value.enclosed(Precedence::Sum)));
                printer.line(format!("return {record}({arguments});"));
            }
        }
        printer.line("}");
        Ok(())
    }

    fn block(&self, printer: &mut Printer<'_>) {
        printer.line(format!("// {}\n{{", self.signature.name));
        self.assert_host_types(printer);
        self.statements(printer, "");
        for (port, outcome) in self.returned() {
            printer.line(format!("{} = {};", port.name, Self::value(printer, port, outcome)));
        }
        printer.line("}");
    }

    /// Writes a compute shader, and returns how many storage buffers it declares.
    fn kernel(&self, printer: &mut Printer<'_>, instance: &Expression) -> usize {
        let Signature { name, outputs, workspace, is_fallible, .. } = self.signature;
        let flag = is_fallible.then(|| Port {
            name: VALIDITY.into(),
            ty: Type::u32([1]),
            buffer: None,
            is_updated: false,
            is_written: true,
        });
        // An empty port keeps its binding number, but is not declared.
        let ports = self.signature.ports().chain(&flag).chain(workspace);
        let bindings = Vec::from_iter(ports.enumerate().filter(|(_, port)| port.length() > 0));
        let declared = bindings.len();
        if declared > STORAGE_BUFFERS {
            printer.line(format!("// This needs a device whose `maxStorageBuffersPerShaderStage` is {declared}. WebGPU guarantees only {STORAGE_BUFFERS}."));
        }
        for (index, port) in &bindings {
            let (name, dtype) = (&port.name, stored_type(port));
            let access = if port.is_written { "read_write" } else { "read" };
            printer
                .line(format!("@group(0) @binding({index}) var<storage, {access}> {name}: array<{dtype}>;"));
        }

        let (id, groups) = (self.signature.unique("id"), self.signature.unique("groups"));
        let builtins = format!(
            "@builtin(global_invocation_id) {id}: vec3<u32>, @builtin(num_workgroups) {groups}: vec3<u32>"
        );
        printer.line(format!("\n@compute @workgroup_size({WORKGROUP})\nfn {name}({builtins}) {{"));
        // A pipeline whose layout is inferred has only the bindings that the shader mentions.
        for (_, Port { name, .. }) in &bindings {
            if name != VALIDITY && !printer.touches(name) {
                printer.line(format!("_ = {name}[0];"));
            }
        }
        if let Some(sized) = outputs.iter().chain(&flag).find(|port| port.length() > 0) {
            let (first, length) = (&sized.name, sized.length());
            printer.line(format!("let {instance} = i32({id}.x + {id}.y * {groups}.x * {WORKGROUP}u);"));
            let divisor = if length > 1 { format!(" / {length}u") } else { String::new() };
            printer.line(format!("if u32({instance}) >= arrayLength(&{first}){divisor} {{\nreturn;\n}}"));
            if workspace.is_some() {
                printer.line("// Always 0. It keeps drivers from unrolling loops over storage, which can take them minutes.");
                printer.line(format!("let {} = i32({groups}.x == 0u);", self.first));
            }
            self.statements(printer, "var ");
            if let Some(flag) = &self.validity {
                printer.line(format!("{VALIDITY}[{instance}] = u32({flag});"));
            }
        }
        printer.line("}");
        declared
    }
}
