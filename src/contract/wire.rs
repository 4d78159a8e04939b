//! Avro's binary primitives, and the two ways a record says which schema wrote it.

pub const CONFLUENT_MAGIC: [u8; 1] = [0];
pub const SINGLE_OBJECT_MAGIC: [u8; 2] = [0xC3, 0x01];

pub fn confluent_prefix(id: u32) -> Vec<u8> {
    [&CONFLUENT_MAGIC[..], &id.to_be_bytes()].concat()
}

pub fn single_object_prefix(fingerprint: u64) -> Vec<u8> {
    [&SINGLE_OBJECT_MAGIC[..], &fingerprint.to_le_bytes()].concat()
}

#[inline]
pub fn long(value: i64, out: &mut Vec<u8>) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub fn bytes(value: &[u8], out: &mut Vec<u8>) {
    long(value.len() as i64, out);
    out.extend_from_slice(value);
}

/// Leaves room for a count that is not known yet, and says where.
#[inline]
pub fn open_block(out: &mut Vec<u8>) -> usize {
    out.push(0);
    out.len() - 1
}

/// Fills in the room that [`open_block`] left.
#[inline]
pub fn set_count(at: usize, count: usize, out: &mut Vec<u8>) {
    if count < 64 {
        out[at] = (count << 1) as u8;
        return;
    }
    let end = out.len();
    long(count as i64, out);
    let width = out.len() - end;
    out[at] = out.remove(end);
    out[at + 1..].rotate_right(width - 1);
}

/// Ends an array or a map of `count` items.
#[inline]
pub fn close_block(at: usize, count: usize, out: &mut Vec<u8>) {
    if count > 0 {
        set_count(at, count, out);
        out.push(0);
    }
}

pub fn read_long(input: &mut &[u8]) -> Option<i64> {
    let mut value = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    None
}

pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(read_long(input)?).ok()?;
    input.split_off(..length)
}
