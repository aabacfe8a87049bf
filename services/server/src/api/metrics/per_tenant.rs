//! Defines the metrics that each tenant has, in terms of the values in the store.

use ropewalk_store::Histogram;

const MILLIS_PER_SECOND: f64 = 1e3;
const MICROS_PER_USD: f64 = 1e6;
const VERDICTS: &[&str] = &["verified", "failed", "inconclusive", "cancelled"];

/// A metric, which has each of its series once for every tenant.
pub(super) struct Metric {
    pub name: &'static str,
    pub kind: &'static str,
    pub help: &'static str,
    pub series: &'static [Series],
}

/// How to compute one series from a tenant's values in the store.
pub(super) struct Series {
    /// The name and the value of the label that tells the metric's series apart.
    pub label: Option<(&'static str, &'static str)>,
    /// The name of the value in the store.
    key: &'static str,
    /// How many of the store's units make one of the metric's.
    scale: f64,
    /// For a mean or a ratio, the names of the values whose sum is the denominator.
    per: Option<&'static [&'static str]>,
}

impl Series {
    const fn of(key: &'static str) -> Self {
        Self {
            label: None,
            key,
            scale: 1.0,
            per: None,
        }
    }

    const fn label(mut self, name: &'static str, value: &'static str) -> Self {
        self.label = Some((name, value));
        self
    }

    const fn scale(mut self, scale: f64) -> Self {
        self.scale = scale;
        self
    }

    const fn per(mut self, keys: &'static [&'static str]) -> Self {
        self.per = Some(keys);
        self
    }

    /// `stored` looks up one of the tenant's values. Returns `None` for a mean or a ratio whose denominator is zero.
    pub fn value(&self, stored: impl Fn(&str) -> f64) -> Option<f64> {
        let denominator = match self.per {
            Some(keys) => keys.iter().copied().map(&stored).sum(),
            None => 1.0,
        };
        (denominator > 0.0).then(|| stored(self.key) / (denominator * self.scale))
    }
}

pub(super) const METRICS: &[Metric] = &[
    Metric {
        name: "queue_runs",
        kind: "gauge",
        help: "Runs in the queue.",
        series: &[
            Series::of("queued").label("state", "queued"),
            Series::of("running").label("state", "running"),
            Series::of("set aside").label("state", "set_aside"),
        ],
    },
    Metric {
        name: "queue_age_seconds",
        kind: "gauge",
        help: "How long the oldest waiting run has been in the queue.",
        series: &[Series::of("oldest ms").scale(MILLIS_PER_SECOND)],
    },
    Metric {
        name: "runs_finished_total",
        kind: "counter",
        help: "Runs that reached a verdict.",
        series: &[
            Series::of("verified").label("verdict", "verified"),
            Series::of("failed").label("verdict", "failed"),
            Series::of("inconclusive").label("verdict", "inconclusive"),
            Series::of("cancelled").label("verdict", "cancelled"),
        ],
    },
    Metric {
        name: "verified_ratio",
        kind: "gauge",
        help: "The share of finished runs that were verified.",
        series: &[Series::of("verified").per(VERDICTS)],
    },
    Metric {
        name: "verified_seconds_total",
        kind: "counter",
        help: "The time that verified runs took.",
        series: &[Series::of("verified ms").scale(MILLIS_PER_SECOND)],
    },
    Metric {
        name: "seconds_per_verified_run",
        kind: "gauge",
        help: "The mean time of a verified run.",
        series: &[Series::of("verified ms")
            .scale(MILLIS_PER_SECOND)
            .per(&["verified"])],
    },
    Metric {
        name: "spent_usd_total",
        kind: "counter",
        help: "What all runs have cost.",
        series: &[Series::of("spent").scale(MICROS_PER_USD)],
    },
    Metric {
        name: "spent_today_usd",
        kind: "gauge",
        help: "What runs have cost since midnight UTC.",
        series: &[Series::of("spent today").scale(MICROS_PER_USD)],
    },
    Metric {
        name: "usd_per_verified_run",
        kind: "gauge",
        help: "What all runs have cost, for each that was verified.",
        series: &[Series::of("spent").scale(MICROS_PER_USD).per(&["verified"])],
    },
    Metric {
        name: "recoveries_total",
        kind: "counter",
        help: "Runs taken over from a daemon that died or stopped responding.",
        series: &[Series::of("recoveries")],
    },
    Metric {
        name: "interventions_total",
        kind: "counter",
        help: "Times that a person stepped into a run.",
        series: &[
            Series::of("answers").label("kind", "answer"),
            Series::of("approvals").label("kind", "approval"),
            Series::of("messages").label("kind", "message"),
            Series::of("edits").label("kind", "edit"),
            Series::of("limit changes").label("kind", "limits"),
            Series::of("rechecks").label("kind", "recheck"),
            Series::of("drops").label("kind", "drop"),
            Series::of("cancellations").label("kind", "cancel"),
        ],
    },
    Metric {
        name: "uncertain_deliveries_total",
        kind: "counter",
        help: "Pull requests of which the forge could not say whether they exist.",
        series: &[Series::of("uncertain deliveries")],
    },
    Metric {
        name: "denials_total",
        kind: "counter",
        help: "Paths written without permission, and requests that the policy refused.",
        series: &[
            Series::of("denials").label("of", "path"),
            Series::of("breaches").label("of", "request"),
        ],
    },
];

/// A histogram, which is reported once for every tenant.
pub(super) struct HistogramMetric {
    pub name: &'static str,
    pub help: &'static str,
    pub stored: Histogram,
    /// How many of the store's units make one of the metric's.
    pub scale: f64,
}

pub(super) const HISTOGRAMS: &[HistogramMetric] = &[
    HistogramMetric {
        name: "time_to_verified_seconds",
        help: "The time from a run's submission to its being verified, including any waiting.",
        stored: Histogram::TIME_TO_VERIFIED,
        scale: MILLIS_PER_SECOND,
    },
    HistogramMetric {
        name: "cost_to_verified_usd",
        help: "What a verified run has cost.",
        stored: Histogram::COST_TO_VERIFIED,
        scale: MICROS_PER_USD,
    },
];
