//! Named values, each with its bytes as this build sends them.

use std::collections::BTreeSet;
use std::fmt::Debug;

use cofferdam_protocol::{Decoder, encode, from_bytes, to_bytes};
use minicbor::{Decode, Encode};

const PAYLOAD: &[u8] = b"\0pay\n";

pub trait Message: Clone + Debug + PartialEq + Encode<()> + for<'b> Decode<'b, ()> + 'static {}

impl<T: Clone + Debug + PartialEq + Encode<()> + for<'b> Decode<'b, ()> + 'static> Message for T {}

#[derive(Clone, Copy)]
pub enum Form {
    Frame,
    /// A file, or a job's stdout.
    Bare,
}

type Assertion = Box<dyn Fn(&[u8])>;

pub struct Sample {
    pub name: String,
    pub form: Form,
    pub bytes: Vec<u8>,
    pub assert_decodes: Assertion,
}

#[derive(Default)]
pub struct Samples {
    pub all: Vec<Sample>,
    pub enums: BTreeSet<&'static str>,
}

impl Samples {
    pub fn add<T: Message>(&mut self, name: &str, form: Form, value: T) {
        assert!(self.all.iter().all(|sample| sample.name != name), "{name} is there twice");
        let bytes = match form {
            Form::Frame => encode(&value, PAYLOAD),
            Form::Bare => to_bytes(&value),
        };
        let shown = name.to_owned();
        let assert_decodes = Box::new(move |bytes: &[u8]| match form {
            Form::Frame => {
                let mut decoder = Decoder::default();
                decoder.buffer().extend_from_slice(bytes);
                assert_eq!(decoder.take(), Ok(Some((value.clone(), PAYLOAD.into()))), "{shown}");
            }
            Form::Bare => assert_eq!(from_bytes(bytes), Ok(value.clone()), "{shown}"),
        });
        self.all.push(Sample { name: name.into(), form, bytes, assert_decodes });
    }

    /// One value of each variant, inside the message that carries it.
    pub fn kinds<K: Message, T: Message>(&mut self, form: Form, carry: impl Fn(K) -> T, kinds: &[K]) {
        let name = std::any::type_name::<K>().rsplit("::").next().unwrap();
        let sampled: BTreeSet<u8> = kinds.iter().map(number_of).collect();
        assert_eq!(sampled, known_numbers::<K>(), "a variant of {name} has no sample");
        self.enums.insert(name);
        for kind in kinds {
            let variant: String =
                format!("{kind:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
            self.add(&format!("{name}::{variant}"), form, carry(kind.clone()));
        }
    }
}

/// A variant is `[number, fields]`, or only its number.
fn number_of(kind: &impl Message) -> u8 {
    let bytes = to_bytes(kind);
    minicbor::decode(bytes.strip_prefix(&[0x82]).unwrap_or(&bytes)).unwrap()
}

/// Asks the decoder, so that there is no second list to keep up.
fn known_numbers<K: Message>() -> BTreeSet<u8> {
    let is_unknown =
        |bytes: Vec<u8>| minicbor::decode::<K>(&bytes).is_err_and(|error| error.is_unknown_variant());
    (0..=u8::MAX)
        .filter(|number| !is_unknown(to_bytes(number)) && !is_unknown(to_bytes(&(number, [0; 0]))))
        .collect()
}
