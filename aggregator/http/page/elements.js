// Makes the page's elements. Whatever comes from the aggregator goes in as text, never as HTML.
import {href} from "./address.js";
import {Refusal} from "./api.js";
import {count, duration, marked, phrase, shortened} from "./text.js";

export const $ = id => document.getElementById(id);

// `tone` names a colour of page.css. Children that are false or undefined are left out.
export function element(tag, {tone, style, ...properties}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  if (tone) made.style.setProperty("--tone", `var(--${tone})`);
  Object.assign(made.style, style);
  made.append(...children.filter(Boolean));
  return made;
}

// Changes only what differs, so that a refresh keeps the selection, the focus and what is scrolled.
// An element that stays keeps its old handlers.
export function fill(box, ...children) {
  const wanted = [...element("div", {}, ...children).childNodes], old = [...box.childNodes];
  old.slice(wanted.length).forEach(extra => extra.remove());
  wanted.forEach((child, i) => {
    if (!old[i]) box.append(child);
    else if (old[i].isEqualNode(child)) return;
    else if (old[i].cloneNode().isEqualNode(child.cloneNode())) fill(old[i], ...child.childNodes);
    else old[i].replaceWith(child);
  });
}

// Runs `show`, and puts the aggregator's reason in the box if it refuses.
export async function orRefusal(box, show) {
  try {
    await show();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    fill(box, note(error.message));
  }
}

export const note = text => element("p", {className: "quiet"}, text);
export const more = number => number > 0 && note(`and ${count(number)} more`);
export const link = (address, text) => element("a", {href: address}, text);
export const jobLink = (id, text = id) => id ? link(href("job", id), text) : "–";
export const userLink = name => name ? link(href("user", name), name) : "–";
export const stack = (properties, ...children) => element("div", {className: "stack", ...properties}, ...children);
export const simulatedTag = simulated => simulated && element("span", {className: "tag"}, "simulated");
export const title = (text, simulated) => element("h2", {className: "title"}, text, " ", simulatedTag(simulated));
export const tile = (value, label, tone) => element("div", {tone}, element("b", {}, value), label);
export const tiles = (...children) => element("div", {className: "tiles"}, ...children);
export const legendItems = labels => Object.entries(labels).map(([tone, label]) => element("span", {tone}, label));
export const bar = (...children) => element("div", {className: "bar"}, ...children);
export const section = (heading, ...children) =>
  element("section", {}, heading && element("h2", {}, heading), ...children);

// What a reply about jobs or users leaves out.
export const doubts = ({gpus_unknown, gpus_hidden}) => [
  gpus_unknown && note(`GPUs whose allocation is unknown: ${count(gpus_unknown)}`),
  gpus_hidden && note(`GPUs whose holder is hidden: ${count(gpus_hidden)}`)];

// One node has a page of its own, and several are shown on the map. Of a host list that is too long
// for a search, that is the first.
export function nodesLink(hosts, thing = {}) {
  const first = hosts.replace(/\[(\d+)[^\]]*\]/g, "$1").split(",")[0];
  const address = first === hosts || hosts.length > $("search").maxLength ? href("node", first) : href("", "", {search: hosts});
  return link(address, marked(shortened(hosts), thing));
}

// A choice is [text, address, whether it is the current one].
export const tabItems = (label, choices) => [
  label && element("span", {}, label),
  ...choices.map(([text, address, current]) => element("a", {href: address, ariaCurrent: current ? "true" : null}, text))];
export const tabs = (label, choices) => element("nav", {className: "tabs"}, ...tabItems(label, choices));

// A column is [heading, what a row shows in it, class]. The class is "words" for text on the left.
export function table(columns, rows) {
  const line = (tag, content) => element("tr", {}, ...columns.filter(Boolean).map(
    column => element(tag, {className: column[2] ?? ""}, ...[content(column)].flat())));
  return element("div", {className: "table"}, element("table", {},
    line("th", ([heading]) => heading), ...rows.map(row => line("td", ([, cell]) => cell(row)))));
}

export function findingElement(finding, withFix) {
  return element("div", {className: "finding", tone: finding.severity === "error" ? "failed" : "idle"},
    finding.nodes && nodesLink(finding.nodes, finding), " ",
    element("span", {className: "quiet"},
            phrase(finding.severity, finding.duration_ms && duration(finding.duration_ms))),
    element("p", {}, finding.message),
    withFix && finding.fix && note(`fix: ${finding.fix}`));
}
