import itertools

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from taskberth.capacity.entry import Demand, Entry, Holding, Pool, Want
from taskberth.capacity.placement import place, still_fits
from tests.capacity.support import GIB, LIMITS

CARDS = ("a", "b", "c", "d")
CARD_GIB = 24
replace = msgspec.structs.replace


def want(gpus=0, *, cards=CARDS, cpus=1, gib=1, share=0, fallback=False):
    pools = (Pool(tuple(cards), CARD_GIB * GIB),) if gpus else ()
    return Want("", cpus, gib * GIB, gpus, pools, share * GIB, fallback)


def demand(*wants, tasks=1, since=0.0):
    return Demand("", tasks, since, wants)


def held(cards="", *, cpus=1, gib=1, share=0):
    return Holding("", 0.0, cpus, gib * GIB, tuple(cards), share * GIB)


def run(name, *parts, served=0.0, priority=0, **limits):
    return Entry(
        run=name,
        name=name,
        priority=priority,
        limits=replace(LIMITS, **limits),
        gpus_served_at=served,
        cpus_served_at=served,
        holdings=tuple(part for part in parts if isinstance(part, Holding)),
        demands=tuple(part for part in parts if isinstance(part, Demand)),
    )


def served(*entries, **options):
    return [(given.run, "".join(given.cards)) for given in place(entries, **options).assignments]


def test_order_is_priority_then_holding_least_then_served_longest_ago_then_age():
    entries = [
        run("holds", held("a"), demand(want(1))),
        run("young", demand(want(1), since=2), served=5),
        run("old", demand(want(1), since=1), served=5),
        run("neglected", demand(want(1), since=9), served=1),
        run("urgent", held("b"), demand(want(1), since=9), served=9, priority=1),
    ]
    assert place(entries).queue == ["urgent", "neglected", "old", "young", "holds"]
    assert served(*entries) == [("urgent", "c"), ("neglected", "d")]


def test_two_runs_with_many_tasks_split_the_cards():
    many = demand(want(1), tasks=500)
    assert [name for name, _ in served(run("x", many), run("y", many))] == ["x", "y", "x", "y"]


def test_a_large_request_keeps_what_is_freed_and_others_use_the_rest():
    large = run("large", demand(want(3, cards="abc")))
    small = run("small", held("a"), demand(want(1), tasks=9))
    assert served(large, small) == [("small", "d")]


def test_large_memory_and_core_requests_keep_claims():
    small = run("small", held(cpus=2, gib=10), demand(want(), tasks=3))
    assert served(run("large", demand(want(gib=60))), small) == []
    assert served(run("large", demand(want(cpus=8))), small) == []


def test_what_a_stopped_run_holds_justifies_no_claim():
    stopped = run("stopped", held("a", gib=10), held(cpus=2), demand(want(1)))
    for large in (want(4), want(gib=60), want(cpus=8)):
        others = (
            run("large", demand(large)),
            run("small", demand(want(1)), demand(want()), served=1),
        )
        assert len(served(*others, replace(stopped, demands=()))) < 2
        assert sorted(served(*others, stopped, stopped={"stopped"})) == [
            ("small", ""),
            ("small", "b"),
        ]


def test_a_runs_own_limits_hold_back_its_later_tasks_and_nobody_elses():
    for large, small, holding, limit in [
        (want(2), want(1), held("a"), {"gpus": 2}),
        (want(gib=8), want(), held(), {"memory_mib": 8 * GIB}),
        (want(cpus=4), want(), held(), {"cpus": 4}),
    ]:
        capped = run("capped", holding, demand(large), demand(small, since=1), priority=1, **limit)
        other = run("other", demand(small, tasks=3))
        assert [name for name, _ in served(capped, other)] == ["other"] * 3


def test_shares_fill_one_card_first_and_never_join_a_whole_holder():
    sharing = run("x", held("a"), held("c", share=8), demand(want(1, share=8), tasks=3))
    assert served(sharing) == [("x", "c"), ("x", "c"), ("x", "b")]
    assert served(run("x", held("a", share=1)), run("y", demand(want(1, cards="a")))) == []


def test_max_gpus_counts_a_shared_card_once():
    other = run("other", held("a", share=1))
    capped = run("capped", held("b", share=8), demand(want(1, share=8), tasks=5), gpus=1)
    assert served(other, capped) == [("capped", "b")] * 2


def test_a_gpu_grant_never_waits_for_cores_nor_cpu_work_for_a_card():
    assert served(run("x", held(cpus=8)), run("y", demand(want(1, cpus=4)))) == [("y", "a")]
    assert served(run("x", held("abcd", cpus=8), demand(want(1)), demand(want()))) == [("x", "")]


def test_a_fallback_leaves_memory_for_the_first_waiting_gpu_request():
    busy = run("busy", held("abcd", gib=4))
    waiting = run("waiting", demand(want(1, gib=32)))
    for gib, expected in ((32, [("late", "")]), (33, [])):
        late = run("late", demand(want(1), want(gib=gib, fallback=True)), served=1)
        assert served(busy, waiting, late) == expected


