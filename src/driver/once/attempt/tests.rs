//! One row for each transition.

use std::time::Duration;

use super::{
    LaunchAnswer::{Dead, Live, Mismatch, Refused, Unknown},
    Step::{Fail, FindDeadVm, Resend, Return, Send, Wait},
    *,
};
use crate::{
    driver::once::memory::{Unsettled, Window},
    v1::VmState,
};

const WINDOW: Window = Window(Duration::from_secs(300));
/// The second, by EC2's clock, in which the call under test began.
const BEGAN: i64 = 1_800_000_000;

fn ours(n: u64) -> Token {
    format!("{}-{n}", "a".repeat(32)).parse().unwrap()
}

fn other_spec() -> Token {
    format!("{}-7", "b".repeat(32)).parse().unwrap()
}

fn vm(token: Token, state: VmState, launched: i64) -> Instance {
    let mut instance = Instance::default();
    instance.vm.instance_id = format!("i-{token}");
    instance.vm.set_state(state);
    instance.vm.launch_time = Some(prost_types::Timestamp { seconds: launched, nanos: 0 });
    instance.vm.tags.extend(token.tags());
    instance
}

fn live(token: Token) -> Instance {
    vm(token, VmState::Pending, BEGAN)
}

fn deleted(token: Token, launched: i64) -> Instance {
    vm(token, VmState::Terminated, launched)
}

fn died(launched: i64) -> Instance {
    let mut instance = deleted(ours(0), launched);
    instance.vm.failure = Some(error(Reason::KmsKeyUnusable).into());
    instance
}

fn error(reason: Reason) -> Error {
    Error::new(reason, "a test")
}

fn unknown(reason: Reason) -> Error {
    error(reason).with_outcome_unknown(true)
}

fn lost() -> LaunchAnswer {
    Unknown(unknown(Reason::CloudTimeout))
}

fn full() -> LaunchAnswer {
    Refused(error(Reason::InsufficientCapacity))
}

fn sent(token: Token, began: Instant) -> Unsettled {
    Unsettled { can_be_repeated: true, ..Unsettled::unknown(token, began + WINDOW.0) }
}

/// Begins a call `later` seconds after earlier calls got `answers`, with a look-up that shows `dead`.
fn begin(answers: &[(Token, LaunchAnswer)], later: u64, dead: &[Instance]) -> (Attempt, Step) {
    let (mut memory, then) = (Memory::default(), Instant::now());
    for (token, answer) in answers {
        memory.record(&sent(*token, then), answer, then, WINDOW);
    }
    for instance in dead {
        memory.saw(instance);
    }
    let evidence =
        Evidence { asked: then + Duration::from_secs(later), dead, callers_launch: None };
    let began = SystemTime::UNIX_EPOCH + Duration::from_millis(BEGAN as u64 * 1000 + 500);
    Attempt::begin(ours(0).hash, &memory, &evidence, began)
}

#[test]
fn the_first_step_follows_from_memory_and_the_look_up() {
    let (other, old) = (other_spec(), |token| deleted(token, BEGAN - 100));
    #[rustfmt::skip]
    let rows = [
        ("a new name", vec![], 0, vec![], Send(ours(0))),
        ("dead VMs of this spec", vec![], 0, vec![old(ours(4)), old(ours(2))], Send(ours(5))),
        ("a dead VM of another spec", vec![], 0, vec![old(other)], Send(ours(0))),
        ("a token found spent", vec![(ours(3), Dead(None))], 299, vec![], Send(ours(4))),
        ("the same, forgotten", vec![(ours(3), Dead(None))], 300, vec![], Send(ours(0))),
        ("our own launch, hidden", vec![(ours(2), Live(live(ours(2))))], 10, vec![], Send(ours(2))),
        ("our own launch, unanswered", vec![(ours(2), lost())], 10, vec![old(ours(5))], Send(ours(2))),
        ("our own launch, dead", vec![(ours(2), lost())], 10, vec![old(ours(2))], Send(ours(3))),
        ("another spec's launch, hidden", vec![(other, Live(live(other)))], 299, vec![], Wait),
        ("the same, after its window", vec![(other, Live(live(other)))], 300, vec![], Send(ours(0))),
        ("the same, shown dead", vec![(other, Live(live(other)))], 10, vec![old(other)], Send(ours(0))),
        ("another spec's launch, unanswered", vec![(other, lost())], 10, vec![], Wait),
        ("the same, and then refused", vec![(other, lost()), (other, full())], 10, vec![], Wait),
        ("the same, and then found spent", vec![(other, lost()), (other, Dead(None))], 10, vec![], Send(ours(0))),
        ("another spec's launch, only refused", vec![(other, full())], 0, vec![], Send(ours(0))),
        ("another release's token", vec![(ours(0), Mismatch)], 299, vec![], Wait),
        ("the same, after its window", vec![(ours(0), Mismatch)], 300, vec![], Send(ours(1))),
    ];
    for (what, answers, later, dead, expected) in rows {
        assert_eq!(begin(&answers, later, &dead).1, expected, "{what}");
    }
}

