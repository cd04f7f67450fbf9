//! Lookups in constant tables from a lane kernel.

use std::any::TypeId;
use std::sync::{LazyLock, Mutex, PoisonError};

use primula_ir::{Instr, Stored, Table};
use primula_macros::primitive;

use super::record::{Handle, emit, step};
use super::symbolic::Symbolic;
use super::{Lane, Number, Ordered};
use crate::declare::Op;
use crate::prelude::*;

/// A row of a table: a number, or an array of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a row of a table",
    note = "a row is an `f64`, `f32`, `i32`, `i64` or `u32`, or an array of one of those"
)]
pub trait Row: 'static {
    /// The row with a `T` for each number.
    type Of<T>;

    #[doc(hidden)]
    fn get(&self, column: usize) -> Literal;
    #[doc(hidden)]
    fn from_fn<T>(column: impl FnMut(usize) -> T) -> Self::Of<T>;
}

macro_rules! rows {
    ($($Entry:ty),*) => {$(
        impl Row for $Entry {
            type Of<T> = T;

            fn get(&self, _: usize) -> Literal {
                self.to_literal()
            }

            fn from_fn<T>(mut column: impl FnMut(usize) -> T) -> T {
                column(0)
            }
        }

        impl<const N: usize> Row for [$Entry; N] {
            type Of<T> = [T; N];

            fn get(&self, column: usize) -> Literal {
                self[column].to_literal()
            }

            fn from_fn<T>(column: impl FnMut(usize) -> T) -> [T; N] {
                std::array::from_fn(column)
            }
        }
    )*};
}

rows!(f64, f32, i32, i64, u32);

/// Identifies a column by the type, the address and the length of its rows, by its position, and by its element type.
type ColumnKey = (TypeId, [usize; 3], DType);

/// The rows are `'static`, so a program has finitely many columns.
static COLUMNS: LazyLock<Mutex<FxHashMap<ColumnKey, Table>>> = LazyLock::new(Mutex::default);

pub(super) fn row<T: Number, R: Row, I: Ordered>(rows: &'static [R], index: I) -> R::Of<T> {
    // These types would wrap on their way to `i32`, where a float saturates.
    let may_wrap = matches!(I::DTYPE, DType::I64 | DType::U32);
    let index: Lane<i32> = if may_wrap { index.max(0).min(i32::MAX) } else { index }.cast();
    R::from_fn(|column| {
        let key = (TypeId::of::<R>(), [rows.as_ptr().addr(), rows.len(), column], T::DTYPE.real());
        let entry = step(|| Ok(index.handle().lookup(intern(key, &|row| rows[row].get(column))?)));
        T::from_handle(entry.convert(T::DTYPE.real(), T::DTYPE))
    })
}

fn intern(key: ColumnKey, entry: &dyn Fn(usize) -> Literal) -> Result<Table> {
    let (mut columns, (_, [_, length, _], dtype)) =
        (COLUMNS.lock().unwrap_or_else(PoisonError::into_inner), key);
    if let Some(&table) = columns.get(&key) {
        return Ok(table);
    }
    let mut entries = Tensor::zeros(Type::new(dtype, [length]))?;
    for row in 0..length {
        let (entry, held) = (entry(row), entry(row).cast(dtype));
        ensure!(
            dtype.kind() == Kind::Real || held.re() == entry.re(),
            "its table has {entry}, which {dtype} cannot hold"
        );
        entries.data_mut().set(row, held);
    }
    Ok(*columns.entry(key).insert_entry(Table::leak(entries)?).get())
}

impl Handle {
    fn lookup(self, table: Table) -> Self {
        let dtype = table.entries().dtype();
        Self::as_op(&|_| Ok(Op::new(Lookup::new(table, dtype))), &[self])
            .unwrap_or_else(|| emit(Instr::Lookup(table, self.reg(0)), dtype))
    }
}

/// A lookup in a kernel that is recorded as ops. No role could stand for it and still fuse.
#[primitive(crate = crate)]
#[expect(dead_code, reason = "only the op's type is used")]
fn lookup<T: Ordered>(index: i32, #[param] table: Table, #[param] dtype: DType) -> T {
    check!(skip);
    T::from_handle(index.handle().lookup(table))
}
