// The parts of a controller's page. Each is a node with `show(view)`.

import { button, clock, duration, el, number, priorityMark, put, reading, region } from "./dom.js";

// Makes one panel of a node and the parts inside it that change.
function panel(node, ...parts) {
  node.show = (view) => parts.flat().forEach((part) => (part.show ?? part)(view));
  return node;
}

function section(title, spec, parts) {
  const node = panel(el(`section.${spec}`, el("h2", title), el(".body", parts)), parts);
  node.hidden = !parts.length;
  return node;
}

function control(text, onclick) {
  return button(text, onclick, "button.control");
}

// Two lines until it is clicked, so that one long message cannot push the others out of sight.
function clamped(text) {
  const node = el("span.clamped", text);
  return Object.assign(node, { title: text, onclick: () => node.classList.toggle("clamped") });
}

function valueRow(title, name, operator) {
  const { signals, settable } = operator.layout;
  const value = signals[name] && reading(name, signals[name]);
  let present;
  const set = settable[name] && control("Set", () => operator.set(name, present));
  const node = el(".row", el("span", title), value, set);
  node.firstChild.title = name;
  return panel(node, value ?? [], (view) => {
    present = view.values[name];
    if (settable[name]?.type === "manual") set.hidden = view.status.outputs?.[name]?.mode !== "manual";
  });
}

function bar(name, markName, limits) {
  const [fill, mark] = [el("i.fill"), el("i.target")];
  const share = (value) => `${Math.min(Math.max((value - limits[0]) / (limits[1] - limits[0]), 0), 1) * 100}%`;
  const node = panel(el(".bar", fill, mark), ({ values }) => {
    fill.style.width = share(values[name] ?? limits[0]);
    mark.hidden = values[markName] == null;
    mark.style.left = share(values[markName]);
  });
  node.hidden = !limits;
  return limits ? node : panel(node);
}

function modeButton(name, operator) {
  let mode;
  const node = button("", () => operator.mode(name, mode), "button.mode");
  return panel(node, ({ status }) => {
    const output = status.outputs?.[name];
    mode = output?.mode;
    const shown = !output ? "unknown" : output.trip ? "tripped" : output.permitted || mode === "shadow" ? mode : "no permit";
    put(node, shown);
    node.className = `mode ${shown.replace(" ", "-")}`;
  });
}

export function loops(operator) {
  const { signals } = operator.layout;
  return section("Loops", "plates", operator.layout.loops.map((loop) => {
    const parts = [
      valueRow("PV", loop.pv, operator),
      bar(loop.pv, loop.setpoint, signals[loop.pv]?.limits ?? signals[loop.setpoint]?.limits),
      valueRow("SP", loop.setpoint, operator),
      valueRow("OP", loop.output, operator),
    ];
    const modes = loop.valves.map((name) => modeButton(name, operator));
    const idle = el("span.unit");
    const node = el(".plate", el("h3", loop.title, idle), parts,
      modes.map((mode, place) => el(".row", el("span.soft", operator.title(loop.valves[place])), mode)));
    return panel(node, parts, modes, ({ values }) => put(idle, values[loop.tracking] ? "tracking" : ""));
  }));
}

// In the past tense, as the output stays tripped after its cause has gone.
function tripWords(cause) {
  return cause ? `Tripped on: ${cause}` : "";
}

export function outputs(operator) {
  return section("Outputs", "outputs", operator.layout.outputs.map((name) => {
    const [row, mode, trip] = [valueRow(operator.title(name), name, operator), modeButton(name, operator), el(".trip")];
    const position = bar(name, `${name}.proposed`, operator.layout.signals[name].limits);
    row.append(mode);
    return panel(el(".output", row, position, trip), row, mode, position,
      ({ status }) => put(trip, tripWords(status.outputs?.[name]?.trip)));
  }));
}

export function settings(operator) {
  const { layout } = operator;
  const names = layout.settings.filter((name) => !layout.sequences.some(({ command }) => command === name));
  return section("Settings", "list", names.map((name) => valueRow(operator.title(name), name, operator)));
}

