//! Writes the statements of a schedule. Rust and WGSL differ only in what a [`Dialect`] says.

use std::fmt::{Display, Write};

use primula_ir::loops::{ArrayId, Check, Home, Loop, Offset, Read, Schedule, Statement, VariableId};
use primula_ir::prelude::*;
use primula_ir::{Instr, Reg};

use crate::expression::Expression;
use crate::naming;
use crate::signature::Signature;

pub(crate) trait Dialect {
    fn literal(&self, value: Literal, dtype: DType) -> Expression;
    /// The expression for the micro-op that defines a register.
    fn operation(&self, reg: Reg, operands: &[Expression]) -> Expression;
    /// Reads an element of an array. An index of `None` stands for 0.
    fn load(&self, array: ArrayId, name: &str, index: Option<Expression>) -> Expression;
    fn store(&self, array: ArrayId, name: &str, index: Option<Expression>, value: Expression) -> String;
    /// Declares a constant array with its elements, or a local array. Returns `None` if the array is in the workspace.
    fn array(&self, array: ArrayId, name: &str, elements: Option<String>) -> Option<String>;
    fn variable(&self, name: &str, dtype: DType, first: Option<Expression>, is_assigned: bool) -> String;
    /// The head of a counted loop. `is_read` says whether the body reads the counter.
    fn loop_head(&self, counter: &str, is_read: bool, turns: usize) -> String;
    /// The condition that a loop tests before each turn.
    fn loop_condition(&self, condition: &str) -> Expression;
    /// The statement to run when a check fails.
    fn failure(&self, check: &Check) -> String;
    /// The prefix of the names of constant arrays.
    const TABLE: &str;
}

/// Issues names that do not clash with the user's.
pub(crate) struct Names {
    taken: FxHashSet<String>,
    counts: FxHashMap<&'static str, usize>,
}

impl Names {
    pub fn new(signature: &Signature) -> Self {
        Self { taken: signature.names().map(String::from).collect(), counts: FxHashMap::default() }
    }

    pub fn unique(&self, wanted: impl Into<String>) -> String {
        let mut name = wanted.into();
        while self.taken.contains(&name) {
            name.push('_');
        }
        name
    }

    fn next(&mut self, prefix: &'static str) -> String {
        let count = self.counts.entry(prefix).or_default();
        let name = format!("{prefix}{count}");
        *count += 1;
        self.unique(name)
    }
}

pub(crate) struct Printer<'a, D> {
    schedule: &'a Schedule,
    dialect: &'a D,
    names: Names,
    is_named: IdVec<Reg, bool>,
    regs: IdVec<Reg, Option<String>>,
    variables: IdVec<VariableId, String>,
    assigned: FxHashSet<VariableId>,
    /// The name of each array that the code touches.
    arrays: IdVec<ArrayId, Option<String>>,
    text: String,
    depth: usize,
}

/// How many elements of a constant go on one line.
const ROW: usize = 8;

impl<'a, D: Dialect> Printer<'a, D> {
    pub fn new(schedule: &'a Schedule, signature: &Signature, dialect: &'a D, mut names: Names) -> Self {
        let assigned = schedule.statements().filter_map(|statement| match *statement {
            Statement::Assign(variable, _) => Some(variable),
            _ => None,
        });
        let is_used = schedule.touched();
        let arrays = schedule.arrays.iter().map(|(id, array)| {
            is_used[id].then(|| match array.home {
                Home::Input(index) => signature.inputs[index].name.clone(),
                Home::Output(index) => signature.outputs[index].name.clone(),
                Home::Constant(_) => names.next(D::TABLE),
                Home::Local => names.next("t"),
            })
        });
        Self {
            schedule,
            dialect,
            arrays: arrays.collect(),
            names,
            is_named: naming::named(schedule),
            regs: schedule.facts.table(None),
            variables: schedule.variables.table(String::new()),
            assigned: assigned.collect(),
            text: String::new(),
            depth: 0,
        }
    }

    pub fn array(&self, array: ArrayId) -> Option<&str> {
        self.arrays[array].as_deref()
    }

    /// Whether the code reads or writes an input or an output.
    pub fn touches(&self, name: &str) -> bool {
        self.arrays.values().any(|own| own.as_deref() == Some(name))
    }

    pub fn line(&mut self, text: impl Display) {
        for line in text.to_string().split('\n') {
            let indent = if line.is_empty() { 0 } else { 4 * self.depth };
            writeln!(self.text, "{:indent$}{line}", "").expect("a string takes any text");
        }
    }

