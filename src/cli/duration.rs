//! Parsers for the flags that take a length of time.

use std::time::Duration;

pub fn any(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        // A huge duration would overflow when it is added to the present time.
        Ok(time) if time > Duration::from_hours(24) => Err("it may be 24h at most"),
        Ok(time) => Ok(time),
        Err(_) => Err("expected a number and a unit, such as 90s or 2m"),
    }
}

pub fn positive(text: &str) -> Result<Duration, &'static str> {
    Some(any(text)?).filter(|time| !time.is_zero()).ok_or("it must be more than zero")
}
