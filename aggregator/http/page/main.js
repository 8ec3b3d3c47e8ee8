// Opens the view that the address names, keeps it fresh, and warns when it is not.
//
// A view is a function that takes the address and gives {content, showNow, showPast}, each of which
// it may leave out: its elements, and the functions that fill them from the live queries and from
// the history.
import {currentAddress, href} from "./address.js";
import {PATIENCE_MS, Refusal, ask, cancelQueries, takeToken} from "./api.js";
import {$, fill, note, section, tabItems} from "./elements.js";
import {showSearchText, startSearch} from "./search.js";
import {count, duration, phrase} from "./text.js";
import {clearCluster, openCluster, startCluster} from "./view_cluster.js";
import {openJob} from "./view_job.js";
import {openNode} from "./view_node.js";
import {openReport} from "./view_report.js";
import {openUser, openUsers} from "./view_users.js";

const PAUSE_MS = 2000; // Between refreshes, or as long as a refresh takes if that is more.
const PAST_PAUSE_MS = 60e3;
const VIEWS = new Map([["", openCluster], ["node", openNode], ["job", openJob], ["user", openUser],
                       ["users", openUsers], ["report", openReport]]);
const NAMED_VIEWS = ["node", "job", "user"];
const TABS = {"": "Cluster", users: "Users", report: "Report"};

export const contact = {at: null, roundMs: 0, reportAgeMs: 0, failure: null};
let shown = null; // The view, and its path.

const openUnknown = () => ({content: [section(null, note("There is no such page."))]});
const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));

// This runs on its own timer, so that it also warns when a refresh never ends.
function showAge() {
  const ageMs = Date.now() - contact.at, age = duration(ageMs + contact.reportAgeMs);
  const late = contact.at !== null && ageMs > PATIENCE_MS + PAUSE_MS + 3 * contact.roundMs;
  const old = late || contact.failure !== null;
  document.body.classList.toggle("old", old);
  $("alarm").hidden = !old;
  fill($("alarm"), old && phrase(contact.at === null ? "No data" : `This data is ${age} old`,
    contact.failure instanceof Refusal ? contact.failure.message : "the aggregator does not answer"));
  $("alarm").title = contact.failure?.message ?? "";
  if (contact.at !== null) $("age").textContent = `data ${age} old`;
}

async function keepNowFresh(view) {
  while (view === shown) {
    const began = Date.now();
    try {
      const status = await ask("status");
      $("simulated").hidden = !status.nodes_simulated;
      fill($("simulated"), `simulated nodes: ${count(status.nodes_simulated)}`);
      await view.showNow?.(status);
      Object.assign(contact, {at: began, roundMs: Date.now() - began, reportAgeMs: status.age_ms ?? 0, failure: null});
    } catch (error) {
      if (view === shown) contact.failure = error;
    }
    showAge();
    await sleep(Math.max(PAUSE_MS, contact.roundMs));
  }
}

// A slow history must not hold up the live figures, or raise the alarm about them.
async function keepPastFresh(view) {
  const warning = note("The history does not answer, so its part of this page may be missing or old.");
  while (view === shown && view.showPast) {
    const answered = await view.showPast().then(() => true, () => false);
    if (answered) warning.remove();
    else if (view === shown) $("detail").prepend(warning);
    await sleep(answered ? PAST_PAUSE_MS : PATIENCE_MS);
  }
}

function open(event) {
  takeToken(event?.oldURL);
  cancelQueries();
  const address = currentAddress(), path = href(address.view, address.name);
  const samePath = path === shown?.path, focused = document.activeElement.id;
  const known = VIEWS.has(address.view) && NAMED_VIEWS.includes(address.view) === Boolean(address.name);
  shown = {...(known ? VIEWS.get(address.view) : openUnknown)(address), path};
  document.title = phrase(address.name || (address.view && TABS[address.view]), "gpuroll");
  fill($("views"), ...tabItems(null, Object.entries(TABS).map(([view, text]) => [text, href(view), view === address.view])));
  showSearchText(address);
  $("cluster").hidden = $("totals").hidden = Boolean(shown.content);
  $("detail").hidden = !shown.content;
  if (shown.content) clearCluster();
  // When only an option changes, the page keeps its height, so that it does not jump to the top.
  $("detail").style.minHeight = samePath ? `${$("detail").offsetHeight}px` : "";
  $("detail").replaceChildren(...shown.content ?? []);
  if (!samePath) scrollTo(0, 0);
  else if (shown.content) $(focused)?.focus();
  keepNowFresh(shown);
  keepPastFresh(shown);
}

startCluster();
startSearch();
onhashchange = open;
setInterval(showAge, 1000);
open();
