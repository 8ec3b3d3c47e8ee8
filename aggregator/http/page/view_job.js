// A job or a claim, whether it waits, runs or has ended.
import {href} from "./address.js";
import {ask} from "./api.js";
import {doubts, element, fill, link, nodesLink, note, orRefusal, section, stack, table, tile, tiles, title,
        userLink} from "./elements.js";
import {jobGpuTable} from "./gpu_table.js";
import {pastSection, showCharts} from "./past.js";
import {amount, counted, duration, heldText, idleHours, moment, percent, phrase, size} from "./text.js";

const remark = (tone, ...children) => element("div", {className: "finding", tone}, ...children);

function facts(job) {
  const parts = [
    job.user && userLink(job.user),
    job.account && link(href("report", "", {accounts: job.account}), `account ${job.account}`),
    job.partition && `partition ${job.partition}`, job.type, job.nodes && nodesLink(job.nodes),
    job.start_time && `started ${moment(job.start_time)}`,
    job.end_time && `${job.end_unseen ? "last seen" : "ended"} ${moment(job.end_time)}`,
    job.time_left_ms !== undefined &&
      (job.state === "pending" ? `time limit ${duration(job.time_left_ms)}` : `${duration(job.time_left_ms)} left`)];
  return element("p", {className: "quiet"}, ...parts.filter(Boolean).flatMap((part, i) => [i && " · ", part]));
}

const figures = job => tiles(
  tile(job.state ?? "–", job.scheduler_state ?? (job.elapsed_ms === undefined ? "state" : `after ${duration(job.elapsed_ms)}`)),
  ...job.state === "pending" ? [] : [
    tile(heldText(job), "GPUs"),
    job.state === "running" && tile(percent(job.busy_percent), "load now", "allocated"),
    tile(percent(job.mean_busy_percent), "mean load", "allocated"),
    tile(amount(job.gpu_hours), "GPU-hours"),
    tile(idleHours(job), "idle GPU-hours", job.idle_hours ? "idle" : undefined),
    tile(size(job.peak_memory_bytes), job.gpu_memory_bytes ? `peak of ${size(job.gpu_memory_bytes)} memory` : "peak memory"),
    tile(amount(job.energy_kwh), "kWh")]);

const waitingElement = waiting => remark("shared",
  element("p", {}, phrase(`${waiting.job} waits`, waiting.gres, waiting.reason,
                          waiting.expected_start && `expected to start ${moment(waiting.expected_start)}`)),
  ...waiting.obstacles.map(obstacle => note(`${counted(obstacle.gpus, "idle GPU")}: ${obstacle.message}`)));

const earlierRuns = runs => table([
  ["earlier run", run => moment(run.start_time)], ["user", run => userLink(run.user), "words"],
  ["name", run => run.name, "words"], ["ran for", run => duration(run.elapsed_ms)],
  ["GPU-hours", run => amount(run.gpu_hours)], ["mean load", run => percent(run.mean_busy_percent)],
], runs);

function jobElements(id, reply) {
  const job = reply.total;
  return [
    element("div", {}, title(phrase(`Job ${id}`, job.name), job.simulated), facts(job)),
    figures(job),
    job.measured_hours !== undefined && note(`measured ${amount(job.measured_hours)} of its ${amount(job.gpu_hours)} GPU-hours`),
    ...doubts(reply),
    ...[...reply.advice, ...reply.stragglers.map(each => each.message)].map(sentence => remark("idle", sentence)),
    reply.more_stragglers && note("There are more stragglers than these."),
    reply.stuck && remark("failed", reply.stuck),
    ...reply.waiting.map(waitingElement),
    reply.history_failure && note(reply.history_failure),
    reply.earlier.length && earlierRuns(reply.earlier)];
}

export function openJob({name}) {
  const now = stack({id: "job"}), charts = stack({id: "charts"}), gpus = stack({id: "gpus"});
  const gpuSection = section("GPUs", gpus);
  gpuSection.hidden = true;
  return {
    content: [section(null, now), pastSection("History", null, charts), gpuSection],
    async showNow() {
      let reply;
      await orRefusal(now, async () => {
        reply = await ask("job", {id: name});
        fill(now, ...jobElements(name, reply));
        fill(gpus, jobGpuTable(reply.gpus, reply.total.state !== "ended"),
             reply.next_page_token && note("These are only its first GPUs."));
      });
      gpuSection.hidden = !reply?.gpus.length;
    },
    showPast: () => showCharts(charts, {"filter.jobs": name}, series => `${series.node} GPU ${series.index ?? "?"}`),
  };
}
