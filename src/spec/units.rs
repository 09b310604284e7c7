//! Sizes, lengths of time and ports, as users write them.

use std::{fmt, num::NonZeroU16, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A size in Kubernetes' notation, such as 5Gi.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Size(pub u64);

const UNITS: [(&str, u64); 10] = [
    ("Pi", 1 << 50),
    ("P", 1_000_000_000_000_000),
    ("Ti", 1 << 40),
    ("T", 1_000_000_000_000),
    ("Gi", 1 << 30),
    ("G", 1_000_000_000),
    ("Mi", 1 << 20),
    ("M", 1_000_000),
    ("Ki", 1 << 10),
    ("k", 1_000),
];

/// The value of a Kubernetes quantity, so that `0.5` and `500m` compare as equal.
pub fn quantity(text: &str) -> Option<f64> {
    let scaled = |(unit, factor): (&str, f64)| -> Option<f64> {
        let number =
            text.strip_suffix(unit).filter(|number| number.starts_with(|c: char| c.is_ascii_digit() || c == '.'))?;
        Some(number.parse::<f64>().ok()? * factor)
    };
    let units = UNITS.into_iter().map(|(unit, factor)| (unit, factor as f64));
    units.chain([("m", 0.001), ("", 1.0)]).find_map(scaled)
}

impl Size {
    pub const fn gibibytes(count: u64) -> Self {
        Self(count << 30)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match quantity(text) {
            Some(bytes) if bytes < f64::from(1 << 20) => {
                Err(format!("{text:?} is less than 1Mi; add a unit, as in 5Gi"))
            }
            Some(bytes) if bytes < i64::MAX as f64 => Ok(Self(bytes.round() as u64)),
            _ => Err(format!("{text:?} is not a size; write a number and a unit, such as 5Gi or 500Mi")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, factor)| self.0.is_multiple_of(*factor)) {
            Some((unit, factor)) => write!(out, "{}{unit}", self.0 / factor),
            None => write!(out, "{}", self.0),
        }
    }
}

/// A length of time, such as 90s, 1h30m or 90d.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", rename = "Span")]
pub struct HumanDuration(pub Duration);

impl HumanDuration {
    pub const fn days(count: u64) -> Self {
        Self(Duration::from_secs(count * 86_400))
    }
}

impl FromStr for HumanDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // In lower case, `5M` cannot turn from minutes into months.
        match humantime::parse_duration(&text.to_ascii_lowercase()) {
            Ok(duration) if duration <= Self::days(36_500).0 => Ok(Self(duration)),
            Ok(_) => Err(format!("{text:?} is more than 100 years; use less")),
            Err(_) => Err(format!("{text:?} is not a duration; write a number and a unit, such as 90s, 1h30m or 90d")),
        }
    }
}

impl fmt::Display for HumanDuration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];
        let millis = self.0.as_millis();
        let (unit, factor) = units.into_iter().find(|(_, factor)| millis.is_multiple_of(*factor)).unwrap_or(("ms", 1));
        write!(out, "{}{unit}", millis / factor)
    }
}

/// A port number, or `auto` to let the host choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", extend("type" = ["string", "integer"]))]
pub enum Port {
    Auto,
    Number(u16),
}

impl Port {
    pub fn number(self) -> Option<u16> {
        match self {
            Self::Auto => None,
            Self::Number(number) => Some(number),
        }
    }
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<NonZeroU16>() {
            Ok(number) => Ok(Self::Number(number.get())),
            Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            Err(_) => Err(format!("{text:?} is not a port; use a number from 1 to 65535, or auto")),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => out.write_str("auto"),
            Self::Number(number) => number.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes() {
        for (text, shown) in [("5Gi", "5Gi"), ("1.5Gi", "1536Mi"), ("30G", "30G"), ("1e9", "1G"), ("2048Mi", "2Gi")] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), shown);
        }
        for text in ["5 gigs", "5", "5m", "-5Gi", "Gi", "", "5GB", "infGi", "1e30"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn spans() {
        for (text, shown) in
            [("8760h", "365d"), ("90d", "90d"), ("1h30m", "90m"), ("1.5h", "90m"), ("5M", "5m"), ("8760h0m0s", "365d")]
        {
            assert_eq!(text.parse::<HumanDuration>().unwrap().to_string(), shown);
        }
        for text in ["5", "soon", "-1h", "999999d"] {
            assert!(text.parse::<HumanDuration>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn what_is_stored_reads_back(bytes in (1u64 << 20)..(1 << 52), millis in 0u64..3_000_000_000_000) {
            prop_assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
            let duration = HumanDuration(Duration::from_millis(millis));
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }

        #[test]
        fn no_text_panics_a_parser(text in "[0-9v.+=,eEGMidhs -]{0,24}|\\PC{0,12}") {
            let refusals = [
                text.parse::<Size>().err(),
                text.parse::<HumanDuration>().err(),
                text.parse::<Port>().err(),
                text.parse::<crate::spec::Version>().err(),
                text.parse::<crate::spec::Minor>().err(),
            ];
            for refusal in refusals.into_iter().flatten() {
                let quoted = format!("{text:?}");
                prop_assert!(refusal.contains(&quoted));
            }
        }
    }
}
