//! OpenAPI schemas for strings with a grammar, so that the API server refuses bad ones.
//!
//! CEL gives the better message and is used where its cost budget allows; strings nested in several lists get a
//! pattern. The rules use no CEL library newer than Kubernetes 1.30.

use schemars::{Schema, SchemaGenerator, json_schema};

const NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const DURATION: &str = "^(0|(([0-9]{1,6}([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$";

fn subdomain() -> String {
    format!("{DNS_LABEL}([.]{DNS_LABEL})*")
}

fn qualified_name() -> String {
    format!("({}/)?{NAME}", subdomain())
}

/// A taint key that a policy may own. The empty string stands for the default.
pub fn taint_key(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 317, "x-kubernetes-validations": [
        {
            "rule": format!("self == '' || (self.matches('^{}$') && self.indexOf('/') <= 253)", qualified_name()),
            "message": "must be a taint key such as example.com/network: an optional lower-case DNS prefix and \
                        '/', then at most 63 letters, digits, '-', '_' or '.'",
        },
        {
            "rule": "self != 'taintgate.dev/fencing' && (!self.matches('^([^/]*[.])?(kubernetes|k8s)[.]io/') \
                     || self.matches('^([^/]*[.]cluster-autoscaler[.]kubernetes|readiness[.]k8s)[.]io/'))",
            "message": "is reserved; use a prefix of your own, readiness.k8s.io/ or \
                        *.cluster-autoscaler.kubernetes.io/",
        },
    ]})
}

/// A taint's value.
pub fn taint_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 63, "x-kubernetes-validations": [{
        "rule": format!("self.matches('^({NAME})?$')"),
        "message": "must be letters, digits, '-', '_' or '.', and start and end with a letter or digit",
    }]})
}

/// A Go duration that is not negative.
pub fn duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 32, "x-kubernetes-validations": [{
        "rule": format!("self.matches('{DURATION}')"),
        "message": "must be a duration with a unit (ms, s, m or h), such as 90s or 1m30s",
    }]})
}

/// A Go duration above zero.
pub fn positive_duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 32, "x-kubernetes-validations": [{
        "rule": format!("self.matches('{DURATION}') && self.matches('[1-9]')"),
        "message": "must be a duration above zero with a unit (ms, s, m or h), such as 90s or 1m30s",
    }]})
}

/// A count, or a percentage.
pub fn count_or_share(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "x-kubernetes-validations": [{
        "rule": "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",
        "message": "must be a count without quotes, such as 3, or a share from 0% to 100%",
    }]})
}

/// A whole number within these bounds.
pub fn between<const MIN: u32, const MAX: u32>(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
}

/// A namespace's name.
pub fn namespace(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 63, "x-kubernetes-validations": [{
        "rule": format!("self.matches('^{DNS_LABEL}$')"),
        "message": "must be a namespace's name, such as kube-system",
    }]})
}

/// An object's name.
pub fn object_name(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 253, "x-kubernetes-validations": [{
        "rule": format!("self.matches('^{}$')", subdomain()),
        "message": "must be an object's name alone, in lower case and without its namespace",
    }]})
}

/// A list of objects' names. An empty one is refused, so that a script which finds none does not mean all.
pub fn some_names<const MAX: usize>(_: &mut SchemaGenerator) -> Schema {
    let name = json_schema!({"type": "string", "maxLength": 253, "pattern": format!("^{}$", subdomain())});
    json_schema!({"type": "array", "maxItems": MAX, "items": name, "x-kubernetes-validations": [{
        "rule": "size(self) > 0",
        "message": "must not be empty",
    }]})
}

/// A time in RFC 3339.
pub fn moment(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "date-time", "x-kubernetes-validations": [{
        "rule": "self < timestamp('9000-01-01T00:00:00Z')",
        "message": "must be before the year 9000",
    }]})
}

/// A label key, condition type or resource name.
pub fn key(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 317, "pattern": format!("^{}$", qualified_name())})
}

/// A list of at most 32 driver or resource names.
pub fn keys(_: &mut SchemaGenerator) -> Schema {
    let name = json_schema!({"type": "string", "maxLength": 317, "x-kubernetes-validations": [{
        "rule": format!("self.matches('^{}$')", qualified_name()),
        "message": "must be a name such as ebs.csi.aws.com or nvidia.com/gpu, with no amount or space",
    }]});
    json_schema!({"type": "array", "maxItems": 32, "items": name})
}

fn label_value() -> Schema {
    json_schema!({"type": "string", "maxLength": 63, "pattern": format!("^({NAME})?$")})
}

/// A list of label values.
pub fn label_values(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 256, "items": label_value()})
}

/// A map of labels.
pub fn labels(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "maxProperties": 32, "additionalProperties": label_value(),
        "x-kubernetes-validations": [{
            "rule": format!("self.all(k, k.matches('^{}$'))", qualified_name()),
            "message": "every key must be a label key such as example.com/pool",
        }]
    })
}
