//! Labels and the selectors over them: label selectors, node affinity terms, and kubectl's string form.

use std::{collections::BTreeMap, fmt, ops::Deref, str::FromStr};

use internment::ArcIntern;
use serde::Deserialize;
use taintgate_api::{Problem, selector as api};

use crate::Text;

/// Labels, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Text, Text>")]
pub struct Labels(Box<[(Text, Text)]>);

/// Labels that many objects have, such as a DaemonSet's pods, stored once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedLabels(ArcIntern<Labels>);

impl From<Labels> for SharedLabels {
    fn from(labels: Labels) -> Self {
        Self(ArcIntern::new(labels))
    }
}

impl Deref for SharedLabels {
    type Target = Labels;

    fn deref(&self) -> &Labels {
        &self.0
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.0.binary_search_by(|(candidate, _)| (**candidate).cmp(key)).ok().map(|at| &self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| *found == value)
    }
}

impl From<BTreeMap<Text, Text>> for Labels {
    fn from(map: BTreeMap<Text, Text>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect::<BTreeMap<_, _>>().into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// An operator of a later Kubernetes. It matches nothing.
    #[serde(other)]
    Unknown,
}

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Expression {
    pub key: Text,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<Text>,
}

impl Expression {
    /// Tests the value that the key has, if it has one.
    pub fn accepts(&self, value: Option<&Text>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let compare = || match self.values.as_slice() {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compare().is_some_and(|order| order.is_gt()),
            Operator::Lt => compare().is_some_and(|order| order.is_lt()),
            Operator::Unknown => false,
        }
    }

    fn checked(key: &str, operator: Operator, values: &[&str]) -> Result<Self, Problem> {
        check_key(key)?;
        values.iter().try_for_each(|value| check_value(value))?;
        match operator {
            Operator::In | Operator::NotIn if values.is_empty() => {
                Err(format!("{key} needs at least one value").into())
            }
            Operator::Exists | Operator::DoesNotExist if !values.is_empty() => {
                Err(format!("{key} takes no values").into())
            }
            Operator::Gt | Operator::Lt if values.iter().any(|value| value.parse::<i64>().is_err()) => {
                Err(format!("{key} can only be compared with a whole number").into())
            }
            _ => Ok(Self { key: key.into(), operator, values: values.iter().map(|&value| value.into()).collect() }),
        }
    }

    /// Whether no value, and no absence of one, satisfies both.
    fn contradicts(&self, other: &Self) -> bool {
        self.key == other.key
            && match self.operator {
                Operator::In => !self.values.iter().any(|value| other.accepts(Some(value))),
                Operator::DoesNotExist => !other.accepts(None),
                _ => false,
            }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values = self.values.iter().map(|value| &**value).collect::<Vec<_>>().join(",");
        match (self.operator, self.values.len()) {
            (Operator::In, 1) => write!(f, "{key}={values}"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::In, _) => write!(f, "{key} in ({values})"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::Gt, _) => write!(f, "{key}>{values}"),
            (Operator::Lt, _) => write!(f, "{key}<{values}"),
            (Operator::Unknown, _) => write!(f, "{key} ? ({values})"),
        }
    }
}

/// Expressions that must all hold. It prints and parses in kubectl's `--selector` form.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Selector(pub Vec<Expression>);

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.first_failure(labels).is_none()
    }

    pub fn first_failure(&self, labels: &Labels) -> Option<&Expression> {
        self.0.iter().find(|expression| !expression.accepts(labels.get(&expression.key)))
    }

    /// Whether the two provably never select the same object.
    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.iter().any(|a| other.0.iter().any(|b| a.contradicts(b) || b.contradicts(a)))
    }
}

impl From<&Labels> for Selector {
    fn from(labels: &Labels) -> Self {
        let equal = |(key, value): &(Text, Text)| Expression {
            key: key.clone(),
            operator: Operator::In,
            values: vec![value.clone()],
        };
        Self(labels.0.iter().map(equal).collect())
    }
}

impl TryFrom<&api::LabelSelector> for Selector {
    type Error = Problem;

