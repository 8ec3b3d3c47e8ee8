// Charts of the history. Time in which nothing was measured stays empty, and no line crosses it.
// A period is {since, until, step}, in milliseconds.
import {element, legendItems} from "./elements.js";
import {amount, clockTime, date, idleHours, moment, percent, phrase} from "./text.js";

const MINUTE = 60e3, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
const TICK_STEPS = [MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR,
                    DAY, 2 * DAY, 7 * DAY, 14 * DAY, 28 * DAY];
const MAX_TICKS = 5;
const STRIP_PIXELS = 1200;

const clamp = fraction => Math.min(1, Math.max(0, fraction));
const across = (time, {since, until}) => clamp((time - since) / (until - since));
const timeAxis = ticks => element("div", {className: "times"}, ...ticks.map(
  ([fraction, text]) => element("span", {style: {left: `${100 * fraction}%`}}, text)));
const scale = (top, format) => element("div", {className: "scale"},
  ...[top, top / 2, 0].map(value => element("span", {}, value ? format(value) : "0")));

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

// The least number that is no smaller than `value`, and whose half is round too.
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * (unit > 10 ? [1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10] : [1, 2, 4, 6, 8, 10]).find(factor => factor * unit >= value);
}

function ticksOf(period) {
  const step = TICK_STEPS.find(each => (period.until - period.since) / each <= MAX_TICKS) ?? 364 * DAY;
  const offset = time => new Date(time).getTimezoneOffset() * MINUTE, ticks = [];
  for (let local = Math.ceil((period.since - offset(period.since)) / step) * step; ; local += step) {
    const time = local + offset(local), fraction = across(time, period);
    if (fraction > 0.96) return ticks;
    ticks.push([fraction, local % DAY ? clockTime(time) : date(time)]);
  }
}

// The steps that have a value, as {start, end, value}.
const stepsOf = (points, field, {step}) => points.filter(point => point[field] !== undefined).map(
  point => ({start: Date.parse(point.time), end: Date.parse(point.time) + step, value: point[field]}));

// Splits them at each gap. Times are whole seconds, so less than a step is no gap.
function runsOf(steps, {step}) {
  const runs = [];
  steps.forEach((each, i) => i && each.start - steps[i - 1].end < step / 2 ? runs.at(-1).push(each) : runs.push([each]));
  return runs;
}

// Shows the value under the pointer. Returns its place across the chart.
function readOut(event, readout, steps, period, format, name) {
  const box = event.currentTarget.getBoundingClientRect(), fraction = clamp((event.clientX - box.x) / box.width);
  const time = period.since + fraction * (period.until - period.since);
  const step = steps.find(({start, end}) => start <= time && time < end);
  readout.textContent = phrase(name, moment(step?.start ?? time), step ? format(step.value) : "not measured");
  return fraction;
}

