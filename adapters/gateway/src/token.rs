//! The token that an agent presents to the gateway.

use subtle::ConstantTimeEq;
use uuid::Uuid;

#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn random() -> Self {
        Self(format!("ropewalk-{}", Uuid::new_v4().simple()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Compares in constant time.
    pub fn matches(&self, presented: &str) -> bool {
        presented.as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}
