//! Interprets a loop of one position, where machine code is not to be had.
//!
//! Each register holds one of the [`words`].

use bytemuck::cast_slice_mut;

use super::body::Loop;
use super::scratch::Scratch;
use super::words::{self, evaluate};
use crate::lane::{Instr, Reg};
use crate::prelude::*;

pub(super) struct Interpreter {
    operations: Vec<Operation>,
    registers: usize,
}

/// Sets the register with the index of its instruction.
struct Operation {
    code: Code,
    result: Reg,
    operands: [Reg; 3],
}

#[derive(Clone, Copy)]
enum Code {
    Constant(u64),
    Load(u32),
    Compute(words::Function),
    MulAdd(DType),
    Guard(DType),
    /// A later result of the call that has just run.
    Result(u32),
    Other,
}

impl Interpreter {
    pub fn new(Loop { program, .. }: &Loop) -> Self {
        let (uses, mut latest_call) = (program.uses(), None);
        let operations =
            program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0).map(|(result, &(instr, dtype))| {
                let mut operands = [result; 3];
                let mut slots = operands.iter_mut();
                program.for_each_operand(result, |operand| {
                    slots.next().into_iter().for_each(|slot| *slot = operand)
                });
                let code = match instr {
                    Instr::Const(value) => Code::Constant(value.to_word(dtype)),
                    Instr::Input(index) => Code::Load(index),
                    Instr::Result { call, index } if latest_call.replace(call) == Some(call) => {
                        Code::Result(index)
                    }
                    Instr::MulAdd(..) if dtype.kind() == Kind::Real => Code::MulAdd(dtype),
                    Instr::Guard(..) => Code::Guard(dtype),
                    _ => words::function(instr, program.dtype(operands[0]), dtype)
                        .map_or(Code::Other, Code::Compute),
                };
                Operation { code, result, operands }
            });
        Self { operations: operations.collect(), registers: program.instrs.len() }
    }

    pub fn register_bytes(&self) -> usize {
        8 * self.registers
    }

    pub fn run(&self, body: &Loop, Scratch { ports, registers, literals }: &mut Scratch) -> Result<()> {
        let (program, registers): (_, &mut [u64]) =
            (&body.program, cast_slice_mut(registers.bytes(self.register_bytes())?));
        for &Operation { code, result, operands } in &self.operations {
            let [a, b, c] = operands.map(|operand| registers[operand.index()]);
            registers[result.index()] = match code {
                Code::Compute(function) => function(a, b),
                Code::MulAdd(dtype) => words::mul_add(dtype, [a, b, c]),
                Code::Guard(dtype) => {
                    if a != 0 && Literal::from_word(c, dtype).re().is_nan() {
                        b
                    } else {
                        c
                    }
                }
                Code::Constant(word) => word,
                Code::Load(index) => {
                    let load = &body.loads[index as usize];
                    let (offset, size) = (load.layout.start, program.dtype(result).size());
                    load.port.map_or(offset as u64, |port| ports[port].word(offset, size))
                }
                Code::Result(index) => literals.results[index as usize].to_word(program.dtype(result)),
                Code::Other => {
                    let (operands, index) = match program.instrs[result].0 {
                        Instr::Result { call, index } => {
                            (&program.calls[call as usize].args[..], index as usize)
                        }
                        _ => (&operands[..], 0),
                    };
                    let words = operands.iter().map(|operand| registers[operand.index()]);
                    evaluate(program, result, words, literals)?[index].to_word(program.dtype(result))
                }
            };
        }
        for (sink, &reg) in body.sinks.iter().zip(&program.outputs) {
            ports[sink.port].set_word(sink.layout.start, program.dtype(reg).size(), registers[reg.index()]);
        }
        Ok(())
    }
}
