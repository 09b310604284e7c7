//! `--etcd-pvc-delete-policy`.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::keyword::keywords;

keywords!(Retention, "a policy": Delete = "Delete", Retain = "Retain");

/// `Delete`, `Retain`, or `whenDeleted=Delete,whenScaled=Retain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Policy {
    pub when_deleted: Retention,
    pub when_scaled: Retention,
}

impl Policy {
    pub const RETAIN: Self = Self::both(Retention::Retain);

    pub const fn both(retention: Retention) -> Self {
        Self { when_deleted: retention, when_scaled: retention }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.when_deleted == self.when_scaled {
            self.when_deleted.fmt(out)
        } else {
            write!(out, "whenDeleted={},whenScaled={}", self.when_deleted, self.when_scaled)
        }
    }
}

impl FromStr for Policy {
    type Err = String;

    /// A field that is not named is Retain.
    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |problem: String| {
            format!("{problem}; use Delete, Retain, or a pair such as whenDeleted=Delete,whenScaled=Retain")
        };
        let retention = |word: &str| -> Result<Retention, String> {
            word.trim().parse().map_err(|_| wrong(format!("{word:?} is not a policy")))
        };
        if !text.contains('=') {
            return retention(text).map(Self::both);
        }
        let (mut when_deleted, mut when_scaled) = (None, None);
        for pair in text.split(',') {
            let (key, value) = pair.split_once('=').ok_or_else(|| wrong(format!("{pair:?} names no field")))?;
            let field = match key.trim().to_ascii_lowercase().as_str() {
                "whendeleted" => &mut when_deleted,
                "whenscaled" => &mut when_scaled,
                _ => return Err(wrong(format!("{key:?} is not a field of the policy"))),
            };
            if field.replace(retention(value)?).is_some() {
                return Err(wrong(format!("{key:?} is given twice")));
            }
        }
        Ok(Self {
            when_deleted: when_deleted.unwrap_or(Retention::Retain),
            when_scaled: when_scaled.unwrap_or(Retention::Retain),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Retention::*, *};

    #[test]
    fn both_spellings_in_any_case() {
        for (text, when_deleted, when_scaled) in [
            ("Delete", Delete, Delete),
            ("rETAIN", Retain, Retain),
            ("whenDeleted=Delete,whenScaled=Retain", Delete, Retain),
            ("WHENSCALED=delete, whendeleted=retain", Retain, Delete),
            ("whenScaled=Delete", Retain, Delete),
        ] {
            let policy = Policy { when_deleted, when_scaled };
            assert_eq!(text.parse(), Ok(policy));
            assert_eq!(policy.to_string().parse(), Ok(policy));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "Purge", "Delete,Retain", "whenDeleted=", "when=Delete", "whenScaled=Delete,whenScaled=Retain"]
        {
            assert!(text.parse::<Policy>().unwrap_err().contains("use Delete, Retain"), "{text}");
        }
    }
}
