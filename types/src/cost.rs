//! Amounts of money, counted in whole micro-dollars so that sums are exact.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MICROS_PER_DOLLAR: f64 = 1e6;
const MAX_DOLLARS: f64 = 1e9;

/// An amount of US dollars. It is stored as a count of micro-dollars.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Usd(u64);

/// A number of dollars that is negative, too large or not a number.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{0} is not an amount between 0 and a billion dollars")]
pub struct AmountError(f64);

impl Usd {
    /// No money.
    pub const ZERO: Self = Self(0);

    /// Creates an amount from millionths of a dollar.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Rounds `dollars` to the nearest micro-dollar. It must be between zero and a billion.
    pub fn from_dollars(dollars: f64) -> Result<Self, AmountError> {
        if !(0.0..=MAX_DOLLARS).contains(&dollars) {
            return Err(AmountError(dollars));
        }
        Ok(Self((dollars * MICROS_PER_DOLLAR).round() as u64))
    }

    /// The amount in millionths of a dollar.
    pub const fn micros(self) -> u64 {
        self.0
    }

    /// Subtracts `other`, stopping at zero.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl fmt::Display for Usd {
    /// Shows cents, or more digits if a small amount would otherwise look like zero.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = match self.0 {
            1..100 => 6,
            100..10_000 => 4,
            _ => 2,
        };
        f.pad(&format!("${:.digits$}", self.0 as f64 / MICROS_PER_DOLLAR))
    }
}

/// What a call, an attempt, a session or a run cost. Each is the sum of its parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    /// The amount in millionths of a US dollar.
    #[serde(rename = "usd_micros")]
    pub usd: Usd,
    /// All input tokens, including those that were read from or written to a cache.
    pub input_tokens: u64,
    /// All output tokens, including thinking.
    pub output_tokens: u64,
    /// False when any part is an estimate.
    pub exact: bool,
}

impl Cost {
    /// An exact cost of nothing, from which sums start.
    pub const ZERO: Self = Self {
        usd: Usd::ZERO,
        input_tokens: 0,
        output_tokens: 0,
        exact: true,
    };
}

impl Default for Cost {
    fn default() -> Self {
        Self::ZERO
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usd: self.usd + other.usd,
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            exact: self.exact && other.exact,
        }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let estimate_mark = if self.exact { "" } else { "~" };
        f.pad(&format!("{estimate_mark}{}", self.usd))
    }
}
