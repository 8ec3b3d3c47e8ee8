// The first view: the totals, the map and the lists beside it. Its frame is in index.html.
import {href, hrefWith, withoutBlanks} from "./address.js";
import {ask, askAll} from "./api.js";
import {$, doubts, element, fill, findingElement, jobLink, legendItems, more, nodesLink, note, orRefusal,
        tabItems, table, tile, userLink} from "./elements.js";
import {LEGEND, drawMap, groups, nodeAt, showGroups, toneOf} from "./map.js";
import {showFound} from "./search.js";
import {amount, count, duration, heldText, marked, percent, phrase, programText, typeName} from "./text.js";

const GROUPINGS = ["partition", "type"]; // The address may name any other that the query `map` takes.
const BY_LABEL = "label:", MAX_LABEL_TABS = 8;
const MAX_LINES = 50; // In one list.
const MAX_NAMED_NODES = 250; // With more nodes than this, a cell has no room for a name.

let pointer = null; // Its last move, while it is over the map.

const sum = (items, field) => items.reduce((all, item) => all + item[field], 0);

const groupKey = (name, {simulated}) => `${simulated} ${JSON.stringify(name)}`;
const byName = (a, b) => !a.name - !b.name || (a.name ?? "").localeCompare(b.name ?? "", "en", {numeric: true});

// Each page of the map counts its own part of a group.
function joinGroups(map) {
  const joined = new Map();
  for (const part of map.groups) {
    const key = groupKey(part.name, part), {gpus = 0, free = 0} = joined.get(key) ?? {};
    joined.set(key, {...part, gpus: gpus + part.gpus, free: free + part.free, nodes: []});
  }
  map.nodes.forEach(node => joined.get(groupKey(node.group, node)).nodes.push(node));
  return [...joined.values()].sort(byName);
}

const groupingName = by => by.startsWith(BY_LABEL) ? by.slice(BY_LABEL.length) : by;

// A label gets a tab once a node on the map has it.
function showGroupings(chosen = "", labelNames = []) {
  const labels = [...new Set(labelNames)].sort().slice(0, MAX_LABEL_TABS).map(name => BY_LABEL + name);
  fill($("grouping"), ...tabItems("group by", [...new Set(["", ...GROUPINGS, ...labels, chosen])].map(
    by => [groupingName(by) || "nothing", hrefWith({by}), by === chosen])));
}

// Gives the mean load.
async function showMap({by, search}) {
  let map = {};
  await orRefusal($("found"), async () => {
    map = await askAll("map", withoutBlanks({by, search, users: true}),
                       ({nodes}) => ({users: nodes.length < MAX_NAMED_NODES}));
    const joined = joinGroups(map);
    showGroupings(by, map.label_names);
    showFound({search, by}, joined, map);
    showGroups(!by ? [{nodes: map.nodes}].filter(all => all.nodes.length) : joined.map(group => ({
      name: marked(group.name ?? `no ${groupingName(by)}`, group), nodes: group.nodes,
      summary: `${count(group.free)} of ${count(group.gpus)} free`})));
  });
  if (!map.nodes) showGroups([]);
  showPointed();
  return map.busy_percent;
}

function showPointed() {
  const node = pointer && nodeAt(pointer);
  const number = tone => node.states.filter(state => toneOf(state) === tone).length;
  $("pointed").textContent = node
    ? phrase(node.node, typeName(node), ...Object.entries(LEGEND).map(([tone, label]) => number(tone) && `${number(tone)} ${label}`))
    : groups.length ? "A held GPU is brighter the busier it is. Click a node for its page."
    : "No GPU to show.";
}

function showTotals(status, free, inventory, busyPercent, gpusUnknown) {
  const unavailable = sum(inventory.groups, "unavailable");
  fill($("totals"),
    tile(`${count(status.nodes_fresh)}/${count(status.nodes)}`, "nodes reporting"),
    tile(count(status.gpus), "GPUs"),
    tile(count(free.whole), "free", "free"),
    tile(count(sum(inventory.groups, "held")), gpusUnknown ? "known to be held" : "held", "allocated"),
    tile(count(unavailable), "unavailable", unavailable ? "failed" : undefined),
    tile(percent(busyPercent), "mean load"));
}

