//! Builds the statements of a schedule, with CSE and with loop invariants hoisted.

use super::{
    Array, ArrayId, Bounds, Facts, Formulas, Home, Loop, Offset, Read, Schedule, Statement, VariableId,
};
use crate::lane::{Binary, Compare, Instr, Program, Reg, Table};
use crate::prelude::*;
use crate::ssa::Label;

#[derive(Default)]
pub(super) struct Builder {
    pub schedule: Schedule,
    /// The node that is being lowered.
    pub label: Option<Label>,
    formulas: Option<Formulas>,
    /// The blocks that are open, outermost first.
    blocks: Vec<Block>,
    known: FxHashMap<Key, Reg>,
    /// The array of each table, with the bounds of its entries.
    tables: FxHashMap<Table, (ArrayId, Bounds)>,
}

/// What defines a register, with the register's type.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Instr(Instr, DType),
    Read(Read, DType),
}

#[derive(Default)]
struct Block {
    statements: Vec<Statement>,
    keys: Vec<Key>,
    /// The level of the innermost branch arm. Nothing is hoisted out of an arm, since the arm might not run.
    floor: usize,
}

impl Builder {
    pub fn new(formulas: Option<Formulas>) -> Self {
        Self { formulas, blocks: vec![Block::default()], ..Self::default() }
    }

    pub fn finish(mut self) -> Schedule {
        Schedule { body: self.close(), ..self.schedule }
    }

    pub fn dtype(&self, reg: Reg) -> DType {
        self.schedule.program.dtype(reg)
    }

    pub fn constant(&mut self, value: Literal, dtype: DType) -> Reg {
        let instr = Instr::Const(value.cast(dtype));
        if let Some(&reg) = self.known.get(&Key::Instr(instr, dtype)) {
            return reg;
        }
        let reg = self.register(Key::Instr(instr, dtype), 0, self.bounds(instr, dtype));
        self.known.insert(Key::Instr(instr, dtype), reg);
        reg
    }

    pub fn push(&mut self, instr: Instr, dtype: DType) -> Reg {
        let bounds = self.bounds(instr, dtype);
        if let Some(reg) = self.fold(instr, dtype, bounds) {
            return reg;
        }
        if let Instr::Lookup(table, index) = instr {
            return self.lookup(table, index);
        }
        let operands = instr.operands();
        if let Some(formula) = self.formulas.and_then(|find| find(instr, self.dtype(operands[0]), dtype)) {
            // A formula may use the micro-op that it replaces, so formulas are off while it is spliced.
            let formulas = self.formulas.take();
            let result = self.splice(&formula, &operands)[0];
            self.formulas = formulas;
            return result;
        }
        self.intern(Key::Instr(instr, dtype), operands, bounds)
    }

    /// A schedule has no lookups. It loads from a constant array instead.
    fn lookup(&mut self, table: Table, index: Reg) -> Reg {
        let (array, bounds) = *self.tables.entry(table).or_insert_with(|| {
            let entries = table.entries().clone();
            let array = Array {
                dtype: entries.dtype(),
                length: entries.shape().size(),
                home: Home::Constant(entries),
            };
            let bounds = Bounds::of_array(&array);
            (self.schedule.arrays.push(array), bounds)
        });
        let index = self.binary_with(Binary::Max, index, 0);
        let index = self.binary_with(Binary::Min, index, table.last().into());
        let offset = self.offset(index);
        self.load_read_only(array, offset, bounds)
    }

    pub fn binary(&mut self, op: Binary, a: Reg, b: Reg) -> Reg {
        self.push(Instr::Binary(op, a, b), self.dtype(a))
    }

    /// Like `binary`, with an integer constant for the second operand.
    pub fn binary_with(&mut self, op: Binary, a: Reg, b: i64) -> Reg {
        let b = self.constant(Literal::Integer(b), self.dtype(a));
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: Compare, a: Reg, b: Reg) -> Reg {
        self.push(Instr::Compare(op, a, b), DType::Bool)
    }

    pub fn select(&mut self, condition: Reg, a: Reg, b: Reg) -> Reg {
        self.push(Instr::Select(condition, a, b), self.dtype(a))
    }

    /// Inlines a lane program that has no calls, and returns its outputs.
    pub fn splice(&mut self, program: &Program, inputs: &[Reg]) -> SmallVec<[Reg; 2]> {
        let mut regs = program.instrs.table(Reg::default());
        for (reg, &(instr, dtype)) in program.instrs.iter() {
            regs[reg] = match instr {
                Instr::Input(index) => inputs[index as usize],
                _ => self.push(instr.map(|operand| regs[operand]), dtype),
            };
        }
        program.outputs.iter().map(|&output| regs[output]).collect()
    }

