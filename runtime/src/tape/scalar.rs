//! Interprets a loop of one position, where machine code is not to be had.
//!
//! A register is a word, with its value in the low bytes. Float arithmetic has its own instructions, and
//! the rest goes through [`evaluate`], which machine code also calls for what it has no instruction for.

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use super::body::Loop;
use super::scratch::{Literals, Scratch};
use crate::array::{DType, Literal};
use crate::error::Result;
use crate::ids::Id;
use crate::lane::{self, Binary, Instr, Program, Reg, Unary};

/// Computes an instruction from the words of its operands, in order. Gives all the results of a call.
pub(super) fn evaluate<'a>(
    program: &Program,
    reg: Reg,
    mut words: impl Iterator<Item = u64>,
    Literals { arguments, results }: &'a mut Literals,
) -> Result<&'a [Literal]> {
    let (instr, dtype) = program.instrs[reg];
    let mut regs = SmallVec::<[Reg; 24]>::new();
    program.for_each_operand(reg, |operand| regs.push(operand));
    arguments.clear();
    results.clear();
    arguments.extend(
        regs.iter().zip(&mut words).map(|(&operand, word)| Literal::from_word(word, program.dtype(operand))),
    );
    match instr {
        Instr::Result { call, .. } => {
            program.calls[call as usize].guard(|kernel| kernel(arguments, results))?
        }
        _ => results.extend(lane::compute(instr, dtype, |operand| {
            regs.iter().position(|&reg| reg == operand).map(|index| arguments[index])
        })),
    }
    Ok(results)
}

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
    Single(Arithmetic),
    Double(Arithmetic),
    /// A later result of the call that has just run.
    Result(u32),
    Other,
}

#[derive(Clone, Copy)]
enum Arithmetic {
    Neg,
    Add,
    Sub,
    Mul,
    Div,
    MulAdd,
}

impl Arithmetic {
    fn of(instr: Instr) -> Option<Self> {
        Some(match instr {
            Instr::Unary(Unary::Neg, _) => Self::Neg,
            Instr::Binary(Binary::Add, ..) => Self::Add,
            Instr::Binary(Binary::Sub, ..) => Self::Sub,
            Instr::Binary(Binary::Mul, ..) => Self::Mul,
            Instr::Binary(Binary::Div, ..) => Self::Div,
            Instr::MulAdd(..) => Self::MulAdd,
            _ => return None,
        })
    }

    #[inline]
    fn apply<T: num_traits::Float>(self, [a, b, c]: [T; 3]) -> T {
        match self {
            Self::Neg => -a,
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::MulAdd => a.mul_add(b, c),
        }
    }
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
                let code = match (instr, Arithmetic::of(instr), dtype) {
                    (Instr::Const(value), ..) => Code::Constant(value.to_word(dtype)),
                    (Instr::Input(index), ..) => Code::Load(index),
                    (Instr::Result { call, index }, ..) if latest_call.replace(call) == Some(call) => {
                        Code::Result(index)
                    }
                    (_, Some(arithmetic), DType::F32) => Code::Single(arithmetic),
                    (_, Some(arithmetic), DType::F64) => Code::Double(arithmetic),
                    _ => Code::Other,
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
            let words = operands.map(|operand| registers[operand.index()]);
            registers[result.index()] = match code {
                Code::Double(op) => op.apply(words.map(f64::from_bits)).to_bits(),
                Code::Single(op) => op.apply(words.map(|word| f32::from_bits(word as u32))).to_bits().into(),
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
