//! What is wrong with a spec, field by field.

use taintgate_api::Problem;

#[derive(Default)]
pub(crate) struct Errors(pub Vec<Problem>);

impl Errors {
    pub fn check<T>(&mut self, field: &str, result: Result<T, impl Into<Problem>>) -> Option<T> {
        result.map_err(|problem| self.0.push(problem.into().at(format!("spec.{field}")))).ok()
    }

    pub fn require(&mut self, field: &str, holds: bool, problem: impl Into<Problem>) {
        self.check(field, holds.then_some(()).ok_or(problem));
    }
}
