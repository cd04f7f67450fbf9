//! Runs a whole control-flow loop as scalar code, where that beats a procedure. `choice` compares the costs. The loop's schedule becomes
//! machine code, or else `assemble` translates it to bytecode for the `interpreter`.
//!
//! Scalar code wins for a decoder or a search, which loads, stores and branches on single elements. Each such access would
//! be one step of a procedure, which costs about ten ops of bytecode.

mod assemble;
mod choice;
mod interpreter;

use std::ops::Range;
use std::sync::Arc;

use primula_ir::loops::{self, Destination, Home, Schedule};
use primula_ir::prelude::*;
use primula_ir::{Control, Def, Label, Module, Reg, Site};

pub(crate) use self::interpreter::Interpreter;
use super::Target;
use super::x86::ScheduleKernel;
use crate::memory::{ArrayId, Scratch, Span};

pub(crate) struct ScalarRegion {
    pub control: Control,
    schedule: Schedule,
    code: ScalarCode,
    /// For each local array of the schedule, its byte range in scratch memory, after the code's own words.
    locals: IdVec<loops::ArrayId, Range<usize>>,
    /// Pairs `(operand, result)`: the operand is copied to the result, and then updated in place there.
    carries: Vec<(usize, usize)>,
    /// The bytes of each operand that is only part of its array.
    parts: Vec<Option<Range<usize>>>,
    bytes: usize,
}

enum ScalarCode {
    Machine(ScheduleKernel),
    Bytecode(Interpreter),
}

impl ScalarRegion {
    /// The code for a region, unless procedures would be faster or it has an opaque kernel.
    pub fn new(
        def: &Arc<Def>,
        site: Site,
        sources: &[Option<usize>],
        parts: &[Option<Range<usize>>],
        target: &mut Target,
    ) -> Option<Self> {
        let region = def.region()?;
        let budget = choice::budget(region, target.thresholds)?;
        let types = region.graphs[0].input_types().into_iter().zip(&region.feeds);
        let types = Vec::from_iter(types.map(|(ty, feed)| feed.operand_type(ty, region.control)));

        let module = Module::of_node(def.clone(), types, site);
        let destinations =
            sources.iter().map(|source| source.map_or(Destination::Memory, Destination::Input));
        let schedule = Schedule::new(&module, &Vec::from_iter(destinations), None).ok()?;
        let pays = |costs| choice::cost(&schedule, &schedule.body, costs) <= budget;
        let assembly = target.assembly.as_mut().filter(|_| pays(choice::MACHINE_CODE));
        let code = match assembly.and_then(|assembly| assembly.add_schedule(&schedule)) {
            Some(kernel) => ScalarCode::Machine(kernel),
            None => {
                ScalarCode::Bytecode(pays(choice::BYTECODE).then(|| Interpreter::of_schedule(&schedule))?)
            }
        };
        let mut bytes = match &code {
            ScalarCode::Machine(kernel) => kernel.frame_bytes(),
            ScalarCode::Bytecode(interpreter) => interpreter.register_bytes(),
        };
        let locals = schedule.arrays.values().map(|array| {
            let start = bytes;
            let length =
                if matches!(array.home, Home::Local) { array.length * array.dtype.size() } else { 0 };
            bytes += length.next_multiple_of(8);
            start..start + length
        });
        let locals = locals.collect();
        let carries = (0..).zip(sources).filter_map(|(result, &operand)| Some((operand?, result))).collect();
        Some(Self { control: region.control, schedule, code, locals, carries, parts: parts.to_vec(), bytes })
    }

    pub fn name(&self) -> &'static str {
        match self.code {
            ScalarCode::Machine(_) => "machine code",
            ScalarCode::Bytecode(_) => "bytecode",
        }
    }

    pub fn len(&self) -> usize {
        self.schedule.statements().count()
    }

    pub fn scratch_bytes(&self) -> usize {
        self.bytes
    }

    /// The nodes that were compiled into this code.
    pub fn labels(&self) -> impl Iterator<Item = Label> {
        self.schedule.facts.values().filter_map(|facts| facts.label)
    }

    pub fn run(
        &self,
        arrays: &IdVec<ArrayId, Span>,
        [reads, writes]: [&[ArrayId]; 2],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { ports, registers, literals } = scratch;
        let memory = registers.span(self.bytes)?;
        ports.clear();
        ports.extend(self.schedule.arrays.iter().map(|(id, array)| match &array.home {
            Home::Input(operand) if let Some(part) = &self.parts[*operand] => {
                arrays[reads[*operand]].part(part.start, 0..part.len())
            }
            Home::Input(operand) => arrays[reads[*operand]],
            Home::Output(result) => arrays[writes[*result]],
            Home::Constant(tensor) => Span::of(tensor.data()),
            Home::Local => memory.part(self.locals[id].start, 0..self.locals[id].len()),
        }));
        for &(operand, result) in &self.carries {
            arrays[writes[result]].copy_from(ports[operand]);
            ports[operand] = arrays[writes[result]];
        }
        let (failed, first_word) = match &self.code {
            ScalarCode::Machine(kernel) => {
                (kernel.run(&self.schedule, memory, ports, literals)?, kernel.first_word())
            }
            ScalarCode::Bytecode(interpreter) => {
                (interpreter.run(&self.schedule.program, memory, ports, literals)?, 0)
            }
        };
        let words = first_word..first_word + self.schedule.program.instrs.len();
        failed.map_or(Ok(()), |check| Err(self.failure(check, memory.slice(words))))
    }

    #[cold]
    fn failure(&self, check: usize, words: &[u64]) -> Error {
        let check = self.schedule.checks().nth(check).expect("checks are numbered in order");
        let subject = |index: Reg| {
            let program = &self.schedule.program;
            let value = program
                .value(index)
                .unwrap_or(Literal::from_word(words[index.index()], program.dtype(index)));
            format!("index {value} is")
        };
        check.loops.iter().rfold(check.site.blame(check.error(subject)), |error, &(control, counter)| {
            control.blame(control.index(words[counter.index()] as usize), error)
        })
    }
}
