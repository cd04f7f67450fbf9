//! Reads NIST's file format. Sections are found by their headings, so blank lines do not matter.

use anyhow::{Context, Result, bail, ensure};

pub struct Dataset {
    /// `name = value` for each constant, and last `response = formula + e`.
    pub equations: Vec<Equation>,
    pub parameters: Vec<Parameter>,
    pub columns: Vec<Column>,
}

pub struct Equation {
    pub line: usize,
    pub left: String,
    pub right: String,
}

pub struct Parameter {
    pub name: String,
    pub starts: [f64; 2],
    pub certified: f64,
}

pub struct Column {
    pub name: String,
    pub values: Vec<f64>,
}

/// A line that is not blank, with its number.
type Line<'a> = (usize, &'a str);

impl Dataset {
    pub fn parse(text: &str) -> Result<Self> {
        let lines: Vec<Line<'_>> =
            (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()).collect();
        let (_, _, rest) = split(&lines, "Model:")?;
        let (model, _, rest) = split(rest, "Starting values")?;
        let (table, _, rest) = split(rest, "Residual Sum of Squares:")?;
        let (_, (line, count), rest) = split(rest, "Number of Observations:")?;
        let (_, header, rows) = split(rest, "Data:")?;

        let count: usize = count.parse().with_context(|| format!("line {line}: `{count}` is not a count"))?;
        let dataset = Self {
            equations: equations(model)?,
            parameters: parameters(table)?,
            columns: columns(header, rows)?,
        };
        ensure!(
            rows.len() == count,
            "line {line} promises {count} observations, but there are {}",
            rows.len()
        );
        ensure!(count >= dataset.parameters.len(), "there are fewer observations than parameters");
        Ok(dataset)
    }
}

/// The lines before a heading, the rest of its own line, and the lines after it.
fn split<'a, 't>(lines: &'a [Line<'t>], heading: &str) -> Result<(&'a [Line<'t>], Line<'t>, &'a [Line<'t>])> {
    let matches = |(_, line): &Line<'_>| {
        line.get(..heading.len()).is_some_and(|start| start.eq_ignore_ascii_case(heading))
    };
    let at = lines.iter().position(matches).with_context(|| format!("the heading `{heading}` is missing"))?;
    Ok((&lines[..at], (lines[at].0, lines[at].1[heading.len()..].trim()), &lines[at + 1..]))
}

/// A line with no `=` continues the equation before it.
fn equations(lines: &[Line<'_>]) -> Result<Vec<Equation>> {
    let mut equations: Vec<Equation> = Vec::new();
    for &(line, text) in lines {
        match (text.split_once('='), equations.last_mut()) {
            (Some((left, right)), _) => {
                equations.push(Equation { line, left: left.trim().into(), right: right.into() })
            }
            (None, Some(equation)) => equation.right.extend([" ", text]),
            (None, None) => {}
        }
    }
    ensure!(!equations.is_empty(), "there is no equation under `Model:`");
    Ok(equations)
}

fn parameters(lines: &[Line<'_>]) -> Result<Vec<Parameter>> {
    let rows = lines
        .iter()
        .filter_map(|&(line, text)| text.split_once('=').map(|(name, rest)| (line, name.trim(), rest)));
    let parameters = rows.map(|(line, name, rest)| match numbers((line, rest))?[..] {
        [first, second, certified, _] => {
            Ok(Parameter { name: name.into(), starts: [first, second], certified })
        }
        _ => bail!("line {line}: `{name}` needs two starts, a certified value and its standard deviation"),
    });
    let parameters = parameters.collect::<Result<Vec<_>>>()?;
    ensure!(!parameters.is_empty(), "there is no parameter under `Starting values`");
    Ok(parameters)
}

fn columns((_, names): Line<'_>, rows: &[Line<'_>]) -> Result<Vec<Column>> {
    let mut columns: Vec<_> =
        names.split_whitespace().map(|name| Column { name: name.into(), values: Vec::new() }).collect();
    for &row in rows {
        let values = numbers(row)?;
        ensure!(
            values.len() == columns.len(),
            "line {}: expected {} numbers, found {}",
            row.0,
            columns.len(),
            values.len()
        );
        columns.iter_mut().zip(values).for_each(|(column, value)| column.values.push(value));
    }
    Ok(columns)
}

fn numbers((line, text): Line<'_>) -> Result<Vec<f64>> {
    let number = |word: &str| word.parse().ok().filter(|x: &f64| x.is_finite());
    text.split_whitespace()
        .map(|word| number(word).with_context(|| format!("line {line}: `{word}` is not a number")))
        .collect()
}
