//! Settings that are one of a few words, in any letter case.

macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident, $what:literal: $($(#[$mark:meta])* $variant:ident = $word:literal),+ $(; $other:literal => $why:expr)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde_with::SerializeDisplay, serde_with::DeserializeFromStr)]
        pub enum $name { $($(#[$mark])* $variant),+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(match self { $(Self::$variant => $word),+ })
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $(if text.eq_ignore_ascii_case($word) { return Ok(Self::$variant); })+
                $(if text.eq_ignore_ascii_case($other) { return Err($why.to_owned()); })?
                Err(format!("{text:?} is not {}; use {}", $what, Self::WORDS.join(" or ")))
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "enum": Self::WORDS})
            }
        }
    };
}

pub(super) use keywords;
