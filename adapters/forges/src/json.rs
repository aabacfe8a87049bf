//! The parts of a response that are the same on all forges.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer};

use crate::model::User;

/// A time in the format of RFC 3339. Gitea writes it in the server's time zone.
#[derive(Clone, Copy)]
pub(crate) struct Timestamp(pub SystemTime);

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let time = chrono::DateTime::parse_from_rfc3339(&text).map_err(serde::de::Error::custom)?;
        let millis = u64::try_from(time.timestamp_millis()).unwrap_or_default();
        Ok(Self(UNIX_EPOCH + Duration::from_millis(millis)))
    }
}

/// An account. GitHub has `login`, GitLab has `username`, and Gitea has both.
#[derive(Clone, Deserialize)]
pub(crate) struct UserJson {
    pub id: i64,
    login: Option<String>,
    username: Option<String>,
}

/// Converts an account, which a forge leaves out once it has been deleted.
pub(crate) fn user(json: Option<UserJson>) -> User {
    match json {
        Some(json) => User {
            id: json.id,
            login: json.login.or(json.username).unwrap_or_default(),
        },
        None => User {
            id: 0,
            login: "ghost".to_owned(),
        },
    }
}

#[derive(Deserialize)]
pub(crate) struct LabelJson {
    pub name: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_any_time_zone() {
        for text in ["1970-01-01T00:01:00Z", "1970-01-01T02:01:00.000+02:00"] {
            let Timestamp(time) = serde_json::from_value(text.into()).unwrap();
            assert_eq!(time, UNIX_EPOCH + Duration::from_secs(60));
        }
    }
}
