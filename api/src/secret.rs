//! The reference to a passphrase's Secret, which a class may make depend on the claim.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_model::{Invalid, object_name};
use kube::ResourceExt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretTemplate {
    namespace: String,
    name: String,
}

impl SecretTemplate {
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        let (namespace, name) =
            text.split_once('/').ok_or_else(|| Invalid(format!("{text:?}: write it as namespace/name")))?;
        Self::new(namespace, name)
    }

    pub(crate) fn new(namespace: &str, name: &str) -> Result<Self, Invalid> {
        let lower =
            |text: &str| if text.contains("${") { text.trim().into() } else { text.trim().to_ascii_lowercase() };
        let template = Self { namespace: lower(namespace), name: lower(name) };
        template.fill(|_| Some("x".into())).map(|_| template)
    }

    /// As `namespace/name`.
    pub fn resolve(&self, claim: &PersistentVolumeClaim, volume: &str) -> Result<String, Invalid> {
        self.fill(|token| match token {
            "pv.name" => Some(volume.into()),
            "pvc.namespace" => claim.namespace(),
            "pvc.name" => Some(claim.name_any()),
            _ => claim.annotations().get(annotation(token)?).cloned(),
        })
    }

    fn fill(&self, value: impl Fn(&str) -> Option<String>) -> Result<String, Invalid> {
        // A claim's owner chooses its name and annotations, so those cannot choose the namespace.
        let is_fixed = |token: &str| token == "pv.name" || token == "pvc.namespace";
        let namespace = expand(&self.namespace, |token| value(token).filter(|_| is_fixed(token)))?;
        let is_known = |token: &str| is_fixed(token) || token == "pvc.name" || annotation(token).is_some();
        Ok(format!("{namespace}/{}", expand(&self.name, |token| value(token).filter(|_| is_known(token)))?))
    }
}

fn annotation(token: &str) -> Option<&str> {
    token.strip_prefix("pvc.annotations['")?.strip_suffix("']")
}

fn expand(template: &str, value: impl Fn(&str) -> Option<String>) -> Result<String, Invalid> {
    let mut parts = template.split("${");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let filled = part.split_once('}').and_then(|(token, rest)| Some(value(token)? + rest));
        text += &filled.ok_or_else(|| Invalid(format!("${{{part:.80} cannot be filled in there")))?;
    }
    object_name(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_can_choose_the_name_of_its_secret_but_never_the_namespace() {
        let mut claim = PersistentVolumeClaim::default();
        claim.metadata.namespace = Some("shop".into());
        let template = SecretTemplate::parse("${pvc.namespace}/${pvc.annotations['a.io/Key']}-${pv.name}").unwrap();
        assert!(template.resolve(&claim, "pvc-1").unwrap_err().0.contains("cannot be filled in"));
        claim.annotations_mut().insert("a.io/Key".into(), "mine".into());
        assert_eq!(template.resolve(&claim, "pvc-1").unwrap(), "shop/mine-pvc-1");
        claim.annotations_mut().insert("a.io/Key".into(), "other/theirs".into());
        assert!(template.resolve(&claim, "pvc-1").is_err());
        assert!(SecretTemplate::parse("${pvc.name}/key").is_err());
    }
}
