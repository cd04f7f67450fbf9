//! Expressions as text, with the parentheses that both Rust and WGSL need.

use std::fmt;

use primula_ir::prelude::*;
use primula_ir::{Binary, Compare};

/// How tightly an expression holds together, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Grip {
    Loose,
    Sum,
    Product,
    Prefix,
    Atom,
}

#[derive(Clone)]
pub(crate) struct Expression {
    text: String,
    /// What a literal needs where nothing else gives it a type.
    suffix: String,
    grip: Grip,
}

impl Expression {
    pub fn new(grip: Grip, text: impl Into<String>) -> Self {
        Self { text: text.into(), suffix: String::new(), grip }
    }

    pub fn atom(text: impl Into<String>) -> Self {
        Self::new(Grip::Atom, text)
    }

    pub fn number(digits: String, suffix: impl Into<String>) -> Self {
        let grip = if digits.starts_with('-') { Grip::Prefix } else { Grip::Atom };
        Self { text: digits, suffix: suffix.into(), grip }
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        Self::atom(format!("{function}({})", list(arguments)))
    }

    /// The same expression for a place that gives it its type.
    pub fn bare(&self) -> Self {
        Self::new(self.grip, &self.text)
    }

    pub fn is_literal(&self) -> bool {
        !self.suffix.is_empty()
    }

    /// In parentheses, unless it holds at least this tightly.
    pub fn held(&self, grip: Grip) -> String {
        if self.grip < grip { format!("({self})") } else { self.to_string() }
    }

    pub fn prefixed(&self, operator: char) -> Self {
        Self::new(Grip::Prefix, format!("{operator}{}", self.held(Grip::Atom)))
    }

    pub fn infix(&self, operator: &str, right: &Self) -> Self {
        let (grip, left_grip, right_grip) = match operator {
            "+" | "-" => (Grip::Sum, Grip::Sum, Grip::Product),
            "*" | "/" | "%" => (Grip::Product, Grip::Product, Grip::Prefix),
            "==" | "!=" | "<" | "<=" => (Grip::Loose, Grip::Sum, Grip::Sum),
            _ => (Grip::Loose, Grip::Prefix, Grip::Prefix),
        };
        // The count of a shift says nothing of the type of what is shifted.
        let left = if matches!(operator, "<<" | ">>") { self.clone() } else { self.bare() };
        Self::new(grip, format!("{} {operator} {}", left.held(left_grip), right.bare().held(right_grip)))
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
