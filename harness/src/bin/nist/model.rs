//! Traces the formulas of a NIST file, which are written as in Fortran, with either kind of bracket.

use std::collections::HashMap;
use std::f64::consts::PI;

use primula::prelude::*;

use crate::dataset::Equation;

/// Keeps the recursion of the parser within the stack.
const DEEPEST: usize = 100;

/// The model minus the response, given a value for each parameter and column.
pub fn residual<'a>(equations: &'a [Equation], mut names: HashMap<&'a str, Var>) -> Result<Var> {
    let Some((model, constants)) = equations.split_last() else { bail!("there is no model") };
    // The error term is what the residual measures.
    for (name, value) in [("pi", PI), ("e", 0.0)] {
        names.entry(name).or_insert(number(value));
    }
    for Equation { line, left, right } in constants {
        let value = evaluate(*line, right, &names)?;
        names.insert(left, value);
    }
    Ok(evaluate(model.line, &model.right, &names)? - evaluate(model.line, &model.left, &names)?)
}

fn evaluate(line: usize, text: &str, names: &HashMap<&str, Var>) -> Result<Var> {
    let mut parser = Parser { rest: text.trim(), names, depth: 0 };
    let value = parser
        .sum()
        .and_then(|value| if parser.rest.is_empty() { Ok(value) } else { parser.expected("an operator") });
    value.or_else(|error| bail!("line {line}: {error}"))
}

fn number(value: f64) -> Var {
    Var::lift(constant(DType::F64, value))
}

struct Parser<'a> {
    rest: &'a str,
    names: &'a HashMap<&'a str, Var>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start();
        taken
    }

    fn accept(&mut self, token: &str) -> bool {
        self.rest.starts_with(token) && self.take(token.len()) == token
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        match self.rest.split_whitespace().next() {
            Some(found) => bail!("expected {what}, found `{found}`"),
            None => bail!("expected {what}, but the formula ends"),
        }
    }

    fn sum(&mut self) -> Result<Var> {
        let mut value = self.product()?;
        loop {
            match () {
                () if self.accept("+") => value += self.product()?,
                () if self.accept("-") => value -= self.product()?,
                () => return Ok(value),
            }
        }
    }

    fn product(&mut self) -> Result<Var> {
        let mut value = self.power()?;
        loop {
            match () {
                () if self.accept("*") => value *= self.power()?,
                () if self.accept("/") => value /= self.power()?,
                () => return Ok(value),
            }
        }
    }

    /// `**` binds more tightly than a sign, and to the right.
    fn power(&mut self) -> Result<Var> {
        self.depth += 1;
        ensure!(self.depth <= DEEPEST, "the formula is nested more than {DEEPEST} deep");
        let value = if self.accept("-") {
            -self.power()?
        } else {
            let base = self.atom()?;
            if self.accept("**") { pow(base, self.power()?) } else { base }
        };
        self.depth -= 1;
        Ok(value)
    }

    fn bracketed(&mut self) -> Result<Option<Var>> {
        let Some((_, close)) = [("(", ")"), ("[", "]")].into_iter().find(|(open, _)| self.accept(open))
        else {
            return Ok(None);
        };
        let value = self.sum()?;
        if self.accept(close) { Ok(Some(value)) } else { self.expected(&format!("`{close}`")) }
    }

    fn atom(&mut self) -> Result<Var> {
        if let Some(value) = self.bracketed()? {
            return Ok(value);
        }
        let text = self.rest;
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let continues = |&(at, c): &(usize, char)| {
            c.is_alphanumeric()
                || c == '.'
                || is_number && "+-".contains(c) && text[..at].ends_with(['e', 'E'])
        };
        let word = match text.char_indices().find(|next| !continues(next)).map_or(text.len(), |(at, _)| at) {
            0 => return self.expected("a number, a name or a bracket"),
            len => self.take(len),
        };
        if is_number {
            return word.parse().map(number).or_else(|_| bail!("`{word}` is not a number"));
        }
        Ok(match (word, self.bracketed()?) {
            ("exp", Some(x)) => exp(x),
            ("log", Some(x)) => log(x),
            ("sin", Some(x)) => sin(x),
            ("cos", Some(x)) => cos(x),
            ("arctan", Some(x)) => atan(x),
            (_, Some(_)) => bail!("`{word}` is not one of exp, log, sin, cos and arctan"),
            (_, None) => match self.names.get(word) {
                Some(&value) => value,
                None => bail!("`{word}` is not a parameter, a column or a constant"),
            },
        })
    }
}
