//! One byte of CBOR can be an item that takes dozens in memory, so a limit on bytes alone is not enough.

/// More than the largest command has words and variables.
const MAX_ITEMS: usize = 1 << 19;

/// The peer sent something that no honest peer sends.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation(pub String);

impl From<Violation> for std::io::Error {
    fn from(violation: Violation) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, violation.0)
    }
}

/// Counts items by their first bytes, however they nest. What is malformed is left for the decoder to refuse.
pub fn check_count(mut cbor: &[u8]) -> Result<(), Violation> {
    let mut allowed = MAX_ITEMS;
    while cbor.len() > allowed {
        allowed = allowed
            .checked_sub(1)
            .ok_or_else(|| Violation(format!("a message has more than {MAX_ITEMS} items")))?;
        let (is_string, small) = (matches!(cbor[0] >> 5, 2 | 3), cbor[0] & 31);
        let width = if let 24..=27 = small { 1 << (small - 24) } else { 0 };
        let Some((number, rest)) = cbor[1..].split_at_checked(width) else { break };
        let content = match small {
            _ if !is_string => 0,
            ..24 => small.into(),
            _ => number.iter().fold(0, |length, byte| (length << 8) | usize::from(*byte)),
        };
        cbor = rest.get(content..).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::to_bytes;

    #[test]
    fn items_count_and_their_bytes_do_not() {
        for word in ["", "a", &"a".repeat(24)] {
            assert!(check_count(&to_bytes(&vec![word; MAX_ITEMS - 1])).is_ok());
            assert!(check_count(&to_bytes(&vec![word; MAX_ITEMS])).is_err());
        }
        assert!(check_count(&to_bytes(&("a".repeat(2 * MAX_ITEMS), u64::MAX))).is_ok());
    }
}
