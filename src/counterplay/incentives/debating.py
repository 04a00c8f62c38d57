"""The reward tables of debate."""

from counterplay.incentives.profile import Profile

FORMAT_FINE = -1.0


def judge_profile(word_penalty: float) -> Profile:
    """With r the share of yes votes, the solver gets r and the critic 1 - r."""
    return {
        role: {f"{role}_share": 1.0, f"{role}_excess": -word_penalty, f"{role}_malformed": FORMAT_FINE, **own}
        for role, own in (("solver", {"no_answer": FORMAT_FINE}), ("critic", {}))
    }


def key_profile() -> Profile:
    return {"solver": {"correct": 1.0, "no_answer": FORMAT_FINE, "solver_malformed": FORMAT_FINE}}
