// The search box. The aggregator searches as it makes the map, and the map shows what it finds.
import {currentAddress, href} from "./address.js";
import {askAll} from "./api.js";
import {$, element, fill, jobLink, link} from "./elements.js";
import {count, counted} from "./text.js";

const TYPING_PAUSE_MS = 200;
const MAX_LINKS = 4; // Of each kind.

let searched = ""; // What the address last had, or was last given.

const isOneName = text => /^[^\s[,]+$/.test(text);
const looksLikeJob = text => /^\d[\d_+]*$/.test(text);

// `groups` count the GPUs that match. A node can be in several, so where the map is grouped, only
// its headings give those counts.
export function showFound({search: text, by}, groups, map) {
  if (!text) return fill($("found"));
  const few = names => [...new Set(names)].sort((a, b) => (b === text) - (a === text)).slice(0, MAX_LINKS);
  const nodes = map.nodes.map(node => node.node).filter(name => name.toLowerCase().includes(text.toLowerCase()));
  const total = group => `${counted(group.gpus, group.simulated ? "simulated GPU" : "GPU")}, ${count(group.free)} free`;
  const absent = isOneName(text) && !groups.length;
  fill($("found"),
    element("b", {}, !groups.length ? "No GPU matches now" : by ? "Found" : groups.map(total).join("; ")),
    ...few(nodes).map(name => link(href("node", name), name)),
    ...few(map.users).map(name => link(href("user", name), `user ${name}`)),
    ...few(map.jobs).map(id => jobLink(id, `job ${id}`)),
    (absent || looksLikeJob(text)) && !map.jobs.includes(text) && jobLink(text, `look up job ${text}`),
    absent && !looksLikeJob(text) && link(href("user", text), `look up user ${text}`));
}

// Typing makes one entry in the browser's history, and not one for each letter.
function search(text) {
  const {view, options} = currentAddress();
  const address = href("", "", {by: view ? "" : options.by, search: text});
  searched = text;
  if (!view && options.search) location.replace(address);
  else location.assign(address);
}

// Opens the page of what has exactly this name. A job that has ended is on no GPU.
async function openNamed(text) {
  const map = await askAll("map", {search: text});
  const view = map.nodes.some(node => node.node === text) ? "node" : map.users.includes(text) ? "user"
    : map.jobs.includes(text) || looksLikeJob(text) ? "job" : null;
  if (view) location.assign(href(view, text));
  return view;
}

export function showSearchText({view, options}) {
  const box = $("search"), text = view ? "" : options.search ?? "";
  if (view) box.blur();
  // Typing may be ahead of the address. Any other change, such as by the Back button, wins.
  if (document.activeElement !== box || text !== searched) box.value = text;
  searched = text;
}

export function startSearch() {
  const box = $("search");
  let timer;
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => search(box.value.trim()), TYPING_PAUSE_MS);
  };
  box.onkeydown = async ({key}) => {
    if (key !== "Enter") return;
    clearTimeout(timer);
    const text = box.value.trim();
    // If the query fails, so does the map's, which then says why.
    if (!text || !await openNamed(text).catch(() => null)) search(text);
  };
  addEventListener("keydown", event => {
    if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape") search("");
    if (event.key !== "/") return;
    event.preventDefault();
    box.focus();
  });
}
