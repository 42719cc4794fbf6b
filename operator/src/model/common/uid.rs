//! A pod's UID.

use std::fmt;
use std::num::NonZeroU64;

use arcstr::ArcStr;
use uuid::Uuid;

/// It is a UUID in practice, which needs no allocation. Any other text is kept as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Uid {
    /// Its halves. The second holds the variant, so it is never zero, and that leaves room to tell the two cases apart.
    Uuid(u64, NonZeroU64),
    Other(ArcStr),
}

impl Uid {
    fn read<T>(&self, reader: impl FnOnce(&str) -> T) -> T {
        match self {
            Self::Uuid(high, low) => {
                reader(Uuid::from_u64_pair(*high, low.get()).hyphenated().encode_lower(&mut Uuid::encode_buffer()))
            }
            Self::Other(text) => reader(text),
        }
    }
}

impl Default for Uid {
    fn default() -> Self {
        "".into()
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let halves = Uuid::try_parse(text).ok().map(|uuid| uuid.as_u64_pair());
        let uid = halves.and_then(|(high, low)| Some(Self::Uuid(high, NonZeroU64::new(low)?)));
        uid.filter(|uid| uid == text).unwrap_or_else(|| Self::Other(text.into()))
    }
}

impl PartialEq<str> for Uid {
    fn eq(&self, text: &str) -> bool {
        self.read(|own| own == text)
    }
}

impl PartialEq<String> for Uid {
    fn eq(&self, text: &String) -> bool {
        self == text.as_str()
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.read(|text| f.write_str(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_as_it_was() {
        let usual = "0f8fad5b-d9cb-469f-a165-70867728950e";
        assert!(matches!(Uid::from(usual), Uid::Uuid(..)));
        for text in [
            usual,
            &usual.to_uppercase(),
            &usual.replace('-', ""),
            &format!("{{{usual}}}"),
            &Uuid::nil().to_string(),
            "",
            "pod",
        ] {
            let uid = Uid::from(text);
            assert_eq!(uid.to_string(), text);
            assert_eq!(uid == *usual, text == usual);
        }
    }
}
