import re
from dataclasses import replace

import pytest

import autotune
import autotune.codegen
from autotune import Problem, Schedule
from autotune.cache import Result, store, winners_for
from autotune.errors import InternalError, MachineError
from tests.report.reading import read_page, sections, text
from tests.tuning import broken_generator
from tests.tuning.conftest import ONE_SCHEDULE, PROBLEM, config_of, recorded_trials, reproduce

CHIP = "Ascend910B3"


@pytest.fixture
def sabotage(monkeypatch):
    """Puts a statement at the start of the launcher, for each given block_n."""
    generate = autotune.codegen.generate

    def install(statements):
        def sabotaged(problem, schedule, chip):
            launcher = r"(int gemm_launch\([^{]*\{)"
            extra = statements.get(schedule.block_n, "")
            return re.sub(launcher, rf"\1{extra}", generate(problem, schedule, chip))

        monkeypatch.setattr(autotune.codegen, "generate", sabotaged)

    return install


def cached():
    [winner] = winners_for(Problem(**PROBLEM), CHIP)
    return winner


def test_wrong_kernels_are_neither_timed_nor_cached(search, sabotage):
    sabotage({64: "m -= 1;", 96: "return 0;"})
    [result] = search(config_of(block_n=[32, 64, 96]))

    outcomes = {trial.config["block_n"]: trial.outcome for trial in recorded_trials()}
    assert [outcomes[n].status for n in (32, 64, 96)] == ["ok", "wrong", "wrong"]
    assert outcomes[64].time_us is outcomes[96].time_us is None
    assert "No rule is to blame" in outcomes[64].reason
    assert result.schedule.block_n == cached().schedule.block_n == 32


def test_a_winner_that_is_wrong_at_another_m_gives_way_to_the_next(search, sabotage):
    config = config_of(block_n=[32, 96])
    times = {
        n: autotune.estimate(Problem(**PROBLEM), schedule(block_n=n)).time_us for n in (32, 96)
    }
    faster, slower = sorted(times, key=times.get)
    sabotage({faster: "if (m == 1) return 0;"})
    [result] = search(config)

    assert result.schedule.block_n == cached().schedule.block_n == slower
    [struck] = [trial.outcome for trial in recorded_trials() if not trial.outcome.ok]
    assert "at M = 1" in struck.reason
    assert struck.time_us is None
    again = reproduce(struck.reason)
    assert again.returncode == 1 and "at M = 1" in again.stdout


def test_a_winner_whose_text_has_changed_since_its_trial_is_validated_again(search, sabotage):
    [first] = search(config_of(block_n=[32, 96]))
    [other] = {32, 96} - {first.schedule.block_n}
    sabotage({other: "if (m == 40) return 0;"})
    [second] = search(config_of(block_n=other))

    assert second.schedule is None
    assert "never written" in second.notes[-1] and "at M" not in second.notes[-1]


W8A8 = {"dtype": "int8", "layout_b": "nz", "scale": "channel"}


@pytest.mark.parametrize(
    "fields",
    [
        W8A8 | {"out_dtype": "bf16", "token_scale": True, "bias": "fp32", "groups": 3},
        W8A8 | {"out_dtype": "int8", "scale_dtype": "uint64", "bias": "int32"},
        {"dtype": "fp16", "bias": "fp16", "relu": True, "batch": 2, "lda": 80, "layout_c": "nz"},
        {"dtype": "fp32", "accumulate": "max", "triangle": "upper", "layout_c": "col"},
    ],
)
def test_each_kind_of_problem_tunes_to_a_cached_winner(search, fields):
    fields = {"m": 33, "n": 48, "k": 72} | fields
    [result] = search(config_of({"trials": 1}, [fields], cores=[2, 4]))

    best = autotune.best_config(Problem(**fields))
    assert (best.schedule, best.time_us) == (result.schedule, result.time_us)
    assert best.origin == "estimated" and result.baseline_us > 0


def schedule(**knobs):
    return Schedule(**ONE_SCHEDULE | knobs)


def test_failed_trials_are_tried_again_only_when_asked(search, sabotage):
    sabotage({32: "return 0;"})
    [failed] = search(config_of())
    [again] = search(config_of())
    sabotage({})
    [retried] = search(config_of(), retry_failed=True)

    assert (failed.schedule, failed.time_us, again.new_trials) == (None, None, 0)
    assert (retried.schedule, retried.new_trials) == (schedule(), 1)


def test_a_wider_space_measures_only_what_is_new_and_a_narrower_one_has_its_own_winner(search):
    [first] = search(config_of(block_n=[32, 64]))
    [wider] = search(config_of(block_n=[32, 64, 96]))
    rest = [n for n in (32, 64, 96) if n != wider.schedule.block_n]
    [narrower] = search(config_of(block_n=rest))

    assert (first.new_trials, wider.new_trials, narrower.new_trials) == (2, 1, 0)
    assert narrower.schedule.block_n in rest
    assert narrower.trials == 2


