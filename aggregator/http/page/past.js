// The parts of a view that come from the history. `request` has a query's period and filter.
import {href, hrefWith} from "./address.js";
import {ask} from "./api.js";
import {dayChart, hourLegend, hourMeter, lineChart, loadStrips} from "./chart.js";
import {bar, element, fill, jobLink, link, more, note, orRefusal, section, simulatedTag, stack, table, tabs,
        tile, tiles, userLink} from "./elements.js";
import {amount, count, duration, idleHours, marked, measure, moment, percent, phrase, size} from "./text.js";

const POINTS = 360;
const MAX_STRIPS = 64;
const MAX_JOBS = 50;

export const periodTabs = (current, periods) =>
  tabs("last", periods.map(since => [since, hrefWith({since, until: ""}), since === current]));

export const pastSection = (heading, periods, ...boxes) =>
  section(null, stack({}, bar(element("h2", {}, heading), periods), ...boxes));

const periodOf = reply => ({since: Date.parse(reply.since), until: Date.parse(reply.until), step: reply.step_ms});

function meanCharts(series, period, withGpus) {
  const charts = [
    withGpus && {label: "GPUs", field: "gpus", format: count, tone: "free"},
    {label: "Mean load", field: "busy_percent", format: percent, tone: "allocated", limit: 100},
    {label: "Peak memory of a GPU", field: "memory_used_bytes", format: size, tone: "shared", limit: series.memory_bytes},
    {label: "Power of a GPU", field: "power_watts", format: watts => measure(watts, " W"), tone: "occupied"},
  ];
  return element("div", {className: "charts"}, ...charts.filter(Boolean).map(
    chart => lineChart(series.points, period, {...chart, label: marked(chart.label, series)})));
}

// With `nameOf`, which names a series, each GPU also gets a strip. Without it, they are counted.
export const showCharts = (box, request, nameOf) => orRefusal(box, async () => {
  const [mean, each] = await Promise.all([
    ask("history", {...request, points: POINTS, mean: true}), nameOf && ask("history", {...request, points: POINTS})]);
  const measured = mean.series.filter(series => series.points.length);
  if (!measured.length) return fill(box, note("Nothing was measured in this period."));
  box.replaceChildren(stack({},
    ...measured.map(series => meanCharts(series, periodOf(mean), !nameOf)),
    each?.series.length > 1 && loadStrips(each.series.slice(0, MAX_STRIPS), periodOf(each), nameOf),
    note(phrase(`${moment(mean.since)} to ${moment(mean.until)}`, `hatched where nothing was ${request["filter.nodes"] ? "" : "held or "}measured`,
                (each?.series.length > MAX_STRIPS || each?.next_page_token) && "only the first GPUs have a strip"))));
});

export const totalTiles = total => tiles(
  tile(amount(total.gpu_hours), "GPU-hours"),
  total.held_percent !== undefined && tile(percent(total.held_percent), "of capacity held"),
  total.utilization_percent !== undefined && tile(percent(total.utilization_percent), "utilization"),
  tile(percent(total.mean_busy_percent), "busy while held", "allocated"),
  tile(idleHours(total), "idle GPU-hours", total.idle_hours ? "idle" : undefined),
  tile(amount(total.energy_kwh), "kWh"),
  total.jobs !== undefined && tile(count(total.jobs), "jobs"));

export const coverageNote = reply => note(phrase(
  `${moment(reply.since)} to ${moment(reply.until)}`,
  reply.time_zone && `days are in ${reply.time_zone}`,
  reply.measured_percent !== undefined && `measured ${Math.floor(reply.measured_percent * 10) / 10}% of the GPU-hours`,
  reply.unrecorded_ms >= 1000 && `nothing was recorded for ${duration(reply.unrecorded_ms)}, so some use may be missing`,
  reply.history_failure && `out of date, because the history is not recorded: ${reply.history_failure}`,
  reply.kept_since && `the history starts on ${moment(reply.kept_since)}`));

// The totals of the period, and a bar for each of its days.
export const showDays = (box, request) => orRefusal(box, async () => {
  const reply = await ask("report", {...request, by: "day"});
  if (!reply.rows.length) return fill(box, note("Nothing was recorded in this period."), coverageNote(reply));
  const kinds = [false, true].map(simulated => reply.rows.filter(row => Boolean(row.simulated) === simulated));
  box.replaceChildren(stack({},
    bar(totalTiles(reply.total), simulatedTag(kinds[1].length && !kinds[0].length)),
    kinds.every(rows => rows.length) && note("These totals include simulated use."),
    ...kinds.filter(rows => rows.length).map(rows => dayChart(rows, marked("GPU-hours a day", rows[0]))),
    bar(hourLegend(reply.total.capacity_hours), coverageNote(reply))));
});

// Where a row of a report leads: to its own page, or to the report of who used it.
const FILTERS = {account: "accounts", partition: "partitions", type: "type"};

function groupCell(row, by, options) {
  const name = row[by], text = marked(name ?? (by === "job" ? "unclaimed" : `no ${by}`), row);
  if (name === undefined || by === "day") return text;
  if (by === "job") return jobLink(name, text);
  return link(FILTERS[by] ? href("report", "", {...options, by: "", [FILTERS[by]]: name})
                          : href(by, name, {since: options.since, until: options.until}), text);
}

// `by` is one field, or several with commas. `sortBy` makes the heading of a column that the
// aggregator can sort by.
export function reportTable(reply, by, options, sortBy = heading => heading) {
  const fields = by.split(",").filter(Boolean);
  const top = Math.max(...reply.rows.map(row => row.gpu_hours ?? 0)), has = field => reply.rows.some(row => row[field] !== undefined);
  const jobColumns = [
    has("name") && ["name", row => row.name, "words"],
    !fields.includes("user") && ["user", row => userLink(row.user), "words"],
    !fields.includes("account") && has("account") && ["account", row => row.account, "words"],
    ["start", row => moment(row.start_time)],
    ["end", row => row.job && !row.end_time ? "running" : moment(row.end_time)],
  ];
  return [
    table([
      ...fields.map(field => [field, row => groupCell(row, field, options), "words"]),
      ...fields.includes("job") ? jobColumns : [[sortBy("jobs", "jobs"), row => count(row.jobs)]],
      [sortBy("GPU-hours", "gpu_hours"), row => amount(row.gpu_hours)],
      ["", row => hourMeter(row, top || 1)],
      ["busy", row => percent(row.mean_busy_percent)],
      [sortBy("idle hours", "idle_hours"), idleHours],
      has("held_percent") && ["held", row => percent(row.held_percent)],
      has("utilization_percent") && ["utilization", row => percent(row.utilization_percent)],
      [sortBy("kWh", "energy_kwh"), row => amount(row.energy_kwh)],
    ], reply.rows),
    more(reply.rows_left_out)];
}

export const showPastJobs = (box, request) => orRefusal(box, async () => {
  const reply = await ask("report", {...request, by: "job", limit: MAX_JOBS});
  fill(box, ...reply.rows.length ? reportTable(reply, "job", request) : [note("None.")]);
});
