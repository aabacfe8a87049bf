//! Renders the queue's metrics in Prometheus's text format. The values come from the store, so
//! every daemon reports the same ones.

mod per_tenant;

use std::collections::BTreeSet;
use std::fmt::Write;

use ropewalk_actors::Error;
use ropewalk_runs::policy;
use ropewalk_store::{QueueMetrics, Store};
use ropewalk_topology::Tenant;

use self::per_tenant::{HISTOGRAMS, HistogramMetric, METRICS};

/// Reads every metric from the store.
pub(super) async fn render(store: &Store) -> Result<String, Error> {
    let mut out = Exposition::default();
    write_tenant_metrics(&mut out, store).await?;

    out.describe("daemons", "gauge", "Daemons that are taking runs.");
    out.sample("daemons", &[], store.active_daemons().await?.count as f64);
    let is_paused = store.queue_pause().await?.is_some();
    out.describe("queue_paused", "gauge", "1 while the queue is paused.");
    out.sample("queue_paused", &[], is_paused.into());
    let rollbacks = ropewalk_release::count_rollbacks(store).await?;
    let help = "Released bundles that a user or a quarantine has withdrawn.";
    out.describe("rollbacks_total", "counter", help);
    for (kind, count) in [
        ("manual", rollbacks.manual),
        ("automatic", rollbacks.automatic),
    ] {
        out.sample("rollbacks_total", &[("kind", kind)], count as f64);
    }
    Ok(out.0)
}

async fn write_tenant_metrics(out: &mut Exposition, store: &Store) -> Result<(), Error> {
    let values = store.queue_metrics().await?;
    // Prometheus sees a counter's first increase only if it has seen the counter at zero, so the
    // policy's tenants are reported before their first run. A policy that cannot be read must not
    // hide the metrics.
    let policy = policy::current(store).await.unwrap_or_default();
    let mut tenants: BTreeSet<&str> = values.keys().map(|(_, tenant)| tenant.as_str()).collect();
    tenants.extend(policy.tenants().map(Tenant::as_str));
    tenants.insert("operator");

    for metric in METRICS {
        out.describe(metric.name, metric.kind, metric.help);
        for tenant in &tenants {
            for series in metric.series {
                if let Some(value) = series.value(|key| stored(&values, key, tenant)) {
                    let mut labels = vec![("tenant", *tenant)];
                    labels.extend(series.label);
                    out.sample(metric.name, &labels, value);
                }
            }
        }
    }
    for histogram in HISTOGRAMS {
        out.describe(histogram.name, "histogram", histogram.help);
        for tenant in &tenants {
            write_histogram(out, histogram, &values, tenant);
        }
    }
    Ok(())
}

fn write_histogram(
    out: &mut Exposition,
    histogram: &HistogramMetric,
    values: &QueueMetrics,
    tenant: &str,
) {
    let HistogramMetric { name, scale, .. } = *histogram;
    let tenant_label = ("tenant", tenant);
    let mut count = 0.0;
    for (bound, counter) in histogram.stored.buckets() {
        count += stored(values, &counter, tenant);
        let bound = match bound {
            Some(bound) => (bound as f64 / scale).to_string(),
            None => "+Inf".to_owned(),
        };
        let labels = [tenant_label, ("le", bound.as_str())];
        out.sample(&format!("{name}_bucket"), &labels, count);
    }
    let sum = stored(values, &histogram.stored.sum_counter(), tenant) / scale;
    out.sample(&format!("{name}_sum"), &[tenant_label], sum);
    out.sample(&format!("{name}_count"), &[tenant_label], count);
}

fn stored(values: &QueueMetrics, key: &str, tenant: &str) -> f64 {
    let value = values.get(&(key.to_owned(), tenant.to_owned()));
    value.map_or(0.0, |value| *value as f64)
}

/// A document in Prometheus's text format. Every metric's name gets the prefix `ropewalk_`.
#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn describe(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# HELP ropewalk_{name} {help}");
        _ = writeln!(self.0, "# TYPE ropewalk_{name} {kind}");
    }

    /// Labels are not escaped, because a tenant's name cannot hold a character that needs it.
    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: f64) {
        let format = |(label, value): &(&str, &str)| format!("{label}=\"{value}\"");
        let mut labels = labels.iter().map(format).collect::<Vec<_>>().join(",");
        if !labels.is_empty() {
            labels = format!("{{{labels}}}");
        }
        _ = writeln!(self.0, "ropewalk_{name}{labels} {value}");
    }
}
