// A card for each controller on the broker.

import { el, priorityMark, put, reading, region } from "./dom.js";

export function overview() {
  const cards = new Map();
  const node = region(".overview", (keys) => keys.length
    ? keys.map((key) => cards.get(key))
    : el("p.soft", "No controller has published to this broker yet."));
  return {
    node,
    path: () => "controllers",
    show(view) {
      const keys = view.controllers.map((data) => {
        const key = JSON.stringify([data.name, data.label, data.signals]);
        if (!cards.has(key)) cards.set(key, card(data));
        cards.get(key).show(data);
        return key;
      });
      node.show(keys);
      return { title: "Overview" };
    },
  };
}

function card({ name, label, signals }) {
  const readings = Object.entries(signals).map(([signal, info]) => [info.label || signal, reading(signal, info)]);
  const condition = el("span.condition");
  const modes = region(".modes", (all) => [...new Set(all)].sort().map((mode) =>
    el(`span.mode.${mode}`, `${all.filter((one) => one === mode).length} ${mode}`)));
  const alarms = region(".worst", ([worst, count]) => worst
    ? [priorityMark(worst.priority, worst.state !== "acknowledged"), el("span", worst.message), count > 1 ? el("b", `+${count - 1}`) : ""]
    : el("span.soft", "No alarms"));
  const node = el("a.card", el("h2", label || name, label && el("span.unit", name), condition),
    readings.map(([title, value]) => el(".row", el("span", title), value)), modes, alarms);
  node.href = `#/${encodeURIComponent(name)}`;
  node.show = (data) => {
    node.dataset.condition = data.condition;
    put(condition, data.condition === "live" ? "" : data.condition);
    readings.forEach(([, value]) => value.show(data));
    modes.show(data.modes);
    alarms.show([data.alarms[0], data.alarms.length]);
    alarms.hidden = data.condition === "offline";
  };
  return node;
}
