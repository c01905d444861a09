// Everything that changes a controller passes through a dialog that says what will happen.

import { call, logIn } from "./api.js";
import { button, el, number } from "./dom.js";

const dialog = document.querySelector("dialog");

export function ask(title, context, fields, verb, act) {
  const [error, confirm] = [el("p.error"), el("button.primary", verb)];
  const form = el("form", el("h2", title), el("p.soft", context), fields, error,
    el(".buttons", button("Cancel", () => dialog.close()), act && confirm));
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await act(new FormData(form));
      dialog.close();
    } catch (failure) {
      error.textContent = failure.status ? failure.message : "The console did not answer. Check the page.";
    }
    confirm.disabled = false;
  };
  dialog.replaceChildren(form);
  dialog.showModal();
}

function field(label, properties) {
  return el("label.field", label, Object.assign(el("input"), properties));
}

// Nothing is chosen beforehand, so that Enter alone cannot confirm.
function choices(options) {
  const radio = (value) => Object.assign(el("input"), { type: "radio", name: "choice", value, required: true });
  return Object.entries(options).map(([value, text]) => el("label.choice", radio(value), text));
}

export function askToLogIn() {
  const fields = [
    field("Your name, for the record", { name: "user", required: true, autocomplete: "username" }),
    field("Password", { name: "secret", type: "password", required: true, autocomplete: "current-password" }),
  ];
  ask("Log in to operate", "", fields, "Log in", (data) => logIn(data.get("user"), data.get("secret")));
}

const MODES = {
  auto: "Auto: follow the controller",
  manual: "Manual: hold its position, within its limits, until set",
  safe: "Safe: go to the safe value at once",
  shadow: "Shadow: write nothing",
};

// The word is ISA-88's, and is easily taken for starting over.
const GLOSSES = { restart: "restart: go on from where it was held" };

export class Operator {
  constructor(controller, layout) {
    this.layout = layout;
    this.controller = controller;
    this.send = (command) => call(`controllers/${encodeURIComponent(controller)}/command`, command);
  }

  title(name) {
    return this.layout.signals[name]?.label || name;
  }

  set(name, present) {
    const { type, limits, unit, choices: words } = this.layout.settable[name];
    if (type === "action") {
      const options = choices(Object.fromEntries(words.map((word) => [word, GLOSSES[word] ?? word])));
      return ask(this.title(name), this.controller, options, "Confirm", (data) =>
        this.send({ set: { [name]: data.get("choice") } }));
    }
    const range = limits ? `, from ${limits[0]} to ${limits[1]}` : "";
    const bounds = limits ? { min: limits[0], max: limits[1] } : {};
    const fields = [
      field(`New value${unit && ` in ${unit}`}${range}`, { name: "value", type: "number", step: "any", required: true, ...bounds }),
      type === "sample" && field("Sampled how many minutes ago", { name: "age", type: "number", min: 0, value: 0 }),
    ];
    const now = present == null ? "" : `. It is ${number(present, limits)} ${unit} now`;
    return ask(`Set ${this.title(name)}`, this.controller + now, fields, "Confirm", (data) =>
      this.send({ set: { [name]: Number(data.get("value")) }, age: `${Number(data.get("age"))}min` }));
  }

  mode(name, present) {
    ask(`Mode of ${this.title(name)}`, `${this.controller}. It is in ${present} now`, choices(MODES), "Confirm", (data) =>
      this.send({ mode: { [name]: data.get("choice") } }));
  }

  // By name, so that an alarm which comes meanwhile is not acknowledged unseen.
  acknowledge(names) {
    const list = el("ul", names.map((name) => el("li", name)));
    ask("Acknowledge", `${this.controller}. This moves no valve`, [list], "Confirm", () => this.send({ ack: names }));
  }

  shelve(name) {
    const options = choices({ "15min": "15 minutes", "1h": "1 hour", "8h": "8 hours", "0s": "Unshelve" });
    ask(`Shelve ${name}`, `${this.controller}. It stays silent for`, options, "Confirm", (data) =>
      this.send({ shelve: { [name]: data.get("choice") } }));
  }
}
