//! Repeats an impl for each size of tuple.

/// Calls a macro once per tuple size, with the size and that many pairs of a type name and a variable name. The largest
/// size is the limit on an op's inputs or outputs, which the macro crate enforces.
macro_rules! for_each_tuple {
    ($apply:ident) => {
        $apply!(1 A a);
        $apply!(2 A a B b);
        $apply!(3 A a B b C c);
        $apply!(4 A a B b C c D d);
        $apply!(5 A a B b C c D d E e);
        $apply!(6 A a B b C c D d E e F f);
        $apply!(7 A a B b C c D d E e F f G g);
        $apply!(8 A a B b C c D d E e F f G g H h);
        $apply!(9 A a B b C c D d E e F f G g H h I i);
        $apply!(10 A a B b C c D d E e F f G g H h I i J j);
        $apply!(11 A a B b C c D d E e F f G g H h I i J j K k);
        $apply!(12 A a B b C c D d E e F f G g H h I i J j K k L l);
    };
}
