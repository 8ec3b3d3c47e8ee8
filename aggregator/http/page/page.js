// Polls /api/v1/ and draws it. Whatever comes from there goes into the page as text, never as HTML.
"use strict";

const PAUSE_MS = 2000; // Between refreshes, or as long as a refresh takes if that is more.
const PATIENCE_MS = 8000;
const MAX_LINES = 50; // In one list.
const LEGEND = {
  free: "free", allocated: "allocated", shared: "shared", idle: "idle for an hour",
  occupied: "used with no job", failed: "failed", unavailable: "unavailable",
};

let nodes = []; // Each is a MapNode of the schema.
let grid = null; // Where they were last drawn.
const contact = {at: null, roundMs: 0, reportAgeMs: 0, failure: null};

// Text

const $ = id => document.getElementById(id);
const count = value => value?.toLocaleString("en") ?? "–";
const measure = (value, unit) => value === undefined ? "–" : Math.round(value) + unit;
const phrase = (...parts) => parts.filter(Boolean).join(" · ");
const spaced = word => word.replaceAll("_", " ");
const marked = (name, thing) => thing.simulated ? `${name} (sim)` : name;
const typeName = thing => marked(thing.type ?? "no type", thing);
const sum = (groups, field) => groups.reduce((all, group) => all + group[field], 0);

function size(bytes) {
  if (bytes === undefined) return "–";
  return bytes < 2 ** 30 ? measure(bytes / 2 ** 20, "M") : measure(bytes / 2 ** 30, "G");
}

