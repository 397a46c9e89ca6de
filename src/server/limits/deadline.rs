//! When a call has to answer.
//!
//! At the caller's own deadline tonic answers with a bare `CANCELLED`, and the caller has stopped
//! listening. So the driver gets an earlier one, and its answer has time to travel.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

use crate::server::Limits;

const MIN_MARGIN: Duration = Duration::from_millis(50);
const MAX_MARGIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(in crate::server) struct Deadline {
    /// The driver answers by then, with the last real cause.
    pub answer_by: Instant,
    /// A call that has not answered by then is ended.
    pub cut_off: Instant,
}

impl Deadline {
    pub fn new(headers: &HeaderMap, limits: &Limits) -> Self {
        let asked = headers.get("grpc-timeout").and_then(|value| parse(value.to_str().ok()?));
        let time = asked.unwrap_or(limits.default_timeout).min(limits.max_timeout);
        let margin = (time / 10).clamp(MIN_MARGIN, MAX_MARGIN).min(time / 2);
        let answer_by = Instant::now() + (time - margin);
        Self { answer_by, cut_off: answer_by + margin / 2 }
    }
}

/// Reads up to eight digits and a unit. tonic, too, ignores a header of any other form.
fn parse(timeout: &str) -> Option<Duration> {
    let (digits, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    if digits.len() > 8 {
        return None;
    }
    let count: u64 = digits.parse().ok()?;
    Some(match unit {
        "H" => Duration::from_hours(count),
        "M" => Duration::from_mins(count),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_driver_gets_the_callers_time_less_a_margin() {
        let (default, max) = (600_000 - 500, 1_800_000 - 500);
        for (header, milliseconds) in [
            ("0n", 0),
            ("20000000n", 10),
            ("200000u", 150),
            ("2000m", 1_800),
            ("30S", 29_500),
            ("20M", 1_199_500),
            ("1H", max),
            ("99999999H", max),
            ("18446744073709551615H", default),
            ("", default),
            ("S", default),
            ("5s", default),
            ("-5S", default),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("grpc-timeout", header.parse().unwrap());
            let deadline = Deadline::new(&headers, &Limits::default());
            assert_eq!((deadline.answer_by - Instant::now()).as_millis(), milliseconds, "{header}");
        }
    }
}
