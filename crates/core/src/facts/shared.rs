//! A value that is decoded once, however many objects hold the same text.
//!
//! Most nodes carry the same taints as many others, and a heartbeat brings a node's whole record again. Sharing them
//! keeps both the memory and the cost of an event nearly independent of the number of policies.

use std::{
    any::{Any, TypeId},
    hash::{BuildHasher, RandomState},
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock, Mutex, PoisonError, Weak},
};

use ahash::HashMap;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error},
};
use serde_json::value::RawValue;

/// A change to it makes a copy first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Shared<T>(Arc<T>);

/// The values by a digest of their text. Its key is random and secret, so nobody can write two texts that collide.
#[derive(Default)]
struct Decoded {
    values: HashMap<u64, Weak<dyn Any + Send + Sync>>,
    /// The size at which the values that are no longer in use are forgotten.
    sweep_at: usize,
}

static DIGEST: LazyLock<RandomState> = LazyLock::new(RandomState::new);
static DECODED: LazyLock<Mutex<Decoded>> = LazyLock::new(Mutex::default);

impl<T: Any + Send + Sync> Shared<T> {
    /// The value that this text gave before, if that is still in use. `decode` must depend on the text alone.
    pub fn decode<E>(text: &str, decode: impl FnOnce(&str) -> Result<T, E>) -> Result<Self, E> {
        let digest = DIGEST.hash_one((TypeId::of::<T>(), text));
        let decoded = || DECODED.lock().unwrap_or_else(PoisonError::into_inner);
        let known = decoded().values.get(&digest).and_then(Weak::upgrade);
        if let Some(known) = known.and_then(|value| value.downcast().ok()) {
            return Ok(Self(known));
        }
        let value = Arc::new(decode(text)?);
        let mut decoded = decoded();
        if decoded.values.len() >= decoded.sweep_at {
            decoded.values.retain(|_, value| value.strong_count() > 0);
            decoded.sweep_at = 64 + decoded.values.len() * 9 / 8;
        }
        decoded.values.insert(digest, Arc::downgrade(&value) as _);
        Ok(Self(value))
    }
}

impl<T: Any + Send + Sync> Shared<Vec<T>> {
    pub fn empty() -> Self {
        Self::decode("[]", |_| Ok::<_, ()>(Vec::new())).unwrap_or_default()
    }
}

/// From JSON text only.
impl<'de, T: DeserializeOwned + Any + Send + Sync> Deserialize<'de> for Shared<Vec<T>> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let exact = |text: &str| serde_json::from_str::<Box<[T]>>(text).map(Vec::from);
        Self::decode(<&RawValue>::deserialize(deserializer)?.get(), exact).map_err(D::Error::custom)
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> FromIterator<T> for Shared<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<'a, T> IntoIterator for &'a Shared<Vec<T>> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_text_gives_the_same_value_and_a_change_to_it_reaches_no_other_holder() {
        let read = |text| serde_json::from_str::<Shared<Vec<u8>>>(text).unwrap();
        let (mut first, second) = (read("[1, 2]"), read("[1, 2]"));
        assert!(Arc::ptr_eq(&first.0, &second.0));
        first.push(3);
        let mut only = read("[4]");
        only.push(5);
        assert_eq!([&**second, &**read("[1, 2]"), &**read("[4]")], [&[1, 2][..], &[1, 2], &[4]]);
    }
}
