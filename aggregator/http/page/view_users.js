// Who holds GPUs now, and one user's jobs and past.
import {withoutBlanks} from "./address.js";
import {askAll} from "./api.js";
import {doubts, fill, jobLink, more, nodesLink, note, orRefusal, section, stack, table, title, userLink} from "./elements.js";
import {pastSection, periodTabs, showCharts, showDays, showPastJobs} from "./past.js";
import {count, duration, heldText, marked, percent, size} from "./text.js";

const MAX_USERS = 500;
const MAX_JOBS = 10; // More would push the charts off the screen.

const USAGE_COLUMNS = [
  ["GPUs", heldText],
  ["idle now", usage => count(usage.gpus_idle)],
  ["load", usage => percent(usage.busy_percent)],
  ["10 min", usage => percent(usage.recent_busy_percent)],
  ["memory", usage => size(usage.memory_bytes)],
  ["nodes", usage => nodesLink(usage.nodes, usage), "words"],
];
const USER_COLUMNS = [
  ["user", usage => userLink(usage.user), "words"],
  ["jobs", usage => count(usage.jobs)],
  ["unclaimed", usage => count(usage.gpus_unclaimed)],
  ...USAGE_COLUMNS,
];
const jobColumns = jobs => [
  ["job", job => jobLink(job.job, marked(job.job, job)), "words"],
  jobs.some(job => job.name) && ["name", job => job.name, "words"],
  jobs.some(job => job.time_left_ms !== undefined) && ["time left", job => duration(job.time_left_ms)],
  ...USAGE_COLUMNS,
];

// Those who hold the most come first.
function largest(columns, entries, limit) {
  entries.sort((a, b) => b.gpus - a.gpus || b.shares - a.shares);
  return entries.length ? [table(columns, entries.slice(0, limit)), more(entries.length - limit)] : [];
}

export function openUsers() {
  const box = stack({id: "users"});
  return {
    content: [section("Who holds or uses GPUs now", box)],
    showNow: () => orRefusal(box, async () => {
      const reply = await askAll("users");
      fill(box, ...largest(USER_COLUMNS, reply.users, MAX_USERS), !reply.users.length && note("Nobody is known to."),
           ...doubts(reply));
    }),
  };
}

export function openUser({name, options: {until, since = until ? undefined : "7d"}}) {
  const now = stack({id: "user"}), days = stack({id: "days"}), charts = stack({id: "charts"}), jobs = stack({id: "past-jobs"});
  const filter = {"filter.users": name}, request = withoutBlanks({since, until, ...filter});
  return {
    content: [section(null, stack({}, title(name), now)),
              pastSection("History", periodTabs(since, ["1d", "7d", "30d", "90d"]), days, charts),
              section("Jobs in this period", jobs)],
    showNow: () => orRefusal(now, async () => {
      const [{users}, held] = await Promise.all([askAll("users", filter), askAll("jobs", filter)]);
      fill(now, users.length ? table(USER_COLUMNS.slice(1), users) : note("Is not known to hold or use a GPU now."),
           ...largest(jobColumns(held.jobs), held.jobs, MAX_JOBS), ...doubts(held));
    }),
    showPast: () => Promise.all([showDays(days, request), showCharts(charts, request), showPastJobs(jobs, request)]),
  };
}
