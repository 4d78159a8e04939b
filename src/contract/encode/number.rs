//! Numbers, read from their text so that none passes through a type that could round it.

use std::{fmt::Display, str::FromStr};

use bigdecimal::num_bigint::{BigInt, Sign};

use crate::contract::{time::Parsed, wire};

/// The most digits of a `big-decimal`, and the largest exponent of any decimal.
pub const MAX_DIGITS: usize = 10_000;

/// A decimal number: its digits, with the point taken out, times ten to the `exponent`.
#[derive(Debug, Clone, Copy)]
pub struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a [u8]) -> Parsed<Self> {
        let run =
            |text: &'a [u8]| text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let negative = text.first() == Some(&b'-');
        let (whole, rest) = run(text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), run);
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => None,
            [] => Some(0),
            [b'e' | b'E', power @ ..] => {
                str::from_utf8(power).ok().and_then(|power| power.parse::<i32>().ok())
            }
            _ => None,
        };
        let exponent = exponent.ok_or("expected a decimal number such as 1234.50, with no grouping")?;
        Ok(Self { negative, whole, fraction, exponent: i64::from(exponent) - fraction.len() as i64 })
    }

    fn all(self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// The digits of the number times ten to the `scale`, without leading zeros, if it is whole and that short.
    fn scaled(self, scale: i64, precision: usize) -> Result<impl Iterator<Item = u8>, Misses> {
        let leading = self.all().take_while(|&digit| digit == 0).count();
        let significant = (self.whole.len() + self.fraction.len() - leading) as i64;
        let shift = if significant == 0 { 0 } else { self.exponent + scale };
        if shift < 0 && self.all().rev().take(shift.unsigned_abs() as usize).any(|digit| digit != 0) {
            return Err(Misses::Scale);
        }
        if significant + shift > precision as i64 {
            return Err(Misses::Precision);
        }
        Ok(self.all().skip(leading).chain(std::iter::repeat(0)).take((significant + shift) as usize))
    }

    /// For a `precision` of at most 38.
    fn small(self, scale: i64, precision: usize) -> Result<i128, Misses> {
        let magnitude = self.scaled(scale, precision)?.fold(0, |sum, digit| sum * 10 + i128::from(digit));
        Ok(if self.negative { -magnitude } else { magnitude })
    }

    fn large(self, scale: i64, precision: usize) -> Result<Vec<u8>, Misses> {
        let digits: Vec<u8> = self.scaled(scale, precision)?.collect();
        let sign = if self.negative { Sign::Minus } else { Sign::Plus };
        Ok(BigInt::from_radix_be(sign, &digits, 10).unwrap_or_default().to_signed_bytes_be())
    }
}

enum Misses {
    Scale,
    Precision,
}

#[inline]
pub fn integer(text: &[u8]) -> Parsed<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if digits.len() <= 18 && digits.iter().all(u8::is_ascii_digit) {
        let magnitude = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        return Ok(if digits.len() < text.len() { -magnitude } else { magnitude });
    }
    match Digits::parse(text)?.small(0, 19).map(i64::try_from) {
        Ok(Ok(value)) => Ok(value),
        Err(Misses::Scale) => Err("expected a whole number, found a fraction"),
        _ => Err("the number does not fit 64 bits"),
    }
}

/// The nearest `float` or `double`, unless that is infinite, or zero, or another whole number than was written.
/// Every whole number of up to `safe_digits` digits is exact in `F`.
pub fn real<F: FromStr + Display + Into<f64> + Copy>(text: &[u8], safe_digits: usize) -> Parsed<F> {
    let written = str::from_utf8(text).unwrap_or_default();
    let value: F = written.parse().map_err(|_| "expected a number")?;
    let wide: f64 = value.into();
    if wide.is_infinite() || (wide == 0.0 && Digits::parse(text)?.all().any(|digit| digit != 0)) {
        return Err("the number is outside the range of its type");
    }
    let is_long_integer = text.len() > safe_digits && !written.contains(['.', 'e', 'E']);
    // Programs print a large double either exactly or as its shortest digits and then zeros.
    if is_long_integer && format!("{value:.0}") != written && value.to_string() != written {
        return Err("the whole number has more digits than its floating-point type keeps");
    }
    Ok(value)
}

/// Writes a `decimal` as `bytes`, or as a `fixed` of the given size.
pub fn decimal(
    text: &[u8],
    precision: u32,
    scale: u32,
    size: Option<usize>,
    out: &mut Vec<u8>,
) -> Parsed<()> {
    let explain = |misses| match misses {
        Misses::Scale => "the number has more digits after the point than the decimal's scale",
        Misses::Precision => "the number has more digits than the decimal's precision",
    };
    let (digits, small, large);
    digits = Digits::parse(text)?;
    let bytes = if precision <= 38 {
        let value = digits.small(scale.into(), precision as usize).map_err(explain)?;
        small = value.to_be_bytes();
        &small[((value ^ (value >> 127)).leading_zeros() as usize - 1) / 8..]
    } else {
        large = digits.large(scale.into(), precision as usize).map_err(explain)?;
        &large[..]
    };
    match size {
        None => wire::long(bytes.len() as i64, out),
        // The schema's precision was checked against its size.
        Some(size) => out.resize(out.len() + size - bytes.len(), if bytes[0] >= 0x80 { 0xFF } else { 0 }),
    }
    out.extend_from_slice(bytes);
    Ok(())
}

pub fn big_decimal(text: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    let digits = Digits::parse(text)?;
    let scale = -digits.exponent;
    let unscaled = digits.large(scale, MAX_DIGITS).ok().filter(|_| scale.unsigned_abs() <= MAX_DIGITS as u64);
    let start = wire::open_block(out);
    wire::bytes(&unscaled.ok_or("the number's digits or exponent exceed 10,000")?, out);
    wire::long(scale, out);
    wire::set_count(start, out.len() - start - 1, out);
    Ok(())
}
