//! Numbers that are known when compiling, and may differ from channel to channel.

/// One number for all channels, or one for each.
#[derive(Clone, Debug, PartialEq)]
pub struct Channels<T>(Vec<T>);

impl<T: Copy + PartialEq> Channels<T> {
    pub fn all(&self, holds: impl Fn(T) -> bool) -> bool {
        self.0.iter().copied().all(holds)
    }

    /// The number that every channel has, if there is one.
    pub fn uniform(&self) -> Option<T> {
        (self.0.len() == 1).then(|| self.0[0])
    }

    /// After how many lanes the numbers repeat.
    pub fn period(&self) -> usize {
        self.0.len()
    }

    /// The number at a position of a line in which the channels repeat.
    pub fn at(&self, position: usize) -> T {
        self.0[position % self.0.len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.0.iter().copied()
    }

    pub fn map<U: Copy + PartialEq>(&self, function: impl Fn(T) -> U) -> Channels<U> {
        self.iter().map(function).collect()
    }

    pub fn zip<U: Copy + PartialEq, V: Copy + PartialEq>(
        &self,
        other: &Channels<U>,
        function: impl Fn(T, U) -> V,
    ) -> Channels<V> {
        (0..self.period().max(other.period())).map(|n| function(self.at(n), other.at(n))).collect()
    }
}

impl<T> From<T> for Channels<T> {
    fn from(number: T) -> Self {
        Self(vec![number])
    }
}

/// From at least one number.
impl<T: PartialEq> FromIterator<T> for Channels<T> {
    fn from_iter<I: IntoIterator<Item = T>>(numbers: I) -> Self {
        let mut numbers: Vec<T> = numbers.into_iter().collect();
        if numbers.iter().all(|number| *number == numbers[0]) {
            numbers.truncate(1);
        }
        Self(numbers)
    }
}
