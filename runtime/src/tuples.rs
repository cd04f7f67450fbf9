//! Repeats an impl for each size of tuple.

/// Calls a macro with a count, and that many pairs of a type name and a variable name. The largest
/// count is the most inputs or outputs that an op can have; the macro crate enforces it.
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