// `limit` is the top of the scale, if the quantity has one.
export function lineChart(points, period, {label, field, format, tone, limit}) {
  const steps = stepsOf(points, field, period), runs = runsOf(steps, period);
  const highest = Math.max(0, ...steps.map(step => step.value)), top = limit >= highest ? limit : Math.max(2, roundUp(highest));
  const x = time => across(time, period).toFixed(4), y = value => (1 - value / top).toFixed(4);
  const outline = run => run.map(({start, end, value}) => `${x(start)},${y(value)} ${x(end)},${y(value)}`).join(" ");
  const path = (className, shape) => svg("path", {class: className, d: runs.map(shape).join("")});
  const cursor = svg("path", {class: "cursor"}), resting = steps.length ? "" : "not measured";
  const readout = element("span", {}, resting);
  const plot = svg("svg", {class: "plot", viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": label},
    path("measured", run => `M${x(run[0].start)},0H${x(run.at(-1).end)}V1H${x(run[0].start)}Z`),
    svg("path", {class: "rules", d: "M0,0H1M0,.5H1M0,1H1"}),
    path("area", run => `M${x(run[0].start)},1 ${outline(run)}V1Z`),
    path("line", run => `M${outline(run)}`), cursor);
  plot.onpointermove = event => cursor.setAttribute("d", `M${readOut(event, readout, steps, period, format)},0V1`);
  plot.onpointerleave = () => {
    cursor.removeAttribute("d");
    readout.textContent = resting;
  };
  return element("figure", {tone}, element("figcaption", {}, label, readout),
                 steps.length ? scale(top, format) : element("div", {}), plot, timeAxis(ticksOf(period)));
}

function strip(series, period, readout, name) {
  const canvas = element("canvas", {className: "strip", width: STRIP_PIXELS, height: 1});
  const pen = canvas.getContext("2d"), colours = getComputedStyle(document.body);
  const steps = stepsOf(series.points, "busy_percent", period), x = time => Math.round(across(time, period) * STRIP_PIXELS);
  for (const {start, end, value} of steps) {
    for (const [tone, globalAlpha] of [["ground", 1], ["allocated", 0.1 + 0.9 * value / 100]]) {
      Object.assign(pen, {fillStyle: colours.getPropertyValue(`--${tone}`), globalAlpha});
      pen.fillRect(x(start), 0, x(end) - x(start), 1);
    }
  }
  canvas.onpointermove = event => readOut(event, readout, steps, period, percent, name);
  canvas.onpointerleave = () => readout.replaceChildren();
  return canvas;
}

// A strip for each GPU, brighter the busier it was. One GPU that differs stands out, as it would
// not among many lines.
export function loadStrips(allSeries, period, nameOf) {
  const readout = element("span", {});
  return element("figure", {className: "strips"}, element("figcaption", {}, "Load of each GPU", readout),
    ...allSeries.flatMap(series => [element("div", {className: "strip-name"}, nameOf(series)),
                                    strip(series, period, readout, nameOf(series))]),
    timeAxis(ticksOf(period)));
}

// A ReportRow's hours as the parts of one bar, whose full length stands for `top` hours.
function hourParts(row, top, dimension) {
  const {gpu_hours = 0, measured_hours = 0, busy_hours = 0, idle_hours = 0, capacity_hours = 0} = row;
  const busy = Math.min(busy_hours, measured_hours - idle_hours); // A share can work more than its part.
  return Object.entries({
    allocated: busy, held: measured_hours - busy - idle_hours, idle: idle_hours,
    unavailable: gpu_hours - measured_hours, line: capacity_hours - gpu_hours,
  }).map(([tone, hours]) => element("i", {tone, style: {[dimension]: `${100 * clamp(hours / top)}%`}}));
}

export const hourMeter = (row, top) => element("div", {className: "meter"}, ...hourParts({...row, capacity_hours: 0}, top, "width"));

// A bar for each day from the first row's to the last's.
export function dayChart(rows, label) {
  const byDay = new Map(rows.map(row => [Date.parse(row.day), row])), days = [];
  for (let day = Math.min(...byDay.keys()), last = Math.max(...byDay.keys()); day <= last; day += DAY) days.push(day);
  const top = roundUp(Math.max(...rows.map(row => Math.max(row.gpu_hours ?? 0, row.capacity_hours ?? 0))));
  const name = day => date(`${new Date(day).toISOString().slice(0, 10)}T12:00`);
  const describe = row => !row ? "nothing recorded" : phrase(
    `${amount(row.gpu_hours)} GPU-hours`, `${percent(row.mean_busy_percent)} busy`, `${idleHours(row)} idle`,
    row.capacity_hours && `${amount(row.capacity_hours)} in service`);
  const readout = element("span", {}), every = Math.ceil(days.length / MAX_TICKS);
  const column = day => element("div", {
    className: byDay.has(day) ? "" : "missing",
    onpointerenter: () => readout.replaceChildren(phrase(name(day), describe(byDay.get(day)))),
    onpointerleave: () => readout.replaceChildren(),
  }, ...byDay.has(day) ? hourParts(byDay.get(day), top, "height") : []);
  return element("figure", {}, element("figcaption", {}, label, readout),
    scale(top, hours => hours.toLocaleString("en", {notation: "compact"})),
    element("div", {className: "days"}, ...days.map(column)),
    timeAxis(days.map((day, i) => [(i + 0.5) / days.length, name(day)]).filter((_, i) => i % every === 0)));
}

export const hourLegend = withCapacity => element("div", {className: "legend quiet"}, ...legendItems({
  allocated: "busy", held: "held, below full load", idle: "idle", unavailable: "not measured",
  ...withCapacity && {line: "in service, not held"}}));