export function signals(operator) {
  const rows = operator.layout.listed.map((name) => {
    const value = reading(name, operator.layout.signals[name]);
    return panel(el(".row", el("span", name), value), value);
  });
  const node = el("details", el("summary", "Signals"), el(".body", rows));
  return panel(node, (view) => node.open && rows.forEach((row) => row.show(view)));
}

export function sequence(spec, operator) {
  const steps = spec.phases.map((phase) => el("li", phase));
  const [state, times] = [el("span.mode"), el("span.soft")];
  const node = el("section.sequence",
    el(".row", el("h2", spec.title), state, times, control("Command", () => operator.set(spec.command))), el("ol", steps));
  return panel(node, ({ values }) => {
    const word = operator.layout.signals[spec.state].states[values[spec.state]] ?? "unknown";
    const now = word === "complete" ? steps.length : values[spec.phase] - 1;
    put(state, word);
    state.className = `mode ${{ held: "manual", aborted: "tripped" }[word] ?? ""}`;
    put(times, `Batch ${number(values[spec.batch])} · ${duration(values[spec.batch_time])} · this phase ${duration(values[spec.time_in_phase])}`);
    steps.forEach((step, place) => { step.className = place < now ? "done" : place === now ? "now" : ""; });
  });
}

export function alarms(operator) {
  const isNew = ({ state }) => state === "active" || state === "cleared";
  const line = (alarm) => el(`.alarm.${alarm.state}`,
    priorityMark(alarm.priority, isNew(alarm)),
    clamped(alarm.message || alarm.name),
    el(".row",
      el("span.soft", `${clock(alarm.since_s * 1000)} · ${alarm.name} · ${alarm.state}`),
      isNew(alarm) && control("Ack", () => operator.acknowledge([alarm.name])),
      control("Shelve", () => operator.shelve(alarm.name))));
  const count = el("span.unit");
  let unacknowledged = [];
  const all = control("Ack all", () => operator.acknowledge(unacknowledged));
  const list = region(".body", (shown) => shown?.length ? shown.map(line) : el("p.soft", shown ? "None" : "Unknown"));
  return panel(el("section.alarms", el(".row", el("h2", "Alarms", count), all), list), ({ status }) => {
    const shown = status.alarms?.filter(({ state }) => state !== "suppressed");
    unacknowledged = (shown ?? []).filter(isNew).map(({ name }) => name);
    put(count, shown?.length > 1 ? String(shown.length) : "");
    all.hidden = unacknowledged.length < 2;
    list.show(shown?.map((alarm) => ({ ...alarm, shelved_for_s: 0 })));
  });
}

function table(title, spec, linesOf) {
  const list = region(".body", (lines) => lines.map(([name, text, troubled]) =>
    el(troubled ? ".line.troubled" : ".line", el("span.soft", name), clamped(text))));
  return panel(el(`section.${spec}`, el("h2", title), list), (view) => list.show(linesOf(view)));
}

export function health() {
  const ms = (value) => `${Number(value.toPrecision(3))} ms`;
  const spread = ({ median, p99 }) => `${ms(median / 1000)} median, ${ms(p99 / 1000)} p99`;
  const replies = ({ mean_reply_ms: mean, timeouts }) => `${mean ? `replies in ${ms(mean)}` : "working"}, ${timeouts} timeouts`;
  return table("Devices and timing", "health", ({ status: { timing, devices, journal, run, uptime_s: uptime } }) => !timing ? [] : [
    ...Object.entries(devices).map(([name, device]) => [name, device.ok ? replies(device) : device.problem ?? "no reply yet", !device.ok]),
    ["Cycle", `${timing.cycle_s < 1 ? ms(timing.cycle_s * 1000) : `${timing.cycle_s} s`}, ${timing.overruns} missed`],
    ["Late by", spread(timing.lateness_us)],
    ["Read to write", spread(timing.latency_us)],
    ["Journal", journal.problem ?? `${(journal.size_bytes / 1e6).toFixed(1)} MB`, journal.problem],
    ["Run", `${run}, up ${duration(uptime)}`],
  ]);
}

export function events() {
  return table("Events", "events", (view) =>
    view.events.map(({ time, name, state, message }) => [clock(time), `${name} ${state}: ${message}`]));
}
