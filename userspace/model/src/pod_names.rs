//! What a pod's name says about the object that made it.

/// What Kubeflow's operators and KubeRay put after a job's name.
const ROLES: [&str; 7] = ["master", "worker", "chief", "ps", "evaluator", "launcher", "head"];
/// What Kubeflow Trainer calls the jobs of its JobSet, the longest first.
const JOBS_OF_A_SET: [&str; 3] = ["trainer-node", "node", "launcher"];

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Kubernetes makes its hashes and suffixes without vowels, and without 0, 1 and 3.
fn is_random(word: &str) -> bool {
    word.bytes().all(|byte| b"bcdfghjklmnpqrstvwxz2456789".contains(&byte))
}

fn without_last(name: &str, matches: impl Fn(&str) -> bool) -> Option<&str> {
    let (rest, word) = name.rsplit_once('-')?;
    matches(word).then_some(rest)
}

fn without_one_of<'a>(name: &'a str, endings: &[&str]) -> Option<&'a str> {
    endings.iter().find_map(|ending| name.strip_suffix(ending)?.strip_suffix('-'))
}

/// A JobSet's pod is `OWNER-JOB-REPLICA-INDEX`, before its random suffix.
fn owner_of_a_set(name: &str) -> Option<&str> {
    let job = without_last(without_last(name, is_number)?, is_number)?;
    without_one_of(job, &JOBS_OF_A_SET)
}

/// The name without its replica, its role and what Kubernetes has added.
pub fn owner(pod: &str) -> &str {
    let generated =
        without_last(pod, |word| word.len() == 5 && (is_random(word) || is_number(word)));
    if let Some(owner) = generated.and_then(owner_of_a_set) {
        return owner;
    }
    let name = generated.unwrap_or(pod);
    let is_replica =
        |word: &str| is_number(word) || (is_random(word) && matches!(word.len(), 5 | 8..=10));
    let name = without_last(name, is_replica).unwrap_or(name);
    without_one_of(name, &ROLES).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pods_of_one_job_share_a_name() {
        let kubernetes = ["llm-0", "llm-3-x7k2p", "llm-7d9c5b6f4d-x7k2p"];
        let operators =
            ["llm-master-0", "llm-worker-12", "llm-chief-0", "llm-ps-1", "llm-launcher-x7k2p"];
        let trainer =
            ["llm-node-0-3-x7k2p", "llm-trainer-node-0-0-x7k2p", "llm-launcher-0-0-x7k2p"];
        for pod in [&kubernetes[..], &operators, &trainer].concat() {
            assert_eq!(owner(pod), "llm", "{pod}");
        }
    }

    #[test]
    fn jobs_that_differ_in_a_number_stay_apart() {
        assert_eq!(
            ["run-7-0", "run-8-2-x7k2p", "gpt-train"].map(owner),
            ["run-7", "run-8", "gpt-train"]
        );
    }
}
