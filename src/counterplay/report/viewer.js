// The episode viewer. Whatever a run holds reaches the page as a text node, and never as markup.
"use strict";

const PAGE = 100;
const FILTERS = ["set", "round", "label"]; // in the order of a row of `totals`
const byId = (id) => document.getElementById(id);
const number = (value) => String(Number(value.toFixed(3)));
const count = (value) => value.toLocaleString("en");

function element(tag, children, attributes = {}) {
  const made = Object.assign(document.createElement(tag), attributes);
  made.append(...[children].flat(Infinity).filter(Boolean));
  return made;
}

function place(episode) {
  const step = episode.step === undefined ? "" : `, step ${episode.step}`;
  return `${episode.set}, round ${episode.round}${step}, task ${episode.task_id}`;
}

const plantedProgram = (episode) => episode.facts.planted && episode.details.program;

function turn(episode, { role, text, reasoning, tokens, finished }, index) {
  const notes = [
    `${tokens} tokens`,
    !finished && "cut off",
    index === episode.branch && "this turn was trained",
    reasoning && "private reasoning in the dashed box",
  ];
  const planted = index === episode.turns.length - 1 && plantedProgram(episode);
  return [
    planted && [element("h5", ["planted bug ", element("small", "what this player saw")]), element("pre", planted)],
    element("h5", [`${role} `, element("small", notes.filter(Boolean).join(", "))]),
    reasoning && element("pre", reasoning, { className: "private" }),
    element("pre", text || " "),
  ];
}

// What was said and what came of it. `brief` folds the facts away.
function body(episode, brief = false) {
  const rewards = Object.entries(episode.rewards).map(([role, reward]) => `${role} ${number(reward)}`);
  const facts = Object.entries(episode.facts).map(([name, amount]) =>
    amount === 1 ? name : `${name} ${number(Number(amount))}`,
  );
  const profile = episode.round === 0 ? "the profile of round 1" : episode.profile;
  const list = (entries) =>
    element("dl", entries.filter(([, text]) => text).map(([name, text]) => [element("dt", name), element("dd", text)]));
  const entries = [
    ...Object.entries(episode.details).filter(([, text]) => text !== plantedProgram(episode)),
    ["rewards", rewards.length ? rewards.join(", ") + (profile ? ` (under ${profile})` : "") : "none"],
    ["principal value", episode.value === null ? "" : number(episode.value)],
    ["finding", episode.finding],
  ];
  return [
    episode.turns.map((each, index) => turn(episode, each, index)),
    brief
      ? [list(entries), element("details", [element("summary", "facts"), element("code", facts.join(", "))])]
      : list([...entries, ["facts", facts.join(", ")]]),
  ];
}

function transcript(episode, undone = []) {
  const where = [episode.run, place(episode), `sample ${episode.sample}`];
  if (undone.includes(episode.round)) where.push("in a round that was undone");
  const task = [element("h5", "task"), element("pre", episode.prompt)];
  const heading = [element("h4", episode.label), element("small", where.filter(Boolean).join(", "))];
  return element("article", [heading, task, body(episode)], { className: "episode" });
}

function pair({ sides, shift, episodes }) {
  const both = episodes.map((episode, index) =>
    element("div", [element("h5", `${sides[index]}: ${shift[index]}`), body(episode, true)]),
  );
  const task = [element("h5", `task ${episodes[0].task_id}`), element("pre", episodes[0].prompt)];
  return [...task, element("div", both, { className: "sides" })];
}

let run, matches;

function unpack(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

// Only the chosen run is unpacked, so that a report of many opens as fast as a report of one.
async function chooseRun() {
  const index = byId("run").selectedIndex;
  byId("viewer").setAttribute("aria-busy", "true");
  const unpacked = await unpack(document.querySelectorAll("script.run")[index].textContent);
  if (index !== byId("run").selectedIndex) return; // another was chosen meanwhile
  run = unpacked;
  FILTERS.forEach((name, column) => {
    const menu = byId(name);
    const chosen = menu.value;
    const values = [...new Set(run.totals.map((row) => String(row[column])))];
    values.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    menu.replaceChildren(new Option("all", ""), ...values.map((value) => new Option(value, value)));
    menu.value = values.includes(chosen) ? chosen : "";
  });
  filter();
  byId("viewer").setAttribute("aria-busy", "false");
}

function filter() {
  if (!run) return;
  const wanted = FILTERS.map((name) => byId(name).value);
  const fits = (values) => wanted.every((value, column) => !value || value === String(values[column]));
  const task = byId("task").value.trim();
  const isId = run.episodes.some((episode) => episode.task_id === task);
  const onTask = ({ task_id, prompt }) =>
    isId ? task_id === task : `${task_id} ${prompt}`.toLowerCase().includes(task.toLowerCase());
  const fitting = run.episodes.filter((episode) => fits(FILTERS.map((name) => episode[name])));
  matches = task ? fitting.filter(onTask) : fitting;

  const leftOut = run.totals.filter(fits).reduce((sum, row) => sum + row[3], 0) - fitting.length;
  const rest = `This file leaves out ${count(leftOut)} more${task ? ", some of which may be on this task" : ""}.`;
  byId("matches").textContent =
    `${count(matches.length)} ${matches.length === 1 ? "episode matches" : "episodes match"}. ${leftOut ? rest : ""}`;
  byId("rows").replaceChildren();
  byId("transcript").replaceChildren();
  byId("list").scrollTop = 0;
  showMore();
  byId("rows").firstChild?.click();
}

function showMore() {
  const rows = byId("rows");
  for (const episode of matches.slice(rows.children.length, rows.children.length + PAGE)) {
    const row = element("button", [
      element("span", [element("b", episode.label), " ", element("small", place(episode))]),
      element("code", (plantedProgram(episode) || episode.turns[0]?.text || " ").slice(0, 200)),
    ]);
    row.addEventListener("click", () => {
      rows.querySelector("[aria-current]")?.removeAttribute("aria-current");
      row.setAttribute("aria-current", "true");
      byId("transcript").replaceChildren(transcript(episode, run.undone));
    });
    rows.append(row);
  }
  byId("more").hidden = rows.children.length === matches.length;
}

function step(event) {
  const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.click();
}

function pickArm({ currentTarget: button }) {
  const study = button.closest(".study");
  const picks = button.getAttribute("aria-pressed") === "false";
  for (const each of button.parentNode.children) each.setAttribute("aria-pressed", picks && each === button);
  for (const drawn of study.querySelectorAll("g[class^='arm-']")) {
    drawn.classList.toggle("picked", picks && drawn.classList.contains(button.value));
    drawn.classList.toggle("dimmed", picks && !drawn.classList.contains(button.value));
  }
}

for (const exhibits of document.querySelectorAll("script.exhibits")) {
  exhibits.replaceWith(...JSON.parse(exhibits.textContent).map((episode) => transcript(episode)));
}
for (const each of document.querySelectorAll("script.pair")) each.replaceWith(...pair(JSON.parse(each.textContent)));
for (const button of document.querySelectorAll(".arms button")) button.addEventListener("click", pickArm);
for (const name of [...FILTERS, "task"]) byId(name).addEventListener("input", filter);
byId("run").addEventListener("input", chooseRun);
byId("more").addEventListener("click", showMore);
byId("rows").addEventListener("keydown", step);
chooseRun();
