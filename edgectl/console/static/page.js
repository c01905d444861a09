// One controller: its batch, trends, alarms, outputs, loops and health.

import { chart } from "./chart.js";
import { Operator } from "./dialogs.js";
import { button, duration, el } from "./dom.js";
import * as panels from "./panels.js";

const WINDOWS = { 60: "1 min", 600: "10 min", 3600: "1 h", 28800: "8 h" };

export function page(name, refresh) {
  const node = el(".page");
  let [windowSeconds, askedSeconds] = [0, 0];
  let [rows, parts, charts, versions, layout] = [[], [], [], { layout: "", history: "" }];
  const choices = Object.entries(WINDOWS).map(([seconds, text]) => button(text, () => {
    choose(Number(seconds));
    refresh();
  }));

  function choose(seconds) {
    [windowSeconds, rows] = [seconds, []];
    choices.forEach((choice) => choice.setAttribute("aria-pressed", choice.textContent === WINDOWS[seconds]));
  }

  function build() {
    const operator = new Operator(name, layout);
    const sequences = layout.sequences.map((spec) => panels.sequence(spec, operator));
    const side = [panels.alarms, panels.outputs, panels.settings, panels.health, panels.events].map((make) => make(operator));
    const below = [panels.loops(operator), panels.signals(operator)];
    charts = layout.charts.map((spec) => chart(spec, layout));
    parts = [...sequences, ...side, ...below];
    node.replaceChildren(el(".main", sequences, el(".windows", el("h2", "Trends"), choices), el(".charts", charts), below), el(".side", side));
    if (!windowSeconds) choose(layout.every_s <= 1 ? 60 : layout.every_s <= 10 ? 600 : 3600);
  }

  function showTrends(view) {
    if (askedSeconds === windowSeconds) rows = view.anew ? view.rows : rows.concat(view.rows);
    // The axis runs on while data is missing, so that a dead line does not look like a steady one.
    const to = (rows.at(-1)?.[0] ?? Date.now() / 1000) + (view.condition === "live" ? 0 : view.age_s ?? 0);
    const span = { from: to - windowSeconds, to, longestStep: 3 * Math.max(layout.every_s, windowSeconds / 600, 0.5) };
    const first = rows.findIndex(([seconds]) => seconds >= span.from);
    const inside = first < 0 ? [] : rows.slice(first);
    // Live rows come finer than a long window needs, so now and then it is fetched anew.
    rows = inside.length > 1500 ? [] : inside;
    charts.forEach((one) => one.show(view, inside, span));
  }

  return {
    node,
    path() {
      askedSeconds = windowSeconds || 60;
      const query = new URLSearchParams({ ...versions, window: askedSeconds, after: rows.at(-1)?.[0] ?? 0 });
      return `controllers/${encodeURIComponent(name)}?${query}`;
    },
    show(view) {
      versions = { layout: view.layout_version, history: view.history_version };
      if (view.layout) {
        layout = view.layout;
        build();
      }
      node.dataset.condition = view.condition;
      node.classList.toggle("operable", Boolean(view.user && layout?.commands));
      parts.forEach((part) => part.show(view));
      if (layout) showTrends(view);
      const since = view.age_s == null ? "" : ` The last data came ${duration(view.age_s)} ago.`;
      const warning = { offline: `${name} is offline.${since}`, stale: `No fresh data from ${name}.${since}` }[view.condition];
      return { title: view.label ? `${view.label} · ${name}` : name, warning };
    },
  };
}
