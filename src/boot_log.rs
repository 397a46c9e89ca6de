//! Why a boot went wrong, as far as a VM's console shows it.
//!
//! `lines` undoes what a serial console does to text, and `rules` says what each line means, in the
//! words of `phrases`. The console is read once, from the top, so that a success cancels the
//! failures before it.
//!
//! A console holds secrets. A finding is made of its rule's text alone, so it cannot quote any.

mod lines;
mod phrases;
pub(crate) mod rules;

use std::cmp::Reverse;

use crate::{Error, Reason, pattern::has_phrase};
use lines::squeezed;
use phrases::{
    BOOT_PROGRAMS, CONTINUATION, ECHO, ENDED, HARMLESS, JOINED, KUBELET_UNHEALTHY, MESSAGE_STARTS,
    NODE_AGENT, SYSTEM_UP,
};
use rules::{RULES, Rule, Sign, Weight};

/// A symptom that has shown this often is a crash loop, in which a start proves nothing.
const CRASH_LOOP: usize = 3;

/// The causes that `console` shows, the likeliest first, and one for each reason.
pub fn boot_findings(console: &[u8]) -> Vec<Error> {
    let (mut causes, vague): (Vec<_>, Vec<_>) = Failure::unresolved(&lines::normalized(console))
        .into_iter()
        .partition(Failure::names_a_cause);
    causes.sort_by_key(|it| match it.weight {
        // Among operations that are still being retried, the boot is stuck on the latest.
        Weight::Attempt => (it.weight, Reverse(it.line), it.rule),
        _ => (it.weight, Reverse(0), it.rule),
    });
    if causes.is_empty() {
        causes.extend(vague.into_iter().min_by_key(|it| it.rule));
    }

    let mut findings = Vec::<Error>::new();
    for rule in causes.iter().map(|it| &RULES[it.rule]) {
        if !findings.iter().any(|earlier| earlier.is(rule.reason)) {
            findings.push(rule.finding());
        }
    }
    findings
}

/// Every reason that a console can give.
pub(crate) fn boot_reasons() -> impl Iterator<Item = Reason> {
    RULES.iter().map(|rule| rule.reason)
}

/// Whether `text` has the marks that a kernel or a boot program leaves on its lines.
pub(crate) fn is_boot_log(text: &str) -> bool {
    has_any(text, BOOT_PROGRAMS)
}

/// Whether `text` has lines of the kubelet's, or of a program that runs it.
pub(crate) fn is_node_agents_log(text: &str) -> bool {
    has_any(text, NODE_AGENT)
}

fn has_any(text: &str, list: &str) -> bool {
    let text = lines::normalized(text.as_bytes());
    Phrases::new(list, &text).matches(&text)
}

/// The latest line that matches one rule at one weight.
struct Failure {
    /// An index into [`RULES`].
    rule: usize,
    weight: Weight,
    line: usize,
}

