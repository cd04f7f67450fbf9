//! Expressions as text, with the parentheses that both Rust and WGSL need.

use std::fmt;

use primula_ir::prelude::*;
use primula_ir::{Binary, Compare};

/// How tightly an expression binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Precedence {
    Loose,
    Sum,
    Product,
    Prefix,
    Atom,
}

#[derive(Clone)]
pub(crate) struct Expression {
    text: String,
    /// The type suffix of a literal, which is needed where the context does not give the type.
    suffix: String,
    precedence: Precedence,
}

impl Expression {
    pub fn new(precedence: Precedence, text: impl Into<String>) -> Self {
        Self { text: text.into(), suffix: String::new(), precedence }
    }

    pub fn atom(text: impl Into<String>) -> Self {
        Self::new(Precedence::Atom, text)
    }

    pub fn number(digits: String, suffix: impl Into<String>) -> Self {
        let precedence = if digits.starts_with('-') { Precedence::Prefix } else { Precedence::Atom };
        Self { text: digits, suffix: suffix.into(), precedence }
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        Self::atom(format!("{function}({})", list(arguments)))
    }

    /// The same expression without its type suffix, for a context that gives the type.
    pub fn bare(&self) -> Self {
        Self::new(self.precedence, &self.text)
    }

    pub fn is_literal(&self) -> bool {
        !self.suffix.is_empty()
    }

    /// The text, in parentheses unless the expression has at least this precedence.
    pub fn enclosed(&self, precedence: Precedence) -> String {
        if self.precedence < precedence { format!("({self})") } else { self.to_string() }
    }

    pub fn prefixed(&self, operator: char) -> Self {
        Self::new(Precedence::Prefix, format!("{operator}{}", self.enclosed(Precedence::Atom)))
    }

    pub fn infix(&self, operator: &str, right: &Self) -> Self {
        let (precedence, left_precedence, right_precedence) = match operator {
            "+" | "-" => (Precedence::Sum, Precedence::Sum, Precedence::Product),
            "*" | "/" | "%" => (Precedence::Product, Precedence::Product, Precedence::Prefix),
            "==" | "!=" | "<" | "<=" => (Precedence::Loose, Precedence::Sum, Precedence::Sum),
            _ => (Precedence::Loose, Precedence::Prefix, Precedence::Prefix),
        };
        // A shift's count does not determine the type of the left operand, so that operand keeps its suffix.
        let left = if matches!(operator, "<<" | ">>") { self.clone() } else { self.bare() };
        let (left, right) = (left.enclosed(left_precedence), right.bare().enclosed(right_precedence));
        Self::new(precedence, format!("{left} {operator} {right}"))
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.text, self.suffix)
    }
}

/// The operator that both languages have for a micro-op.
pub(crate) fn operator(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div => "/",
        Binary::Rem => "%",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
        Binary::Shl => "<<",
        Binary::Shr => ">>",
        Binary::MulHigh | Binary::Min | Binary::Max | Binary::CopySign | Binary::Pow => return None,
    })
}

pub(crate) fn comparison(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "==",
        Compare::Ne => "!=",
        Compare::Lt => "<",
        Compare::Le => "<=",
    }
}
