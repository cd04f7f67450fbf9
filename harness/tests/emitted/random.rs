//! Random programs of words, loops and buffers, run in plain Rust and traced.

use std::array::from_fn;

use primula::Comparison::Lt;
use primula::prelude::*;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::{Trial, assert_exact_everywhere};

const WORDS: usize = 4;
/// The lengths of the data that is only read, and of two buffers: one that fits in registers, and one that does not.
const LENGTHS: [usize; 3] = [6, 3, 9];
/// The most turns that a loop takes.
const FUEL: u32 = 5;

/// An operation in plain Rust, and traced.
type Operation = (fn(u32, u32) -> u32, fn(Var, Var) -> Var);

macro_rules! signed {
    ($plain:expr, $traced:expr) => {
        (
            |a, b| ($plain as fn(i32, i32) -> i32)(a as i32, b as i32) as u32,
            |a, b| {
                let result = ($traced as fn(Var, Var) -> Var)(bitcast(a, DType::I32), bitcast(b, DType::I32));
                bitcast(result, DType::U32)
            },
        )
    };
}

const OPERATIONS: &[Operation] = &[
    (u32::wrapping_add, |a, b| a + b),
    (u32::wrapping_sub, |a, b| a - b),
    (u32::wrapping_mul, |a, b| a * b),
    (|a, b| a.checked_div(b).unwrap_or(a), |a, b| a / b),
    (|a, b| a.checked_rem(b).unwrap_or(0), |a, b| a % b),
    (|a, b| a & b, |a, b| a & b),
    (|a, b| a | b, |a, b| a | b),
    (|a, b| a ^ !b, |a, b| a ^ !b),
    (u32::wrapping_shl, |a, b| a << b),
    (u32::wrapping_shr, |a, b| a >> b),
    (Ord::min, |a, b| minimum(a, b)),
    (Ord::max, |a, b| maximum(a, b)),
    (|a, b| a.clamp(3, b.max(3)), |a, b| clamp(a, 3, maximum(b, 3))),
    (|a, b| a.leading_zeros().wrapping_add(b), |a, b| clz(a) + b),
    (|a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32, |a, b| mul_hi(a, b)),
    (|a, b| a.wrapping_mul(b), |a, b| mul_wide(a, b).0),
    (|a, b| if a < b { a ^ 1 } else { b }, |a, b| select(compare(a, b, Lt), a ^ 1, b)),
    signed!(|a, b| a.checked_div(b).unwrap_or(a), |a, b| a / b),
    signed!(|a, b| a.checked_rem(b).unwrap_or(0), |a, b| a % b),
    signed!(|a, b| a.wrapping_shr(b as u32), |a, b| a >> b),
    signed!(|a, b| a.wrapping_abs().wrapping_add(b.wrapping_neg()), |a, b| abs(a) + -b),
    signed!(|a, b| ((i64::from(a) * i64::from(b)) >> 32) as i32, |a, b| mul_wide(a, b).1),
    signed!(Ord::min, |a, b| minimum(a, b)),
    signed!(|a, b| i32::from(a < b), |a, b| convert(compare(a, b, Lt), DType::I32)),
];

enum Expression {
    /// A word of the state, or after those the counter of a loop around.
    Word(usize),
    Number(u32),
    Apply(Operation, Box<[Expression; 2]>),
    Load(usize, Width, Box<Expression>),
}

#[derive(Clone, Copy)]
enum Width {
    Word,
    Byte,
    SignedByte,
}

enum Statement {
    /// Changes every word at once.
    Assign([Expression; WORDS]),
    Store(usize, Width, [Expression; 2]),
    For([Expression; 2], Vec<Statement>),
    /// Goes on while the first is less than the second, and there is fuel.
    While([Expression; 2], Vec<Statement>),
    If([Expression; 2], [Vec<Statement>; 2]),
}

struct Generator(Pcg64);

impl Generator {
    fn number(&mut self) -> u32 {
        let edge = *[0, 1, 31, 32, 0xffff, 1 << 31, u32::MAX >> 1, u32::MAX].choose(&mut self.0).unwrap();
        *[edge, self.0.random_range(0..12), self.0.random()].choose(&mut self.0).unwrap()
    }

