//! Wraps the statements of WGSL in a function, a bare block or a compute kernel.

use std::collections::BTreeSet;

use primula_ir::Module;
use primula_ir::loops::{Array, ArrayId, Home, LONGEST, Outcome, Schedule};
use primula_ir::prelude::*;

use crate::expression::{Expression, Precedence};
use crate::interface::{Buffer, Interface};
use crate::keywords::Language;
use crate::printer::{Names, Printer};
use crate::signature::{Port, Signature, VALIDITY};
use crate::wgsl::{self, Binding, Wgsl};
use crate::{Source, formulas};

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

struct Shader<'a> {
    signature: &'a Signature,
    dialect: &'a Wgsl<'a>,
    names: Names,
}

/// The WGSL source of a module, in one of three forms.
pub fn to_wgsl(module: &Module, interface: &Interface, form: WgslForm) -> Result<Source> {
    let mut signature = Signature::new(interface, module, Language::Wgsl)?;
    let schedule = &signature.schedule(module, formulas::for_wgsl, form == WgslForm::Kernel)?;
    wgsl::check_types(schedule)?;
    check_constants(schedule)?;
    let (offsets, workspace_words) =
        if signature.workspace.is_some() { lay_out(schedule)? } else { (Vec::new(), 0) };
    if let Some(port) = &mut signature.workspace {
        port.ty = Type::u32([workspace_words]);
    }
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

    let names = Names::new(signature);
    let instance = Expression::atom(names.unique("n"));
    let own_part = |port: &Port| {
        let stride = (port.length() > 1).then(|| Expression::atom(port.length().to_string()));
        let base = stride.map_or(instance.clone(), |stride| stride.infix("*", &instance));
        Binding::Host { array: port.name.clone(), base: Some(base) }
    };
    let bind = |port: &Port| match &port.buffer {
        Some(Buffer { array, base }) => {
            let base = base.as_ref().map(|base| Expression::call("i32", [base]));
            Binding::Host { array: array.clone(), base }
        }
        None if form == WgslForm::Kernel => own_part(port),
        None => {
            let name = Expression::atom(&port.name);
            let whole = if form == WgslForm::Function && port.is_updated { name.prefixed('*') } else { name };
            Binding::Value { whole, is_scalar: port.is_scalar() }
        }
    };
    let [inputs, outputs] =
        [&signature.inputs, &signature.outputs].map(|ports| ports.iter().map(bind).collect());
    let flag = if form == WgslForm::Kernel { names.unique("is_inside") } else { VALIDITY.into() };
    let validity = signature.is_fallible.then_some(flag);
    let place = |workspace: &Port, &(id, offset): &(ArrayId, usize)| {
        let start = if form == WgslForm::Kernel { own_part(workspace) } else { bind(workspace) };
        let Binding::Host { array, base } = start else { unreachable!("a workspace is a buffer") };
        let offset = (offset > 0).then(|| Expression::atom(offset.to_string()));
        (id, Binding::Host { array, base: wgsl::sum(base, offset) })
    };
    let temporaries =
        signature.workspace.iter().flat_map(|port| offsets.iter().map(|at| place(port, at))).collect();
    let is_rolled = form == WgslForm::Kernel && signature.workspace.is_some();
    let first = if is_rolled { names.unique("first") } else { "0".into() };
    let dialect =
        &Wgsl { schedule, inputs, outputs, temporaries, first, zero: names.unique("zero_bits"), validity };

    let mut printer = Printer::new(schedule, signature, dialect, Names::new(signature));
    let shader = Shader { signature, dialect, names };
    let mut storage_buffers = 0;
    match form {
        WgslForm::Function => shader.function(&mut printer)?,
        WgslForm::Body => shader.block(&mut printer),
        WgslForm::Kernel => storage_buffers = shader.kernel(&mut printer, &instance),
    }
    Ok(Source { text: printer.finish(), workspace_words, storage_buffers })
}

/// Lays the local arrays end to end, except for those that are returned whole. Returns their offsets and the total
/// size.
fn lay_out(schedule: &Schedule) -> Result<(Vec<(ArrayId, usize)>, usize)> {
    let (mut is_placed, mut offsets, mut words) = (schedule.touched(), Vec::new(), 0);
    for array in schedule.outcomes.iter().filter_map(Outcome::array) {
        is_placed[array] = false;
    }
    for (id, array) in schedule.arrays.iter() {
        if is_placed[id] && matches!(array.home, Home::Local) {
            offsets.push((id, words));
            words += array.length;
        }
    }
    ensure!(words <= LONGEST, ErrorKind::TooLarge => "the workspace would have more than {LONGEST} words");
    Ok((offsets, words))
}

