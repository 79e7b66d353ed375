//! What the guard knows of a layer's weights, and whether they suit Winograd's method at all.

use precast_tensor::Tensor;

/// With greater weights, inputs that the guard lets through could overflow.
const GREATEST_WEIGHT: f32 = 4e9;

/// An eighth of the weights of each filter must be within this factor of its greatest. Otherwise a
/// few huge ones would spoil the outputs in which they meet zeros. In trained networks most are.
const WIDEST_RATIO: f32 = 256.0;

/// How much of their energy all the filters must have in common, channel for channel. Trained
/// networks have a fiftieth or more. Where filters read channels of their own, large values in one
/// filter's channels would hide a marker in another's.
const LEAST_OVERLAP: f32 = 1.0 / 512.0;

/// How much the outputs depend on each input channel. Each list adds up to 1.
pub struct Importance {
    /// On average, so that a channel of large values and small weights counts for what it adds.
    pub mean: Vec<f32>,
    /// For the output that depends on it least, so that a channel which some output ignores vouches for none.
    pub least: Vec<f32>,
}

impl Importance {
    /// That of `weights`, whose last axes have so many `inputs` and `outputs`, if they suit the method.
    pub fn of<T: Copy + Into<f32>>(weights: &[T], inputs: usize, outputs: usize) -> Option<Self> {
        let (mut peaks, mut is_moderate) = (vec![f32::MIN_POSITIVE; outputs], true);
        for row in weights.chunks_exact(outputs) {
            for (peak, &weight) in peaks.iter_mut().zip(row) {
                is_moderate &= weight.into().abs() <= GREATEST_WEIGHT;
                *peak = peak.max(weight.into().abs());
            }
        }
        // Each weight is taken as a share of its filter's greatest, so that no square is lost.
        let (mut energies, mut surpluses) = (vec![0.0; inputs * outputs], vec![0i64; outputs]);
        for (n, row) in weights.chunks_exact(outputs).enumerate() {
            let sums = energies[n % inputs * outputs..].iter_mut().zip(&mut surpluses);
            for ((energy, surplus), (&weight, peak)) in sums.zip(row.iter().zip(&peaks)) {
                let share = weight.into().abs() / peak;
                *energy += share * share;
                *surplus += 8 * i64::from(share * WIDEST_RATIO >= 1.0) - i64::from(weight.into() != 0.0);
            }
        }
        let mut filters = vec![0.0; outputs];
        for row in energies.chunks_exact(outputs) {
            filters.iter_mut().zip(row).for_each(|(all, energy)| *all += energy);
        }
        let of_channel = |row: &[f32]| {
            let shares =
                row.iter().zip(&filters).filter(|(_, all)| **all > 0.0).map(|(energy, all)| energy / all);
            shares.fold((0.0, 1.0), |(sum, least): (f32, f32), share| (sum + share, least.min(share)))
        };
        let (mean, least): (Vec<f32>, Vec<f32>) = energies.chunks_exact(outputs).map(of_channel).unzip();
        let suits = is_moderate
            && surpluses.iter().all(|&surplus| surplus >= 0)
            && mean.iter().any(|&share| share > 0.0)
            && least.iter().sum::<f32>() >= LEAST_OVERLAP;
        suits.then(|| Self { mean: normalised(mean), least: normalised(least) })
    }

    /// Both lists, end to end.
    pub fn tensor(&self) -> Tensor {
        Tensor::vector([&self.mean[..], &self.least].concat())
    }
}

fn normalised(shares: Vec<f32>) -> Vec<f32> {
    let all: f32 = shares.iter().sum();
    shares.into_iter().map(|share| share / all).collect()
}