function duration(ms) {
  const minutes = Math.floor(ms / 60e3), hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)}d`;
  if (hours) return `${hours}h${String(minutes % 60).padStart(2, "0")}m`;
  return minutes ? `${minutes}m` : `${Math.round(ms / 1000)}s`;
}

function programText({user = "?", name, memory_bytes}) {
  return user + (name ? `:${name.replace(/[ :()]/g, "_")}` : "") +
    (memory_bytes === undefined ? "" : `(${size(memory_bytes)})`);
}

const idleText = ({idle_ms}) => idle_ms >= 60e3 ? `idle ${duration(idle_ms)}` : "";

// Elements

function element(tag, {tone, ...properties}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  if (tone) made.style.setProperty("--tone", `var(--${tone})`);
  made.append(...children);
  return made;
}

const note = text => element("p", {className: "quiet"}, text);
const more = list => list.length > MAX_LINES ? note(`and ${count(list.length - MAX_LINES)} more`) : "";

// Ends a long host list as the commands do, so that it cannot be pasted and taken for the whole.
function shortened(hosts) {
  const start = hosts.length > 60 && (hosts.slice(0, 24).match(/^(.*),/) ?? hosts.match(/^(.*?),/))?.[1];
  return !start ? hosts : start + (/\[[^\]]*$/.test(start) ? ",...]" : ",[...]");
}

// A link to the first node of a host list.
function nodeLink(hosts, text) {
  const first = hosts.replace(/\[(\d+)[^\]]*\]/g, "$1").split(",")[0];
  return element("a", {href: "#" + encodeURIComponent(first)}, text);
}

// A heading that starts with "<" is that of a column of words.
function table(headings, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell, i) =>
    element(tag, {className: headings[i][0] === "<" ? "words" : ""}, cell)));
  return element("table", {}, line("th", headings.map(heading => heading.replace("<", ""))),
                 ...rows.map(row => line("td", row)));
}

function findingElement(finding, withFix) {
  return element("div", {className: "finding", tone: finding.severity === "error" ? "failed" : "idle"},
    finding.nodes ? nodeLink(finding.nodes, marked(shortened(finding.nodes), finding)) : "", " ",
    element("span", {className: "quiet"},
            phrase(finding.severity, finding.duration_ms && duration(finding.duration_ms))),
    element("p", {}, finding.message),
    withFix && finding.fix ? note(`fix: ${finding.fix}`) : "");
}

// Queries

// The token comes as "#token=...", which a browser never sends, so that it reaches no log.
function takeToken() {
  const [, token] = location.hash.match(/^#token=(\w*)$/) ?? [];
  if (token === undefined) return;
  sessionStorage.token = token;
  history.replaceState(null, "", location.pathname);
}

async function ask(query, fields = {}) {
  const headers = sessionStorage.token ? {Authorization: `Bearer ${sessionStorage.token}`} : {};
  const response = await fetch(`api/v1/${query}?${new URLSearchParams(fields)}`,
                               {headers, signal: AbortSignal.timeout(PATIENCE_MS)});
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error.message);
  return reply;
}

async function eachPage(query, fields, take) {
  for (let page = {}; page;) {
    const reply = await ask(query, {...fields, ...page});
    take(reply);
    page = reply.next_page_token && {page_token: reply.next_page_token};
  }
}

async function fetchIdle() {
  const idle = {jobs: [], notJudged: 0};
  await eachPage("idle", {allow_hidden: true}, reply => {
    idle.jobs.push(...reply.jobs, ...reply.unclaimed);
    idle.notJudged = reply.not_judged;
    idle.hidden = reply.gpus_hidden;
  });
  idle.jobs.sort((a, b) => b.gpu_hours - a.gpu_hours);
  return idle;
}

async function fetchMap(fields = {}) {
  const map = {nodes: []};
  await eachPage("map", fields, reply => {
    map.nodes.push(...reply.nodes);
    map.busyPercent = reply.busy_percent;
  });
  return map;
}

const toneOf = state => state in LEGEND ? state : "unavailable";
const isHeld = tone => tone === "allocated" || tone === "shared";

// The map

// The largest blocks, about twice as wide as high, with which every node fits.
function layOut(width, height, scale) {
  let columns = Math.max(1, Math.ceil(width / (260 * scale)));
  const blockHeight = () => width / columns * 0.55;
  while (Math.ceil(nodes.length / columns) * Math.floor(blockHeight()) > height) columns++;
  const tallest = height / Math.ceil(nodes.length / columns);
  return {columns, scale, width: Math.floor(width / columns),
          height: Math.floor(Math.min(tallest, blockHeight() * 1.25))};
}

function drawNode(pen, colours, node, left, top) {
  const gap = Math.max(1, Math.round(grid.width / 14)), seam = grid.width >= 28 ? Math.ceil(gap / 5) : 0;
  const caption = grid.width >= 64 * grid.scale ? Math.round(Math.min(grid.width / 6, 20 * grid.scale)) : 0;
  const width = grid.width - gap + seam, height = grid.height - gap - caption + seam;
  if (caption) {
    pen.globalAlpha = 1;
    pen.fillStyle = colours.quiet;
    pen.font = `${Math.round(caption * 0.8)}px system-ui, sans-serif`;
    pen.fillText(node.node, left, top + caption * 0.75, width);
  }
  const rows = Math.max(1, Math.round(Math.sqrt(node.states.length / 2)));
  const columns = Math.ceil(node.states.length / rows);
  node.states.forEach((state, i) => {
    const tone = toneOf(state), busy = node.busy_percents[i];
    const x = step => left + Math.round((i % columns + step) * width / columns);
    const y = step => top + caption + Math.round((Math.floor(i / columns) + step) * height / rows);
    const shaded = isHeld(tone) && busy >= 0;
    pen.globalAlpha = shaded ? 0.25 + 0.75 * busy / 100 : tone === "free" ? 0.8 : 1;
    pen.fillStyle = colours[tone];
    pen.fillRect(x(0), y(0), x(1) - x(0) - seam, y(1) - y(0) - seam);
  });
}

function drawMap() {
  const map = $("map"), scale = devicePixelRatio, style = getComputedStyle(map);
  map.width = map.clientWidth * scale;
  map.height = map.clientHeight * scale;
  grid = nodes.length && map.width && map.height ? layOut(map.width, map.height, scale) : null;
  if (!grid) return;
  const pen = map.getContext("2d");
  const colours = Object.fromEntries([...Object.keys(LEGEND), "quiet"].map(
    tone => [tone, style.getPropertyValue(`--${tone}`)]));
  const corner = i => [i % grid.columns * grid.width, Math.floor(i / grid.columns) * grid.height];
  nodes.forEach((node, i) => drawNode(pen, colours, node, ...corner(i)));
  if (grid.width >= 40 * scale) return;

  // One small red cell would be lost among thousands, so its node gets a frame.
  Object.assign(pen, {globalAlpha: 1, strokeStyle: colours.failed, lineWidth: 3 * scale});
  nodes.forEach((node, i) => {
    const [x, y] = corner(i), margin = 4 * scale;
    if (node.states.includes("failed"))
      pen.strokeRect(x - margin, y - margin, grid.width + 2 * margin, grid.height + 2 * margin);
  });
}

function nodeAt(event) {
  if (!grid) return undefined;
  const column = Math.floor(event.offsetX * grid.scale / grid.width);
  const row = Math.floor(event.offsetY * grid.scale / grid.height);
  return column < grid.columns ? nodes[row * grid.columns + column] : undefined;
}

function showPointed(node) {
  $("pointed").textContent = node ? `${node.node}: ${node.states.length} × ${typeName(node)}`
    : nodes.length ? "A held GPU is brighter the busier it is. Click a node for its detail."
    : "No GPU is known.";
}

// The panels

function showTotals(status, free, inventory, map) {
  const unavailable = sum(inventory.groups, "unavailable");
  const tile = (value, label, tone) => element("div", {tone}, element("b", {}, value), label);
  $("totals").replaceChildren(
    tile(`${count(status.nodes_fresh)}/${count(status.nodes)}`, "nodes reporting"),
    tile(count(status.gpus), "GPUs"),
    tile(count(free.whole), "free", "free"),
    tile(count(sum(inventory.groups, "held")), "held", "allocated"),
    tile(count(unavailable), "unavailable", unavailable ? "failed" : undefined),
    tile(measure(map.busyPercent, "%"), "mean load"));
  $("simulated").hidden = !status.nodes_simulated;
  $("simulated").textContent = `simulated nodes: ${count(status.nodes_simulated)}`;
}

// Every type has a line, so that one with nothing free shows as such.
function showFree(free, inventory) {
  const rows = inventory.groups.map(all => {
    const groups = free.groups.filter(group => typeName(group) === typeName(all));
    const whole = sum(groups, "whole");
    return [typeName(all), element("span", {tone: whole ? "free" : "quiet"}, count(whole)),
            count(all.gpus), count(sum(groups, "shard") + sum(groups, "mps"))];
  });
  $("free").replaceChildren(table(["<type", "whole", "of", "shares"], rows));
}

function showProblems(findings) {
  $("problem-count").textContent = findings.length ? count(findings.length) : "";
  $("problems").replaceChildren(
    ...findings.slice(0, MAX_LINES).map(finding => findingElement(finding, false)),
    findings.length ? more(findings) : note("None."));
}

function showIdle({jobs, notJudged, hidden}) {
  const rows = jobs.slice(0, MAX_LINES).map(job => [
    nodeLink(job.nodes, marked(job.job ?? shortened(job.nodes), job)),
    job.gpus_unclaimed ? programText({...job, name: job.program}) : job.user ?? "–",
    job.gpus_unclaimed ? `${job.gpus_unclaimed} unclaimed`
      : count(job.gpus) + (job.shares ? ` + ${count(job.shares)} shares` : ""),
    duration(job.idle_ms), job.gpu_hours.toFixed(1)]);
  $("idle-count").textContent = jobs.length ? count(jobs.length) : "";
  $("idle").replaceChildren(
    jobs.length ? table(["<job", "<user", "GPUs", "idle", "GPU-hours"], rows) : note("None."), more(jobs),
    notJudged ? note(`held GPUs with no load figure, not judged: ${count(notJudged)}`) : "",
    hidden ? note(`GPUs whose holder is hidden: ${count(hidden)}`) : "");
}

function gpuRow(gpu, mapState) {
  const {device, load = {}, shares} = gpu;
  const users = [
    ...gpu.holders.map(holder => [holder.job ?? holder.claim ?? "held", holder.user,
                                  !gpu.programs.length && idleText(holder)]),
    ...gpu.programs.map(program => [programText(program), program.unclaimed && "unclaimed", idleText(program)])];
  return [count(gpu.index), [device.model ?? device.pci, device.profile].join(" "),
          element("span", {tone: toneOf(mapState)}, spaced(gpu.reason ?? gpu.state ?? "unknown")),
          measure(load.busy_percent, "%"), `${size(load.memory_used_bytes)} / ${size(device.memory_bytes)}`,
          measure(load.temperature_celsius, "°C"), measure(load.power_watts, " W"),
          shares ? `${count(shares.used)} / ${count(shares.total)} ${shares.kind}` : "–",
          users.map(words => words.filter(Boolean).join(" ")).join(", ")];
}

function nodeElements(node, mapStates = []) {
  const age = node.age_ms === undefined ? "no report yet" : `reported ${duration(node.age_ms)} ago`;
  return [
    element("h2", {}, marked(node.node, node)),
    note(phrase(node.stale && "stale", age, node.slurm && `Slurm: ${node.slurm.state}`, node.slurm?.reason)),
    table(["GPU", "<model", "<state", "load", "memory", "heat", "power", "shares", "<used by"],
          node.gpus.map((gpu, i) => gpuRow(gpu, mapStates[i]))),
    ...node.findings.map(finding => findingElement(finding, true))];
}

// The node that the address names after "#", so that it can be linked to.
async function showNode() {
  const wanted = location.hash;
  let content = [];
  try {
    if (wanted) {
      const node = await ask("node", {name: decodeURIComponent(wanted.slice(1))});
      content = nodeElements(node, (await fetchMap({nodes: node.node})).nodes[0]?.states);
    }
  } catch (error) {
    content = [note(error.message)];
  }
  if (wanted !== location.hash) return;
  $("detail").hidden = !wanted;
  $("node").replaceChildren(...content);
}

// This runs on its own timer, so that it also warns when a refresh never ends.
function showAge() {
  const ageMs = Date.now() - contact.at;
  const late = contact.at !== null && ageMs > PATIENCE_MS + PAUSE_MS + 3 * contact.roundMs;
  const old = late || contact.failure !== null;
  document.body.classList.toggle("old", old);
  $("alarm").hidden = !old;
  $("alarm").textContent = !old ? "" : phrase(
    contact.at === null ? "No data" : `This data is ${duration(ageMs + contact.reportAgeMs)} old`,
    "the aggregator does not answer");
  $("alarm").title = contact.failure ?? "";
  if (contact.at !== null) $("age").textContent = `data ${duration(ageMs + contact.reportAgeMs)} old`;
}

async function refresh() {
  const began = Date.now();
  try {
    const [map, idle, status, free, problems, inventory] = await Promise.all(
      [fetchMap(), fetchIdle(), ask("status"), ask("free"), ask("problems"), ask("inventory", {by: "type"})]);
    nodes = map.nodes;
    showTotals(status, free, inventory, map);
    showFree(free, inventory);
    showProblems(problems.findings);
    showIdle(idle);
    if (!$("map").matches(":hover")) showPointed();
    drawMap();
    await showNode();
    Object.assign(contact, {at: began, roundMs: Date.now() - began, reportAgeMs: status.age_ms ?? 0, failure: null});
  } catch (error) {
    contact.failure = error.message;
  }
  showAge();
  setTimeout(refresh, Math.max(PAUSE_MS, contact.roundMs));
}

$("legend").append(...Object.entries(LEGEND).map(([tone, label]) => element("span", {tone}, label)));
$("map").onmousemove = event => showPointed(nodeAt(event));
$("map").onclick = event => { location.hash = encodeURIComponent(nodeAt(event)?.node ?? ""); };
onkeydown = event => { if (event.key === "Escape") location.hash = ""; };
onhashchange = () => { takeToken(); showNode(); };
takeToken();
new ResizeObserver(drawMap).observe($("frame"));
setInterval(showAge, 1000);
refresh();