fn check_constants(schedule: &Schedule) -> Result<()> {
    let is_touched = schedule.touched();
    for (id, Array { length, home, .. }) in schedule.arrays.iter() {
        let is_table = is_touched[id] && matches!(home, Home::Constant(_));
        ensure!(
            !is_table || *length <= CONSTRUCTOR_ELEMENTS,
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

type WgslPrinter<'a> = Printer<'a, Wgsl<'a>>;

impl Shader<'_> {
    /// The outputs that are returned by value. WGSL has no empty arrays, so empty ports are left out everywhere.
    fn returned(&self) -> impl Iterator<Item = (&Port, &Outcome)> {
        let outputs = self.signature.outputs.iter().zip(&self.dialect.schedule.outcomes);
        outputs.filter(|(port, outcome)| port.length() > 0 && !matches!(outcome, Outcome::Delivered))
    }

    fn value(printer: &WgslPrinter<'_>, port: &Port, outcome: &Outcome) -> Expression {
        match outcome {
            Outcome::Registers(regs) if port.is_scalar() => printer.expression(regs[0]),
            Outcome::Registers(regs) => {
                Expression::call(&type_of(port), regs.iter().map(|&reg| printer.expression(reg).bare()))
            }
            Outcome::Array(array) => Expression::atom(printer.array(*array).expect("an output is written")),
            Outcome::Delivered => unreachable!("those are not returned"),
        }
    }

    fn statements(&self, printer: &mut WgslPrinter<'_>, declaration: &str) {
        if let Some(flag) = &self.dialect.validity {
            printer.line(format!("{declaration}{flag} = true;"));
        }
        if self.dialect.needs_zero() {
            printer.line(format!("var {} = 0u;", self.dialect.zero));
        }
        printer.body();
    }

    /// Emits a static type check of each host array. Literals adapt to their context, so the code might otherwise
    /// compile against an array of the wrong type.
    fn assert_host_types(&self, printer: &mut WgslPrinter<'_>) {
        let ports = self.signature.every_port().filter(|port| port.length() > 0);
        let arrays = ports.filter_map(|port| Some((&port.buffer.as_ref()?.array, stored_type(port).name())));
        for (array, dtype) in BTreeSet::from_iter(arrays) {
            printer
                .line(format!("_ = vec2<{dtype}>({array}[0], 0); // `{array}` must be an array of {dtype}."));
        }
    }

    fn function(&self, printer: &mut WgslPrinter<'_>) -> Result<()> {
        let (Signature { name, inputs, .. }, flag) = (self.signature, &self.dialect.validity);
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
        let record = self.names.unique(format!("{name}_outputs"));
        let result = match &fields[..] {
            [] => String::new(),
            [(_, ty)] => format!(" -> {ty}"),
            _ => {
                printer.braced(format!("struct {record}"), |printer| {
                    fields.iter().for_each(|(name, ty)| printer.line(format!("{name}: {ty},")));
                });
                printer.line("");
                format!(" -> {record}")
            }
        };
        let parameters = passed().map(|port| {
            let ty =
                if port.is_updated { format!("ptr<function, {}>", type_of(port)) } else { type_of(port) };
            format!("{}: {ty}", port.name)
        });
        printer.braced(format!("fn {name}({}){result}", list(parameters)), |printer| {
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
        });
        Ok(())
    }

    fn block(&self, printer: &mut WgslPrinter<'_>) {
        printer.line(format!("// {}", self.signature.name));
        printer.braced("", |printer| {
            self.assert_host_types(printer);
            self.statements(printer, "");
            for (port, outcome) in self.returned() {
                printer.line(format!("{} = {};", port.name, Self::value(printer, port, outcome)));
            }
        });
    }

    /// Writes a compute shader, and returns how many storage buffers it declares.
    fn kernel(&self, printer: &mut WgslPrinter<'_>, instance: &Expression) -> usize {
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

        let (id, groups) = (self.names.unique("id"), self.names.unique("groups"));
        let builtins = format!(
            "@builtin(global_invocation_id) {id}: vec3<u32>, @builtin(num_workgroups) {groups}: vec3<u32>"
        );
        printer.line(format!("\n@compute @workgroup_size({WORKGROUP})"));
        printer.braced(format!("fn {name}({builtins})"), |printer| {
            // A pipeline whose layout is inferred has only the bindings that the shader mentions.
            for (_, Port { name, .. }) in &bindings { if name != VALIDITY && !printer.touches(name) {
                    printer.line(format!("_ = {name}[0];"));
                }
            }
            let Some(sized) = outputs.iter().chain(&flag).find(|port| port.length() > 0) else { return };
let (first, length) = (&sized.name, sized.length());
            printer.line(format!("let {instance} = i32({id}.x + {id}.y * {groups}.x * {WORKGROUP}u);"));
            let divisor = if length > 1 { format!(" / {length}u") } else { String::new() };
            printer.braced(format!("if u32({instance}) >= arrayLength(&{first}){divisor}"), |printer| {
                printer.line("return;")
            });
            if workspace.is_some() {
                printer.line("// Always 0. It keeps drivers from unrolling loops over storage, which can take them minutes.");
                printer.line(format!("let {} = i32({groups}.x == 0u);", self.dialect.first));
            }
            self.statements(printer, "var ");
            if let Some(flag) = &self.dialect.validity {
                printer.line(format!("{VALIDITY}[{instance}] = u32({flag});"));
            }
        });
        declared
    }
}
