//! The geometry of the boxes that object detectors find.

use super::Builder;
use crate::Value;
use crate::error::Result;

/// The least and the greatest coordinate of boxes along each of their two axes.
#[derive(Clone, Copy, Debug)]
pub struct BoxExtents([[Value; 2]; 2]);

impl Builder {
    /// The extents of boxes whose four numbers lie along the last axis, which goes. They are two
    /// opposite corners, or if `centred`, a centre and a size.
    pub fn box_extents(&mut self, boxes: Value, centred: bool) -> Result<BoxExtents> {
        let last = self.rank(boxes).saturating_sub(1);
        let [first, second] = [0, 1].map(|axis| -> Result<_> {
            let [a, b] = [axis, axis + 2]
                .map(|n| self.slice_axis(boxes, last, n, 1).and_then(|x| self.squeeze(x, last)));
            let (a, b) = (a?, b?);
            if centred {
                let half = self.times(b, 0.5)?;
                return Ok([self.minus(a, half)?, self.plus(a, half)?]);
            }
            Ok([self.min(a, b)?, self.max(a, b)?])
        });
        Ok(BoxExtents([first?, second?]))
    }

    fn area(&mut self, sides: [[Value; 2]; 2]) -> Result<Value> {
        let [height, width] =
            sides.map(|[low, high]| self.minus(high, low).and_then(|side| self.max(side, 0)));
        self.times(height?, width?)
    }

    /// Intersection over union. For two empty boxes it is NaN, which is over no threshold.
    pub fn overlap(&mut self, BoxExtents(a): BoxExtents, BoxExtents(b): BoxExtents) -> Result<Value> {
        let [first, second] =
            [0, 1].map(|n| -> Result<_> { Ok([self.max(a[n][0], b[n][0])?, self.min(a[n][1], b[n][1])?]) });
        let (shared, a, b) = (self.area([first?, second?])?, self.area(a)?, self.area(b)?);
        let both = self.plus(a, b)?;
        let union = self.minus(both, shared)?;
        self.divide(shared, union)
    }
}
