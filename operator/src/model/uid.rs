//! A pod's UID.

use std::fmt;

use uuid::Uuid;

/// It is a UUID in practice, which needs no allocation. Any other text is kept as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Uid {
    Uuid(Uuid),
    Other(Box<str>),
}

impl Uid {
    fn read<T>(&self, reader: impl FnOnce(&str) -> T) -> T {
        match self {
            Self::Uuid(uuid) => reader(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())),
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
        Uuid::try_parse(text).ok().map(Self::Uuid).filter(|uid| uid == text).unwrap_or_else(|| Self::Other(text.into()))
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
        assert!(matches!(Uid::from(usual), Uid::Uuid(_)));
        for text in [usual, &usual.to_uppercase(), &usual.replace('-', ""), &format!("{{{usual}}}"), "", "pod"] {
            let uid = Uid::from(text);
            assert_eq!(uid.to_string(), text);
            assert_eq!(uid == *usual, text == usual);
        }
    }
}