impl Failure {
    /// The failures in `text` that no later line cancels.
    fn unresolved(text: &str) -> Vec<Self> {
        let rules: Vec<_> = RULES.iter().map(|rule| Matcher::new(rule, text)).collect();
        let [harmless, system_up, ended, joined, kubelet_unhealthy] =
            [HARMLESS, SYSTEM_UP, ENDED, JOINED, KUBELET_UNHEALTHY]
                .map(|it| Phrases::new(it, text));
        let has_failed = |failures: &[Self]| failures.iter().any(Self::fails_the_boot);

        let mut failures = Vec::<Self>::new();
        // For each rule, how often its symptom has appeared anew.
        let mut spells = vec![0; rules.len()];
        let (mut is_up, mut has_joined) = (false, false);
        for (number, line) in messages(text).iter().enumerate() {
            if harmless.matches(line) {
                continue;
            }
            is_up |= system_up.matches(line);
            if kubelet_unhealthy.matches(line) {
                for warning in failures.iter_mut().filter(|it| it.weight == Weight::Warning) {
                    warning.weight = Weight::Optional;
                }
            }
            let sign = rules.iter().enumerate().find_map(|(at, it)| Some((at, it.weigh(line)?)));
            if let Some((rule, weight)) = sign {
                match failures.iter().position(|it| (it.rule, it.weight) == (rule, weight)) {
                    Some(earlier) => _ = failures.remove(earlier),
                    None if weight == Weight::Symptom => spells[rule] += 1,
                    None => {}
                }
                failures.push(Self { rule, weight, line: number });
            } else if joined.matches(line) {
                has_joined = true;
                failures.clear();
            } else {
                failures.retain(|it| {
                    let is_looping = it.weight == Weight::Symptom && spells[it.rule] >= CRASH_LOOP;
                    is_looping || !rules[it.rule].resolved_by.matches(line)
                });
                // cloud-init says that it has finished even after a script has failed.
                if ended.matches(line) && !has_failed(&failures) {
                    failures.clear();
                }
            }
        }
        failures.retain(|it| it.weight != Weight::Warning);
        // A healthy node logs failures too. Unless the boot failed, ignore them all if the node
        // joined, and the optional steps if the system came up.
        if !has_failed(&failures) {
            failures.retain(|it| !has_joined && (it.weight == Weight::Attempt || !is_up));
        }
        failures
    }

    fn fails_the_boot(&self) -> bool {
        matches!(self.weight, Weight::Fatal | Weight::Symptom)
    }

    /// Any other cause also makes a script fail, so "a script failed" does not count as a cause.
    fn names_a_cause(&self) -> bool {
        self.weight != Weight::Symptom && RULES[self.rule].reason != Reason::BootScriptFailed
    }
}

/// The lines of `text`, each with those that continue it, and without the commands of a script.
fn messages(text: &str) -> Vec<String> {
    let [echo, continuation] = [ECHO, CONTINUATION].map(|it| Phrases::new(it, text));
    let mut messages = Vec::<String>::new();
    for line in text.lines() {
        match messages.last_mut() {
            _ if echo.matches(line) => messages.push(String::new()),
            Some(above) if continuation.matches(line) => above.push_str(line),
            _ => messages.push(line.to_owned()),
        }
    }
    messages
}

impl Rule {
    fn finding(&self) -> Error {
        let finding = Error::new(self.reason, self.message);
        match self.remedy {
            Some(remedy) => finding.with_remedy(remedy),
            None => finding,
        }
    }
}

/// A rule, reduced to the phrases that occur in one console.
struct Matcher {
    signs: Vec<(Weight, Vec<Phrases>)>,
    resolved_by: Phrases,
}

impl Matcher {
    fn new(rule: &Rule, text: &str) -> Self {
        let prepare = |Sign(weight, lists): &Sign| {
            (*weight, lists.iter().map(|list| Phrases::new(list, text)).collect())
        };
        Self {
            signs: rule.signs.iter().map(prepare).collect(),
            resolved_by: Phrases::new(rule.resolved_by, text),
        }
    }

    fn weigh(&self, line: &str) -> Option<Weight> {
        let sign = self.signs.iter().find(|(_, lists)| lists.iter().all(|list| list.matches(line)));
        sign.map(|(weight, _)| *weight)
    }
}

/// Those phrases of a list whose words occur somewhere in the console. Few do, and only they have
/// to be tried on each line.
struct Phrases(Vec<String>);

impl Phrases {
    fn new(list: &str, text: &str) -> Self {
        let occurs =
            |phrase: &String| !phrase.is_empty() && phrase.split('*').all(|it| text.contains(it));
        let spellings = |phrase: String| match phrase.strip_prefix('^') {
            Some(rest) => MESSAGE_STARTS.split('|').map(|start| [start, rest].concat()).collect(),
            None => vec![phrase],
        };
        Self(list.split('|').map(squeezed).flat_map(spellings).filter(occurs).collect())
    }

    fn matches(&self, line: &str) -> bool {
        self.0.iter().any(|phrase| has_phrase(line, phrase))
    }
}