def test_the_best_connected_cards_are_chosen():
    distances = dict.fromkeys(map(frozenset, itertools.combinations(CARDS, 2)), 150)
    distances[frozenset("bd")] = 0
    assert served(run("x", demand(want(2))), distances={"x": distances}) == [("x", "bd")]


def test_an_assignment_no_longer_fits_once_another_run_has_it():
    own = run("own", demand(want(1, gib=40)))
    due = place([own]).assignments
    assert still_fits(own, due, [run("other", held("b"))])
    assert not still_fits(own, due, [run("other", held("a"))])
    assert not still_fits(own, due, [run("other", held(gib=30))])


_GPU_WANTS = st.builds(
    want, st.integers(1, 4), gib=st.sampled_from([1, 20, 64]), share=st.sampled_from([0, 0, 8, 20])
)
_SIZES = {"cpus": st.sampled_from([1, 3, 8]), "gib": st.sampled_from([1, 20, 64])}
_WANTS = st.one_of(
    st.tuples(_GPU_WANTS),
    st.tuples(st.builds(want, **_SIZES)),
    st.tuples(_GPU_WANTS, st.builds(want, fallback=st.just(True), **_SIZES)),
)


class Runs(RuleBasedStateMachine):
    """Four runs ask, are served and finish in any order. One of them may hold only two cards."""

    def __init__(self):
        super().__init__()
        self.clock = itertools.count(1)
        self.entries = {name: run(name, gpus=2 if name == "w" else None) for name in "wxyz"}

    def change(self, name, **fields):
        self.entries[name] = replace(self.entries[name], **fields)

    def mark_served(self, name, holding):
        field = "gpus_served_at" if holding.cards else "cpus_served_at"
        self.change(name, **{field: next(self.clock)})

    @property
    def holdings(self):
        return [(name, part) for name, entry in self.entries.items() for part in entry.holdings]

    @rule(name=st.sampled_from("wxyz"), wants=_WANTS, tasks=st.integers(1, 3))
    def ask(self, name, wants, tasks):
        if wants[0].gpu_count <= (self.entries[name].limits.gpus or 4):
            new = demand(*wants, tasks=tasks, since=next(self.clock))
            self.change(name, demands=(*self.entries[name].demands, new))

    @rule(name=st.sampled_from("wxyz"))
    def take_what_is_due(self, name):
        entries, own = list(self.entries.values()), self.entries[name]
        placement = place(entries)
        assert placement == place(entries[::-1]), "runs disagree"
        due = [given for given in placement.assignments if given.run == name]
        assert still_fits(own, due, [other for other in entries if other is not own])
        demands = list(own.demands)
        for given in due:
            asked = demands[given.demand]
            got = asked.wants[given.want]
            assert len(set(given.cards)) == got.gpu_count
            demands[given.demand] = replace(asked, tasks=asked.tasks - 1)
            holding = Holding("", 0.0, got.cpus, got.memory_mib, given.cards, got.share_mib)
            self.change(name, holdings=(*self.entries[name].holdings, holding))
            self.mark_served(name, holding)
        self.change(name, demands=tuple(left for left in demands if left.tasks))

    @precondition(lambda self: self.holdings)
    @rule(choice=st.integers(0, 50))
    def finish(self, choice):
        name, holding = self.holdings[choice % len(self.holdings)]
        left = list(self.entries[name].holdings)
        left.remove(holding)
        self.change(name, holdings=tuple(left))
        self.mark_served(name, holding)

    @invariant()
    def no_card_is_double_booked(self):
        for card in CARDS:
            shares = [part.share_mib for _, part in self.holdings if card in part.cards]
            assert len(shares) <= 1 or (all(shares) and sum(shares) <= CARD_GIB * GIB)

    @invariant()
    def limits_hold(self):
        assert sum(part.memory_mib for _, part in self.holdings) <= LIMITS.machine_memory_mib
        assert sum(part.cpus for _, part in self.holdings if not part.cards) <= LIMITS.machine_cpus
        assert len({card for part in self.entries["w"].holdings for card in part.cards}) <= 2

    def teardown(self):
        """Nobody starves, though a further run has small tasks without end."""
        for _ in range(400):
            if not any(self.entries[name].demands for name in "wxyz"):
                return
            self.entries.setdefault("stream", run("stream", served=next(self.clock)))
            now = next(self.clock)
            self.change("stream", demands=(demand(want(1), since=now), demand(want(), since=now)))
            for name in self.entries:
                self.take_what_is_due(name)
            if self.holdings:
                self.finish(0)
        raise AssertionError(f"starved: {self.entries}")


TestRuns = Runs.TestCase
TestRuns.settings = settings(max_examples=60, stateful_step_count=30)
