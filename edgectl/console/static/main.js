// Chooses the screen, polls for it, and says loudly when what it shows cannot be trusted.

import { call, logIn } from "./api.js";
import { ask, askToLogIn } from "./dialogs.js";
import { put } from "./dom.js";
import { overview } from "./overview.js";
import { page } from "./page.js";

const POLL_MS = 500;
const part = (id) => document.getElementById(id);
let screen, timer;
let latestPoll = 0;

function warn(text, lost) {
  part("banner").hidden = !text;
  put(part("banner"), text ?? "");
  document.body.classList.toggle("lost", lost);
}

function showSession({ user, can_log_in: canLogIn, broker }) {
  put(part("broker"), broker);
  put(part("user"), user ?? "Read only");
  put(part("login"), user ? "Log out" : "Log in");
  part("login").hidden = !user && !canLogIn;
  part("login").onclick = user ? () => call("logout", {}) : askToLogIn;
}

async function poll() {
  clearTimeout(timer);
  const thisPoll = ++latestPoll;
  try {
    const view = await call(screen.path());
    if (thisPoll !== latestPoll) return;
    if (!location.hash && view.controllers.length === 1 && !document.querySelector("dialog").open) {
      // An overview of one is a detour. The link in the header still leads to it.
      return location.replace(`#/${encodeURIComponent(view.controllers[0].name)}`);
    }
    const { title, warning } = screen.show(view);
    put(part("title"), title);
    document.title = `${title} – edgectl`;
    showSession(view);
    warn(view.broker_error ? `No link to the broker: ${view.broker_error}. Nothing here is current.` : warning, Boolean(view.broker_error));
  } catch (failure) {
    if (thisPoll !== latestPoll) return;
    warn(`${failure.status ? failure.message : "No link to the console"}. Nothing here is current.`, true);
  }
  timer = setTimeout(poll, POLL_MS);
}

async function route() {
  document.querySelector("dialog").close();
  const [, secret] = location.hash.match(/^#once=(.+)/) ?? [];
  if (secret) {
    history.replaceState(null, "", "#");
    await logIn("operator", secret).catch((failure) => ask("Not logged in", failure.message, []));
  }
  const [, name] = location.hash.match(/^#\/(.+)/) ?? [];
  screen = name ? page(decodeURIComponent(name), poll) : overview();
  document.querySelector("main").replaceChildren(screen.node);
  poll();
}

addEventListener("hashchange", route);
route();