    fn try_from(selector: &api::LabelSelector) -> Result<Self, Problem> {
        let labels = selector.match_labels.iter().map(|(key, value)| Expression::checked(key, Operator::In, &[value]));
        let expressions = selector.match_expressions.iter().map(|expression| {
            let operator = match expression.operator {
                api::Operator::In => Operator::In,
                api::Operator::NotIn => Operator::NotIn,
                api::Operator::Exists => Operator::Exists,
                api::Operator::DoesNotExist => Operator::DoesNotExist,
            };
            let values: Vec<&str> = expression.values.iter().map(String::as_str).collect();
            Expression::checked(&expression.key, operator, &values)
        });
        labels.chain(expressions).collect::<Result<_, _>>().map(Self)
    }
}

impl TryFrom<&Selector> for api::LabelSelector {
    type Error = Problem;

    fn try_from(selector: &Selector) -> Result<Self, Problem> {
        let mut result = Self::default();
        for expression in &selector.0 {
            let key = expression.key.to_string();
            let operator = match (expression.operator, expression.values.as_slice()) {
                (Operator::In, [value]) if !result.match_labels.contains_key(&key) => {
                    result.match_labels.insert(key, value.to_string());
                    continue;
                }
                (Operator::In, _) => api::Operator::In,
                (Operator::NotIn, _) => api::Operator::NotIn,
                (Operator::Exists, _) => api::Operator::Exists,
                (Operator::DoesNotExist, _) => api::Operator::DoesNotExist,
                _ => {
                    return Err(Problem::new(
                        format!("a label selector cannot say {expression}"),
                        "list the values with `in (...)`",
                    ));
                }
            };
            let values = expression.values.iter().map(Text::to_string).collect();
            result.match_expressions.push(api::Expression { key, operator, values });
        }
        Ok(result)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Expression::to_string).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Selector {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parsed = terms.map(|term| parse_expression(term.trim())).collect::<Result<_, Problem>>();
        parsed.map(Self).map_err(|error| error.at(format!("the selector {text:?} is not valid")))
    }
}

fn parse_expression(term: &str) -> Result<Expression, Problem> {
    if let Some((head, set)) = term.split_once('(') {
        let set = set.strip_suffix(')').ok_or("close the list of values with `)`")?;
        let values: Vec<&str> = set.split(',').map(str::trim).collect();
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => Expression::checked(key, Operator::In, &values),
            [key, "notin"] => Expression::checked(key, Operator::NotIn, &values),
            _ => Err("write `KEY in (A, B)` or `KEY notin (A, B)`".into()),
        };
    }
    let signs =
        [("!=", Operator::NotIn), ("==", Operator::In), ("=", Operator::In), (">", Operator::Gt), ("<", Operator::Lt)];
    match signs.iter().find_map(|(sign, operator)| Some((term.split_once(sign)?, *operator))) {
        Some(((key, value), operator)) => Expression::checked(key.trim(), operator, &[value.trim()]),
        None => match term.strip_prefix('!') {
            Some(key) => Expression::checked(key.trim(), Operator::DoesNotExist, &[]),
            None => Expression::checked(term, Operator::Exists, &[]),
        },
    }
}

/// Checks a label or taint key.
pub fn check_key(key: &str) -> Result<(), Problem> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(key),
    };
    valid.then_some(()).ok_or_else(|| {
        let fix = "write an optional lower-case DNS prefix and '/', then at most 63 letters, digits, '-', '_' or '.'";
        Problem::new(format!("{key:?} is not a key"), fix)
    })
}

/// Checks a label or taint value.
pub fn check_value(value: &str) -> Result<(), Problem> {
    (value.is_empty() || is_name(value)).then_some(()).ok_or_else(|| {
        Problem::new(format!("{value:?} is not a value"), "write at most 63 letters, digits, '-', '_' or '.'")
    })
}

/// Whether the text can name an object.
pub fn is_subdomain(text: &str) -> bool {
    let is_label = |label: &str| is_word(label, b"-") && !label.contains(|c: char| c.is_ascii_uppercase());
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, b"-_.")
}

fn is_word(text: &str, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    [bytes.first(), bytes.last()].iter().all(|end| end.is_some_and(u8::is_ascii_alphanumeric))
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || inner.contains(byte))
}