#[test]
fn the_callers_own_last_create_holds_back_any_launch() {
    let asked = Instant::now();
    let evidence = Evidence { asked, dead: &[], callers_launch: Some(asked + WINDOW.0) };
    let (_, step) =
        Attempt::begin(ours(0).hash, &Memory::default(), &evidence, SystemTime::UNIX_EPOCH);
    assert_eq!(step, Wait);
}

#[test]
fn a_slow_answer_extends_the_window() {
    let (mut memory, began) = (Memory::default(), Instant::now());
    memory.record(&sent(ours(0), began), &lost(), began + Duration::from_secs(90), WINDOW);
    assert_eq!(memory.unsettled(began).unwrap().until - began, Duration::from_secs(330));
}

#[test]
fn a_send_with_no_answer_may_have_launched_a_vm_of_any_id() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut id_after = |answer| {
        memory.record(&sent(ours(0), now), &answer, now, WINDOW);
        memory.unsettled(now).unwrap().instance_id.is_some()
    };
    assert_eq!([Live(live(ours(0))), full(), lost()].map(&mut id_after), [true, true, false]);
}

#[test]
fn each_answer_gives_the_next_step() {
    let returns = |instance| Return(Box::new(instance));
    let throttled = || error(Reason::Throttled);
    let just_deleted = || deleted(ours(0), BEGAN);
    #[rustfmt::skip]
    let rows = [
        ("a live VM", vec![Live(live(ours(0)))], returns(live(ours(0))), false),
        ("a spent token", vec![Dead(None)], Send(ours(1)), false),
        ("two spent tokens", vec![Dead(None), Dead(None)], Send(ours(2)), false),
        ("a VM that someone deleted", vec![Dead(Some(just_deleted()))], Send(ours(1)), false),
        ("a VM that died in this call", vec![Dead(Some(died(BEGAN)))], returns(died(BEGAN)), false),
        ("a VM that died before it", vec![Dead(Some(died(BEGAN - 1)))], Send(ours(1)), false),
        ("a mismatch", vec![Mismatch], Wait, false),
        ("a refusal that lasts", vec![full()], Fail(error(Reason::InsufficientCapacity)), false),
        ("a refusal that passes", vec![Refused(throttled())], Resend(ours(0), throttled()), false),
        ("no answer", vec![lost()], Resend(ours(0), unknown(Reason::CloudTimeout)), true),
        ("no answer, then a refusal", vec![lost(), full()], Fail(unknown(Reason::InsufficientCapacity)), true),
        ("no answer, then a mismatch", vec![lost(), Mismatch], Wait, true),
        ("no answer, then a spent token", vec![lost(), Dead(None)], FindDeadVm(ours(0)), true),
        ("no answer, then a new dead VM", vec![lost(), Dead(Some(just_deleted()))], returns(just_deleted()), true),
        ("no answer, then an old dead VM", vec![lost(), Dead(Some(died(BEGAN - 1)))], Send(ours(1)), false),
    ];
    for (what, answers, expected, outcome_unknown) in rows {
        let (mut attempt, first) = begin(&[], 0, &[]);
        let step = answers.into_iter().fold(first, |_, answer| attempt.after(answer));
        assert_eq!((step, attempt.outcome_unknown()), (expected, outcome_unknown), "{what}");
    }
}

#[test]
fn a_dead_vm_that_does_not_show_ends_the_call_with_a_known_outcome() {
    let (mut attempt, _) = begin(&[], 0, &[]);
    attempt.after(lost());
    let Fail(error) = attempt.after_finding(None) else { panic!("it went on") };
    assert_eq!((error.reason(), error.outcome_unknown()), ("VmNotVisible", false));
}

#[test]
fn a_remembered_token_that_is_spent_gives_way_to_the_first_unspent_one() {
    let (mut attempt, _) = begin(&[(ours(2), lost())], 10, &[deleted(ours(5), BEGAN - 100)]);
    assert_eq!(attempt.after(Dead(None)), Send(ours(6)));
}

#[test]
fn one_call_passes_over_a_bounded_number_of_tokens() {
    let (mut attempt, _) = begin(&[], 0, &[]);
    let steps = std::iter::repeat_with(|| attempt.after(Dead(None))).take(1000);
    assert_eq!(steps.take_while(|step| matches!(step, Send(_))).count(), MAX_SPENT_TOKENS - 1);
}
