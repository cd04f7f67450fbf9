//! Interprets the schedule of a whole loop, where that is faster than a procedure for each of its steps.
//!
//! That is so for a decoder or a search, whose steps load, store and branch on single elements. Each of those would be
//! a step of a procedure, at ten times the cost of an instruction here.

mod assemble;
mod choice;

use std::ops::Range;
use std::sync::Arc;

use self::assemble::{Op, assemble};
use super::array_id::ArrayId;
use super::control::shared_operands;
use super::memory::Span;
use super::options::Thresholds;
use super::scratch::{Literals, Scratch};
use super::words::evaluate;
use crate::lane::Reg;
use crate::module::{Def, Module};
use crate::prelude::*;
use crate::schedule::{self, Destination, Home, Schedule};
use crate::ssa::{Control, Label, Site};

pub(super) struct Bytecode {
    pub control: Control,
    schedule: Schedule,
    ops: Vec<Op>,
    /// The first value of each word: the registers, and then the variables.
    words: Vec<u64>,
    /// For each array of the schedule, its bytes after the words, if it is local.
    locals: IdVec<schedule::ArrayId, Range<usize>>,
    /// Each operand that is copied to a result, and updated there.
    carries: Vec<(usize, usize)>,
    bytes: usize,
}

impl Bytecode {
    /// The code for a region, unless procedures would be faster or it has an opaque kernel.
    pub fn new(def: &Arc<Def>, site: Site, arrays: [&[ArrayId]; 2], thresholds: Thresholds) -> Option<Self> {
        let region = def.region()?;
        let budget = choice::budget(region, thresholds)?;
        let types = region.graphs[0].input_types().into_iter().zip(&region.feeds);
        let types = Vec::from_iter(types.map(|(ty, feed)| feed.operand_type(ty, region.control)));
        let sources = shared_operands(region, arrays);
        let destinations =
            sources.iter().map(|source| source.map_or(Destination::Memory, Destination::Input));
        let schedule =
            Schedule::new(&Module::of_node(def.clone(), types, site), &Vec::from_iter(destinations), None)
                .ok()?;
        if choice::cost(&schedule, &schedule.body) > budget {
            return None;
        }

        let constants =
            schedule.program.instrs.iter().map(|(reg, &(_, dtype))| {
                schedule.program.value(reg).map_or(0, |value| value.to_word(dtype))
            });
        let words = Vec::from_iter(constants.chain(schedule.variables.values().map(|_| 0)));
        let mut bytes = 8 * words.len();
        let locals = schedule.arrays.values().map(|array| {
            let (start, length) = (
                bytes,
                if matches!(array.home, Home::Local) { array.length * array.dtype.size() } else { 0 },
            );
            bytes += length.next_multiple_of(8);
            start..start + length
        });
        let (locals, ops, carries) = (
            locals.collect(),
            assemble(&schedule),
            (0..).zip(sources).filter_map(|(result, operand)| Some((operand?, result))).collect(),
        );
        Some(Self { control: region.control, schedule, ops, words, locals, carries, bytes })
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn scratch_bytes(&self) -> usize {
        self.bytes
    }

    /// The nodes that it comes from.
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
            Home::Input(operand) => arrays[reads[*operand]],
            Home::Output(result) => arrays[writes[*result]],
            Home::Constant(tensor) => Span::of(tensor.data()),
            Home::Local => memory.part(self.locals[id].start, 0..self.locals[id].len()),
        }));
        for &(operand, result) in &self.carries {
            arrays[writes[result]].copy_from(ports[operand]);
            ports[operand] = arrays[writes[result]];
        }
        memory.write(0, &self.words);
        self.interpret(memory.slice_mut(0..self.words.len()), ports, literals)
    }

    fn interpret(&self, words: &mut [u64], ports: &[Span], literals: &mut Literals) -> Result<()> {
        let (program, mut next) = (&self.schedule.program, 0);
        while let Some(op) = self.ops.get(next) {
            next += 1;
            match *op {
                Op::Compute { function, to, operands: [a, b] } => words[to] = function(words[a], words[b]),
                Op::Select { to, operands: [condition, a, b] } => {
                    words[to] = words[if words[condition] != 0 { a } else { b }]
                }
                Op::Other(reg) => {
                    let operands =
                        program.instrs[reg].0.operands().into_iter().map(|operand| words[operand.index()]);
                    words[reg.index()] =
                        evaluate(program, reg, operands, literals)?[0].to_word(program.dtype(reg));
                }
                Op::Move { to, from } => words[to] = words[from],
                Op::Clear(counter) => words[counter] = 0,
                Op::Load(to, ref at) => words[to] = ports[at.array].word(at.index(words), at.size),
                Op::Store(from, ref at) => ports[at.array].set_word(at.index(words), at.size, words[from]),
                Op::Check { holds, check } if words[holds] == 0 => {
                    return Err(self.failure(check, words));
                }
                Op::Unless { condition, target } if words[condition] == 0 => next = target,
                Op::Check { .. } | Op::Unless { .. } => {}
                Op::Jump { target } => next = target,
                Op::Next { counter, turns, target } => {
                    words[counter] += 1;
                    if words[counter] < turns {
                        next = target;
                    }
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn failure(&self, check: usize, words: &[u64]) -> Error {
        let check = self.schedule.checks().nth(check).expect("checks are numbered in order");
        let subject = |index: Reg| {
            format!(
                "index {} is",
                Literal::from_word(words[index.index()], self.schedule.program.dtype(index))
            )
        };
        check.loops.iter().rfold(check.site.blame(check.error(subject)), |error, &(control, counter)| {
            control.blame(control.index(words[counter.index()] as usize), error)
        })
    }
}