def test_the_budget_is_a_total_that_repeated_texts_do_not_spend(search, monkeypatch):
    generate = autotune.codegen.generate
    monkeypatch.setattr(
        autotune.codegen, "generate", lambda p, s, chip: generate(p, replace(s, cores=4), chip)
    )
    space = {"block_n": [32, 64, 96], "cores": [2, 3, 4]}
    runs = [search(config_of({"trials": n, "sampler": "grid"}, **space))[0] for n in (2, 2, 9)]

    assert [run.new_trials for run in runs] == [2, 0, 1]
    assert sorted(trial.config["block_n"] for trial in recorded_trials()) == [32, 64, 96]


def test_a_budget_in_seconds_ends_the_search(search):
    [result] = search(config_of({"seconds": 0.001}, block_n=[32, 64, 96], cores=[1, 2, 3, 4]))

    assert 1 <= result.new_trials < 12
    assert result.schedule


def test_the_baseline_is_no_trial_and_wins_only_from_inside_the_space(search):
    [outside] = search(config_of(cores=1, l1_stages=1, l0_stages=1, block_m=16))
    default = Schedule.vendor_default(Problem(**PROBLEM))
    pinned = {knob: getattr(default, knob) for knob in ONE_SCHEDULE} | {"cores": 20}
    [inside] = search(config_of(**pinned))

    assert outside.time_us > outside.baseline_us
    assert any("outside the configured space" in note for note in outside.notes)
    assert (inside.time_us, inside.new_trials) == (inside.baseline_us, 0)


def test_a_space_in_which_nothing_fits_says_why_and_leaves_the_cache_alone(search, home, capsys):
    [result] = search(config_of(block_m=[512, 1024], block_n=512))

    assert (result.schedule, result.new_trials) == (None, 0)
    assert any(note.startswith("2 ruled out by L0C") for note in result.notes)
    assert "block_m 512, block_n 512" in capsys.readouterr().err  # before any other problem starts
    assert not (home / "best").exists()


def test_a_value_that_never_fits_is_reported(search):
    [result] = search(config_of(block_n=[32, 2048]))

    assert result.new_trials == 1
    assert any(note.startswith("block_n=2048 never fits") for note in result.notes)


def test_the_winner_from_before_an_upgrade_is_tried_first(search):
    old = schedule(block_n=96, cores=1, l0_stages=1)
    key = {"problem": Problem(**PROBLEM), "chip": CHIP, "generator": 0}
    store(Result(**key, config=old.to_dict(), origin="estimated", time_us=1.0))
    space = {"block_n": [32, 64, 96], "cores": [1, 2, 4], "l0_stages": [1, 2]}
    [result] = search(config_of({"trials": 1}, **space))

    assert result.schedule == old


def test_a_seed_repeats_its_trials(search, tmp_path, monkeypatch):
    config = config_of({"trials": 7, "seed": 3}, block_n=[32, 64, 96], cores=[1, 2, 3, 4, 5, 6])
    tried = []
    for name in ("one", "other"):
        monkeypatch.setenv("AUTOTUNE_HOME", str(tmp_path / name))
        search(config)
        tried.append({trial.digest for trial in recorded_trials()})

    assert tried[0] == tried[1]
    assert len(tried[0]) == 7


def test_a_generator_bug_ends_the_search_with_its_traceback_and_blames_no_variant(
    search, monkeypatch
):
    broken_generator.install(monkeypatch, broken_generator.raises)
    with pytest.raises(InternalError, match=r"(?s)Traceback.*rules\.py.*KeyError: 'l0C'"):
        search(config_of(problems=[PROBLEM | {"k": 2048}]))

    assert all(trial.outcome.ok for trial in recorded_trials())


def test_a_fault_of_the_machine_is_not_held_against_a_variant(search, pool, monkeypatch):
    def lost(*_):
        raise MachineError("No worker is left.")

    with monkeypatch.context() as patch, pytest.raises(MachineError):
        patch.setattr(pool, "trial", lost)
        search(config_of(problems=[PROBLEM, PROBLEM | {"m": 8}, PROBLEM | {"m": 9}]))
    [result] = search(config_of())

    assert (result.schedule, result.new_trials) == (schedule(), 1)


def test_configs_that_share_a_shape_each_keep_their_winner_in_the_report(search):
    [first] = search(config_of() | {"name": "first"})
    [second] = search(config_of(cores=1, l1_stages=1) | {"name": "second"})

    chapters = {text(each.find(".//h1")): text(each) for each in sections(read_page(), "search")}
    times = [f"{result.time_us:.2f}" for result in (first, second)]
    assert [[time in chapters[name] for time in times] for name in ("first", "second")] == [
        [True, False],
        [False, True],
    ]
