//! The JSON forms of times, bytes and paths.

use std::borrow::Cow;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::units::{self, LONGEST};

/// An optional duration, as seconds.
pub mod seconds {
    use super::*;

    pub fn serialize<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        time.map(|time| time.as_secs_f64()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        match Option::<f64>::deserialize(deserializer)
            .map_err(|_| D::Error::custom("it must be a number of seconds"))?
        {
            Some(seconds) if seconds < 0.0 => Err(D::Error::custom("it is negative")),
            seconds => Ok(seconds.map(|seconds| Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64())))),
        }
    }
}

/// A limit of time that may be left as it is (absent), set (seconds, or text such as `2h`) or lifted (null, or `none`).
pub mod limit {
    use super::*;

    #[derive(Deserialize, JsonSchema)]
    #[serde(untagged, expecting = "a number of seconds, a duration such as \"2h\", or null")]
    #[schemars(inline)]
    pub enum Json {
        Seconds(f64),
        Text(String),
    }

    pub fn serialize<S: Serializer>(
        limit: &Option<Option<Duration>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        seconds::serialize(&limit.flatten(), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Option<Duration>>, D::Error> {
        let text = match Option::deserialize(deserializer)? {
            None => return Ok(Some(None)),
            Some(Json::Seconds(seconds)) if seconds < 0.0 => return Err(D::Error::custom("it is negative")),
            Some(Json::Seconds(0.0)) => {
                return Err(D::Error::custom("0 leaves no time at all; null is no limit"));
            }
            Some(Json::Seconds(seconds)) => seconds.to_string(),
            Some(Json::Text(text)) => text,
        };
        units::limit(&text).map(Some).map_err(|error| D::Error::custom(error.message()))
    }
}

/// A time, in RFC 3339.
pub mod time {
    use super::*;

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        serializer.serialize_str(&units::timestamp(since_1970.as_millis() as u64))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        let time = String::deserialize(deserializer)?.parse::<jiff::Timestamp>().map_err(D::Error::custom)?;
        Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(time.as_millisecond().max(0) as u64))
    }
}

/// JSON has only Unicode, so a path that is not comes with its bytes as well.
pub mod path {
    use super::*;

    #[derive(Serialize, Deserialize, JsonSchema)]
    pub struct Json<'a> {
        path: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        path_bytes: Option<Vec<u8>>,
    }

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        let path_bytes = path.to_str().is_none().then(|| path.as_os_str().as_bytes().into());
        Json { path: path.to_string_lossy(), path_bytes }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        let Json { path, path_bytes } = Json::deserialize(deserializer)?;
        Ok(std::ffi::OsString::from_vec(path_bytes.unwrap_or_else(|| path.into_owned().into())).into())
    }
}

/// Bytes, in base64.
pub mod in_base64 {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// Bytes: text as it is, or any as `{"base64": …}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "DataJson", into = "DataJson")]
pub struct Data(pub Bytes);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "text, or {\"base64\": text in the standard alphabet, with padding}")]
#[schemars(inline)]
enum DataJson {
    Text(String),
    Any {
        #[serde(with = "in_base64")]
        #[schemars(with = "String")]
        base64: Vec<u8>,
    },
}

impl From<Vec<u8>> for Data {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<DataJson> for Data {
    fn from(json: DataJson) -> Self {
        match json {
            DataJson::Text(text) => Self(text.into()),
            DataJson::Any { base64 } => base64.into(),
        }
    }
}

impl From<Data> for DataJson {
    fn from(Data(bytes): Data) -> Self {
        // As an escape, a NUL would take six times its room.
        match str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) {
            Some(text) => Self::Text(text.into()),
            None => Self::Any { base64: bytes.into() },
        }
    }
}
