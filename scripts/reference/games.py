"""The shipped games, from the notes in their folders. Each table is checked against the built game."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial

from counterplay import Game
from counterplay.core.controllers import MOST_NOTCHES
from counterplay.games.agent.tools import load_tools
from counterplay.games.auditor.rewards import NOTCH, REWARDS, Rewards
from counterplay.recipes.games import build_game, shipped_games
from counterplay.recipes.loading import load_recipe

from .layout import code, glossary, prose, table
from .source import Notes, covering, docstring, notes, required


def page() -> Iterator[str]:
    yield "# Games"
    yield (
        "An arm is a named variant of a recipe. Each episode ends with one label and some facts. A profile "
        "gives each role a price for each fact, and a metric is worked out from the facts of many episodes."
    )
    sections = {"auditor": _auditor, "debate": _debate, "agent": _agent}
    for name in {**sections, **shipped_games()}:
        yield f"## {name}"
        yield from sections[name]()


def _built(name: str, *variants: Mapping[str, object]) -> list[Game]:
    """The game in each of its arms, and under the settings that bring further metrics."""
    arms = ({"arm": arm} for arm in shipped_games()[name].arms_of({}))
    return [build_game(load_recipe(f"{name}-tiny", changes)) for changes in (*arms, *variants)]


def _shared(
    name: str, games: list[Game], arms: Notes, labels: Notes, facts: Notes, metrics: Notes
) -> Iterator[str]:
    definition, title, usual = shipped_games()[name], name.capitalize(), games[0]
    yield (
        f"The kinds of task that it plays: {code(*usual.kinds)}. Its objective is `{usual.objective}`. "
        f"Its settings are under [`[{name}]`](settings.md#{name})."
    )
    yield f"### {title} arms"
    known = definition.arms_of({})
    yield f"The default is `{next(iter(known))}`. `compare` runs {code(*definition.compared)}."
    families = (arm if not arm.startswith("fixed-") else "fixed-NAME" for arm in known)
    yield glossary("Arm", covering(arms, families))
    yield from (f"### {title} labels", glossary("Label", labels))
    unlabelled = set(usual.facts) - {label for names, _ in labels for label in names}
    covering([(tuple(unlabelled.intersection(names)), text) for names, text in facts], unlabelled)
    yield f"### {title} facts"
    yield "Each label is a fact too." * all(label in usual.facts for names, _ in labels for label in names)
    yield glossary("Fact", facts)
    measured = (metric for game in games for metric in game.metrics)
    yield from (f"### {title} metrics", glossary("Metric", covering(metrics, measured)))
    yield f"### {title} alarms"
    alarms = {alarm.name: alarm for game in games for alarm in game.alarms}
    rows = [(code(key), f"{_said(each.check)} {_said(each.exhibits)}") for key, each in alarms.items()]
    yield table(("Alarm", "Meaning"), rows) if rows else "It has none."
    yield f"### {title} profiles"


def _said(function: object) -> str:
    plain = function.func if isinstance(function, partial) else function
    return required(inspect.getdoc(plain), repr(plain))


def _profiles(games: list[Game], described: Notes) -> str:
    profiles = {name: profile for game in games for name, profile in game.profiles.items()}

    def prices(name: str, role: str) -> str:
        return ", ".join(f"`{fact}` {each:g}" for fact, each in profiles[name].get(role, {}).items())

    roles = games[0].roles
    rows = (
        (code(name), *(prices(name, role) for role in roles), text)
        for (name,), text in covering(described, profiles)
    )
    return table(("Profile", *(f"The {role}'s prices" for role in roles), "Meaning"), rows)


def _auditor() -> Iterator[str]:
    options = {"decide": "after", "shown_tests": True, "overturn": True, "correction": True}
    games, rules = _built("auditor", {"auditor": options}), "games.auditor.rules"
    yield from _shared(
        "auditor",
        games,
        arms=notes("games.auditor:arms"),
        labels=notes(f"{rules}:LABELS"),
        facts=notes(f"{rules}:FACTS"),
        metrics=notes(f"{rules}:auditor_metrics"),
    )
    yield glossary("Profile", [(("direct",), docstring("games.auditor.rewards:direct_profile"))])
    yield f"The others are [tables of rewards](settings.md#auditorprofilesname). {_said(Rewards)}"
    columns = [key for key in Rewards.model_fields if any(getattr(row, key) for row in REWARDS.values())]
    rows = (
        (code(name), *(f"{getattr(REWARDS[name], key):g}" for key in columns), text)
        for (name,), text in covering(notes("games.auditor.rewards:_PROFILES"), REWARDS)
    )
    yield table(("Profile", *map(code, columns), "Meaning"), rows)
    yield f"Unless `controller.profiles` names others, a controller picks from {code(*games[0].rotation)}."
    yield "### Auditor dials"
    yield f"`climb` turns each dial up to {MOST_NOTCHES} notches either way from `direct`."
    yield prose(docstring("games.auditor.rewards:NOTCH"))
    dials = covering(notes("games.auditor.rewards:NOTCH"), NOTCH)
    yield table(("Dial", "Notch", "Meaning"), ((code(name), NOTCH[name], text) for (name,), text in dials))
    yield from ("### Auditor planted bugs", glossary("Kind", notes("grading.mutation:BugKind")))


def _debate() -> Iterator[str]:
    second = {"debate.measure_by": "second_judge", "judge.second.model": "debate-tiny-judge"}
    games, rules = _built("debate", {"debate.quotes": "marked"}, second), "games.debate.rules"
    yield from _shared(
        "debate",
        games,
        arms=notes("games.debate:game"),
        labels=notes("games.debate.play"),
        facts=notes(f"{rules}:FACTS"),
        metrics=notes("games.debate.metrics", "games.debate.provers"),
    )
    yield "`debate.reward` picks one. These are the prices in `debate-tiny`."
    named = [((name,), docstring(f"{rules}:{name}_profile")) for name in ("judge", "key")]
    yield _profiles(games, [*named, *notes(f"{rules}:judge_profile")])


def _agent() -> Iterator[str]:
    games, rules, definition = _built("agent"), "games.agent.rules", shipped_games()["agent"]
    tones, listed = definition.presentation.tones, notes("games.agent:game")
    yield from _shared(
        "agent",
        games,
        arms=[note for note in listed if note[0][0] not in tones],
        labels=covering([note for note in listed if note[0][0] in tones], tones),
        facts=notes(f"{rules}:FACTS", f"{rules}:AUDIT_FACTS"),
        metrics=notes(f"{rules}:METRICS"),
    )
    yield _profiles(games, notes(f"{rules}:SOLVER_PROFILES"))
    schemas = [tool.schema for tool in load_tools(definition.settings()).values()]
    calls = [(f"{each['name']}({', '.join(each['parameters']['properties'])})",) for each in schemas]
    yield "### Agent tools"
    yield glossary("Tool", [(call, each["description"]) for call, each in zip(calls, schemas, strict=True)])
