//! Parses the values of options, such as dates and lengths of time.

use jiff::Timestamp;

/// As it is written in JSON.
pub fn named<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.into()).map_err(|cause| cause.to_string())
}

/// In seconds since 1970. A date alone is in UTC.
pub fn moment(text: &str) -> Result<i64, &'static str> {
    let ago = match span(text) {
        Ok(seconds) if text.ends_with(char::is_alphabetic) => {
            Some(Timestamp::now().as_second() - i64::from(seconds))
        }
        _ => None,
    };
    let exact = || text.parse().or_else(|_| format!("{text}T00:00Z").parse()).ok().map(Timestamp::as_second);
    ago.or_else(exact).ok_or("write it as 30m, 12h, 7d, 2026-01-31 or 2026-01-31T08:00Z")
}

/// In seconds.
pub fn span(text: &str) -> Result<u32, &'static str> {
    let units = [("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];
    let read = |(unit, seconds)| text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds);
    units.into_iter().find_map(read).ok_or("write it as 30m, 12h or 90d")
}
