// Draws the map: a block for each node, with a cell for each GPU.
import {$} from "./elements.js";
import {layOut} from "./map_layout.js";
import {typeName} from "./text.js";

export const LEGEND = {
  free: "free", allocated: "allocated", shared: "shared", idle: "idle for an hour",
  occupied: "used with no job", failed: "failed", unavailable: "unavailable",
};
const DARK_INK = ["free", "idle", "occupied"];
const UNMATCHED_ALPHA = 0.13;

// Each is {name, summary, nodes}, and each of its nodes is a MapNode of the schema.
export let groups = [];
let layout = null;

export const toneOf = state => Object.hasOwn(LEGEND, state) ? state : "unavailable";

function setFont(pen, pixels, weight = "") {
  pen.font = `${weight} ${Math.round(pixels)}px system-ui, sans-serif`;
}

// Cuts the text to fit, because a squeezed name cannot be read.
function write(pen, text, x, y, room) {
  const width = pen.measureText(text).width, letters = [...text];
  const kept = letters.slice(0, Math.max(1, Math.floor(letters.length * room / width) - 1));
  pen.fillText(width <= room ? text : `${kept.join("")}…`, x, y, room);
}

function labelCell({pen, colours, scale}, node, i, {x, y, width, height}) {
  const tone = toneOf(node.states[i]), busy = node.busy_percents[i];
  const inUse = !["free", "failed", "unavailable"].includes(tone), roomy = width >= 38 * scale && height >= 28 * scale;
  const load = busy < 0 ? "–" : roomy ? `${busy}%` : String(busy);
  const lines = inUse ? [roomy && node.users[i], load] : [roomy && tone !== "unavailable" && tone];
  const pixels = Math.max(10 * scale, Math.min(width / 5, height / 3.2));
  pen.fillStyle = DARK_INK.includes(tone) && node.matches[i] !== false ? colours.ground : colours.text;
  pen.textAlign = "center";
  setFont(pen, pixels);
  lines.filter(Boolean).forEach((line, row, all) => write(
    pen, line, x + width / 2, y + height / 2 + (row - (all.length - 1) / 2) * pixels * 1.25, width - 3 * scale));
}

function drawCaption({pen, colours}, {node, x, y}, width, height) {
  Object.assign(pen, {globalAlpha: 1, fillStyle: colours.text, textAlign: "left"});
  setFont(pen, height * 0.72);
  pen.fillText(node.node, x, y + height * 0.45, width);
  const room = width - pen.measureText(node.node).width - height / 2;
  Object.assign(pen, {fillStyle: colours.quiet, textAlign: "right"});
  setFont(pen, height * 0.58);
  const remark = [node.group !== node.type && typeName(node), node.simulated && "(sim)"].find(
    text => text && pen.measureText(text).width <= room);
  if (remark) pen.fillText(remark, x + width, y + height * 0.47);
}

function drawBlock(canvas, block) {
  const {pen, colours, scale, rem} = canvas, {node} = block, {blockWidth, blockHeight} = layout;
  const gap = Math.max(1, Math.round(Math.min(blockWidth / 10, rem)));
  const seam = blockWidth >= 40 ? Math.ceil(gap / 6) : 0;
  const caption = blockWidth >= 64 * scale ? Math.round(Math.min(blockWidth / 5, 1.5 * rem)) : 0;
  const width = blockWidth - gap + seam, height = blockHeight - gap - caption + seam;
  if (caption) drawCaption(canvas, block, width - seam, caption);

  const rows = Math.max(1, Math.round(Math.sqrt(node.states.length / 2)));
  const columns = Math.ceil(node.states.length / rows);
  node.states.forEach((state, i) => {
    const tone = toneOf(state), busy = node.busy_percents[i], unmatched = node.matches[i] === false;
    const x = step => block.x + Math.round((i % columns + step) * width / columns);
    const y = step => block.y + caption + Math.round((Math.floor(i / columns) + step) * height / rows);
    const cell = {x: x(0), y: y(0), width: x(1) - x(0) - seam, height: y(1) - y(0) - seam};
    const shaded = (tone === "allocated" || tone === "shared") && busy >= 0;
    pen.globalAlpha = unmatched ? UNMATCHED_ALPHA : shaded ? 0.25 + 0.65 * busy / 100 : tone === "free" ? 0.8 : 1;
    pen.fillStyle = colours[tone];
    pen.fillRect(cell.x, cell.y, cell.width, cell.height);
    pen.globalAlpha = unmatched ? 0.3 : 1;
    if (cell.width >= 20 * scale && cell.height >= 14 * scale) labelCell(canvas, node, i, cell);
  });
}

function drawHeading({pen, colours, rem}, {group, x, y}) {
  Object.assign(pen, {globalAlpha: 1, fillStyle: colours.text, textAlign: "left"});
  setFont(pen, rem, "bold");
  pen.fillText(group.name, x, y + rem);
  const after = x + pen.measureText(group.name).width + rem * 0.7;
  pen.fillStyle = colours.quiet;
  setFont(pen, rem);
  pen.fillText(group.summary, after, y + rem);
}

// One small red cell would be lost among thousands, so its node gets a frame.
function frameFailures({pen, colours, scale}) {
  const margin = 4 * scale;
  Object.assign(pen, {globalAlpha: 1, strokeStyle: colours.failed, lineWidth: 3 * scale});
  for (const {node, x, y} of layout.blocks.filter(block => block.node.states.includes("failed"))) {
    // At the map's edge, the frame stays inside it.
    const inset = pen.lineWidth / 2, left = Math.max(x - margin, inset), top = Math.max(y - margin, inset);
    const right = Math.min(x + layout.blockWidth + margin, pen.canvas.width - inset);
    const bottom = Math.min(y + layout.blockHeight + margin, pen.canvas.height - inset);
    pen.strokeRect(left, top, right - left, bottom - top);
  }
}

export function drawMap() {
  const map = $("map"), frame = $("frame"), pen = map.getContext("2d");
  const scale = devicePixelRatio, style = getComputedStyle(map), rem = parseFloat(style.fontSize) * scale;
  // The frame's size is rounded, and a fraction of a pixel too much would bring a scroll bar.
  const width = Math.floor(frame.clientWidth * scale), height = Math.floor((frame.clientHeight - 2) * scale);
  const heading = groups[0]?.name === undefined ? 0 : Math.round(2 * rem);
  setFont(pen, rem, "bold");
  for (const group of groups)
    group.headingWidth = heading && pen.measureText(group.name + group.summary).width + rem;
  layout = groups.length && width > rem && height > 0 ? layOut(groups, {width, height, heading, widest: 26 * rem}) : null;
  Object.assign(map, {width, height: layout?.height ?? 0});
  if (!layout) return;

  const colours = Object.fromEntries([...Object.keys(LEGEND), "quiet", "text", "ground"].map(
    tone => [tone, style.getPropertyValue(`--${tone}`)]));
  const canvas = {pen, colours, scale, rem};
  pen.textBaseline = "middle";
  layout.blocks.forEach(block => drawBlock(canvas, block));
  if (layout.blockWidth < 40 * scale) frameFailures(canvas);
  if (heading) layout.headings.forEach(each => drawHeading(canvas, each));
}

export function showGroups(next) {
  groups = next;
  drawMap();
}

// The node under a mouse event on the map, if any.
export function nodeAt({offsetX, offsetY}) {
  const within = (offset, start, length) => offset * devicePixelRatio >= start && offset * devicePixelRatio < start + length;
  return layout?.blocks.find(
    ({x, y}) => within(offsetX, x, layout.blockWidth) && within(offsetY, y, layout.blockHeight))?.node;
}
