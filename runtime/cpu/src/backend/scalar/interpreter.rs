//! The scalar interpreter. It runs bytecode on a register file of [`words`].

use primula_ir::loops::Offset;
use primula_ir::prelude::*;
use primula_ir::{Program, Reg};

use crate::backend::words::{self, evaluate};
use crate::memory::{Literals, Scratch, Span};

pub(crate) struct Interpreter {
    pub(super) ops: Vec<Op>,
    /// The initial value of each word: the registers, and then the variables.
    pub(super) words: Vec<u64>,
}

/// One bytecode instruction. Operands are indices of words, and a `target` is the index of an op.
pub(super) enum Op {
    Compute {
        function: words::Function,
        to: usize,
        operands: [usize; 2],
    },
    Select {
        to: usize,
        operands: [usize; 3],
    },
    /// A fused multiply-add of floats.
    MulAdd {
        dtype: DType,
        to: usize,
        operands: [usize; 3],
    },
    Guard {
        dtype: DType,
        to: usize,
        operands: [usize; 3],
    },
    /// A micro-op that has no dedicated function, or a scalar kernel call with the index of the result to keep.
    Other(Reg, usize),
    /// Another result of the call that has just run.
    Result(Reg, usize),
    Move {
        to: usize,
        from: usize,
    },
    Clear(usize),
    Load(usize, Address),
    Store(usize, Address),
    /// Stops the program and reports `check` if the word `holds` is zero.
    Check {
        holds: usize,
        check: usize,
    },
    Jump {
        target: usize,
    },
    Unless {
        condition: usize,
        target: usize,
    },
    /// Increments the loop counter, and jumps to `target` while it is below `turns`.
    Next {
        counter: usize,
        turns: u64,
        target: usize,
    },
}

pub(super) struct Address {
    pub array: usize,
    pub size: usize,
    pub offset: Offset,
}

impl Address {
    #[inline]
    pub fn index(&self, words: &[u64]) -> usize {
        let terms = self.offset.terms.iter().map(|&(reg, factor)| words[reg.index()] as i64 * factor);
        (self.offset.constant + terms.sum::<i64>()) as usize
    }
}

impl Interpreter {
    pub fn register_bytes(&self) -> usize {
        8 * self.words.len()
    }

    /// Runs the code of a loop of one position, which has no checks.
    pub fn run_point(
        &self,
        program: &Program,
        Scratch { ports, registers, literals }: &mut Scratch,
    ) -> Result<()> {
        self.run(program, registers.span(self.register_bytes())?, ports, literals).map(drop)
    }

    /// Uses the start of `memory` as the register file. If a check fails, stops and returns the index of that check.
    pub fn run(
        &self,
        program: &Program,
        memory: Span,
        ports: &[Span],
        literals: &mut Literals,
    ) -> Result<Option<usize>> {
        memory.write(0, &self.words);
        let (words, mut next) = (memory.slice_mut::<u64>(0..self.words.len()), 0);
        while let Some(op) = self.ops.get(next) {
            next += 1;
            match *op {
                Op::Compute { function, to, operands: [a, b] } => words[to] = function(words[a], words[b]),
                Op::Select { to, operands: [condition, a, b] } => {
                    words[to] = words[if words[condition] != 0 { a } else { b }]
                }
                Op::MulAdd { dtype, to, operands } => {
                    words[to] = words::mul_add(dtype, operands.map(|at| words[at]))
                }
                Op::Guard { dtype, to, operands: [condition, fallback, value] } => {
                    let acts = words[condition] != 0 && Literal::from_word(words[value], dtype).re().is_nan();
                    words[to] = words[if acts { fallback } else { value }];
                }
                Op::Other(reg, index) => {
                    let mut operands = SmallVec::<[_; 24]>::new();
                    program.for_each_operand(reg, |operand| operands.push(words[operand.index()]));
                    let results = evaluate(program, reg, &operands, literals)?;
                    words[reg.index()] = results[index].to_word(program.dtype(reg));
                }
                Op::Result(reg, index) => {
                    words[reg.index()] = literals.results[index].to_word(program.dtype(reg))
                }
                Op::Move { to, from } => words[to] = words[from],
                Op::Clear(counter) => words[counter] = 0,
                Op::Load(to, ref at) => words[to] = ports[at.array].word(at.index(words), at.size),
                Op::Store(from, ref at) => ports[at.array].set_word(at.index(words), at.size, words[from]),
                Op::Check { holds, check } if words[holds] == 0 => return Ok(Some(check)),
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
        Ok(None)
    }
}
