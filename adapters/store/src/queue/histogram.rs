//! The histograms among the queue's metrics. Each is stored as a counter for every bucket, and one
//! for the sum of its observations.

/// A histogram whose observations are whole numbers of some small unit.
#[derive(Debug)]
pub struct Histogram {
    name: &'static str,
    /// The upper bounds of the buckets, in ascending order. A further bucket has no bound.
    ///
    /// The bounds are part of the stored counters' names, so changing one loses its observations.
    bounds: &'static [u64],
}

impl Histogram {
    /// The milliseconds from a run's submission to its being verified.
    pub const TIME_TO_VERIFIED: Self = Self {
        name: "ms to verified",
        bounds: &[
            10_000, 30_000, 60_000, 120_000, 300_000, 600_000, 1_200_000, 1_800_000, 3_600_000,
            7_200_000, 21_600_000, 86_400_000,
        ],
    };

    /// What a verified run has cost, in millionths of a dollar.
    pub const COST_TO_VERIFIED: Self = Self {
        name: "micros to verified",
        bounds: &[
            10_000,
            100_000,
            250_000,
            500_000,
            1_000_000,
            2_500_000,
            5_000_000,
            10_000_000,
            20_000_000,
            50_000_000,
            100_000_000,
        ],
    };

    /// Returns each bucket's upper bound and the name of its counter, in ascending order. A counter
    /// leaves out the observations of the buckets before it.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<u64>, String)> {
        let bounds = self.bounds.iter().copied().map(Some).chain([None]);
        bounds.map(|bound| (bound, self.bucket_counter(bound)))
    }

    /// Returns the name of the counter that holds the sum of the observations.
    pub fn sum_counter(&self) -> String {
        format!("{}, sum", self.name)
    }

    /// Returns the counters that an observation increases, each with its increase.
    pub(super) fn increments(&self, value: u64) -> [(String, u64); 2] {
        let bound = self.bounds.iter().copied().find(|bound| value <= *bound);
        [(self.bucket_counter(bound), 1), (self.sum_counter(), value)]
    }

    fn bucket_counter(&self, bound: Option<u64>) -> String {
        match bound {
            Some(bound) => format!("{}, up to {bound}", self.name),
            None => format!("{}, above all bounds", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_the_next_value_to_the_next_bucket() {
        for histogram in [Histogram::TIME_TO_VERIFIED, Histogram::COST_TO_VERIFIED] {
            let counters: Vec<_> = histogram.buckets().map(|(_, counter)| counter).collect();
            for (index, bound) in histogram.bounds.iter().enumerate() {
                assert_eq!(histogram.increments(*bound)[0].0, counters[index]);
                assert_eq!(histogram.increments(bound + 1)[0].0, counters[index + 1]);
            }
        }
    }
}
