//! Hash-consing for a growing program: finds the earlier node that equals a new one.
//!
//! Equal nodes have the same latest operand, and most values have only one or two users. So the first few nodes with a
//! given latest operand are chained to it, in memory that is likely still cached. Only the rest go in a hash table.

use hashbrown::HashTable;

/// The most nodes in one chain.
const LONGEST_CHAIN: usize = 4;
const END: u32 = u32::MAX;

#[derive(Default)]
pub struct Interner {
    /// Linked lists: the head of each operand's chain, and the successor of each node.
    firsts: Vec<u32>,
    nexts: Vec<u32>,
    overflow: HashTable<(u64, u32)>,
}

impl Interner {
    /// Returns the node for which `is_same` holds. If there is none, registers `new`, which the caller must then add.
    #[inline]
    pub fn find_or_insert(
        &mut self,
        new: usize,
        latest_operand: Option<usize>,
        hash: impl FnOnce() -> u64,
        is_same: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        if let Some(operand) = latest_operand {
            let first = self.firsts.get(operand).copied().unwrap_or(END);
            let (mut node, mut length) = (first, 0);
            while node != END {
                if is_same(node as usize) {
                    return Some(node as usize);
                }
                (node, length) = (self.nexts[node as usize], length + 1);
            }
            if length < LONGEST_CHAIN {
                *slot(&mut self.firsts, operand) = new as u32;
                *slot(&mut self.nexts, new) = first;
                return None;
            }
        }
        let hash = hash();
        let entry = self.overflow.entry(
            hash,
            |&(other, node)| other == hash && is_same(node as usize),
            |&(hash, _)| hash,
        );
        Some(entry.or_insert((hash, new as u32)).get().1 as usize).filter(|&node| node != new)
    }
}

#[inline]
fn slot(links: &mut Vec<u32>, index: usize) -> &mut u32 {
    if index >= links.len() {
        links.resize(2 * index + 16, END);
    }
    &mut links[index]
}
