//! Sets of numbers, and arithmetic whose result holds that of any of their members.

use std::fmt;

use precast_tensor::DType;

/// Below this, an `f64` holds every integer.
pub const WHOLE_LIMIT: f64 = (1u64 << 53) as f64;

/// The numbers from `low` to `high`, and perhaps NaN. A zero stands for both of its signs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    pub nan: bool,
}

/// The distance from 1 to the next float, the least positive float, and the greatest.
pub fn limits(dtype: DType) -> [f64; 3] {
    match dtype {
        DType::F64 => [f64::EPSILON, f64::from_bits(1), f64::MAX],
        _ => [f32::EPSILON, f32::from_bits(1), f32::MAX].map(f64::from),
    }
}

impl Interval {
    pub const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY, nan: false };
    pub const NAN: Self = Self { nan: true, ..Self::EMPTY };

    pub fn new(low: f64, high: f64) -> Self {
        Self { low, high, nan: false }
    }

    pub fn point(x: f64) -> Self {
        if x.is_nan() { Self::NAN } else { Self::new(x, x) }
    }

    /// Every value of a type.
    pub fn any(dtype: DType) -> Self {
        match dtype.integer_range() {
            Some((least, most)) => Self::new(least as f64, most as f64),
            None if dtype == DType::Bool => Self::new(0.0, 1.0),
            None => Self { low: f64::NEG_INFINITY, high: f64::INFINITY, nan: true },
        }
    }

    /// The `bool`s that can happen.
    pub fn truth(may_be_false: bool, may_be_true: bool) -> Self {
        Self::new(f64::from(!may_be_false), f64::from(may_be_true))
    }

    pub fn has_numbers(self) -> bool {
        self.low <= self.high
    }

    pub fn is_point(self) -> bool {
        self.low == self.high && !self.nan || !self.has_numbers()
    }

    pub fn holds(self, x: f64) -> bool {
        self.low <= x && x <= self.high || self.nan && x.is_nan()
    }

    pub fn width(self) -> f64 {
        match self {
            _ if self.is_point() => 0.0,
            _ if self.nan => f64::INFINITY,
            _ => self.high - self.low,
        }
    }

    pub fn magnitude(self) -> f64 {
        if self.has_numbers() { self.high.max(-self.low) } else { 0.0 }
    }

    pub fn least_magnitude(self) -> f64 {
        self.low.max(-self.high).max(0.0)
    }

    pub fn or_nan(self, nan: bool) -> Self {
        Self { nan: self.nan || nan, ..self }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high), nan: self.nan || other.nan }
    }

    /// The results of a function that never turns round as either argument grows.
    pub fn corners(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        if !self.has_numbers() || !other.has_numbers() {
            return Self::NAN;
        }
        let mut all = Self::point(function(self.low, other.low));
        if self.low != self.high || other.low != other.high {
            for (a, b) in [(self.low, other.high), (self.high, other.low), (self.high, other.high)] {
                all = all.hull(Self::point(function(a, b)));
            }
        }
        all.or_nan(self.nan || other.nan)
    }

    pub fn negated(self) -> Self {
        Self { low: -self.high, high: -self.low, ..self }
    }

    pub fn abs(self) -> Self {
        if self.has_numbers() {
            Self { low: self.least_magnitude(), high: self.magnitude(), ..self }
        } else {
            self
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.corners(other, |a, b| a + b)
    }

    pub fn times(self, other: Self) -> Self {
        let product = self.corners(other, |a, b| a * b);
        if self.magnitude().max(other.magnitude()) < f64::INFINITY {
            return product;
        }
        // A zero inside one meets the other's infinity, and its finite members, at no corner.
        let at_zero = |zero: Self, factor: Self| match zero.holds(0.0) && factor.has_numbers() {
            true if factor.least_magnitude() < f64::INFINITY => {
                Self::point(0.0).or_nan(factor.magnitude().is_infinite())
            }
            true => Self::NAN,
            false => Self::EMPTY,
        };
        product.hull(at_zero(self, other)).hull(at_zero(other, self))
    }

    pub fn over(self, other: Self) -> Self {
        match self.has_numbers() && other.holds(0.0) {
            true => Self::any(DType::F64),
            // Between two infinite ends lie finite numbers, which an infinity divides to 0.
            false if self.holds(0.0) && other.has_numbers() => {
                self.corners(other, |a, b| a / b).hull(Self::point(0.0))
            }
            false => self.corners(other, |a, b| a / b),
        }
    }

    /// With a relative and an absolute error. An infinite end stays.
    pub fn widened(self, relative: f64, absolute: f64) -> Self {
        let error = |end: f64| if end.is_finite() { end.abs() * relative + absolute } else { 0.0 };
        Self { low: self.low - error(self.low), high: self.high + error(self.high), ..self }
    }

    /// With an error of so many units in the last place.
    pub fn with_ulps(self, ulps: f64, dtype: DType) -> Self {
        let [epsilon, least, _] = limits(dtype);
        self.widened(ulps * epsilon, ulps * least)
    }

    /// The results of arithmetic in `dtype`. Rounding keeps the order of floats, and wrapping does not.
    pub fn stored(self, dtype: DType) -> Self {
        let all = Self::any(dtype);
        match dtype {
            DType::F32 => Self { low: f64::from(self.low as f32), high: f64::from(self.high as f32), ..self },
            _ if dtype.is_float() => self,
            _ if all.holds(self.low) && all.holds(self.high) && self.magnitude() < WHOLE_LIMIT => self,
            _ => all,
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_point() {
            true => write!(f, "nothing else"),
            false => {
                write!(f, "from {:?} to {:?}{}", self.low, self.high, if self.nan { " or NaN" } else { "" })
            }
        }
    }
}