    fn width(&mut self) -> Width {
        *[Width::Word, Width::Word, Width::Byte, Width::SignedByte].choose(&mut self.0).unwrap()
    }

    fn expression(&mut self, depth: usize, loops: usize) -> Expression {
        match self.0.random_range(0..if depth == 0 { 3 } else { 10 }) {
            0 => Expression::Number(self.number()),
            1 | 2 => Expression::Word(self.0.random_range(0..WORDS + loops)),
            3 | 4 => {
                Expression::Load(self.0.random_range(0..3), self.width(), self.small(depth - 1, loops).into())
            }
            _ => {
                let operation = *OPERATIONS.choose(&mut self.0).unwrap();
                Expression::Apply(operation, Box::new(from_fn(|_| self.expression(depth - 1, loops))))
            }
        }
    }

    /// An index that is often in range.
    fn small(&mut self, depth: usize, loops: usize) -> Expression {
        let (any, mask) =
            (self.expression(depth, loops), *[3, 7, 15, 63, u32::MAX].choose(&mut self.0).unwrap());
        Expression::Apply((|a, b| a & b, |a, b| a & b), Box::new([any, Expression::Number(mask)]))
    }

    fn block(&mut self, depth: usize, loops: usize) -> Vec<Statement> {
        (0..self.0.random_range(2..5)).map(|_| self.statement(depth, loops)).collect()
    }

    fn statement(&mut self, depth: usize, loops: usize) -> Statement {
        let pair = |this: &mut Self| from_fn(|_| this.expression(1, loops));
        match self.0.random_range(0..if depth == 0 { 4 } else { 8 }) {
            0 | 1 => Statement::Assign(from_fn(|_| self.expression(2, loops))),
            2 | 3 => {
                let operands = [self.small(1, loops), self.expression(2, loops)];
                Statement::Store(self.0.random_range(1..3), self.width(), operands)
            }
            4 | 5 => Statement::For(pair(self), self.block(depth - 1, loops + 1)),
            6 => Statement::While(pair(self), self.block(depth - 1, loops + 1)),
            _ => Statement::If(pair(self), from_fn(|_| self.block(depth - 1, loops))),
        }
    }
}

/// The program in plain Rust, with real mutation.
struct Machine {
    words: Vec<u32>,
    buffers: [Vec<u32>; 3],
}

impl Machine {
    fn value(&self, expression: &Expression) -> u32 {
        match expression {
            Expression::Word(index) => self.words[*index],
            Expression::Number(number) => *number,
            Expression::Apply((plain, _), operands) => {
                plain(self.value(&operands[0]), self.value(&operands[1]))
            }
            Expression::Load(buffer, width, index) => {
                let (buffer, index) = (&self.buffers[*buffer], self.value(index) as usize);
                let byte = buffer.get(index / 4).map_or(0, |word| word.to_le_bytes()[index % 4]);
                match width {
                    Width::Word => buffer.get(index).copied().unwrap_or(0),
                    Width::Byte => byte.into(),
                    Width::SignedByte => byte as i8 as u32,
                }
            }
        }
    }

    fn is_less(&self, [a, b]: &[Expression; 2]) -> bool {
        self.value(a) < self.value(b)
    }

    fn turn(&mut self, counter: u32, body: &[Statement]) {
        self.words.push(counter);
        self.run(body);
        self.words.pop();
    }

    fn run(&mut self, block: &[Statement]) {
        for statement in block {
            match statement {
                Statement::Assign(values) => {
                    let values = values.each_ref().map(|value| self.value(value));
                    self.words[..WORDS].copy_from_slice(&values);
                }
                Statement::Store(buffer, width, [index, value]) => {
                    let (index, value) = (self.value(index) as usize, self.value(value));
                    let is_whole = matches!(width, Width::Word);
                    if let Some(word) =
                        self.buffers[*buffer].get_mut(if is_whole { index } else { index / 4 })
                    {
                        let mut bytes = word.to_le_bytes();
                        bytes[index % 4] = value as u8;
                        *word = if is_whole { value } else { u32::from_le_bytes(bytes) };
                    }
                }
                Statement::For([start, end], body) => {
                    (self.value(start) % 2..self.value(end) % FUEL)
                        .for_each(|counter| self.turn(counter, body));
                }
                Statement::While(sides, body) => {
                    let mut counter = 0;
                    while counter < FUEL && self.is_less(sides) {
                        self.turn(counter, body);
                        counter += 1;
                    }
                }
                Statement::If(sides, arms) => self.run(&arms[usize::from(!self.is_less(sides))]),
            }
        }
    }
}