    /// Writes a head, and braces around what `inside` writes.
    pub fn braced(&mut self, head: impl Display, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line('}');
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// Writes the arrays of the schedule, and its statements.
    pub fn body(&mut self) {
        for (id, array) in self.schedule.arrays.iter() {
            let (Home::Constant(_) | Home::Local, Some(name)) = (&array.home, self.array(id)) else {
                continue;
            };
            let elements = array.elements().map(|elements| {
                let numbers = elements.map(|value| self.dialect.literal(value, array.dtype).bare());
                let numbers = Vec::from_iter(numbers);
                let rows = Vec::from_iter(numbers.chunks(ROW).map(list));
                if rows.len() > 1 { format!("\n    {},\n", rows.join(",\n    ")) } else { rows.concat() }
            });
            if let Some(declaration) = self.dialect.array(id, name, elements) {
                self.line(declaration);
            }
        }
        self.block(&self.schedule.body);
    }

    pub fn expression(&self, reg: Reg) -> Expression {
        if let Some(name) = &self.regs[reg] {
            return Expression::atom(name);
        }
        match (self.schedule.program.instrs[reg], self.schedule.source(reg)) {
            (_, Some(&Read::Variable(variable))) => Expression::atom(&self.variables[variable]),
            (_, Some(Read::Element(array, offset))) => {
                self.dialect.load(*array, self.name(*array), self.index(offset))
            }
            ((Instr::Const(value), dtype), _) => self.dialect.literal(value, dtype),
            ((instr, _), _) => {
                let operands = instr.operands().into_iter().map(|operand| self.expression(operand));
                self.dialect.operation(reg, &Vec::from_iter(operands))
            }
        }
    }

    fn name(&self, array: ArrayId) -> &str {
        self.array(array).expect("every array that is touched has a name")
    }

    fn index(&self, offset: &Offset) -> Option<Expression> {
        let number = |n: i64| Expression::number(n.abs().to_string(), "_usize");
        let terms = offset.terms.iter().map(|&(reg, factor)| {
            let reg = self.expression(reg);
            (factor < 0, if factor.abs() == 1 { reg } else { number(factor).infix("*", &reg) })
        });
        let constant = (offset.constant != 0).then(|| (offset.constant < 0, number(offset.constant)));
        let mut terms = Vec::from_iter(terms.chain(constant));
        terms.sort_by_key(|&(is_negative, _)| is_negative);
        terms.into_iter().fold(None, |sum: Option<Expression>, (is_negative, term)| match sum {
            Some(sum) => Some(sum.infix(if is_negative { "-" } else { "+" }, &term)),
            None => Some(if is_negative { term.prefixed('-') } else { term }),
        })
    }

    fn block(&mut self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Let(reg) if self.is_named[reg] => {
                let name = self.names.next("v");
                self.line(format!("let {name} = {};", self.expression(reg)));
                self.regs[reg] = Some(name);
            }
            Statement::Let(_) => {}
            Statement::Declare(variable, first) => {
                let (name, first) = (self.names.next("s"), first.map(|first| self.expression(first)));
                let dtype = self.schedule.variables[variable];
                self.line(self.dialect.variable(&name, dtype, first, self.assigned.contains(&variable)));
                self.variables[variable] = name;
            }
            Statement::Assign(variable, value) => {
                self.line(format!("{} = {};", self.variables[variable], self.expression(value).bare()));
            }
            Statement::Store(array, ref offset, value) => {
                let (index, value) = (self.index(offset), self.expression(value));
                self.line(self.dialect.store(array, self.name(array), index, value));
            }
            Statement::Check(ref check) => {
                let head = format!("if {}", self.expression(check.holds).prefixed('!'));
                self.braced(head, |this| this.line(this.dialect.failure(check)));
            }
            Statement::Branch(condition, [ref yes, ref no]) => {
                self.braced(format!("if {}", self.expression(condition)), |this| {
                    this.block(yes);
                    if !no.is_empty() {
                        this.depth -= 1;
                        this.line("} else {");
                        this.depth += 1;
                        this.block(no);
                    }
                });
            }
            Statement::Loop(ref repeated) => self.repeat(repeated),
        }
    }

    fn repeat(&mut self, Loop { counter, turns, condition, body }: &Loop) {
        let mut condition = condition.map(|variable| self.dialect.loop_condition(&self.variables[variable]));
        let head = match *turns {
            Some(turns) => {
                let name = self.regs[*counter].insert(self.names.next("k"));
                self.dialect.loop_head(name, self.is_named[*counter], turns)
            }
            None => format!("while {}", condition.take().expect("a loop has a count or a condition")),
        };
        self.braced(head, |this| {
            if let Some(condition) = condition {
                this.braced(format!("if {}", condition.prefixed('!')), |this| this.line("break;"));
            }
            this.block(body);
        });
    }
}