    /// Converts an integer register to an offset. Its value must be in `0..=i32::MAX`.
    pub fn offset(&mut self, reg: Reg) -> Offset {
        let reg = self.push(Instr::Convert(reg), DType::I32);
        let known = self.schedule.program.value(reg);
        known.map_or(Offset::of(reg), |value| Offset::fixed(value.integer() as usize))
    }

    pub fn evaluate(&mut self, offset: &Offset) -> Reg {
        let constant = self.constant(Literal::Integer(offset.constant), DType::I32);
        offset.terms.iter().fold(constant, |sum, &(reg, factor)| {
            let term = self.binary_with(Binary::Mul, reg, factor.abs());
            self.binary(if factor < 0 { Binary::Sub } else { Binary::Add }, sum, term)
        })
    }

    /// Loads from an array that is never written, so the load can be shared and hoisted.
    pub fn load_read_only(&mut self, array: ArrayId, offset: Offset, bounds: Bounds) -> Reg {
        let (dtype, operands) = (self.schedule.arrays[array].dtype, offset.regs().collect());
        self.intern(Key::Read(Read::Element(array, offset), dtype), operands, bounds)
    }

    /// Reads a variable or an array at this point in the code. The read is neither shared nor hoisted.
    pub fn read(&mut self, source: Read, dtype: DType, bounds: Bounds) -> Reg {
        let reg = self.register(Key::Read(source, dtype), self.blocks.len() - 1, bounds);
        self.add(Statement::Let(reg));
        reg
    }

    pub fn declare(&mut self, dtype: DType, first: Option<Reg>) -> VariableId {
        let variable = self.schedule.variables.push(dtype);
        self.add(Statement::Declare(variable, first));
        variable
    }

    pub fn get(&mut self, variable: VariableId) -> Reg {
        let dtype = self.schedule.variables[variable];
        self.read(Read::Variable(variable), dtype, Bounds::of(dtype))
    }

    pub fn add(&mut self, statement: Statement) {
        self.blocks.last_mut().expect("a block is open").statements.push(statement);
    }

    /// Opens the body of a loop of at least one turn. Pass the result to [`close_loop`](Self::close_loop).
    pub fn open_loop(&mut self, turns: Option<usize>, condition: Option<VariableId>) -> Loop {
        self.blocks.push(Block { floor: self.floor(), ..Block::default() });
        let bounds = turns.map_or(Bounds::of(DType::I32), |turns| Bounds::new(0, turns as i128 - 1));
        let counter = self.register(Key::Read(Read::Counter, DType::I32), self.blocks.len() - 1, bounds);
        Loop { counter, turns, condition, body: Vec::new() }
    }

    pub fn close_loop(&mut self, opened: Loop) {
        let body = self.close();
        self.add(Statement::Loop(Loop { body, ..opened }));
    }

    pub fn open_arm(&mut self) {
        self.blocks.push(Block { floor: self.blocks.len(), ..Block::default() });
    }

    pub fn close(&mut self) -> Vec<Statement> {
        let Block { statements, keys, .. } = self.blocks.pop().expect("a block is open");
        for key in &keys {
            self.known.remove(key);
        }
        statements
    }

    fn floor(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.floor)
    }

    fn bounds(&self, instr: Instr, dtype: DType) -> Bounds {
        Bounds::of_result(&self.schedule.program, instr, dtype, |reg| self.schedule.facts[reg].bounds)
    }

    /// The register for a key. A new register goes in the outermost block in which its operands are available.
    fn intern(&mut self, key: Key, operands: SmallVec<[Reg; 3]>, bounds: Bounds) -> Reg {
        if let Some(&reg) = self.known.get(&key) {
            return reg;
        }
        let level = operands.iter().map(|&reg| self.schedule.facts[reg].level).fold(self.floor(), usize::max);
        let reg = self.register(key.clone(), level, bounds);
        self.known.insert(key.clone(), reg);
        self.blocks[level].keys.push(key);
        self.blocks[level].statements.push(Statement::Let(reg));
        reg
    }

    fn register(&mut self, key: Key, level: usize, bounds: Bounds) -> Reg {
        let Schedule { program, sources, facts, .. } = &mut self.schedule;
        facts.push(Facts { level, bounds, label: self.label });
        match key {
            Key::Instr(instr, dtype) => program.instrs.push((instr, dtype)),
            Key::Read(source, dtype) => {
                sources.push(source);
                program.instrs.push((Instr::Input(sources.len() as u32 - 1), dtype))
            }
        }
    }
}