type State = ([Var; WORDS], [Var; 3]);

fn traced(expression: &Expression, state @ (words, buffers): &State, counters: &[Var]) -> Var {
    match expression {
        Expression::Word(index) => *words.iter().chain(counters).nth(*index).unwrap(),
        Expression::Number(number) => Var::lift(Tensor::scalar(*number)),
        Expression::Apply((_, apply), operands) => {
            apply(traced(&operands[0], state, counters), traced(&operands[1], state, counters))
        }
        Expression::Load(buffer, width, index) => {
            let (buffer, index) = (buffers[*buffer], traced(index, state, counters));
            match width {
                Width::Word => load(buffer, index),
                Width::Byte => load_u8(buffer, index),
                Width::SignedByte => bitcast(load_i8(buffer, index), DType::U32),
            }
        }
    }
}

fn trace_block(block: &[Statement], state: State, counters: &[Var]) -> State {
    let pair =
        |sides: &[Expression; 2], state: State| sides.each_ref().map(|side| traced(side, &state, counters));
    let is_less = |[a, b]: [Var; 2]| compare(a, b, Lt);
    let turn = |body, counter, state| trace_block(body, state, &[counters, &[counter]].concat());
    block.iter().fold(state, |state @ (words, mut buffers), statement| match statement {
        Statement::Assign(values) => {
            (values.each_ref().map(|value| traced(value, &state, counters)), buffers)
        }
        Statement::Store(at, width, operands) => {
            let [index, value] = pair(operands, state);
            buffers[*at] = match width {
                Width::Word => store(buffers[*at], index, value),
                _ => store_u8(buffers[*at], index, value),
            };
            (words, buffers)
        }
        Statement::For(bounds, body) => {
            let [start, end] = pair(bounds, state);
            for_range(start % 2, end % Tensor::scalar(FUEL), state, |counter, state| {
                turn(body, counter, state)
            })
        }
        Statement::While(sides, body) => {
            let goes_on =
                |(counter, state)| compare(counter, Tensor::scalar(FUEL), Lt) & is_less(pair(sides, state));
            let step = |(counter, state): (Var, State)| (counter + 1, turn(body, counter, state));
            while_loop((Tensor::scalar(0_u32), state), goes_on, step).1
        }
        Statement::If(sides, [yes, no]) => cond(
            is_less(pair(sides, state)),
            || trace_block(yes, state, counters),
            || trace_block(no, state, counters),
        ),
    })
}

fn trial(seed: u64) -> Trial {
    let mut generator = Generator(Pcg64::seed_from_u64(seed));
    let program = Vec::from_iter((0..2).flat_map(|_| generator.block(2, 0)));
    let tensors = |Machine { words, buffers }: &Machine| {
        Vec::from_iter(words.iter().copied().map(Tensor::scalar).chain(buffers.clone().map(Tensor::from)))
    };
    let runs = Vec::from_iter((0..4).map(|_| {
        let mut numbers = |count| Vec::from_iter((0..count).map(|_| generator.number()));
        let mut machine = Machine { words: numbers(WORDS), buffers: LENGTHS.map(numbers) };
        let inputs = tensors(&machine);
        machine.run(&program);
        (inputs, tensors(&machine))
    }));
    let graph = trace(Vec::from_iter(runs[0].0.iter().map(Tensor::ty)), |inputs| {
        trace_block(&program, (from_fn(|at| inputs[at]), from_fn(|at| inputs[WORDS + at])), &[])
    });
    Trial { graph: graph.unwrap(), runs }
}

/// Set `PROGRAMS` for more.
#[test]
fn random_programs_give_the_bits_of_plain_rust() {
    let count = std::env::var("PROGRAMS").map_or(24, |count| count.parse().unwrap());
    assert_exact_everywhere(&Vec::from_iter((0..count).map(trial)));
}
