//! Times and dates, from ISO 8601 or Postgres text and back. Errors never quote the text.

use jiff::{
    SignedDuration, Span,
    civil::{Date, DateTime, Time},
    fmt::temporal::{DateTimePrinter, Pieces},
    tz::{AmbiguousOffset, TimeZone},
};

use super::schema::Unit;

const EPOCH: Date = Date::constant(1970, 1, 1);
pub const SECONDS_PER_DAY: i64 = 86_400;

pub type Parsed<T> = Result<T, &'static str>;

/// Seconds since an epoch, and the nanoseconds after that second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    seconds: i64,
    nanos: i32,
}

impl Moment {
    pub fn from_count(count: i64, unit: Unit) -> Self {
        let nanos = count.rem_euclid(unit.per_second()) * (1_000_000_000 / unit.per_second());
        Self { seconds: count.div_euclid(unit.per_second()), nanos: nanos as i32 }
    }

    /// Cuts towards the past, as Java does.
    pub fn count(self, unit: Unit) -> Parsed<i64> {
        let fraction = i64::from(self.nanos) * unit.per_second() / 1_000_000_000;
        let count = i128::from(self.seconds) * i128::from(unit.per_second()) + i128::from(fraction);
        count.try_into().map_err(|_| "the time is outside the range of its unit")
    }

    fn on(date: Date, time: Time) -> Self {
        let clock = i64::from(time.hour()) * 3600 + i64::from(time.minute()) * 60 + i64::from(time.second());
        Self { seconds: date.duration_since(EPOCH).as_secs() + clock, nanos: time.subsec_nanosecond() }
    }

    /// `None` outside the years -9999 to 9999.
    pub fn civil(self) -> Option<DateTime> {
        let since = SignedDuration::from_secs(self.seconds)
            .checked_add(SignedDuration::from_nanos(self.nanos.into()));
        EPOCH.at(0, 0, 0, 0).checked_add(since?).ok()
    }

    /// RFC 3339 in UTC, with that many digits after the point or as few as it takes.
    pub fn write_utc(self, digits: Option<u8>, out: &mut Vec<u8>) -> Option<()> {
        DateTimePrinter::new().precision(digits).print_datetime(&self.civil()?, &mut *out).ok()?;
        out.push(b'Z');
        Some(())
    }
}

fn date_and_time(text: &str) -> Parsed<(Pieces<'_>, Time)> {
    let pieces = Pieces::parse(text).map_err(|_| "expected a time such as 2026-05-01T10:00:00Z")?;
    let time = pieces.time().ok_or("the value is a date with no time of day")?;
    Ok((pieces, time))
}

/// `zone` is for text that has no offset.
pub fn instant(text: &str, zone: Option<&TimeZone>) -> Parsed<Moment> {
    let (pieces, time) = date_and_time(text)?;
    let offset = match (pieces.to_numeric_offset(), zone) {
        (Some(offset), _) => offset,
        (None, _) if pieces.time_zone_annotation().is_some() => {
            return Err("the time names a zone but no offset");
        }
        (None, None) => {
            return Err("the time has no zone; write it with an offset, or set `timezone` in event.toml");
        }
        (None, Some(zone)) => match zone.to_ambiguous_timestamp(pieces.date().to_datetime(time)).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            _ => {
                return Err(
                    "the clocks of the contract's `timezone` skip or repeat this time; write it with an offset",
                );
            }
        },
    };
    let local = Moment::on(pieces.date(), time);
    Ok(Moment { seconds: local.seconds - i64::from(offset.seconds()), ..local })
}

pub fn local(text: &str) -> Parsed<Moment> {
    match date_and_time(text)? {
        (pieces, time) if pieces.offset().is_none() && pieces.time_zone_annotation().is_none() => {
            Ok(Moment::on(pieces.date(), time))
        }
        _ => Err("the time has a zone, which a local timestamp would drop"),
    }
}

pub fn days(text: &str) -> Parsed<i64> {
    match Pieces::parse(text) {
        Ok(pieces) if pieces.time().is_none() => {
            Ok(pieces.date().duration_since(EPOCH).as_secs() / SECONDS_PER_DAY)
        }
        Ok(_) => Err("the value has a time of day, which a date would drop"),
        Err(_) => Err("expected a date such as 2026-05-01"),
    }
}

pub fn time_of_day(text: &str) -> Parsed<Moment> {
    // jiff would also take, and drop, a date or an offset.
    let is_bare =
        text.contains(':') && text.bytes().all(|byte| byte.is_ascii_digit() || b":.,".contains(&byte));
    let time = text
        .parse()
        .ok()
        .filter(|_| is_bare)
        .ok_or("expected a time of day such as 10:00:00, with no zone")?;
    Ok(Moment::on(EPOCH, time))
}

/// Months, days and milliseconds.
pub fn duration(text: &str) -> Parsed<[u32; 3]> {
    let span: Span = (text.parse().or_else(|_| text.replace("mons", "mo").replace("mon", "mo").parse()))
        .map_err(|_| "expected a duration such as P1M2DT3.5S")?;
    let nanos = [
        (i64::from(span.get_hours()), 3_600_000_000_000),
        (span.get_minutes(), 60_000_000_000),
        (span.get_seconds(), 1_000_000_000),
        (span.get_milliseconds(), 1_000_000),
        (span.get_microseconds(), 1_000),
        (span.get_nanoseconds(), 1),
    ];
    let parts = [
        i128::from(span.get_years()) * 12 + i128::from(span.get_months()),
        i128::from(span.get_weeks()) * 7 + i128::from(span.get_days()),
        nanos.iter().map(|&(count, each)| i128::from(count) * each).sum::<i128>() / 1_000_000,
    ];
    match parts.map(u32::try_from) {
        [Ok(months), Ok(days), Ok(millis)] => Ok([months, days, millis]),
        _ => {
            Err("a duration cannot be negative, and its hours, minutes and seconds end at 2^32 milliseconds")
        }
    }
}