// Every type has a line, so that one with nothing free shows as such.
function showFree(free, inventory) {
  const total = (all, field) => sum(free.groups.filter(group => typeName(group) === typeName(all)), field);
  fill($("free"), table([
    ["type", all => all.type ? element("a", {href: hrefWith({search: `free ${all.type}`})}, typeName(all)) : typeName(all)],
    ["whole", all => element("span", {tone: total(all, "whole") ? "free" : "quiet"}, count(total(all, "whole")))],
    ["of", all => count(all.gpus)],
    ["shares", all => count(total(all, "shard") + total(all, "mps"))],
  ], inventory.groups),
  free.load_unknown && note(`free GPUs that cannot be measured, and may be in use: ${count(free.load_unknown)}`));
}

function showList(id, countId, items, make, ...notes) {
  fill($(countId), items.length && count(items.length));
  fill($(id), ...items.length ? [make(items.slice(0, MAX_LINES))].flat() : [note("None.")],
       more(items.length - MAX_LINES), ...notes);
}

function showIdle({jobs, unclaimed, not_judged, ...rest}) {
  showList("idle", "idle-count", [...jobs, ...unclaimed].sort((a, b) => b.gpu_hours - a.gpu_hours),
    rows => table([
      ["job", job => job.job ? jobLink(job.job, marked(job.job, job)) : nodesLink(job.nodes, job), "words"],
      ["user", job => [userLink(job.user), job.gpus_unclaimed && programText({...job, name: job.program})], "words"],
      ["GPUs", job => job.gpus_unclaimed ? `${job.gpus_unclaimed} unclaimed` : heldText(job)],
      ["idle", job => duration(job.idle_ms)],
      ["GPU-hours", job => amount(job.gpu_hours)],
    ], rows),
    not_judged && note(`held GPUs with no load figure, not judged: ${count(not_judged)}`),
    ...doubts(rest));
}

// The list is there only while someone waits, because a scheduler's queue is not this one.
async function showQueue() {
  let waiting = [];
  await orRefusal($("queue"), async () => ({waiting} = await askAll("queue")));
  $("waiting").hidden = !waiting.length;
  showList("queue", "queue-count", waiting, rows => table([
    ["place", waiter => count(waiter.position)],
    ["owner", waiter => userLink(waiter.owner), "words"],
    ["asks for", waiter => [waiter.node_count > 1 && `${waiter.node_count} × `, waiter.gres], "words"],
    ["note", waiter => waiter.note, "words"],
    ["waited", waiter => duration(waiter.waited_ms)],
  ], rows));
}

export function openCluster({options}) {
  showGroupings(options.by);
  return {
    async showNow(status) {
      const [busyPercent, idle, free, problems, inventory] = await Promise.all([
        showMap(options), askAll("idle", {allow_hidden: true}), ask("free"), ask("problems"),
        ask("inventory", {by: "type"}), showQueue()]);
      showTotals(status, free, inventory, busyPercent, idle.gpus_unknown);
      showFree(free, inventory);
      showList("problems", "problem-count", problems.findings, rows => rows.map(row => findingElement(row, false)),
               problems.silences && note(`silences in force: ${count(problems.silences)}`));
      showIdle(idle);
    },
  };
}

// Another view keeps the page's age low, so what stayed here would pass for fresh when it is shown again.
export function clearCluster() {
  for (const id of ["totals", "found", "pointed", "free", "problems", "problem-count", "idle", "idle-count"]) fill($(id));
  $("waiting").hidden = true;
  showGroups([]);
}

export function startCluster() {
  fill($("legend"), ...legendItems(LEGEND));
  $("map").onmousemove = $("map").onmouseleave = ({type, offsetX, offsetY}) => {
    pointer = type === "mousemove" ? {offsetX, offsetY} : null;
    showPointed();
  };
  $("map").onclick = event => {
    const node = nodeAt(event);
    if (node) location.assign(href("node", node.node));
  };
  new ResizeObserver(drawMap).observe($("frame"));
}
